//! One request in full, and the playground's calls.

use http::StatusCode;
use serde_json::json;

use crate::gateway::api::calls;
use crate::gateway::error::{Error, Result};
use crate::gateway::reply;
use crate::gateway::request::Request;
use crate::router::ledger::{LogLine, RequestId};

pub async fn show(request: Request<'_>) -> Result {
    let missing = || {
        let message =
            "the audit log has no such request: it is too old, still running, or had no key";
        Error::new(StatusCode::NOT_FOUND, message)
    };
    let id: RequestId = request.name.trim().parse().map_err(|_| missing())?;
    let records = request.ledger().request(id).await.map_err(Error::unavailable)?;
    let (record, billed_failures) = records.split_first().ok_or_else(missing)?;
    let (usage, ledger) = (record.counts.usage, request.ledger());
    Ok(reply::json(&json!({
        "line": LogLine::from(record),
        "labels": record.labels,
        "detail": record.detail.clone().unwrap_or_default(),
        "cache_read_tokens": usage.cache_read,
        "cache_write_tokens": usage.cache_write,
        "reasoning_tokens": usage.reasoning,
        "cache_savings_usd": record.counts.saved.dollars(),
        "failed_attempts_usd": billed_failures.iter().map(|it| it.counts.cost.dollars()).sum::<f64>(),
        "priced": record.provider.is_empty() || ledger.token_price(&record.provider, &record.model).is_some(),
    }))?)
}

/// A chat completion that needs no key, and is booked under a name of its own.
pub async fn playground(request: Request<'_>) -> Result {
    let caller = request.ledger().playground();
    calls::chat_completions(Request { caller: Some(&caller), ..request }).await
}
