//! A neutral request for Gemini.

use crate::chat::{
    Block, Content, Effort, Media, MediaSource, Message, OutputFormat, Reasoning, Role, ToolChoice,
    ToolResult,
};
use crate::config::provider::Thinking;
use crate::llm::dialect::effort::budget_of;
use crate::llm::dialect::fit::FittedRequest;
use crate::llm::dialect::json::{Array, Object};
use crate::llm::dialect::names;

/// Stands in for the signature of a call that Gemini did not make.
const UNSIGNED: &str = "skip_thought_signature_validator";
/// The least that every model with a budget takes.
const MIN_BUDGET: u32 = 512;

pub fn encode_request(root: &mut Object, fitted: &FittedRequest) {
    write_prompt(root, fitted);
    write_config(&mut root.object("generationConfig"), fitted);
}

pub fn encode_count(root: &mut Object, fitted: &FittedRequest) {
    let model = format!("models/{}", fitted.target.model.trim_start_matches("models/"));
    write_prompt(root.object("generateContentRequest").put("model", model), fitted);
}

fn write_prompt(root: &mut Object, fitted: &FittedRequest) {
    if !fitted.history.system.is_empty() {
        write_parts(
            &mut root.object("systemInstruction").array("parts"),
            &fitted.history.system,
            false,
        );
    }
    let mut contents = root.array("contents");
    let mut previous = None;
    for turn in &fitted.history.turns {
        // A turn of results may hold nothing else.
        let (results, rest) = turn.blocks.split_at(turn.tool_results().count());
        if let Some(calls) = previous.replace(turn).filter(|_| !results.is_empty()) {
            write_results(&mut contents.object().put("role", "user").array("parts"), calls, turn);
        }
        if !rest.is_empty() {
            let role = if turn.role == Role::Assistant { "model" } else { "user" };
            let signed_calls = fitted.target.rules.signed_calls;
            write_parts(
                &mut contents.object().put("role", role).array("parts"),
                rest,
                signed_calls,
            );
        }
    }
    drop(contents);
    if !fitted.tools.is_empty() {
        write_tools(root, fitted);
    }
}

/// With `needs_signature`, the first call gets one; of parallel calls only the first has any.
fn write_parts(parts: &mut Array, blocks: &[Block], mut needs_signature: bool) {
    for block in blocks {
        let (mut part, mut signature) = (parts.object(), block.signature.as_deref());
        match &block.content {
            Content::Text(text) => _ = part.text("text", text),
            Content::Thinking(text) => _ = part.put("text", text).put("thought", true),
            Content::Media(item) => write_media(&mut part, item),
            Content::ToolCall(call) => {
                let mut function = part.object("functionCall");
                function
                    .maybe("id", own_id(&call.id))
                    .put("name", &call.name)
                    .raw("args", &call.arguments);
                signature = signature.or(std::mem::take(&mut needs_signature).then_some(UNSIGNED));
            }
            _ => {}
        }
        part.maybe("thoughtSignature", signature);
    }
}

fn write_results(parts: &mut Array, calls: &Message, results: &Message) {
    for (call, result) in calls.tool_calls().zip(results.tool_results()) {
        let mut part = parts.object();
        let mut response = part.object("functionResponse");
        response.maybe("id", own_id(&call.id)).put("name", &call.name);
        response
            .object("response")
            .put(if result.is_error { "error" } else { "output" }, result.text());
        write_attachments(&mut response, result);
    }
}

fn write_attachments(response: &mut Object, result: &ToolResult) {
    if result.content.iter().any(|block| block.as_text().is_none()) {
        let mut parts = response.array("parts");
        for block in &result.content {
            if let Content::Media(item) = &block.content {
                write_media(&mut parts.object(), item);
            }
        }
    }
}

fn own_id(id: &str) -> Option<&str> {
    (!names::is_minted(id)).then_some(id)
}

fn write_media(part: &mut Object, item: &Media) {
    let (kind, key, value) = match &item.source {
        MediaSource::Base64(data) => ("inlineData", "data", data),
        MediaSource::Url(url) => ("fileData", "fileUri", url),
    };
    part.object(kind).put("mimeType", &item.mime).put(key, value);
}

fn write_tools(root: &mut Object, fitted: &FittedRequest) {
    {
        let mut tools = root.array("tools");
        let mut tool = tools.object();
        let mut declarations = tool.array("functionDeclarations");
        for offered in &fitted.tools {
            // `parameters` takes only a subset of JSON Schema, and refuses the rest.
            declarations
                .object()
                .put("name", &offered.name)
                .maybe("description", offered.description())
                .put("parametersJsonSchema", &offered.parameters);
        }
    }
    let (mode, name) = match &fitted.tool_choice {
        ToolChoice::Auto => return,
        ToolChoice::None => ("NONE", None),
        ToolChoice::Required => ("ANY", None),
        ToolChoice::Named(name) => ("ANY", Some([name])),
    };
    root.object("toolConfig")
        .object("functionCallingConfig")
        .put("mode", mode)
        .maybe("allowedFunctionNames", name);
}

fn write_config(config: &mut Object, fitted: &FittedRequest) {
    let sampling = &fitted.sampling;
    let nonzero = |penalty: &f64| *penalty != 0.0;
    config
        .maybe("maxOutputTokens", fitted.max_tokens)
        .maybe("temperature", sampling.temperature)
        .maybe("topP", sampling.top_p)
        .maybe("topK", sampling.top_k)
        .maybe("frequencyPenalty", sampling.frequency_penalty.filter(nonzero))
        .maybe("presencePenalty", sampling.presence_penalty.filter(nonzero))
        .maybe("seed", sampling.seed.map(|seed| seed as i32))
        .maybe("stopSequences", Some(&fitted.stop).filter(|stop| !stop.is_empty()));
    if fitted.request.output != OutputFormat::Text {
        config.put("responseMimeType", "application/json");
    }
    if let OutputFormat::JsonSchema { schema, .. } = &fitted.request.output {
        config.put("responseJsonSchema", schema);
    }
    let Some(reasoning) = fitted.reasoning else { return };
    let mut thinking = config.object("thinkingConfig");
    thinking.put("includeThoughts", fitted.shows_thinking());
    let budget = match reasoning {
        Reasoning::Off => Some(0),
        Reasoning::Budget(tokens) => Some(tokens.clamp(MIN_BUDGET, budget_of(Effort::Max))),
        Reasoning::Adaptive | Reasoning::Effort(_) => None,
    };
    let level = fitted.effort().filter(|_| budget.is_none()).map(str::to_uppercase);
    thinking.maybe("thinkingBudget", budget).maybe("thinkingLevel", level);
    if reasoning == Reasoning::Adaptive && fitted.target.rules.thinking == Thinking::Budget {
        thinking.put("thinkingBudget", -1);
    }
}
