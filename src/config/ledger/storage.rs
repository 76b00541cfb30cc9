//! The `[storage]` table.

use serde::Deserialize;

use crate::config::Secret;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Storage {
    pub(super) kind: Option<StorageKind>,
    /// A secret, because a URL may hold a password.
    #[serde(alias = "url")]
    pub path: Option<Secret>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum StorageKind {
    Memory,
    Sqlite,
    Redis,
    #[serde(alias = "postgresql")]
    Postgres,
}
