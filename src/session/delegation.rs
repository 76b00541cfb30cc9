//! `delegate`: tasks that one agent gives to its members, each in a child session.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use futures_util::future::{BoxFuture, join_all};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::command::Parent;
use super::{Sessions, Submission, Target, Task};
use crate::chat;
use crate::event::{Answer, Origin, Question, TaskState, first_line};
use crate::tools::{Action, Call, Context, Effect, Host, Invocation, Output, Tool, define};
use crate::trace;
use crate::transcript::Prompt;

/// Weak, because the sessions own their tools.
pub fn tool(sessions: Weak<Sessions>) -> Arc<dyn Tool> {
    Arc::new(Delegate(sessions))
}

struct Delegate(Weak<Sessions>);

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    tasks: Vec<Assignment>,
}

#[derive(Deserialize, JsonSchema)]
struct Assignment {
    agent: String,
    message: String,
}

impl Tool for Delegate {
    fn definitions<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Vec<chat::Tool>> {
        let about = "Give tasks to other agents, in parallel. Each sees only its message.";
        let usable = !context.agent.members.is_empty()
            && context.ancestors.len() < context.config.system.tasks.max_depth;
        Box::pin(
            async move { Vec::from_iter(usable.then(|| define::<Arguments>("delegate", about))) },
        )
    }

    fn answers_to(&self, name: &str) -> bool {
        name == "delegate"
    }

    fn action(&self, _: &Context, call: &Call) -> Result<Action> {
        Ok(Action::new(&call.name, Effect::Delegate).within(None))
    }

    fn run<'a>(
        &'a self,
        context: &'a Context,
        call: &'a Call,
        _: &'a mut Invocation,
    ) -> BoxFuture<'a, Result<Output>> {
        Box::pin(async move {
            let Arguments { tasks } = call.parse()?;
            ensure!(!tasks.is_empty(), "delegate needs at least one task");
            let (sessions, context) =
                (self.0.upgrade().context("the daemon is stopping")?, context.clone());
            // A task of its own, which sees the children to their end even if this call is dropped.
            let span = trace::Parent::current();
            let reports = tokio::spawn(async move {
                let slots = Semaphore::new(context.config.system.tasks.max_concurrent.max(1));
                let all = tasks.into_iter().map(|task| track(&sessions, &context, &slots, task));
                trace::within(span, std::pin::pin!(join_all(all))).await
            });
            Ok(Output::text(Value::from(reports.await?).to_string()))
        })
    }
}

/// Runs a task, keeps the list of tasks up to date, and reports its result or error.
async fn track(
    sessions: &Arc<Sessions>,
    context: &Context,
    slots: &Semaphore,
    task: Assignment,
) -> Value {
    let (agent, tasks) = (task.agent.clone(), &sessions.tasks);
    let id = tasks.add(Task {
        agent: agent.clone(),
        parent: context.session,
        session: None,
        state: TaskState::Queued,
        message: first_line(&task.message),
        error: None,
    });
    let result =
        run(sessions, context, slots, id, task).await.map_err(|error| format!("{error:#}"));
    tasks.update(id, |task| {
        task.state = if result.is_ok() { TaskState::Finished } else { TaskState::Failed };
        task.error = result.clone().err();
    });
    tasks.forget_ended_beyond(context.config.system.tasks.viewable_window);
    json!({"agent": agent, "result": result.as_ref().ok(), "error": result.as_ref().err()})
}

async fn run(
    sessions: &Arc<Sessions>,
    context: &Context,
    slots: &Semaphore,
    id: u64,
    Assignment { agent, message }: Assignment,
) -> Result<String> {
    let (limits, name) = (&context.config.system.tasks, &context.agent.name);
    ensure!(
        context.agent.members.contains(&agent),
        "{agent:?} is not one of the members of {name}"
    );
    ensure!(
        context.is_local_only()
            || context.config.agents.get(&agent).is_none_or(|it| !it.local_only),
        "{agent} is local-only, so its answer cannot go to {name}, which is not"
    );
    ensure!(
        context.ancestors.len() < limits.max_depth,
        "delegation goes at most {} deep (max_depth)",
        limits.max_depth
    );
    let Some(_slot) = context.cancel.run_until_cancelled(slots.acquire()).await else {
        bail!("cancelled")
    };

    let parent = Parent {
        lineage: std::iter::once(&context.agent).chain(&context.ancestors).cloned().collect(),
        trail: context.trail.clone(),
        read_only: context.read_only.clone(),
        sender: context.sender.clone(),
        host: Arc::new(Relay { sessions: sessions.clone(), task: id, above: context.host.clone() }),
        cancel: context.cancel.clone(),
        stages: context.stages.clone(),
        budget: sessions.budget(context.session).context("cancelled")?,
    };
    let prompt = Prompt {
        origin: Origin::Task,
        env: context.env.clone(),
        span: trace::Parent::current(),
        plan: context.read_only.is_on().then_some(true),
        ..Prompt::new(context.person.clone())
    };
    let (cwd, parent) = (Some(context.cwd.clone()), Some(parent));
    // A sender of its own keeps the child from becoming anyone's latest conversation.
    let target = Target::New { agent, sender: format!("task:{}", context.session) };
    let submission = Submission { cwd, parent, by_model: true, ..Submission::new(message, prompt) };
    let child = sessions.submit(target, submission).await?;
    sessions.tasks.update(id, |task| {
        (task.session, task.state) = (Some(child.session), TaskState::InProgress);
    });

    let seconds = limits.task_timeout;
    let report = tokio::time::timeout(Duration::from_secs(seconds), child.events.report()).await;
    sessions.kill(child.session).await?;
    let report = report.map_err(|_| anyhow!("stopped after {seconds} s (task_timeout)"))?;
    report.ending.error().map_or_else(|| Ok(report.text.clone()), |error| Err(anyhow!(error)))
}

/// Puts a task's questions to the user of the turn that began it all.
struct Relay {
    sessions: Arc<Sessions>,
    task: u64,
    above: Arc<dyn Host>,
}

impl Host for Relay {
    fn ask(&self, question: Question) -> BoxFuture<'_, Option<Answer>> {
        Box::pin(async move {
            self.sessions.tasks.update(self.task, |task| task.state = TaskState::Blocked);
            let answer = self.above.ask(question).await;
            self.sessions.tasks.update(self.task, |task| task.state = TaskState::InProgress);
            answer
        })
    }
}
