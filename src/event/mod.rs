//! What a session tells its clients, in terms that belong to no protocol. It does no I/O.

mod call;
mod ending;
mod ids;
mod prompt;
mod question;
pub mod todo;

use std::sync::Arc;

pub use call::{CallReport, Diff, first_line, subject};
pub use ending::{Ending, Failure, Report, Spent};
pub use ids::{PromptId, QuestionId, SessionId};
pub use prompt::{ACCEPTANCE, Attendance, Origin, Person, Role, Said};
pub use question::{Answer, Approval, Choice, Query, QueryOption, Question};

use crate::chat::ToolCall;

/// Takes a turn's events. It never waits.
pub type Sink = Arc<dyn Fn(Event) + Send + Sync>;

#[derive(Clone, Debug)]
pub enum Event {
    /// A prompt is stored, and the model has not seen it yet.
    Waiting(Arc<Said>),
    /// A turn begins with this prompt.
    Started(Arc<Said>),
    /// This prompt joins the running turn.
    Steered(Arc<Said>),
    /// A waiting prompt was cancelled.
    Dropped(PromptId),
    Text(String),
    Thinking(String),
    /// A round of tools begins.
    Calls(Arc<[ToolCall]>),
    CallEnded(Arc<CallReport>),
    RoundEnded,
    Asked(QuestionId, Arc<Question>),
    /// The question was answered, timed out or cancelled.
    Closed(QuestionId),
    /// A remark by the daemon, such as that it compacted the context.
    Notice(String),
    /// A delegated task has changed its state.
    Task(u64, TaskState),
    /// Events are missing here, because they outgrew what is kept for a subscriber.
    Skipped,
    /// All that happened before the subscription has been sent.
    CaughtUp,
    Ended(Arc<Report>),
    /// The conversation has been given its title.
    Titled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskState {
    Queued,
    InProgress,
    /// It waits for the user's answer.
    Blocked,
    Finished,
    Failed,
}
