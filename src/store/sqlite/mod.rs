//! The store in one file. Admission is decided in memory, and settlements are written in batches.
//!
//! Processes that share the file share everything in it. Each keeps its own windows and holds, and
//! reads an account's spend again when its own figure is [`SPEND_FRESH_FOR`] old.

mod database;
mod durability;
mod reader;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashSet;
use smol_str::SmolStr;
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};

use self::database::Database;
use self::durability::Syncer;
use self::reader::Reader;
use super::batch::{Batch, Checkpoints};
use super::gate::{Gate, Spend};
use super::{
    Accounts, Blob, Blobs, Claim, Day, Digest, Entries, History, Hold, LogFilter, Millis, Period,
    Pool, Record, RequestId, Retention, Snapshot, Sums, Swap, Totals, UsageFilter, Verdict,
};
use crate::chat::Microdollars;

/// Reports that may run at once, each on a thread and a connection of its own.
const READERS: usize = 2;
const SPEND_FRESH_FOR: Duration = Duration::from_millis(500);
/// The pause after a write grows with its size: a lone request is stored at once, a flood in bulk.
const PAUSE_PER_RECORD: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// So many records end the pause. More would outgrow the heap's spare memory, and save nothing.
const FULL_BATCH: usize = 1000;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Sqlite(Arc<Shared>);

struct Shared {
    path: PathBuf,
    /// Only its holder moves settlements from `unwritten` to the file, so to the holder the two
    /// add up to the whole truth.
    database: Arc<tokio::sync::Mutex<Database>>,
    books: Mutex<Books>,
    has_full_batch: Notify,
    readers: Arc<Semaphore>,
    syncer: Syncer,
    runtime: Handle,
}

#[derive(Default)]
struct Books {
    gate: Gate,
    unwritten: Batch,
    /// Written in one transaction with `unwritten`, so that no request is in both tables.
    checkpoints: Checkpoints,
    checkpointed: FxHashSet<RequestId>,
    retention: Retention,
    writer_running: bool,
}

impl Sqlite {
    pub async fn open(path: &Path) -> Result<Self> {
        let owned = path.to_owned();
        let database = tokio::task::spawn_blocking(move || Database::open(&owned))
            .await?
            .with_context(|| format!("cannot open the ledger database {}", path.display()))?;
        Ok(Self(Arc::new(Shared {
            path: path.to_owned(),
            database: Arc::new(database.into()),
            books: Mutex::default(),
            has_full_batch: Notify::new(),
            readers: Arc::new(Semaphore::new(READERS)),
            syncer: Syncer::start(path),
            runtime: Handle::current(),
        })))
    }

    /// Runs `work` off the async threads, when its turn at the database comes.
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database, &Mutex<Books>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut database = self.0.database.clone().lock_owned().await;
        let shared = self.0.clone();
        let done = tokio::task::spawn_blocking(move || work(&mut database, &shared.books));
        done.await?.with_context(|| self.0.trouble())
    }

    /// Runs `work` on the file and the unwritten settlements as they both are at one moment.
    async fn report<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Reader, &Batch) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.0.readers.clone().acquire_owned().await?;
        let database = self.0.database.clone().lock_owned().await;
        let shared = self.0.clone();
        let done = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let reader = Reader::open(&shared.path)?;
            let unwritten = shared.books.lock().unwritten.clone();
            drop(database);
            work(&reader, &unwritten)
        });
        done.await?.with_context(|| self.0.trouble())
    }

    fn wake_writer(&self, mut books: MutexGuard<'_, Books>) {
        if !std::mem::replace(&mut books.writer_running, true) {
            drop(books);
            self.0.runtime.spawn(self.clone().write_behind());
        }
    }

    /// Writes batches until none is left, and through any failure.
    async fn write_behind(self) {
        let mut failing = false;
        loop {
            let written = self.run(write).await;
            match (&written, failing) {
                (Err(error), false) => {
                    tracing::error!("{error:#}; usage is kept in memory until it can be written")
                }
                (Ok(_), true) => tracing::info!("the ledger database can be written again"),
                _ => {}
            }
            self.0.syncer.note_write();
            failing = written.is_err();
            match written {
                Ok(records) => {
                    let pause = LONGEST_PAUSE.min(PAUSE_PER_RECORD * records);
                    let _ = timeout(pause, self.0.has_full_batch.notified()).await;
                }
                Err(_) => sleep(PAUSE_AFTER_FAILURE).await,
            }
            let mut books = self.0.books.lock();
            if books.unwritten.is_empty() && books.checkpoints.is_empty() {
                books.writer_running = false;
                return;
            }
        }
    }

    #[cfg(test)]
    pub(super) async fn limit_pages(&self, pages: u32) -> Result<()> {
        self.run(move |database, _| database.limit_pages(pages)).await
    }
}

impl Shared {
    fn trouble(&self) -> String {
        format!("cannot use the ledger database {}", self.path.display())
    }
}

/// Returns how many records it wrote.
fn write(database: &mut Database, books: &Mutex<Books>) -> Result<u32> {
    let (batch, mut checkpoints, retention) = {
        let Books { unwritten, checkpoints, retention, .. } = &mut *books.lock();
        (std::mem::take(unwritten), std::mem::take(checkpoints), *retention)
    };
    if batch.is_empty() && checkpoints.is_empty() {
        return Ok(0);
    }
    if let Err(error) = database.write(&batch, &checkpoints, retention) {
        let mut books = books.lock();
        books.unwritten.restore(batch);
        checkpoints.extend(books.checkpoints.drain());
        books.checkpoints = checkpoints;
        return Err(error);
    }
    let now = batch.records.back().map(|newest| newest.at).unwrap_or_default();
    // Busy accounts are kept fresh here, so that their calls never wait for the file.
    let mut accounts = FxHashSet::default();
    for account in batch.records.iter().flat_map(Record::accounts).filter(|it| accounts.insert(*it))
    {
        let since = books.lock().gate.spend(account).map(|spend| spend.since);
        since.map(|since| read_spend(database, books, account, since, now)).transpose()?;
    }
    Ok((batch.records.len() + checkpoints.len()) as u32)
}

fn read_spend(
    database: &Database,
    books: &Mutex<Books>,
    account: &SmolStr,
    since: Day,
    now: Millis,
) -> Result<()> {
    let mut amount = database.spent(account, since)?;
    let mut books = books.lock();
    amount += books.unwritten.spent(account, since);
    books.gate.set_spend(account, Spend { since, amount, read_at: now });
    Ok(())
}

/// The period of the claim's budget, if the gate's figure for it is missing or old.
fn stale_period(gate: &Gate, claim: &Claim, now: Millis) -> Option<Period> {
    let (account, since) = (&claim.hold.account, claim.budget?.since);
    let is_fresh =
        |spend: Spend| spend.since == since && spend.read_at.distance(now) < SPEND_FRESH_FOR;
    (!gate.spend(account).is_some_and(is_fresh)).then(|| Period { account: account.clone(), since })
}

#[async_trait]
impl Accounts for Sqlite {
    async fn admit(&self, claims: &[Claim], now: Millis) -> Result<Vec<Verdict>> {
        let stale = {
            let gate = &mut self.0.books.lock().gate;
            let stale: Vec<_> =
                claims.iter().filter_map(|claim| stale_period(gate, claim, now)).collect();
            if stale.is_empty() {
                return Ok(gate.admit(claims, now));
            }
            stale
        };
        self.run(move |database, books| {
            stale.iter().try_for_each(|it| read_spend(database, books, &it.account, it.since, now))
        })
        .await?;
        Ok(self.0.books.lock().gate.admit(claims, now))
    }

    fn settle(&self, holds: &[Hold], record: Record) {
        let mut books = self.0.books.lock();
        books.gate.settle(holds, &record);
        if books.checkpointed.remove(&record.id) {
            books.checkpoints.insert(record.id, None);
        }
        books.unwritten.add(record);
        if books.unwritten.records.len() == FULL_BATCH {
            self.0.has_full_batch.notify_one();
        }
        self.wake_writer(books);
    }

    fn checkpoint(&self, record: Record) {
        let mut books = self.0.books.lock();
        books.checkpointed.insert(record.id);
        books.checkpoints.insert(record.id, Some(record));
        self.wake_writer(books);
    }

    async fn recover(&self, is_ours: &(dyn for<'a> Fn(&'a str) -> bool + Sync)) -> Result<()> {
        let left = self.run(|database, _| database.running()).await?;
        for record in left.into_iter().filter(|record| is_ours(&record.key)) {
            self.0.books.lock().checkpointed.insert(record.id);
            self.settle(&[], record);
        }
        Ok(())
    }

    async fn spent(&self, periods: Vec<Period>) -> Result<Vec<Microdollars>> {
        self.report(move |reader, unwritten| {
            let spent = |Period { account, since }: &Period| {
                let mut amount = reader.spent(account, *since)?;
                amount += unwritten.spent(account, *since);
                Ok(amount)
            };
            periods.iter().map(spent).collect()
        })
        .await
    }

    async fn flush(&self) -> Result<()> {
        self.run(|database, books| write(database, books).map(|_| database.merge_wal())).await
    }
}

#[async_trait]
impl History for Sqlite {
    async fn usage(&self, filter: UsageFilter) -> Result<Sums> {
        self.report(move |reader, unwritten| {
            let mut sums = reader.usage(&filter)?;
            for (row, counts) in &unwritten.usage {
                filter.add(&mut sums, row, *counts)?;
            }
            Ok(sums)
        })
        .await
    }

    async fn logs(&self, filter: LogFilter) -> Result<Vec<Record>> {
        self.report(move |reader, unwritten| {
            let mut records = unwritten.newest(&filter);
            let limit = filter.limit - records.len();
            records.extend(reader.logs(&LogFilter { limit, ..filter })?);
            Ok(records)
        })
        .await
    }

    fn set_retention(&self, retention: Retention) {
        self.0.books.lock().retention = retention;
    }
}

#[async_trait]
impl Totals for Sqlite {
    async fn totals(&self) -> Result<Batch> {
        self.flush().await?;
        self.report(|reader, _| reader.totals()).await
    }

    fn add(&self, batch: Batch) {
        let mut books = self.0.books.lock();
        books.unwritten.restore(batch);
        self.wake_writer(books);
    }
}

#[async_trait]
impl Blobs for Sqlite {
    async fn blob(&self, pool: Pool, key: Digest, now: Millis) -> Result<Option<Bytes>> {
        self.run(move |database, _| database.cache_get(pool, key, now)).await
    }

    async fn put_blob(&self, blob: Blob, now: Millis, capacity: u64) -> Result<()> {
        self.run(move |database, _| database.cache_put(&blob, now, capacity)).await
    }

    async fn clear_blobs(&self, pool: Pool) -> Result<()> {
        self.run(move |database, _| database.cache_clear(pool)).await
    }
}

#[async_trait]
impl Entries for Sqlite {
    async fn entries(&self, known: Option<i64>) -> Result<Option<Snapshot>> {
        self.run(move |database, _| database.entries(known)).await
    }

    async fn swap(&self, change: Swap) -> Result<bool> {
        self.run(move |database, _| database.swap(&change)).await
    }
}
