//! Usage, budgets, the audit log and its live tail, the cache and metrics.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::sync::broadcast::error::RecvError;
use tokio_util::sync::CancellationToken;

use super::exchange::{Asked, Outcome, Refusal, no_content, ok, respond};
use crate::router::ledger::{BudgetLine, Ledger, LogLine, UsageLine, UsageQuery};
use crate::store::{LogFilter, Millis};

const DEFAULT_LOG_LINES: usize = 100;
const MAX_LOG_LINES: usize = 10_000;
const KEEP_ALIVE: Duration = Duration::from_secs(20);

/// Tokens and dollars by key and model
#[utoipa::path(get, path = "/v1/usage", tag = "Admin", security(("admin_token" = [])),
    params(
        ("key" = Option<String>, Query, description = "A key's name, or `agent:` and an agent's"),
        ("model" = Option<String>, Query),
        ("since" = Option<String>, Query, description = "The first day, such as 2027-01-31, in UTC"),
        ("until" = Option<String>, Query, description = "The last day"),
        ("by_day" = Option<bool>, Query, description = "Keep the days apart"),
    ),
    responses((status = 200, description = "The sums", body = Vec<UsageLine>)))]
pub async fn usage(ledger: &Ledger, asked: Asked) -> Outcome {
    let query = UsageQuery {
        key: asked.parameter("key")?,
        model: asked.parameter("model")?,
        since: asked.parameter("since")?,
        until: asked.parameter("until")?,
        by_day: asked.parameter("by_day")?.unwrap_or(false),
    };
    ok(&ledger.usage(&query).await.map_err(Refusal::unavailable)?)
}

/// Budgets and what is left of them
#[utoipa::path(get, path = "/v1/budget", tag = "Admin", security(("admin_token" = [])),
    responses((status = 200, description = "Each key and agent that has a budget", body = Vec<BudgetLine>)))]
pub async fn budget(ledger: &Ledger) -> Outcome {
    ok(&ledger.budgets().await.map_err(Refusal::unavailable)?)
}

/// The audit log
#[utoipa::path(get, path = "/v1/logs", tag = "Admin", security(("admin_token" = [])),
    params(
        ("key" = Option<String>, Query),
        ("model" = Option<String>, Query),
        ("since" = Option<u64>, Query, description = "Unix milliseconds"),
        ("until" = Option<u64>, Query, description = "Unix milliseconds"),
        ("limit" = Option<u64>, Query, description = "100 by default, and at most 10,000"),
    ),
    responses((status = 200, description = "Requests, newest first", body = Vec<LogLine>)))]
pub async fn logs(ledger: &Ledger, asked: Asked) -> Outcome {
    let filter = LogFilter {
        key: asked.parameter("key")?,
        model: asked.parameter("model")?,
        since: Millis(asked.parameter("since")?.unwrap_or(0)),
        until: asked.parameter("until")?.map(Millis),
        limit: asked.parameter("limit")?.unwrap_or(DEFAULT_LOG_LINES),
    };
    if filter.limit > MAX_LOG_LINES {
        return Err(Refusal::invalid(format!(
            "`limit` is at most {MAX_LOG_LINES}: page with `until`"
        )));
    }
    ok(&ledger.logs(filter).await.map_err(Refusal::unavailable)?)
}

/// Follow this gateway's requests
///
/// A reader that falls behind misses some. It never slows the gateway.
#[utoipa::path(get, path = "/v1/logs/tail", tag = "Admin", security(("admin_token" = [])),
    responses((status = 200, description = "An event as each request ends", body = LogLine, content_type = "text/event-stream")))]
pub fn tail(ledger: &Ledger, stopping: CancellationToken) -> Outcome {
    let events = stream::unfold(ledger.tail(), async |mut records| {
        let event = match tokio::time::timeout(KEEP_ALIVE, records.recv()).await {
            Ok(Ok(record)) => {
                format!("data: {}\n\n", serde_json::to_string(&LogLine::from(&*record)).ok()?)
            }
            Ok(Err(RecvError::Lagged(missed))) => format!(": {missed} missed\n\n"),
            Ok(Err(RecvError::Closed)) => return None,
            Err(_) => ": keep-alive\n\n".to_owned(),
        };
        Some((event, records))
    });
    let events = stream::iter([": open\n\n".to_owned()])
        .chain(events)
        .take_until(stopping.cancelled_owned());
    let body = StreamBody::new(events.map(|event| Ok(Frame::data(Bytes::from(event)))));
    Ok(respond(StatusCode::OK, "text/event-stream", "").map(|_| body.boxed_unsync()))
}

/// Clear the reply cache
#[utoipa::path(delete, path = "/v1/cache", tag = "Admin", security(("admin_token" = [])),
    responses((status = 204, description = "Cleared")))]
pub async fn clear_cache(ledger: &Ledger) -> Outcome {
    ledger.cache_clear().await.map_err(Refusal::unavailable)?;
    no_content()
}

/// Prometheus metrics
///
/// They need no token while the gateway listens only on loopback.
#[utoipa::path(get, path = "/metrics", tag = "Admin", security((), ("admin_token" = [])),
    responses((status = 200, description = "Counts since the start", body = String, content_type = "text/plain")))]
pub fn metrics(ledger: &Ledger) -> Outcome {
    Ok(respond(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", ledger.metrics()))
}
