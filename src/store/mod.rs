//! Where the ledger keeps limits, usage, the audit log, cached replies and dynamic entries.
//!
//! A store knows nothing of prices, tokens or HTTP, and never reads the clock to decide: the time
//! comes with each call. None of them runs a timer while nothing is happening.

mod accounts;
mod batch;
mod blobs;
mod copy;
mod detail;
mod entries;
mod gate;
mod history;
mod memory;
mod postgres;
mod record;
mod redis;
mod sqlite;
#[cfg(test)]
mod tests;
mod time;
mod totals;
mod usage;

pub use self::accounts::{Accounts, Budget, Claim, Hold, Period, Verdict};
pub use self::blobs::{Blob, Blobs, Digest, Pool};
pub use self::copy::{Copied, copy};
pub use self::detail::{Detail, FailedAttempt, PromptChange};
pub use self::entries::{Entries, Snapshot, Swap};
pub use self::history::{History, Retention};
pub use self::memory::Memory;
pub use self::postgres::Postgres;
pub use self::record::{HUNG_UP, LogFilter, Record, RequestId};
pub use self::redis::Redis;
pub use self::sqlite::Sqlite;
pub use self::time::{Day, Millis};
pub use self::totals::Totals;
pub use self::usage::{Counts, Group, Grouping, Labels, Sums, TooManyGroups, UsageFilter};

/// One place that keeps them all. A settlement reaches the accounts and the history in one step.
pub trait Store: Accounts + History + Entries + Blobs + Totals {}

impl<T: Accounts + History + Entries + Blobs + Totals> Store for T {}
