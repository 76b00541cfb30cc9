//! Reading any provider's error as a [`Fault`], and the status that a fault is reported with.

use std::time::Duration;

use http::StatusCode;
use serde_json::Value;

use crate::chat::{Fault, FaultKind};

const MAX_MESSAGE_CHARS: usize = 2000;

/// How providers and local servers say that a prompt does not fit, in lower case.
const TOO_LONG: &[&str] = &[
    "context_length_exceeded",
    "context length",
    "context window",
    "context size",
    "context limit",
    "prompt is too long",
    "input is too long",
    "too many input tokens",
    "maximum prompt length",
    "exceeds the maximum number of tokens",
    "exceeded model token limit",
    "range of input length",
    "reduce the length of the messages",
];

/// Words in the type or code of an error that arrives inside a stream, and the status each stands for.
const STATUS_WORDS: &[(&str, u16)] = &[
    ("overloaded", 529),
    ("unavailable", 503),
    ("rate_limit", 429),
    ("throttling", 429),
    ("exhausted", 429),
    ("quota", 429),
    ("timeout", 504),
    ("authentication", 401),
    ("permission", 403),
    ("not_found", 404),
    ("invalid", 400),
    ("validation", 400),
    ("context_length", 400),
    ("too_large", 413),
];

pub fn status(fault: &Fault) -> StatusCode {
    match fault.kind {
        FaultKind::Invalid | FaultKind::ContextTooLong => StatusCode::BAD_REQUEST,
        FaultKind::UnknownModel => StatusCode::NOT_FOUND,
        FaultKind::Unauthorized => StatusCode::UNAUTHORIZED,
        FaultKind::RateLimited | FaultKind::BudgetSpent => StatusCode::TOO_MANY_REQUESTS,
        FaultKind::Overloaded | FaultKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        FaultKind::Timeout => StatusCode::GATEWAY_TIMEOUT,
        FaultKind::Upstream => StatusCode::BAD_GATEWAY,
    }
}

/// Reads the body of a reply that is not a success.
pub fn decode_error(status: StatusCode, body: &[u8]) -> Fault {
    let mut fault = read(Some(status.as_u16()), "", body);
    if fault.message.is_empty() {
        fault.message = format!("HTTP {status}");
    }
    fault
}

/// Reads an error that came with status 200. `name` is its event's, where that says what it is.
pub(super) fn in_band(name: &str, body: &[u8]) -> Fault {
    read(None, name, body)
}

pub(super) fn cut_short() -> Fault {
    Fault::upstream("the provider's stream ended before the reply was complete")
}

pub(super) fn untranslatable(what: impl std::fmt::Display) -> Fault {
    Fault::invalid(format!("{what} cannot be translated for this model's provider"))
}

/// `key` refers to something that the client's own vendor would have stored.
pub(super) fn stateful(key: &str, history: &str) -> Fault {
    let mut fault = untranslatable(format!("`{key}`"));
    fault.message += &format!(", which stores nothing; send the whole conversation in `{history}`");
    fault
}

fn read(status: Option<u16>, name: &str, body: &[u8]) -> Fault {
    let root = serde_json::from_slice(body).unwrap_or(Value::Null);
    let error = ["/error", "/0/error", "/response/error", "/choices/0/error", "/errors/0"]
        .into_iter()
        .find_map(|path| root.pointer(path).filter(|error| !error.is_null()))
        .unwrap_or(&root);
    let field = |key: &str| error.get(key).and_then(Value::as_str);
    let whole = String::from_utf8_lossy(body);
    let message = error.as_str().or(["message", "Message", "detail"].into_iter().find_map(field));
    let message: String =
        message.unwrap_or(&whole).trim().chars().take(MAX_MESSAGE_CHARS).collect();

    let labels = ["type", "code", "status"].into_iter().filter_map(field).chain([name]);
    let labels = labels.collect::<String>().to_lowercase();
    let code = error.get("code").and_then(Value::as_u64).and_then(|code| code.try_into().ok());
    let status = status.or(code.filter(|code| (400..600).contains(code))).or_else(|| {
        STATUS_WORDS.iter().find(|(word, _)| labels.contains(word)).map(|(_, status)| *status)
    });
    let said = labels + &message.to_lowercase();
    let kind = match status.unwrap_or(500) {
        429 => FaultKind::RateLimited,
        400 | 413 | 422 | 500 if TOO_LONG.iter().any(|phrase| said.contains(phrase)) => {
            FaultKind::ContextTooLong
        }
        400 if said.contains("api key not valid") => FaultKind::Unauthorized,
        401..=403 => FaultKind::Unauthorized,
        404 => FaultKind::UnknownModel,
        408 | 504 => FaultKind::Timeout,
        503 | 529 => FaultKind::Overloaded,
        409 | 424 => FaultKind::Upstream,
        400..500 => FaultKind::Invalid,
        _ => FaultKind::Upstream,
    };
    Fault { kind, message, retry_after: retry_delay(error) }
}

/// Google puts its `Retry-After` in the body.
fn retry_delay(error: &Value) -> Option<Duration> {
    let details = error.get("details")?.as_array()?;
    let delay = details.iter().find_map(|detail| detail.get("retryDelay")?.as_str())?;
    Duration::try_from_secs_f64(delay.strip_suffix('s')?.parse().ok()?).ok()
}
