//! What this process has served since it started, for Prometheus and for each provider's health.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use serde::Serialize;
use smol_str::SmolStr;

use crate::store::{Counts, HUNG_UP, Millis, Record};

/// Upper bounds, in seconds.
const BUCKETS: [f64; 14] =
    [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];
/// Clients choose the names that a pattern in `models` covers.
const MAX_SERIES: usize = 2000;
const TOKEN_KINDS: [&str; 5] = ["input", "cache_read", "cache_write", "output", "reasoning"];

type Labels = Vec<(&'static str, String)>;
type Dollars = Counter<f64, AtomicU64>;

#[derive(Default)]
pub struct Metrics {
    families: Families,
    in_flight: Gauge,
    tables: Mutex<Tables>,
}

#[derive(Default)]
struct Families {
    requests: Family<Labels, Counter>,
    errors: Family<Labels, Counter>,
    retries: Family<Labels, Counter>,
    cache_hits: Family<Labels, Counter>,
    tokens: Family<Labels, Counter>,
    spend: Family<Labels, Dollars>,
    duration: Histograms,
    first_token: Histograms,
    provider_failures: Family<Labels, Counter>,
}

struct Histograms(Family<Labels, Histogram>);

impl Default for Histograms {
    fn default() -> Self {
        Self(Family::new_with_constructor(|| Histogram::new(BUCKETS)))
    }
}

#[derive(Default)]
struct Tables {
    /// By model and provider.
    series: BTreeMap<(SmolStr, SmolStr), Series>,
    health: BTreeMap<SmolStr, ProviderHealth>,
}

/// The metrics of one model at one provider, kept together so that a request looks them up once.
struct Series {
    labels: Labels,
    requests: BTreeMap<u16, Counter>,
    errors: Counter,
    retries: Counter,
    cache_hits: Counter,
    tokens: [Counter; TOKEN_KINDS.len()],
    spend: Dollars,
    duration: Histogram,
    first_token: Histogram,
}

#[derive(Clone, Default, Serialize)]
pub struct ProviderHealth {
    pub successes: u64,
    pub failures: u64,
    /// Whether its latest try failed.
    pub failing: bool,
    pub last_error: Option<String>,
    pub last_error_at: Option<Millis>,
    pub last_latency_ms: Option<u32>,
}

impl Metrics {
    pub fn begin(&self) {
        self.in_flight.inc();
    }

    pub fn end(&self, record: &Record, latency: Duration, first_token: Option<Duration>) {
        self.in_flight.dec();
        let mut tables = self.tables.lock();
        let series = self.series(&mut tables, &record.model, &record.provider);
        series.count_request(record.status, &self.families);
        series.count_usage(record.counts);
        add(&series.retries, record.retries.into());
        add(&series.cache_hits, record.cached.into());
        series.duration.observe(latency.as_secs_f64());
        if let Some(span) = first_token {
            series.first_token.observe(span.as_secs_f64());
        }
        if record.status == 200 && !record.cached {
            let health = tables.health.entry(record.provider.clone()).or_default();
            if health.successes == 0 {
                self.provider_failures(&record.provider);
            }
            health.successes += 1;
            health.failing = false;
            health.last_latency_ms = Some(record.first_token_ms.unwrap_or(record.latency_ms));
        }
    }

    /// Counts the tokens and the cost of a try that did not end its request.
    pub fn count_usage(&self, record: &Record) {
        let mut tables = self.tables.lock();
        self.series(&mut tables, &record.model, &record.provider).count_usage(record.counts);
    }

    /// Counts a request that never got as far as a model.
    pub fn count_unrouted(&self, status: u16) {
        let (mut tables, none) = (self.tables.lock(), SmolStr::default());
        self.series(&mut tables, &none, &none).count_request(status, &self.families);
    }

    pub fn count_failure(&self, provider: &SmolStr, message: String) {
        self.provider_failures(provider).inc();
        let mut tables = self.tables.lock();
        let health = tables.health.entry(provider.clone()).or_default();
        health.failures += 1;
        health.failing = true;
        (health.last_error, health.last_error_at) = (Some(message), Some(Millis::now()));
    }

    pub fn health(&self, provider: &str) -> ProviderHealth {
        self.tables.lock().health.get(provider).cloned().unwrap_or_default()
    }

    pub fn forget_health(&self, provider: &str) {
        self.tables.lock().health.remove(provider);
    }

    pub fn encode(&self) -> String {
        let (all, mut registry) = (&self.families, Registry::with_prefix("crabtalk"));
        for (name, help, family) in [
            ("requests", "Requests, by the status they ended with", &all.requests),
            ("errors", "Requests that were refused or failed", &all.errors),
            ("retries", "Tries after a request's first", &all.retries),
            ("cache_hits", "Requests answered from the cache", &all.cache_hits),
            ("tokens", "Tokens, in kinds that do not overlap", &all.tokens),
            ("provider_failures", "Tries that a provider failed", &all.provider_failures),
        ] {
            registry.register(name, help, family.clone());
        }
        for (name, help, Histograms(family)) in [
            ("request_duration_seconds", "Time to a request's end", &all.duration),
            ("time_to_first_token_seconds", "Time to a stream's first event", &all.first_token),
        ] {
            registry.register(name, help, family.clone());
        }
        registry.register("spend_dollars", "Spend in US dollars", all.spend.clone());
        registry.register("requests_in_flight", "Requests under way", self.in_flight.clone());
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }

    /// Asking for it also starts the series at zero.
    fn provider_failures(&self, provider: &str) -> Counter {
        self.families.provider_failures.get_or_create_owned(&vec![("provider", provider.into())])
    }

    fn series<'a>(
        &self,
        tables: &'a mut Tables,
        model: &SmolStr,
        provider: &SmolStr,
    ) -> &'a mut Series {
        let mut name = (model.clone(), provider.clone());
        if tables.series.len() >= MAX_SERIES && !tables.series.contains_key(&name) {
            name.0 = "(other)".into();
        }
        let entry = tables.series.entry(name);
        entry.or_insert_with_key(|(model, provider)| Series::new(&self.families, model, provider))
    }
}

/// Most counts are zero, and a write to a counter takes it out of the other cores' caches.
fn add(counter: &Counter, count: u64) {
    if count > 0 {
        counter.inc_by(count);
    }
}

impl Series {
    fn new(all: &Families, model: &str, provider: &str) -> Self {
        let labels = vec![("model", model.to_owned()), ("provider", provider.to_owned())];
        let tokens = |kind: &str| all.tokens.get_or_create_owned(&with(&labels, "kind", kind));
        Self {
            requests: BTreeMap::new(),
            errors: all.errors.get_or_create_owned(&labels),
            retries: all.retries.get_or_create_owned(&labels),
            cache_hits: all.cache_hits.get_or_create_owned(&labels),
            tokens: TOKEN_KINDS.map(tokens),
            spend: all.spend.get_or_create_owned(&labels),
            duration: all.duration.0.get_or_create_owned(&labels),
            first_token: all.first_token.0.get_or_create_owned(&labels),
            labels,
        }
    }

    fn count_request(&mut self, status: u16, all: &Families) {
        let create = || all.requests.get_or_create_owned(&with(&self.labels, "status", status));
        self.requests.entry(status).or_insert_with(create).inc();
        if status >= 400 && status != HUNG_UP {
            self.errors.inc();
        }
    }

    fn count_usage(&self, Counts { usage, cost, .. }: Counts) {
        let counts =
            [usage.input, usage.cache_read, usage.cache_write, usage.output, usage.reasoning];
        for (counter, count) in self.tokens.iter().zip(counts) {
            add(counter, count);
        }
        self.spend.inc_by(cost.dollars());
    }
}

fn with(labels: &Labels, name: &'static str, value: impl ToString) -> Labels {
    labels.iter().cloned().chain([(name, value.to_string())]).collect()
}
