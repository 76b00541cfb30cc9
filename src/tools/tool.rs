//! The interface between a tool and the dispatcher.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, anyhow, bail};
use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{Context, Output, output::Capture, policy::Permit, scratch::Scratch};
use crate::chat;

pub trait Tool: Send + Sync {
    /// What to offer the model in this context: one definition, several or none.
    fn definitions<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Vec<chat::Tool>>;

    /// Whether calls to `name` are this tool's. It may be a name that is not offered.
    fn answers_to(&self, name: &str) -> bool;

    /// Says what the call would do, without doing it. An error here is the call's result.
    fn action(&self, context: &Context, call: &Call) -> Result<Action>;

    /// Runs an approved call. On cancel and on timeout the future is dropped.
    fn run<'a>(
        &'a self,
        context: &'a Context,
        call: &'a Call,
        job: &'a mut Job,
    ) -> BoxFuture<'a, Result<Output>>;
}

/// A tool call whose arguments are known to be a JSON object.
#[derive(Clone, Debug)]
pub struct Call {
    pub name: String,
    pub arguments: Map<String, Value>,
}

/// A call as the policy sees it.
#[derive(Clone, Debug)]
pub struct Action {
    /// The name that rules are matched against.
    pub tool: String,
    pub effect: Effect,
    /// What the pattern of a rule, `tool(pattern)`, is matched against.
    pub subject: String,
    /// `None` for a tool that bounds its own wait.
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Changes nothing and stays on this machine.
    Look,
    /// Changes what the agent keeps: its memory or its schedule.
    Keep,
    /// Asks something of the outside world.
    Query,
    /// May change the outside world.
    Act,
    /// Reads at or under a path, as the model wrote it.
    Read(PathBuf),
    /// Writes a path, as the model wrote it.
    Write(PathBuf),
    /// Runs the subject in a shell.
    Command { unsandboxed: bool },
}

/// What the dispatcher lends to a running call.
pub struct Job {
    /// The tool that the policy judged the call to be.
    pub(super) judged: String,
    pub(super) permit: Permit,
    pub(super) scratch: Scratch,
    /// Output so far, which the model gets even if the call is cut short.
    pub(super) capture: Capture,
}

impl Call {
    pub(super) fn new(call: &chat::ToolCall) -> Result<Self> {
        let name = call.name.clone();
        let text = call.arguments.trim();
        let arguments = match serde_json::from_str(if text.is_empty() { "{}" } else { text }) {
            Ok(Value::Object(arguments)) => arguments,
            Ok(Value::Null) => Map::new(),
            Ok(_) => bail!("the arguments of {name} must be a JSON object"),
            Err(error) => bail!("the arguments of {name} are not valid JSON: {error}"),
        };
        Ok(Self { name, arguments })
    }

    /// The arguments as `T`, or an error that names the one at fault. A null counts as left out.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let given = self.arguments.clone().into_iter().filter(|(_, value)| !value.is_null());
        serde_path_to_error::deserialize(Value::Object(given.collect()))
            .map_err(|error| anyhow!("bad arguments for {}: {error}", self.name))
    }
}

impl Action {
    const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

    pub fn new(tool: impl Into<String>, effect: Effect) -> Self {
        let timeout = Some(Self::DEFAULT_TIMEOUT);
        Self { tool: tool.into(), effect, subject: String::new(), timeout }
    }

    pub fn on(self, subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), ..self }
    }

    pub fn within(self, timeout: Option<Duration>) -> Self {
        Self { timeout, ..self }
    }
}

/// A definition whose arguments are `properties`, a JSON object of schemas.
pub fn define(name: &str, description: &str, properties: Value, required: &[&str]) -> chat::Tool {
    chat::Tool {
        name: name.to_owned(),
        description: description.to_owned(),
        parameters: serde_json::json!({
            "type": "object",
            "properties": properties,
            "required": required,
        })
        .into(),
        ..Default::default()
    }
}
