//! Accounts: what each has spent, and whether it has room for another call.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use smol_str::SmolStr;

use super::{Day, Millis, Record, RequestId};
use crate::chat::Microdollars;

#[async_trait]
pub trait Accounts: Send + Sync {
    /// Gives a verdict on each of a call's claims, which name different accounts. If all have room,
    /// the call is counted and every hold is taken, in one atomic step. Otherwise nothing changes.
    async fn admit(&self, claims: &[Claim], now: Millis) -> Result<Vec<Verdict>>;

    /// Gives back the holds, and books the record to each of its accounts. It never waits: later
    /// admissions and queries see it at once, and it is written behind the caller's back.
    fn settle(&self, holds: &[Hold], record: Record);

    /// Notes what a running call has used, in place of an earlier note, to be booked if this
    /// process dies. Settling the call removes the note.
    fn checkpoint(&self, _record: Record) {}

    /// Books the checkpoints that a dead process left, for the keys that `is_ours` picks.
    async fn recover(&self, _is_ours: &(dyn for<'a> Fn(&'a str) -> bool + Sync)) -> Result<()> {
        Ok(())
    }

    /// The spend of each period, in order.
    async fn spent(&self, periods: Vec<Period>) -> Result<Vec<Microdollars>>;

    /// Writes whatever has been settled and not yet stored.
    async fn flush(&self) -> Result<()>;
}

/// A call's bid for room under one account's limits.
#[derive(Clone, Debug)]
pub struct Claim {
    pub hold: Hold,
    pub rpm: Option<u64>,
    pub tpm: Option<u64>,
    pub budget: Option<Budget>,
    /// The call's usage is listed under another account.
    pub is_sponsor: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub limit: Microdollars,
    /// The first day whose spend counts.
    pub since: Day,
}

/// What is set aside in one account for a call while it runs.
#[derive(Clone, Debug)]
pub struct Hold {
    pub id: RequestId,
    pub account: SmolStr,
    /// Zero only if the account has no limit on tokens.
    pub tokens: u64,
    pub cost: Microdollars,
}

/// An account's days from `since` on.
#[derive(Clone, Debug)]
pub struct Period {
    pub account: SmolStr,
    pub since: Day,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    HasRoom,
    /// There is room only if the calls now running use less than is held for them.
    Crowded,
    TooManyRequests {
        retry_after: Duration,
    },
    TooManyTokens {
        retry_after: Duration,
    },
    BudgetSpent {
        spent: Microdollars,
    },
}
