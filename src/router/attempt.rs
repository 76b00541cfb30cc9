//! The attempt loop: retries a deployment, then moves on to the next, until one answers.

use std::pin::pin;
use std::time::{Duration, Instant};

use super::failure::{Failure, Recovery};
use super::ledger::Reservation;
use super::settlement;
use super::table::{Candidate, Candidates};
use crate::chat::Fault;
use crate::trace;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
/// The longest pause between two tries. A provider that asks for more is left for the next one.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// The first good answer, and the reservation that must be settled by it.
pub struct Success<'a, T> {
    pub answer: T,
    pub candidate: &'a Candidate,
    pub reservation: Box<Reservation>,
}

/// Tries the candidates in order. When none answers, the reservation is settled as failed.
pub async fn run<'a, T, F>(
    candidates: &'a Candidates,
    mut reservation: Box<Reservation>,
    attempt: impl Fn(&'a Candidate) -> F,
) -> Result<Success<'a, T>, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let mut worst: Option<Failure> = None;
    let (mut own_model_is_unsupported, mut fallback_refused) = (false, false);
    for candidate in &candidates.list {
        // A request that a model cannot take is an error, not a reason to change models.
        if candidate.is_fallback && (own_model_is_unsupported || fallback_refused) {
            continue;
        }
        let failure = match with_retries(candidate, &mut reservation, &attempt).await {
            Ok(answer) => return Ok(Success { answer, candidate, reservation }),
            Err(failure) => failure,
        };
        let is_final = failure.recovery == Recovery::Final;
        if worst.as_ref().is_none_or(|earlier| failure.outranks(earlier)) {
            worst = Some(failure);
        }
        if candidate.is_fallback {
            // The model that was asked for may still be to come, if it is cooling down.
            fallback_refused = is_final;
        } else if is_final {
            break;
        } else {
            own_model_is_unsupported =
                worst.as_ref().is_some_and(|it| it.recovery == Recovery::Unsupported);
        }
    }
    let failure = worst.unwrap_or_else(|| Fault::upstream("no provider could be tried").into());
    reservation.fail(failure.status.as_u16(), &failure.fault);
    Err(failure)
}

/// Tries one deployment until it answers or its retries run out.
async fn with_retries<'a, T, F>(
    candidate: &'a Candidate,
    reservation: &mut Reservation,
    attempt: &impl Fn(&'a Candidate) -> F,
) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let (provider, model) = (&candidate.provider().name, candidate.model());
    let mut retries = 0;
    loop {
        reservation.attempt(provider, model);
        let spans = reservation.spans();
        let span =
            spans.and_then(|it| it.begin_attempt(candidate.provider(), candidate.upstream_name()));
        let reply =
            settlement::awaiting(reservation, pin!(trace::within(span, pin!(attempt(candidate)))))
                .await;
        let failure = match reply {
            Ok(answer) => {
                candidate.health().succeeded();
                reservation.attempt_answered();
                return Ok(answer);
            }
            Err(failure) => failure,
        };
        let Failure { fault, recovery, .. } = &failure;
        reservation.note_failed_attempt(failure.status.as_u16(), fault);
        if matches!(recovery, Recovery::Final | Recovery::Unsupported) {
            reservation.end_attempt_span(failure.status.as_u16(), fault);
            return Err(failure);
        }
        tracing::debug!(provider, model, retries, error = fault.for_log(), "attempt failed");
        reservation.attempt_failed(fault, failure.is_billed);
        reservation.end_attempt_span(failure.status.as_u16(), fault);
        let wait = backoff(retries).max(fault.retry_after.unwrap_or_default());
        match *recovery {
            Recovery::Retry
                if retries < candidate.backend().max_retries() && wait <= LONGEST_WAIT =>
            {
                tokio::time::sleep(wait).await;
                retries += 1;
                continue;
            }
            Recovery::Declined => return Err(failure),
            _ => {}
        }
        candidate.health().failed(fault.retry_after, Instant::now());
        reservation.deployment_failed(fault);
        return Err(failure);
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
