//! The store that forgets everything when the process ends.

use std::collections::{HashMap, VecDeque};
use std::future::ready;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::batch::Batch;
use super::gate::{Gate, Spend};
use super::*;

#[derive(Default)]
pub struct Memory {
    books: Mutex<Books>,
    cache: Mutex<Cache>,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Books {
    gate: Gate,
    settled: Batch,
    retention: Retention,
}

#[derive(Default)]
struct Cache {
    bodies: HashMap<Digest, (Bytes, Millis)>,
    oldest_first: VecDeque<Digest>,
    size: u64,
}

impl Cache {
    fn evict(&mut self, now: Millis, capacity: u64) {
        while let Some(oldest) = self.oldest_first.front() {
            if self.size <= capacity
                && self.bodies.get(oldest).is_some_and(|(_, expires)| *expires > now)
            {
                return;
            }
            self.size -= self.bodies.remove(oldest).map_or(0, |(body, _)| body.len() as u64);
            self.oldest_first.pop_front();
        }
    }
}

fn done<'a, T: Send + 'a>(value: T) -> Answer<'a, T> {
    Box::pin(ready(Ok(value)))
}

impl Store for Memory {
    fn admit<'a>(&'a self, claim: &'a Claim) -> Answer<'a, Verdict> {
        Box::pin(async move {
            let mut books = self.books.lock();
            if let Some(Budget { since, .. }) = claim.budget
                && books.gate.spend(&claim.key).is_none_or(|spend| spend.since != since)
            {
                let amount = books.settled.usage.spent(&claim.key, since);
                books.gate.set_spend(&claim.key, Spend { since, amount, read_at: claim.now });
            }
            Ok(books.gate.admit(claim))
        })
    }

    fn settle(&self, hold: Option<Hold>, record: Arc<Record>) {
        let Books { gate, settled, retention } = &mut *self.books.lock();
        let oldest = record.at.minus(retention.age);
        gate.settle(hold, &record);
        settled.add(record);
        let log = &mut settled.records;
        while log.len() as u64 > retention.records
            || log.front().is_some_and(|record| record.at < oldest)
        {
            log.pop_front();
        }
    }

    fn flush(&self) -> Answer<'_, ()> {
        done(())
    }

    fn usage(&self, since: Day) -> Answer<'_, Vec<UsageRow>> {
        done(self.books.lock().settled.usage.rows(since).collect())
    }

    fn logs(&self, filter: LogFilter) -> Answer<'_, Vec<Record>> {
        done(self.books.lock().settled.newest(&filter))
    }

    fn set_retention(&self, retention: Retention) {
        self.books.lock().retention = retention;
    }

    fn cache_get(&self, key: Digest, now: Millis) -> Answer<'_, Option<Bytes>> {
        let cache = self.cache.lock();
        done(
            cache
                .bodies
                .get(&key)
                .filter(|(_, expires)| *expires > now)
                .map(|(body, _)| body.clone()),
        )
    }

    fn cache_put(&self, entry: CacheEntry, now: Millis, capacity: u64) -> Answer<'_, ()> {
        // A copy, because the original may be a slice that keeps a far larger buffer alive.
        let body = Bytes::copy_from_slice(&entry.body);
        let mut cache = self.cache.lock();
        cache.evict(now, capacity);
        cache.size += body.len() as u64;
        match cache.bodies.insert(entry.key, (body, entry.expires)) {
            Some((replaced, _)) => cache.size -= replaced.len() as u64,
            None => cache.oldest_first.push_back(entry.key),
        }
        cache.evict(now, capacity);
        done(())
    }

    fn cache_clear(&self) -> Answer<'_, ()> {
        *self.cache.lock() = Cache::default();
        done(())
    }

    fn entries(&self, known: Option<i64>) -> Answer<'_, Option<Entries>> {
        let entries = self.entries.lock();
        done((known != Some(entries.revision)).then(|| entries.clone()))
    }

    fn swap(&self, Swap { name, old, new }: Swap) -> Answer<'_, bool> {
        let mut entries = self.entries.lock();
        if entries.values.get(&name) != old.as_ref() {
            return done(false);
        }
        match new {
            Some(value) => entries.values.insert(name, value),
            None => entries.values.remove(&name),
        };
        entries.revision = new_revision();
        done(true)
    }
}
