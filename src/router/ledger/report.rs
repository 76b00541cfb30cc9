//! The books as people and programs read them: usage, budgets and the audit log.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use utoipa::ToSchema;

use super::Ledger;
use super::metrics::ProviderHealth;
use super::prices::Listing;
use super::settings::Limits;
use crate::chat::Microdollars;
use crate::config::ledger::{AGENT_PREFIX, ANONYMOUS, PERSON_PREFIX, Reset, TEAM_PREFIX};
use crate::store::{Counts, Day, Group, Grouping, LogFilter, Millis, Period, Record, UsageFilter};

#[derive(Clone, Debug, Default)]
pub struct UsageQuery {
    pub key: Option<String>,
    pub model: Option<String>,
    pub team: Option<String>,
    pub user: Option<String>,
    pub tag: Option<String>,
    pub since: Option<Date>,
    pub until: Option<Date>,
    /// By key and model, unless given.
    pub by: Option<Grouping>,
    pub by_day: bool,
    pub max_lines: Option<usize>,
}

impl UsageQuery {
    pub fn grouping(&self) -> Grouping {
        let by = self.by.unwrap_or(Grouping { key: true, model: true, ..Grouping::default() });
        Grouping { day: by.day || self.by_day, ..by }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct UsageLine {
    /// In UTC. Only when asked for by day.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub day: Option<String>,
    /// Each name is there if the report is by it, and is empty for the calls that have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    pub requests: u64,
    /// Requests whose tokens were estimated, because the provider's count never came.
    pub estimated_requests: u64,
    /// Cache reads and writes included.
    pub prompt_tokens: u64,
    /// Reasoning included.
    pub completion_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    pub reasoning_tokens: u64,
    pub cost_usd: f64,
    /// The share of the prompt tokens that the provider read from its cache.
    #[serde(default)]
    pub cache_hit_rate: f64,
    /// How much more those would have cost uncached.
    #[serde(default)]
    pub cache_savings_usd: f64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct BudgetLine {
    pub key: String,
    /// In the current period.
    pub spent_usd: f64,
    pub budget_usd: f64,
    pub remaining_usd: f64,
    pub reset: Reset,
    /// The date, in UTC, on which the next period begins.
    pub resets_on: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct LogLine {
    pub request_id: String,
    /// When the request ended, in Unix milliseconds.
    pub timestamp: u64,
    pub key: String,
    pub route: String,
    pub model: String,
    pub provider: String,
    /// 499 means that the client hung up.
    pub status: u16,
    pub latency_ms: u32,
    pub first_token_ms: Option<u32>,
    pub retries: u32,
    pub prompt_tokens: u64,
    pub completion_tokens: u64,
    pub cost_usd: f64,
    pub cached: bool,
    pub estimated: bool,
    pub error: Option<String>,
}

impl From<&Record> for LogLine {
    fn from(record: &Record) -> Self {
        let Counts { estimated, usage, cost, .. } = record.counts;
        Self {
            request_id: record.id.to_string(),
            timestamp: record.at.0,
            key: record.key.to_string(),
            route: record.route.to_string(),
            model: record.model.to_string(),
            provider: record.provider.to_string(),
            status: record.status,
            latency_ms: record.latency_ms,
            first_token_ms: record.first_token_ms,
            retries: record.retries,
            prompt_tokens: usage.prompt_tokens(),
            completion_tokens: usage.completion_tokens(),
            cost_usd: cost.dollars(),
            cached: record.cached,
            estimated: estimated > 0,
            error: record.error.clone(),
        }
    }
}

impl UsageLine {
    fn new(by: Grouping, group: Group, counts: Counts) -> Self {
        let Counts { requests, estimated, usage, cost, saved } = counts;
        let name = |shown: bool, name: Option<SmolStr>| {
            shown.then(|| name.unwrap_or_default().to_string())
        };
        let hit_rate = usage.cache_read as f64 / usage.prompt_tokens().max(1) as f64;
        Self {
            day: group.day.map(|day| day.to_string()),
            team: name(by.team, group.team),
            key: name(by.key, group.key),
            user: name(by.user, group.user),
            tag: name(by.tag, group.tag),
            model: name(by.model, group.model),
            cache_hit_rate: (hit_rate * 1e4).round() / 1e4,
            cache_savings_usd: saved.dollars(),
            requests,
            estimated_requests: estimated,
            prompt_tokens: usage.prompt_tokens(),
            completion_tokens: usage.completion_tokens(),
            cache_read_tokens: usage.cache_read,
            cache_write_tokens: usage.cache_write,
            reasoning_tokens: usage.reasoning,
            cost_usd: cost.dollars(),
        }
    }
}

impl Ledger {
    pub async fn usage(&self, query: &UsageQuery) -> Result<Vec<UsageLine>> {
        let by = query.grouping();
        let filter = UsageFilter {
            team: query.team.clone(),
            user: query.user.clone(),
            tag: query.tag.clone(),
            key: query.key.clone(),
            model: query.model.clone(),
            since: query.since.map_or(Day::FIRST, Day::of),
            until: query.until.map(Day::of),
            by,
            max_groups: query.max_lines,
        };
        let sums = self.store.usage(filter).await?;
        let line = move |(group, counts)| UsageLine::new(by, group, counts);
        Ok(tokio::task::spawn_blocking(move || sums.into_iter().map(line).collect()).await?)
    }

    /// A line for every account that has a budget. One that has only the default, and that nobody
    /// made, such as an agent's, shows once it has spent something.
    pub async fn budgets(&self) -> Result<Vec<BudgetLine>> {
        self.catalog.refresh().await;
        let (accounts, today) = (self.budgeted_accounts(), Millis::now().day());
        let periods = accounts.iter().map(|(name, (limits, _))| Period {
            account: name.as_str().into(),
            since: limits.period_start(today),
        });
        let spent = self.store.spent(periods.collect()).await?;
        let lines =
            accounts.into_iter().zip(spent).filter_map(|((key, (limits, shows)), spent)| {
                let budget = limits.budget.filter(|_| shows == Shows::Always || spent.0 > 0)?;
                Some(BudgetLine {
                    key,
                    spent_usd: spent.dollars(),
                    budget_usd: budget.dollars(),
                    remaining_usd: Microdollars(budget.0.saturating_sub(spent.0)).dollars(),
                    reset: limits.reset,
                    resets_on: limits.next_reset(today).map(|day| day.to_string()),
                })
            });
        Ok(lines.collect())
    }

    fn budgeted_accounts(&self) -> BTreeMap<String, (Limits, Shows)> {
        let catalog = self.catalog.load();
        let (settings, mut accounts) = (&catalog.settings, BTreeMap::new());
        let mut add = |name: String, limits: Limits, shows| accounts.insert(name, (limits, shows));
        let agents = settings.agents.iter().map(|agent| format!("{AGENT_PREFIX}{agent}"));
        for name in agents.chain([ANONYMOUS.to_owned()]) {
            add(name.clone(), settings.limits(&name, None), Shows::OnceUsed);
        }
        for name in settings.extensions.budget.iter().flat_map(|budget| budget.keys.keys()) {
            add(name.clone(), settings.limits(name, None), Shows::Always);
        }
        for name in settings.people.keys() {
            add(format!("{PERSON_PREFIX}{name}"), settings.person_limits(name), Shows::Always);
        }
        for (name, (team, _)) in &catalog.teams {
            add(format!("{TEAM_PREFIX}{name}"), Limits::of_team(team), Shows::Always);
        }
        for (key, _) in &catalog.keys {
            add(key.name.clone(), settings.limits(&key.name, Some(key)), Shows::Always);
        }
        accounts.retain(|_, (limits, _)| limits.budget.is_some());
        accounts
    }

    /// Newest first.
    pub async fn logs(&self, filter: LogFilter) -> Result<Vec<LogLine>> {
        // The stores prune as they write, so an idle one may still hold what is past keeping.
        let retention = self.catalog.load().settings.retention();
        let since = filter.since.max(Millis::now().minus(retention.age));
        let limit = filter.limit.min(retention.records as usize);
        Ok(self
            .store
            .logs(LogFilter { since, limit, ..filter })
            .await?
            .iter()
            .map(LogLine::from)
            .collect())
    }

    /// In the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        self.metrics.encode()
    }

    pub fn health(&self, provider: &str) -> ProviderHealth {
        self.metrics.health(provider)
    }

    pub fn forget_health(&self, provider: &str) {
        self.metrics.forget_health(provider);
    }

    /// The hosted models that have no price, and so are refused under a budget.
    pub fn unpriced_models(&self) -> BTreeSet<String> {
        self.listed(|_, model, listing| listing.is_unpriced().then(|| model.to_owned()))
    }

    /// A sentence on each configured model that is retired or about to be.
    pub fn retiring_models(&self) -> BTreeSet<String> {
        let today = Millis::now().day().date();
        self.listed(|provider, model, listing| {
            let retirement = listing.retirement.filter(|it| it.is_due(today))?;
            let next = retirement.successor.as_ref().map(|it| format!(" Its successor is {it}."));
            let state = retirement.describe(today);
            Some(format!("{model} at {provider} {state}.{}", next.unwrap_or_default()))
        })
    }

    /// What `pick` makes of each model of each provider that is in use.
    fn listed(&self, pick: impl Fn(&str, &str, Listing) -> Option<String>) -> BTreeSet<String> {
        let catalog = self.catalog.load();
        let disabled = &catalog.settings.disabled_providers;
        let enabled = catalog.all_providers().filter(|it| !disabled.contains(&it.name));
        let models = enabled.flat_map(|it| it.named_models().map(|model| (&it.name, model)));
        models.filter_map(|(name, model)| pick(name, model, catalog.listing(name, model))).collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shows {
    Always,
    OnceUsed,
}
