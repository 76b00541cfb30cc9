//! A chat client's request as a neutral one.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use super::TuningSpec;
use super::details::{Detail, Identity};
use crate::chat::{
    Block, CacheMark, Content, Fault, Message, OutputFormat, Reasoning, Request, Role, Tool,
    ToolCall, ToolChoice, ToolResult,
};
use crate::llm::dialect::anthropic::{CacheControl, ThinkingSpec, mark_last};
use crate::llm::dialect::effort::parse_effort;
use crate::llm::dialect::error::untranslatable;
use crate::llm::dialect::json::{self, TextOr};
use crate::llm::dialect::{JsonBody, media};

/// Parameters that change what the answer is and that no other dialect has.
const UNTRANSLATABLE: &[&str] = &[
    "audio",
    "functions",
    "function_call",
    "logit_bias",
    "logprobs",
    "top_logprobs",
    "moderation",
];

#[derive(Deserialize)]
struct Body {
    messages: Vec<Turn>,
    tools: Option<Vec<ToolSpec>>,
    tool_choice: Option<Value>,
    parallel_tool_calls: Option<bool>,
    n: Option<u32>,
    response_format: Option<OutputSpec>,
    reasoning_effort: Option<String>,
    /// OpenRouter's spelling.
    reasoning: Option<ReasoningSpec>,
    /// Anthropic's spelling.
    thinking: Option<ThinkingSpec>,
    cache_control: Option<CacheControl>,
}

#[derive(Deserialize)]
struct Turn {
    role: String,
    #[serde(default)]
    content: TextOr<Part>,
    refusal: Option<String>,
    tool_calls: Option<Vec<Call>>,
    tool_call_id: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    reasoning_details: Option<Vec<Detail>>,
    cache_control: Option<CacheControl>,
}

#[derive(Deserialize)]
struct Part {
    #[serde(rename = "type")]
    kind: String,
    text: Option<String>,
    refusal: Option<String>,
    image_url: Option<Value>,
    input_audio: Option<Audio>,
    file: Option<File>,
    cache_control: Option<CacheControl>,
    prompt_cache_breakpoint: Option<Breakpoint>,
}

#[derive(Deserialize)]
struct Audio {
    data: String,
    format: String,
}

#[derive(Deserialize)]
struct File {
    file_data: Option<String>,
    filename: Option<String>,
}

#[derive(Deserialize)]
pub struct Breakpoint {
    ttl: Option<String>,
}

#[derive(Deserialize)]
struct Call {
    #[serde(default)]
    id: String,
    function: Option<Called>,
    extra_content: Option<Value>,
}

#[derive(Deserialize)]
struct Called {
    name: String,
    arguments: Option<Value>,
}

#[derive(Deserialize)]
struct ToolSpec {
    #[serde(rename = "type", default)]
    kind: String,
    function: Option<Function>,
    cache_control: Option<CacheControl>,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    description: Option<String>,
    #[serde(default)]
    parameters: Value,
    strict: Option<bool>,
}

#[derive(Deserialize)]
struct ReasoningSpec {
    effort: Option<String>,
    max_tokens: Option<u32>,
    enabled: Option<bool>,
}

/// Chat's `response_format`, or Responses' `text.format`, which is the same without the nesting.
#[derive(Deserialize)]
pub struct OutputSpec {
    #[serde(rename = "type", default)]
    kind: String,
    json_schema: Option<Box<OutputSpec>>,
    name: Option<String>,
    schema: Option<Value>,
    strict: Option<bool>,
}

pub fn decode_request(raw: &JsonBody) -> Result<Request, Fault> {
    let searches = raw.raw("web_search_options").map(|_| &"web_search_options");
    if let Some(key) = UNTRANSLATABLE.iter().find(|key| raw.uses(key)).or(searches) {
        return Err(untranslatable(format!("`{key}`")));
    }
    let body: Body = json::read_request(raw.bytes())?;
    if body.n.is_some_and(|n| n > 1) {
        return Err(untranslatable("`n` above 1"));
    }
    let mut messages = body.messages.into_iter().map(message).collect::<Result<Vec<_>, _>>()?;
    if let Some(last) = messages.last_mut() {
        mark_last(&mut last.blocks, body.cache_control);
    }
    let reasoning = match (body.reasoning_effort, body.reasoning) {
        (Some(word), _) | (_, Some(ReasoningSpec { effort: Some(word), .. })) => {
            Some(parse_effort(&word)?)
        }
        (_, Some(ReasoningSpec { max_tokens: Some(budget), .. })) => {
            Some(Reasoning::Budget(budget))
        }
        (_, Some(ReasoningSpec { enabled: Some(on), .. })) => {
            Some(if on { Reasoning::Adaptive } else { Reasoning::Off })
        }
        _ => body.thinking.map(Reasoning::from),
    };
    let mut tools = body.tools.into_iter().flatten().map(tool).collect::<Result<_, _>>()?;
    Ok(Request {
        messages,
        tool_choice: parse_tool_choice(body.tool_choice, &mut tools)?,
        tools,
        parallel_tool_calls: body.parallel_tool_calls,
        reasoning,
        output: body.response_format.map(OutputSpec::decode).transpose()?.unwrap_or_default(),
        ..raw.read_members::<TuningSpec>()?.into()
    })
}

fn message(mut turn: Turn) -> Result<Message, Fault> {
    let content = match std::mem::take(&mut turn.content) {
        TextOr::Text(text) => vec![Block::text(text)],
        TextOr::List(parts) => parts.into_iter().map(part).collect::<Result<_, _>>()?,
    };
    let cache = turn.cache_control.take();
    let mut message = match turn.role.as_str() {
        "system" | "developer" => Message::new(Role::System, content),
        "user" => Message::new(Role::User, content),
        "assistant" => assistant(turn, content)?,
        "tool" => {
            let missing =
                || Fault::invalid("a message with the role `tool` needs a `tool_call_id`");
            let call_id = turn.tool_call_id.ok_or_else(missing)?;
            let result = ToolResult { call_id, content, is_error: false };
            Message::new(Role::User, vec![Content::ToolResult(result).into()])
        }
        role => return Err(untranslatable(format!("a message with the role `{role}`"))),
    };
    mark_last(&mut message.blocks, cache);
    Ok(message)
}

fn assistant(turn: Turn, content: Vec<Block>) -> Result<Message, Fault> {
    let mut message = Message::new(Role::Assistant, Vec::new());
    // The index and identity of an entry that has no signature yet. A client may have kept a
    // stream's pieces as they came.
    let mut open = None;
    for detail in turn.reasoning_details.into_iter().flatten() {
        message.origin = detail.crabtalk_origin.clone().or(message.origin);
        let earlier = open.take().filter(|(index, _)| *index == detail.index).map(|(_, it)| it);
        if let Some(data) = detail.data() {
            let data = detail.identity(Identity::default()).pack(data);
            message.blocks.push(Content::RedactedThinking(data).into());
            continue;
        }
        if earlier.is_none() {
            message.blocks.push(Content::Thinking(String::new()).into());
        }
        let identity = detail.identity(earlier.unwrap_or_default());
        if let Some(Block { content: Content::Thinking(text), signature, .. }) =
            message.blocks.last_mut()
        {
            text.push_str(detail.text());
            *signature = Some(identity.pack(detail.signature().unwrap_or_default()));
        }
        open = detail.signature().is_none().then_some((detail.index, identity));
    }
    if message.blocks.is_empty() {
        let thinking = turn.reasoning_content.or(turn.reasoning).map(Content::Thinking);
        message.blocks.extend(thinking.map(Block::from));
    }
    message.blocks.extend(content);
    message.blocks.extend(turn.refusal.map(Block::text));
    for Call { id, function, extra_content } in turn.tool_calls.into_iter().flatten() {
        let Called { name, arguments } =
            function.ok_or_else(|| untranslatable("a custom tool call"))?;
        let extra = |path| Some(extra_content.as_ref()?.pointer(path)?.as_str()?.to_owned());
        message.origin = extra("/crabtalk_origin").or(message.origin);
        let arguments = json::argument_text(arguments);
        let call = Content::ToolCall(ToolCall { id, name, arguments });
        message.blocks.push(Block { signature: extra("/google/thought_signature"), ..call.into() });
    }
    Ok(message)
}

fn part(part: Part) -> Result<Block, Fault> {
    let Part { kind, text, refusal, image_url, input_audio, file, .. } = part;
    let incomplete =
        || Fault::invalid(format!("a content part of type `{kind}` lacks its content"));
    let content = match kind.as_str() {
        "text" | "refusal" => Content::Text(text.or(refusal).ok_or_else(incomplete)?),
        "image_url" => {
            let url = match image_url {
                Some(Value::Object(mut image)) => image.shift_remove("url"),
                bare => bare,
            };
            let Some(Value::String(url)) = url else { return Err(incomplete()) };
            Content::Media(media::from_url(url, None, "image/jpeg"))
        }
        "input_audio" => {
            let Audio { data, format } = input_audio.ok_or_else(incomplete)?;
            let mime =
                media::mime_of(&format).map_or_else(|| format!("audio/{format}"), str::to_owned);
            Content::Media(media::from_url(data, None, &mime))
        }
        "file" => {
            let File { file_data, filename } = file.ok_or_else(incomplete)?;
            let data = file_data.ok_or_else(|| untranslatable("a file given by `file_id`"))?;
            Content::Media(media::from_url(data, filename, media::PDF))
        }
        _ => return Err(untranslatable(format!("a content part of type `{kind}`"))),
    };
    let cache = part.cache_control.map(CacheMark::from);
    Ok(Block {
        cache: cache.or(part.prompt_cache_breakpoint.map(CacheMark::from)),
        ..content.into()
    })
}

fn tool(spec: ToolSpec) -> Result<Tool, Fault> {
    let function =
        spec.function.ok_or_else(|| untranslatable(format!("a tool of type `{}`", spec.kind)))?;
    Ok(Tool {
        name: function.name,
        description: function.description.unwrap_or_default(),
        parameters: function.parameters.into(),
        strict: function.strict.unwrap_or(false),
        cache: spec.cache_control.map(CacheMark::from),
    })
}

/// Reads Chat's or Responses' `tool_choice`. A list of allowed tools narrows `tools`.
pub fn parse_tool_choice(
    choice: Option<Value>,
    tools: &mut Vec<Tool>,
) -> Result<ToolChoice, Fault> {
    fn name(choice: &Value) -> Option<&str> {
        choice.get("function").unwrap_or(choice).get("name")?.as_str()
    }
    let Some(choice) = choice else { return Ok(ToolChoice::Auto) };
    let limited = choice.get("allowed_tools").unwrap_or(&choice);
    if let Some(allowed) = limited.get("tools").and_then(Value::as_array) {
        let allowed: HashSet<_> = allowed.iter().filter_map(name).collect();
        tools.retain(|tool| allowed.contains(tool.name.as_str()));
    }
    match (limited.get("mode").unwrap_or(&choice).as_str(), name(&choice)) {
        (Some("auto"), _) => Ok(ToolChoice::Auto),
        (Some("none"), _) => Ok(ToolChoice::None),
        (Some("required" | "any"), _) => Ok(ToolChoice::Required),
        (None, Some(name)) => Ok(ToolChoice::Named(name.to_owned())),
        _ => Err(untranslatable(format!("the `tool_choice` {choice}"))),
    }
}

impl OutputSpec {
    pub fn decode(mut self) -> Result<OutputFormat, Fault> {
        match self.kind.as_str() {
            "text" => Ok(OutputFormat::Text),
            "json_object" => Ok(OutputFormat::JsonObject),
            "json_schema" => {
                let spec = self.json_schema.take().map_or(self, |nested| *nested);
                let missing =
                    || Fault::invalid("an output format of type `json_schema` needs a `schema`");
                Ok(OutputFormat::JsonSchema {
                    name: spec.name.unwrap_or_else(|| "output".into()),
                    schema: spec.schema.ok_or_else(missing)?,
                    strict: spec.strict.unwrap_or(false),
                })
            }
            kind => Err(untranslatable(format!("an output format of type `{kind}`"))),
        }
    }
}

impl From<Breakpoint> for CacheMark {
    fn from(breakpoint: Breakpoint) -> Self {
        if breakpoint.ttl.is_some_and(|ttl| ttl.ends_with('h')) {
            Self::OneHour
        } else {
            Self::FiveMinutes
        }
    }
}
