//! The store that forgets everything when the process ends.

use std::collections::{HashMap, VecDeque};
use std::ops::Bound;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::batch::Batch;
use super::entries::new_revision;
use super::gate::{Gate, Spend};
use super::usage::UsageKey;
use super::{
    Accounts, Blob, Blobs, Budget, Claim, Digest, Entries, History, Hold, LogFilter, Millis,
    Period, Pool, Record, Retention, Snapshot, Sums, Swap, Totals, UsageFilter, Verdict,
};
use crate::chat::Microdollars;

/// How many rows a report reads before it lets calls have the books.
const PAGE: usize = 256;

#[derive(Default)]
pub struct Memory {
    books: Mutex<Books>,
    cache: Mutex<Cache>,
    responses: Mutex<Cache>,
    entries: Mutex<Snapshot>,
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

impl Memory {
    fn pool(&self, pool: Pool) -> &Mutex<Cache> {
        match pool {
            Pool::Cache => &self.cache,
            Pool::Responses => &self.responses,
        }
    }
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

#[async_trait]
impl Accounts for Memory {
    async fn admit(&self, claims: &[Claim], now: Millis) -> Result<Vec<Verdict>> {
        let Books { gate, settled, .. } = &mut *self.books.lock();
        for Claim { hold: Hold { account, .. }, budget, .. } in claims {
            if let Some(Budget { since, .. }) = *budget
                && gate.spend(account).is_none_or(|spend| spend.since != since)
            {
                let amount = settled.spent(account, since);
                gate.set_spend(account, Spend { since, amount, read_at: now });
            }
        }
        Ok(gate.admit(claims, now))
    }

    fn settle(&self, holds: &[Hold], record: Record) {
        let Books { gate, settled, retention } = &mut *self.books.lock();
        let oldest = record.at.minus(retention.age);
        gate.settle(holds, &record);
        settled.add(record);
        let log = &mut settled.records;
        while log.len() as u64 > retention.records
            || log.front().is_some_and(|record| record.at < oldest)
        {
            log.pop_front();
        }
    }

    async fn spent(&self, periods: Vec<Period>) -> Result<Vec<Microdollars>> {
        let mut sums = Vec::with_capacity(periods.len());
        for Period { account, since } in periods {
            sums.push(self.books.lock().settled.spent(&account, since));
            tokio::task::consume_budget().await;
        }
        Ok(sums)
    }

    async fn flush(&self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl History for Memory {
    async fn usage(&self, filter: UsageFilter) -> Result<Sums> {
        let mut sums = Sums::default();
        let key = filter.key.as_deref().unwrap_or_default().into();
        let mut from = Bound::Included(UsageKey { key, ..UsageKey::default() });
        loop {
            let page: Vec<_> = (self.books.lock().settled.usage.range((from, Bound::Unbounded)))
                .take(PAGE)
                .take_while(|(row, _)| filter.key.as_deref().is_none_or(|key| *key == *row.key))
                .map(|(row, counts)| (row.clone(), *counts))
                .collect();
            let Some((last, _)) = page.last() else { return Ok(sums) };
            from = Bound::Excluded(last.clone());
            page.iter().try_for_each(|(row, counts)| filter.add(&mut sums, row, *counts))?;
            tokio::task::yield_now().await;
        }
    }

    async fn logs(&self, filter: LogFilter) -> Result<Vec<Record>> {
        Ok(self.books.lock().settled.newest(&filter))
    }

    fn set_retention(&self, retention: Retention) {
        self.books.lock().retention = retention;
    }
}

#[async_trait]
impl Totals for Memory {
    async fn totals(&self) -> Result<Batch> {
        Ok(Batch { records: VecDeque::new(), ..self.books.lock().settled.clone() })
    }

    fn add(&self, batch: Batch) {
        self.books.lock().settled.restore(batch);
    }
}

#[async_trait]
impl Blobs for Memory {
    async fn blob(&self, pool: Pool, key: Digest, now: Millis) -> Result<Option<Bytes>> {
        let cache = self.pool(pool).lock();
        let found = cache.bodies.get(&key).filter(|(_, expires)| *expires > now);
        Ok(found.map(|(body, _)| body.clone()))
    }

    async fn put_blob(&self, blob: Blob, now: Millis, capacity: u64) -> Result<()> {
        // A copy, because the original may be a slice that keeps a far larger buffer alive.
        let body = Bytes::copy_from_slice(&blob.body);
        let mut cache = self.pool(blob.pool).lock();
        cache.evict(now, capacity);
        cache.size += body.len() as u64;
        match cache.bodies.insert(blob.key, (body, blob.expires)) {
            Some((replaced, _)) => cache.size -= replaced.len() as u64,
            None => cache.oldest_first.push_back(blob.key),
        }
        cache.evict(now, capacity);
        Ok(())
    }

    async fn clear_blobs(&self, pool: Pool) -> Result<()> {
        *self.pool(pool).lock() = Cache::default();
        Ok(())
    }
}

#[async_trait]
impl Entries for Memory {
    async fn entries(&self, known: Option<i64>) -> Result<Option<Snapshot>> {
        let entries = self.entries.lock();
        Ok((known != Some(entries.revision)).then(|| entries.clone()))
    }

    async fn swap(&self, Swap { name, old, new }: Swap) -> Result<bool> {
        let mut entries = self.entries.lock();
        if entries.values.get(&name) != old.as_ref() {
            return Ok(false);
        }
        match new {
            Some(value) => entries.values.insert(name, value),
            None => entries.values.remove(&name),
        };
        entries.revision = new_revision();
        Ok(true)
    }
}
