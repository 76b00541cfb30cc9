//! Messages and the blocks that they are made of.

use serde_json::Value;

/// Who speaks. Tool results travel in `User` messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Assistant,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub role: Role,
    /// The model that wrote an assistant message. Its signatures are valid for that model only.
    pub origin: Option<String>,
    pub blocks: Vec<Block>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub content: Content,
    /// A provider's proof that it wrote this block, to be sent back unchanged.
    pub signature: Option<String>,
    pub cache: Option<CacheMark>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Text(String),
    Media(Media),
    Thinking(String),
    RedactedThinking(String),
    ToolCall(ToolCall),
    ToolResult(ToolResult),
    Opaque(Opaque),
}

/// Asks the provider to cache the prompt up to and including the marked item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheMark {
    FiveMinutes,
    OneHour,
}

/// An image, a document or a sound.
#[derive(Clone, Debug, PartialEq)]
pub struct Media {
    pub mime: String,
    pub source: MediaSource,
    pub name: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum MediaSource {
    Base64(String),
    Url(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// JSON text as the model wrote it, which may be empty or invalid.
    pub arguments: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolResult {
    pub call_id: String,
    /// Text and media.
    pub content: Vec<Block>,
    pub is_error: bool,
}

/// A block that only the format it came from understands.
#[derive(Clone, Debug, PartialEq)]
pub struct Opaque {
    pub format: String,
    pub value: Value,
}

impl Message {
    pub fn new(role: Role, blocks: Vec<Block>) -> Self {
        Self { role, origin: None, blocks }
    }

    pub fn system(text: impl Into<String>) -> Self {
        Self::new(Role::System, vec![Block::text(text)])
    }

    pub fn user(text: impl Into<String>) -> Self {
        Self::new(Role::User, vec![Block::text(text)])
    }

    #[cfg(test)]
    pub fn assistant(text: impl Into<String>) -> Self {
        Self::new(Role::Assistant, vec![Block::text(text)])
    }

    /// The text blocks, joined.
    pub fn text(&self) -> String {
        self.blocks.iter().filter_map(Block::as_text).collect()
    }

    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.blocks.iter().filter_map(|block| match &block.content {
            Content::ToolCall(call) => Some(call),
            _ => None,
        })
    }

    pub fn tool_results(&self) -> impl Iterator<Item = &ToolResult> {
        self.blocks.iter().filter_map(|block| match &block.content {
            Content::ToolResult(result) => Some(result),
            _ => None,
        })
    }
}

impl Block {
    pub fn text(text: impl Into<String>) -> Self {
        Content::Text(text.into()).into()
    }

    pub fn is_reasoning(&self) -> bool {
        matches!(self.content, Content::Thinking(_) | Content::RedactedThinking(_))
    }

    pub fn as_text(&self) -> Option<&str> {
        match &self.content {
            Content::Text(text) => Some(text),
            _ => None,
        }
    }
}

impl From<Content> for Block {
    fn from(content: Content) -> Self {
        Self { content, signature: None, cache: None }
    }
}

impl ToolResult {
    pub fn error(call_id: impl Into<String>, text: impl Into<String>) -> Self {
        Self { call_id: call_id.into(), content: vec![Block::text(text)], is_error: true }
    }

    /// The text blocks, one to a line.
    pub fn text(&self) -> String {
        self.content.iter().filter_map(Block::as_text).collect::<Vec<_>>().join("\n")
    }
}
