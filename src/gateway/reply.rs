//! Replies: the body type, and errors in the caller's format.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::StreamExt;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderName, HeaderValue, StatusCode};
use http_body::{Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;

use super::connection::Busy;
use crate::chat::{Fault, FaultKind};
use crate::llm::dialect::Format;
use crate::router::{Failure, Payload, Served};

pub type Response = http::Response<Body>;

pub const JSON: HeaderValue = HeaderValue::from_static("application/json");

pub struct Body {
    source: Source,
    _busy: Option<Busy>,
}

enum Source {
    Routed(Payload),
    Admin(UnsyncBoxBody<Bytes, Infallible>),
}

impl Body {
    pub fn holding(self, busy: Busy) -> Self {
        Self { _busy: Some(busy), ..self }
    }
}

impl From<Payload> for Body {
    fn from(payload: Payload) -> Self {
        Self { source: Source::Routed(payload), _busy: None }
    }
}

impl From<UnsyncBoxBody<Bytes, Infallible>> for Body {
    fn from(body: UnsyncBoxBody<Bytes, Infallible>) -> Self {
        Self { source: Source::Admin(body), _busy: None }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Fault;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Fault>>> {
        match &mut self.source {
            Source::Routed(Payload::Whole(bytes)) => {
                Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes)))))
            }
            Source::Routed(Payload::Stream(chunks)) => {
                chunks.poll_next_unpin(cx).map_ok(Frame::data)
            }
            Source::Admin(body) => Pin::new(body).poll_frame(cx).map_err(|never| match never {}),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.size_hint().exact() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Routed(Payload::Whole(bytes)) => SizeHint::with_exact(bytes.len() as u64),
            Source::Routed(Payload::Stream(_)) => SizeHint::default(),
            Source::Admin(body) => body.size_hint(),
        }
    }
}

/// Why the gateway itself turns a request away.
#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }
}

impl From<Refusal> for Failure {
    fn from(Refusal { status, message }: Refusal) -> Self {
        let kind = match status {
            StatusCode::FORBIDDEN => FaultKind::Unauthorized,
            StatusCode::REQUEST_TIMEOUT => FaultKind::Timeout,
            _ => FaultKind::Invalid,
        };
        Self { status, ..Fault::new(kind, message).into() }
    }
}

pub fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(Payload::Whole(Bytes::new()).into());
    *response.status_mut() = status;
    response
}

pub fn whole(content_type: HeaderValue, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Payload::Whole(body.into()).into());
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

pub fn json(value: &serde_json::Value) -> Response {
    whole(JSON, value.to_string())
}

pub fn served(Served { headers, payload }: Served) -> Response {
    let mut response = Response::new(payload.into());
    *response.headers_mut() = headers;
    response
}

pub fn failed(format: Format, Failure { fault, status, reply, .. }: Failure) -> Response {
    let (headers, body) = reply.map(|reply| (reply.headers, reply.body)).unwrap_or_default();
    let mut response = whole(JSON, body.unwrap_or_else(|| format.error_body(&fault)));
    *response.status_mut() = status;
    response.headers_mut().extend(headers);
    if let Some(wait) = fault.retry_after {
        let seconds = wait.as_secs().saturating_add(u64::from(wait.subsec_nanos() > 0));
        response.headers_mut().entry(RETRY_AFTER).or_insert(seconds.into());
    }
    if fault.kind == FaultKind::BudgetSpent {
        // The official SDKs retry every other 429.
        let name = HeaderName::from_static("x-should-retry");
        response.headers_mut().insert(name, HeaderValue::from_static("false"));
    }
    response
}
