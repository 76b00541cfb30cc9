//! A neutral request for a chat provider.

use super::details::write_detail;
use super::encode_reply::write_call;
use crate::chat::{Block, Content, Media, MediaSource, OutputFormat, Role, ToolChoice};
use crate::config::provider::{ReasoningField, TokenCap};
use crate::llm::dialect::anthropic::write_cache;
use crate::llm::dialect::fit::FittedRequest;
use crate::llm::dialect::history::{flagged_text, joined_text};
use crate::llm::dialect::json::{Array, Object};
use crate::llm::dialect::{Dialect, media, names};

/// Stands between results and a prompt, for a provider that wants a reply there.
const AFTER_RESULTS: &str = "I have the results.";

pub fn encode_request(root: &mut Object, fitted: &FittedRequest, stream: bool) {
    let (rules, sampling) = (&fitted.target.rules, &fitted.sampling);
    root.put("model", &fitted.target.model);
    write_messages(&mut root.array("messages"), fitted);
    if !fitted.tools.is_empty() {
        write_tools(root, fitted);
    }
    let cap = match rules.token_cap {
        TokenCap::MaxCompletionTokens => "max_completion_tokens",
        TokenCap::MaxTokens | TokenCap::Either => "max_tokens",
    };
    root.maybe(cap, fitted.max_tokens)
        .maybe("temperature", sampling.temperature)
        .maybe("top_p", sampling.top_p)
        .maybe("top_k", sampling.top_k)
        .maybe("min_p", sampling.min_p)
        .maybe("frequency_penalty", sampling.frequency_penalty)
        .maybe("presence_penalty", sampling.presence_penalty)
        .maybe("seed", sampling.seed)
        .maybe("stop", Some(&fitted.stop).filter(|stop| !stop.is_empty()))
        .maybe("reasoning_effort", fitted.effort());
    match &fitted.request.output {
        OutputFormat::Text => {}
        OutputFormat::JsonObject => {
            root.object("response_format").put("type", "json_object");
        }
        OutputFormat::JsonSchema { name, schema, .. } => {
            let mut format = root.object("response_format");
            format.put("type", "json_schema");
            format
                .object("json_schema")
                .put("name", names::tool_name(Dialect::Chat, name))
                .put("schema", schema)
                .put("strict", fitted.strict_output);
        }
    }
    if stream {
        root.put("stream", true);
        if rules.stream_usage {
            root.object("stream_options").put("include_usage", true);
        }
    }
}

fn write_messages(messages: &mut Array, fitted: &FittedRequest) {
    if !fitted.history.system.is_empty() {
        write_content(messages.object().put("role", "system"), &fitted.history.system);
    }
    for turn in &fitted.history.turns {
        if turn.role == Role::Assistant {
            write_assistant(&mut messages.object(), &turn.blocks, fitted);
            continue;
        }
        let mut rest = turn.blocks.as_slice();
        while let [Block { content: Content::ToolResult(result), cache, .. }, tail @ ..] = rest {
            let text = Block { cache: *cache, ..Block::text(flagged_text(result)) };
            write_content(
                messages.object().put("role", "tool").put("tool_call_id", &result.call_id),
                &[text],
            );
            rest = tail;
        }
        if !rest.is_empty() {
            if rest.len() < turn.blocks.len() && !fitted.target.rules.user_after_tool {
                messages.object().put("role", "assistant").put("content", AFTER_RESULTS);
            }
            let role = if turn.role == Role::System { "system" } else { "user" };
            write_content(messages.object().put("role", role), rest);
        }
    }
}

/// A plain string wherever it says the same, since some servers take nothing else.
fn write_content(message: &mut Object, blocks: &[Block]) {
    if blocks.iter().all(|block| block.as_text().is_some() && block.cache.is_none()) {
        message.text("content", &joined_text(blocks));
        return;
    }
    let mut parts = message.array("content");
    for block in blocks {
        match &block.content {
            Content::Text(text) => {
                write_cache(parts.object().put("type", "text").text("text", text), block.cache)
            }
            Content::Media(item) => write_media(&mut parts.object(), item),
            _ => {}
        }
    }
}

fn write_media(part: &mut Object, item: &Media) {
    match &item.source {
        MediaSource::Base64(data) if media::is_audio(item) => {
            part.put("type", "input_audio");
            part.object("input_audio").put("data", data).put("format", media::extension(item));
        }
        _ if media::is_image(item) => {
            part.put("type", "image_url").object("image_url").put("url", media::to_url(item));
        }
        _ => {
            part.put("type", "file");
            part.object("file")
                .put("filename", media::file_name(item))
                .put("file_data", media::to_url(item));
        }
    }
}

fn write_assistant(message: &mut Object, blocks: &[Block], fitted: &FittedRequest) {
    let calls = blocks.iter().any(|block| matches!(block.content, Content::ToolCall(_)));
    let text = joined_text(blocks);
    message
        .put("role", "assistant")
        .put("content", Some(&text).filter(|text| !(calls && text.is_empty())));
    let thinking = || {
        let texts = blocks.iter().filter_map(|block| match &block.content {
            Content::Thinking(text) => Some(text.as_str()),
            _ => None,
        });
        texts.collect::<String>()
    };
    match fitted.target.rules.reasoning_field {
        ReasoningField::None => {}
        // DeepSeek refuses a turn without the field, though it may be empty.
        ReasoningField::ReasoningContent => _ = message.put("reasoning_content", thinking()),
        ReasoningField::Reasoning => {
            message.maybe("reasoning", Some(thinking()).filter(|text| !text.is_empty()));
        }
        ReasoningField::ReasoningDetails => {
            let mut signed =
                blocks.iter().filter(|block| block.is_reasoning()).enumerate().peekable();
            if signed.peek().is_some() {
                let mut details = message.array("reasoning_details");
                signed.for_each(|(index, block)| {
                    write_detail(&mut details.object(), index, block, None)
                });
            }
        }
    }
    if calls {
        let mut list = message.array("tool_calls");
        for block in blocks {
            if let Content::ToolCall(call) = &block.content {
                write_call(&mut list.object(), call, block.signature.as_deref(), None);
            }
        }
    }
}

fn write_tools(root: &mut Object, fitted: &FittedRequest) {
    let mut tools = root.array("tools");
    for offered in &fitted.tools {
        let mut entry = tools.object();
        entry
            .put("type", "function")
            .object("function")
            .put("name", &offered.name)
            .maybe("description", offered.description())
            .put("parameters", &offered.parameters)
            .maybe("strict", offered.strict.then_some(true));
        write_cache(&mut entry, offered.cache);
    }
    drop(tools);
    match &fitted.tool_choice {
        ToolChoice::Auto => {}
        ToolChoice::None => _ = root.put("tool_choice", "none"),
        ToolChoice::Required => _ = root.put("tool_choice", "required"),
        ToolChoice::Named(name) => {
            root.object("tool_choice").put("type", "function").object("function").put("name", name);
        }
    }
    root.maybe(
        "parallel_tool_calls",
        fitted.request.parallel_tool_calls.filter(|parallel| !parallel),
    );
}
