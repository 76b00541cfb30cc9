//! The rules of admission: sliding windows, holds and spend for each account.
//!
//! PostgreSQL's store fills a gate from rows that it has locked. `redis/admit.lua` has the same rules.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Claim, Day, Hold, Millis, Record, Verdict};
use crate::chat::Microdollars;

/// A second's traffic counts until the whole of that second is a minute old, so that no span of
/// 60 seconds ever holds more than the limit.
const WINDOW_SECONDS: u64 = 61;

#[derive(Default)]
pub(super) struct Gate {
    accounts: FxHashMap<SmolStr, Account>,
}

#[derive(Default)]
struct Account {
    windows: Windows,
    held: Held,
    spend: Option<Spend>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Windows {
    requests: Window,
    tokens: Window,
}

/// The sum of some holds.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Held {
    pub tokens: u64,
    pub cost: u64,
}

impl Held {
    pub fn plus(self, other: Self) -> Self {
        let tokens = self.tokens.saturating_add(other.tokens);
        Self { tokens, cost: self.cost.saturating_add(other.cost) }
    }

    pub fn take(&mut self, hold: &Hold) {
        *self = self.plus(Self { tokens: hold.tokens, cost: hold.cost.0 });
    }

    pub fn release(&mut self, hold: &Hold) {
        self.tokens = self.tokens.saturating_sub(hold.tokens);
        self.cost = self.cost.saturating_sub(hold.cost.0);
    }
}

/// An account's spend since a day: read from the store at `read_at`, and kept up by each settlement.
#[derive(Clone, Copy)]
pub(super) struct Spend {
    pub since: Day,
    pub amount: Microdollars,
    pub read_at: Millis,
}

impl Gate {
    pub fn spend(&self, account: &str) -> Option<Spend> {
        self.accounts.get(account)?.spend
    }

    pub fn set_spend(&mut self, account: &SmolStr, spend: Spend) {
        self.account(account).spend = Some(spend);
    }

    pub fn set_held(&mut self, account: &SmolStr, held: Held) {
        self.account(account).held = held;
    }

    pub fn windows(&mut self, account: &SmolStr) -> &Windows {
        &self.account(account).windows
    }

    pub fn set_windows(&mut self, account: &SmolStr, windows: Windows) {
        self.account(account).windows = windows;
    }

    pub fn count_tokens(&mut self, account: &SmolStr, tokens: u64, now: Millis) {
        self.account(account).windows.tokens.add(tokens, now);
    }

    /// The caller first sets the spend of each claim that has a budget.
    pub fn admit(&mut self, claims: &[Claim], now: Millis) -> Vec<Verdict> {
        let judge = |claim: &Claim| self.account(&claim.hold.account).judge(claim, now);
        let verdicts: Vec<_> = claims.iter().map(judge).collect();
        if verdicts.iter().all(|verdict| *verdict == Verdict::HasRoom) {
            for Claim { hold, .. } in claims {
                let account = self.account(&hold.account);
                account.windows.requests.add(1, now);
                account.held.take(hold);
            }
        }
        verdicts
    }

    pub fn settle(&mut self, holds: &[Hold], record: &Record) {
        for hold in holds {
            let account = self.account(&hold.account);
            account.held.release(hold);
            account.windows.tokens.add(record.counts.usage.total(), record.at);
        }
        for name in record.accounts() {
            let spend = self.accounts.get_mut(name).and_then(|account| account.spend.as_mut());
            if let Some(spend) = spend.filter(|spend| record.at.day() >= spend.since) {
                spend.amount += record.counts.cost;
            }
        }
    }

    fn account(&mut self, name: &SmolStr) -> &mut Account {
        self.accounts.entry(name.clone()).or_default()
    }
}

impl Account {
    fn judge(&mut self, claim: &Claim, now: Millis) -> Verdict {
        let spent = self.spend.map(|spend| spend.amount).unwrap_or_default();
        if claim.budget.is_some_and(|budget| spent >= budget.limit) {
            return Verdict::BudgetSpent { spent };
        }
        let Windows { requests, tokens } = &mut self.windows;
        requests.advance(now);
        tokens.advance(now);
        if let Some(retry_after) = claim.rpm.and_then(|limit| requests.wait(limit, now)) {
            return Verdict::TooManyRequests { retry_after };
        }
        if let Some(retry_after) = claim.tpm.and_then(|limit| tokens.wait(limit, now)) {
            return Verdict::TooManyTokens { retry_after };
        }
        let no_tokens =
            claim.tpm.is_some_and(|limit| tokens.total.saturating_add(self.held.tokens) >= limit);
        let no_money = (claim.budget)
            .is_some_and(|budget| spent.0.saturating_add(self.held.cost) >= budget.limit.0);
        match no_tokens || (no_money && claim.hold.cost.0 > 0) {
            true => Verdict::Crowded,
            false => Verdict::HasRoom,
        }
    }
}

/// A count over the last minute, in one bucket for each second that had any.
#[derive(Default, Serialize, Deserialize)]
struct Window {
    buckets: VecDeque<(u64, u64)>,
    total: u64,
}

impl Window {
    fn advance(&mut self, now: Millis) {
        while let Some((_, count)) =
            self.buckets.pop_front_if(|(second, _)| *second + WINDOW_SECONDS <= now.second())
        {
            self.total -= count;
        }
    }

    fn add(&mut self, count: u64, now: Millis) {
        self.total += count;
        match self.buckets.back_mut() {
            Some((second, sum)) if *second >= now.second() => *sum += count,
            _ => self.buckets.push_back((now.second(), count)),
        }
    }

    /// How long until the count is under `limit`, unless it is so already.
    fn wait(&self, limit: u64, now: Millis) -> Option<Duration> {
        if self.total < limit {
            return None;
        }
        let mut left = self.total;
        let freeing = self.buckets.iter().find(|(_, count)| {
            left -= count;
            left < limit
        });
        let second = freeing.map_or(now.second(), |(second, _)| *second);
        Some(Millis((second + WINDOW_SECONDS) * 1000).distance(now))
    }
}
