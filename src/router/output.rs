//! What a back end gives back: a reply, whole or in pieces, with what it has used so far.

use bytes::Bytes;
use futures_util::stream::BoxStream;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::ledger::Progress;
use crate::chat::{Event, Fault};

pub const JSON: HeaderValue = HeaderValue::from_static("application/json");
pub const ADJUSTED: HeaderName = HeaderName::from_static("x-crabtalk-adjusted");
/// Asks an nginx in front of us not to buffer.
pub const BUFFERING: HeaderName = HeaderName::from_static("x-accel-buffering");

/// A reply for an HTTP client.
pub struct Output {
    pub headers: HeaderMap,
    pub body: OutputBody,
}

pub enum OutputBody {
    Whole(Bytes, Box<Progress>),
    Stream(Pieces<Chunk>),
}

/// An `Err` means that only a broken connection can tell the client.
pub type Chunk = Result<Bytes, Fault>;
pub type EventBatch = Vec<Result<Event, Fault>>;

/// Dropping it cancels the call.
pub type Pieces<T> = BoxStream<'static, Piece<T>>;

pub struct Piece<T> {
    pub data: T,
    pub progress: Progress,
    /// Set on the last piece.
    pub end: Option<Result<(), Fault>>,
}

impl Output {
    pub fn new(mut headers: HeaderMap, content_type: HeaderValue, body: OutputBody) -> Self {
        headers.insert(CONTENT_TYPE, content_type);
        Self { headers, body }
    }
}

/// Tells the client which of its settings did not reach the model as they were.
pub fn note_adjusted(headers: &mut HeaderMap, adjusted: &[&str]) {
    if !adjusted.is_empty()
        && let Ok(names) = HeaderValue::try_from(adjusted.join(", "))
    {
        headers.insert(ADJUSTED, names);
    }
}
