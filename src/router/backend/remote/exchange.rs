//! One HTTP exchange with a provider, with each way that it can fail turned into a failure.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, HeaderName};
use tokio::time::timeout;

use super::replies;
use crate::chat::{Fault, FaultKind};
use crate::deadline;
use crate::http::{Body, Client, read_body};
use crate::llm::provider::{self, Endpoint, Upstream};
use crate::router::backend::Attempt;
use crate::router::context::TRACEPARENT;
use crate::router::failure::{ErrorReply, Failure, Recovery};

const ERROR_LIMIT: usize = 1 << 20;
const ERROR_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a provider has, after its last event, to end its reply.
const LINGER: Duration = Duration::from_millis(250);

/// A failure that comes sooner after the request was written is not that of a model at work.
const LEAST_WORK: Duration = Duration::from_secs(1);

const UPSTREAM_REQUEST_ID: HeaderName = HeaderName::from_static("x-upstream-request-id");

pub struct Exchange<'a> {
    pub http: &'a Client,
    pub upstream: &'a Arc<Upstream>,
    pub attempt: Attempt<'a>,
    pub endpoint: Endpoint,
    /// The client's headers when the body is the client's own, in which case so is an error's body.
    pub forwarded: Option<&'a HeaderMap>,
}

/// The body of a successful reply, still arriving.
pub struct ResponseBody {
    body: Body,
    upstream: Arc<Upstream>,
    sent_at: Instant,
}

/// A request's body, which the HTTP client drops once it has written it.
struct Unsent {
    body: Bytes,
    written_at: Arc<OnceLock<Instant>>,
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.written_at.get_or_init(Instant::now);
    }
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

impl Exchange<'_> {
    /// Returns the reply's headers and body if its status is a success.
    pub async fn send(&self, body: Bytes) -> Result<(HeaderMap, ResponseBody), Failure> {
        let (upstream, written_at) = (self.upstream, Arc::new(OnceLock::new()));
        let name = &upstream.config().name;
        let request =
            upstream.request(self.endpoint, self.attempt.model, self.forwarded, body).await?;
        let mut request = request.map(|body| {
            let body = body.into_inner().unwrap_or_default();
            Bytes::from_owner(Unsent { body, written_at: written_at.clone() }).into()
        });
        if let Some(parent) = self.attempt.context.trace_header() {
            request.headers_mut().insert(TRACEPARENT, parent);
        }
        let sent_at = Instant::now();
        let mut sending = pin!(self.http.send(request));
        let Ok(response) = timeout(time_limit(upstream), &mut sending).await else {
            return Err(match written_at.get() {
                Some(_) => Failure::unanswered(timed_out(upstream)),
                None => timed_out(upstream).into(),
            });
        };
        let has_worked = || written_at.get().is_some_and(|at| at.elapsed() >= LEAST_WORK);
        let response = response.map_err(|error| {
            let fault = Fault::upstream(format!("the provider `{name}` did not answer: {error:#}"));
            if has_worked() { Failure::unanswered(fault) } else { fault.into() }
        })?;
        let (head, body) = response.into_parts();
        if head.status.is_success() {
            return Ok((head.headers, ResponseBody { body, upstream: upstream.clone(), sent_at }));
        }
        // Something on the way has given up on the model. 524 is Cloudflare's word for it.
        let was_given_up = matches!(head.status.as_u16(), 408 | 504 | 524) && has_worked();
        let body = timeout(ERROR_TIMEOUT, read_body(body, ERROR_LIMIT)).await;
        let body = body.ok().and_then(Result::ok).unwrap_or_default();
        let fault = upstream.fault(head.status, &head.headers, &body);
        // Clients recover by matching an error's wording, but a proxy's HTML page is no use to them.
        let is_relayed = self.forwarded.is_some() && body.trim_ascii_start().starts_with(b"{");
        let body = is_relayed.then(|| upstream.redact(body));
        let reply = ErrorReply { headers: relayed(&head.headers), body };
        let mut failure = Failure::answered(fault, head.status, reply);
        if was_given_up {
            (failure.recovery, failure.is_billed) = (Recovery::FailOver, true);
        }
        if failure.recovery != Recovery::Final {
            // Otherwise a provider's 401 would read as a complaint about the caller's own key.
            let source = format!("the provider `{name}` answered {}: ", head.status.as_u16());
            failure.fault.message.insert_str(0, &source);
        }
        Err(failure)
    }
}

impl ResponseBody {
    /// All that has arrived since the last call, or `None` at the end. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        self.body.arrived().await.map_err(|error| broke_off(&self.upstream, &error))
    }

    /// As [`next`](Self::next), before a stream's first event. Any byte, even a comment's, shows
    /// that the provider is alive and starts its `timeout` again.
    pub async fn next_opening(&mut self) -> Result<Option<Bytes>, Failure> {
        let limit = time_limit(&self.upstream);
        let next = deadline::within(|| limit, pin!(self.next())).await;
        Ok(next.ok_or_else(|| Failure::unanswered(timed_out(&self.upstream)))??)
    }

    /// As [`next`](Self::next), unless nothing comes for `idle_timeout`.
    pub async fn next_within(&mut self, idle_timeout: Duration) -> Result<Option<Bytes>, Fault> {
        let next = deadline::within(|| idle_timeout, pin!(self.next())).await;
        next.unwrap_or_else(|| Err(self.fell_silent(idle_timeout)))
    }

    /// Reads past the last event, so that the connection can be used again.
    pub async fn drain(&mut self) {
        let to_end = async { while let Ok(Some(_)) = self.next().await {} };
        deadline::within(|| LINGER, pin!(to_end)).await;
    }

    pub async fn whole(self) -> Result<Bytes, Failure> {
        let Self { body, upstream, sent_at } = self;
        let left = || time_limit(&upstream).saturating_sub(sent_at.elapsed());
        match deadline::within(left, pin!(replies::read(body))).await {
            Some(read) => read.map_err(|error| Failure::cut_off(broke_off(&upstream, &error))),
            None => Err(Failure::unanswered(timed_out(&upstream))),
        }
    }

    pub fn upstream(&self) -> &Arc<Upstream> {
        &self.upstream
    }

    pub fn fell_silent(&self, idle_timeout: Duration) -> Fault {
        let name = &self.upstream.config().name;
        let message = format!(
            "the provider `{name}` sent nothing for {idle_timeout:?} (`stream_idle_timeout`)"
        );
        Fault::new(FaultKind::Timeout, message)
    }
}

/// An error that came with status 200, made safe to show.
pub fn in_band(upstream: &Upstream, mut fault: Fault) -> Fault {
    upstream.sanitize(&mut fault);
    fault
}

fn time_limit(upstream: &Upstream) -> Duration {
    Duration::from_secs(upstream.config().timeout)
}

fn timed_out(upstream: &Upstream) -> Fault {
    let (name, limit) = (&upstream.config().name, time_limit(upstream));
    let message = format!("the provider `{name}` did not answer within {limit:?} (its `timeout`)");
    Fault::new(FaultKind::Timeout, message)
}

fn broke_off(upstream: &Upstream, error: &impl std::fmt::Display) -> Fault {
    let name = &upstream.config().name;
    Fault::upstream(format!("the reply from the provider `{name}` broke off: {error:#}"))
}

/// The provider's headers that mean something to the client.
pub fn relayed(headers: &HeaderMap) -> HeaderMap {
    let mut kept = HeaderMap::with_capacity(6);
    for (name, value) in headers {
        if name == "x-request-id" || name == "request-id" {
            kept.insert(UPSTREAM_REQUEST_ID, value.clone());
        } else if provider::relays_header(name) {
            kept.append(name, value.clone());
        }
    }
    kept
}
