//! A request's messages, reshaped into what chat templates take.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Guard;
use super::guard::PICTURE;
use crate::chat::{Block, Content, Fault, Media, Message, Role};
use crate::config::provider::{ReasoningField, Rules};
use crate::llm::dialect::{Dialect, History, Target, flagged_text, joined_text};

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

    /// Some templates of vision models take only a list of parts.
    pub fn to_json(&self, in_parts: bool) -> Value {
        let mut message = json!({ "role": self.role, "content": self.text });
        if in_parts {
            message["content"] = json!([{ "type": "text", "text": self.text }]);
        }
        if !self.reasoning.is_empty() {
            message["reasoning_content"] = self.reasoning.as_str().into();
            // gpt-oss's template has this name for it, and refuses it beside text.
            if self.text.is_empty() {
                message["thinking"] = self.reasoning.as_str().into();
            }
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

/// The turns, and the picture for each `PICTURE` in their text.
pub fn turns(
    messages: &[Message],
    guard: &Guard,
    sees: bool,
) -> Result<(Vec<Turn>, Vec<Media>), Fault> {
    let History { system, turns: repaired, .. } = repair(messages, sees)?;
    // The repair keeps every call, but bends names to what a provider's API takes.
    let mut names = messages.iter().flat_map(Message::tool_calls).map(|call| &call.name);
    let mut turns = vec![Turn::new("system", guard.text(&joined_text(&system)))];
    let (mut unanswered, mut pictures) = (Vec::new(), Vec::new());
    for message in repaired {
        let role = if message.role == Role::Assistant { "assistant" } else { "user" };
        let mut turn = Turn::new(role, "");
        for block in &message.blocks {
            match &block.content {
                Content::Text(text) => {
                    let follows_text = !turn.text.is_empty() && !turn.text.ends_with(PICTURE);
                    turn.text.extend([if follows_text { "\n\n" } else { "" }, &guard.text(text)]);
                }
                Content::Thinking(text) => turn.reasoning.push_str(text),
                Content::ToolCall(call) => turn.calls.push(Call {
                    id: call.id.clone(),
                    name: guard.text(names.next().unwrap_or(&call.name)),
                    arguments: guard
                        .json(&serde_json::from_str(&call.arguments).unwrap_or(json!({}))),
                }),
                Content::ToolResult(result) => {
                    let text = guard.text(&flagged_text(result));
                    turns.push(Turn { answers: unanswered.pop(), ..Turn::new("tool", text) });
                }
                Content::Media(item) if sees && is_picture(item) => {
                    turn.text.push(PICTURE);
                    pictures.push(item.clone());
                }
                Content::Media(item) => {
                    let reads = if sees { "text and pictures" } else { "text" };
                    let why =
                        format!("this model reads {reads} only, and the request has {}", item.mime);
                    return Err(Fault::invalid(why));
                }
                _ => {}
            }
        }
        turn.reasoning = guard.text(&turn.reasoning);
        unanswered = turn.calls.iter().rev().cloned().collect();
        turns.push(turn);
    }
    turns.retain(|turn| turn.role == "tool" || !turn.text.is_empty() || !turn.calls.is_empty());
    Ok((merge_neighbours(turns), pictures))
}

fn is_picture(item: &Media) -> bool {
    item.mime.starts_with("image/")
}

/// Templates are written for Chat Completions, and Mistral's take only its short call ids.
fn repair(messages: &[Message], sees: bool) -> Result<History, Fault> {
    let mut messages = messages.to_vec();
    for block in messages.iter_mut().flat_map(|message| &mut message.blocks) {
        // A tool that returns a picture should not end the conversation.
        if let Content::ToolResult(result) = &mut block.content {
            let unreadable = result.content.iter_mut().filter(|part| match &part.content {
                Content::Media(item) => !(sees && is_picture(item)),
                _ => part.as_text().is_none(),
            });
            unreadable.for_each(|part| *part = Block::text("[not text]"));
        }
    }
    let rules = Arc::new(Rules {
        reasoning_field: ReasoningField::ReasoningContent,
        short_tool_ids: true,
        system_turns: true,
        ..Rules::default()
    });
    let target = Target { dialect: Dialect::Chat, model: String::new(), rules, is_fallback: false };
    History::new(&messages, &target, false)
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

/// For templates that want the user to begin, and the assistant to have the last word after a tool.
pub fn strictly_alternating(turns: Vec<Turn>) -> Vec<Turn> {
    let mut strict: Vec<Turn> = Vec::new();
    for turn in turns {
        match (strict.last().map_or("system", |last| last.role), turn.role) {
            ("system", "assistant") => strict.push(Turn::new("user", "Hello.")),
            ("tool", "user") => strict.push(Turn::new("assistant", "Noted.")),
            _ => {}
        }
        strict.push(turn);
    }
    strict
}

/// Gemma's template puts text that came with calls after their results, and ends the turn there.
pub fn calls_without_text(mut turns: Vec<Turn>) -> Vec<Turn> {
    turns.iter_mut().filter(|turn| !turn.calls.is_empty()).for_each(|turn| turn.text.clear());
    turns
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
