//! A neutral request for a Messages provider.

use super::binding::{BINDING, drop_stale_blocks};
use crate::chat::{
    Block, CacheMark, Content, Media, MediaSource, OutputFormat, Reasoning, Role, ToolChoice,
};
use crate::llm::dialect::fit::FittedRequest;
use crate::llm::dialect::json::{self, Array, Object};
use crate::llm::dialect::{media, schema};

pub fn encode_request(root: &mut Object, fitted: &FittedRequest, stream: bool) {
    root.put("model", &fitted.target.model).maybe("max_tokens", fitted.max_tokens);
    if !fitted.history.system.is_empty() {
        write_blocks(&mut root.array("system"), &fitted.history.system);
    }
    let mut messages = root.array("messages");
    for turn in &fitted.history.turns {
        let role = if turn.role == Role::Assistant { "assistant" } else { "user" };
        write_blocks(&mut messages.object().put("role", role).array("content"), &turn.blocks);
    }
    drop(messages);
    if !fitted.tools.is_empty() {
        write_tools(root, fitted);
    }
    root.maybe("temperature", fitted.sampling.temperature)
        .maybe("top_p", fitted.sampling.top_p)
        .maybe("top_k", fitted.sampling.top_k)
        .maybe("stop_sequences", Some(&fitted.stop).filter(|stop| !stop.is_empty()))
        .maybe("stream", stream.then_some(true));
    let effort = write_thinking(root, fitted);
    let schema = match &fitted.request.output {
        OutputFormat::JsonSchema { schema, .. } => Some(schema::for_claude(schema.clone())),
        _ => None,
    };
    if effort.is_some() || schema.is_some() {
        let mut config = root.object("output_config");
        config.maybe("effort", effort);
        if let Some(schema) = schema {
            config.object("format").put("type", "json_schema").put("schema", schema);
        }
    }
}

/// Writes `thinking`, and returns the effort that belongs beside it in `output_config`.
pub fn write_thinking<'a>(root: &mut Object, fitted: &FittedRequest<'a>) -> Option<&'a str> {
    let reasoning = fitted.reasoning?;
    let (rules, mut thinking) = (&fitted.target.rules, root.object("thinking"));
    match reasoning {
        Reasoning::Off if rules.thinks_between_tools => _ = thinking.put("type", "between_tools"),
        Reasoning::Off => _ = thinking.put("type", "disabled"),
        Reasoning::Budget(tokens) => {
            thinking.put("type", "enabled").put("budget_tokens", tokens);
        }
        Reasoning::Adaptive | Reasoning::Effort(_) => {
            thinking.put("type", "adaptive");
            thinking.maybe("display", fitted.shows_thinking().then_some("summarized"));
            thinking.maybe(BINDING, rules.binds_thinking.then(drop_stale_blocks));
        }
    }
    fitted.effort().filter(|_| reasoning != Reasoning::Off)
}

fn write_blocks(list: &mut Array, blocks: &[Block]) {
    for block in blocks {
        if let Content::Opaque(opaque) = &block.content {
            list.push(&opaque.value);
            continue;
        }
        let mut entry = list.object();
        write_block(&mut entry, block);
        write_cache(&mut entry, block.cache.filter(|_| !block.is_reasoning()));
    }
}

/// A block has the same shape in a request and in a reply.
pub fn write_block(entry: &mut Object, block: &Block) {
    match &block.content {
        Content::Text(text) => _ = entry.put("type", "text").text("text", text),
        Content::Thinking(text) => {
            let signature = block.signature.as_deref().unwrap_or_default();
            entry.put("type", "thinking").put("thinking", text).put("signature", signature);
        }
        Content::RedactedThinking(data) => {
            _ = entry.put("type", "redacted_thinking").put("data", data)
        }
        Content::ToolCall(call) => {
            entry.put("type", "tool_use").put("id", &call.id).put("name", &call.name);
            entry.raw("input", &*json::arguments_object(&call.arguments));
        }
        Content::ToolResult(result) => {
            entry.put("type", "tool_result").put("tool_use_id", &result.call_id);
            entry.maybe("is_error", result.is_error.then_some(true));
            match result.content.as_slice() {
                [] if result.is_error => _ = entry.put("content", "Error"),
                [] => {}
                content => write_blocks(&mut entry.array("content"), content),
            }
        }
        Content::Media(item) => write_media(entry, item),
        Content::Opaque(_) => {}
    }
}

fn write_media(entry: &mut Object, item: &Media) {
    if media::is_image(item) {
        entry.put("type", "image");
    } else {
        entry.put("type", "document").maybe("title", item.name.as_ref());
    }
    let mut source = entry.object("source");
    match &item.source {
        MediaSource::Base64(data) => {
            source.put("type", "base64").put("media_type", &item.mime).put("data", data)
        }
        MediaSource::Url(url) => source.put("type", "url").put("url", url),
    };
}

pub fn write_cache(entry: &mut Object, mark: Option<CacheMark>) {
    if let Some(mark) = mark {
        let ttl = (mark == CacheMark::OneHour).then_some("1h");
        entry.object("cache_control").put("type", "ephemeral").maybe("ttl", ttl);
    }
}

fn write_tools(root: &mut Object, fitted: &FittedRequest) {
    let mut tools = root.array("tools");
    for offered in &fitted.tools {
        let mut entry = tools.object();
        entry.put("name", &offered.name).maybe("description", offered.description());
        entry.put("input_schema", &offered.parameters);
        entry.maybe("strict", offered.strict.then_some(true));
        write_cache(&mut entry, offered.cache);
    }
    drop(tools);
    let serial =
        fitted.request.parallel_tool_calls == Some(false) && fitted.tool_choice != ToolChoice::None;
    let (kind, name) = match &fitted.tool_choice {
        ToolChoice::Auto if !serial => return,
        ToolChoice::Auto => ("auto", None),
        ToolChoice::None => ("none", None),
        ToolChoice::Required => ("any", None),
        ToolChoice::Named(name) => ("tool", Some(name)),
    };
    let mut choice = root.object("tool_choice");
    choice
        .put("type", kind)
        .maybe("name", name)
        .maybe("disable_parallel_tool_use", serial.then_some(true));
}
