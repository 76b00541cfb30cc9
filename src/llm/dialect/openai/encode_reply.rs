//! A neutral reply for a chat client.

use super::details::write_detail;
use super::{DONE, write_error};
use crate::chat::{Block, Content, Fault, Reply, StopReason, ToolCall, Usage};
use crate::llm::dialect::encoder::{Writer, unix_time};
use crate::llm::dialect::json::{self, Object};
use crate::llm::dialect::origin::LABEL;
use crate::llm::dialect::{names, sse};

pub struct ReplyWriter {
    id: String,
    model: String,
    created: u64,
    include_usage: bool,
    /// What every chunk starts with, up to its list of choices.
    prefix: Vec<u8>,
    open: Option<Block>,
    /// Calls and reasoning details are each numbered from zero, whatever stands between them.
    calls: usize,
    details: usize,
}

impl ReplyWriter {
    pub fn new(model: &str, include_usage: bool) -> Self {
        Self {
            id: names::mint("chatcmpl-"),
            model: model.to_owned(),
            created: unix_time(),
            include_usage,
            prefix: Vec::new(),
            open: None,
            calls: 0,
            details: 0,
        }
    }

    fn chunk(&self, out: &mut Vec<u8>, finish: Option<&str>, fill: impl FnOnce(&mut Object)) {
        out.extend_from_slice(&self.prefix);
        out.extend_from_slice(br#"[{"index":0,"delta":"#);
        fill(&mut Object::new(out));
        out.extend_from_slice(br#","finish_reason":"#);
        json::write(out, finish);
        out.extend_from_slice(b"}]}\n\n");
    }

    fn write_head(&self, root: &mut Object, object: &str) {
        root.put("id", &self.id)
            .put("object", object)
            .put("created", self.created)
            .put("model", &self.model);
    }
}

impl Writer for ReplyWriter {
    fn begin(&mut self, _: &Usage, out: &mut Vec<u8>) {
        let mut prefix = b"data: ".to_vec();
        self.write_head(&mut Object::new(&mut prefix), "chat.completion.chunk");
        prefix.pop();
        prefix.extend_from_slice(br#","choices":"#);
        self.prefix = prefix;
        self.chunk(out, None, |delta| _ = delta.put("role", "assistant").put("content", ""));
    }

    fn open(&mut self, block: Block, out: &mut Vec<u8>) {
        if let Content::ToolCall(call) = &block.content {
            self.chunk(out, None, |delta| {
                let (signature, mut calls) =
                    (block.signature.as_deref(), delta.array("tool_calls"));
                write_call(
                    calls.object().put("index", self.calls),
                    call,
                    signature,
                    Some(&self.model),
                );
            });
        }
        self.open = Some(block);
    }

    fn delta(&mut self, text: &str, out: &mut Vec<u8>) {
        match self.open.as_mut().map(|block| &mut block.content) {
            Some(Content::Thinking(so_far)) => {
                so_far.push_str(text);
                self.chunk(out, None, |delta| _ = delta.put("reasoning_content", text));
            }
            Some(Content::ToolCall(_)) => self.chunk(out, None, |delta| {
                let mut calls = delta.array("tool_calls");
                calls.object().put("index", self.calls).object("function").put("arguments", text);
            }),
            _ => self.chunk(out, None, |delta| _ = delta.put("content", text)),
        }
    }

    /// A signed block is sent once and whole, so clients get it right whether they merge or append.
    fn close(&mut self, signature: Option<String>, out: &mut Vec<u8>) {
        let Some(block) = self.open.take().map(|block| Block { signature, ..block }) else {
            return;
        };
        if needs_detail(&block) {
            self.chunk(out, None, |delta| {
                let mut details = delta.array("reasoning_details");
                write_detail(&mut details.object(), self.details, &block, Some(&self.model));
            });
            self.details += 1;
        }
        self.calls += usize::from(matches!(block.content, Content::ToolCall(_)));
    }

    fn end(&mut self, usage: &Usage, stop: &StopReason, out: &mut Vec<u8>) {
        self.chunk(out, Some(finish_reason(stop)), |_| {});
        if self.include_usage {
            sse::write(out, |root| {
                self.write_head(root, "chat.completion.chunk");
                write_usage(root.raw("choices", "[]"), usage);
            });
        }
        out.extend_from_slice(DONE);
    }

    fn fail(&mut self, fault: &Fault, out: &mut Vec<u8>) {
        sse::write(out, |root| write_error(root, fault));
    }

    fn whole(&mut self, reply: &Reply, root: &mut Object) {
        self.write_head(root, "chat.completion");
        {
            let mut choices = root.array("choices");
            let mut choice = choices.object();
            write_message(
                &mut choice.put("index", 0).object("message"),
                &reply.blocks,
                &self.model,
            );
            choice.put("logprobs", ()).put("finish_reason", finish_reason(&reply.stop));
        }
        write_usage(root, &reply.usage);
    }
}

fn write_message(message: &mut Object, blocks: &[Block], model: &str) {
    let (mut text, mut thinking, mut calls) = (String::new(), String::new(), Vec::new());
    for block in blocks {
        match &block.content {
            Content::Text(more) => text.push_str(more),
            Content::Thinking(more) => thinking.push_str(more),
            Content::ToolCall(call) => calls.push((call, block.signature.as_deref())),
            _ => {}
        }
    }
    message
        .put("role", "assistant")
        .put("content", Some(&text).filter(|text| calls.is_empty() || !text.is_empty()))
        .put("refusal", ())
        .maybe("reasoning_content", Some(&thinking).filter(|thinking| !thinking.is_empty()));
    if blocks.iter().any(needs_detail) {
        let mut details = message.array("reasoning_details");
        for (index, block) in blocks.iter().filter(|block| needs_detail(block)).enumerate() {
            write_detail(&mut details.object(), index, block, Some(model));
        }
    }
    if !calls.is_empty() {
        let mut list = message.array("tool_calls");
        for (call, signature) in calls {
            write_call(&mut list.object(), call, signature, Some(model));
        }
    }
}

fn needs_detail(block: &Block) -> bool {
    match block.content {
        Content::Thinking(_) => block.signature.is_some(),
        Content::RedactedThinking(_) => true,
        _ => false,
    }
}

pub fn write_call(
    entry: &mut Object,
    call: &ToolCall,
    signature: Option<&str>,
    origin: Option<&str>,
) {
    entry.put("id", &call.id).put("type", "function");
    entry.object("function").put("name", &call.name).put("arguments", &call.arguments);
    if let Some(signature) = signature {
        let mut extra = entry.object("extra_content");
        extra.maybe(LABEL, origin).object("google").put("thought_signature", signature);
    }
}

pub fn write_usage(root: &mut Object, usage: &Usage) {
    let mut counts = root.object("usage");
    counts
        .put("prompt_tokens", usage.prompt_tokens())
        .put("completion_tokens", usage.completion_tokens())
        .put("total_tokens", usage.total())
        .object("prompt_tokens_details")
        .put("cached_tokens", usage.cache_read)
        .put("cache_write_tokens", usage.cache_write);
    counts.object("completion_tokens_details").put("reasoning_tokens", usage.reasoning);
}

pub fn finish_reason(stop: &StopReason) -> &'static str {
    match stop {
        StopReason::ToolCalls => "tool_calls",
        StopReason::MaxTokens | StopReason::ContextWindow => "length",
        StopReason::ContentFilter | StopReason::Refusal => "content_filter",
        StopReason::EndTurn | StopReason::StopSequence(_) | StopReason::Other(_) => "stop",
    }
}
