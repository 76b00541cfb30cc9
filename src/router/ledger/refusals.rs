//! Keeps a client that is refused in a loop from pushing every real record out of the audit log.

use std::collections::HashMap;

use parking_lot::Mutex;
use smol_str::SmolStr;

use crate::store::Record;

/// For each caller and status.
const KEPT_AN_HOUR: u32 = 50;

#[derive(Default)]
pub(super) struct RefusalQuota(Mutex<Hour>);

#[derive(Default)]
struct Hour {
    number: u64,
    counts: HashMap<(SmolStr, u16), u32>,
}

impl RefusalQuota {
    /// Whether `record` is to be stored. One of a call that reached a provider always is.
    pub fn keeps(&self, record: &Record) -> bool {
        if record.status < 400 || !record.provider.is_empty() {
            return true;
        }
        let (mut hour, number) = (self.0.lock(), record.at.0 / 3_600_000);
        if hour.number != number {
            *hour = Hour { number, ..Hour::default() };
        }
        let count = hour.counts.entry((record.key.clone(), record.status)).or_default();
        *count = count.saturating_add(1);
        *count <= KEPT_AN_HOUR
    }
}
