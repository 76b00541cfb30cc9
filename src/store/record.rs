//! One request as the audit log keeps it.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smol_str::SmolStr;

use super::{Counts, Detail, Labels, Millis};

/// The customary status of a request whose client hung up.
pub const HUNG_UP: u16 = 499;

/// Names a request in its reply's `x-request-id`, in the logs and in its hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId(u128);

impl RequestId {
    pub fn new() -> Self {
        // The generator has only 64 bits of state, so the time keeps two processes apart.
        Self(u128::from(Millis::now().0) << 64 | u128::from(fastrand::u64(..)))
    }

    pub fn started(self) -> Millis {
        Millis((self.0 >> 64) as u64)
    }

    /// `req_` and 28 hexadecimal digits. Every request writes it twice, and `write!` is far slower.
    pub fn text(self) -> [u8; 32] {
        std::array::from_fn(|at| match b"req_".get(at) {
            Some(letter) => *letter,
            None => b"0123456789abcdef"[(self.0 >> (4 * (31 - at))) as usize % 16],
        })
    }
}

impl Default for RequestId {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(str::from_utf8(&self.text()).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for RequestId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(text.trim_start_matches("req_"), 16).map(Self)
    }
}

impl Serialize for RequestId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(str::from_utf8(&self.text()).map_err(serde::ser::Error::custom)?)
    }
}

impl<'de> Deserialize<'de> for RequestId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// It holds no prompt, reply or secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub id: RequestId,
    /// When the request ended.
    pub at: Millis,
    pub key: SmolStr,
    /// The other accounts that its cost counts against.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sponsors: Vec<SmolStr>,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    pub route: Cow<'static, str>,
    pub model: SmolStr,
    /// Empty if no provider was called.
    pub provider: SmolStr,
    pub status: u16,
    pub latency_ms: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_token_ms: Option<u32>,
    pub retries: u32,
    pub cached: bool,
    /// What it adds to its key's usage: all zero for a request that was refused or failed unserved.
    pub counts: Counts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<Box<Detail>>,
}

impl Record {
    pub fn accounts(&self) -> impl Iterator<Item = &SmolStr> {
        std::iter::once(&self.key).chain(&self.sponsors)
    }
}

#[derive(Clone, Debug, Default)]
pub struct LogFilter {
    pub key: Option<String>,
    pub model: Option<String>,
    pub since: Millis,
    pub until: Option<Millis>,
    pub limit: usize,
}

impl LogFilter {
    pub(super) fn matches(&self, record: &Record) -> bool {
        self.key.as_deref().is_none_or(|key| *key == *record.key)
            && self.model.as_deref().is_none_or(|model| *model == *record.model)
            && record.at >= self.since
            && self.until.is_none_or(|until| record.at <= until)
    }
}
