//! Gives a turn what it runs on: the agent's model, instructions, tools, skills and memories.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::budget::TurnBudget;
use super::command::Parent;
use super::undo::Snapshot;
use super::{Error, Submission, routed, spans, trust};
use crate::blocking;
use crate::chat::{Block, Content, Message, Role, ToolCall, ToolResult};
use crate::config::{Agent, LiveConfig};
use crate::event::{CallReport, Ending, Event, Failure, Person, Report, Sink};
use crate::memory::{Memory, Quotes, Shelf};
use crate::paths::Home;
use crate::people::People;
use crate::router::Router;
use crate::skills::{self, Skills};
use crate::tools::{self, Dispatcher, Grants, Hooks, Host, Stage};
use crate::trace::{self, Span};
use crate::transcript::{Entry, Located, Log, OpenTurn, SharedLog};
use crate::turn::{self, Caller, ContextBudget, Frame, Stop, Turn};

pub struct Runner {
    pub home: Home,
    pub config: Arc<LiveConfig>,
    pub router: Arc<Router>,
    pub tools: Arc<Dispatcher>,
    pub memory: Memory,
    pub people: People,
    pub skills: Skills,
}

/// What a session lends to its turn, or to a compaction.
pub struct Setting {
    pub place: Located,
    pub log: SharedLog,
    pub events: Sink,
    pub stop: Stop,
}

impl Runner {
    pub fn agent(&self, name: &str) -> Result<Arc<Agent>, Error> {
        let config = self.config.current();
        let unknown =
            || Error::NoAgent { name: name.into(), known: config.agents.keys().cloned().collect() };
        config.agents.get(name).cloned().ok_or_else(unknown)
    }

    /// The model that a turn of `agent` runs on.
    pub async fn choose_model(&self, agent: &Agent, chosen: Option<&str>) -> Result<String, Error> {
        let config = self.config.current();
        let named = chosen.or(agent.model.as_deref()).filter(|model| !model.is_empty());
        let model = named.or(config.active_model()).ok_or(Error::NoModel)?.to_owned();
        if self.router.names_agent(&model) {
            return Err(Error::AgentAsModel(model));
        }
        if self.router.serves(&model).await { Ok(model) } else { Err(Error::UnknownModel(model)) }
    }

    pub(super) async fn caller(
        &self,
        place: &Located,
        ancestors: &[Arc<Agent>],
        person: Option<&Person>,
        chosen: Option<&str>,
        budget: Option<Arc<TurnBudget>>,
    ) -> Result<Caller, Error> {
        let agent = self.agent(&place.agent)?;
        let model = self.choose_model(&agent, chosen).await?;
        let context = self.call_context(&[&[agent], ancestors].concat(), person);
        Ok(routed::caller(&self.router, context, place.id, model, budget))
    }

    /// The prompt as it is stored: with its skill expanded, and with the memories that bear on it.
    pub(super) async fn prepare(
        &self,
        agent: &str,
        sender: &str,
        submission: Submission,
    ) -> Result<Entry, Error> {
        let Submission { mut text, media, cwd, mut prompt, parent, by_model, .. } = submission;
        let (config, agent) = (self.config.current(), self.agent(agent)?);
        self.choose_model(&agent, prompt.model.as_deref()).await?;
        let sender = parent.as_ref().map_or(sender, |parent| &parent.sender).to_owned();
        let lineage: Vec<_> =
            [agent].into_iter().chain(parent.into_iter().flat_map(|it| it.lineage)).collect();
        let memory = self.shelf(&lineage, &sender, &prompt.person).await?;
        let cwd = self.working_folder(&memory.space, cwd).await?;
        prompt.local_only = memory.is_local_only();
        prompt.recalled = memory.auto_recall(&text, config.system.memory.recall_limit).await;
        let skills = self.skills.within(cwd.as_deref().filter(|_| memory.space.is_owners()));
        let skills = if by_model { skills.for_model() } else { skills };
        if let Some(skill) = skills.expand(&config, &lineage, &text).await? {
            prompt.typed.get_or_insert(std::mem::replace(&mut text, skill.text));
            prompt.grants = skill.allowed_tools;
        }
        let media = media.into_iter().map(|media| Content::Media(media).into());
        let message =
            Message::new(Role::User, [Block::text(text)].into_iter().chain(media).collect());
        Ok(Entry { cwd, prompt: Some(Box::new(prompt)), ..Entry::now(message) })
    }

    pub(super) async fn run(
        &self,
        setting: Setting,
        open: OpenTurn,
        host: Arc<dyn Host>,
        parent: Option<Parent>,
        budget: Arc<TurnBudget>,
    ) -> Report {
        let (stop, is_delegate) = (setting.stop.clone(), parent.is_some());
        let (log, events) = (setting.log.clone(), setting.events.clone());
        let span = spans::begin_turn(&setting.place, open.prompt.span);
        let snapshot = Arc::new(Snapshot::new(&self.home, &open, log, events));
        let stages = match &parent {
            Some(parent) => parent.stages.clone(),
            None if open.prompt.plans() => vec![budget.clone() as _],
            None => vec![budget.clone() as _, snapshot.clone() as _],
        };
        let assembled = self.assemble(setting, open, host, parent, stages, budget.clone());
        let mut report = match stop.run(Box::pin(assembled)).await {
            Ok(Ok(turn)) => {
                trace::within(span.as_ref().map(Span::as_parent), Box::pin(turn.run()).as_mut())
                    .await
            }
            Ok(Err(error)) => Ending::Failed(Failure::Other(error.to_string())).into(),
            Err(ending) => ending.into(),
        };
        match report.ending {
            Ending::Paused => budget.save().await,
            _ => snapshot.end(None).await,
        }
        spans::end_turn(span, &report);
        if !is_delegate {
            budget.total(&mut report.spent);
        }
        report
    }

    async fn assemble(
        &self,
        Setting { place, log, events, stop }: Setting,
        OpenTurn { prompt, cwd, .. }: OpenTurn,
        host: Arc<dyn Host>,
        parent: Option<Parent>,
        stages: Vec<Arc<dyn Stage>>,
        spending: Arc<TurnBudget>,
    ) -> Result<Turn, Error> {
        let agent = self.agent(&place.agent)?;
        let (trail, read_only) =
            parent.as_ref().map(|it| (it.trail.clone(), it.read_only.clone())).unwrap_or_default();
        if prompt.plans() {
            read_only.set(true);
        }
        let (ancestors, sender, host) = match parent {
            Some(Parent { lineage, sender, host, .. }) => (lineage, sender, host),
            None => (Vec::new(), place.sender.clone(), host),
        };
        let (person, model) = (&prompt.person, prompt.model.as_deref());
        let caller = self.caller(&place, &ancestors, Some(person), model, Some(spending)).await?;
        let lineage = [std::slice::from_ref(&agent), &ancestors].concat();
        let memory = self.shelf(&lineage, &sender, person).await?;
        let cwd = self.working_folder(&memory.space, Some(cwd.clone())).await?.unwrap_or(cwd);
        let (config, is_first) = (self.config.current(), log.read().await.count() <= 1);
        let (home, env) = (self.home.clone(), config.origin.env.clone());
        let project = match memory.space.is_owners() {
            true => trust::project_settings(home, env, cwd.clone(), is_first).await,
            false => Default::default(),
        };
        project.notice.into_iter().for_each(|notice| events(Event::Notice(notice)));
        let mut context = tools::Context {
            config,
            agent: agent.clone(),
            ancestors,
            person: prompt.person,
            origin: prompt.origin,
            sender,
            space: memory.space.clone(),
            memory: memory.clone(),
            session: place.id,
            cwd,
            env: prompt.env,
            project: project.settings,
            trail: trail.then(log.clone()),
            read_only,
            cancel: stop.cancel.clone(),
            grants: Grants::default(),
            host,
            stages,
        };
        context.grants.extend(prompt.grants);
        // A delegate has its parent's among the stages, and its end is not the turn's.
        let hooks =
            context.ancestors.is_empty().then(|| self.tools.hooks(&context, events.clone()));
        let hooks = hooks.flatten();
        context.stages.extend(hooks.clone().map(|hooks| hooks as _));

        let frame = self.frame(&context, caller.model.name()).await;
        let budget = ContextBudget::of(&*caller.model, &agent).await;
        let tools = Arc::new(Dispatched { dispatcher: self.tools.clone(), context, hooks });
        let memories = Arc::new(memory);
        Ok(Turn { agent, caller, tools, memories, log, events, stop, frame, budget })
    }

    async fn frame(&self, context: &tools::Context, model: &str) -> Frame {
        let tools = self.tools.offered(context).await;
        let skills = match tools.iter().any(|tool| tool.name == "skill") {
            true => skills::listing(&tools::skill::library(&self.skills, context).await),
            false => String::new(),
        };
        let overview = context.memory.overview().await;
        Frame {
            model: model.to_owned(),
            system: blocking::here(|| turn::system_text(&self.home, context, &skills, &overview)),
            tools,
            thinking: context.agent.thinking,
            memories: Quotes::default(),
        }
    }

    /// Gives back what only turns need, once no session is left in memory.
    pub(super) fn rest(&self) {
        let http = self.router.http().clone();
        tokio::task::spawn_blocking(move || {
            http.close_stale();
            crate::footprint::shrink();
        });
    }

    pub(super) async fn compact(&self, setting: Setting) -> Result<String, Error> {
        let Setting { place, log, events, stop } = setting;
        // The model that the conversation runs on, which `--model` may have chosen.
        let last = log.read().await.entries().iter().rev().find_map(|it| it.message.origin.clone());
        let prompt = log.read().await.entries().iter().rev().find_map(|it| it.prompt.clone());
        let person = prompt.as_ref().map(|prompt| &prompt.person);
        let mut caller = match self.caller(&place, &[], person, last.as_deref(), None).await {
            Ok(caller) => caller,
            Err(_) => self.caller(&place, &[], person, None, None).await?,
        };
        let agent = self.agent(&place.agent)?;
        keep_local(&*log.read().await, agent.local_only)?;
        let summary = stop.run(turn::compact(&agent, &mut caller, &log, &events)).await;
        summary.map_err(|_| Error::Cancelled)??.ok_or(Error::NothingToCompact)
    }
}

/// What was said under a local-only agent, also to its delegate, is shown to no other.
pub(super) fn keep_local(log: &Log, is_local_only: bool) -> Result<(), Error> {
    let mut prompts = log.entries().iter().filter_map(|entry| entry.prompt.as_deref());
    if !is_local_only && prompts.any(|prompt| prompt.local_only) {
        let agent = &log.place().agent;
        let reason = format!(
            "this conversation must stay on this machine, and {agent} is not local-only: start a new one"
        );
        return Err(anyhow::Error::msg(reason).into());
    }
    Ok(())
}

/// The dispatcher as a turn's tools.
struct Dispatched {
    dispatcher: Arc<Dispatcher>,
    context: tools::Context,
    hooks: Option<Arc<Hooks>>,
}

impl turn::Tools for Dispatched {
    fn only_reads(&self, call: &ToolCall) -> bool {
        self.dispatcher.only_reads(&self.context, call)
    }

    fn call<'a>(&'a self, call: &'a ToolCall) -> BoxFuture<'a, (ToolResult, CallReport)> {
        Box::pin(spans::call_tool(&self.dispatcher, &self.context, call))
    }

    fn grant(&self, rules: &[String]) {
        self.context.grants.extend(rules);
    }

    fn review<'a>(&'a self, answer: &'a str, error: Option<String>) -> BoxFuture<'a, Vec<String>> {
        Box::pin(async move {
            match &self.hooks {
                Some(hooks) => hooks.at_end(answer, error).await,
                None => Vec::new(),
            }
        })
    }
}

impl turn::Memories for Shelf {
    fn quotes(&self, files: Vec<String>) -> BoxFuture<'_, Quotes> {
        Box::pin(Shelf::quotes(self, files))
    }
}
