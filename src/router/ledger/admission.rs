//! Lets a call in under the limits of all its accounts, or says why not.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::demand::{Call, estimate_prompt};
use super::payers::Payers;
use super::reservation::Reservation;
use super::sole::Callers;
use super::{Caller, Ledger};
use crate::chat::{Fault, FaultKind};
use crate::store::{Budget, Claim, Hold, Millis, Verdict};

/// How long a client's call waits for running ones to give back their holds. The vendors' SDKs
/// give up after the same time.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// Held against a limit on tokens for a reply without a cap. Most replies are shorter.
const LIKELY_OUTPUT: u64 = 4096;
const FIRST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(128);

impl Ledger {
    /// A refusal is recorded here.
    pub async fn admit(
        self: &Arc<Self>,
        payers: &Payers,
        call: Call<'_>,
    ) -> Result<Box<Reservation>, Fault> {
        let mut reservation = Reservation::new(self.clone(), payers, &call);
        let has_limits = payers.has_limits();
        if Callers::of(&payers.caller.name) == Callers::Agents {
            // Without limits the lock serves only to book a call that a crash cuts.
            let locked = self.locks.take(&self.location, &*self.store, Callers::Agents).await;
            if let (Err(error), true) = (locked, has_limits) {
                let fault = Fault::invalid(format!("{error:#}"));
                reservation.fail(400, &fault);
                return Err(fault);
            }
        }
        if payers.tasks.is_empty() && !has_limits {
            return Ok(reservation);
        }
        match self.wait_for_room(payers, &call, &mut reservation).await {
            Ok(()) => Ok(reservation),
            Err(fault) => {
                reservation.fail(crate::llm::dialect::status(&fault).as_u16(), &fault);
                Err(fault)
            }
        }
    }

    /// A call holds nothing while it waits, so two calls cannot each hold what the other needs.
    async fn wait_for_room(
        &self,
        payers: &Payers,
        call: &Call<'_>,
        reservation: &mut Reservation,
    ) -> Result<(), Fault> {
        let limited = || payers.accounts().filter(|account| account.limits.any());
        let (mut pause, mut began) = (FIRST_PAUSE, None::<Instant>);
        loop {
            let task_holds = payers.tasks.iter().map(|task| task.hold(call.worst_case));
            if let Some(task_holds) = task_holds.collect::<Result<Option<Vec<_>>, _>>()? {
                let now = Millis::now();
                let claims: Vec<_> = limited().map(|it| claim(it, payers, call, now)).collect();
                let verdicts = self.judge(&claims, now).await?;
                let strongest = limited().zip(verdicts).max_by_key(|(_, it)| severity(*it));
                let may_wait =
                    call.waits_without_limit || began.is_none_or(|it| it.elapsed() < LONGEST_WAIT);
                if !matches!(strongest, Some((_, Verdict::Crowded)) if may_wait) {
                    strongest.and_then(|(who, it)| refusal(who, it, now)).map_or(Ok(()), Err)?;
                    reservation.holds = claims.into_iter().map(|claim| claim.hold).collect();
                    reservation.task_holds = task_holds;
                    return Ok(());
                }
            }
            began.get_or_insert_with(Instant::now);
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn judge(&self, claims: &[Claim], now: Millis) -> Result<Vec<Verdict>, Fault> {
        if claims.is_empty() {
            return Ok(Vec::new());
        }
        self.store.admit(claims, now).await.map_err(|error| {
            tracing::debug!("{error:#}");
            let message = format!("cannot check limits: {}", self.store_outage());
            Fault {
                retry_after: Some(Duration::from_secs(1)),
                ..Fault::new(FaultKind::Unavailable, message)
            }
        })
    }
}

/// Money is held for the worst case. Tokens are held for the likely one: a rate recovers from a
/// miss within a minute, and a budget does not.
fn claim(account: &Caller, payers: &Payers, call: &Call<'_>, now: Millis) -> Claim {
    let (limits, demand) = (account.limits, &call.demand);
    let likely = || estimate_prompt(demand.request_bytes) + demand.output(LIKELY_OUTPUT);
    Claim {
        hold: Hold {
            id: call.id,
            account: account.name.clone(),
            tokens: limits.tpm.map_or(0, |_| likely().max(1)),
            cost: limits.budget.map(|_| call.worst_case).unwrap_or_default(),
        },
        rpm: limits.rpm,
        tpm: limits.tpm,
        budget: limits.budget.map(|limit| Budget { limit, since: limits.period_start(now.day()) }),
        is_sponsor: account.name != payers.caller.name,
    }
}

/// How long a verdict keeps a call out. The caller is told the one that lasts longest.
fn severity(verdict: Verdict) -> Option<Duration> {
    match verdict {
        Verdict::HasRoom => None,
        Verdict::Crowded => Some(Duration::ZERO),
        Verdict::TooManyRequests { retry_after } | Verdict::TooManyTokens { retry_after } => {
            Some(retry_after)
        }
        Verdict::BudgetSpent { .. } => Some(Duration::MAX),
    }
}

fn refusal(account: &Caller, verdict: Verdict, now: Millis) -> Option<Fault> {
    let (limits, who) = (&account.limits, || account.describe());
    let limited = |what: String, wait: Duration| {
        let seconds = wait.as_millis().div_ceil(1000).max(1) as u64;
        let message = format!("{} {what}: try again in {seconds} s", who());
        Fault {
            retry_after: Some(Duration::from_secs(seconds)),
            ..Fault::new(FaultKind::RateLimited, message)
        }
    };
    let reached = |limit: Option<u64>, unit| {
        format!("has reached its rate limit of {} {unit} a minute", limit.unwrap_or(0))
    };
    Some(match verdict {
        Verdict::HasRoom => return None,
        Verdict::TooManyRequests { retry_after } => {
            limited(reached(limits.rpm, "requests"), retry_after)
        }
        Verdict::TooManyTokens { retry_after } => {
            limited(reached(limits.tpm, "tokens"), retry_after)
        }
        Verdict::Crowded => limited(
            "has the rest of its budget or token limit reserved by running requests".into(),
            Duration::ZERO,
        ),
        Verdict::BudgetSpent { spent } => {
            let next = match limits.next_reset(now.day()) {
                Some(day) => format!("it resets on {day} (UTC)"),
                None => "raise it to go on".into(),
            };
            let limit = limits.budget.unwrap_or_default();
            Fault::new(
                FaultKind::BudgetSpent,
                format!("{} has spent {spent} of its {limit} budget: {next}", who()),
            )
        }
    })
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::chat::{Microdollars, Usage};
    use crate::config::{Config, Env};
    use crate::paths::Home;
    use crate::router::ledger::{Demand, Progress, RequestId, Task, UsageQuery};

    /// `crab` may spend five cents, and a call costs four.
    async fn ledger() -> Arc<Ledger> {
        let text = "storage.kind = 'memory'\nproviders.p.models = ['m']\n[agents.member]\n\
            [pricing.m]\nprompt_cost_per_million = 0\ncompletion_cost_per_million = 40000\n\
            [extensions.budget.keys.'agent:crab']\nbudget = 0.05";
        let home = Home::new("/nowhere", "/nowhere");
        let config = Config::from_text(&home.config(), text, &Env::default()).unwrap();
        Ledger::open(&home, &config).await.unwrap()
    }

    async fn admit_all(ledger: &Arc<Ledger>, payers: Payers) -> Result<Box<Reservation>, Fault> {
        let demand = Demand { max_output: Some(2), ..Demand::reading(0) };
        let (id, waits_without_limit) = (RequestId::new(), false);
        let (route, worst_case) = ("agent", ledger.ceiling("p", "m", &demand).unwrap());
        let call = Call { id, route, model: "m", demand, worst_case, waits_without_limit };
        ledger.admit(&payers, call).await
    }

    async fn admit(
        ledger: &Arc<Ledger>,
        name: &str,
        sponsors: &[Arc<Caller>],
    ) -> Result<Box<Reservation>, Fault> {
        let mut payers = Payers::new(ledger.agent(name).await);
        sponsors.iter().for_each(|sponsor| payers.add(sponsor.clone()));
        admit_all(ledger, payers).await
    }

    fn finish(mut reservation: Box<Reservation>) {
        reservation.attempt("p", "m");
        let usage = Usage { output: 1, ..Usage::default() };
        reservation.report(Progress { usage, ..Progress::default() });
        reservation.finish();
    }

    #[tokio::test]
    async fn a_delegated_call_counts_against_the_parents_budget_and_once_in_the_usage() {
        let ledger = ledger().await;
        let parent = [ledger.delegator("crab"), ledger.delegator("crab")];
        for _ in 0..2 {
            finish(admit(&ledger, "member", &parent).await.unwrap());
        }
        let refusal = admit(&ledger, "member", &parent).await.err().unwrap();
        assert!(refusal.message.contains("the agent `crab` has spent $0.0800"), "{refusal}");
        finish(admit(&ledger, "member", &[]).await.unwrap());

        let usage = ledger.usage(&UsageQuery::default()).await.unwrap();
        assert!(
            usage
                .iter()
                .map(|line| (line.key.as_deref().unwrap(), line.cost_usd))
                .eq([("agent:member", 0.12)])
        );
        assert_eq!(ledger.budgets().await.unwrap()[0].spent_usd, 0.08);
    }

    #[tokio::test(start_paused = true)]
    async fn a_task_sums_the_calls_of_all_its_agents_and_is_passed_by_one_at_most() {
        let (ledger, task) =
            (ledger().await, Task::new(Some(Microdollars(50_000)), Microdollars(0)));
        let admit = async |name| {
            let mut payers = Payers::new(ledger.agent(name).await);
            [&task, &task].into_iter().for_each(|task| payers.add_task(task));
            admit_all(&ledger, payers).await
        };
        let first = admit("crab").await.unwrap();
        let mut second = Box::pin(admit("member"));
        assert!((&mut second).now_or_never().is_none());
        finish(first);
        finish(second.await.unwrap());
        assert_eq!(admit("member").await.err().unwrap().kind, FaultKind::TaskBudgetSpent);
        assert_eq!(task.spent(), Microdollars(80_000));
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_waits_its_turn_behind_a_long_one_for_ten_minutes() {
        let ledger = ledger().await;
        let first = admit(&ledger, "crab", &[]).await.unwrap();
        let mut second = Box::pin(admit(&ledger, "crab", &[]));
        assert!(tokio::time::timeout(LONGEST_WAIT / 2, &mut second).await.is_err());
        finish(first);
        let _second = second.await.unwrap();

        let mut third = Box::pin(admit(&ledger, "crab", &[]));
        assert!((&mut third).now_or_never().is_none());
        assert_eq!(third.await.err().unwrap().kind, FaultKind::RateLimited);
    }
}
