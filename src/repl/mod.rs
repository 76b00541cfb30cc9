//! Chatting from a terminal: the REPL, and the single turn of `crabtalk run`.
//!
//! It knows the daemon only by its protocol. Its futures run on the main thread, which has nothing
//! else to do, so they may block on the terminal.

mod ask;
mod attach;
mod browser;
mod chat;
mod coding;
mod commands;
mod editor;
mod input;
mod look;
mod markdown;
mod once;
mod outbox;
mod recap;
mod signals;
mod tool;
pub mod trust;
mod turn;
mod typing;
mod undo;
mod usage;
mod view;

use std::process::ExitCode;

use anyhow::{Context, Result};
use ratatui::text::{Line, Span};

pub use chat::{Chat, parse_budget};
use editor::Entry;
use input::Input;
pub use once::{Once, once};
use signals::INTERRUPTED;
use turn::Begin;
use typing::TypeAhead;
pub use undo::{Undo, print_diff};

use crate::event::SessionId;
use crate::protocol::follower::Follower;
use crate::protocol::link::Link;
use crate::protocol::wire;
use crate::terminal::{self, Output, one_line, theme};

const RECAP_ENTRIES: u32 = 30;
const RECAP_EXCHANGES: usize = 2;

/// Which conversation the REPL opens with.
pub enum Opening {
    Latest,
    New,
    /// A session's number or file; if empty, the user browses for one.
    Resume(String),
}

enum Flow {
    Continue,
    Exit,
}

struct Repl<'a> {
    link: &'a Link<'a>,
    chat: Chat,
    /// `None` until a new conversation's first message gives it a number.
    session: Option<SessionId>,
    tally: usage::Tally,
    type_ahead: TypeAhead,
    /// The conversation that was just opened has a turn under way.
    running: Option<Follower>,
    /// The last thing that the user did was press Ctrl+C.
    interrupted: bool,
    failed: bool,
}

/// Chats until the user leaves. With piped input each line is a message, and the exit code says
/// whether all went well.
pub async fn run<'a>(link: &'a Link<'a>, chat: Chat, opening: Opening) -> Result<ExitCode> {
    terminal::restore_on_signal();
    let mut input = Input::new(link, &chat)?;
    let (tally, type_ahead, running) = Default::default();
    let mut repl = Repl {
        link,
        chat,
        session: None,
        tally,
        type_ahead,
        running,
        interrupted: false,
        failed: false,
    };
    repl.agent_named(&repl.chat.agent).await?;
    repl.greet().await?;
    match opening {
        Opening::Latest => repl.open_latest().await?,
        Opening::New => {}
        Opening::Resume(wanted) if repl.resume(&wanted).await? => {}
        Opening::Resume(_) => return Ok(ExitCode::SUCCESS),
    }
    while let Flow::Continue = repl.step(&mut input).await? {}
    Ok(match (input.is_typed(), repl.interrupted, repl.failed) {
        (false, true, _) => ExitCode::from(INTERRUPTED),
        (false, _, true) => ExitCode::FAILURE,
        _ => ExitCode::SUCCESS,
    })
}

impl Repl<'_> {
    async fn step(&mut self, input: &mut Input) -> Result<Flow> {
        if let Some((session, follower)) = self.session.zip(self.running.take()) {
            return self.follow(Begin::Rejoin(session, follower), &[]).await;
        }
        self.type_ahead.sent.drain(..).for_each(|text| input.remember(&text));
        let entry = match self.type_ahead.queued.pop_front() {
            Some(text) => Output::Stdout
                .print(&look::prompt(&text, self.columns()))
                .map(|()| Entry::Text(text))?,
            None => {
                let suggestions =
                    if input.is_typed() { self.suggestions().await } else { Vec::new() };
                let _following = self.keep_processes().await;
                input
                    .read(self.link, std::mem::take(&mut self.type_ahead.draft).text(), suggestions)
                    .await?
            }
        };
        let text = match entry {
            Entry::Text(text) => text,
            Entry::End => return Ok(Flow::Exit),
            Entry::Interrupt
                if std::mem::replace(&mut self.interrupted, true) || !input.is_typed() =>
            {
                return Ok(Flow::Exit);
            }
            Entry::Interrupt => {
                return self.note("Press ctrl+c again to exit").map(|()| Flow::Continue);
            }
        };
        self.interrupted = false;
        if text.trim().is_empty() {
            return Ok(Flow::Continue);
        }
        input.remember(&text);
        match self.submit(&text).await {
            Ok(_) if self.interrupted && !input.is_typed() => Ok(Flow::Exit),
            Err(error)
                if error.downcast_ref().is_none_or(|io: &std::io::Error| {
                    io.kind() != std::io::ErrorKind::BrokenPipe
                }) =>
            {
                self.failed = true;
                self.say(look::error(&format!("{error:#}"), self.columns()))
                    .map(|()| Flow::Continue)
            }
            outcome => outcome,
        }
    }

    async fn submit(&mut self, text: &str) -> Result<Flow> {
        if text.starts_with('/')
            && let Some(flow) = self.command(text.trim_end()).await?
        {
            return Ok(flow);
        }
        self.send(text).await
    }

    async fn send(&mut self, text: &str) -> Result<Flow> {
        let (mut message, remarks) = self.chat.message(text.trim_end(), self.session, self.link)?;
        let unconfirmed = self.type_ahead.unconfirmed.take_if(|(sent, _)| sent == text);
        message.key = unconfirmed.map(|(_, key)| key);
        self.follow(Begin::Send(message), &remarks).await
    }

    async fn follow(&mut self, begin: Begin, remarks: &[String]) -> Result<Flow> {
        let mut view = view::for_outputs();
        view.aside(remarks.iter().flat_map(|remark| look::note(remark, self.columns())).collect())?;
        let outcome =
            turn::run(self.link, &self.chat, begin, &mut *view, Some(&mut self.type_ahead)).await?;
        drop(view);
        self.session = outcome.session.or(self.session);
        outcome.ends.iter().for_each(|end| self.tally.add(end));
        // The conversation keeps its mode, once a turn has run in it.
        let last = outcome.ends.last().filter(|end| end.usage.is_some());
        self.chat.plan.take_if(|wanted| last.is_some_and(|end| end.plan == *wanted));
        if last.is_some_and(|end| end.plan) {
            let advice = "Plan mode: /accept carries the plan out, and /plan off leaves it";
            Self::output().print(&look::note(advice, self.columns()))?;
        }
        self.interrupted = outcome.ends.last().is_some_and(|end| end.cancelled);
        if outcome.ends.iter().any(|end| !end.error.is_empty()) {
            self.failed = true;
            self.type_ahead.unqueue();
            if !self.interrupted {
                self.leave_if_deleted().await?;
            }
        }
        self.say(Vec::new())?;
        Ok(if outcome.quit { Flow::Exit } else { Flow::Continue })
    }

    async fn leave_if_deleted(&mut self) -> Result<()> {
        if let Some(session) = self.session
            && self.link.is_deleted(session).await
        {
            self.session = None;
            self.say(look::note("Your next message starts a new conversation.", self.columns()))?;
        }
        Ok(())
    }

    async fn greet(&self) -> Result<()> {
        if !terminal::is_interactive() {
            return Ok(());
        }
        let folder = match self.chat.cwd.strip_prefix(self.link.home.user()) {
            Ok(inside) => format!("~/{}", inside.display()),
            Err(_) => self.chat.cwd.display().to_string(),
        };
        let place = format!(
            "{} · {} · {}",
            self.chat.agent,
            self.model_name().await?,
            folder.trim_end_matches('/')
        );
        let name = vec![
            Span::styled("CrabTalk", theme::BRAND),
            Span::styled(concat!(" ", env!("CARGO_PKG_VERSION")), theme::FAINT),
        ];
        let mut lines = vec![Line::from(name)];
        lines.extend(terminal::wrap(&Line::raw(one_line(&place)), self.columns()));
        lines.extend(
            self.link
                .stats()
                .await?
                .warnings
                .iter()
                .flat_map(|warning| look::warning(warning, self.columns())),
        );
        self.say(lines)
    }

    async fn agent_named(&self, name: &str) -> Result<wire::AgentInfo> {
        let agents = self.link.agents().await?;
        let names = agents.iter().map(|agent| agent.name.as_str()).collect::<Vec<_>>().join(", ");
        agents
            .into_iter()
            .find(|agent| agent.name == name)
            .with_context(|| format!("no agent is called {name}; there are: {names}"))
    }

    async fn model_name(&self) -> Result<String> {
        match self.chat.model.clone().or(self.agent_named(&self.chat.agent).await?.model) {
            Some(model) => Ok(model),
            None => Ok(self.link.stats().await?.active_model),
        }
    }

    /// Makes a conversation, or a new one, the target of every message from now on.
    fn open(&mut self, conversation: Option<&wire::ConversationInfo>) {
        self.session = conversation.map(|conversation| SessionId(conversation.session));
        self.tally.forget_context();
        self.chat.plan = None;
        if let Some(conversation) = conversation {
            self.chat.agent.clone_from(&conversation.agent);
        }
    }

    async fn open_latest(&mut self) -> Result<()> {
        let latest = self.chat.latest(self.link, true).await?;
        self.open(latest.as_ref());
        match latest {
            Some(latest) if terminal::is_interactive() => self.recap(&latest).await,
            _ => Ok(()),
        }
    }

    /// Shows where a conversation left off, and joins its turn if one is running.
    async fn recap(&mut self, conversation: &wire::ConversationInfo) -> Result<()> {
        let mut entries = self.link.history(SessionId(conversation.session), RECAP_ENTRIES).await?;
        if terminal::is_interactive() && Output::Stdout.is_terminal() {
            // A conversation that cannot be opened says why when it is written to.
            let follower = Follower::watch(self.link.connect().await?, conversation.session).await;
            self.running = follower.ok().filter(|follower| !follower.is_idle());
        }
        if let Some(prompt) = self.running.as_ref().and_then(Follower::replays) {
            // If the turn's prompt is not among them, they are all part of it.
            entries.truncate(entries.iter().position(|it| it.prompt == Some(prompt)).unwrap_or(0));
        }
        if !entries.is_empty() {
            self.say(recap::lines(&entries, RECAP_EXCHANGES, self.columns()))?;
        }
        let (title, messages) =
            (browser::title(conversation), usage::counted(conversation.message_count, "message"));
        self.note(&format!(
            "Continuing “{title}” with {} · {messages} · /clear starts anew",
            conversation.agent
        ))
    }

    fn columns(&self) -> usize {
        Self::output().columns()
    }

    /// When stdout is piped it carries the answers alone.
    fn output() -> Output {
        if Output::Stdout.is_terminal() { Output::Stdout } else { Output::Stderr }
    }

    /// Prints lines and a blank one after them.
    fn say(&self, mut lines: Vec<Line<'static>>) -> Result<()> {
        lines.push(Line::default());
        Ok(Self::output().print(&lines)?)
    }

    fn note(&self, text: &str) -> Result<()> {
        self.say(look::note(text, self.columns()))
    }
}
