//! Gemini's replies as neutral events. A stream is a run of partial replies, with no end marker.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::chat::{Charges, Content, Fault, Media, MediaSource, Shares, StopReason, Usage};
use crate::llm::dialect::assembler::Assembler;
use crate::llm::dialect::reader::Reader;
use crate::llm::dialect::{error, json};

#[derive(Default)]
pub struct ReplyReader {
    calls: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Chunk {
    candidates: Option<Vec<Candidate>>,
    prompt_feedback: Option<Feedback>,
    usage_metadata: Option<Counts>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Candidate {
    content: Option<Parts>,
    finish_reason: Option<String>,
}

/// What a forwarded reply, or one chunk of it, says of its bill and its end.
pub struct Peeked {
    pub usage: Option<Usage>,
    pub stops: bool,
}

#[derive(Deserialize)]
struct Parts {
    parts: Option<Vec<Part>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Part {
    text: Option<String>,
    thought: Option<bool>,
    thought_signature: Option<String>,
    function_call: Option<Call>,
    inline_data: Option<Blob>,
}

#[derive(Deserialize)]
struct Call {
    id: Option<String>,
    name: String,
    args: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Blob {
    mime_type: String,
    data: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Feedback {
    block_reason: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Counts {
    prompt_token_count: u64,
    cached_content_token_count: u64,
    tool_use_prompt_token_count: u64,
    candidates_token_count: u64,
    thoughts_token_count: u64,
    prompt_tokens_details: Option<Vec<Modality>>,
    cache_tokens_details: Option<Vec<Modality>>,
    candidates_tokens_details: Option<Vec<Modality>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Modality {
    modality: String,
    token_count: u64,
}

impl Counts {
    fn shares(&self) -> Shares {
        let of = |details: &Option<Vec<Modality>>, name: &str| {
            details.iter().flatten().find(|it| it.modality == name).map_or(0, |it| it.token_count)
        };
        Shares {
            audio_input: of(&self.prompt_tokens_details, "AUDIO")
                .saturating_sub(of(&self.cache_tokens_details, "AUDIO")),
            audio_output: of(&self.candidates_tokens_details, "AUDIO"),
            image_output: of(&self.candidates_tokens_details, "IMAGE"),
            ..Shares::default()
        }
    }
}

impl From<Counts> for Usage {
    fn from(counts: Counts) -> Self {
        let uncached = counts.prompt_token_count.saturating_sub(counts.cached_content_token_count);
        Self {
            input: uncached.saturating_add(counts.tool_use_prompt_token_count),
            cache_read: counts.cached_content_token_count,
            cache_write: 0,
            output: counts.candidates_token_count,
            reasoning: counts.thoughts_token_count,
        }
    }
}

/// Fails on an error.
pub fn peek(data: &[u8], charges: &mut Charges) -> Result<Peeked, Fault> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Chunk {
        candidates: Option<Vec<Candidate>>,
        prompt_feedback: Option<Feedback>,
        usage_metadata: Option<Counts>,
        error: Option<IgnoredAny>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Candidate {
        finish_reason: Option<String>,
        grounding_metadata: Option<Grounding>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Grounding {
        web_search_queries: Option<Vec<IgnoredAny>>,
    }
    let chunk: Chunk = json::read_reply(data)?;
    if chunk.error.is_some() {
        return Err(error::in_band("", data));
    }
    let mut stops = chunk.prompt_feedback.is_some_and(|it| it.block_reason.is_some());
    for Candidate { finish_reason, grounding_metadata } in chunk.candidates.into_iter().flatten() {
        stops |= finish_reason.is_some_and(|it| !it.is_empty() && !it.ends_with("UNSPECIFIED"));
        let queries = grounding_metadata.and_then(|it| it.web_search_queries).unwrap_or_default();
        charges.searches = charges.searches.max(queries.len() as u64);
    }
    let usage = chunk.usage_metadata.map(|counts| {
        charges.shares = counts.shares();
        counts.into()
    });
    Ok(Peeked { usage, stops })
}

impl Reader for ReplyReader {
    fn event(&mut self, _: &[u8], data: &[u8], reply: &mut Assembler) -> Result<bool, Fault> {
        let chunk: Chunk = json::read_reply(data)?;
        if chunk.error.is_some() {
            return Err(error::in_band("", data));
        }
        // Some models count only the prompt until their last chunk. Such a report is taken before
        // any output, or it would wipe out the estimate that a dropped stream is billed by.
        let usage = chunk.usage_metadata.map(|counts| {
            reply.meter.charges.shares = counts.shares();
            Usage::from(counts)
        });
        if let Some(usage) = usage.filter(|_| !reply.has_content()) {
            reply.usage(usage);
        }
        if let Some(candidate) = chunk.candidates.into_iter().flatten().next() {
            for part in candidate.content.and_then(|content| content.parts).into_iter().flatten() {
                self.read(part, reply);
            }
            if let Some(reason) = candidate
                .finish_reason
                .filter(|reason| !reason.is_empty() && !reason.ends_with("UNSPECIFIED"))
            {
                reply.stop(stop_reason(reason));
            }
        }
        if chunk.prompt_feedback.is_some_and(|feedback| feedback.block_reason.is_some()) {
            reply.stop(StopReason::ContentFilter);
        }
        if let Some(usage) = usage.filter(|usage| usage.completion_tokens() > 0) {
            reply.usage(usage);
        }
        Ok(true)
    }

    fn whole(&mut self, body: &[u8], reply: &mut Assembler) -> Result<(), Fault> {
        self.event(b"", body, reply)?;
        if reply.stopped() || reply.has_content() {
            return Ok(());
        }
        Err(Fault::upstream("the provider's reply has no candidates"))
    }
}

impl ReplyReader {
    fn read(&mut self, part: Part, reply: &mut Assembler) {
        let (text, signature) =
            (part.text.unwrap_or_default(), part.thought_signature.filter(|it| !it.is_empty()));
        if let Some(Call { id, name, args }) = part.function_call {
            self.calls += 1;
            reply.call(self.calls, id, name, signature);
            reply.arguments(self.calls, json::argument_text(args));
            reply.close();
        } else if let Some(Blob { mime_type, data }) = part.inline_data {
            reply.whole(Content::Media(Media {
                mime: mime_type,
                source: MediaSource::Base64(data),
                name: None,
            }));
        } else if part.thought == Some(true) {
            reply.thinking(text);
            if let Some(signature) = signature {
                reply.sign_thinking(&signature);
                reply.close();
            }
        } else {
            reply.text(text);
            if let Some(signature) = signature {
                reply.sign_text(signature);
            }
        }
    }
}

fn stop_reason(reason: String) -> StopReason {
    const FILTERS: [&str; 6] = ["ARMOR", "SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED", "SPII"];
    match reason.as_str() {
        "STOP" => StopReason::EndTurn,
        "MAX_TOKENS" | "CONTINUATION" => StopReason::MaxTokens,
        _ if FILTERS.iter().any(|word| reason.contains(word)) => StopReason::ContentFilter,
        _ => StopReason::Other(reason),
    }
}
