//! The store that several gateways share in PostgreSQL. The rules of `gate.rs` run under row locks.

mod address;
mod link;
mod process;
mod queue;
mod rows;
mod schema;
mod tls;
mod upkeep;
mod writer;

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use bytes::Bytes;
use tokio_util::task::AbortOnDropHandle;

use self::address::Address;
use self::link::{LONG_TIMEOUT, Link, Step, TIMEOUT};
use self::queue::Queue;
use self::rows::{day, name, number, text};
use self::writer::{Pruner, Writer};
use super::batch::Batch;
use super::entries::new_revision;
use super::usage::signed;
use super::{
    Accounts, Blob, Blobs, Claim, Day, Digest, Entries, History, Hold, LogFilter, Millis, Period,
    Pool, Record, Retention, Snapshot, Sums, Swap, Totals, UsageFilter, Verdict,
};
use crate::chat::Microdollars;

pub struct Postgres {
    queue: Arc<Queue>,
    /// For entries and blobs. The writer and the reports have their own, so none waits for another.
    lookups: Link,
    reports: Link,
    pruner: Arc<Pruner>,
    _writer: AbortOnDropHandle<()>,
}

impl Postgres {
    /// Checks the URL. The server need not be up yet.
    pub fn new(url: &str) -> Result<Self> {
        let address = Address::parse(url).context("storage.url is not a PostgreSQL URL")?;
        let link = |size| Link::new(&address, size).context("cannot set up TLS to PostgreSQL");
        let (queue, lookups, reports) = (Arc::new(Queue::default()), link(3)?, link(2)?);
        let pruner = Pruner::new(reports.clone(), queue.clone());
        let writer = tokio::spawn(Writer::new(link(1)?, queue.clone(), pruner.clone()).run());
        Ok(Self { queue, lookups, reports, pruner, _writer: AbortOnDropHandle::new(writer) })
    }

    /// Brings the tables up to date for a report: with our settlements, and with what dead gateways left.
    async fn catch_up(&self) -> Result<()> {
        self.queue.flush().await?;
        upkeep::end_lapsed(&self.lookups, self.queue.retention()).await
    }
}

#[async_trait]
impl Accounts for Postgres {
    async fn admit(&self, claims: &[Claim], now: Millis) -> Result<Vec<Verdict>> {
        self.queue.admit(claims, now).await
    }

    fn settle(&self, holds: &[Hold], record: Record) {
        self.queue.settle(holds, record);
    }

    fn checkpoint(&self, record: Record) {
        self.queue.checkpoint(record);
    }

    async fn spent(&self, periods: Vec<Period>) -> Result<Vec<Microdollars>> {
        self.catch_up().await?;
        let sql = "SELECT (SELECT crabtalk.plus(coalesce(sum(cost), 0), 0) FROM crabtalk.spend
                WHERE account = asked.account AND day >= asked.since)
            FROM unnest($1::text[], $2::int[]) WITH ORDINALITY AS asked (account, since, place)
            ORDER BY place";
        let (accounts, days): (Vec<_>, Vec<_>) =
            periods.iter().map(|period| (name(&period.account), day(period.since))).unzip();
        let sums =
            self.reports.query(LONG_TIMEOUT, Step::new(sql).with(accounts).with(days)).await?;
        sums.iter().map(|row| number(row, 0).map(Microdollars)).collect()
    }

    async fn flush(&self) -> Result<()> {
        self.queue.flush().await?;
        self.pruner.clone().prune().await;
        Ok(())
    }
}

#[async_trait]
impl History for Postgres {
    async fn usage(&self, filter: UsageFilter) -> Result<Sums> {
        self.catch_up().await?;
        let sql = "SELECT * FROM crabtalk.usage WHERE day BETWEEN $1 AND $2 AND requests > 0
            AND ($3::text IS NULL OR key = $3) AND ($4::text IS NULL OR team = $4)
            AND ($5::text IS NULL OR end_user = $5)";
        let step = Step::new(sql)
            .with(day(filter.since))
            .with(filter.until.map_or(i32::MAX, day))
            .with(filter.key.as_deref().map(name))
            .with(filter.team.as_deref().map(text))
            .with(filter.user.as_deref().map(text));
        let mut sums = Sums::default();
        let add = |row| {
            let (row, counts) = rows::usage(&row)?;
            Ok(filter.add(&mut sums, &row, counts)?)
        };
        self.reports.scan(step, add).await?;
        Ok(sums)
    }

    async fn logs(&self, filter: LogFilter) -> Result<Vec<Record>> {
        self.catch_up().await?;
        let sql = "SELECT record FROM crabtalk.log WHERE at BETWEEN $1 AND $2
            AND ($3::text IS NULL OR key = $3) AND ($4::text IS NULL OR model = $4)
            ORDER BY id DESC LIMIT $5";
        let step = Step::new(sql)
            .with(signed(filter.since.0))
            .with(filter.until.map_or(i64::MAX, |until| signed(until.0)))
            .with(filter.key.as_deref().map(name))
            .with(filter.model.as_deref().map(text))
            .with(signed(filter.limit as u64));
        self.reports.query(LONG_TIMEOUT, step).await?.iter().map(rows::record).collect()
    }

    fn set_retention(&self, retention: Retention) {
        self.queue.set_retention(retention);
    }
}

#[async_trait]
impl Totals for Postgres {
    async fn totals(&self) -> Result<Batch> {
        self.catch_up().await?;
        let mut batch = Batch::default();
        let add = |row| {
            let (row, counts) = rows::usage(&row)?;
            batch.usage.insert(row, counts);
            Ok(())
        };
        self.reports.scan(Step::new("SELECT * FROM crabtalk.usage"), add).await?;
        for row in
            self.reports.query(LONG_TIMEOUT, Step::new("SELECT * FROM crabtalk.spend")).await?
        {
            let (account, day) = (row.try_get::<_, &str>(0)?, row.try_get::<_, i32>(1)?);
            batch
                .spend
                .insert((account.into(), Day(day.try_into()?)), Microdollars(number(&row, 2)?));
        }
        Ok(batch)
    }

    fn add(&self, batch: Batch) {
        self.queue.add(batch);
    }
}

#[async_trait]
impl Blobs for Postgres {
    async fn blob(&self, pool: Pool, key: Digest, now: Millis) -> Result<Option<Bytes>> {
        let sql = "SELECT body FROM crabtalk.cache WHERE key = $1 AND expires > $2 AND pool = $3";
        let step = Step::new(sql).with(key.to_vec()).with(signed(now.0)).with(pool as i64);
        let found = self.lookups.query(TIMEOUT, step).await?;
        Ok(found.first().map(|row| row.try_get::<_, Vec<u8>>(0)).transpose()?.map(Bytes::from))
    }

    async fn put_blob(&self, blob: Blob, now: Millis, capacity: u64) -> Result<()> {
        let step = Step::new("SELECT FROM crabtalk.cache_put($1, $2, $3, $4, $5, $6)")
            .with(blob.key.to_vec())
            .with(blob.body.to_vec())
            .with(signed(blob.expires.0))
            .with(signed(now.0))
            .with(signed(capacity))
            .with(blob.pool as i64);
        self.lookups.query(TIMEOUT, step).await.map(drop)
    }

    async fn clear_blobs(&self, pool: Pool) -> Result<()> {
        let mut session = self.reports.session(LONG_TIMEOUT).await?;
        session
            .begin([Step::new("UPDATE crabtalk.cache_size SET bytes = 0 WHERE pool = $1")
                .with(pool as i64)])
            .await?;
        session
            .commit(vec![Step::new("DELETE FROM crabtalk.cache WHERE pool = $1").with(pool as i64)])
            .await
    }
}

#[async_trait]
impl Entries for Postgres {
    async fn entries(&self, known: Option<i64>) -> Result<Option<Snapshot>> {
        // The revision comes first: a change between the two reads then only causes another read.
        let state = Step::new("SELECT revision FROM crabtalk.state");
        let state = self.lookups.query(TIMEOUT, state).await?;
        let revision = state.first().context("the table crabtalk.state is empty")?.try_get(0)?;
        if known == Some(revision) {
            return Ok(None);
        }
        let mut snapshot = Snapshot { revision, ..Snapshot::default() };
        for row in self.lookups.query(TIMEOUT, Step::new("SELECT * FROM crabtalk.entries")).await? {
            snapshot.values.insert(row.try_get(0)?, row.try_get(1)?);
        }
        Ok(Some(snapshot))
    }

    async fn swap(&self, Swap { name, old, new }: Swap) -> Result<bool> {
        let mut session = self.lookups.session(TIMEOUT).await?;
        let lock = Step::new("SELECT FROM crabtalk.state FOR UPDATE");
        let read =
            Step::new("SELECT value FROM crabtalk.entries WHERE name = $1").with(name.clone());
        let [_, current] = session.begin([lock, read]).await?;
        if current.first().map(|row| row.try_get::<_, String>(0)).transpose()? != old {
            return session.commit(Vec::new()).await.map(|()| false);
        }
        let put = "INSERT INTO crabtalk.entries VALUES ($1, $2)
            ON CONFLICT (name) DO UPDATE SET value = excluded.value";
        let change = match new {
            Some(value) => Step::new(put).with(name).with(value),
            None => Step::new("DELETE FROM crabtalk.entries WHERE name = $1").with(name),
        };
        let revise = Step::new("UPDATE crabtalk.state SET revision = $1").with(new_revision());
        session.commit(vec![change, revise]).await.map(|()| true)
    }
}
