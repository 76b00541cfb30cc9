//! Keeps limits exact on SQLite, where each process has its own holds and rate windows: only one
//! process may serve the keys of a file, and only one may run its agents.

use std::fs::{File, TryLockError};
use std::path::Path;

use anyhow::{Context, Result, bail};
use tokio::sync::OnceCell;

use crate::config::ledger::{AGENT_PREFIX, Location};
use crate::store::Accounts;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Callers {
    Keys,
    Agents,
}

/// The system drops these locks when the process ends, however it ends.
#[derive(Default)]
pub struct Locks {
    keys: OnceCell<File>,
    agents: OnceCell<File>,
}

impl Callers {
    pub fn of(name: &str) -> Self {
        if name.starts_with(AGENT_PREFIX) { Self::Agents } else { Self::Keys }
    }
}

impl Locks {
    /// A new holder first books the calls that the last one left running.
    pub async fn take(
        &self,
        location: &Location,
        store: &dyn Accounts,
        callers: Callers,
    ) -> Result<()> {
        let Location::Sqlite(database) = location else { return Ok(()) };
        let acquire = || {
            let database = database.clone();
            // Boxed, so that every request's future need not have room for this rare path.
            Box::pin(async move {
                let file = tokio::task::spawn_blocking(move || lock(&database, callers)).await??;
                store.recover(&|name| Callers::of(name) == callers).await?;
                Ok(file)
            })
        };
        self.cell(callers).get_or_try_init(acquire).await.map(drop)
    }

    /// Whether this process alone serves `name`.
    pub fn covers(&self, name: &str) -> bool {
        self.cell(Callers::of(name)).initialized()
    }

    fn cell(&self, callers: Callers) -> &OnceCell<File> {
        match callers {
            Callers::Keys => &self.keys,
            Callers::Agents => &self.agents,
        }
    }
}

fn lock(database: &Path, callers: Callers) -> Result<File> {
    let (suffix, holder) = match callers {
        Callers::Keys => ("-gateway.lock", "gateway"),
        Callers::Agents => ("-agents.lock", "daemon"),
    };
    let context = || format!("cannot lock the ledger database {}", database.display());
    // Resolved, so that every path to the file leads to the same lock.
    let mut path = database.canonicalize().with_context(context)?.into_os_string();
    path.push(suffix);
    let file = crate::paths::private_options().create(true).write(true).open(path);
    let file = file.with_context(context)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!(
            "another {holder} is using the ledger database {}, and each could spend a whole budget. \
             Stop it, or name another file or a shared PostgreSQL or Redis in [storage]",
            database.display()
        ),
        locked => locked.map(|()| file).with_context(context),
    }
}
