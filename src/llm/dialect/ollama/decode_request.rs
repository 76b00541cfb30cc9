//! A request to `/api/chat` or `/api/generate` as a neutral one.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::context;
use super::options::{self, Options};
use crate::chat::{Block, Content, Fault, Message, Request, Role, Tool, ToolCall, ToolResult};
use crate::llm::dialect::error::untranslatable;
use crate::llm::dialect::head::Head;
use crate::llm::dialect::pairing::Pairing;
use crate::llm::dialect::{JsonBody, OllamaRoute, json, media, schema};

#[derive(Deserialize)]
struct Chat {
    messages: Option<Vec<Turn>>,
    tools: Option<Vec<ToolSpec>>,
}

#[derive(Deserialize)]
struct Turn {
    role: String,
    content: Option<String>,
    thinking: Option<String>,
    images: Option<Vec<String>>,
    tool_calls: Option<Vec<Call>>,
    tool_name: Option<String>,
    tool_call_id: Option<String>,
}

#[derive(Deserialize)]
struct Call {
    id: Option<String>,
    function: Called,
}

#[derive(Deserialize)]
struct Called {
    name: String,
    arguments: Option<Value>,
}

#[derive(Deserialize)]
struct ToolSpec {
    function: Function,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    description: Option<String>,
    #[serde(default)]
    parameters: Value,
}

#[derive(Deserialize)]
struct Generate {
    prompt: Option<String>,
    system: Option<String>,
    images: Option<Vec<String>>,
    context: Option<Vec<u32>>,
}

pub fn head(route: OllamaRoute, body: &JsonBody) -> Result<Head, Fault> {
    #[derive(Deserialize)]
    struct Turn {
        images: Option<Vec<IgnoredAny>>,
    }
    let (has_images, has_prompt) = match route {
        OllamaRoute::Chat => {
            let turns: Vec<Turn> = body.get("messages")?.unwrap_or_default();
            let has_images = |turn: &Turn| turn.images.as_ref().is_some_and(|it| !it.is_empty());
            (turns.iter().any(has_images), !turns.is_empty())
        }
        OllamaRoute::Generate => (body.uses("images"), body.uses("prompt") || body.uses("suffix")),
    };
    Ok(Head {
        stream: body.get("stream")?.unwrap_or(true),
        caps: [Options::of(body)?.cap(), None],
        choices: 1,
        is_raw: route == OllamaRoute::Generate && is_raw(body)?,
        only_loads: !has_prompt && !has_images,
        reads_more: Some(has_images),
    })
}

/// A template that holds only the prompt is the older way to say `raw`.
fn is_raw(body: &JsonBody) -> Result<bool, Fault> {
    let template = body.get::<String>("template")?.unwrap_or_default().replace(' ', "");
    if !matches!(template.as_str(), "" | "{{.Prompt}}") {
        return Err(Fault::invalid(
            "a request's `template` is not applied: fill it in yourself, and set `raw`",
        ));
    }
    Ok(!template.is_empty() || body.uses("raw") || body.uses("suffix"))
}

pub fn decode_request(route: OllamaRoute, raw: &JsonBody) -> Result<Request, Fault> {
    if raw.uses("logprobs") {
        return Err(untranslatable("`logprobs`"));
    }
    let (messages, tools) = match route {
        OllamaRoute::Generate => (conversation(raw)?, Vec::new()),
        OllamaRoute::Chat => {
            let Chat { messages, tools } = json::read_request(raw.bytes())?;
            let mut pairing = Pairing::default();
            let messages = messages.into_iter().flatten().map(|turn| message(turn, &mut pairing));
            (messages.collect::<Result<_, _>>()?, tools.into_iter().flatten().map(tool).collect())
        }
    };
    Ok(Request { messages, tools, ..options::settings(raw)? })
}

fn conversation(raw: &JsonBody) -> Result<Vec<Message>, Fault> {
    let Generate { prompt, system, images, context } = json::read_request(raw.bytes())?;
    if is_raw(raw)? {
        return match ["images", "context"].into_iter().find(|key| raw.uses(key)) {
            Some(key) => Err(Fault::invalid(format!("`{key}` cannot go with `raw` or `suffix`"))),
            None => Ok(vec![Message::user(prompt.unwrap_or_default())]),
        };
    }
    let earlier = context::unpack(&context.unwrap_or_default())?.into_iter();
    let earlier = earlier.zip([Role::User, Role::Assistant].into_iter().cycle());
    let mut messages = Vec::from_iter(system.filter(|it| !it.is_empty()).map(Message::system));
    messages.extend(earlier.map(|(text, role)| Message::new(role, vec![Block::text(text)])));
    messages.push(Message::new(Role::User, blocks(prompt, images)));
    Ok(messages)
}

fn message(turn: Turn, pairing: &mut Pairing) -> Result<Message, Fault> {
    let content = blocks(turn.content, turn.images);
    Ok(match turn.role.to_ascii_lowercase().as_str() {
        "system" => Message::new(Role::System, content),
        "user" => {
            pairing.move_on();
            Message::new(Role::User, content)
        }
        "assistant" => {
            let thinking = turn.thinking.filter(|text| !text.is_empty()).map(Content::Thinking);
            let calls = turn.tool_calls.into_iter().flatten().map(|Call { id, function }| {
                let Called { name, arguments } = function;
                let (id, arguments) = (pairing.call(id, &name), json::argument_text(arguments));
                Content::ToolCall(ToolCall { id, name, arguments }).into()
            });
            let blocks = thinking.map(Block::from).into_iter().chain(content).chain(calls);
            Message::new(Role::Assistant, blocks.collect())
        }
        "tool" => {
            let call_id = pairing.result(turn.tool_call_id, turn.tool_name.as_deref());
            let result = ToolResult { call_id, content, is_error: false };
            Message::new(Role::User, vec![Content::ToolResult(result).into()])
        }
        role => return Err(untranslatable(format!("a message with the role `{role}`"))),
    })
}

fn blocks(text: Option<String>, images: Option<Vec<String>>) -> Vec<Block> {
    let image = |mut data: String| {
        // Ollama skips line breaks, which `base64` writes by default.
        data.retain(|c| !c.is_ascii_whitespace());
        let mime = media::sniff(data.as_bytes()).unwrap_or("image/jpeg");
        Content::Media(media::from_url(data, None, mime)).into()
    };
    let text = text.filter(|text| !text.is_empty()).map(Block::text);
    images.into_iter().flatten().map(image).chain(text).collect()
}

fn tool(ToolSpec { mut function }: ToolSpec) -> Tool {
    schema::edit_all(&mut function.parameters, &make_standard);
    Tool {
        name: function.name,
        description: function.description.unwrap_or_default(),
        parameters: function.parameters.into(),
        ..Tool::default()
    }
}

/// Ollama only shows a schema to the model, so its clients write ones that providers refuse: Go's
/// has nulls and empty types, and Python's joins the types of a union with commas.
fn make_standard(node: &mut Map<String, Value>) {
    node.retain(|key, value| match key.as_str() {
        "const" | "default" => true,
        "type" => !value.is_null() && *value != "",
        _ => !value.is_null(),
    });
    if let Some(kind) = node.get_mut("type")
        && let Some(joined) = kind.as_str().filter(|it| it.contains(','))
    {
        *kind = joined.split(',').map(str::trim).collect();
    }
}
