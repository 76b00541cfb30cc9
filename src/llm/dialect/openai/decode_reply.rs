//! A chat provider's chunks and replies as neutral events.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Counts;
use super::calls::{Calls, Piece};
use super::details::{Detail, Identity};
use super::think_tags::ThinkTags;
use crate::chat::{Content, Fault, StopReason};
use crate::llm::dialect::assembler::Assembler;
use crate::llm::dialect::error;
use crate::llm::dialect::json::{self, TextOr};
use crate::llm::dialect::reader::Reader;

#[derive(Default)]
pub struct ReplyReader {
    calls: Calls,
    tags: ThinkTags,
    /// The reasoning since the last signature.
    unsigned: String,
    /// The index and identity of the entry in `reasoning_details` that is still arriving.
    detail: Option<(Option<u64>, Identity)>,
    /// Whether any delta has come, after which a whole message only repeats them.
    streams: bool,
    refused: bool,
}

#[derive(Deserialize)]
struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Option<Counts>,
    service_tier: Option<String>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Choice {
    index: Option<u64>,
    delta: Option<Delta>,
    message: Option<Delta>,
    /// In place of those, in a text completion.
    text: Option<String>,
    finish_reason: Option<String>,
    /// Where Moonshot puts it.
    usage: Option<Counts>,
}

#[derive(Deserialize)]
struct Delta {
    #[serde(default)]
    content: TextOr<Part>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    reasoning_details: Option<Vec<Detail>>,
    tool_calls: Option<Vec<Piece>>,
}

/// Mistral sends content in parts.
#[derive(Deserialize)]
struct Part {
    text: Option<String>,
    thinking: Option<Vec<Part>>,
}

impl Reader for ReplyReader {
    fn event(&mut self, name: &[u8], data: &[u8], reply: &mut Assembler) -> Result<bool, Fault> {
        let chunk: Chunk = json::read_reply(data)?;
        if chunk.error.is_some() || name == b"error" {
            return Err(error::in_band("", data));
        }
        // Azure's filter results come in chunks without choices.
        let mut good = false;
        let choices = chunk.choices.into_iter().flatten();
        for choice in choices.filter(|choice| choice.index.unwrap_or(0) == 0) {
            let Choice { delta, message, text, finish_reason, usage, .. } = choice;
            good = true;
            self.streams |= delta.is_some();
            if let Some(delta) = if self.streams { delta } else { message } {
                self.read(delta, reply);
            } else if let Some(text) = text.filter(|_| !self.streams) {
                reply.text(text);
            }
            if let Some(counts) = usage {
                reply.usage(counts.into());
            }
            match finish_reason.as_deref() {
                None | Some("") => {}
                Some("error") => return Err(error::in_band("", data)),
                Some(reason) => reply.stop(self.stop_reason(reason)),
            }
        }
        if let Some(counts) = chunk.usage {
            counts.itemize(chunk.service_tier.as_deref(), &mut reply.meter.charges);
            reply.usage(counts.into());
        }
        Ok(good)
    }

    fn whole(&mut self, body: &[u8], reply: &mut Assembler) -> Result<(), Fault> {
        match self.event(b"", body, reply)? {
            true => Ok(()),
            false => Err(Fault::upstream("the provider's reply has no choices")),
        }
    }

    fn flush(&mut self, reply: &mut Assembler) {
        self.tags.flush(reply);
        self.calls.flush(reply);
    }
}

impl ReplyReader {
    fn read(&mut self, delta: Delta, reply: &mut Assembler) {
        let plain = [delta.reasoning_content, delta.reasoning]
            .into_iter()
            .flatten()
            .find(|text| !text.is_empty());
        self.read_reasoning(plain, delta.reasoning_details.unwrap_or_default(), reply);
        match delta.content {
            TextOr::Text(text) => self.tags.push(text, reply),
            TextOr::List(parts) => {
                for Part { text, thinking } in parts {
                    thinking
                        .into_iter()
                        .flatten()
                        .filter_map(|part| part.text)
                        .for_each(|t| reply.thinking(t));
                    self.tags.push(text.unwrap_or_default(), reply);
                }
            }
        }
        if let Some(refusal) = delta.refusal.filter(|refusal| !refusal.is_empty()) {
            self.refused = true;
            reply.text(refusal);
        }
        for call in delta.tool_calls.into_iter().flatten() {
            self.calls.push(call, !self.streams, reply);
        }
    }

    /// The same text may come twice: plainly and in the details, piece by piece from OpenRouter, or
    /// whole beside its signature from another CrabTalk.
    fn read_reasoning(
        &mut self,
        plain: Option<String>,
        details: Vec<Detail>,
        reply: &mut Assembler,
    ) {
        let has_plain = plain.is_some();
        if let Some(text) = plain.filter(|_| details.iter().all(|detail| detail.text().is_empty()))
        {
            self.unsigned.push_str(&text);
            reply.thinking(text);
        }
        for detail in details {
            let (text, signature) = (detail.text(), detail.signature());
            if !text.is_empty() || signature.is_some() {
                let mut earlier = self.detail.take();
                if earlier.take_if(|(index, _)| *index != detail.index).is_some() {
                    reply.close_thinking();
                }
                let identity = detail.identity(earlier.map(|(_, it)| it).unwrap_or_default());
                let is_whole = signature.is_some() || detail.crabtalk_origin.is_some();
                if !is_whole || has_plain || !self.unsigned.ends_with(text) {
                    self.unsigned.push_str(text);
                    reply.thinking(text.to_owned());
                }
                reply.replace_signature(identity.pack(signature.unwrap_or_default()));
                if is_whole {
                    self.unsigned.clear();
                    reply.close_thinking();
                } else {
                    self.detail = Some((detail.index, identity));
                }
            }
            if let Some(data) = detail.data() {
                self.detail = None;
                let data = detail.identity(Identity::default()).pack(data);
                reply.whole(Content::RedactedThinking(data));
            }
        }
    }

    fn stop_reason(&self, reason: &str) -> StopReason {
        match reason {
            "stop" if self.refused => StopReason::Refusal,
            "stop" | "eos" | "tool_calls" | "function_call" => StopReason::EndTurn,
            "length" => StopReason::MaxTokens,
            "model_length" => StopReason::ContextWindow,
            "content_filter" => StopReason::ContentFilter,
            other => StopReason::Other(other.to_owned()),
        }
    }
}
