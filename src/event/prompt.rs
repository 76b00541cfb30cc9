//! Who speaks, and how a prompt came to be.

use serde::{Deserialize, Serialize};

use super::PromptId;

/// What the user is taken to say when they accept a plan without a word.
pub const ACCEPTANCE: &str = "Go ahead with the plan.";

/// A speaker, apart from the place where they spoke: many people share a group chat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Person {
    pub id: String,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Owner,
    /// Cannot approve a call.
    Guest,
}

impl Person {
    pub fn owner(id: impl Into<String>) -> Self {
        Self { id: id.into(), role: Role::Owner }
    }

    /// The owner has an id in each app, and is the same person in all of them.
    pub fn is(&self, other: &Self) -> bool {
        self.role == other.role && (self.role == Role::Owner || self.id == other.id)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    #[default]
    Typed,
    /// A scheduled job, by its id.
    Job(u64),
    /// Another agent delegated it.
    Task,
    /// An app that calls the agent as a model.
    App,
    /// A package's set-up.
    Setup,
    /// A hook that failed at the end of the turn, which it sends back to work.
    Hook,
}

impl Origin {
    /// Whether its turn is still of use once the process that waited for it has gone.
    pub fn survives_restart(self) -> bool {
        matches!(self, Self::Typed | Self::Job(_))
    }
}

/// Whether a turn's questions can be answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attendance {
    /// They are refused at once.
    #[default]
    Unattended,
    /// They are refused once no client is there.
    WhileConnected,
    /// They wait for a client to come back.
    Returning,
}

/// A prompt, as clients show it.
#[derive(Clone, Debug, PartialEq)]
pub struct Said {
    pub id: PromptId,
    pub text: String,
    /// The names of its attachments.
    pub files: Vec<String>,
    pub person: Person,
    pub origin: Origin,
    /// The sender's own name for it.
    pub key: Option<String>,
}
