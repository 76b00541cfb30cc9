//! Keeps disk access off the async threads.

/// Runs `work` on a blocking thread. Its panic becomes the caller's.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(output) => output,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and drops the caller next.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Runs `work` at once, while another thread takes over this one's other tasks. That spares a turn the
/// two wake-ups that each `run` costs, but nothing else in the caller's task goes on meanwhile.
pub fn here<T>(work: impl FnOnce() -> T) -> T {
    match tokio::runtime::Handle::current().runtime_flavor() {
        tokio::runtime::RuntimeFlavor::MultiThread => tokio::task::block_in_place(work),
        _ => work(),
    }
}
