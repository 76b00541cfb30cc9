//! Admission inside one process: sliding windows, holds and spend for each key.
//!
//! `redis/admit.lua` applies the same rules across processes.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::{Claim, Day, Hold, Millis, Record, Verdict};
use crate::chat::Microdollars;

/// A second's traffic counts until the whole of that second is a minute old, so that no span of
/// 60 seconds ever holds more than the limit.
const WINDOW_SECONDS: u64 = 61;

#[derive(Default)]
pub(super) struct Gate {
    accounts: HashMap<Arc<str>, Account>,
}

#[derive(Default)]
struct Account {
    requests: Window,
    tokens: Window,
    held_tokens: u64,
    held_cost: u64,
    spend: Option<Spend>,
}

/// A key's spend since a day: read from the usage at `read_at`, and kept up by each settlement.
#[derive(Clone, Copy)]
pub(super) struct Spend {
    pub since: Day,
    pub amount: Microdollars,
    pub read_at: Millis,
}

impl Gate {
    pub fn spend(&self, key: &str) -> Option<Spend> {
        self.accounts.get(key)?.spend
    }

    pub fn set_spend(&mut self, key: &Arc<str>, spend: Spend) {
        self.accounts.entry(key.clone()).or_default().spend = Some(spend);
    }

    /// The caller first sets the spend of a claim that has a budget.
    pub fn admit(&mut self, claim: &Claim) -> Verdict {
        let account = self.accounts.entry(claim.key.clone()).or_default();
        let spent = claim.budget.and(account.spend).map_or(Microdollars(0), |spend| spend.amount);
        if claim.budget.is_some_and(|budget| spent >= budget.limit) {
            return Verdict::BudgetSpent { spent };
        }
        account.requests.advance(claim.now);
        account.tokens.advance(claim.now);
        if let Some(retry_after) =
            claim.rpm.and_then(|limit| account.requests.wait(limit, claim.now))
        {
            return Verdict::TooManyRequests { retry_after };
        }
        if let Some(retry_after) = claim.tpm.and_then(|limit| account.tokens.wait(limit, claim.now))
        {
            return Verdict::TooManyTokens { retry_after };
        }
        let no_tokens =
            claim.tpm.is_some_and(|limit| account.tokens.total + account.held_tokens >= limit);
        let no_money = claim
            .budget
            .is_some_and(|budget| spent.0.saturating_add(account.held_cost) >= budget.limit.0);
        if no_tokens || (no_money && claim.hold.cost.0 > 0) {
            return Verdict::Crowded { spent };
        }
        account.requests.add(1, claim.now);
        account.held_tokens += claim.hold.tokens;
        account.held_cost += claim.hold.cost.0;
        Verdict::Admitted
    }

    pub fn settle(&mut self, hold: Option<Hold>, record: &Record) {
        let Some(account) = self.accounts.get_mut(&record.key) else { return };
        if let Some(hold) = hold {
            account.held_tokens = account.held_tokens.saturating_sub(hold.tokens);
            account.held_cost = account.held_cost.saturating_sub(hold.cost.0);
            account.tokens.add(record.counts.usage.total(), record.at);
        }
        if let Some(spend) = account.spend.as_mut().filter(|spend| record.at.day() >= spend.since) {
            spend.amount += record.counts.cost;
        }
    }
}

/// A count over the last minute, in one bucket for each second that had any.
#[derive(Default)]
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
