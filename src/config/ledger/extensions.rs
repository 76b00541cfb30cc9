//! The `[extensions]` tables.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Rate, Reset};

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
    pub responses: Responses,
    pub auth: Auth,
}

impl Extensions {
    /// Each name that has a limit of its own, after the name of its table.
    pub fn limited_names(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let budgets = self.budget.iter().flat_map(|table| table.keys.keys());
        let rates = self.rate_limit.iter().flat_map(|table| table.keys.keys());
        (budgets.map(|name| ("budget", name.as_str())))
            .chain(rates.map(|name| ("rate_limit", name.as_str())))
    }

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
    /// Reserved for a request that sets no cap, in place of the most that its model can write.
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

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default)]
pub struct Responses {
    /// For a request without `store`.
    pub by_default: Keeping,
    /// Seconds.
    #[serde(alias = "ttl_seconds")]
    pub ttl: u64,
    pub max_megabytes: u64,
    /// Any key may name whatever a provider keeps.
    pub share_provider_ids: bool,
}

/// Where a response is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Keeping {
    Off,
    Memory,
    Store,
}

impl Default for Responses {
    fn default() -> Self {
        let (by_default, ttl) = (Keeping::Memory, 30 * 24 * 60 * 60);
        Self { by_default, ttl, max_megabytes: 256, share_provider_ids: false }
    }
}

impl Responses {
    pub fn keeps_none(&self) -> bool {
        self.max_megabytes == 0 || self.ttl == 0
    }
}
