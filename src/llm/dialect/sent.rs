//! Reads back a reply that a client was sent, for its trace.

use serde::Deserialize;
use serde_json::Value;

use super::{Decoder, Dialect, Format, json};
use crate::chat::{Block, Content, Reply, StopReason, ToolCall};

/// A line from `/api/chat` or `/api/generate`, or the `message` in one.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    message: Option<Box<Line>>,
    #[serde(alias = "response")]
    content: String,
    thinking: String,
    tool_calls: Vec<Call>,
    done_reason: Option<String>,
}

#[derive(Deserialize)]
struct Call {
    id: String,
    function: Function,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    arguments: Option<Value>,
}

impl Format {
    /// As much as can be read of a reply, streamed or not.
    pub fn read_reply(self, body: &[u8]) -> Reply {
        let lines = body.split(|byte| *byte == b'\n');
        match (self, self.dialect()) {
            (_, Some(dialect)) => Decoder::read(dialect, body),
            (Self::Ollama(_), None) => from_ollama(lines),
            (_, None) => {
                // Each item of the arrays that we write has a line to itself.
                let items = lines.map(|line| line.strip_prefix(b"[").unwrap_or(line));
                let events = items.filter(|item| item.starts_with(b"{"));
                let events = events.flat_map(|item| [b"data: ".as_slice(), item, b"\n\n"].concat());
                Decoder::read(Dialect::Gemini, &Vec::from_iter(events))
            }
        }
    }
}

fn from_ollama<'a>(lines: impl Iterator<Item = &'a [u8]>) -> Reply {
    let (mut all, mut reason) = (Line::default(), None);
    for mut line in lines.filter_map(|line| serde_json::from_slice::<Line>(line).ok()) {
        reason = line.done_reason.take();
        let piece = line.message.take().map_or(line, |message| *message);
        all.content += &piece.content;
        all.thinking += &piece.thinking;
        all.tool_calls.extend(piece.tool_calls);
    }
    let stop = match reason.as_deref() {
        None => StopReason::Other("error".into()),
        Some("length") => StopReason::MaxTokens,
        Some(_) if all.tool_calls.is_empty() => StopReason::EndTurn,
        Some(_) => StopReason::ToolCalls,
    };
    let thinking = Some(all.thinking).filter(|it| !it.is_empty()).map(Content::Thinking);
    let text = Some(all.content).filter(|it| !it.is_empty()).map(Content::Text);
    let calls = all.tool_calls.into_iter().map(|Call { id, function }| {
        let arguments = json::argument_text(function.arguments);
        Content::ToolCall(ToolCall { id, name: function.name, arguments })
    });
    let blocks = thinking.into_iter().chain(text).chain(calls).map(Block::from).collect();
    Reply { blocks, stop, ..Reply::default() }
}
