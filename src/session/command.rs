//! What a session can be told.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::budget::TurnBudget;
use super::undo::{Rewind, Rewound};
use super::{Error, Subscription};
use crate::chat::Media;
use crate::config::Agent;
use crate::event::{Answer, PromptId, QuestionId, SessionId};
use crate::tools::{Host, ReadOnly, Stage, Trail};
use crate::transcript::{Entry, Located, Prompt};

pub struct Submission {
    pub text: String,
    pub media: Vec<Media>,
    /// In place of the folder of the session's last turn.
    pub cwd: Option<PathBuf>,
    pub prompt: Prompt,
    pub follow: Follow,
    pub parent: Option<Parent>,
    /// A model wrote it, so a skill that it names is not the user's choice.
    pub by_model: bool,
}

/// What the sender of a prompt wants to hear.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Follow {
    /// The turn that takes it.
    Turn,
    /// All that happens in the session.
    Session,
}

/// A prompt that is on disk.
pub struct Submitted {
    pub session: SessionId,
    pub agent: String,
    pub prompt: PromptId,
    pub events: Subscription,
}

/// What a delegated task inherits from the turn that gave it.
#[derive(Clone)]
pub struct Parent {
    /// The agents above, nearest first.
    pub lineage: Vec<Arc<Agent>>,
    pub trail: Trail,
    pub read_only: ReadOnly,
    pub sender: String,
    pub host: Arc<dyn Host>,
    pub cancel: CancellationToken,
    pub stages: Vec<Arc<dyn Stage>>,
    pub budget: Arc<TurnBudget>,
}

pub type Reply<T> = oneshot::Sender<Result<T, Error>>;

pub enum Command {
    Submit {
        place: Located,
        entry: Box<Entry>,
        follow: Follow,
        parent: Option<Box<Parent>>,
        reply: Reply<Submitted>,
    },
    Watch {
        since: Option<PromptId>,
        attends: bool,
        reply: Reply<Subscription>,
    },
    Answer {
        question: QuestionId,
        answer: Answer,
        reply: Reply<()>,
    },
    /// Of one prompt, or of all that runs and waits. Answered once that has ended.
    Cancel {
        only: Option<PromptId>,
        then: AfterCancel,
        reply: Reply<()>,
    },
    Compact(Reply<String>),
    Rewind(Rewind, Reply<Rewound>),
    /// Takes up what an earlier process left unfinished, and answers with those prompts.
    Recover(Reply<Vec<Prompt>>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AfterCancel {
    Stay,
    Unload,
    Delete,
}

impl Submission {
    pub fn new(text: String, prompt: Prompt) -> Self {
        let (media, cwd, parent) = Default::default();
        Self { text, prompt, media, cwd, follow: Follow::Turn, parent, by_model: false }
    }
}
