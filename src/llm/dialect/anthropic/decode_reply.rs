//! A Messages provider's events and replies as neutral events.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Counts, FORMAT};
use crate::chat::{Content, Fault, Opaque, StopReason};
use crate::llm::dialect::assembler::Assembler;
use crate::llm::dialect::reader::Reader;
use crate::llm::dialect::{error, json};

#[derive(Default)]
pub struct ReplyReader {
    counts: Counts,
    /// Arguments from the start of a call. They count only if no delta follows.
    opening_inputs: HashMap<u64, String>,
}

/// A stream event, or a whole message.
#[derive(Deserialize)]
struct Item<'a> {
    #[serde(rename = "type", borrow, default)]
    kind: Cow<'a, str>,
    #[serde(default)]
    index: u64,
    delta: Option<Delta>,
    #[serde(borrow)]
    content_block: Option<&'a RawValue>,
    #[serde(borrow)]
    content: Option<Vec<&'a RawValue>>,
    message: Option<Opening>,
    stop_reason: Option<String>,
    stop_sequence: Option<String>,
    usage: Option<Box<Counts>>,
}

#[derive(Deserialize)]
struct Opening {
    usage: Option<Box<Counts>>,
}

#[derive(Default, Deserialize)]
struct Delta {
    text: Option<String>,
    thinking: Option<String>,
    signature: Option<String>,
    partial_json: Option<String>,
    stop_reason: Option<String>,
    stop_sequence: Option<String>,
}

#[derive(Deserialize)]
struct Part<'a> {
    #[serde(rename = "type", borrow)]
    kind: Cow<'a, str>,
    text: Option<String>,
    thinking: Option<String>,
    signature: Option<String>,
    data: Option<String>,
    id: Option<String>,
    name: Option<String>,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
}

impl Reader for ReplyReader {
    fn event(&mut self, name: &[u8], data: &[u8], reply: &mut Assembler) -> Result<bool, Fault> {
        let item: Item = json::read_reply(data)?;
        let delta = item.delta.unwrap_or_default();
        match if item.kind.is_empty() { name } else { item.kind.as_bytes() } {
            b"content_block_delta" => {
                reply.text(delta.text.unwrap_or_default());
                reply.thinking(delta.thinking.unwrap_or_default());
                reply.sign_thinking(&delta.signature.unwrap_or_default());
                if let Some(arguments) = delta.partial_json.filter(|text| !text.is_empty()) {
                    self.opening_inputs.remove(&item.index);
                    reply.arguments(item.index, arguments);
                }
            }
            b"content_block_start" => {
                if let Some(part) = item.content_block {
                    self.open(item.index, part, reply)?;
                }
            }
            b"content_block_stop" => self.close(item.index, reply),
            b"message_start" => self.count(item.message.and_then(|message| message.usage), reply),
            b"message_delta" => {
                self.count(item.usage, reply);
                if let Some(reason) = delta.stop_reason.filter(|reason| !reason.is_empty()) {
                    reply.stop(stop_reason(reason, delta.stop_sequence));
                }
            }
            b"message_stop" => reply.end()?,
            b"error" => return Err(error::in_band("", data)),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn whole(&mut self, body: &[u8], reply: &mut Assembler) -> Result<(), Fault> {
        let message: Item = json::read_reply(body)?;
        for (index, part) in (0..).zip(message.content.ok_or_else(|| error::in_band("", body))?) {
            self.open(index, part, reply)?;
            self.close(index, reply);
        }
        self.count(message.usage, reply);
        if let Some(reason) = message.stop_reason {
            reply.stop(stop_reason(reason, message.stop_sequence));
        }
        Ok(())
    }
}

impl ReplyReader {
    fn open(&mut self, index: u64, raw: &RawValue, reply: &mut Assembler) -> Result<(), Fault> {
        let part: Part = json::read_reply(raw.get().as_bytes())?;
        match &*part.kind {
            "text" => reply.text(part.text.unwrap_or_default()),
            "thinking" => {
                reply.thinking(part.thinking.unwrap_or_default());
                reply.sign_thinking(&part.signature.unwrap_or_default());
            }
            "redacted_thinking" => {
                reply.whole(Content::RedactedThinking(part.data.unwrap_or_default()))
            }
            "tool_use" => {
                reply.call(index, part.id, part.name.unwrap_or_default(), None);
                self.opening_inputs.extend(part.input.map(|input| (index, input.get().to_owned())));
            }
            _ => {
                let value = json::read_reply(raw.get().as_bytes())?;
                reply.whole(Content::Opaque(Opaque { format: FORMAT.into(), value }));
            }
        }
        Ok(())
    }

    fn close(&mut self, index: u64, reply: &mut Assembler) {
        if let Some(input) = self.opening_inputs.remove(&index) {
            reply.arguments(index, input);
        }
        reply.close_block(index);
    }

    fn count(&mut self, counts: Option<Box<Counts>>, reply: &mut Assembler) {
        if let Some(counts) = counts {
            let usage = self.counts.update(*counts, &mut reply.meter.charges);
            reply.usage(usage);
        }
    }
}

/// Bedrock uses the same words, and two more for its filters.
pub fn stop_reason(reason: String, sequence: Option<String>) -> StopReason {
    match reason.as_str() {
        "end_turn" | "tool_use" => StopReason::EndTurn,
        "max_tokens" => StopReason::MaxTokens,
        "stop_sequence" => StopReason::StopSequence(sequence),
        "refusal" => StopReason::Refusal,
        "guardrail_intervened" | "content_filtered" => StopReason::ContentFilter,
        "model_context_window_exceeded" => StopReason::ContextWindow,
        _ => StopReason::Other(reason),
    }
}
