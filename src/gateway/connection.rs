//! Serves one client's connection, and ends it if the client stalls.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io::{self, IoSlice, Write};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use http::header::CONNECTION;
use http_body::{Frame, SizeHint};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::dispatch;
use super::quota::{Quota, Share};
use super::state::State;
use crate::chat::Fault;
use crate::http::Pump;
use crate::router::Payload;

/// Longer than the idle limit of common load balancers, so that they are the side that closes.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// Bounds a request's head, and how much of a reply waits in memory for a slow client.
const BUFFER_LIMIT: usize = 256 * 1024;
/// A connection keeps the buffer of its largest head or read until it closes. These bound both
/// kinds for all connections, beyond the size of an ordinary one.
static HEADS: Quota = Quota::new();
static READS: Quota = Quota::new();
const TOTAL_LIMIT: usize = 32 << 20;
const FREE_BYTES: usize = 16 << 10;
/// Copying this much into one piece costs less than the kernel takes to gather it.
const SHORT_REPLY: usize = 2048;

pub async fn serve(state: Arc<State>, stream: TcpStream) {
    if let Err(error) = stream.set_nodelay(true) {
        tracing::debug!(%error, "cannot set TCP_NODELAY");
    }
    let client_timeout = state.config.current().client_timeout();
    let activity = Arc::new(Activity::default());
    let (head, read) = (HEADS.share(), READS.share());
    let socket = Socket { stream, activity: activity.clone(), head_bytes: 0, head, read };
    let service = service_fn(|request| {
        let busy = Busy::begin(&activity);
        dispatch::respond(&state, request).map(|response| {
            busy.0.body_is_unread.store(response.headers().contains_key(CONNECTION), Relaxed);
            Ok::<_, Infallible>(response.map(|payload| Body { payload, _busy: busy }))
        })
    });
    let mut connection = http1::Builder::new()
        .header_read_timeout(None)
        .max_buf_size(BUFFER_LIMIT)
        .serve_connection(TokioIo::new(socket), service);

    let pump = Pump::new();
    // A child has its own lock, so polling it does not contend with other connections.
    let mut drain = pin!(state.draining.child_token().cancelled_owned().fuse());
    let mut timer = pin!(sleep(client_timeout));
    let stalled = poll_fn(|cx| {
        if drain.poll_unpin(cx).is_ready() {
            Pin::new(&mut connection).graceful_shutdown();
        }
        if let Poll::Ready(outcome) = pump.poll(cx, |cx| connection.poll_unpin(cx)) {
            if let Err(error) = outcome {
                tracing::debug!(%error, "a client's connection ended");
            }
            return Poll::Ready(false);
        }
        let limit = match activity.phase.load(Relaxed) {
            _ if activity.blocked.load(Relaxed) => state.config.current().stream_idle_timeout(),
            HEAD => client_timeout,
            IDLE => IDLE_TIMEOUT,
            _ => return Poll::Pending,
        };
        if activity.moved.swap(false, Relaxed) {
            timer.as_mut().reset(Instant::now() + limit);
        }
        timer.as_mut().poll(cx).map(|()| true)
    })
    .await;

    let mut stream = connection.into_parts().io.into_inner().stream;
    if stalled && activity.phase.load(Relaxed) == HEAD {
        let _ = stream.try_write(timeout_reply(client_timeout).as_bytes());
    } else if !stalled && activity.body_is_unread.load(Relaxed) {
        // Closing with a refused body unread resets the connection, and a client that is still
        // sending would never see why.
        let mut sink = tokio::io::sink();
        let discard = timeout(client_timeout, tokio::io::copy(&mut stream, &mut sink));
        state.draining.run_until_cancelled(Box::pin(discard)).await;
    }
}

/// The path may be unknown yet, so the body is one that every format's clients can read.
fn timeout_reply(client_timeout: Duration) -> String {
    let message = format!("the request's headers took over {client_timeout:?} (`client_timeout`)");
    let body = serde_json::json!({
        "type": "error",
        "error": { "type": "timeout_error", "message": message },
    })
    .to_string();
    format!(
        "HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-type: application/json\r\n\
         content-length: {}\r\n\r\n{body}",
        body.len()
    )
}

/// Waiting for the rest of a request's head. A new connection starts here.
const HEAD: u8 = 0;
/// A request is being answered.
const BUSY: u8 = 1;
/// Between requests.
const IDLE: u8 = 2;

/// What the connection is waiting for. Only its own task touches this.
#[derive(Default)]
struct Activity {
    phase: AtomicU8,
    /// The client is not taking what we write.
    blocked: AtomicBool,
    /// Something happened that starts the clock again.
    moved: AtomicBool,
    /// The latest request was answered before all of its body had come.
    body_is_unread: AtomicBool,
}

impl Activity {
    fn enter(&self, phase: u8) {
        self.phase.store(phase, Relaxed);
        self.moved.store(true, Relaxed);
    }

    fn wrote(&self, poll: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        let was_blocked = self.blocked.load(Relaxed);
        self.blocked.store(poll.is_pending(), Relaxed);
        if poll.is_ready() || !was_blocked {
            self.moved.store(true, Relaxed);
        }
        poll
    }
}

/// Marks the connection as busy until the reply's body is dropped.
struct Busy(Arc<Activity>);

impl Busy {
    fn begin(activity: &Arc<Activity>) -> Self {
        activity.enter(BUSY);
        Self(activity.clone())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.enter(IDLE);
    }
}

struct Body {
    payload: Payload,
    _busy: Busy,
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Fault;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Fault>>> {
        match &mut self.payload {
            Payload::Whole(bytes) => {
                Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes)))))
            }
            Payload::Stream(chunks) => chunks.poll_next_unpin(cx).map_ok(Frame::data),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.size_hint().exact() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.payload {
            Payload::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Payload::Stream(_) => SizeHint::default(),
        }
    }
}

struct Socket {
    stream: TcpStream,
    activity: Arc<Activity>,
    /// How much has been read for the head that is arriving.
    head_bytes: usize,
    head: Share,
    read: Share,
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, activity, head_bytes, head, read } = &mut *self;
        // Checked before the next read, because the last may have held a body too.
        if activity.phase.load(Relaxed) != HEAD {
            *head_bytes = 0;
        } else if !head.grow_to(head_bytes.saturating_sub(FREE_BYTES), TOTAL_LIMIT) {
            return Poll::Ready(Err(io::Error::other("too many connections have large heads")));
        }
        let before = buffer.filled().len();
        if read.grow_to(buffer.remaining().saturating_sub(FREE_BYTES), TOTAL_LIMIT) {
            ready!(Pin::new(stream).poll_read(cx, buffer))?;
        } else {
            // hyper enlarges its buffer only after a read that fills it.
            let mut part = ReadBuf::new(buffer.initialize_unfilled_to(FREE_BYTES));
            ready!(Pin::new(stream).poll_read(cx, &mut part))?;
            let count = part.filled().len();
            buffer.advance(count);
        }
        *head_bytes += buffer.filled().len() - before;
        if self.activity.phase.load(Relaxed) == IDLE {
            self.activity.enter(HEAD);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.activity.wrote(poll)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if slices.iter().map(|slice| slice.len()).sum::<usize>() <= SHORT_REPLY {
            let mut joined = [0; SHORT_REPLY];
            let length = joined.as_mut_slice().write_vectored(slices)?;
            return self.poll_write(cx, joined.split_at(length).0);
        }
        let poll = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.activity.wrote(poll)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
