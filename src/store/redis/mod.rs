//! The store that several gateways share. Every decision is one Lua script, and so atomic.

pub(super) mod layout;
mod link;
mod outbox;
mod seen;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ::redis::{Cmd, FromRedisValue, Pipeline, Script, ScriptInvocation, cmd, pipe};
use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Value, json};
use smol_str::SmolStr;

use self::layout::{
    COST_COLUMN, arguments, cache_keys, hold_member, name, usage_pattern, usage_row,
};
use self::link::Link;
use self::outbox::Outbox;
use self::seen::Seen;
use super::batch::Batch;
use super::entries::new_revision;
use super::usage::UsageKey;
use super::{
    Accounts, Blob, Blobs, Claim, Counts, Day, Digest, Entries, History, Hold, LogFilter, Millis,
    Period, Pool, Record, Retention, Snapshot, Sums, Swap, Totals, UsageFilter, Verdict,
};
use crate::chat::Microdollars;

/// How much a report asks for at once, so that admissions get their turn in between.
const PAGE: usize = 500;
/// Stands for the model in the usage that was written back, whose details are gone.
const RESTORED: &str = "(restored)";

static ADMIT: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("holds.lua"), include_str!("admit.lua"))));
static LAPSE: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("holds.lua"), include_str!("lapse.lua"))));
static CACHE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("cache.lua")));
static RESTORE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("restore.lua")));
static SWAP: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("swap.lua")));

pub struct Redis {
    outbox: Arc<Outbox>,
    seen: Mutex<Seen>,
}

/// Releases the holds that Redis may have taken for a call that never heard the verdict.
struct InDoubt<'a>(&'a Arc<Outbox>, Vec<Hold>);

impl Drop for InDoubt<'_> {
    fn drop(&mut self) {
        if !self.1.is_empty() {
            self.0.push(&self.1, None);
        }
    }
}

struct EntriesState {
    /// Zero if there is none.
    revision: i64,
    has_entries: bool,
    /// They are as a gateway wrote them back.
    is_restored: bool,
    /// When they were last known to be right, in microseconds by the server's clock.
    true_at: u64,
}

/// A verdict, the milliseconds to wait, the account's spend, and how much of that had been lost.
type Judgement = (String, u64, u64, u64);

impl Redis {
    /// Checks the URL. The server need not be up yet.
    pub fn new(url: &str) -> Result<Self> {
        Ok(Self { outbox: Outbox::new(Link::new(url)?), seen: Mutex::default() })
    }

    async fn state(&self) -> Result<EntriesState> {
        let mut read = pipe();
        read.atomic().cmd("GET").arg(name("revision", "")).cmd("EXISTS").arg(name("entries", ""));
        read.cmd("HMGET").arg(name("restored", "")).arg("revision").arg("seen_at").cmd("TIME");
        type Restored = (Option<i64>, Option<u64>);
        let (revision, has_entries, (restored, seen_at), (seconds, micros)): (
            Option<i64>,
            bool,
            Restored,
            (u64, u64),
        ) = self.pipeline(&read).await?;
        let seen_at = seen_at.filter(|_| restored == revision);
        Ok(EntriesState {
            revision: revision.unwrap_or(0),
            has_entries,
            is_restored: seen_at.is_some(),
            true_at: seen_at.unwrap_or(seconds * 1_000_000 + micros),
        })
    }

    /// Writes the entries back if Redis has lost them, or has them from a gateway that had not looked
    /// for longer and so may have missed a revocation. Says whether it tried.
    async fn restore_entries(&self, state: &EntriesState) -> Result<bool> {
        let (seen, seen_at) = {
            let Seen { entries, entries_true_at, .. } = &*self.seen.lock();
            // Deleting the last entry would have made a new revision.
            let is_lost = !state.has_entries && [0, entries.revision].contains(&state.revision);
            let is_older = state.is_restored && state.true_at < *entries_true_at;
            if entries.values.is_empty() || !(is_lost || is_older) {
                return Ok(false);
            }
            (entries.clone(), *entries_true_at)
        };
        let mut call = RESTORE.key(name("entries", ""));
        call.key(name("revision", "")).key(name("restored", ""));
        call.arg(state.revision).arg(new_revision()).arg(seen_at);
        for (name, value) in &seen.values {
            call.arg(name).arg(value);
        }
        if self.script(&call).await? {
            let names: Vec<_> = seen.values.keys().collect();
            tracing::error!(
                "Redis has lost its keys and providers; these are written back: {names:?}"
            );
        }
        Ok(true)
    }

    /// Notes a claim's spend, and says so if some of it had to be written back.
    async fn note_spend(&self, claim: &Claim, spent: u64, lost: u64, today: Day) -> Result<()> {
        let (account, Some(budget)) = (&claim.hold.account, claim.budget) else { return Ok(()) };
        self.seen.lock().note_spend(claim, budget.since, spent);
        if lost == 0 {
            return Ok(());
        }
        let amount = Microdollars(lost);
        tracing::error!("Redis has lost {amount} of the spend of {account:?}; it is written back");
        if claim.is_sponsor {
            return Ok(());
        }
        // The usage must add up to the spend again, if Redis has lost that too.
        let (key, since) = (Some(account.to_string()), budget.since);
        let sums = self.usage(UsageFilter { key, since, ..UsageFilter::default() }).await?;
        let listed = sums.values().map(|counts| counts.cost.0).sum();
        let missing = spent.saturating_sub(listed).min(lost);
        if missing == 0 {
            return Ok(());
        }
        let field = format!("{COST_COLUMN}{}", json!([account, RESTORED]));
        let mut write = pipe();
        write.cmd("ZADD").arg(name("days", "")).arg(today.0).arg(today.0);
        write.cmd("HINCRBY").arg(name("usage:", today.0)).arg(field).arg(missing);
        self.pipeline(&write).await
    }

    /// Writes back the spend of every account, also of those that make no further call.
    async fn restore_spend(&self, now: Millis) -> Result<()> {
        let probes = self.seen.lock().probes();
        for page in probes.chunks(PAGE) {
            let bid = self.bid(page, now).to_string();
            self.outbox.send().await?;
            let (_, judgements): (String, Vec<Judgement>) =
                self.script(&ADMIT.arg(arguments(&bid))).await?;
            for (probe, (.., spent, lost)) in page.iter().zip(judgements) {
                self.note_spend(probe, spent, lost, now.day()).await?;
            }
        }
        Ok(())
    }

    /// The input of `admit.lua`.
    fn bid(&self, claims: &[Claim], now: Millis) -> Value {
        let seen = self.seen.lock();
        let claims = claims.iter().map(|Claim { hold, rpm, tpm, budget, .. }| {
            json!({
                "account": hold.account,
                "hold": hold_member(hold),
                "rpm": rpm,
                "tpm": tpm,
                "budget": budget.map(|it| it.limit.0),
                "since": budget.map(|it| it.since.0),
                "spent_before": budget.map(|it| seen.spent(&hold.account, it.since)),
            })
        });
        json!({
            "now": now,
            "epoch": seen.epoch,
            "fresh_epoch": new_revision().to_string(),
            "claims": claims.collect::<Vec<_>>(),
        })
    }

    /// Brings Redis up to date for a report: with our settlements, and with what dead gateways left.
    async fn catch_up(&self) -> Result<()> {
        self.outbox.send().await?;
        self.script(&LAPSE.arg(arguments("{}"))).await
    }

    async fn days(&self, since: Day, until: Option<Day>) -> Result<Vec<u32>> {
        let mut range = cmd("ZRANGEBYSCORE");
        self.command(
            range.arg(name("days", "")).arg(since.0).arg(until.map_or(u32::MAX, |it| it.0)),
        )
        .await
    }

    /// Hands over a day's usage, of one key or of all, a figure at a time.
    async fn scan_day(
        &self,
        day: Day,
        key: Option<&str>,
        mut each: impl FnMut(UsageKey, Counts) -> Result<()>,
    ) -> Result<()> {
        let pattern = usage_pattern(key);
        // A scan may return a field twice.
        let (mut cursor, mut done) = (0, HashSet::new());
        loop {
            let mut scan = cmd("HSCAN");
            scan.arg(name("usage:", day.0)).arg(cursor).arg("MATCH").arg(&pattern);
            let (next, fields): (u64, HashMap<String, i64>) =
                self.command(scan.arg("COUNT").arg(PAGE)).await?;
            for (field, amount) in fields {
                let (row, counts) = usage_row(day, &field, amount.try_into().unwrap_or(0))
                    .with_context(|| format!("Redis has unreadable usage `{field}`"))?;
                if done.insert(field) {
                    each(row, counts)?;
                }
            }
            cursor = next;
            if cursor == 0 {
                return Ok(());
            }
        }
    }

    async fn command<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        self.outbox.link.run(|mut redis| async move { command.query_async(&mut redis).await }).await
    }

    async fn pipeline<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T> {
        self.outbox
            .link
            .run(|mut redis| async move { commands.query_async(&mut redis).await })
            .await
    }

    async fn script<T: FromRedisValue>(&self, call: &ScriptInvocation<'_>) -> Result<T> {
        self.outbox.link.run(|mut redis| async move { call.invoke_async(&mut redis).await }).await
    }
}

#[async_trait]
impl Accounts for Redis {
    async fn admit(&self, claims: &[Claim], now: Millis) -> Result<Vec<Verdict>> {
        // Made before sending, so that it counts nothing that Redis has yet to be told.
        let bid = self.bid(claims, now).to_string();
        // A caller that has its last reply must find that reply counted.
        if claims.iter().any(|claim| claim.tpm.is_some() || claim.budget.is_some()) {
            self.outbox.send().await?;
        }
        let holds = claims.iter().map(|claim| claim.hold.clone()).collect();
        let mut doubt = InDoubt(&self.outbox, holds);
        let (epoch, judgements): (String, Vec<Judgement>) =
            self.script(&ADMIT.arg(arguments(&bid))).await?;
        let known = self.seen.lock().epoch.replace(epoch.clone());
        let was_emptied = known.is_some_and(|known| known != epoch);
        if was_emptied {
            self.outbox.renew();
        }
        let mut verdicts = Vec::new();
        for (claim, (verdict, wait, spent, lost)) in claims.iter().zip(judgements) {
            self.note_spend(claim, spent, lost, now.day()).await?;
            let retry_after = Duration::from_millis(wait);
            verdicts.push(match verdict.as_str() {
                "room" => Verdict::HasRoom,
                "crowded" => Verdict::Crowded,
                "requests" => Verdict::TooManyRequests { retry_after },
                "tokens" => Verdict::TooManyTokens { retry_after },
                "spent" => Verdict::BudgetSpent { spent: Microdollars(spent) },
                other => bail!("Redis gave the unknown verdict `{other}`"),
            });
        }
        if was_emptied {
            self.restore_spend(now).await?;
        }
        let holds = std::mem::take(&mut doubt.1);
        if verdicts.iter().all(|verdict| *verdict == Verdict::HasRoom) {
            self.outbox.keep(holds);
        }
        Ok(verdicts)
    }

    fn settle(&self, holds: &[Hold], record: Record) {
        // Under one lock, so that an admission sees the cost both queued and counted, or neither.
        let mut seen = self.seen.lock();
        seen.add(&record);
        self.outbox.push(holds, Some(record));
    }

    fn checkpoint(&self, record: Record) {
        self.outbox.checkpoint(record);
    }

    async fn spent(&self, periods: Vec<Period>) -> Result<Vec<Microdollars>> {
        self.catch_up().await?;
        let (today, mut sums) = (Millis::now().day(), Vec::new());
        for page in periods.chunks(PAGE) {
            let mut read = pipe();
            for Period { account, since } in page {
                read.cmd("HMGET").arg(name("spend:", account));
                match *since {
                    Day::FIRST => read.arg("total"),
                    since => read.arg((since.0..=today.max(since).0).collect::<Vec<_>>()),
                };
            }
            let costs: Vec<Vec<Option<i64>>> = self.pipeline(&read).await?;
            let sum = |days: Vec<Option<i64>>| days.into_iter().flatten().sum::<i64>();
            sums.extend(costs.into_iter().map(|it| Microdollars(sum(it).try_into().unwrap_or(0))));
        }
        Ok(sums)
    }

    async fn flush(&self) -> Result<()> {
        self.outbox.send().await?;
        // What this process has seen ends with it.
        if !self.seen.lock().entries.values.is_empty() {
            self.restore_entries(&self.state().await?).await?;
        }
        self.restore_spend(Millis::now()).await
    }
}

#[async_trait]
impl History for Redis {
    async fn usage(&self, filter: UsageFilter) -> Result<Sums> {
        self.catch_up().await?;
        let mut sums = Sums::default();
        for day in self.days(filter.since, filter.until).await? {
            let add = |row, counts| Ok(filter.add(&mut sums, &row, counts)?);
            self.scan_day(Day(day), filter.key.as_deref(), add).await?;
        }
        Ok(sums)
    }

    async fn logs(&self, filter: LogFilter) -> Result<Vec<Record>> {
        self.catch_up().await?;
        let (mut records, mut before) = (Vec::new(), "+".to_owned());
        while records.len() < filter.limit {
            let mut range = cmd("XREVRANGE");
            range.arg(name("log", "")).arg(&before).arg("-").arg("COUNT").arg(PAGE);
            let page: Vec<(String, (String, String))> = self.command(&range).await?;
            let Some((last, _)) = page.last() else { break };
            before = format!("({last}");
            for (_, (_, json)) in &page {
                records.extend(Some(serde_json::from_str(json)?).filter(|it| filter.matches(it)));
            }
        }
        records.truncate(filter.limit);
        Ok(records)
    }

    fn set_retention(&self, retention: Retention) {
        self.outbox.set_retention(retention);
    }
}

#[async_trait]
impl Totals for Redis {
    async fn totals(&self) -> Result<Batch> {
        self.catch_up().await?;
        let mut batch = Batch::default();
        for day in self.days(Day::FIRST, None).await? {
            let add = |row, counts| {
                *batch.usage.entry(row).or_default() += counts;
                Ok(())
            };
            self.scan_day(Day(day), None, add).await?;
        }
        let (prefix, mut cursor) = (name("spend:", ""), 0);
        loop {
            let mut scan = cmd("SCAN");
            scan.arg(cursor).arg("MATCH").arg(name("spend:", "*")).arg("COUNT").arg(PAGE);
            let (next, keys): (u64, Vec<String>) = self.command(&scan).await?;
            for key in keys {
                let account: SmolStr = key.strip_prefix(&prefix).unwrap_or(&key).into();
                let days: HashMap<String, i64> = self.command(cmd("HGETALL").arg(&key)).await?;
                // One field is no day, but their total.
                for (day, cost) in days {
                    if let (Ok(day), Ok(cost)) = (day.parse(), cost.try_into()) {
                        batch.spend.insert((account.clone(), Day(day)), Microdollars(cost));
                    }
                }
            }
            cursor = next;
            if cursor == 0 {
                return Ok(batch);
            }
        }
    }

    fn add(&self, batch: Batch) {
        self.outbox.add(batch);
    }
}

#[async_trait]
impl Blobs for Redis {
    async fn blob(&self, pool: Pool, key: Digest, now: Millis) -> Result<Option<Bytes>> {
        let [bodies, expiry, _] = cache_keys(pool);
        let mut read = pipe();
        read.cmd("HGET").arg(bodies).arg(key.as_slice());
        read.cmd("ZSCORE").arg(expiry).arg(key.as_slice());
        let (body, expires): (Option<Vec<u8>>, Option<f64>) = self.pipeline(&read).await?;
        Ok(body.filter(|_| expires.is_some_and(|expires| expires > now.0 as f64)).map(Bytes::from))
    }

    async fn put_blob(&self, blob: Blob, now: Millis, capacity: u64) -> Result<()> {
        let mut call = CACHE.key(cache_keys(blob.pool).as_slice());
        call.arg(blob.key.as_slice()).arg(blob.body.as_ref());
        self.script(call.arg(blob.expires.0).arg(now.0).arg(capacity)).await
    }

    async fn clear_blobs(&self, pool: Pool) -> Result<()> {
        self.command(cmd("UNLINK").arg(cache_keys(pool).as_slice())).await
    }
}

#[async_trait]
impl Entries for Redis {
    async fn entries(&self, known: Option<i64>) -> Result<Option<Snapshot>> {
        // The revision comes first: a change between the two reads then only causes another read.
        let mut state = self.state().await?;
        if self.restore_entries(&state).await? {
            state = self.state().await?;
        }
        if known == Some(state.revision) {
            self.seen.lock().entries_true_at = state.true_at;
            return Ok(None);
        }
        let values = self.command(cmd("HGETALL").arg(name("entries", ""))).await?;
        let (entries, mut seen) = (Snapshot { revision: state.revision, values }, self.seen.lock());
        (seen.entries, seen.entries_true_at) = (entries.clone(), state.true_at);
        Ok(Some(entries))
    }

    async fn swap(&self, change: Swap) -> Result<bool> {
        let mut call = SWAP.key(name("entries", ""));
        call.key(name("revision", "")).arg(change.name);
        call.arg(change.old.unwrap_or_default()).arg(change.new.unwrap_or_default());
        self.script(call.arg(new_revision())).await
    }
}
