//! Why a session refuses a command.

use std::path::PathBuf;

use crate::event::SessionId;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no agent {name:?}; there are: {}", known.join(", "))]
    NoAgent { name: String, known: Vec<String> },
    #[error("there is no session {0}: see `crabtalk session list`")]
    NoSession(SessionId),
    #[error("there is no conversation at {}", .0.display())]
    NoFile(PathBuf),
    #[error("no model is set up: run `crabtalk`, or pass --model")]
    NoModel,
    #[error(
        "no provider serves the model {0:?}: add it with `crabtalk config`, or fetch it with `crabtalk model pull`"
    )]
    UnknownModel(String),
    #[error("an agent cannot run on {0:?}, which is an agent: list that one in its `members`")]
    AgentAsModel(String),
    #[error("session {0} is not waiting for that answer")]
    NoQuestion(SessionId),
    #[error("only the owner can approve this")]
    NotOwner,
    #[error("session {0} already has {1} messages waiting")]
    Busy(SessionId, usize),
    #[error("there is nothing to compact yet")]
    NothingToCompact,
    #[error("there is no turn to undo")]
    NothingToUndo,
    #[error("there is no undone turn to redo")]
    NothingToRedo,
    #[error("session {0} is in the middle of a turn: wait for it, or cancel it")]
    Running(SessionId),
    #[error("session {0} has gone on since that turn was shown, so nothing was changed")]
    MovedOn(SessionId),
    #[error("cancelled")]
    Cancelled,
    #[error("the daemon is stopping")]
    Closing,
    /// The disk, a skill or the model failed it.
    #[error("{0:#}")]
    Failed(anyhow::Error),
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}
