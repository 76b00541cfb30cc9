//! A neutral request for a Responses provider, which is told to store nothing.

use super::{PHASE, unpack_reasoning};
use crate::chat::{Block, Content, MediaSource, OutputFormat, Role, ToolChoice};
use crate::config::provider::Thinking;
use crate::llm::dialect::fit::FittedRequest;
use crate::llm::dialect::history::{flagged_text, joined_text};
use crate::llm::dialect::json::{Array, Object};
use crate::llm::dialect::{Dialect, media, names};

pub fn encode_request(root: &mut Object, fitted: &FittedRequest, stream: bool) {
    let instructions = Some(joined_text(&fitted.history.system)).filter(|text| !text.is_empty());
    root.put("model", &fitted.target.model).maybe("instructions", instructions);
    let mut input = root.array("input");
    for turn in &fitted.history.turns {
        match turn.role {
            Role::Assistant => write_assistant(&mut input, &turn.blocks),
            Role::User => write_user(&mut input, "user", &turn.blocks),
            Role::System => write_user(&mut input, "developer", &turn.blocks),
        }
    }
    drop(input);
    if !fitted.tools.is_empty() {
        write_tools(root, fitted);
    }
    root.maybe("max_output_tokens", fitted.max_tokens)
        .maybe("temperature", fitted.sampling.temperature)
        .maybe("top_p", fitted.sampling.top_p)
        .maybe("stream", stream.then_some(true))
        .put("store", false);
    if fitted.target.rules.thinking != Thinking::None {
        root.put("include", ["reasoning.encrypted_content"]);
    }
    if fitted.effort().is_some() || fitted.shows_thinking() {
        root.object("reasoning")
            .maybe("effort", fitted.effort())
            .maybe("summary", fitted.shows_thinking().then_some("auto"));
    }
    match &fitted.request.output {
        OutputFormat::Text => {}
        OutputFormat::JsonObject => {
            root.object("text").object("format").put("type", "json_object");
        }
        OutputFormat::JsonSchema { name, schema, .. } => {
            let mut text = root.object("text");
            let mut format = text.object("format");
            format
                .put("type", "json_schema")
                .put("name", names::tool_name(Dialect::Responses, name))
                .put("schema", schema)
                .put("strict", fitted.strict_output);
        }
    }
}

fn write_user(input: &mut Array, role: &str, mut blocks: &[Block]) {
    while let [Block { content: Content::ToolResult(result), .. }, rest @ ..] = blocks {
        let mut item = input.object();
        item.put("type", "function_call_output").put("call_id", &result.call_id);
        if result.content.iter().all(|block| block.as_text().is_some()) {
            item.put("output", flagged_text(result));
        } else {
            write_parts(&mut item.array("output"), &result.content);
        }
        blocks = rest;
    }
    if !blocks.is_empty() {
        write_parts(
            &mut input.object().put("type", "message").put("role", role).array("content"),
            blocks,
        );
    }
}

fn write_parts(parts: &mut Array, blocks: &[Block]) {
    for block in blocks {
        match &block.content {
            Content::Text(text) => {
                parts.object().put("type", "input_text").text("text", text);
            }
            Content::Media(item) => {
                let (url, mut part) = (media::to_url(item), parts.object());
                match item.source {
                    _ if media::is_image(item) => {
                        part.put("type", "input_image").put("image_url", url).put("detail", "auto")
                    }
                    MediaSource::Url(_) => part.put("type", "input_file").put("file_url", url),
                    MediaSource::Base64(_) => part
                        .put("type", "input_file")
                        .put("filename", media::file_name(item))
                        .put("file_data", url),
                };
            }
            _ => {}
        }
    }
}

fn write_assistant(input: &mut Array, blocks: &[Block]) {
    for block in blocks {
        match (&block.content, block.signature.as_deref().and_then(unpack_reasoning)) {
            (Content::Text(text), _) => {
                let phase = block.signature.as_deref().and_then(|label| label.strip_prefix(PHASE));
                let mut item = input.object();
                item.put("type", "message").put("role", "assistant").put("content", text);
                item.maybe("phase", phase);
            }
            (Content::Thinking(text), Some((id, encrypted))) => {
                let mut item = input.object();
                item.put("type", "reasoning").put("id", id).put("encrypted_content", encrypted);
                let mut summary = item.array("summary");
                if !text.is_empty() {
                    summary.object().put("type", "summary_text").put("text", text);
                }
            }
            (Content::ToolCall(call), _) => {
                let mut item = input.object();
                item.put("type", "function_call").put("call_id", &call.id);
                item.put("name", &call.name).put("arguments", &call.arguments);
            }
            _ => {}
        }
    }
}

fn write_tools(root: &mut Object, fitted: &FittedRequest) {
    let mut tools = root.array("tools");
    for offered in &fitted.tools {
        // Here `strict` is on unless it is turned off.
        tools
            .object()
            .put("type", "function")
            .put("name", &offered.name)
            .maybe("description", offered.description())
            .put("parameters", &offered.parameters)
            .put("strict", offered.strict);
    }
    drop(tools);
    match &fitted.tool_choice {
        ToolChoice::Auto => {}
        ToolChoice::None => _ = root.put("tool_choice", "none"),
        ToolChoice::Required => _ = root.put("tool_choice", "required"),
        ToolChoice::Named(name) => {
            root.object("tool_choice").put("type", "function").put("name", name);
        }
    }
    root.maybe("parallel_tool_calls", fitted.request.parallel_tool_calls);
}
