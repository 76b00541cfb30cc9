//! Anthropic's Messages.

mod decode_reply;
mod decode_request;
mod encode_reply;
mod encode_request;

use serde::Deserialize;

pub use decode_reply::{ReplyReader, stop_reason};
pub use decode_request::{CacheControl, ThinkingSpec, decode_request, mark_last};
pub use encode_reply::ReplyWriter;
pub use encode_request::{encode_request, write_cache, write_thinking};

use super::json::Object;
use super::sse;
use crate::chat::{Fault, FaultKind, Usage};

/// The `format` of opaque blocks from this dialect.
pub const FORMAT: &str = "anthropic";

#[derive(Default, Deserialize)]
pub struct Counts {
    input_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    output_tokens_details: Option<OutputDetails>,
}

#[derive(Clone, Copy, Deserialize)]
struct OutputDetails {
    thinking_tokens: Option<u64>,
}

impl Counts {
    /// A stream's counts are cumulative, and a later event may leave some out or set them to zero.
    pub fn update(&mut self, later: Self) -> Usage {
        let take = |held: &mut Option<u64>, later: Option<u64>| {
            *held = later.filter(|count| *count > 0).or(*held);
            held.unwrap_or(0)
        };
        let output = take(&mut self.output_tokens, later.output_tokens);
        self.output_tokens_details = later.output_tokens_details.or(self.output_tokens_details);
        let thinking = self.output_tokens_details.and_then(|details| details.thinking_tokens);
        let reasoning = thinking.unwrap_or(0).min(output);
        Usage {
            input: take(&mut self.input_tokens, later.input_tokens),
            cache_read: take(&mut self.cache_read_input_tokens, later.cache_read_input_tokens),
            cache_write: take(
                &mut self.cache_creation_input_tokens,
                later.cache_creation_input_tokens,
            ),
            output: output - reasoning,
            reasoning,
        }
    }
}

pub fn write_error(root: &mut Object, fault: &Fault) {
    let kind = match fault.kind {
        FaultKind::Invalid | FaultKind::ContextTooLong => "invalid_request_error",
        FaultKind::UnknownModel => "not_found_error",
        FaultKind::Unauthorized => "authentication_error",
        FaultKind::RateLimited | FaultKind::BudgetSpent => "rate_limit_error",
        FaultKind::Overloaded => "overloaded_error",
        FaultKind::Timeout => "timeout_error",
        FaultKind::Upstream | FaultKind::Unavailable => "api_error",
    };
    // Claude Code compacts when it reads these words.
    const TOO_LONG: &str = "prompt is too long";
    let reworded = (fault.kind == FaultKind::ContextTooLong && !fault.message.contains(TOO_LONG))
        .then(|| format!("{TOO_LONG}: {}", fault.message));
    let message = reworded.as_ref().unwrap_or(&fault.message);
    root.put("type", "error").object("error").put("type", kind).put("message", message);
}

pub fn write_error_event(out: &mut Vec<u8>, fault: &Fault) {
    out.extend_from_slice(b"event: error\n");
    sse::write(out, |root| write_error(root, fault));
}
