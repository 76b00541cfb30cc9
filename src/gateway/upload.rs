//! A request's body: read within a size and a time, or else discarded.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use http::header::{EXPECT, RETRY_AFTER};
use http::{HeaderMap, StatusCode};
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Instant, timeout};

use super::error::{Error, Result};
use super::quota::{Quota, Share};
use crate::config::Config;
use crate::deadline;
use crate::http::Pump;

/// A declared length is only a claim, so no more than this is set aside on its word.
const TRUSTED_LENGTH: usize = 1 << 20;
/// An unwanted body that is larger or slower costs more than a new connection.
const DISCARD_LIMIT: usize = 1 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_millis(500);
/// A body up to this size may pass the total by a quarter, so that large ones cannot keep it out.
const SMALL_BODY: usize = 64 << 10;
/// A body that is slower on average has stalled, though it never pauses for long.
const MIN_BYTES_PER_SECOND: usize = 8 << 10;

static BODIES: Quota = Quota::new();

pub enum Upload {
    Unread(Incoming),
    Read,
    Abandoned,
}

impl Upload {
    /// `limit` comes with its name. The body counts toward `max_buffered_bytes` until it is dropped.
    pub async fn read(&mut self, limit: (usize, &str), config: &Config) -> Result<Bytes> {
        let Self::Unread(body) = std::mem::replace(self, Self::Abandoned) else {
            return Err(Error::invalid("the request's body cannot be read twice"));
        };
        let whole = read(body, limit, config).await?;
        *self = Self::Read;
        // Taking the body has woken the connection. If the call began now, all of it would be polled twice.
        Pump::next_round().await;
        Ok(whole)
    }

    /// Discards what no handler has read, and says whether the connection can take another request.
    pub async fn finish(self, headers: &HeaderMap) -> bool {
        let mut body = match self {
            Self::Read => return true,
            Self::Unread(body) if body.is_end_stream() => return true,
            // To read would invite the body that the client has offered to hold back.
            Self::Unread(body) if !headers.contains_key(EXPECT) => body,
            _ => return false,
        };
        let discard = async {
            let mut seen = 0;
            while seen + body.size_hint().lower() <= DISCARD_LIMIT as u64 {
                match body.frame().await {
                    Some(Ok(frame)) => seen += frame.data_ref().map_or(0, Bytes::len) as u64,
                    end => return end.is_none(),
                }
            }
            false
        };
        timeout(DISCARD_TIMEOUT, discard).await.unwrap_or(false)
    }
}

async fn read(mut body: Incoming, (limit, name): (usize, &str), config: &Config) -> Result<Bytes> {
    let (pause, total) = (config.client_timeout(), config.gateway.max_buffered_bytes.max(limit));
    let too_large = || {
        let message = format!("the request's body is over {limit} bytes ({name})");
        Error::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    };
    let stalled = || {
        let message = format!("the request's body fell behind by {pause:?} (`client_timeout`)");
        Error::new(StatusCode::REQUEST_TIMEOUT, message)
    };
    let broken = |error| Error::invalid(format!("the request's body broke off: {error}"));

    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if declared > limit {
        return Err(too_large());
    }
    let (mut whole, mut share, began) = (Vec::new(), BODIES.share(), Instant::now());
    while !body.is_end_stream() {
        let earned = Duration::from_secs((whole.len() / MIN_BYTES_PER_SECOND) as u64);
        let left = || pause.saturating_sub(began.elapsed().saturating_sub(earned));
        let frame = deadline::within(left, pin!(body.frame())).await.ok_or_else(stalled)?;
        let Some(frame) = frame else { break };
        let Ok(piece) = frame.map_err(broken)?.into_data() else { continue };
        let length = whole.len() + piece.len();
        if length > limit {
            return Err(too_large());
        }
        let allowance = if length.max(declared) <= SMALL_BODY { total / 4 } else { 0 };
        if !share.grow_to(length, total.saturating_add(allowance)) {
            let message =
                "too many large requests are under way (`max_buffered_bytes`); try again shortly";
            return Err(Error::unavailable(message).with_header(RETRY_AFTER, 1.into()));
        }
        if whole.is_empty() {
            if body.is_end_stream() {
                return Ok(Bytes::from_owner(Counted { bytes: piece, _share: share }));
            }
            whole.reserve_exact(declared.min(TRUSTED_LENGTH));
        }
        whole.extend_from_slice(&piece);
    }
    Ok(Bytes::from_owner(Counted { bytes: whole.into(), _share: share }))
}

struct Counted {
    bytes: Bytes,
    _share: Share,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
