//! Why a model call failed: what happened, whose fault it is, and whether to try again.

use std::time::Duration;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    /// For the user. It never holds a secret.
    pub message: String,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// The request is wrong, or cannot be translated.
    Invalid,
    /// The prompt does not fit the model's window.
    ContextTooLong,
    UnknownModel,
    Unauthorized,
    RateLimited,
    BudgetSpent,
    Overloaded,
    Timeout,
    /// The provider could not be reached, failed, or sent something unreadable.
    Upstream,
    /// Something of ours that the call needs, such as the store, is away.
    Unavailable,
}

impl Fault {
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_after: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(FaultKind::Invalid, message)
    }

    pub fn upstream(message: impl Into<String>) -> Self {
        Self::new(FaultKind::Upstream, message)
    }
}
