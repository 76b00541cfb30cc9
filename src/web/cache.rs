//! A small cache whose entries expire. It needs no timer: each use clears out the old ones.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub(super) struct Cache<K, V> {
    capacity: usize,
    lifetime: Duration,
    /// Oldest first.
    entries: Mutex<VecDeque<(Instant, K, V)>>,
}

impl<K: PartialEq, V: Clone> Cache<K, V> {
    pub fn new(capacity: usize, lifetime: Duration) -> Self {
        Self { capacity, lifetime, entries: Mutex::default() }
    }

    pub fn get(&self, key: &K, now: Instant) -> Option<V> {
        let mut entries = self.entries.lock();
        entries.retain(|(stored, ..)| now.duration_since(*stored) < self.lifetime);
        entries.iter().find(|(_, own, _)| own == key).map(|(.., value)| value.clone())
    }

    pub fn insert(&self, key: K, value: V, now: Instant) {
        let mut entries = self.entries.lock();
        entries.retain(|(_, own, _)| *own != key);
        entries.push_back((now, key, value));
        if entries.len() > self.capacity {
            entries.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_leave_when_they_are_old_or_crowded_out() {
        let (now, minute) = (Instant::now(), Duration::from_secs(60));
        let cache = Cache::new(2, minute);
        (1..=3).for_each(|key| cache.insert(key, key, now));
        assert_eq!([1, 2, 3].map(|key| cache.get(&key, now)), [None, Some(2), Some(3)]);
        assert_eq!(cache.get(&3, now + minute), None);
    }
}
