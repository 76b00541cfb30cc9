//! Chatting from a terminal: the REPL, and the single turn of `crabtalk run`.
//!
//! It knows the daemon only by its protocol. Its futures run on the main thread, which has nothing
//! else to do, so they may block on the terminal.

mod ask;
mod attach;
mod browser;
mod commands;
mod editor;
mod input;
mod link;
mod look;
mod markdown;
mod once;
mod outbox;
mod tool;
mod turn;
mod usage;
mod view;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use ratatui::text::{Line, Span};

use editor::Entry;
use input::Input;
pub use link::{Launcher, Link};
pub use once::{Once, once};
use turn::TypeAhead;

use crate::protocol::{SessionId, wire};
use crate::terminal::{self, Field, Output, one_line, theme};

/// The exit code of a program that Ctrl+C stopped.
const INTERRUPTED: u8 = 130;
const RECAP_ENTRIES: u32 = 30;
const RECAP_EXCHANGES: usize = 2;

/// Who talks to whom, and from where.
pub struct Chat {
    pub agent: String,
    /// In place of the agent's own model.
    pub model: Option<String>,
    pub sender: String,
    pub cwd: PathBuf,
}

impl Chat {
    /// A message with the files that `text` names, and a remark on each of them.
    fn message(&self, text: &str, link: &Link) -> Result<(wire::StreamMsg, Vec<String>)> {
        let attach::Mentions { attachments, missing } = attach::gather(text, &self.cwd, link.home)?;
        let attached = attachments.iter().map(|file| {
            format!("Attached {} ({})", file.name, indicatif::HumanBytes(file.data.len() as u64))
        });
        let remarks = attached
            .chain(missing.iter().map(|name| format!("@{name} is not a file, so it stays text")))
            .collect();
        let message = wire::StreamMsg {
            agent: self.agent.clone(),
            content: text.to_owned(),
            sender: Some(self.sender.clone()),
            cwd: self.cwd.to_str().map(str::to_owned),
            model: self.model.clone(),
            attachments,
            ..Default::default()
        };
        Ok((message, remarks))
    }
}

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
    /// The last thing that the user did was press Ctrl+C.
    interrupted: bool,
    failed: bool,
}

/// Chats until the user leaves. With piped input each line is a message, and the exit code says
/// whether all went well.
pub async fn run<'a>(link: &'a Link<'a>, chat: Chat, opening: Opening) -> Result<ExitCode> {
    terminal::restore_on_signal();
    let mut input = Input::new(link, &chat)?;
    let (tally, type_ahead) = Default::default();
    let mut repl =
        Repl { link, chat, session: None, tally, type_ahead, interrupted: false, failed: false };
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
        let entry = match self.type_ahead.queued.pop_front() {
            Some(text) => Output::Stdout
                .print(&look::prompt(&text, self.columns()))
                .map(|()| Entry::Text(text))?,
            None => {
                let suggestions =
                    if input.is_typed() { self.suggestions().await } else { Vec::new() };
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
        let (mut message, remarks) = self.chat.message(text.trim_end(), self.link)?;
        message.session = self.session.map(|session| session.0);
        message.new_chat = self.session.is_none();
        let mut view = view::for_outputs();
        view.aside(remarks.iter().flat_map(|remark| look::note(remark, self.columns())).collect())?;
        let outcome = turn::run(self.link, message, &mut *view, Some(&mut self.type_ahead)).await?;
        drop(view);
        self.session = outcome.session.or(self.session);
        self.tally.add(&outcome.end);
        self.interrupted = outcome.end.cancelled;
        if !outcome.end.error.is_empty() {
            self.failed = true;
            // What was queued counted on this turn, so it goes back to the prompt for another look.
            let TypeAhead { queued, draft, .. } = &mut self.type_ahead;
            let waiting: Vec<_> =
                queued.drain(..).chain((!draft.is_empty()).then(|| draft.text())).collect();
            *draft = Field::new(&waiting.join("\n"));
        }
        if outcome.session.is_none() && !outcome.end.cancelled {
            self.leave_if_deleted().await?;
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
        if let Some(conversation) = conversation {
            self.chat.agent.clone_from(&conversation.agent);
        }
    }

    async fn open_latest(&mut self) -> Result<()> {
        let conversations = self.link.conversations(&self.chat.agent, &self.chat.sender).await?;
        self.open(conversations.first());
        match conversations.first() {
            Some(latest) if terminal::is_interactive() => self.recap(latest).await,
            _ => Ok(()),
        }
    }

    /// Shows where a conversation left off.
    async fn recap(&self, conversation: &wire::ConversationInfo) -> Result<()> {
        let entries = self.link.history(SessionId(conversation.session), RECAP_ENTRIES).await?;
        self.say(look::replay(&entries, RECAP_EXCHANGES, self.columns()))?;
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
