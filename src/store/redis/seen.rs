//! What this process last saw in Redis, to write back if Redis loses it.

use std::collections::HashMap;

use smol_str::SmolStr;

use crate::chat::Microdollars;
use crate::store::{Budget, Claim, Day, Hold, Record, RequestId, Snapshot};

#[derive(Default)]
pub(super) struct Seen {
    pub entries: Snapshot,
    pub entries_true_at: u64,
    /// Made up by the first admission that finds none, and so new whenever Redis is emptied.
    pub epoch: Option<String>,
    /// For each account with a budget.
    spend: HashMap<SmolStr, Spend>,
}

/// The least that an account has spent since a day.
struct Spend {
    since: Day,
    amount: u64,
    is_sponsor: bool,
}

impl Seen {
    pub fn spent(&self, key: &str, since: Day) -> u64 {
        self.spend.get(key).filter(|spend| spend.since == since).map_or(0, |spend| spend.amount)
    }

    pub fn note_spend(&mut self, claim: &Claim, since: Day, amount: u64) {
        let (account, is_sponsor) = (claim.hold.account.clone(), claim.is_sponsor);
        let amount = amount.max(self.spent(&account, since));
        self.spend.insert(account, Spend { since, amount, is_sponsor });
    }

    /// For each account that has spent, a claim that checks its spend and is never granted.
    pub fn probes(&self) -> Vec<Claim> {
        let (id, none) = (RequestId::new(), Microdollars(0));
        let probe = |(account, spend): (&SmolStr, &Spend)| Claim {
            hold: Hold { id, account: account.clone(), tokens: 0, cost: none },
            rpm: None,
            tpm: None,
            budget: Some(Budget { limit: none, since: spend.since }),
            is_sponsor: spend.is_sponsor,
        };
        self.spend.iter().filter(|(_, spend)| spend.amount > 0).map(probe).collect()
    }

    pub fn add(&mut self, record: &Record) {
        for account in record.accounts() {
            let spend = self.spend.get_mut(account).filter(|spend| record.at.day() >= spend.since);
            if let Some(Spend { amount, .. }) = spend {
                *amount = amount.saturating_add(record.counts.cost.0);
            }
        }
    }
}
