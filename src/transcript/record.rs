//! The lines after the first: messages and compaction marks, to and from their stored form.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::chat::{
    Block, Content, Media, MediaSource, Message, Opaque, Role, ToolCall, ToolResult,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Message(Entry),
    /// From here on the context is this summary, the `keep` messages before the mark, and what follows.
    Compact {
        summary: String,
        keep: usize,
    },
}

/// A prompt, a reply, or one tool result.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub message: Message,
    pub at: Option<Timestamp>,
    /// Its place in the file, from 1, which spares a listing from counting.
    pub number: Option<u64>,
    /// On a prompt: the folder that its turn ran in.
    pub cwd: Option<PathBuf>,
    /// On a reply: the size of the context with it, as the provider reported.
    pub tokens: Option<u64>,
}

impl Entry {
    pub fn now(message: Message) -> Self {
        let at = Timestamp::from_second(Timestamp::now().as_second()).ok();
        Self { message, at, number: None, cwd: None, tokens: None }
    }

    pub fn result(result: ToolResult) -> Self {
        Self::now(Message::new(Role::User, vec![Content::ToolResult(result).into()]))
    }

    pub fn is_prompt(&self) -> bool {
        self.message.role == Role::User && self.message.tool_results().next().is_none()
    }
}

/// The keys of 0.0.18 hold a message whenever they can; `blocks` holds one that they cannot.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Line {
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<StoredRole>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<StoredCall>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    blocks: Vec<StoredBlock>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_error: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cwd: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    n: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    compact: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    keep: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredRole {
    System,
    User,
    Assistant,
    Tool,
}

#[derive(Serialize, Deserialize)]
struct StoredCall {
    id: String,
    #[serde(rename = "type", default)]
    kind: String,
    function: StoredFunction,
}

#[derive(Serialize, Deserialize)]
struct StoredFunction {
    name: String,
    #[serde(default)]
    arguments: String,
}

#[derive(Serialize, Deserialize)]
struct StoredBlock {
    #[serde(flatten)]
    content: StoredContent,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    signature: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum StoredContent {
    Text { text: String },
    Thinking { text: String },
    RedactedThinking { data: String },
    Media { mime: String, name: Option<String>, base64: String },
    MediaUrl { mime: String, name: Option<String>, url: String },
    ToolCall { id: String, name: String, arguments: String },
    Opaque { format: String, value: Value },
}

impl Record {
    /// Reads a line, or the last whole record of a line that begins with a torn one.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let read =
            |start: usize| serde_json::from_slice::<Line>(line.get(start..)?).ok()?.into_record();
        let glued = |opening: &'static str| {
            memchr::memmem::find_iter(line, opening).filter(|&start| start > 0)
        };
        read(0).or_else(|| glued("{\"role\":").chain(glued("{\"compact\":")).find_map(read))
    }

    pub fn write(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        let line = match self {
            Self::Message(entry) => Line::from_entry(entry),
            Self::Compact { summary, keep } => {
                Line { compact: Some(summary.clone()), keep: Some(*keep), ..Line::default() }
            }
        };
        serde_json::to_writer(&mut *out, &line)?;
        out.push(b'\n');
        Ok(())
    }
}

impl Line {
    fn into_record(self) -> Option<Record> {
        if let Some(summary) = self.compact {
            return Some(Record::Compact { summary, keep: self.keep.unwrap_or(0) });
        }
        let calls = self.tool_calls.into_iter().map(|StoredCall { id, function, .. }| {
            Content::ToolCall(ToolCall { id, name: function.name, arguments: function.arguments })
        });
        let flat = self
            .reasoning_content
            .map(Content::Thinking)
            .into_iter()
            .chain(self.content.map(Content::Text));
        let blocks = flat
            .chain(calls)
            .map(Block::from)
            .chain(self.blocks.into_iter().map(Block::from))
            .collect();
        let message = match self.role? {
            StoredRole::System => Message::new(Role::System, blocks),
            StoredRole::User => Message::new(Role::User, blocks),
            StoredRole::Assistant => Message { role: Role::Assistant, origin: self.model, blocks },
            StoredRole::Tool => {
                let call_id = self.tool_call_id.unwrap_or_default();
                let result = ToolResult { call_id, content: blocks, is_error: self.is_error };
                Message::new(Role::User, vec![Content::ToolResult(result).into()])
            }
        };
        Some(Record::Message(Entry {
            message,
            at: self.at,
            number: self.n,
            cwd: self.cwd,
            tokens: self.tokens,
        }))
    }

    fn from_entry(entry: &Entry) -> Self {
        let Entry { message, at, number, cwd, tokens } = entry;
        let result = message.tool_results().next();
        let role = match message.role {
            _ if result.is_some() => StoredRole::Tool,
            Role::System => StoredRole::System,
            Role::User => StoredRole::User,
            Role::Assistant => StoredRole::Assistant,
        };
        let mut line = Self {
            role: Some(role),
            tool_call_id: result.map(|result| result.call_id.clone()),
            is_error: result.is_some_and(|result| result.is_error),
            model: message.origin.clone(),
            tokens: *tokens,
            cwd: cwd.clone(),
            at: *at,
            n: *number,
            ..Self::default()
        };
        result
            .map_or(&message.blocks, |result| &result.content)
            .iter()
            .for_each(|block| line.push(block));
        line
    }

    /// A block takes a flat key as long as reading the keys in their fixed order puts it back in its place.
    fn push(&mut self, block: &Block) {
        let flat = self.blocks.is_empty() && block.signature.is_none();
        let text_is_next = flat && self.tool_calls.is_empty() && self.content.is_none();
        match block.content.clone() {
            Content::Thinking(text) if text_is_next && self.reasoning_content.is_none() => {
                self.reasoning_content = Some(text);
            }
            Content::Text(text) if text_is_next => self.content = Some(text),
            Content::ToolCall(ToolCall { id, name, arguments }) if flat => {
                let function = StoredFunction { name, arguments };
                self.tool_calls.push(StoredCall { id, kind: "function".into(), function });
            }
            other => self
                .blocks
                .push(StoredBlock { content: other.into(), signature: block.signature.clone() }),
        }
    }
}

impl From<Content> for StoredContent {
    fn from(content: Content) -> Self {
        match content {
            Content::Text(text) => Self::Text { text },
            Content::Thinking(text) => Self::Thinking { text },
            Content::RedactedThinking(data) => Self::RedactedThinking { data },
            Content::Media(Media { mime, name, source }) => match source {
                MediaSource::Base64(base64) => Self::Media { mime, name, base64 },
                MediaSource::Url(url) => Self::MediaUrl { mime, name, url },
            },
            Content::ToolCall(ToolCall { id, name, arguments }) => {
                Self::ToolCall { id, name, arguments }
            }
            Content::ToolResult(result) => Self::Text { text: result.text() },
            Content::Opaque(Opaque { format, value }) => Self::Opaque { format, value },
        }
    }
}

impl From<StoredBlock> for Block {
    fn from(StoredBlock { content, signature }: StoredBlock) -> Self {
        let media = |mime, name, source| Content::Media(Media { mime, name, source });
        let content = match content {
            StoredContent::Text { text } => Content::Text(text),
            StoredContent::Thinking { text } => Content::Thinking(text),
            StoredContent::RedactedThinking { data } => Content::RedactedThinking(data),
            StoredContent::Media { mime, name, base64 } => {
                media(mime, name, MediaSource::Base64(base64))
            }
            StoredContent::MediaUrl { mime, name, url } => media(mime, name, MediaSource::Url(url)),
            StoredContent::ToolCall { id, name, arguments } => {
                Content::ToolCall(ToolCall { id, name, arguments })
            }
            StoredContent::Opaque { format, value } => Content::Opaque(Opaque { format, value }),
        };
        Self { signature, ..content.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(message: Message) -> (Record, Vec<u8>) {
        let (record, mut line) =
            (Record::Message(Entry { at: None, ..Entry::now(message) }), Vec::new());
        record.write(&mut line).unwrap();
        (record, line)
    }

    #[test]
    fn a_plain_message_is_stored_in_the_plain_keys() {
        assert_eq!(stored(Message::user("hi")).1, b"{\"role\":\"user\",\"content\":\"hi\"}\n");
    }

    #[test]
    fn any_run_of_blocks_reads_back_in_order_with_its_signatures() {
        let kinds = [
            Content::Text("a\n".into()),
            Content::Thinking(String::new()),
            Content::RedactedThinking("x".into()),
            Content::ToolCall(ToolCall {
                id: "1".into(),
                name: "bash".into(),
                arguments: "{".into(),
            }),
            Content::Media(Media {
                mime: "image/png".into(),
                source: MediaSource::Base64("AA".into()),
                name: None,
            }),
            Content::Opaque(Opaque {
                format: "f".into(),
                value: serde_json::json!({"role": "user"}),
            }),
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let blocks = (0..random.usize(..5)).map(|_| Block {
                signature: (random.u8(..4) == 0).then(|| "sig".into()),
                ..random.choice(&kinds).unwrap().clone().into()
            });
            let (record, line) = stored(Message::new(Role::Assistant, blocks.collect()));
            assert_eq!(Record::parse(&line), Some(record));
        }
    }

    #[test]
    fn a_record_glued_to_a_line_torn_anywhere_is_recovered() {
        let (torn, (record, line)) =
            (stored(Message::user("{\"role\": 茶")).1, stored(Message::assistant("kept")));
        for cut in 0..torn.len() {
            assert_eq!(Record::parse(&[&torn[..cut], &line].concat()).as_ref(), Some(&record));
        }
    }
}
