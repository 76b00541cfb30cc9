//! Settles a reservation by its reply, whichever back end made it and whoever reads it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use tokio::time::{Sleep, sleep, timeout};

use super::ledger::{Progress, Reservation, Traced};
use super::output::{Piece, Pieces};
use crate::llm::dialect;

/// How much of a running call a crash may leave unbilled.
const CHECKPOINT_DELAY: Duration = Duration::from_secs(1);

/// Waits for a reply to begin. A provider bills for that time too, so it leaves checkpoints.
pub async fn awaiting<F: Future>(
    reservation: &mut Reservation,
    mut reply: Pin<&mut F>,
) -> F::Output {
    if !reservation.needs_checkpoints() {
        return reply.await;
    }
    loop {
        match timeout(CHECKPOINT_DELAY, reply.as_mut()).await {
            Ok(output) => return output,
            Err(_) => reservation.checkpoint(),
        }
    }
}

pub fn whole(mut reservation: Box<Reservation>, progress: Progress) {
    reservation.report(progress);
    reservation.finish();
}

/// A reader that drops the stream before its last piece is billed for what was generated so far.
pub fn stream<T>(mut reservation: Box<Reservation>, pieces: Pieces<T>) -> Settling<T> {
    reservation.begin_reply();
    Settling { pieces, reservation: Some(reservation), checkpoint: None }
}

pub struct Settling<T> {
    pieces: Pieces<T>,
    reservation: Option<Box<Reservation>>,
    /// Runs while there is progress that the store does not have.
    checkpoint: Option<Pin<Box<Sleep>>>,
}

impl<T: Traced> Stream for Settling<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        let Self { pieces, reservation, checkpoint } = &mut *self;
        if checkpoint.take_if(|timer| timer.as_mut().poll(cx).is_ready()).is_some()
            && let Some(reservation) = reservation
        {
            reservation.checkpoint();
        }
        let Some(Piece { data, progress, end }) = ready!(pieces.poll_next_unpin(cx)) else {
            return Poll::Ready(None);
        };
        if let Some(reservation) = reservation {
            reservation.report(progress);
            if let Some(spans) = reservation.spans() {
                data.show(spans);
            }
            if end.is_none() && checkpoint.is_none() && reservation.needs_checkpoints() {
                *checkpoint = Some(Box::pin(sleep(CHECKPOINT_DELAY)));
            }
        }
        // Settled before the last piece leaves, so that the caller's next call sees this one's cost.
        if let Some(end) = end
            && let Some(reservation) = reservation.take()
        {
            match end {
                Ok(()) => reservation.finish(),
                Err(fault) => reservation.fail(dialect::status(&fault).as_u16(), &fault),
            }
        }
        Poll::Ready(Some(data))
    }
}
