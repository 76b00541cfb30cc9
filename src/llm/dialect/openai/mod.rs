//! OpenAI's chat completions, which most other vendors and local servers speak too.

mod calls;
mod decode_reply;
mod decode_request;
mod details;
mod encode_reply;
mod encode_request;
mod think_tags;
mod tuning;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

pub use decode_reply::ReplyReader;
pub use decode_request::{Breakpoint, OutputSpec, decode_request, parse_tool_choice};
pub use encode_reply::{ReplyWriter, finish_reason, write_usage};
pub use encode_request::encode_request;
pub use tuning::TuningSpec;

use super::json::Object;
use crate::chat::{Charges, Fault, FaultKind, Microdollars, Usage};

pub const DONE: &[u8] = b"data: [DONE]\n\n";

/// Usage as Chat, Responses and the embedding, image and audio endpoints report it.
#[derive(Deserialize)]
pub struct Counts {
    prompt_tokens: Option<u64>,
    input_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    output_tokens: Option<u64>,
    total_tokens: Option<u64>,
    prompt_tokens_details: Option<Details>,
    input_tokens_details: Option<Details>,
    completion_tokens_details: Option<Details>,
    output_tokens_details: Option<Details>,
    /// DeepSeek's and Moonshot's names for cached tokens.
    prompt_cache_hit_tokens: Option<u64>,
    cached_tokens: Option<u64>,
    /// OpenRouter's, in dollars. Others put other things here.
    #[serde(default)]
    cost: Value,
    #[serde(default)]
    cost_details: Value,
    #[serde(default)]
    is_byok: Value,
    /// xAI's, in ten-billionths of a dollar.
    #[serde(default)]
    cost_in_usd_ticks: Value,
}

#[derive(Default, Deserialize)]
struct Details {
    cached_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
    reasoning_tokens: Option<u64>,
    audio_tokens: Option<u64>,
    image_tokens: Option<u64>,
}

impl Counts {
    /// Notes what the counts, and the `service_tier` beside them, say of the bill.
    pub fn itemize(&self, service_tier: Option<&str>, charges: &mut Charges) {
        let input = self.prompt_tokens_details.as_ref().or(self.input_tokens_details.as_ref());
        let output =
            self.completion_tokens_details.as_ref().or(self.output_tokens_details.as_ref());
        charges.shares.audio_input = input.and_then(|it| it.audio_tokens).unwrap_or(0);
        charges.shares.audio_output = output.and_then(|it| it.audio_tokens).unwrap_or(0);
        charges.shares.image_output = output.and_then(|it| it.image_tokens).unwrap_or(0);
        charges.add_mode(service_tier);
        // With the user's own key behind it, `cost` is only OpenRouter's fee.
        let upstream = self.cost_details["upstream_inference_cost"].as_f64();
        let upstream = upstream.filter(|_| self.is_byok == true).unwrap_or(0.0);
        let dollars = (self.cost.as_f64().map(|cost| cost + upstream))
            .or_else(|| Some(self.cost_in_usd_ticks.as_f64()? / 1e10));
        let dollars = dollars.filter(|dollars| (0.0..1e6).contains(dollars));
        charges.stated = dollars.map(|dollars| Microdollars((dollars * 1e6 - 1e-3).ceil() as u64));
    }
}

impl From<Counts> for Usage {
    fn from(counts: Counts) -> Self {
        let completion = counts.completion_tokens.or(counts.output_tokens).unwrap_or(0);
        let total = counts.total_tokens.unwrap_or(0);
        let prompt = counts.prompt_tokens.or(counts.input_tokens);
        let prompt = prompt.unwrap_or(total.saturating_sub(completion));
        // xAI counts reasoning in the total but not in the completion.
        let completion = completion.max(total.saturating_sub(prompt));
        let input =
            counts.prompt_tokens_details.or(counts.input_tokens_details).unwrap_or_default();
        let output = counts.completion_tokens_details.or(counts.output_tokens_details);
        let cache_read = input
            .cached_tokens
            .or(counts.prompt_cache_hit_tokens)
            .or(counts.cached_tokens)
            .unwrap_or(0)
            .min(prompt);
        let cache_write = input.cache_write_tokens.unwrap_or(0).min(prompt - cache_read);
        let reasoning =
            output.and_then(|details| details.reasoning_tokens).unwrap_or(0).min(completion);
        Self {
            input: prompt - cache_read - cache_write,
            cache_read,
            cache_write,
            output: completion - reasoning,
            reasoning,
        }
    }
}

/// The usage in a reply of the embedding, image or audio endpoints.
pub fn sniff_usage(body: &[u8]) -> Option<Usage> {
    #[derive(Deserialize)]
    struct Reply {
        usage: Counts,
    }
    serde_json::from_slice::<Reply>(body).ok().map(|reply| reply.usage.into())
}

/// Whether a chunk that holds usage opens no call and names no role, so that nobody would miss it.
pub fn is_usage_chunk(data: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Chunk {
        choices: Option<Vec<Choice>>,
    }
    #[derive(Deserialize)]
    struct Choice {
        delta: Option<Delta>,
    }
    #[derive(Deserialize)]
    struct Delta {
        role: Option<IgnoredAny>,
        tool_calls: Option<IgnoredAny>,
        refusal: Option<IgnoredAny>,
    }
    serde_json::from_slice::<Chunk>(data).is_ok_and(|chunk| {
        let mut deltas = chunk.choices.into_iter().flatten().filter_map(|choice| choice.delta);
        deltas.all(|delta| delta.role.or(delta.tool_calls).or(delta.refusal).is_none())
    })
}

/// The `type` and `code` that OpenAI's clients branch on.
pub fn error_labels(fault: &Fault) -> (&'static str, &'static str) {
    match fault.kind {
        FaultKind::Invalid => ("invalid_request_error", "invalid_request"),
        FaultKind::ContextTooLong => ("invalid_request_error", "context_length_exceeded"),
        FaultKind::UnknownModel => ("invalid_request_error", "model_not_found"),
        FaultKind::Unauthorized => ("authentication_error", "invalid_api_key"),
        FaultKind::RateLimited => ("rate_limit_error", "rate_limit_exceeded"),
        FaultKind::BudgetSpent | FaultKind::TaskBudgetSpent => {
            ("insufficient_quota", "insufficient_quota")
        }
        FaultKind::Overloaded => ("server_error", "overloaded"),
        FaultKind::Timeout => ("server_error", "timeout"),
        FaultKind::Upstream => ("server_error", "upstream_error"),
        FaultKind::Unavailable => ("server_error", "unavailable"),
    }
}

pub fn write_error(root: &mut Object, fault: &Fault) {
    let (kind, code) = error_labels(fault);
    root.object("error")
        .put("message", &fault.message)
        .put("type", kind)
        .put("param", ())
        .put("code", code);
}
