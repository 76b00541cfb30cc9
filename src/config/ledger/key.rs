//! A virtual key: what it may use, and its own limits.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use super::dollars::check_dollars;
use crate::config::Secret;

/// The name under which requests without a key are counted.
pub const ANONYMOUS: &str = "anonymous";
/// Starts the name under which an agent's calls are counted.
pub const AGENT_PREFIX: &str = "agent:";
/// Starts the name of a model that is an agent.
pub const AGENT_MODEL: &str = "agent/";
/// Starts the name under which the calls made for a person are counted.
pub const PERSON_PREFIX: &str = "person:";
const MAX_NAME_CHARS: usize = 128;

/// A virtual key, from `[[keys]]` or the admin API.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Key {
    pub name: String,
    /// In full only in the reply that creates it.
    #[schema(value_type = String, read_only)]
    pub key: Secret,
    /// Its requests count against this team too.
    pub team: Option<String>,
    /// Names, in which `*` matches any text.
    pub models: Vec<String>,
    /// The only providers that may serve it. Absent means all.
    pub providers: Option<Vec<String>>,
    pub rate_limit: Option<Rate>,
    /// US dollars.
    pub budget: Option<f64>,
    pub budget_reset: Option<Reset>,
    /// An RFC 3339 time, or a date, which means its start in UTC.
    #[serde(deserialize_with = "moment")]
    #[schema(value_type = Option<String>)]
    pub expires_at: Option<Timestamp>,
}

impl Default for Key {
    fn default() -> Self {
        Self {
            name: String::new(),
            key: Secret::default(),
            team: None,
            models: vec!["*".into()],
            providers: None,
            rate_limit: None,
            budget: None,
            budget_reset: None,
            expires_at: None,
        }
    }
}

impl Key {
    pub fn check(&self) -> Result<()> {
        let name = &self.name;
        ensure!(!name.trim().is_empty(), "a key needs a `name`");
        ensure!(
            name.chars().count() <= MAX_NAME_CHARS && !name.contains(char::is_control),
            "a key's name has at most {MAX_NAME_CHARS} characters, and no control characters"
        );
        ensure!(
            // Dots would vanish from the URL that revokes the key.
            ![ANONYMOUS, ".", ".."].contains(&name.as_str()) && !name.starts_with(AGENT_PREFIX),
            "the key name `{name}` is reserved: choose another"
        );
        check_dollars("budget", self.budget)
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Rate {
    #[serde(alias = "requests_per_minute")]
    pub rpm: Option<u64>,
    #[serde(alias = "tokens_per_minute")]
    pub tpm: Option<u64>,
}

/// When a budget starts afresh, by the calendar in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reset {
    #[default]
    Never,
    Daily,
    Monthly,
}

/// Reads a time or a date, whether quoted or in TOML's own notation.
fn moment<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    let text = match Option::<toml::Value>::deserialize(deserializer)? {
        None => return Ok(None),
        Some(toml::Value::String(text)) => text,
        Some(other) => other.to_string(),
    };
    let in_utc = |_| TimeZone::UTC.to_timestamp(text.parse()?);
    let expected = "expected a date such as 2027-01-31, or a time such as 2027-01-31T18:00:00Z";
    text.parse().or_else(in_utc).map(Some).map_err(|_: jiff::Error| D::Error::custom(expected))
}
