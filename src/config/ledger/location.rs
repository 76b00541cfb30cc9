//! Where the ledger is kept, with every default applied.

use std::path::PathBuf;

use super::storage::{Storage, StorageKind};
use crate::config::{Config, Secret};
use crate::paths::Home;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Memory,
    Sqlite(PathBuf),
    Redis(Secret),
    Postgres(Secret),
}

impl Location {
    /// `None` for what is no URL.
    pub fn of_url(url: &str) -> Option<Self> {
        Some(match url.split_once("://")? {
            ("postgres" | "postgresql", _) => Self::Postgres(url.into()),
            _ => Self::Redis(url.into()),
        })
    }

    pub fn of(config: &Config, home: &Home) -> Self {
        let Storage { kind, path } = match &config.storage {
            Some(storage) => storage.clone(),
            None if config.origin.standalone => {
                // A file of its own, since one config's keys must not open another's providers.
                let name = config.origin.file.with_extension("db");
                return Self::Sqlite(home.ledgers().join(name.file_name().unwrap_or_default()));
            }
            None => Storage::default(),
        };
        if let (None, Some(server)) = (kind, path.as_ref().and_then(|it| Self::of_url(it.expose())))
        {
            return server;
        }
        match (kind.unwrap_or(StorageKind::Sqlite), path) {
            (StorageKind::Postgres, url) => Self::Postgres(url.unwrap_or_default()),
            (StorageKind::Memory, _) => Self::Memory,
            (StorageKind::Redis, url) => {
                Self::Redis(url.unwrap_or_else(|| "redis://127.0.0.1:6379".into()))
            }
            (StorageKind::Sqlite, None) => Self::Sqlite(home.database()),
            // The home's config is read from any folder, so its relative paths cannot depend on one.
            (StorageKind::Sqlite, Some(path)) if config.origin.standalone => {
                Self::Sqlite(home.expand_tilde(path.expose()))
            }
            (StorageKind::Sqlite, Some(path)) => {
                Self::Sqlite(home.root().join(home.expand_tilde(path.expose())))
            }
        }
    }
}
