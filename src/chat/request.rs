//! What is asked of a model.

use std::time::Duration;

use serde_json::{Map, Value};

use super::{CacheMark, Message, Schema};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub model: String,
    /// The system prompt is the leading `Role::System` messages.
    pub messages: Vec<Message>,
    pub tools: Vec<Tool>,
    pub tool_choice: ToolChoice,
    pub parallel_tool_calls: Option<bool>,
    pub max_tokens: Option<u32>,
    pub sampling: Sampling,
    pub stop: Vec<String>,
    pub reasoning: Option<Reasoning>,
    pub output: OutputFormat,
    pub local: LocalOptions,
}

/// What only a model in this process takes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LocalOptions {
    /// Whose prompt it is. The cache is shared only among one owner's requests, or its hits would let
    /// others guess a prompt token by token.
    pub owner: String,
    /// The least that the caller needs.
    pub context_window: Option<u32>,
    /// How long the model stays loaded afterwards. `Duration::MAX` is until its memory is needed.
    pub keep_alive: Option<Duration>,
    pub repeat_penalty: Option<f64>,
    /// How many of the answer's last tokens the penalties count; -1 is all.
    pub repeat_last_n: Option<i32>,
    /// Variables for the chat template.
    pub template_values: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// It has an object at its root.
    pub parameters: Schema,
    pub strict: bool,
    pub cache: Option<CacheMark>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ToolChoice {
    #[default]
    Auto,
    None,
    Required,
    Named(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sampling {
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub top_k: Option<u32>,
    pub min_p: Option<f64>,
    pub frequency_penalty: Option<f64>,
    pub presence_penalty: Option<f64>,
    pub seed: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reasoning {
    Off,
    /// The model decides how much to think.
    Adaptive,
    Effort(Effort),
    Budget(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effort {
    Minimal,
    Low,
    Medium,
    High,
    Max,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum OutputFormat {
    #[default]
    Text,
    JsonObject,
    JsonSchema {
        name: String,
        schema: Value,
        strict: bool,
    },
}
