//! The names of our keys in Redis, and the forms of what is kept there.

use std::fmt::Display;
use std::time::Duration;

use serde_json::{Value, json};

use crate::store::batch::Batch;
use crate::store::usage::{COLUMNS, UsageKey};
use crate::store::{Counts, Day, Hold, Labels, Millis, Pool, Retention};

/// Starts every key, and carries the version of their layout.
const PREFIX: &str = "crabtalk:1:";
/// How long a hold or a checkpoint outlives the gateway that made it.
pub const LEASE: Duration = Duration::from_secs(30);
pub const COST_COLUMN: usize = 7;

pub fn name(kind: &str, subject: impl Display) -> String {
    format!("{PREFIX}{kind}{subject}")
}

pub fn hold_member(hold: &Hold) -> String {
    format!("{}:{}:{}", hold.id, hold.tokens, hold.cost.0)
}

/// The arguments of a script that starts with `holds.lua`.
pub fn arguments(input: &str) -> (&str, u64, u64, &str) {
    (PREFIX, Millis::now().0, LEASE.as_millis() as u64, input)
}

pub fn cache_keys(pool: Pool) -> [String; 3] {
    let kind = match pool {
        Pool::Cache => "cache:",
        Pool::Responses => "responses:",
    };
    ["bodies", "expiry", "size"].map(|part| name(kind, part))
}

/// A batch as the scripts add it to the usage, the spend and the log.
pub(super) fn booking(batch: &Batch, retention: Retention) -> Value {
    let usage = batch.usage.iter().map(|(row, counts)| {
        let counts = <[u64; COLUMNS]>::from(*counts).map(|count| count.to_string());
        json!({ "day": row.day.0, "name": usage_name(row), "counts": counts })
    });
    let spend = batch.spend.iter().map(|((account, day), cost)| {
        json!({ "account": account, "day": day.0, "cost": cost.0.to_string() })
    });
    let records =
        batch.records.iter().filter(|_| retention.records > 0).flat_map(serde_json::to_string);
    json!({
        "usage": usage.collect::<Vec<_>>(),
        "spend": spend.collect::<Vec<_>>(),
        "records": records.collect::<Vec<_>>(),
    })
}

/// A field of a day's usage is one digit for the count's position, and then this.
fn usage_name(UsageKey { key, model, labels, .. }: &UsageKey) -> String {
    let [team, user, tags] = labels.columns();
    match labels.is_empty() {
        true => json!([key, model]).to_string(),
        false => json!([key, model, team, user, tags]).to_string(),
    }
}

pub(super) fn usage_row(day: Day, field: &str, amount: u64) -> Option<(UsageKey, Counts)> {
    let (column, names) = field.split_at_checked(1)?;
    let names: Vec<String> = serde_json::from_str(names).ok()?;
    let (key, model, labels) = match names.as_slice() {
        [key, model] => (key, model, Labels::default()),
        [key, model, team, user, tags] => {
            (key, model, Labels::from_columns([team, user, tags].map(String::as_str)))
        }
        _ => return None,
    };
    let mut counts = [0; COLUMNS];
    *counts.get_mut(column.parse::<usize>().ok()?)? = amount;
    let row = UsageKey { key: key.as_str().into(), day, model: model.as_str().into(), labels };
    Some((row, counts.into()))
}

/// The pattern for `HSCAN` that picks the usage of one key.
pub(super) fn usage_pattern(key: Option<&str>) -> String {
    let Some(key) = key else { return "*".into() };
    let start = format!("[{},", json!(key));
    format!("?{}*", start.chars().flat_map(|c| ['\\', c]).collect::<String>())
}
