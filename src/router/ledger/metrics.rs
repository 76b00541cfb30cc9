//! What this process has served since it started, for Prometheus and for each provider's health.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;

use super::Ledger;
use super::reservation::HUNG_UP;
use crate::store::{Counts, Millis, Record};

/// Upper bounds, in seconds.
const BUCKETS: [f64; 14] =
    [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];

#[derive(Default)]
pub struct Metrics {
    in_flight: AtomicU64,
    tables: Mutex<Tables>,
}

#[derive(Clone, Default)]
struct Tables {
    /// By model and provider.
    series: BTreeMap<(Arc<str>, Arc<str>), Series>,
    health: BTreeMap<Arc<str>, ProviderHealth>,
}

#[derive(Clone, Default)]
struct Series {
    statuses: BTreeMap<u16, u64>,
    retries: u64,
    cache_hits: u64,
    counts: Counts,
    latency: Histogram,
    first_token: Histogram,
}

#[derive(Clone, Default)]
struct Histogram {
    /// Not cumulative. The last is for what exceeds every bound.
    buckets: [u64; BUCKETS.len() + 1],
    sum: f64,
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

impl Histogram {
    fn observe(&mut self, span: Duration) {
        let seconds = span.as_secs_f64();
        self.buckets[BUCKETS.partition_point(|bound| *bound < seconds)] += 1;
        self.sum += seconds;
    }

    fn write(&self, f: &mut Formatter<'_>, name: &str, labels: &str) -> fmt::Result {
        let bounds = BUCKETS.iter().map(f64::to_string).chain(["+Inf".into()]);
        let mut total = 0;
        for (bound, count) in bounds.zip(self.buckets) {
            total += count;
            writeln!(f, "{name}_bucket{{{labels},le=\"{bound}\"}} {total}")?;
        }
        writeln!(f, "{name}_sum{{{labels}}} {}\n{name}_count{{{labels}}} {total}", self.sum)
    }
}

impl Metrics {
    pub fn begin(&self) {
        self.in_flight.fetch_add(1, Ordering::Relaxed);
    }

    pub fn end(&self, record: &Record, latency: Duration, first_token: Option<Duration>) {
        self.in_flight.fetch_sub(1, Ordering::Relaxed);
        let mut tables = self.tables.lock();
        let series =
            tables.series.entry((record.model.clone(), record.provider.clone())).or_default();
        *series.statuses.entry(record.status).or_default() += 1;
        series.retries += u64::from(record.retries);
        series.cache_hits += u64::from(record.cached);
        series.counts += record.counts;
        series.latency.observe(latency);
        if let Some(span) = first_token {
            series.first_token.observe(span);
        }
        if record.status == 200 && !record.cached {
            let health = tables.health.entry(record.provider.clone()).or_default();
            health.successes += 1;
            health.failing = false;
            health.last_latency_ms = Some(record.first_token_ms.unwrap_or(record.latency_ms));
        }
    }

    /// Counts a request that never got as far as a model.
    pub fn count_unrouted(&self, status: u16) {
        *self
            .tables
            .lock()
            .series
            .entry(Default::default())
            .or_default()
            .statuses
            .entry(status)
            .or_default() += 1;
    }

    pub fn count_failure(&self, provider: &Arc<str>, message: String) {
        let mut tables = self.tables.lock();
        let health = tables.health.entry(provider.clone()).or_default();
        health.failures += 1;
        health.failing = true;
        (health.last_error, health.last_error_at) = (Some(message), Some(Millis::now()));
    }
}

impl Ledger {
    /// In Prometheus's text format.
    pub fn metrics(&self) -> String {
        let tables = self.metrics.tables.lock().clone();
        Exposition { tables, in_flight: self.metrics.in_flight.load(Ordering::Relaxed) }.to_string()
    }

    pub fn health(&self, provider: &str) -> ProviderHealth {
        self.metrics.tables.lock().health.get(provider).cloned().unwrap_or_default()
    }
}

struct Exposition {
    tables: Tables,
    in_flight: u64,
}

/// Writes one series of a family, given the family's name and the series' labels.
type Samples = fn(&mut Formatter<'_>, &str, &str, &Series) -> fmt::Result;

/// Name, type, help and samples.
const FAMILIES: [(&str, &str, &str, Samples); 8] = [
    (
        "crabtalk_requests_total",
        "counter",
        "Requests, by the status they ended with.",
        |f, name, labels, series| {
            series.statuses.iter().try_for_each(|(status, n)| {
                writeln!(f, "{name}{{{labels},status=\"{status}\"}} {n}")
            })
        },
    ),
    (
        "crabtalk_errors_total",
        "counter",
        "Requests that were refused or failed.",
        |f, name, labels, series| {
            let errors = series.statuses.range(400..).filter(|(status, _)| **status != HUNG_UP);
            writeln!(f, "{name}{{{labels}}} {}", errors.map(|(_, n)| n).sum::<u64>())
        },
    ),
    (
        "crabtalk_retries_total",
        "counter",
        "Tries after a request's first.",
        |f, name, labels, series| writeln!(f, "{name}{{{labels}}} {}", series.retries),
    ),
    (
        "crabtalk_cache_hits_total",
        "counter",
        "Requests answered from the cache.",
        |f, name, labels, series| writeln!(f, "{name}{{{labels}}} {}", series.cache_hits),
    ),
    (
        "crabtalk_tokens_total",
        "counter",
        "Tokens, in kinds that do not overlap.",
        |f, name, labels, series| {
            let usage = series.counts.usage;
            let kinds = [
                ("input", usage.input),
                ("cache_read", usage.cache_read),
                ("cache_write", usage.cache_write),
                ("output", usage.output),
                ("reasoning", usage.reasoning),
            ];
            kinds
                .iter()
                .try_for_each(|(kind, n)| writeln!(f, "{name}{{{labels},kind=\"{kind}\"}} {n}"))
        },
    ),
    (
        "crabtalk_spend_dollars_total",
        "counter",
        "Spend in US dollars.",
        |f, name, labels, series| {
            writeln!(f, "{name}{{{labels}}} {}", series.counts.cost.dollars())
        },
    ),
    (
        "crabtalk_request_duration_seconds",
        "histogram",
        "Time to a request's end.",
        |f, name, labels, series| series.latency.write(f, name, labels),
    ),
    (
        "crabtalk_time_to_first_token_seconds",
        "histogram",
        "Time to a stream's first event.",
        |f, name, labels, series| series.first_token.write(f, name, labels),
    ),
];

impl Display for Exposition {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let heading = |f: &mut Formatter<'_>, name: &str, kind: &str, help: &str| {
            writeln!(f, "# HELP {name} {help}\n# TYPE {name} {kind}")
        };
        for (name, kind, help, samples) in FAMILIES {
            heading(f, name, kind, help)?;
            for ((model, provider), series) in &self.tables.series {
                samples(
                    f,
                    name,
                    &format!("model=\"{}\",provider=\"{}\"", escape(model), escape(provider)),
                    series,
                )?;
            }
        }
        let failures = "crabtalk_provider_failures_total";
        heading(f, failures, "counter", "Tries that a provider failed.")?;
        for (provider, health) in &self.tables.health {
            writeln!(f, "{failures}{{provider=\"{}\"}} {}", escape(provider), health.failures)?;
        }
        heading(f, "crabtalk_requests_in_flight", "gauge", "Requests under way.")?;
        writeln!(f, "crabtalk_requests_in_flight {}", self.in_flight)
    }
}

fn escape(label: &str) -> String {
    label.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}
