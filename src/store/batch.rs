//! Settled calls: usage and spend summed, and the newest records in order.

use std::collections::{BTreeMap, HashMap, VecDeque};

use smol_str::SmolStr;

use super::usage::UsageKey;
use super::{Counts, Day, LogFilter, Record, RequestId};
use crate::chat::Microdollars;

/// Past this many, the oldest records give way. Their usage is already summed, so no money is lost.
const MAX_RECORDS: usize = 10_000;

/// Changes to the notes on running calls. `None` removes one.
pub(super) type Checkpoints = HashMap<RequestId, Option<Record>>;

#[derive(Clone, Default)]
pub struct Batch {
    pub usage: BTreeMap<UsageKey, Counts>,
    /// By account and day.
    pub spend: BTreeMap<(SmolStr, Day), Microdollars>,
    pub records: VecDeque<Record>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.usage.is_empty() && self.spend.is_empty()
    }

    pub fn add(&mut self, record: Record) {
        let (day, counts) = (record.at.day(), record.counts);
        if counts.requests > 0 {
            let Record { key, model, labels, .. } = &record;
            let row =
                UsageKey { key: key.clone(), day, model: model.clone(), labels: labels.clone() };
            *self.usage.entry(row).or_default() += counts;
        }
        if counts.cost.0 > 0 {
            for account in record.accounts() {
                *self.spend.entry((account.clone(), day)).or_default() += counts.cost;
            }
        }
        self.log(record);
    }

    /// Takes back an `earlier` batch that could not be written.
    pub fn restore(&mut self, earlier: Self) {
        let Self { usage, spend, records } = std::mem::replace(self, earlier);
        usage.into_iter().for_each(|(row, counts)| *self.usage.entry(row).or_default() += counts);
        spend.into_iter().for_each(|(row, cost)| *self.spend.entry(row).or_default() += cost);
        records.into_iter().for_each(|record| self.log(record));
    }

    pub fn spent(&self, account: &SmolStr, since: Day) -> Microdollars {
        let days = (account.clone(), since)..=(account.clone(), Day(u32::MAX));
        let mut spent = Microdollars(0);
        self.spend.range(days).for_each(|(_, cost)| spent += *cost);
        spent
    }

    pub fn newest(&self, filter: &LogFilter) -> Vec<Record> {
        let matching = self.records.iter().rev().filter(|record| filter.matches(record));
        matching.take(filter.limit).cloned().collect()
    }

    fn log(&mut self, record: Record) {
        if self.records.len() >= MAX_RECORDS {
            self.records.pop_front();
        }
        self.records.push_back(record);
    }
}
