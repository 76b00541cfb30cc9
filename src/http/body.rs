//! The body of a reply, which carries its connection until it ends.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use anyhow::{Result, bail};
use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;

use super::connect::BoxError;
use super::pool::{Lease, Pool};

/// How much [`Body::arrived`] gathers before it returns with more still waiting.
const BATCH: usize = 64 * 1024;

/// Dropping it before its end cancels the request.
pub struct Body {
    incoming: Incoming,
    /// Gone once the body has ended.
    lease: Option<Lease>,
    pool: Arc<Pool>,
    /// An error that came right behind data, which the reader gets first.
    held: Option<hyper::Error>,
}

impl Body {
    pub(super) fn new(incoming: Incoming, lease: Lease, pool: Arc<Pool>) -> Self {
        Self { incoming, lease: Some(lease), pool, held: None }
    }

    /// Waits for data, and returns all that has come as one piece: a burst of small chunks then
    /// costs its reader one step. `None` is the end. Safe to cancel.
    pub(crate) async fn arrived(&mut self) -> hyper::Result<Option<Bytes>> {
        poll_fn(|cx| {
            let Some(first) = ready!(self.poll_data(cx))? else { return Poll::Ready(Ok(None)) };
            let mut batch = Vec::new();
            while first.len().max(batch.len()) < BATCH {
                match self.poll_data(cx) {
                    Poll::Ready(Ok(Some(more))) => {
                        if batch.is_empty() {
                            batch.extend_from_slice(&first);
                        }
                        batch.extend_from_slice(&more);
                    }
                    Poll::Ready(Err(error)) => {
                        self.held = Some(error);
                        break;
                    }
                    Poll::Ready(Ok(None)) | Poll::Pending => break,
                }
            }
            Poll::Ready(Ok(Some(if batch.is_empty() { first } else { batch.into() })))
        })
        .await
    }

    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<hyper::Result<Option<Bytes>>> {
        while let Some(frame) = ready!(Pin::new(&mut *self).poll_frame(cx)).transpose()? {
            if let Ok(data) = frame.into_data() {
                return Poll::Ready(Ok(Some(data)));
            }
        }
        Poll::Ready(Ok(None))
    }

    fn release(&mut self) {
        if let Some(lease) = self.lease.take() {
            self.pool.release(lease);
        }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        // A short reply comes with its head, so its connection need not be driven again.
        let may_be_there = this.incoming.size_hint().upper().is_some();
        let mut next = |cx: &mut Context<'_>| Pin::new(&mut this.incoming).poll_frame(cx);
        let frame = ready!(match &mut this.lease {
            Some(Lease::Sole(http1)) if may_be_there => http1.drive_unless_ready(cx, next),
            Some(Lease::Sole(http1)) => http1.drive(cx, next),
            Some(Lease::Shared(_)) => next(cx),
            None => Poll::Ready(this.held.take().map(Err)),
        });
        match frame {
            Some(Ok(_)) => {}
            Some(Err(_)) => this.lease = None,
            None => this.release(),
        }
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        if self.incoming.is_end_stream() {
            self.release();
        }
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.incoming.fmt(f)
    }
}

/// Reads a whole body of at most `limit` bytes.
pub async fn read_body<B>(body: B, limit: usize) -> Result<Bytes>
where
    B: http_body::Body<Error: Into<BoxError>>,
{
    match Limited::new(body, limit).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => bail!("the body is over {limit} bytes"),
        Err(error) => bail!("the body was cut short: {error}"),
    }
}
