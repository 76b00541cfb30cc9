//! Reads a request's body, within a size and without waiting for ever.

use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::timeout;

use super::reply::Refusal;

/// A declared length is only a claim, so no more than this is set aside on its word.
const TRUSTED_LENGTH: usize = 1 << 20;

/// `patience` is how long the client may send nothing.
pub async fn read_body(
    mut body: Incoming,
    limit: usize,
    patience: Duration,
) -> Result<Bytes, Refusal> {
    let too_large = || {
        let message = format!("the request's body is over {limit} bytes (`max_body_bytes`)");
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    };
    let stalled = |_| {
        let message = format!("the request's body stalled for {patience:?} (`client_timeout`)");
        Refusal::new(StatusCode::REQUEST_TIMEOUT, message)
    };
    let broken = |error| {
        Refusal::new(StatusCode::BAD_REQUEST, format!("the request's body broke off: {error}"))
    };

    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if declared > limit {
        return Err(too_large());
    }
    let mut whole = Vec::new();
    while !body.is_end_stream()
        && let Some(frame) = timeout(patience, body.frame()).await.map_err(stalled)?
    {
        let Ok(piece) = frame.map_err(broken)?.into_data() else { continue };
        if whole.len() + piece.len() > limit {
            return Err(too_large());
        }
        if whole.is_empty() {
            if body.is_end_stream() {
                return Ok(piece);
            }
            whole.reserve_exact(declared.min(TRUSTED_LENGTH));
        }
        whole.extend_from_slice(&piece);
    }
    Ok(whole.into())
}
