//! The cool-down that keeps a failing deployment at the back of the queue.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const FIRST_COOL_DOWN: Duration = Duration::from_secs(10);
const LONGEST_COOL_DOWN: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Health(Mutex<Option<Outage>>);

struct Outage {
    cool_downs: u32,
    until: Instant,
}

impl Health {
    pub fn succeeded(&self) {
        *self.0.lock() = None;
    }

    /// Starts a cool-down: as long as the provider asked for, or twice the previous one.
    pub fn failed(&self, retry_after: Option<Duration>, now: Instant) {
        let mut outage = self.0.lock();
        let earlier = match &*outage {
            // Requests that fail together are one event, so they do not lengthen the wait.
            Some(outage) if outage.until > now => return,
            Some(outage) => outage.cool_downs,
            None => 0,
        };
        let doubled = FIRST_COOL_DOWN.saturating_mul(2u32.saturating_pow(earlier));
        let until = now + retry_after.unwrap_or(doubled).min(LONGEST_COOL_DOWN);
        *outage = Some(Outage { cool_downs: earlier.saturating_add(1), until });
    }

    pub fn cooling_for(&self, now: Instant) -> Option<Duration> {
        let until = self.0.lock().as_ref()?.until;
        (until > now).then(|| until - now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cool_downs_double_up_to_a_cap_and_end_with_a_success() {
        let (health, mut now) = (Health::default(), Instant::now());
        for seconds in [10, 20, 40, 80, 160, 300, 300] {
            health.failed(None, now);
            health.failed(None, now);
            assert_eq!(health.cooling_for(now), Some(Duration::from_secs(seconds)));
            now += Duration::from_secs(seconds);
            assert_eq!(health.cooling_for(now), None);
        }
        health.failed(None, now);
        health.succeeded();
        assert_eq!(health.cooling_for(now), None);
    }

    #[test]
    fn a_retry_after_of_days_is_capped() {
        let (health, now) = (Health::default(), Instant::now());
        health.failed(Some(Duration::from_secs(287_441)), now);
        assert_eq!(health.cooling_for(now), Some(LONGEST_COOL_DOWN));
    }
}
