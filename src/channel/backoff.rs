//! Growing pauses between attempts, with one line in the log for each kind of trouble.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct Backoff {
    next: Duration,
    longest: Duration,
    trouble: Option<String>,
}

impl Backoff {
    pub fn up_to(longest: Duration) -> Self {
        Self { next: FIRST, longest, trouble: None }
    }

    /// Logs `trouble`, unless it is the same as last time, and waits.
    pub async fn after(&mut self, trouble: String) {
        if self.trouble.as_ref() != Some(&trouble) {
            tracing::warn!("{trouble}");
            self.trouble = Some(trouble);
        }
        tokio::time::sleep(self.next).await;
        self.next = (self.next * 2).min(self.longest);
    }
}
