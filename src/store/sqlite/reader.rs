//! Reports, read on a connection of their own so that no call waits for them. Everything here blocks.

use std::path::Path;

use anyhow::Result;
use rusqlite::{Connection, Row, params};

use super::database::{self, BUSY_TIMEOUT};
use crate::chat::Microdollars;
use crate::store::batch::Batch;
use crate::store::usage::{COLUMNS, UsageKey, signed, unsigned};
use crate::store::{Counts, Day, Labels, LogFilter, Record, Sums, UsageFilter};

/// Sees the file as it was when the reader was opened.
pub(super) struct Reader(Connection);

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let connection = Connection::open(path)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.execute_batch("PRAGMA query_only = ON; BEGIN")?;
        // A transaction takes its snapshot at its first read.
        connection.query_row("SELECT revision FROM state", [], |_| Ok(()))?;
        Ok(Self(connection))
    }

    pub fn spent(&self, account: &str, since: Day) -> Result<Microdollars> {
        database::spent(&self.0, account, since)
    }

    pub fn usage(&self, filter: &UsageFilter) -> Result<Sums> {
        // Apart, so that each case gets its index. All days are quickest in the table's own order.
        let mut select = self.0.prepare(match (&filter.key, filter.since) {
            (Some(_), _) => "SELECT * FROM usage WHERE key = ?1 AND day BETWEEN ?2 AND ?3",
            (None, Day::FIRST) => "SELECT * FROM usage WHERE +day BETWEEN ?2 AND ?3",
            (None, _) => "SELECT * FROM usage WHERE day BETWEEN ?2 AND ?3",
        })?;
        let until = filter.until.map_or(u32::MAX, |day| day.0);
        let mut rows = select.query(params![filter.key, filter.since.0, until])?;
        let mut sums = Sums::default();
        while let Some(row) = rows.next()? {
            filter.add(&mut sums, &usage_key(row)?, counts(row)?)?;
        }
        Ok(sums)
    }

    pub fn totals(&self) -> Result<Batch> {
        let mut batch = Batch::default();
        let mut select = self.0.prepare("SELECT * FROM usage")?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            batch.usage.insert(usage_key(row)?, counts(row)?);
        }
        let mut select = self.0.prepare("SELECT * FROM spend")?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let (account, day) = (row.get::<_, String>(0)?, Day(row.get(1)?));
            batch.spend.insert((account.into(), day), Microdollars(unsigned(row.get(2)?)));
        }
        Ok(batch)
    }

    pub fn logs(&self, filter: &LogFilter) -> Result<Vec<Record>> {
        let mut select = self.0.prepare(
            "SELECT record FROM log WHERE at >= ?1 AND (?2 IS NULL OR at <= ?2)
             AND (?3 IS NULL OR record ->> 'key' = ?3) AND (?4 IS NULL OR record ->> 'model' = ?4)
             ORDER BY id DESC LIMIT ?5",
        )?;
        let (since, until) = (signed(filter.since.0), filter.until.map(|until| signed(until.0)));
        let arguments =
            params![since, until, filter.key, filter.model, signed(filter.limit as u64)];
        let rows = select.query_map(arguments, |row| row.get::<_, String>(0))?;
        rows.map(|json| Ok(serde_json::from_str(&json?)?)).collect()
    }
}

fn counts(row: &Row<'_>) -> Result<Counts> {
    let mut counts = [0; COLUMNS];
    for (column, count) in (6_usize..).zip(&mut counts) {
        *count = unsigned(row.get(column)?);
    }
    Ok(counts.into())
}

fn usage_key(row: &Row<'_>) -> Result<UsageKey> {
    let text = |column: usize| anyhow::Ok(row.get_ref(column)?.as_str()?);
    Ok(UsageKey {
        key: text(0)?.into(),
        day: Day(row.get(1)?),
        model: text(2)?.into(),
        labels: Labels::from_columns([text(3)?, text(4)?, text(5)?]),
    })
}
