//! One message of a conversation, with what is stored beside it.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::chat::{Content, Message, Role, ToolResult};
use crate::config::Env;
use crate::event::{Attendance, Origin, Person, PromptId, Said};

/// A prompt, a reply, or one tool result.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub message: Message,
    pub at: Option<Timestamp>,
    /// Its place in the file, from 1, which spares a listing from counting.
    pub number: Option<u64>,
    /// On a prompt: the folder that it was sent from.
    pub cwd: Option<PathBuf>,
    /// On a reply: the size of the context with it, as the provider reported.
    pub tokens: Option<u64>,
    /// Absent from the prompts that 0.1.0 and earlier stored.
    pub prompt: Option<Box<Prompt>>,
    /// The models that refused its media. A later line says so.
    pub refused_by: Vec<String>,
}

/// What a turn needs to know of a prompt, also after a restart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prompt {
    pub id: PromptId,
    pub person: Person,
    /// What the model calls them.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// No hosted model may see it, nor its answer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub local_only: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub origin: Origin,
    #[serde(default, skip_serializing_if = "is_default")]
    pub attendance: Attendance,
    /// While it waits: it may join a running turn. As a message: it did.
    #[serde(default, skip_serializing_if = "is_default")]
    pub steers: bool,
    /// A script sent it, so the terminal does not open with its conversation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub one_shot: bool,
    /// In place of the agent's model.
    #[serde(skip_serializing_if = "is_default")]
    pub model: Option<String>,
    /// Plan mode is on, or ends with this prompt.
    #[serde(skip_serializing_if = "is_default")]
    pub plan: Option<bool>,
    /// The most that its turn may spend, in microdollars.
    #[serde(skip_serializing_if = "is_default")]
    pub budget: Option<u64>,
    /// The sender's name for it, so that sending it again does not store it again.
    #[serde(skip_serializing_if = "is_default")]
    pub key: Option<String>,
    /// The client's environment. It is never stored.
    #[serde(skip)]
    pub env: Option<Env>,
    /// The span in which it was made, and of which its turn is a child. It is never stored.
    #[serde(skip)]
    pub span: Option<crate::trace::Parent>,
    /// What the user wrote, if a skill or an attached file made the message longer.
    #[serde(skip_serializing_if = "is_default")]
    pub typed: Option<String>,
    /// The names of its attachments.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: Vec<String>,
    /// The `allowed-tools` of that skill.
    #[serde(default, skip_serializing_if = "is_default")]
    pub grants: Vec<String>,
    /// The files of the memories that are shown with it, in this turn and every later one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recalled: Vec<String>,
}

/// A turn that has started and not ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenTurn {
    pub prompt: Prompt,
    pub cwd: PathBuf,
    /// How often the daemon has died during it.
    pub crashes: u32,
    /// The daemon stopped in good order, so the next start counts no crash.
    pub paused: bool,
    /// The folder that it has a snapshot of.
    #[serde(skip_serializing_if = "is_default")]
    pub snapshot: Option<PathBuf>,
    /// Microdollars of its budget.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spent: u64,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Prompt {
    pub fn new(person: Person) -> Self {
        Self {
            id: PromptId::new(),
            person,
            name: None,
            local_only: false,
            origin: Origin::Typed,
            attendance: Attendance::Unattended,
            steers: false,
            one_shot: false,
            model: None,
            plan: None,
            budget: None,
            key: None,
            env: None,
            span: None,
            typed: None,
            files: Vec::new(),
            grants: Vec::new(),
            recalled: Vec::new(),
        }
    }

    pub fn plans(&self) -> bool {
        self.plan == Some(true)
    }
}

impl OpenTurn {
    pub fn new(prompt: Prompt, cwd: PathBuf) -> Self {
        Self { prompt, cwd, crashes: 0, paused: false, snapshot: None, spent: 0 }
    }
}

impl Entry {
    pub fn now(message: Message) -> Self {
        let at = Timestamp::from_second(Timestamp::now().as_second()).ok();
        let (number, cwd, tokens, prompt, refused_by) = Default::default();
        Self { message, at, number, cwd, tokens, prompt, refused_by }
    }

    pub fn result(result: ToolResult) -> Self {
        Self::now(Message::new(Role::User, vec![Content::ToolResult(result).into()]))
    }

    pub fn is_prompt(&self) -> bool {
        self.message.role == Role::User && self.message.tool_results().next().is_none()
    }

    pub fn is_reply(&self) -> bool {
        self.message.role == Role::Assistant
    }

    /// A prompt that steers is part of the turn that it joined.
    pub fn starts_turn(&self) -> bool {
        self.is_prompt() && !self.prompt.as_ref().is_some_and(|prompt| prompt.steers)
    }

    pub fn prompt_id(&self) -> Option<PromptId> {
        self.prompt.as_ref().map(|prompt| prompt.id)
    }

    pub fn said(&self) -> Option<Arc<Said>> {
        let Prompt { id, person, origin, key, typed, files, .. } = self.prompt.as_deref()?;
        let text = typed.clone().unwrap_or_else(|| self.message.text());
        Some(Arc::new(Said {
            id: *id,
            text,
            files: files.clone(),
            person: person.clone(),
            origin: *origin,
            key: key.clone(),
        }))
    }
}
