//! Messages in the JSON form of OpenTelemetry's `gen_ai` conventions, cut to a size that collectors take.

use std::borrow::Cow;

use serde_json::{Value, json};

use crate::chat::{Block, Content, Message, Reply, Role, StopReason};

const MAX_TEXT_BYTES: usize = 8 << 10;
const MAX_MESSAGES_BYTES: usize = 32 << 10;

/// The last messages, as many as fit.
pub fn input_messages(messages: &[Message]) -> String {
    let (mut room, mut shown) = (MAX_MESSAGES_BYTES, Vec::new());
    for message in messages.iter().rev() {
        let role = match message.role {
            Role::System => "system",
            Role::User if message.tool_results().count() == message.blocks.len() => "tool",
            Role::User => "user",
            Role::Assistant => "assistant",
        };
        let parts = parts(&message.blocks, &mut room);
        shown.push(json!({"role": role, "parts": parts}));
        room = room.saturating_sub(32);
        if room == 0 {
            break;
        }
    }
    shown.reverse();
    Value::from(shown).to_string()
}

pub fn output_messages(reply: &Reply) -> String {
    let reason = match &reply.stop {
        StopReason::EndTurn | StopReason::StopSequence(_) => "stop",
        StopReason::ToolCalls => "tool_call",
        StopReason::MaxTokens | StopReason::ContextWindow => "length",
        StopReason::ContentFilter | StopReason::Refusal => "content_filter",
        StopReason::Other(reason) => reason,
    };
    let mut room = MAX_MESSAGES_BYTES;
    let parts = parts(&reply.blocks, &mut room);
    json!([{"role": "assistant", "parts": parts, "finish_reason": reason}]).to_string()
}

pub fn shortened(text: &str) -> Cow<'_, str> {
    match text.split_at(text.floor_char_boundary(MAX_TEXT_BYTES)) {
        (whole, "") => whole.into(),
        (start, _) => format!("{start}…").into(),
    }
}

fn parts(blocks: &[Block], room: &mut usize) -> Vec<Value> {
    let fitting = blocks.iter().filter_map(part).take_while(|part| {
        let has_room = *room > 0;
        *room = room.saturating_sub(part.to_string().len());
        has_room
    });
    fitting.collect()
}

/// Media is named and never copied.
fn part(block: &Block) -> Option<Value> {
    Some(match &block.content {
        Content::Text(text) => json!({"type": "text", "content": shortened(text)}),
        Content::Thinking(text) => json!({"type": "reasoning", "content": shortened(text)}),
        Content::Media(media) => json!({"type": "media", "mime_type": shortened(&media.mime)}),
        Content::ToolCall(call) => {
            let text = shortened(&call.arguments);
            let arguments = serde_json::from_str(&text).unwrap_or_else(|_| json!(text));
            let (id, name) = (shortened(&call.id), shortened(&call.name));
            json!({"type": "tool_call", "id": id, "name": name, "arguments": arguments})
        }
        Content::ToolResult(result) => {
            let (id, text) = (shortened(&result.call_id), result.text());
            json!({"type": "tool_call_response", "id": id, "response": shortened(&text)})
        }
        Content::RedactedThinking(_) | Content::Opaque(_) => return None,
    })
}
