//! A log that a session and its running turn both use, from async code.

use std::ops::Deref;
use std::sync::Arc;

use tokio::sync::Mutex;

use super::Log;

#[derive(Clone)]
pub struct SharedLog(Arc<Mutex<Log>>);

impl SharedLog {
    pub fn new(log: Log) -> Self {
        Self(Arc::new(Mutex::new(log)))
    }

    /// What is in memory.
    pub async fn read(&self) -> impl Deref<Target = Log> + Send + '_ {
        self.0.lock().await
    }

    /// `work` may use the disk. Events that it emits reach subscribers in the order of the file.
    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Log) -> T + Send + 'static,
    ) -> T {
        let mut log = self.0.lock().await;
        crate::blocking::here(|| work(&mut log))
    }
}
