//! A neutral reply for a Gemini client. A stream is a run of partial replies.

use serde_json::{Value, json};

use super::decode_request::wants_thoughts;
use super::envelope::{Envelope, Reasoning};
use super::{write_error, write_error_event};
use crate::chat::{Block, Content, Fault, Reply, StopReason, ToolCall, Usage};
use crate::llm::dialect::encoder::Writer;
use crate::llm::dialect::json::{self, Array, Object};
use crate::llm::dialect::{Delivery, JsonBody, error, names, sse};

pub struct ReplyWriter {
    id: String,
    model: String,
    delivery: Delivery,
    shows_thoughts: bool,
    has_written: bool,
    has_called: bool,
    open: Option<Block>,
    /// Since the last call.
    reasoning: Vec<Reasoning>,
}

enum Part<'a> {
    Text(&'a str),
    Thought(&'a str),
    Call(&'a ToolCall, Option<String>),
}

impl ReplyWriter {
    pub fn new(model: &str, delivery: Delivery, request: &JsonBody) -> Result<Self, Fault> {
        Ok(Self {
            id: names::mint(""),
            model: model.to_owned(),
            delivery,
            shows_thoughts: wants_thoughts(request)?,
            has_written: false,
            has_called: false,
            open: None,
            reasoning: Vec::new(),
        })
    }

    /// Takes note of a whole block, and gives its part if it has one.
    fn part<'a>(&mut self, block: &'a Block) -> Option<Part<'a>> {
        let signature = block.signature.clone();
        match &block.content {
            Content::Text(text) => Some(Part::Text(text)),
            Content::Thinking(text) => {
                self.reasoning.push(Reasoning::Text(text.clone(), signature));
                (self.shows_thoughts && !text.is_empty()).then_some(Part::Thought(text))
            }
            Content::RedactedThinking(data) => {
                self.reasoning.push(Reasoning::Redacted(data.clone()));
                None
            }
            Content::ToolCall(call) => {
                // The first is always signed, which keeps the history from being forwarded as it is.
                let is_first = !std::mem::replace(&mut self.has_called, true);
                let reasoning = std::mem::take(&mut self.reasoning);
                let is_signed = is_first || signature.is_some() || !reasoning.is_empty();
                let envelope = Envelope { model: self.model.clone(), reasoning, signature };
                Some(Part::Call(call, is_signed.then(|| envelope.seal())))
            }
            _ => None,
        }
    }

    fn chunk(&mut self, part: Part, ending: Option<(&Usage, &StopReason)>, out: &mut Vec<u8>) {
        if self.delivery == Delivery::Array {
            self.separate(out);
            self.write(&mut Object::new(out), &[part], ending);
        } else {
            sse::write(out, |root| self.write(root, &[part], ending));
        }
    }

    fn separate(&mut self, out: &mut Vec<u8>) {
        let is_later = std::mem::replace(&mut self.has_written, true);
        out.extend_from_slice(if is_later { b"\n,\r\n" } else { b"[" });
    }

    fn write(&self, root: &mut Object, parts: &[Part], ending: Option<(&Usage, &StopReason)>) {
        {
            let mut candidates = root.array("candidates");
            let mut candidate = candidates.object();
            write_parts(
                &mut candidate.object("content").put("role", "model").array("parts"),
                parts,
            );
            candidate.maybe("finishReason", ending.map(|(_, stop)| finish_reason(stop)));
            candidate.put("index", 0);
        }
        if let Some((usage, _)) = ending {
            let if_any = |count: u64| (count > 0).then_some(count);
            root.object("usageMetadata")
                .put("promptTokenCount", usage.prompt_tokens())
                .maybe("cachedContentTokenCount", if_any(usage.cache_read))
                .put("candidatesTokenCount", usage.output)
                .maybe("thoughtsTokenCount", if_any(usage.reasoning))
                .put("totalTokenCount", usage.total());
        }
        root.put("modelVersion", &self.model).put("responseId", &self.id);
    }
}

impl Writer for ReplyWriter {
    fn begin(&mut self, _: &Usage, _: &mut Vec<u8>) {}

    fn open(&mut self, block: Block, _: &mut Vec<u8>) {
        self.open = Some(block);
    }

    fn delta(&mut self, text: &str, out: &mut Vec<u8>) {
        match self.open.as_mut().map(|block| &mut block.content) {
            Some(Content::ToolCall(call)) => call.arguments.push_str(text),
            Some(Content::Thinking(so_far)) => {
                so_far.push_str(text);
                if self.shows_thoughts {
                    self.chunk(Part::Thought(text), None, out);
                }
            }
            _ => self.chunk(Part::Text(text), None, out),
        }
    }

    /// A call is sent once it is whole.
    fn close(&mut self, signature: Option<String>, out: &mut Vec<u8>) {
        let Some(mut block) = self.open.take() else { return };
        block.signature = signature.or(block.signature);
        if let Some(call @ Part::Call(..)) = self.part(&block) {
            self.chunk(call, None, out);
        }
    }

    /// With an empty text, since SDKs leave a reply out of their history if a chunk has no parts.
    fn end(&mut self, usage: &Usage, stop: &StopReason, out: &mut Vec<u8>) {
        self.chunk(Part::Text(""), Some((usage, stop)), out);
        if self.delivery == Delivery::Array {
            out.extend_from_slice(b"\n]");
        }
    }

    fn fail(&mut self, fault: &Fault, out: &mut Vec<u8>) {
        if self.delivery != Delivery::Array {
            return write_error_event(out, fault);
        }
        self.separate(out);
        write_error(&mut Object::new(out), error::status(fault), fault);
        out.extend_from_slice(b"\n]");
    }

    fn whole(&mut self, reply: &Reply, root: &mut Object) {
        let parts: Vec<_> = reply.blocks.iter().filter_map(|block| self.part(block)).collect();
        self.write(root, &parts, Some((&reply.usage, &reply.stop)));
    }
}

fn write_parts(list: &mut Array, parts: &[Part]) {
    for part in parts {
        let mut entry = list.object();
        match part {
            Part::Text(text) => _ = entry.put("text", text),
            Part::Thought(text) => _ = entry.put("text", text).put("thought", true),
            Part::Call(call, signature) => {
                // Read and written again, since a line break in them would end the event.
                let args: Value = serde_json::from_str(&json::arguments_object(&call.arguments))
                    .unwrap_or_else(|_| json!({}));
                let mut function = entry.object("functionCall");
                function.put("id", &call.id).put("name", &call.name).put("args", args);
                drop(function);
                entry.maybe("thoughtSignature", signature.as_ref());
            }
        }
    }
}

fn finish_reason(stop: &StopReason) -> &'static str {
    match stop {
        StopReason::EndTurn | StopReason::ToolCalls | StopReason::StopSequence(_) => "STOP",
        StopReason::MaxTokens | StopReason::ContextWindow => "MAX_TOKENS",
        StopReason::ContentFilter | StopReason::Refusal => "SAFETY",
        StopReason::Other(_) => "OTHER",
    }
}
