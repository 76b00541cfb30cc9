//! A Gemini client's request as a neutral one.
//!
//! Google reads each name in two spellings, and takes one object in place of a list.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::envelope::Envelope;
use super::openapi_schema::to_json_schema;
use crate::chat::{
    Block, Content, Fault, Media, MediaSource, Message, OutputFormat, Reasoning, Request, Role,
    Sampling, Tool, ToolCall, ToolChoice, ToolResult,
};
use crate::llm::dialect::effort::parse_effort;
use crate::llm::dialect::error::{stateful, untranslatable};
use crate::llm::dialect::head::Head;
use crate::llm::dialect::json::{self, OneOr, TextOr};
use crate::llm::dialect::pairing::Pairing;
use crate::llm::dialect::{JsonBody, media};

const CACHED_CONTENT: [&str; 2] = ["cachedContent", "cached_content"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Body {
    contents: OneOr<Turn>,
    #[serde(alias = "system_instruction")]
    system_instruction: Option<Turn>,
    #[serde(default)]
    tools: OneOr<BTreeMap<String, Value>>,
    #[serde(alias = "tool_config")]
    tool_config: Option<ToolConfig>,
    #[serde(alias = "generation_config")]
    generation_config: Option<Config>,
}

#[derive(Deserialize)]
struct Turn {
    role: Option<String>,
    #[serde(default)]
    parts: OneOr<Part>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Part {
    text: Option<String>,
    thought: Option<bool>,
    #[serde(alias = "thought_signature")]
    thought_signature: Option<String>,
    #[serde(alias = "inline_data")]
    inline_data: Option<Blob>,
    #[serde(alias = "file_data")]
    file_data: Option<File>,
    #[serde(alias = "function_call")]
    function_call: Option<Call>,
    #[serde(alias = "function_response")]
    function_response: Option<CallResult>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Blob {
    #[serde(alias = "mime_type")]
    mime_type: String,
    data: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    #[serde(alias = "mime_type")]
    mime_type: Option<String>,
    #[serde(alias = "file_uri")]
    file_uri: String,
}

#[derive(Deserialize)]
struct Call {
    id: Option<String>,
    name: String,
    args: Option<Value>,
}

#[derive(Deserialize)]
struct CallResult {
    id: Option<String>,
    name: Option<String>,
    #[serde(default)]
    response: Value,
    #[serde(default)]
    parts: OneOr<Part>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Declaration {
    name: String,
    description: Option<String>,
    parameters: Option<Value>,
    #[serde(alias = "parameters_json_schema")]
    parameters_json_schema: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToolConfig {
    #[serde(alias = "function_calling_config")]
    function_calling_config: Option<Calling>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Calling {
    mode: Option<String>,
    #[serde(default, alias = "allowed_function_names")]
    allowed_function_names: TextOr<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Config {
    #[serde(alias = "max_output_tokens")]
    max_output_tokens: Option<i64>,
    #[serde(alias = "candidate_count")]
    candidate_count: Option<u32>,
    temperature: Option<f64>,
    #[serde(alias = "top_p")]
    top_p: Option<f64>,
    #[serde(alias = "top_k")]
    top_k: Option<f64>,
    #[serde(alias = "frequency_penalty")]
    frequency_penalty: Option<f64>,
    #[serde(alias = "presence_penalty")]
    presence_penalty: Option<f64>,
    seed: Option<i64>,
    #[serde(alias = "stop_sequences")]
    stop_sequences: TextOr<String>,
    #[serde(alias = "response_mime_type")]
    response_mime_type: Option<String>,
    #[serde(alias = "response_schema")]
    response_schema: Option<Value>,
    #[serde(alias = "response_json_schema")]
    response_json_schema: Option<Value>,
    #[serde(alias = "response_modalities")]
    response_modalities: TextOr<String>,
    #[serde(alias = "response_logprobs")]
    response_logprobs: Option<bool>,
    #[serde(alias = "thinking_config")]
    thinking_config: Option<Thinking>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Thinking {
    #[serde(alias = "include_thoughts")]
    include_thoughts: Option<bool>,
    #[serde(alias = "thinking_budget")]
    thinking_budget: Option<i64>,
    #[serde(alias = "thinking_level")]
    thinking_level: Option<String>,
}

pub fn head(body: &JsonBody) -> Result<Head, Fault> {
    if !body.uses("contents") {
        return Err(Fault::invalid("the request needs `contents`"));
    }
    let config = config(body)?;
    Ok(Head {
        caps: [config.max_output_tokens, None],
        choices: config.candidate_count.unwrap_or(1),
        reads_more: Some(!is_self_contained(body)),
        ..Head::PLAIN
    })
}

/// Most clients take a reply's first part for its answer, unless they have asked for thoughts.
pub fn wants_thoughts(body: &JsonBody) -> Result<bool, Fault> {
    Ok(config(body)?.thinking_config.is_some_and(|it| it.include_thoughts == Some(true)))
}

fn config(body: &JsonBody) -> Result<Config, Fault> {
    match (body.get("generationConfig")?, body.get("generation_config")?) {
        (Some(_), Some(_)) => Err(Fault::invalid("`generationConfig` is given twice")),
        (one, other) => Ok(one.or(other).unwrap_or_default()),
    }
}

/// Whether it holds only text and the client's own tools. It names what is harmless, so that a
/// kind of part or tool that is new counts as reading more.
fn is_self_contained(body: &JsonBody) -> bool {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    #[expect(dead_code)]
    struct Prompt {
        contents: OneOr<Turn>,
        #[serde(alias = "system_instruction")]
        system_instruction: Option<Turn>,
        tools: Option<OneOr<Tool>>,
    }
    #[derive(Deserialize)]
    #[expect(dead_code)]
    struct Turn {
        parts: Option<OneOr<Part>>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", deny_unknown_fields)]
    #[expect(dead_code)]
    struct Part {
        text: Option<IgnoredAny>,
        thought: Option<IgnoredAny>,
        #[serde(alias = "thought_signature")]
        thought_signature: Option<IgnoredAny>,
        #[serde(alias = "function_call")]
        function_call: Option<IgnoredAny>,
        #[serde(alias = "function_response")]
        function_response: Option<CallResult>,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    #[expect(dead_code)]
    struct CallResult {
        id: Option<IgnoredAny>,
        name: Option<IgnoredAny>,
        response: Option<IgnoredAny>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", deny_unknown_fields)]
    #[expect(dead_code)]
    struct Tool {
        #[serde(alias = "function_declarations")]
        function_declarations: Option<IgnoredAny>,
    }
    !CACHED_CONTENT.iter().any(|key| body.uses(key))
        && serde_json::from_slice::<Prompt>(body.bytes()).is_ok()
}

pub fn decode_request(raw: &JsonBody) -> Result<Request, Fault> {
    if let Some(key) = CACHED_CONTENT.iter().find(|key| raw.uses(key)) {
        return Err(stateful(key, "contents"));
    }
    let body: Body = json::read_request(raw.bytes())?;
    let (mut messages, mut pairing) = (Vec::new(), Pairing::default());
    let system = body.system_instruction.map(|turn| Turn { role: Some("system".into()), ..turn });
    for turn in system.into_iter().chain(body.contents.0) {
        let role = match turn.role.unwrap_or_default().to_ascii_lowercase().as_str() {
            "" | "user" | "function" | "tool" => Role::User,
            "model" | "assistant" => Role::Assistant,
            "system" => Role::System,
            role => return Err(untranslatable(format!("a turn with the role `{role}`"))),
        };
        // SDKs keep each chunk of a stream as a turn of its own.
        let continued = messages.pop_if(|last: &mut Message| last.role == role);
        let mut message = continued.unwrap_or_else(|| Message::new(role, Vec::new()));
        for part in turn.parts.0 {
            add_part(part, &mut message, &mut pairing)?;
        }
        if role == Role::User {
            pairing.move_on();
        }
        messages.push(message);
    }
    let mut tools = Vec::new();
    for (kind, value) in body.tools.0.into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        if !matches!(kind.as_str(), "functionDeclarations" | "function_declarations") {
            return Err(untranslatable(format!("the tool `{kind}`")));
        }
        let declarations: OneOr<Declaration> = serde_json::from_value(value)
            .map_err(|error| Fault::invalid(format!("invalid request: {kind}: {error}")))?;
        tools.extend(declarations.0.into_iter().map(tool));
    }
    let calling = body.tool_config.and_then(|config| config.function_calling_config);
    let tool_choice =
        calling.map(|it| tool_choice(it, &mut tools)).transpose()?.unwrap_or_default();
    let settings = settings(body.generation_config.unwrap_or_default())?;
    Ok(Request { messages, tools, tool_choice, ..settings })
}

fn add_part(part: Part, message: &mut Message, pairing: &mut Pairing) -> Result<(), Fault> {
    let mut signature = part.thought_signature.map(standard_base64);
    if message.role == Role::Assistant
        && let Some(envelope) = signature.as_deref().and_then(Envelope::open)
    {
        // Reasoning comes before the text that introduces a call.
        let texts = message.blocks.iter().rev().take_while(|it| it.as_text().is_some()).count();
        let at = message.blocks.len() - texts;
        message.blocks.splice(at..at, envelope.reasoning.into_iter().map(Block::from));
        (message.origin, signature) = (Some(envelope.model), envelope.signature);
    }
    let content = if let Some(Call { id, name, args }) = part.function_call {
        let (id, arguments) = (pairing.call(id, &name), json::argument_text(args));
        Content::ToolCall(ToolCall { id, name, arguments })
    } else if let Some(result) = part.function_response {
        Content::ToolResult(tool_result(result, pairing))
    } else if let Some(item) = attachment(part.inline_data, part.file_data) {
        item
    } else if part.thought == Some(true) || (part.text.is_none() && signature.is_some()) {
        // The thoughts that a model needs again are in a call's signature.
        return Ok(());
    } else {
        let unknown = || untranslatable("a part that is not text, media, a call or a result");
        let text = part.text.ok_or_else(unknown)?;
        if let Some(Block { content: Content::Text(so_far), .. }) =
            message.blocks.last_mut().filter(|_| message.role == Role::Assistant)
        {
            so_far.push_str(&text);
            return Ok(());
        }
        Content::Text(text)
    };
    message.blocks.push(Block { signature, ..content.into() });
    Ok(())
}

fn attachment(inline: Option<Blob>, file: Option<File>) -> Option<Content> {
    let inline = inline
        .map(|Blob { mime_type, data }| (mime_type, MediaSource::Base64(standard_base64(data))));
    let file = file.map(|File { mime_type, file_uri }| {
        let guessed = || media::mime_of(&file_uri).unwrap_or("image/jpeg").to_owned();
        (mime_type.unwrap_or_else(guessed), MediaSource::Url(file_uri))
    });
    inline.or(file).map(|(mime, source)| Content::Media(Media { mime, source, name: None }))
}

fn tool_result(result: CallResult, pairing: &mut Pairing) -> ToolResult {
    let only = result.response.as_object().filter(|all| all.len() == 1);
    let (is_error, value) = match only.and_then(|all| all.iter().next()) {
        Some((key, value)) if ["output", "result", "error"].contains(&key.as_str()) => {
            (key == "error", value)
        }
        _ => (false, &result.response),
    };
    let text = Block::text(value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    let parts = result.parts.0.into_iter();
    let media = parts.filter_map(|part| attachment(part.inline_data, part.file_data));
    ToolResult {
        call_id: pairing.result(result.id, result.name.as_deref()),
        content: [text].into_iter().chain(media.map(Block::from)).collect(),
        is_error,
    }
}

/// Google's SDKs write the alphabet for URLs, which other vendors do not read.
fn standard_base64(text: String) -> String {
    let mut text = text.replace('-', "+").replace('_', "/");
    text.extend(std::iter::repeat_n('=', text.len().next_multiple_of(4) - text.len()));
    text
}

fn tool(declaration: Declaration) -> Tool {
    let Declaration { name, description, parameters, parameters_json_schema } = declaration;
    let parameters = parameters_json_schema.or(parameters.map(to_json_schema));
    Tool {
        name,
        description: description.unwrap_or_default(),
        parameters: parameters.unwrap_or_default().into(),
        ..Tool::default()
    }
}

/// A list of allowed functions narrows `tools`.
fn tool_choice(calling: Calling, tools: &mut Vec<Tool>) -> Result<ToolChoice, Fault> {
    let allowed = BTreeSet::from_iter(calling.allowed_function_names.into_list());
    tools.retain(|tool| allowed.is_empty() || allowed.contains(&tool.name));
    match calling.mode.unwrap_or_default().to_ascii_uppercase().as_str() {
        "" | "MODE_UNSPECIFIED" | "AUTO" | "VALIDATED" => Ok(ToolChoice::Auto),
        "NONE" => Ok(ToolChoice::None),
        "ANY" => Ok(match allowed.first() {
            Some(only) if allowed.len() == 1 => ToolChoice::Named(only.clone()),
            _ => ToolChoice::Required,
        }),
        mode => Err(untranslatable(format!("the function calling mode `{mode}`"))),
    }
}

fn settings(config: Config) -> Result<Request, Fault> {
    if config.candidate_count > Some(1) {
        return Err(untranslatable("`candidateCount` above 1"));
    }
    if config.response_logprobs == Some(true) {
        return Err(untranslatable("`responseLogprobs`"));
    }
    if !config.response_modalities.into_list().iter().all(|it| it.eq_ignore_ascii_case("text")) {
        return Err(untranslatable("`responseModalities` other than text"));
    }
    let schema = config.response_json_schema.or(config.response_schema.map(to_json_schema));
    let output = match (config.response_mime_type.as_deref(), schema) {
        (None | Some("" | "text/plain"), None) => OutputFormat::Text,
        (Some("application/json"), None) => OutputFormat::JsonObject,
        (None | Some("application/json"), Some(schema)) => {
            OutputFormat::JsonSchema { name: "output".into(), schema, strict: true }
        }
        (Some(other), _) => return Err(untranslatable(format!("a response of type `{other}`"))),
    };
    Ok(Request {
        sampling: Sampling {
            temperature: config.temperature,
            top_p: config.top_p,
            top_k: config.top_k.map(|k| k as u32),
            frequency_penalty: config.frequency_penalty,
            presence_penalty: config.presence_penalty,
            seed: config.seed,
            ..Sampling::default()
        },
        stop: config.stop_sequences.into_list(),
        reasoning: config.thinking_config.map(reasoning).transpose()?.flatten(),
        output,
        ..Request::default()
    })
}

fn reasoning(thinking: Thinking) -> Result<Option<Reasoning>, Fault> {
    let level = thinking.thinking_level.filter(|level| !level.ends_with("UNSPECIFIED"));
    Ok(match (level, thinking.thinking_budget) {
        (Some(level), _) => Some(parse_effort(&level.to_ascii_lowercase())?),
        (None, Some(0)) => Some(Reasoning::Off),
        (None, Some(tokens)) => {
            Some(tokens.try_into().map_or(Reasoning::Adaptive, Reasoning::Budget))
        }
        (None, None) => (thinking.include_thoughts == Some(true)).then_some(Reasoning::Adaptive),
    })
}
