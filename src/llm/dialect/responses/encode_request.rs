//! A neutral request for a Responses provider, which is told to store nothing.

use super::unpack_reasoning;
use crate::chat::{Block, Content, MediaSource, OutputFormat, Role, ToolChoice};
use crate::config::provider::Thinking;
use crate::llm::dialect::history::{flagged_text, joined_text};
use crate::llm::dialect::json::{Array, Object};
use crate::llm::dialect::plan::Plan;
use crate::llm::dialect::{media, schema};

pub fn encode_request(root: &mut Object, plan: &Plan, stream: bool) {
    let instructions = Some(joined_text(&plan.history.system)).filter(|text| !text.is_empty());
    root.put("model", &plan.target.model).maybe("instructions", instructions);
    let mut input = root.array("input");
    for turn in &plan.history.turns {
        match turn.role {
            Role::Assistant => write_assistant(&mut input, &turn.blocks),
            Role::User => write_user(&mut input, "user", &turn.blocks),
            Role::System => write_user(&mut input, "developer", &turn.blocks),
        }
    }
    drop(input);
    if !plan.tools.is_empty() {
        write_tools(root, plan);
    }
    root.maybe("max_output_tokens", plan.max_tokens)
        .maybe("temperature", plan.sampling.temperature)
        .maybe("top_p", plan.sampling.top_p)
        .maybe("stream", stream.then_some(true))
        .put("store", false);
    if plan.target.rules.thinking != Thinking::None {
        root.put("include", ["reasoning.encrypted_content"]);
    }
    if let Some(effort) = plan.effort() {
        root.object("reasoning")
            .put("effort", effort)
            .maybe("summary", (effort != "none").then_some("auto"));
    }
    match &plan.request.output {
        OutputFormat::Text => {}
        OutputFormat::JsonObject => {
            root.object("text").object("format").put("type", "json_object");
        }
        OutputFormat::JsonSchema { name, schema, strict } => {
            let mut text = root.object("text");
            let mut format = text.object("format");
            format
                .put("type", "json_schema")
                .put("name", name)
                .put("schema", schema)
                .put("strict", strict);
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
                parts.object().put("type", "input_text").put("text", text);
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
                input.object().put("type", "message").put("role", "assistant").put("content", text);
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

fn write_tools(root: &mut Object, plan: &Plan) {
    let mut tools = root.array("tools");
    for offered in &plan.tools {
        // Here `strict` is on unless it is turned off.
        tools
            .object()
            .put("type", "function")
            .put("name", &offered.name)
            .maybe("description", offered.description())
            .put("parameters", schema::parameters(&offered.tool.parameters))
            .put("strict", offered.tool.strict);
    }
    drop(tools);
    match &plan.tool_choice {
        ToolChoice::Auto => {}
        ToolChoice::None => _ = root.put("tool_choice", "none"),
        ToolChoice::Required => _ = root.put("tool_choice", "required"),
        ToolChoice::Named(name) => {
            root.object("tool_choice").put("type", "function").put("name", name);
        }
    }
    root.maybe("parallel_tool_calls", plan.request.parallel_tool_calls);
}
