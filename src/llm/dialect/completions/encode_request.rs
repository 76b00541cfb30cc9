//! A prompt from another format, for a provider's `/completions`.

use bytes::Bytes;

use crate::chat::{Fault, Message, OutputFormat};
use crate::llm::dialect::error::untranslatable;
use crate::llm::dialect::fit::FittedRequest;
use crate::llm::dialect::json;

/// Left unsaid, the cap would be 16 tokens.
const DEFAULT_MAX_TOKENS: u32 = 2048;

pub fn encode_request(
    fitted: &FittedRequest,
    suffix: Option<&str>,
    stream: bool,
) -> Result<Bytes, Fault> {
    let FittedRequest { request, target, sampling, .. } = fitted;
    if request.output != OutputFormat::Text {
        return Err(untranslatable("an output format for a raw prompt"));
    }
    Ok(json::document(|root| {
        root.put("model", &target.model)
            .put("prompt", request.messages.iter().map(Message::text).collect::<String>())
            .maybe("suffix", suffix)
            .put("max_tokens", fitted.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS))
            .maybe("temperature", sampling.temperature)
            .maybe("top_p", sampling.top_p)
            .maybe("top_k", sampling.top_k)
            .maybe("min_p", sampling.min_p)
            .maybe("frequency_penalty", sampling.frequency_penalty)
            .maybe("presence_penalty", sampling.presence_penalty)
            .maybe("seed", sampling.seed)
            .maybe("stop", Some(&fitted.stop).filter(|stop| !stop.is_empty()))
            .put("stream", stream);
        if stream && target.rules.stream_usage {
            root.object("stream_options").put("include_usage", true);
        }
    }))
}
