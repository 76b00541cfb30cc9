//! The form in which the store holds dynamic keys and providers.

use anyhow::anyhow;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::config::Provider;
use crate::config::ledger::{Key, Team};
use crate::store::{Digest, Snapshot};

pub const KEY: &str = "key:";
pub const TEAM: &str = "team:";
pub const PROVIDER: &str = "provider:";
/// Present from the first dynamic key onward.
pub const KEYS_ISSUED: &str = "keys-issued";
pub const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Config,
    Dynamic,
}

#[derive(Serialize, Deserialize)]
pub struct Versioned<T> {
    pub version: u32,
    pub value: T,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredKey {
    /// Base64. The secret itself is kept nowhere.
    pub sha256: String,
    pub settings: Key,
    /// The secret before the last rotation, and when it stops working.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<(String, Timestamp)>,
    /// The hash of its first secret, once it has been rotated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first: Option<String>,
}

pub struct DynamicKey {
    pub settings: Key,
    pub secret: Digest,
    pub previous: Option<(Digest, Timestamp)>,
    pub first: Digest,
}

pub fn decode<T: DeserializeOwned>(json: &str) -> anyhow::Result<T> {
    match serde_json::from_str(json) {
        Ok(Versioned { version: VERSION, value }) => Ok(value),
        // The parser's message could quote a secret.
        _ => Err(anyhow!("it is stored in a form that this version of CrabTalk cannot read")),
    }
}

/// The entries under `prefix`. One that cannot be read is left out, with a warning.
fn read_all<T: DeserializeOwned, U>(
    entries: &Snapshot,
    prefix: &'static str,
    convert: impl Fn(&str, T) -> anyhow::Result<U>,
) -> impl Iterator<Item = U> {
    entries.values.iter().filter_map(move |(entry, json)| {
        let name = entry.strip_prefix(prefix)?;
        let read = decode(json).and_then(|value| convert(name, value));
        read.inspect_err(|error| tracing::warn!("{entry:?} is ignored: {error:#}")).ok()
    })
}

pub fn keys(entries: &Snapshot) -> impl Iterator<Item = DynamicKey> {
    fn hash(text: &str) -> anyhow::Result<Digest> {
        Ok(BASE64_STANDARD.decode(text)?.as_slice().try_into()?)
    }
    read_all(entries, KEY, |_, StoredKey { sha256, settings, previous, first }| {
        let previous =
            previous.map(|(old, until)| hash(&old).map(|old| (old, until))).transpose()?;
        let first = hash(first.as_ref().unwrap_or(&sha256))?;
        Ok(DynamicKey { settings, secret: hash(&sha256)?, previous, first })
    })
}

pub fn teams(entries: &Snapshot) -> impl Iterator<Item = (String, Team)> {
    read_all(entries, TEAM, |name, team| Ok((name.to_owned(), team)))
}

pub fn providers(entries: &Snapshot) -> impl Iterator<Item = Provider> {
    read_all(entries, PROVIDER, |name, mut provider: Provider| {
        provider.settle(name).map(|()| provider)
    })
}

/// Whether a secret has the shape of those that the admin API makes.
pub fn looks_issued(secret: &[u8]) -> bool {
    secret.strip_prefix(b"sk-").is_some_and(|rest| rest.len() == 64)
}

pub fn has_issued_keys(entries: &Snapshot) -> bool {
    entries.values.contains_key(KEYS_ISSUED)
}
