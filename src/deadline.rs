//! A time limit for work that is usually ready at once.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use tokio::task::coop::unconstrained;
use tokio::time::sleep;

/// `None` if `work` takes longer than `limit`. Unlike tokio's `timeout`, it reads no clock and makes
/// no timer unless `work` has to wait.
pub async fn within<F: Future>(
    limit: impl Fn() -> Duration,
    mut work: Pin<&mut F>,
) -> Option<F::Output> {
    let mut timer = pin!(None);
    poll_fn(|cx| {
        if let Poll::Ready(output) = work.as_mut().poll(cx) {
            return Poll::Ready(Some(output));
        }
        if timer.is_none() {
            timer.set(Some(sleep(limit())));
        }
        let Some(timer) = timer.as_mut().as_pin_mut() else { return Poll::Pending };
        // Work that never rests has used up the task's budget, without which a timer stays silent.
        pin!(unconstrained(timer)).poll(cx).map(|()| None)
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_work_that_outlasts_the_limit_is_given_up() {
        let seconds = Duration::from_secs;
        assert_eq!(within(|| unreachable!(), pin!(async { 7 })).await, Some(7));
        assert_eq!(within(|| seconds(2), pin!(sleep(seconds(1)))).await, Some(()));
        assert_eq!(within(|| seconds(2), pin!(sleep(seconds(3)))).await, None);
    }

    #[tokio::test]
    async fn work_that_never_rests_is_given_up_too() {
        let flood = pin!(async {
            loop {
                tokio::task::consume_budget().await;
            }
        });
        let limited = within(|| Duration::from_millis(10), flood);
        assert_eq!(tokio::time::timeout(Duration::from_secs(30), limited).await, Ok(None::<()>));
    }
}
