//! A request for a completion as a neutral one, whose one message is the prompt.

use serde::de::IgnoredAny;

use crate::chat::{Fault, Message, Request};
use crate::llm::dialect::error::untranslatable;
use crate::llm::dialect::head::Head;
use crate::llm::dialect::json::TextOr;
use crate::llm::dialect::{JsonBody, openai};

/// A budget holds the cost of each reply.
const MAX_COMPLETIONS: u32 = 1024;
/// OpenAI's default. A base model would otherwise write until its window is full.
const DEFAULT_MAX_TOKENS: u32 = 16;

pub fn head(body: &JsonBody) -> Result<Head, Fault> {
    let prompts = match body.raw("prompt") {
        None => return Err(Fault::invalid("the request needs a `prompt`")),
        Some([b'[', rest @ ..]) if matches!(rest.trim_ascii_start(), [b'"' | b'[', ..]) => {
            body.get::<Vec<IgnoredAny>>("prompt")?.map_or(1, |list| list.len())
        }
        // One text, or one list of tokens.
        Some(_) => 1,
    };
    let each = body.get::<u32>("n")?.max(body.get("best_of")?).unwrap_or(1).max(1);
    let choices = u32::try_from(prompts).unwrap_or(u32::MAX).saturating_mul(each);
    if choices > MAX_COMPLETIONS {
        let message = format!("a request may ask for at most {MAX_COMPLETIONS} completions");
        return Err(Fault::invalid(message));
    }
    let cap = body.get("max_tokens")?;
    Ok(Head {
        stream: body.get("stream")?.unwrap_or(false),
        // Only some servers read the second.
        caps: [cap, cap.and(body.get("max_completion_tokens")?)],
        choices,
        is_raw: true,
        only_loads: false,
        reads_more: Some(false),
    })
}

pub fn decode_request(raw: &JsonBody) -> Result<Request, Fault> {
    if let Some(key) = ["echo", "logprobs", "logit_bias"].into_iter().find(|key| raw.uses(key)) {
        return Err(untranslatable(format!("`{key}`")));
    }
    if raw.get::<u32>("n")?.max(raw.get("best_of")?) > Some(1) {
        return Err(untranslatable("`n` or `best_of` above 1"));
    }
    let prompts = raw.get::<TextOr<String>>("prompt").ok().flatten().unwrap_or_default();
    let Ok([prompt]) = <[String; 1]>::try_from(prompts.into_list()) else {
        return Err(untranslatable("a `prompt` other than one text"));
    };
    Ok(Request {
        messages: vec![Message::user(prompt)],
        max_tokens: raw.raw("max_tokens").is_none().then_some(DEFAULT_MAX_TOKENS),
        ..raw.read_members::<openai::TuningSpec>()?.into()
    })
}
