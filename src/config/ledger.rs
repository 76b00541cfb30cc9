//! Keys, prices, extensions and storage.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use super::{Config, Secret};
use crate::chat::{Microdollars, Usage};
use crate::paths::Home;

/// The name under which requests without a key are counted.
pub const ANONYMOUS: &str = "anonymous";
/// Starts the name under which an agent's calls are counted.
pub const AGENT_PREFIX: &str = "agent:";
const MAX_NAME_CHARS: usize = 128;
/// Far above any real price or budget, and far enough below 2^53 microdollars for every store.
const MAX_DOLLARS: f64 = 1e9;

/// A virtual key, from `[[keys]]` or the admin API.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Key {
    pub name: String,
    /// In full only in the reply that creates it.
    #[schema(value_type = String, read_only)]
    pub key: Secret,
    /// Names, or prefixes that end in `*`.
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
            name != ANONYMOUS && !name.starts_with(AGENT_PREFIX),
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

/// US dollars for a million tokens, which is also microdollars for one.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Price {
    pub prompt_cost_per_million: f64,
    pub completion_cost_per_million: f64,
    /// Both cache prices default to the prompt's.
    pub cache_read_cost_per_million: Option<f64>,
    pub cache_write_cost_per_million: Option<f64>,
}

impl Price {
    pub fn cost(&self, usage: &Usage) -> Microdollars {
        let prompt = self.prompt_cost_per_million;
        let exact = usage.input as f64 * prompt
            + usage.cache_read as f64 * self.cache_read_cost_per_million.unwrap_or(prompt)
            + usage.cache_write as f64 * self.cache_write_cost_per_million.unwrap_or(prompt)
            + usage.completion_tokens() as f64 * self.completion_cost_per_million;
        // Rounded to nothing, a stream of tiny requests would never reach its budget.
        let least = u64::from(exact > 0.0);
        Microdollars((exact.min(MAX_DOLLARS * 1e6).round() as u64).max(least))
    }

    /// The most that so many tokens can cost, however the provider's cache treats them.
    pub fn ceiling(&self, prompt: u64, output: u64) -> Microdollars {
        let uncached = Usage { input: prompt, output, ..Usage::default() };
        self.cost(&uncached).max(self.cost(&Usage { input: 0, cache_write: prompt, ..uncached }))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Extensions {
    pub cache: Option<Cache>,
    pub rate_limit: Option<RateLimit>,
    /// Accepted for what it says: usage is always counted.
    pub usage: Option<Empty>,
    pub budget: Option<Budget>,
    pub logging: Option<Logging>,
    pub audit: Audit,
    pub auth: Auth,
}

impl Extensions {
    pub fn count(&self) -> usize {
        let Self { cache, rate_limit, usage, budget, logging, .. } = self;
        let on = [
            cache.is_some(),
            rate_limit.is_some(),
            usage.is_some(),
            budget.is_some(),
            logging.is_some(),
        ];
        on.into_iter().filter(|on| *on).count()
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Empty {}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default)]
pub struct Cache {
    /// Seconds.
    #[serde(alias = "ttl_seconds")]
    pub ttl: u64,
    pub max_megabytes: u64,
}

impl Default for Cache {
    fn default() -> Self {
        Self { ttl: 300, max_megabytes: 32 }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct RateLimit {
    #[serde(alias = "requests_per_minute")]
    pub rpm: Option<u64>,
    #[serde(alias = "tokens_per_minute")]
    pub tpm: Option<u64>,
    pub keys: BTreeMap<String, Rate>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Budget {
    /// US dollars.
    pub default_budget: Option<f64>,
    /// Microdollars.
    pub default_limit: Option<u64>,
    pub reset: Reset,
    /// The output that is reserved for a request that sets no cap of its own.
    pub uncapped_output_tokens: Option<u64>,
    pub keys: BTreeMap<String, KeyBudget>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct KeyBudget {
    /// US dollars.
    pub budget: Option<f64>,
    pub reset: Option<Reset>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Logging {
    pub level: Level,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Off,
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default)]
pub struct Audit {
    pub retention_days: u32,
    pub max_records: u32,
}

impl Default for Audit {
    fn default() -> Self {
        Self { retention_days: 30, max_records: 100_000 }
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Auth {
    /// Lets in requests without a valid key, although keys exist.
    pub allow_anonymous: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Storage {
    kind: Option<StorageKind>,
    /// A secret, because a Redis URL may hold a password.
    #[serde(alias = "url")]
    path: Option<Secret>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StorageKind {
    Memory,
    Sqlite,
    Redis,
}

/// Where the ledger is kept, with every default applied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Memory,
    Sqlite(PathBuf),
    Redis(Secret),
}

impl Location {
    pub fn of(config: &Config, home: &Home) -> Self {
        let Storage { kind, path } = match &config.storage {
            Some(storage) => storage.clone(),
            None if config.origin.standalone => return Self::Memory,
            None => Storage::default(),
        };
        let is_url = path.as_ref().is_some_and(|path| path.expose().contains("://"));
        match (kind.unwrap_or(if is_url { StorageKind::Redis } else { StorageKind::Sqlite }), path)
        {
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

pub(super) fn check(config: &mut Config) -> Result<()> {
    let (mut names, mut secrets) = (BTreeSet::new(), BTreeSet::new());
    for (index, key) in config.keys.iter().enumerate() {
        let (name, secret) = (&key.name, key.key.expose().trim());
        key.check().with_context(|| format!("keys[{index}]"))?;
        ensure!(names.insert(name), "two keys are named `{name}`: rename one");
        if secret.is_empty() {
            config.warnings.push(format!("the key `{name}` is empty, so it admits nobody"));
        } else {
            ensure!(
                secrets.insert(secret),
                "the key `{name}` has the same secret as another: change one"
            );
        }
    }
    if config.admin_token.as_ref().is_some_and(|token| token.expose().trim().is_empty()) {
        config.warnings.push("admin_token is empty, so the admin API admits nobody".into());
    }
    for (model, price) in &config.pricing {
        let prices = [
            Some(price.prompt_cost_per_million),
            Some(price.completion_cost_per_million),
            price.cache_read_cost_per_million,
            price.cache_write_cost_per_million,
        ];
        prices.into_iter().try_for_each(|price| {
            check_dollars(&format!("each price in pricing.{model}"), price)
        })?;
    }
    if let Some(budget) = &config.extensions.budget {
        ensure!(
            budget.default_budget.is_none() || budget.default_limit.is_none(),
            "extensions.budget has both default_budget (dollars) and default_limit (microdollars): keep one"
        );
        check_dollars("extensions.budget.default_budget", budget.default_budget)?;
        for (name, key) in &budget.keys {
            check_dollars(&format!("extensions.budget.keys.{name}.budget"), key.budget)?;
        }
    }
    let path = config.storage.as_ref().and_then(|storage| storage.path.as_ref());
    ensure!(
        !path.is_some_and(Secret::is_empty),
        "storage.path is empty: name a file or a Redis URL"
    );
    Ok(())
}

fn check_dollars(what: &str, dollars: Option<f64>) -> Result<()> {
    ensure!(
        dollars.is_none_or(|dollars| (0.0..=MAX_DOLLARS).contains(&dollars)),
        "{what} must be from 0 to {MAX_DOLLARS} dollars"
    );
    Ok(())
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

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::config::Env;

    fn read(text: &str) -> Result<Config> {
        Config::from_text(Path::new("config.toml"), text, &Env::default())
    }

    #[test]
    fn an_expiry_is_a_date_or_a_time_quoted_or_not() {
        for written in
            ["2027-01-31", "'2027-01-31'", "2027-01-31T01:00:00+01:00", "'2027-01-31T00:00:00Z'"]
        {
            let config =
                read(&format!("[[keys]]\nname = 'a'\nkey = 'k'\nexpires_at = {written}")).unwrap();
            assert_eq!(config.keys[0].expires_at.unwrap().to_string(), "2027-01-31T00:00:00Z");
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (text, part) in [
            ("[[keys]]\nkey = 'k'", "needs a `name`"),
            ("[[keys]]\nname = 'agent:crab'", "reserved"),
            ("[[keys]]\nname = 'a'\n[[keys]]\nname = 'a'", "two keys"),
            ("[[keys]]\nname = 'a'\nkey = 'k'\n[[keys]]\nname = 'b'\nkey = 'k'", "same secret"),
            ("[[keys]]\nname = 'a'\nexpires_at = 'soon'", "expected a date"),
            ("[pricing.m]\nprompt_cost_per_million = -1", "pricing.m"),
            ("[extensions.budget]\ndefault_budget = nan", "default_budget"),
            ("[extensions.budget]\ndefault_budget = 1\ndefault_limit = 1", "keep one"),
        ] {
            let error = format!("{:#}", read(text).unwrap_err());
            assert!(error.contains(part), "{error}");
        }
    }

    #[test]
    fn each_kind_of_token_has_its_own_price() {
        let price = Price {
            prompt_cost_per_million: 3.0,
            completion_cost_per_million: 15.0,
            cache_read_cost_per_million: Some(0.3),
            cache_write_cost_per_million: Some(3.75),
        };
        let usage =
            Usage { input: 10, cache_read: 1000, cache_write: 200, output: 5, reasoning: 1 };
        assert_eq!(price.cost(&usage), Microdollars(30 + 300 + 750 + 90));
        assert_eq!(price.ceiling(1000, 10), Microdollars(3750 + 150));
        assert_eq!(price.cost(&Usage { cache_read: 1, ..Usage::default() }), Microdollars(1));
    }

    #[test]
    fn storage_defaults_to_the_home_but_to_memory_for_a_file_of_its_own() {
        let home = Home::new("/home/u/.crabtalk", "/home/u");
        let mut config = read("").unwrap();
        assert_eq!(Location::of(&config, &home), Location::Sqlite(home.database()));
        config.origin.standalone = true;
        assert_eq!(Location::of(&config, &home), Location::Memory);
        let relative = read("[storage]\nkind = 'sqlite'\npath = 'a.db'").unwrap();
        assert_eq!(Location::of(&relative, &home), Location::Sqlite(home.root().join("a.db")));
    }
}
