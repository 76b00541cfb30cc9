//! The SQL behind the SQLite store. Everything here blocks.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior, params};

use crate::chat::Microdollars;
use crate::paths;
use crate::store::batch::{Batch, Checkpoints};
use crate::store::entries::new_revision;
use crate::store::usage::{COLUMNS, signed, unsigned};
use crate::store::{Blob, Day, Digest, Millis, Pool, Record, Retention, Snapshot, Swap};

/// Applied in order. `PRAGMA user_version` counts those that a file has had.
const MIGRATIONS: &[&str] = &[
    include_str!("schema.sql"),
    include_str!("running.sql"),
    include_str!("accounts.sql"),
    include_str!("pools.sql"),
];
const ROWS_PER_INSERT: usize = 32;
pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Database(Connection);

impl Database {
    pub fn open(path: &Path) -> Result<Self> {
        create_private(path)?;
        #[cfg(unix)]
        make_private(path)?;
        let mut connection = Connection::open(path)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_transaction_behavior(TransactionBehavior::Immediate);
        if version(&connection)? != MIGRATIONS.len() {
            migrate(&mut connection)?;
        }
        // On macOS a plain sync leaves the data in the drive's cache.
        connection.execute_batch(
            "PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON; PRAGMA cache_size = -1024",
        )?;
        Ok(Self(connection))
    }

    pub fn write(
        &mut self,
        batch: &Batch,
        checkpoints: &Checkpoints,
        retention: Retention,
    ) -> Result<()> {
        let transaction = self.0.transaction()?;
        for (id, record) in checkpoints {
            match record {
                Some(record) => transaction
                    .prepare_cached("REPLACE INTO running VALUES (?1, ?2)")?
                    .execute([id.to_string(), serde_json::to_string(record)?])?,
                None => transaction
                    .prepare_cached("DELETE FROM running WHERE id = ?1")?
                    .execute([id.to_string()])?,
            };
        }
        for (row, counts) in &batch.usage {
            let [a, b, c, d, e, f, g, h, i] = <[u64; COLUMNS]>::from(*counts).map(signed);
            let [team, user, tags] = row.labels.columns();
            transaction
                .prepare_cached(
                    "INSERT INTO usage VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15)
                     ON CONFLICT DO UPDATE SET
                     requests = requests + ?7, estimated = estimated + ?8, input = input + ?9,
                     cache_read = cache_read + ?10, cache_write = cache_write + ?11, output = output + ?12,
                     reasoning = reasoning + ?13, cost = cost + ?14, saved = saved + ?15",
                )?
                .execute(params![&*row.key, row.day.0, &*row.model, team, user, tags, a, b, c, d, e, f, g, h, i])?;
        }
        for ((account, day), cost) in &batch.spend {
            transaction
                .prepare_cached(
                    "INSERT INTO spend VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET cost = cost + ?3",
                )?
                .execute(params![&**account, day.0, signed(cost.0)])?;
        }
        if retention.records > 0 {
            append_to_log(&transaction, &Vec::from_iter(&batch.records))?;
        }
        let oldest =
            batch.records.back().map_or(Millis(0), |newest| newest.at.minus(retention.age));
        transaction
            .prepare_cached(
                "DELETE FROM log WHERE id < max((SELECT max(id) + 1 - ?1 FROM log),
                 coalesce((SELECT id FROM log WHERE at >= ?2 ORDER BY id LIMIT 1), (SELECT max(id) + 1 FROM log)))",
            )?
            .execute([signed(retention.records), signed(oldest.0)])?;
        Ok(transaction.commit()?)
    }

    pub fn running(&self) -> Result<Vec<Record>> {
        let mut select = self.0.prepare("SELECT record FROM running")?;
        let rows = select.query_map([], |row| row.get::<_, String>(0))?;
        rows.map(|json| Ok(serde_json::from_str(&json?)?)).collect()
    }

    /// Moves the write-ahead log into the file, so that a copy of the file alone is whole.
    pub fn merge_wal(&self) {
        // If another process is in the way, nothing is lost: the log stays until it stops.
        let _ = self.0.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
    }

    pub fn spent(&self, account: &str, since: Day) -> Result<Microdollars> {
        spent(&self.0, account, since)
    }

    pub fn cache_get(&self, pool: Pool, key: Digest, now: Millis) -> Result<Option<Bytes>> {
        let mut select = self.0.prepare_cached(
            "SELECT body FROM cache WHERE key = ?1 AND expires > ?2 AND pool = ?3",
        )?;
        let body = select
            .query_row(params![key, signed(now.0), pool as i64], |row| row.get::<_, Vec<u8>>(0));
        Ok(body.optional()?.map(Bytes::from))
    }

    pub fn cache_put(&mut self, entry: &Blob, now: Millis, capacity: u64) -> Result<()> {
        let transaction = self.0.transaction()?;
        transaction.prepare_cached("DELETE FROM cache WHERE key = ?1")?.execute([entry.key])?;
        let pool = entry.pool as i64;
        let arguments = params![entry.key, signed(entry.expires.0), entry.body.as_ref(), pool];
        transaction
            .prepare_cached("INSERT INTO cache (key, expires, body, pool) VALUES (?1, ?2, ?3, ?4)")?
            .execute(arguments)?;
        let evict_oldest =
            "DELETE FROM cache WHERE id = (SELECT min(id) FROM cache WHERE pool = ?3)
                            AND (expires <= ?1 OR (SELECT bytes FROM pools WHERE pool = ?3) > ?2)";
        while transaction.prepare_cached(evict_oldest)?.execute([
            signed(now.0),
            signed(capacity),
            pool,
        ])? > 0
        {}
        Ok(transaction.commit()?)
    }

    pub fn cache_clear(&self, pool: Pool) -> Result<()> {
        self.0.execute("DELETE FROM cache WHERE pool = ?1", [pool as i64])?;
        Ok(())
    }

    pub fn entries(&self, known: Option<i64>) -> Result<Option<Snapshot>> {
        // The revision comes first: a change between the two reads then only causes another read.
        let revision =
            self.0.prepare_cached("SELECT revision FROM state")?.query_row([], |row| row.get(0))?;
        if known == Some(revision) {
            return Ok(None);
        }
        let mut select = self.0.prepare("SELECT name, value FROM entries")?;
        let values = select
            .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
            .collect::<Result<_, _>>()?;
        Ok(Some(Snapshot { revision, values }))
    }

    /// Synced to the disk, so that not even a power cut brings back a revoked key.
    pub fn swap(&mut self, change: &Swap) -> Result<bool> {
        self.0.execute_batch("PRAGMA synchronous = FULL")?;
        let swapped = swap(&mut self.0, change);
        self.0.execute_batch("PRAGMA synchronous = NORMAL")?;
        swapped
    }

    /// Makes SQLite answer as on a full disk once the file would grow past `pages`.
    #[cfg(test)]
    pub fn limit_pages(&self, pages: u32) -> Result<()> {
        Ok(self.0.pragma_update_and_check(None, "max_page_count", pages, |_| Ok(()))?)
    }
}

/// A statement costs about as much as a row, so each takes many.
fn append_to_log(connection: &Connection, records: &[&Record]) -> Result<()> {
    let (full, rest) = records.as_chunks::<ROWS_PER_INSERT>();
    let mut json = Vec::new();
    for (records, rows) in [(full.as_flattened(), ROWS_PER_INSERT), (rest, 1)] {
        let values = vec!["(?, ?)"; rows].join(", ");
        let mut insert =
            connection.prepare_cached(&format!("INSERT INTO log (at, record) VALUES {values}"))?;
        for chunk in records.chunks(rows) {
            for (row, record) in chunk.iter().enumerate() {
                json.clear();
                serde_json::to_writer(&mut json, record)?;
                insert.raw_bind_parameter(2 * row + 1, signed(record.at.0))?;
                insert.raw_bind_parameter(2 * row + 2, str::from_utf8(&json)?)?;
            }
            insert.raw_execute()?;
        }
    }
    Ok(())
}

pub(super) fn spent(connection: &Connection, account: &str, since: Day) -> Result<Microdollars> {
    let mut select = connection.prepare_cached(
        "SELECT coalesce(sum(cost), 0) FROM spend WHERE account = ?1 AND day >= ?2",
    )?;
    Ok(Microdollars(unsigned(select.query_row(params![account, since.0], |row| row.get(0))?)))
}

fn swap(connection: &mut Connection, Swap { name, old, new }: &Swap) -> Result<bool> {
    let transaction = connection.transaction()?;
    let current =
        transaction
            .query_row("SELECT value FROM entries WHERE name = ?1", [name], |row| row.get(0));
    if current.optional()? != *old {
        return Ok(false);
    }
    match new {
        Some(value) => {
            transaction.execute("REPLACE INTO entries VALUES (?1, ?2)", [name, value])?
        }
        None => transaction.execute("DELETE FROM entries WHERE name = ?1", [name])?,
    };
    transaction.execute("UPDATE state SET revision = ?1", [new_revision()])?;
    transaction.commit()?;
    Ok(true)
}

/// The file holds provider keys. SQLite gives its side files the mode of this one.
fn create_private(path: &Path) -> Result<()> {
    // Closing any handle on an open database would drop this process's locks on it.
    if path.exists() {
        return Ok(());
    }
    if let Some(folder) =
        path.parent().filter(|folder| !folder.as_os_str().is_empty() && !folder.exists())
    {
        paths::create_private_dir(folder)?;
    }
    paths::private_options().create(true).append(true).open(path)?;
    Ok(())
}

/// For a file that everyone can read, such as a restored copy or an empty one to mount in a container.
#[cfg(unix)]
fn make_private(path: &Path) -> Result<()> {
    use std::os::unix::fs::PermissionsExt;

    let metadata = path.metadata()?;
    if !metadata.is_file() || metadata.permissions().mode() & 0o007 == 0 {
        return Ok(());
    }
    anyhow::Context::context(
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o600)),
        "it holds keys, and other users can read it: `chown` it to this user, or `chmod o=` it",
    )
}

fn version(connection: &Connection) -> Result<usize> {
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(
        version as usize <= MIGRATIONS.len(),
        "its schema is version {version}, which a newer CrabTalk wrote: upgrade, or name another file in [storage]"
    );
    Ok(version as usize)
}

fn migrate(connection: &mut Connection) -> Result<()> {
    // An empty file has nothing to lose, and syncing it would be most of a first start's time.
    if connection.pragma_query_value(None, "page_count", |row| row.get::<_, i64>(0))? == 0 {
        connection.execute_batch("PRAGMA synchronous = OFF")?;
    }
    enable_wal(connection)?;
    let transaction = connection.transaction()?;
    // Read again under the write lock: another process may have got here first.
    for migration in MIGRATIONS.iter().skip(version(&transaction)?) {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
    Ok(transaction.commit()?)
}

/// SQLite ignores the busy timeout when two processes change the journal mode at once.
fn enable_wal(connection: &Connection) -> Result<()> {
    let started = std::time::Instant::now();
    loop {
        match connection.pragma_update_and_check(None, "journal_mode", "WAL", |_| Ok(())) {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && started.elapsed() < BUSY_TIMEOUT =>
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            result => return Ok(result?),
        }
    }
}
