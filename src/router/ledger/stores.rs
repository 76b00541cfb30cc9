//! Opens the store at a location, and copies one into another.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::entries::{KEY, PROVIDER, TEAM};
use super::sole::{Callers, Locks};
use crate::config::ledger::Location;
use crate::store::{self, Copied, Store};

pub(super) async fn open(location: &Location) -> Result<Arc<dyn Store>> {
    Ok(match location {
        Location::Memory => Arc::new(store::Memory::default()),
        Location::Sqlite(path) => Arc::new(store::Sqlite::open(path).await?),
        Location::Redis(url) => Arc::new(store::Redis::new(url.expose())?),
        Location::Postgres(url) => Arc::new(store::Postgres::new(url.expose())?),
    })
}

/// Returns a list of what it copied.
pub async fn copy(from: &Location, to: &Location) -> Result<String> {
    ensure!(from != to, "the source and the target are the same store");
    ensure!(![from, to].contains(&&Location::Memory), "a store in memory cannot be copied");
    if let Location::Sqlite(file) = from {
        ensure!(file.exists(), "there is no database at {}", file.display());
    }
    let (source, _source_locks) = open_alone(from).await.context("cannot open the source")?;
    let (target, _target_locks) = open_alone(to).await.context("cannot open the target")?;
    let Copied { entries, usage, records } = store::copy(&*source, &*target).await?;
    source.flush().await?;
    let count = |count: u64, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let named =
        |prefix: &str| entries.iter().filter(|name| name.starts_with(prefix)).count() as u64;
    Ok(format!(
        "{}, {}, {}, the usage of {} ({}) and {}",
        count(named(KEY), "key"),
        count(named(TEAM), "team"),
        count(named(PROVIDER), "provider"),
        count(usage.requests, "request"),
        usage.cost,
        count(records as u64, "log record"),
    ))
}

/// Fails if a gateway or a daemon is using the file, and books the calls that a crash left in it.
async fn open_alone(location: &Location) -> Result<(Arc<dyn Store>, Locks)> {
    let (store, locks) = (open(location).await?, Locks::default());
    for callers in [Callers::Keys, Callers::Agents] {
        locks.take(location, &*store, callers).await?;
    }
    Ok((store, locks))
}
