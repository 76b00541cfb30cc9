//! This process's part in the books, and the one transaction that moves it on.
//!
//! The transaction takes two round trips for any number of calls. The first locks their accounts
//! and reads them, [`Gate`] then decides, and the second writes. Locks are always taken in the same
//! order: the process, then accounts, usage and spend, each sorted.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use smol_str::SmolStr;
use tokio_postgres::Row;

use super::link::{Link, Step, TIMEOUT};
use super::queue::{Bid, Changes};
use super::rows::{self, name, number};
use crate::chat::Microdollars;
use crate::store::batch::Batch;
use crate::store::gate::{Gate, Held, Spend};
use crate::store::usage::signed;
use crate::store::{Claim, Day, Millis, RequestId, Verdict};

/// How long holds and checkpoints outlive the process that made them.
const LEASE: Duration = Duration::from_secs(30);
/// A smaller difference between the clocks is only the time that the reply took.
const LEAST_SKEW: Duration = Duration::from_secs(2);
/// Added to the timeout, so that the backlog of a long outage can be written too.
const TIME_PER_ROW: Duration = Duration::from_millis(1);

const LOCK_PROCESS: &str = "INSERT INTO crabtalk.processes VALUES ($1, 0, clock_timestamp(), NULL)
    ON CONFLICT (id) DO UPDATE SET renewed = excluded.renewed RETURNING applied, lease IS NULL";
const LOCK_ACCOUNTS: &str = "INSERT INTO crabtalk.accounts AS it SELECT unnest($1::text[]), '{}'
    ON CONFLICT (name) DO UPDATE SET windows = it.windows RETURNING windows";
/// One statement, and so one snapshot: another's call is in its hold or in the spend, never in neither.
const READ_ACCOUNTS: &str = "SELECT held.tokens, held.cost, (
        SELECT crabtalk.plus(coalesce(sum(cost), 0), 0) FROM crabtalk.spend
        WHERE account = asked.account AND day >= asked.since)
    FROM unnest($1::text[], $2::int[]) WITH ORDINALITY AS asked (account, since, place), LATERAL (
        SELECT coalesce(sum(tokens), 0)::bigint AS tokens, crabtalk.plus(coalesce(sum(cost), 0), 0) AS cost
        FROM crabtalk.holds WHERE account = asked.account AND process <> $3) AS held
    ORDER BY place";
const READ_CLOCK: &str = "SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint,
    EXISTS (SELECT FROM crabtalk.silences WHERE silence > lease)";
const READ_BOOKED: &str = "SELECT record FROM crabtalk.running WHERE id = ANY($1) AND is_booked";
const WRITE_WINDOWS: &str = "UPDATE crabtalk.accounts SET windows = it.windows
    FROM unnest($1::text[], $2::text[]) AS it (account, windows) WHERE name = it.account";
const WRITE_HOLDS: &str = "INSERT INTO crabtalk.holds (process, account, tokens, cost)
    SELECT $1::text, * FROM unnest($2::text[], $3::bigint[], $4::bigint[])
    ON CONFLICT (account, process) DO UPDATE SET tokens = excluded.tokens, cost = excluded.cost";
const DROP_RUNNING: &str = "DELETE FROM crabtalk.running WHERE id = ANY($1)";
const ADD_RUNNING: &str = "INSERT INTO crabtalk.running (process, id, record)
    SELECT $1::text, * FROM unnest($2::text[], $3::text[])";
const WRITE_PROCESS: &str =
    "UPDATE crabtalk.processes SET applied = $2, lease = make_interval(secs => $3) WHERE id = $1";

type Holdings = BTreeMap<SmolStr, Held>;

pub(super) struct Process {
    id: String,
    /// How many transactions are known to have been committed.
    committed: i64,
    /// What our running calls hold, as of the last of those.
    held: Holdings,
    /// Accounts in which a transaction that seemed to fail may have left other holds than `held`.
    in_doubt: BTreeSet<SmolStr>,
    has_checkpoints: bool,
}

pub(super) struct Applied {
    /// For each bid.
    pub verdicts: Vec<Vec<Verdict>>,
    /// Some process's lease has ended, and its holds still count.
    pub found_lapsed: bool,
}

impl Process {
    pub fn new() -> Self {
        let (id, held, in_doubt) = (RequestId::new().to_string(), Holdings::new(), BTreeSet::new());
        Self { id, committed: 0, held, in_doubt, has_checkpoints: false }
    }

    pub fn has_lease(&self) -> bool {
        self.has_checkpoints || !self.held.is_empty()
    }

    /// Applies the changes, judges the bids and renews the lease. After an error the same changes
    /// must come again before any others: they are skipped if they had in fact been committed.
    pub async fn apply(
        &mut self,
        link: &Link,
        changes: &Changes,
        bids: &[Bid],
        keeps_log: bool,
    ) -> Result<Applied> {
        let periods: BTreeSet<_> = bids.iter().flat_map(|bid| &bid.claims).map(period).collect();
        let mut locked: BTreeSet<_> = periods.iter().map(|(account, _)| account.clone()).collect();
        let counting = changes.releases.iter().filter(|(hold, _)| hold.tokens > 0);
        locked.extend(counting.map(|(hold, _)| hold.account.clone()));
        let checkpointed: Vec<_> = changes.checkpoints.keys().map(RequestId::to_string).collect();

        let mut session = link.session(TIMEOUT + TIME_PER_ROW * changes.size() as u32).await?;
        let reads = [
            Step::new(LOCK_PROCESS).with(self.id.clone()),
            Step::new(LOCK_ACCOUNTS).with_all(locked.iter().map(|account| name(account))),
            Step::new(READ_ACCOUNTS)
                .with_all(periods.iter().map(|(account, _)| name(account)))
                .with_all(periods.iter().map(|(_, since)| rows::day(*since)))
                .with(self.id.clone()),
            Step::new(READ_BOOKED).with(checkpointed.clone()),
            Step::new(READ_CLOCK),
        ];
        let [process, windows, accounts, booked, clock] = session.begin(reads).await?;
        let (process, clock) = (only(&process)?, only(&clock)?);
        let is_repeat = process.try_get::<_, i64>(0)? > self.committed;
        let server_time = server_clock(Millis(number(clock, 0)?));

        let mut own = Holdings::new();
        let released = changes.releases.iter().map(|(hold, _)| &hold.account);
        // Without a lease, another process has taken us for dead and dropped our holds.
        let has_lapsed: bool = process.try_get(1)?;
        let dropped = self.held.keys().filter(|_| has_lapsed);
        for account in locked.iter().chain(&self.in_doubt).chain(released).chain(dropped) {
            own.insert(account.clone(), self.held.get(account).copied().unwrap_or_default());
        }
        let mut gate = Gate::default();
        for (account, row) in locked.iter().zip(&windows) {
            gate.set_windows(account, serde_json::from_str(row.try_get(0)?)?);
        }
        for (hold, used) in &changes.releases {
            own.entry(hold.account.clone()).or_default().release(hold);
            if let Some((tokens, at)) = used.filter(|_| hold.tokens > 0 && !is_repeat) {
                gate.count_tokens(&hold.account, tokens, server_time(at));
            }
        }

        let mut undone = Batch::default();
        for row in booked.iter().filter(|_| !is_repeat) {
            undone.add(rows::record(row)?);
        }
        let mut spent = BTreeMap::new();
        for (period, row) in periods.iter().zip(&accounts) {
            let (account, since) = period;
            let others = Held { tokens: number(row, 0)?, cost: number(row, 1)? };
            gate.set_held(account, others.plus(own.get(account).copied().unwrap_or_default()));
            let ours = if is_repeat { 0 } else { changes.batch.spent(account, *since).0 };
            let stored = number(row, 2)?.saturating_sub(undone.spent(account, *since).0);
            spent.insert(period.clone(), Microdollars(stored.saturating_add(ours)));
        }
        let judge =
            |bid: &Bid| judge(&bid.claims, server_time(bid.now), &spent, &mut gate, &mut own);
        let verdicts = bids.iter().map(judge).collect();

        let mut steps = Vec::new();
        if !is_repeat {
            rows::add(&undone, -1, &mut steps);
            rows::add(&changes.batch, 1, &mut steps);
            if keeps_log && !changes.batch.records.is_empty() {
                steps.push(rows::log(&changes.batch)?);
            }
            if !checkpointed.is_empty() {
                steps.push(Step::new(DROP_RUNNING).with(checkpointed));
                steps.push(self.add_running(changes)?);
            }
        }
        if !locked.is_empty() {
            let windows = locked.iter().map(|account| serde_json::to_string(gate.windows(account)));
            let windows = windows.collect::<Result<Vec<_>, _>>()?;
            let names = locked.iter().map(|account| name(account));
            steps.push(Step::new(WRITE_WINDOWS).with_all(names).with(windows));
        }
        if !own.is_empty() {
            steps.push(self.write_holds(&own));
        }
        let needs_lease = changes.leaves_checkpoints
            || own.values().any(|held| *held != Held::default())
            || self.held.keys().any(|account| !own.contains_key(account));
        let lease = needs_lease.then_some(LEASE.as_secs_f64());
        steps.push(
            Step::new(WRITE_PROCESS).with(self.id.clone()).with(self.committed + 1).with(lease),
        );
        let found_lapsed = clock.try_get(1)?;

        self.in_doubt.extend(own.keys().cloned());
        session.commit(steps).await?;
        self.in_doubt.clear();
        self.committed += 1;
        self.has_checkpoints = changes.leaves_checkpoints;
        self.held.extend(own);
        self.held.retain(|_, held| *held != Held::default());
        Ok(Applied { verdicts, found_lapsed })
    }

    fn write_holds(&self, own: &Holdings) -> Step {
        Step::new(WRITE_HOLDS)
            .with(self.id.clone())
            .with_all(own.keys().map(|account| name(account)))
            .with_all(own.values().map(|held| signed(held.tokens)))
            .with_all(own.values().map(|held| signed(held.cost)))
    }

    fn add_running(&self, changes: &Changes) -> Result<Step> {
        let records = || changes.checkpoints.values().flatten();
        Ok(Step::new(ADD_RUNNING)
            .with(self.id.clone())
            .with_all(records().map(|record| record.id.to_string()))
            .with(records().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?))
    }
}

fn judge(
    claims: &[Claim],
    now: Millis,
    spent: &BTreeMap<(SmolStr, Day), Microdollars>,
    gate: &mut Gate,
    own: &mut Holdings,
) -> Vec<Verdict> {
    for period in claims.iter().map(period) {
        let amount = spent.get(&period).copied().unwrap_or_default();
        gate.set_spend(&period.0, Spend { since: period.1, amount, read_at: now });
    }
    let verdicts = gate.admit(claims, now);
    if verdicts.iter().all(|verdict| *verdict == Verdict::HasRoom) {
        for Claim { hold, .. } in claims {
            own.entry(hold.account.clone()).or_default().take(hold);
        }
    }
    verdicts
}

/// The days whose spend matters to a claim: none if it has no budget.
fn period(claim: &Claim) -> (SmolStr, Day) {
    (claim.hold.account.clone(), claim.budget.map_or(Day(u32::MAX), |budget| budget.since))
}

/// Windows go by the server's clock, so that a gateway whose own is wrong cannot empty them.
fn server_clock(server_now: Millis) -> impl Fn(Millis) -> Millis {
    let now = Millis::now();
    let skew =
        Some(server_now.distance(now)).filter(|skew| *skew >= LEAST_SKEW).unwrap_or_default();
    move |moment| if server_now > now { moment.plus(skew) } else { moment.minus(skew) }
}

fn only(rows: &[Row]) -> Result<&Row> {
    rows.first().context("PostgreSQL returned no row")
}
