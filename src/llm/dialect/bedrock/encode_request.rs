//! A neutral request for Converse, where every block is an object with one key.

use std::collections::HashSet;

use crate::chat::{
    Block, CacheMark, Content, Media, MediaSource, OutputFormat, Reasoning, Role, ToolChoice,
    ToolResult,
};
use crate::llm::dialect::anthropic::{BINDING_BETA, write_thinking};
use crate::llm::dialect::fit::FittedRequest;
use crate::llm::dialect::history::flagged_text;
use crate::llm::dialect::json::{Array, Object};
use crate::llm::dialect::{media, schema};

pub fn encode_request(root: &mut Object, fitted: &FittedRequest) {
    write_prompt(root, fitted);
    root.object("inferenceConfig")
        .maybe("maxTokens", fitted.max_tokens)
        .maybe("temperature", fitted.sampling.temperature)
        .maybe("topP", fitted.sampling.top_p)
        .maybe("stopSequences", Some(&fitted.stop).filter(|stops| !stops.is_empty()));
    let top_k = fitted.sampling.top_k;
    if fitted.reasoning.is_some() || top_k.is_some() {
        let mut extra = root.object("additionalModelRequestFields");
        if let Some(effort) = write_thinking(extra.maybe("top_k", top_k), fitted) {
            extra.object("output_config").put("effort", effort);
        }
        if fitted.target.rules.binds_thinking && fitted.reasoning != Some(Reasoning::Off) {
            extra.put("anthropic_beta", [BINDING_BETA]);
        }
    }
    if let OutputFormat::JsonSchema { name, schema, .. } = &fitted.request.output {
        root.object("outputConfig")
            .object("textFormat")
            .put("type", "json_schema")
            .object("structure")
            .object("jsonSchema")
            .put("name", name)
            .put("schema", schema::for_claude(schema.clone()).to_string());
    }
}

pub fn encode_count(root: &mut Object, fitted: &FittedRequest) {
    write_prompt(&mut root.object("input").object("converse"), fitted);
}

fn write_prompt(root: &mut Object, fitted: &FittedRequest) {
    let mut writer =
        BlockWriter { result_status: fitted.target.rules.result_status, documents: HashSet::new() };
    if !fitted.history.system.is_empty() {
        writer.write_all(&mut root.array("system"), &fitted.history.system);
    }
    let mut messages = root.array("messages");
    for turn in &fitted.history.turns {
        let role = if turn.role == Role::Assistant { "assistant" } else { "user" };
        let mut message = messages.object();
        let mut content = message.put("role", role).array("content");
        // A document must have text beside it.
        let is_document =
            |b: &Block| matches!(&b.content, Content::Media(item) if !media::is_image(item));
        writer.write_all(&mut content, &turn.blocks);
        if turn.blocks.iter().any(is_document) && turn.blocks.iter().all(|b| b.as_text().is_none())
        {
            content.object().put("text", "(See the document.)");
        }
    }
    drop(messages);
    if !fitted.tools.is_empty() {
        write_tools(&mut root.object("toolConfig"), fitted);
    }
}

struct BlockWriter {
    result_status: bool,
    /// The names of the documents so far, which must all differ.
    documents: HashSet<String>,
}

impl BlockWriter {
    fn write_all(&mut self, list: &mut Array, blocks: &[Block]) {
        for block in blocks {
            self.write(&mut list.object(), block);
            write_cache_point(list, block.cache.filter(|_| !block.is_reasoning()));
        }
    }

    fn write(&mut self, entry: &mut Object, block: &Block) {
        match &block.content {
            Content::Text(text) => _ = entry.text("text", text),
            Content::Thinking(text) => {
                let mut reasoning = entry.object("reasoningContent");
                reasoning
                    .object("reasoningText")
                    .put("text", text)
                    .put("signature", &block.signature);
            }
            Content::RedactedThinking(data) => {
                entry.object("reasoningContent").put("redactedContent", data);
            }
            Content::ToolCall(call) => {
                let mut tool_use = entry.object("toolUse");
                tool_use
                    .put("toolUseId", &call.id)
                    .put("name", &call.name)
                    .raw("input", &call.arguments);
            }
            Content::ToolResult(result) => {
                self.write_result(&mut entry.object("toolResult"), result)
            }
            Content::Media(item) => self.write_media(entry, item),
            Content::Opaque(_) => {}
        }
    }

    fn write_result(&mut self, entry: &mut Object, result: &ToolResult) {
        entry.put("toolUseId", &result.call_id);
        entry.maybe("status", (result.is_error && self.result_status).then_some("error"));
        let mut content = entry.array("content");
        if result.content.is_empty() {
            content.object().put("text", "(no output)");
        } else if result.is_error && !self.result_status {
            content.object().put("text", flagged_text(result));
        } else {
            self.write_all(&mut content, &result.content);
        }
    }

    fn write_media(&mut self, entry: &mut Object, item: &Media) {
        let name = (!media::is_image(item)).then(|| self.document_name(item));
        let mut body = entry.object(if name.is_some() { "document" } else { "image" });
        let mut source =
            body.put("format", media::extension(item)).maybe("name", name).object("source");
        match &item.source {
            MediaSource::Base64(data) => _ = source.put("bytes", data),
            MediaSource::Url(uri) => {
                source.object("s3Location").put("uri", uri);
            }
        }
    }

    fn document_name(&mut self, item: &Media) -> String {
        let given = item.name.as_deref().unwrap_or_default();
        let words = given.split(|c: char| !c.is_ascii_alphanumeric() && !"-()[]".contains(c));
        let mut name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        name.truncate(150);
        if name.is_empty() || name.ends_with(' ') {
            name.push_str("document");
        }
        while !self.documents.insert(name.clone()) {
            name = format!("{name} ({})", self.documents.len() + 1);
        }
        name
    }
}

fn write_cache_point(list: &mut Array, mark: Option<CacheMark>) {
    if let Some(mark) = mark {
        let ttl = (mark == CacheMark::OneHour).then_some("1h");
        list.object().object("cachePoint").put("type", "default").maybe("ttl", ttl);
    }
}

fn write_tools(config: &mut Object, fitted: &FittedRequest) {
    let mut tools = config.array("tools");
    for offered in &fitted.tools {
        tools
            .object()
            .object("toolSpec")
            .put("name", &offered.name)
            .maybe("description", offered.description())
            .maybe("strict", offered.strict.then_some(true))
            .object("inputSchema")
            .put("json", &offered.parameters);
        write_cache_point(&mut tools, offered.cache);
    }
    drop(tools);
    match &fitted.tool_choice {
        ToolChoice::Auto | ToolChoice::None => {}
        ToolChoice::Required => {
            config.object("toolChoice").object("any");
        }
        ToolChoice::Named(name) => {
            config.object("toolChoice").object("tool").put("name", name);
        }
    }
}
