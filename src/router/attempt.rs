//! The attempt loop: retries a deployment, then moves on to the next, until one answers.

use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, StatusCode};

use super::ledger::Reservation;
use super::table::{Plan, Step};
use crate::chat::{Fault, FaultKind};
use crate::llm::dialect;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
/// The longest pause between two tries. A provider that asks for more is left for the next one.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// Why a call failed, with what its caller should be told.
#[derive(Debug)]
pub struct Failure {
    pub fault: Fault,
    pub status: StatusCode,
    pub verdict: Verdict,
    pub reply: Option<Box<ErrorReply>>,
}

/// The part of a provider's error reply that the client may see.
#[derive(Debug)]
pub struct ErrorReply {
    pub headers: HeaderMap,
    /// Present when it is already in the client's format.
    pub body: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The same deployment may do better in a moment.
    Transient,
    /// This deployment will keep failing, but another may work.
    Broken,
    /// Nothing was sent, because the request cannot be put to this kind of provider.
    Unfit,
    /// The request itself is at fault.
    Final,
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        let verdict = match fault.kind {
            FaultKind::Invalid | FaultKind::ContextTooLong => Verdict::Final,
            FaultKind::RateLimited
            | FaultKind::Overloaded
            | FaultKind::Timeout
            | FaultKind::Upstream => Verdict::Transient,
            FaultKind::UnknownModel
            | FaultKind::Unauthorized
            | FaultKind::BudgetSpent
            | FaultKind::Unavailable => Verdict::Broken,
        };
        Self { status: dialect::status(&fault), fault, verdict, reply: None }
    }
}

impl Failure {
    pub(super) fn unfit(fault: Fault) -> Self {
        Self { verdict: Verdict::Unfit, ..fault.into() }
    }

    /// A provider's reply with a status other than success.
    pub(super) fn answered(fault: Fault, status: StatusCode, reply: ErrorReply) -> Self {
        let by_kind = Self::from(fault);
        let (status, verdict) = match status.as_u16() {
            // Google's way to refuse a key.
            400 if by_kind.fault.kind == FaultKind::Unauthorized => {
                (by_kind.status, Verdict::Broken)
            }
            400 | 413 | 415 | 422 => (status, Verdict::Final),
            // These two blame the provider's own back end, which a client would read as its own fault.
            408 => (StatusCode::GATEWAY_TIMEOUT, Verdict::Transient),
            424 => (StatusCode::BAD_GATEWAY, Verdict::Transient),
            _ if by_kind.fault.kind == FaultKind::ContextTooLong => (status, Verdict::Final),
            429 | 500 | 502.. => (status, Verdict::Transient),
            400.. => (status, Verdict::Broken),
            _ => (StatusCode::BAD_GATEWAY, Verdict::Broken),
        };
        Self { status, verdict, reply: Some(Box::new(reply)), ..by_kind }
    }

    /// Whether this says more about why the call failed than an `earlier` failure does.
    fn outranks(&self, earlier: &Self) -> bool {
        let rank = |failure: &Self| match failure.verdict {
            Verdict::Unfit => 0,
            _ if failure.fault.kind == FaultKind::Timeout => 1,
            _ => 2,
        };
        rank(self) >= rank(earlier)
    }
}

/// The first good answer, and the reservation that its reader must settle.
pub struct Won<'a, T> {
    pub answer: T,
    pub step: &'a Step,
    pub reservation: Reservation,
}

/// Works through the plan. When nothing answers, the reservation is settled as failed.
pub async fn run<'a, T, F>(
    plan: &'a Plan,
    mut reservation: Reservation,
    attempt: impl Fn(&'a Step) -> F,
) -> Result<Won<'a, T>, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let mut worst: Option<Failure> = None;
    let (mut own_model_is_unfit, mut stand_in_refused) = (false, false);
    for step in &plan.steps {
        // A request that a model cannot take is an error, not a reason to change models.
        if step.substitute && (own_model_is_unfit || stand_in_refused) {
            continue;
        }
        let failure = match persist(step, &mut reservation, &attempt).await {
            Ok(answer) => return Ok(Won { answer, step, reservation }),
            Err(failure) => failure,
        };
        let is_final = failure.verdict == Verdict::Final;
        if worst.as_ref().is_none_or(|earlier| failure.outranks(earlier)) {
            worst = Some(failure);
        }
        if step.substitute {
            // The model that was asked for may still be to come, if it is cooling down.
            stand_in_refused = is_final;
        } else if is_final {
            break;
        } else {
            own_model_is_unfit = worst.as_ref().is_some_and(|it| it.verdict == Verdict::Unfit);
        }
    }
    let failure = worst.unwrap_or_else(|| Fault::upstream("no provider could be tried").into());
    reservation.fail(failure.status.as_u16(), &failure.fault.message);
    Err(failure)
}

/// Tries one deployment until it answers or its retries run out.
async fn persist<'a, T, F>(
    step: &'a Step,
    reservation: &mut Reservation,
    attempt: &impl Fn(&'a Step) -> F,
) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let (provider, model) = (step.provider(), step.model());
    let mut retries = 0;
    loop {
        reservation.attempt(&provider.name, model);
        let failure = match attempt(step).await {
            Ok(answer) => {
                step.health().succeeded();
                return Ok(answer);
            }
            Err(failure) if matches!(failure.verdict, Verdict::Final | Verdict::Unfit) => {
                return Err(failure);
            }
            Err(failure) => failure,
        };
        let Fault { message, retry_after, .. } = &failure.fault;
        tracing::debug!(provider = provider.name, model, retries, "{message}");
        reservation.attempt_failed(message);
        let may_retry = failure.verdict == Verdict::Transient
            && !step.is_local()
            && retries < provider.max_retries;
        let wait = backoff(retries).max(retry_after.unwrap_or_default());
        if !may_retry || wait > LONGEST_WAIT {
            step.health().failed(*retry_after, Instant::now());
            return Err(failure);
        }
        tokio::time::sleep(wait).await;
        retries += 1;
    }
}

/// Doubles with each retry, and is cut by up to half so that callers do not return together.
fn backoff(retries: u32) -> Duration {
    let full = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(retries)).min(LONGEST_WAIT);
    full.mul_f64(0.5 + fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_from_100_ms_with_jitter_in_its_upper_half() {
        fastrand::seed(1);
        for (retries, full) in [(0, 100), (1, 200), (2, 400), (40, 5000)] {
            let waits: Vec<_> = (0..200).map(|_| backoff(retries).as_millis()).collect();
            assert!(waits.iter().all(|wait| (full / 2..=full).contains(wait)));
            assert!(waits.iter().any(|&wait| wait < full * 6 / 10));
            assert!(waits.iter().any(|&wait| wait > full * 9 / 10));
        }
    }
}
