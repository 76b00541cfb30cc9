//! A neutral reply for a Messages client.

use super::encode_request::write_block;
use super::write_error_event;
use crate::chat::{Block, Content, Fault, Reply, StopReason, Usage};
use crate::llm::dialect::encoder::Writer;
use crate::llm::dialect::json::Object;
use crate::llm::dialect::{names, sse};

pub struct ReplyWriter {
    model: String,
    index: usize,
    /// The type of the open block's deltas, and the key of their text.
    delta: (&'static str, &'static str),
}

impl ReplyWriter {
    pub fn new(model: &str) -> Self {
        Self { model: model.to_owned(), index: 0, delta: ("text_delta", "text") }
    }

    fn write_head(&self, message: &mut Object) {
        message.put("id", names::mint("msg_")).put("type", "message").put("role", "assistant");
        message.put("model", &self.model).put("container", ());
    }

    fn write_delta(&self, (kind, key): (&str, &'static str), text: &str, out: &mut Vec<u8>) {
        sse::write_named(out, "content_block_delta", |event| {
            event.put("index", self.index).object("delta").put("type", kind).put(key, text);
        });
    }
}

impl Writer for ReplyWriter {
    fn begin(&mut self, usage: &Usage, out: &mut Vec<u8>) {
        sse::write_named(out, "message_start", |event| {
            let mut message = event.object("message");
            self.write_head(&mut message);
            message.raw("content", "[]").put("stop_reason", ()).put("stop_sequence", ());
            message.put("stop_details", ());
            write_usage(&mut message, usage);
        });
    }

    fn open(&mut self, block: Block, out: &mut Vec<u8>) {
        self.delta = match block.content {
            Content::Thinking(_) => ("thinking_delta", "thinking"),
            Content::ToolCall(_) => ("input_json_delta", "partial_json"),
            _ => ("text_delta", "text"),
        };
        sse::write_named(out, "content_block_start", |event| {
            write_reply_block(&mut event.put("index", self.index).object("content_block"), &block);
        });
    }

    fn delta(&mut self, text: &str, out: &mut Vec<u8>) {
        self.write_delta(self.delta, text, out);
    }

    fn close(&mut self, signature: Option<String>, out: &mut Vec<u8>) {
        if let Some(signature) = signature {
            self.write_delta(("signature_delta", "signature"), &signature, out);
        }
        sse::write_named(out, "content_block_stop", |event| _ = event.put("index", self.index));
        self.index += 1;
    }

    fn end(&mut self, usage: &Usage, stop: &StopReason, out: &mut Vec<u8>) {
        sse::write_named(out, "message_delta", |event| {
            write_stop(&mut event.object("delta"), stop);
            write_usage(event, usage);
        });
        sse::write_named(out, "message_stop", |_| {});
    }

    fn fail(&mut self, fault: &Fault, out: &mut Vec<u8>) {
        write_error_event(out, fault);
    }

    fn whole(&mut self, reply: &Reply, root: &mut Object) {
        self.write_head(root);
        let mut content = root.array("content");
        reply.blocks.iter().for_each(|block| write_reply_block(&mut content.object(), block));
        drop(content);
        write_stop(root, &reply.stop);
        write_usage(root, &reply.usage);
    }
}

/// With the members that a reply always has, and that a request leaves out.
fn write_reply_block(entry: &mut Object, block: &Block) {
    write_block(entry, block);
    match block.content {
        Content::Text(_) => _ = entry.put("citations", ()),
        Content::ToolCall(_) => _ = entry.object("caller").put("type", "direct"),
        _ => {}
    }
}

fn write_stop(message: &mut Object, stop: &StopReason) {
    let (reason, sequence) = match stop {
        StopReason::ToolCalls => ("tool_use", None),
        StopReason::MaxTokens => ("max_tokens", None),
        StopReason::StopSequence(sequence) => ("stop_sequence", sequence.as_ref()),
        StopReason::ContentFilter | StopReason::Refusal => ("refusal", None),
        StopReason::ContextWindow => ("model_context_window_exceeded", None),
        StopReason::Other(own)
            if matches!(own.as_str(), "pause_turn" | "schema_enforcement_failed") =>
        {
            (own.as_str(), None)
        }
        StopReason::EndTurn | StopReason::Other(_) => ("end_turn", None),
    };
    message.put("stop_reason", reason).put("stop_sequence", sequence).put("stop_details", ());
}

fn write_usage(message: &mut Object, usage: &Usage) {
    let mut counts = message.object("usage");
    counts
        .put("input_tokens", usage.input)
        .put("cache_creation_input_tokens", usage.cache_write)
        .put("cache_read_input_tokens", usage.cache_read)
        .put("output_tokens", usage.completion_tokens());
    for unknown in ["cache_creation", "inference_geo", "server_tool_use", "service_tier"] {
        counts.put(unknown, ());
    }
    match usage.reasoning {
        0 => _ = counts.put("output_tokens_details", ()),
        tokens => _ = counts.object("output_tokens_details").put("thinking_tokens", tokens),
    }
}
