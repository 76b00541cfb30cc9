//! The tools whose work is done by the session that hosts them: `ask_user`, `delegate` and
//! `schedule`.

use anyhow::{Context as _, Result, anyhow, ensure};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::oneshot;

use super::{Action, Call, Context, Effect, Job, Output, Tool, define};
use crate::{chat, protocol::wire};

pub enum HostRequest {
    /// The reply is the user's answer, or `None` when there is nobody to ask.
    Ask {
        questions: Vec<wire::AskQuestion>,
        approval: bool,
        reply: oneshot::Sender<Option<String>>,
    },
    Delegate {
        tasks: Vec<Task>,
        reply: oneshot::Sender<String>,
    },
    Schedule {
        request: Box<ScheduleRequest>,
        reply: oneshot::Sender<Result<String, String>>,
    },
}

#[derive(Clone, Debug, Deserialize)]
pub struct Task {
    pub agent: String,
    pub message: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct ScheduleRequest {
    pub action: ScheduleAction,
    pub id: Option<u64>,
    pub prompt: Option<String>,
    pub skill: Option<String>,
    pub cron: Option<String>,
    /// A local date and time, or `HH:MM`.
    pub at: Option<String>,
    pub in_minutes: Option<u64>,
    pub zone: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ScheduleAction {
    Create,
    List,
    Delete,
}

/// Sends the request that `build` makes and waits for its reply.
pub(super) async fn request<T>(
    context: &Context,
    build: impl FnOnce(oneshot::Sender<T>) -> HostRequest,
) -> Result<T> {
    let (reply, answer) = oneshot::channel();
    context.host.send(build(reply)).await.map_err(|_| anyhow!("the turn has ended"))?;
    answer.await.context("the turn ended before an answer came")
}

pub(super) struct AskUser;

#[derive(Deserialize)]
struct Questions {
    questions: Vec<Question>,
}

#[derive(Deserialize)]
struct Question {
    question: String,
    header: Option<String>,
    options: Option<Vec<Choice>>,
    #[serde(alias = "multiSelect")]
    multi_select: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Choice {
    Described { label: String, description: Option<String> },
    Bare(String),
}

impl From<Question> for wire::AskQuestion {
    fn from(question: Question) -> Self {
        let options = question.options.into_iter().flatten().map(|choice| match choice {
            Choice::Described { label, description } => {
                wire::AskOption { label, description: description.unwrap_or_default() }
            }
            Choice::Bare(label) => wire::AskOption { label, description: String::new() },
        });
        Self {
            question: question.question,
            header: question.header.unwrap_or_default(),
            options: options.collect(),
            multi_select: question.multi_select.unwrap_or_default(),
        }
    }
}

impl Tool for AskUser {
    fn definitions<'a>(&'a self, _: &'a Context) -> BoxFuture<'a, Vec<chat::Tool>> {
        let option = json!({
            "type": "object",
            "properties": {"label": {"type": "string"}, "description": {"type": "string"}},
            "required": ["label"],
        });
        let question = json!({
            "type": "object",
            "properties": {
                "question": {"type": "string"},
                "header": {"type": "string"},
                "options": {"type": "array", "items": option},
                "multi_select": {"type": "boolean"},
            },
            "required": ["question"],
        });
        let tool = define(
            "ask_user",
            "Ask the user for a choice or a fact that you need to go on.",
            json!({"questions": {"type": "array", "items": question}}),
            &["questions"],
        );
        Box::pin(async { vec![tool] })
    }

    fn answers_to(&self, name: &str) -> bool {
        name == "ask_user"
    }

    fn action(&self, _: &Context, call: &Call) -> Result<Action> {
        Ok(Action::new(&call.name, Effect::Look).within(None))
    }

    fn run<'a>(
        &'a self,
        context: &'a Context,
        call: &'a Call,
        _: &'a mut Job,
    ) -> BoxFuture<'a, Result<Output>> {
        Box::pin(async move {
            let Questions { questions } = call.parse()?;
            ensure!(!questions.is_empty(), "ask_user needs at least one question");
            let questions = questions.into_iter().map(Into::into).collect();
            request(context, |reply| HostRequest::Ask { questions, approval: false, reply })
                .await?
                .map(Output::text)
                .context("nobody answered; go on with your best judgement, or say what you need")
        })
    }
}

pub(super) struct Delegate;

#[derive(Deserialize)]
struct Tasks {
    tasks: Vec<Task>,
}

impl Tool for Delegate {
    fn definitions<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Vec<chat::Tool>> {
        let task = json!({
            "type": "object",
            "properties": {"agent": {"type": "string"}, "message": {"type": "string"}},
            "required": ["agent", "message"],
        });
        let tool = define(
            "delegate",
            "Give tasks to other agents, in parallel. Each sees only its message.",
            json!({"tasks": {"type": "array", "items": task}}),
            &["tasks"],
        );
        let usable = !context.agent.members.is_empty()
            && context.ancestors.len() < context.config.system.tasks.max_depth;
        Box::pin(async move { usable.then_some(tool).into_iter().collect() })
    }

    fn answers_to(&self, name: &str) -> bool {
        name == "delegate"
    }

    fn action(&self, _: &Context, call: &Call) -> Result<Action> {
        Ok(Action::new(&call.name, Effect::Look).within(None))
    }

    fn run<'a>(
        &'a self,
        context: &'a Context,
        call: &'a Call,
        _: &'a mut Job,
    ) -> BoxFuture<'a, Result<Output>> {
        Box::pin(async move {
            let Tasks { tasks } = call.parse()?;
            ensure!(!tasks.is_empty(), "delegate needs at least one task");
            request(context, |reply| HostRequest::Delegate { tasks, reply }).await.map(Output::text)
        })
    }
}

pub(super) struct Schedule;

impl Tool for Schedule {
    fn definitions<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Vec<chat::Tool>> {
        let tool = define(
            "schedule",
            "Run a prompt later in this conversation. To create, give prompt and one of cron, at, in_minutes.",
            json!({
                "action": {"type": "string", "enum": ["create", "list", "delete"]},
                "prompt": {"type": "string"},
                "skill": {"type": "string", "description": "instead of prompt"},
                "cron": {"type": "string", "description": "repeats, e.g. 0 9 * * 1-5"},
                "at": {"type": "string", "description": "once: HH:MM or YYYY-MM-DD HH:MM"},
                "in_minutes": {"type": "integer"},
                "zone": {"type": "string", "description": "IANA time zone"},
                "id": {"type": "integer", "description": "job to delete"},
            }),
            &["action"],
        );
        Box::pin(async { context.ancestors.is_empty().then_some(tool).into_iter().collect() })
    }

    fn answers_to(&self, name: &str) -> bool {
        name == "schedule"
    }

    fn action(&self, context: &Context, call: &Call) -> Result<Action> {
        // A job would outlive the delegation, and with it the parent's limits.
        ensure!(context.ancestors.is_empty(), "a delegated agent cannot use schedule");
        let effect = match call.parse::<ScheduleRequest>()?.action {
            ScheduleAction::List => Effect::Look,
            ScheduleAction::Create | ScheduleAction::Delete => Effect::Keep,
        };
        Ok(Action::new(&call.name, effect))
    }

    fn run<'a>(
        &'a self,
        context: &'a Context,
        call: &'a Call,
        _: &'a mut Job,
    ) -> BoxFuture<'a, Result<Output>> {
        Box::pin(async move {
            let job = call.parse()?;
            let done = request(context, |reply| HostRequest::Schedule { request: job, reply });
            Ok(done.await?.map_or_else(Output::error, Output::text))
        })
    }
}
