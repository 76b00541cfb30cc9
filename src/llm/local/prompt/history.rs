//! A request's messages, reshaped into what chat templates take.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use super::Guard;
use crate::chat::{Block, Content, Fault, Message, Role};

/// One message for a template. All of its text has passed the guard.
#[derive(Clone, Debug, Default)]
pub struct Turn {
    pub role: &'static str,
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<Call>,
    /// The call that a `tool` turn answers.
    pub answers: Option<Call>,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub id: String,
    pub name: String,
    pub arguments: Value,
}

impl Turn {
    pub fn new(role: &'static str, text: impl Into<String>) -> Self {
        Self { role, text: text.into(), ..Self::default() }
    }

    pub fn to_json(&self) -> Value {
        let mut message = json!({ "role": self.role, "content": self.text });
        if !self.reasoning.is_empty() {
            message["reasoning_content"] = self.reasoning.as_str().into();
        }
        if !self.calls.is_empty() {
            let call = |Call { id, name, arguments }: &Call| {
                let function = json!({ "name": name, "arguments": arguments });
                json!({ "id": id, "type": "function", "function": function })
            };
            message["tool_calls"] = self.calls.iter().map(call).collect();
        }
        if let Some(call) = &self.answers {
            message["tool_call_id"] = call.id.as_str().into();
            message["name"] = call.name.as_str().into();
        }
        message
    }
}

pub fn turns(messages: &[Message], guard: &Guard) -> Result<Vec<Turn>, Fault> {
    let mut turns: Vec<Turn> = Vec::new();
    for message in messages {
        for result in message.tool_results() {
            let id = short_id(&result.call_id);
            let call = turns.iter().rev().flat_map(|turn| &turn.calls).find(|call| call.id == id);
            let text = guard.text(&text_of(&result.content, |_| Ok("[not text]"))?);
            // A result without its call is still worth reading.
            let role = if call.is_some() { "tool" } else { "user" };
            turns.push(Turn { answers: call.cloned(), ..Turn::new(role, text) });
        }
        let role = match message.role {
            Role::System if turns.iter().all(|turn| turn.role == "system") => "system",
            Role::System | Role::User => "user",
            Role::Assistant => "assistant",
        };
        let text = text_of(&message.blocks, |mime| {
            Err(Fault::invalid(format!("local models read text only, and the request has {mime}")))
        })?;
        let reasoning = message.blocks.iter().filter_map(|block| match &block.content {
            Content::Thinking(text) => Some(text.as_str()),
            _ => None,
        });
        let calls = message.tool_calls().map(|call| {
            let arguments = serde_json::from_str(&call.arguments).ok().filter(Value::is_object);
            Call {
                id: short_id(&call.id),
                name: guard.text(&call.name),
                arguments: guard.json(&arguments.unwrap_or_else(|| json!({}))),
            }
        });
        if !text.is_empty() || message.tool_results().next().is_none() {
            turns.push(Turn {
                reasoning: guard.text(&reasoning.collect::<String>()),
                calls: calls.collect(),
                ..Turn::new(role, guard.text(&text))
            });
        }
    }
    Ok(merge_neighbours(turns))
}

fn text_of(
    blocks: &[Block],
    media: impl Fn(&str) -> Result<&'static str, Fault>,
) -> Result<String, Fault> {
    let parts = blocks.iter().filter_map(|block| match &block.content {
        Content::Text(text) => Some(Ok(text.as_str())),
        Content::Media(item) => Some(media(&item.mime)),
        _ => None,
    });
    Ok(parts.collect::<Result<Vec<_>, _>>()?.join("\n\n"))
}

/// Mistral's templates refuse any id but nine letters and digits.
fn short_id(id: &str) -> String {
    let mut hasher = DefaultHasher::new();
    id.hash(&mut hasher);
    format!("{:09x}", hasher.finish() >> 28)
}

/// Many templates insist that roles alternate.
pub fn merge_neighbours(turns: impl IntoIterator<Item = Turn>) -> Vec<Turn> {
    let mut merged: Vec<Turn> = Vec::new();
    for turn in turns {
        match merged.last_mut() {
            Some(last) if last.role == turn.role && turn.role != "tool" => {
                if !last.text.is_empty() && !turn.text.is_empty() {
                    last.text.push_str("\n\n");
                }
                last.text.push_str(&turn.text);
                last.calls.extend(turn.calls);
            }
            _ => merged.push(turn),
        }
    }
    merged
}

/// Gives each call a turn of its own, followed by its result.
pub fn one_call_a_turn(turns: Vec<Turn>) -> Vec<Turn> {
    let mut split: Vec<Turn> = Vec::new();
    for mut turn in turns {
        turn.calls.truncate(1);
        if let Some(call) = &turn.answers {
            match split.last_mut() {
                Some(last) if !last.calls.is_empty() => last.calls = vec![call.clone()],
                _ => split.push(Turn { calls: vec![call.clone()], ..Turn::new("assistant", "") }),
            }
        }
        split.push(turn);
    }
    split
}

/// For templates that refuse a user's turn straight after a tool's, as when a turn was cancelled.
pub fn answer_every_result(turns: Vec<Turn>) -> Vec<Turn> {
    let mut answered: Vec<Turn> = Vec::new();
    for turn in turns {
        if turn.role == "user" && answered.last().is_some_and(|last| last.role == "tool") {
            answered.push(Turn::new("assistant", "Noted."));
        }
        answered.push(turn);
    }
    answered
}

/// Adds `text` to the system prompt.
pub fn instruct(mut turns: Vec<Turn>, text: String) -> Vec<Turn> {
    let after_system = turns.iter().take_while(|turn| turn.role == "system").count();
    turns.insert(after_system, Turn::new("system", text));
    merge_neighbours(turns)
}

/// The system prompt becomes the start of the first user turn.
pub fn without_system(turns: Vec<Turn>) -> Vec<Turn> {
    merge_neighbours(turns.into_iter().map(|turn| match turn.role {
        "system" => Turn { role: "user", ..turn },
        _ => turn,
    }))
}
