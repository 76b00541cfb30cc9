//! Copies one store into another. Only what the second lacks is written, so a copy that was cut
//! short can be run again.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, ensure};

use super::batch::Batch;
use super::usage::COLUMNS;
use super::{Counts, LogFilter, Record, Store, Swap};
use crate::chat::Microdollars;

/// Rows in one write.
const PAGE: usize = 2000;
const IN_USE: &str = "the target has keys or usage that the source lacks, and the two cannot be \
    merged: copy into an empty store";

/// What the source holds, and now the target too.
pub struct Copied {
    /// Their names.
    pub entries: Vec<String>,
    pub usage: Counts,
    pub records: usize,
}

pub async fn copy(from: &dyn Store, to: &dyn Store) -> Result<Copied> {
    let all = || LogFilter { limit: usize::MAX, ..LogFilter::default() };
    let entries = from.entries(None).await?.unwrap_or_default().values;
    let (mut totals, mut records) = (from.totals().await?, from.logs(all()).await?);
    let mut usage = Counts::default();
    totals.usage.values().for_each(|counts| usage += *counts);
    let copied =
        Copied { entries: entries.keys().cloned().collect(), usage, records: records.len() };

    let has_entries = to.entries(None).await?.unwrap_or_default().values;
    let has_totals = to.totals().await?;
    let identity = |record: &Record| (record.id, record.at.0, record.status);
    let has_records: HashSet<_> = to.logs(all()).await?.iter().map(identity).collect();
    ensure!(
        has_entries.iter().all(|(name, value)| entries.get(name) == Some(value))
            && has_records.is_subset(&records.iter().map(identity).collect())
            && subtract(&mut totals.usage, has_totals.usage, counts_less)
            && subtract(&mut totals.spend, has_totals.spend, cost_less),
        IN_USE
    );
    records.retain(|record| !has_records.contains(&identity(record)));

    // Keys come last, so that none works before its spend is there.
    while !totals.is_empty() || !records.is_empty() {
        to.add(Batch {
            usage: std::iter::from_fn(|| totals.usage.pop_first()).take(PAGE).collect(),
            spend: std::iter::from_fn(|| totals.spend.pop_first()).take(PAGE).collect(),
            records: std::iter::from_fn(|| records.pop()).take(PAGE).collect(),
        });
        to.flush().await?;
    }
    for (name, value) in entries {
        if !has_entries.contains_key(&name) {
            ensure!(to.swap(Swap { name, old: None, new: Some(value) }).await?, IN_USE);
        }
    }
    to.flush().await?;
    Ok(copied)
}

/// Takes `part` from `whole`, and says whether it was a part.
fn subtract<K: Ord, V: Copy + Default + PartialEq>(
    whole: &mut BTreeMap<K, V>,
    part: BTreeMap<K, V>,
    less: fn(V, V) -> Option<V>,
) -> bool {
    for (row, amount) in part {
        let Some(rest) = less(whole.remove(&row).unwrap_or_default(), amount) else { return false };
        if rest != V::default() {
            whole.insert(row, rest);
        }
    }
    true
}

fn counts_less(whole: Counts, part: Counts) -> Option<Counts> {
    let figures = <[u64; COLUMNS]>::from(whole).into_iter().zip(<[u64; COLUMNS]>::from(part));
    let rest: Option<Vec<_>> = figures.map(|(whole, part)| whole.checked_sub(part)).collect();
    rest.map(Counts::from)
}

fn cost_less(whole: Microdollars, part: Microdollars) -> Option<Microdollars> {
    whole.0.checked_sub(part.0).map(Microdollars)
}
