//! Shows a turn: events from the daemon go to a view, and keys go back to steer, answer or cancel.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use crossterm::event::{Event as Input, KeyCode};
use ratatui::text::{Line, Span};
use tokio::time::MissedTickBehavior;

use super::ask::Ask;
use super::signals::Signals;
use super::typing::TypeAhead;
use super::view::{Foot, View};
use super::{Chat, look, tool};
use crate::event::{PromptId, SessionId};
use crate::protocol::client::Client;
use crate::protocol::follower::{self, Follower, is_outage};
use crate::protocol::link::{Link, RESTART_GRACE};
use crate::protocol::wire::{self, PromptState};
use crate::protocol::{Event, Request};
use crate::terminal::{self, Output, RawMode, one_line, theme};

const FRAME: Duration = Duration::from_millis(33);
const NOT_ANSWERED: &str = "Not answered";

pub enum Begin {
    Send(wire::StreamMsg),
    Rejoin(SessionId, Follower),
}

pub struct TurnsShown {
    pub session: Option<SessionId>,
    /// More than one if a prompt was still waiting when a turn ended.
    pub ends: Vec<wire::StreamEnd>,
    /// Ctrl+C was pressed again while the turn was being cancelled.
    pub quit: bool,
}

enum Source {
    /// A script's own turn, which ends with the script.
    Turn(Client),
    /// The REPL's conversation, which goes on without it.
    Session(Follower),
}

/// The daemon has gone in the middle of a turn.
#[derive(Clone, Copy)]
struct Outage {
    since: Instant,
    /// It was not asked to stop, so it is started again unless its supervisor is quicker.
    is_crash: bool,
}

struct Turn<'a> {
    link: &'a Link<'a>,
    chat: &'a Chat,
    view: &'a mut dyn View,
    type_ahead: Option<&'a mut TypeAhead>,
    follows_session: bool,
    session: Option<SessionId>,
    /// The prompt that was sent from here.
    prompt: Option<u64>,
    /// All that were sent from here, and the one whose turn runs.
    own: Vec<u64>,
    running: Option<u64>,
    /// Whether anything has been shown below that prompt.
    has_shown: bool,
    ends: Vec<wire::StreamEnd>,
    keyboard: Option<RawMode>,
    ask: Option<Ask>,
    /// A question that has arrived but is not on screen yet.
    unshown: Option<wire::AskUserEvent>,
    /// The last call whose diff an approval has shown.
    diff_shown: Option<String>,
    outage: Option<Outage>,
    cancelling: bool,
    /// Held open until the turn ends, which is when the daemon answers it.
    cancel: Option<Client>,
    quit: bool,
}

/// A turn that fails is shown and returned. `Err` means that the output itself failed.
pub async fn run<'a>(
    link: &'a Link<'a>,
    chat: &'a Chat,
    begin: Begin,
    view: &'a mut dyn View,
    type_ahead: Option<&'a mut TypeAhead>,
) -> Result<TurnsShown> {
    let has_keyboard = terminal::is_interactive() && view.is_live();
    let mut turn = Turn {
        keyboard: has_keyboard.then(|| RawMode::enter(Output::Stderr)).transpose()?,
        follows_session: has_keyboard && type_ahead.is_some() || matches!(begin, Begin::Rejoin(..)),
        link,
        chat,
        view,
        type_ahead,
        session: None,
        prompt: None,
        own: Vec::new(),
        running: None,
        has_shown: false,
        ends: Vec::new(),
        ask: None,
        unshown: None,
        diff_shown: None,
        outage: None,
        cancelling: false,
        cancel: None,
        quit: false,
    };
    match turn.follow(begin).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => {
            let (agent, error) = (chat.agent.clone(), format!("{error:#}"));
            let cancelled = turn.cancelling && turn.outage.is_none();
            turn.show(Event::End(wire::StreamEnd {
                agent,
                error,
                cancelled,
                ..Default::default()
            }))?;
        }
        Err(error) => {
            // Nobody reads a script's answer any more, so the model should stop writing.
            turn.cancelling |= !turn.follows_session;
            turn.send_cancel().await;
            return Err(error);
        }
    }
    turn.type_ahead.iter_mut().for_each(|typed| typed.waiting.clear());
    Ok(TurnsShown { session: turn.session, ends: turn.ends, quit: turn.quit })
}

impl Source {
    async fn next(&mut self) -> Result<Event> {
        match self {
            Self::Turn(client) => client.event().await,
            Self::Session(follower) => follower.next().await,
        }
    }
}

impl Turn<'_> {
    /// The inner error is the daemon's; the outer one is the terminal's.
    async fn follow(&mut self, begin: Begin) -> Result<Result<()>> {
        let mut signals =
            if self.follows_session { Signals::interrupt()? } else { Signals::all()? };
        let mut frames = tokio::time::interval(FRAME);
        frames.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.refresh()?;
        let mut source = match self.open(begin).await {
            Ok(source) => source,
            Err(error) => return Ok(Err(error)),
        };
        while !self.is_over(&source) {
            tokio::select! {
                event = source.next(), if self.outage.is_none() => match event {
                    Ok(event) => self.show(event)?,
                    Err(error) if is_outage(&error) && self.follows_session => {
                        self.close_question(NOT_ANSWERED)?;
                        let is_crash = !error.is::<wire::ErrorMsg>();
                        self.outage = Some(Outage { since: Instant::now(), is_crash });
                    }
                    Err(error) => return Ok(Err(self.explain(error))),
                },
                () = signals.next() => self.interrupt()?,
                _ = frames.tick() => {
                    while self.keyboard.is_some() && terminal::has_input(Duration::ZERO)? {
                        self.input(&terminal::read_input()?).await?;
                    }
                    if let Err(error) = self.reconnect(&mut source).await {
                        return Ok(Err(error));
                    }
                    self.open_question()?;
                    self.refresh()?;
                }
            }
            self.send_cancel().await;
            if self.quit {
                return Ok(Err(anyhow!("cancelled")));
            }
        }
        // Prompts that were dropped before any turn took them.
        Ok(if self.ends.is_empty() { Err(anyhow!("cancelled")) } else { Ok(()) })
    }

    async fn open(&mut self, begin: Begin) -> Result<Source> {
        let message = match begin {
            Begin::Rejoin(session, follower) => {
                self.session = Some(session);
                return Ok(Source::Session(follower));
            }
            Begin::Send(message) => {
                wire::StreamMsg { unattended: !terminal::is_interactive(), ..message }
            }
        };
        let mut client = self.link.connect().await?;
        if !self.follows_session {
            client.send(Request::Stream(message)).await?;
            return Ok(Source::Turn(client));
        }
        let (follower, start) = Follower::send(client, message).await?;
        (self.session, self.prompt) = (Some(SessionId(start.session)), Some(start.prompt));
        self.own.push(start.prompt);
        Ok(Source::Session(follower))
    }

    fn is_over(&self, source: &Source) -> bool {
        match source {
            Source::Turn(_) => !self.ends.is_empty(),
            // A message that was just sent is on its way through the follower.
            Source::Session(follower) => {
                let awaited =
                    self.type_ahead.as_ref().is_some_and(|typed| !typed.waiting.is_empty());
                follower.is_idle() && self.outage.is_none() && !awaited
            }
        }
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match self.session.filter(|_| is_outage(&error)) {
            Some(session) => {
                anyhow!("{error:#}; the turn goes on when it is back: `crabtalk resume {session}`")
            }
            None => error,
        }
    }

    async fn reconnect(&mut self, source: &mut Source) -> Result<()> {
        let (Some(outage), Source::Session(follower)) = (self.outage, source) else {
            return Ok(());
        };
        let client = match self.link.try_connect().await {
            Ok(client) => client,
            Err(_) if self.cancelling => {
                return Err(anyhow!("the daemon is not running; the turn goes on when it is back"));
            }
            Err(_) if outage.is_crash && outage.since.elapsed() > RESTART_GRACE => {
                self.link.launcher.launch().await?
            }
            Err(_) => return Ok(()),
        };
        match follower.rejoin(client).await {
            Ok(()) => (self.outage, self.cancel) = (None, None),
            Err(error) if is_outage(&error) => return Ok(()),
            Err(error) => return Err(error),
        }
        self.type_ahead.iter_mut().for_each(|typed| typed.waiting.clear());
        Ok(())
    }

    fn show(&mut self, mut event: Event) -> Result<()> {
        match &mut event {
            Event::Start(start) => {
                (self.session, self.prompt) = (Some(SessionId(start.session)), Some(start.prompt));
            }
            Event::Prompt(prompt) => {
                if prompt.state() == PromptState::Started {
                    self.running = Some(prompt.id);
                }
                let cancelled = self.cancelling;
                self.type_ahead.iter_mut().for_each(|typed| typed.note(prompt, cancelled));
                let is_on_screen = !self.has_shown && self.prompt == Some(prompt.id);
                if is_on_screen
                    || matches!(prompt.state(), PromptState::Waiting | PromptState::Dropped)
                {
                    return Ok(());
                }
            }
            Event::AskUser(ask) => {
                self.unshown = Some(ask.clone());
                return Ok(());
            }
            Event::AskClosed(_) => return self.close_question("Answered elsewhere, or timed out"),
            Event::ToolResult(result) if self.diff_shown.as_ref() == Some(&result.call_id) => {
                (result.diff, self.diff_shown) = (None, None);
            }
            Event::End(end) => {
                self.close_question(NOT_ANSWERED)?;
                self.ends.push(end.clone());
                (self.cancelling, self.cancel) = (false, None);
            }
            _ => {}
        }
        self.has_shown = true;
        Ok(self.view.event(&event)?)
    }

    async fn input(&mut self, input: &Input) -> Result<()> {
        let key = input.as_key_press_event();
        if key.is_some_and(|key| {
            terminal::is_interrupt(&key) || (key.code == KeyCode::Esc && !self.cancelling)
        }) {
            return self.interrupt();
        }
        if let Some(ask) = &mut self.ask {
            return match ask.handle(input) {
                Some(answer) => self.answered(&answer).await,
                None => Ok(()),
            };
        }
        match self.type_ahead.as_mut().and_then(|typed| typed.handle(input)) {
            Some(text) => self.steer(text).await,
            None => Ok(()),
        }
    }

    /// A message that cannot be stored now is sent again after the turn, where its error shows.
    async fn steer(&mut self, text: String) -> Result<()> {
        let key = PromptId::new().0.to_string();
        let sent = async {
            anyhow::ensure!(!self.cancelling, "the turn is ending");
            let (mut message, remarks) = self.chat.message(&text, self.session, self.link)?;
            message.key = Some(key.clone());
            let start = follower::steer(&mut self.link.try_connect().await?, message).await?;
            Ok((start.prompt, remarks))
        };
        let (sent, Some(typed)) = (sent.await, &mut self.type_ahead) else { return Ok(()) };
        let Ok((id, remarks)) = sent else {
            typed.unconfirmed = Some((text.clone(), key));
            typed.queued.push_back(text);
            return Ok(());
        };
        self.own.push(id);
        typed.waiting.push(wire::PromptEvent { id, content: text.clone(), ..Default::default() });
        typed.sent.push(text);
        let notes = remarks.iter().flat_map(|remark| look::note(remark, Output::Stderr.columns()));
        Ok(if remarks.is_empty() { Ok(()) } else { self.view.aside(notes.collect()) }?)
    }

    fn interrupt(&mut self) -> Result<()> {
        self.quit = std::mem::replace(&mut self.cancelling, true);
        self.close_question(NOT_ANSWERED)
    }

    /// Drops the prompts from here that wait, and ends the turn that is shown; other senders'
    /// prompts stay. Waits for the session's number, if the user was quicker than the daemon.
    async fn send_cancel(&mut self) {
        let is_due = self.cancelling && self.cancel.is_none();
        let Some(SessionId(session)) = self.session.filter(|_| is_due) else { return };
        let Ok(mut client) = self.link.try_connect().await else { return };
        let cancel = |prompt| Request::Cancel(wire::CancelMsg { session, prompt });
        let waiting = self.type_ahead.iter().flat_map(|typed| &typed.waiting);
        let own: Vec<_> = waiting.map(|it| it.id).filter(|id| self.own.contains(id)).collect();
        for prompt in own {
            _ = client.request(cancel(Some(prompt))).await;
        }
        if client.send(cancel(self.running.or(self.prompt))).await.is_ok() {
            self.cancel = Some(client);
        }
    }

    fn open_question(&mut self) -> Result<()> {
        let is_typing = self.type_ahead.as_ref().is_some_and(|typed| typed.is_typing());
        if self.ask.is_some() || self.cancelling || is_typing {
            return Ok(());
        }
        let Some(mut event) = self.unshown.take().filter(|_| terminal::is_interactive()) else {
            return Ok(());
        };
        let diff = event.diff.as_ref().map(|diff| tool::diff(diff, Output::Stderr.columns()));
        let diff = diff.unwrap_or_default();
        if let (false, [asked]) = (diff.is_empty(), &mut event.questions[..]) {
            // The diff takes the place of the arguments, which are the last line.
            asked.question.truncate(asked.question.rfind('\n').unwrap_or(asked.question.len()));
            self.diff_shown = Some(event.call_id.clone());
        }
        self.ask = Some(Ask::new(event));
        self.show_heading()?;
        self.view.aside(diff)?;
        if self.keyboard.is_none() {
            self.keyboard = Some(RawMode::enter(Output::Stderr)?);
        }
        Ok(())
    }

    fn show_heading(&mut self) -> Result<()> {
        let heading = self.ask.iter().flat_map(|ask| ask.heading(Output::Stderr.columns()));
        Ok(self.view.aside([Line::default()].into_iter().chain(heading).collect())?)
    }

    async fn answered(&mut self, answer: &str) -> Result<()> {
        let columns = Output::Stderr.columns();
        self.view.aside(terminal::hang(
            Span::styled("  → ", theme::FAINT),
            &one_line(answer),
            theme::ACCENT,
            columns,
        ))?;
        let Some(ask) = self.ask.take_if(|ask| ask.question().is_none()) else {
            return self.show_heading();
        };
        let session = self.session.map_or(0, |session| session.0);
        let reply = Request::ReplyToAsk(wire::ReplyToAsk {
            session,
            content: ask.reply(),
            ask: Some(ask.id()),
            speaker: None,
        });
        if let Err(error) = async { self.link.try_connect().await?.request(reply).await }.await {
            self.view
                .aside(look::warning(&format!("The answer was not taken: {error:#}"), columns))?;
        }
        self.release_keyboard()
    }

    fn close_question(&mut self, note: &str) -> Result<()> {
        self.unshown = None;
        if self.ask.take().is_some() {
            self.view.aside(look::note(note, Output::Stderr.columns()))?;
        }
        self.release_keyboard()
    }

    /// A view that is not live prints ordinary lines, which raw mode would garble.
    fn release_keyboard(&mut self) -> Result<()> {
        if !self.view.is_live() {
            self.keyboard = None;
            self.refresh()?;
        }
        Ok(())
    }

    fn refresh(&mut self) -> Result<()> {
        let (columns, rows) = Output::Stderr.size().unwrap_or((80, 24));
        let foot = match &self.ask {
            Some(ask) => Foot::Question(ask.lines(columns, rows.saturating_sub(2))),
            None => Foot::Status {
                activity: match self.outage {
                    Some(_) => Some("Waiting for the daemon"),
                    None if self.cancelling => Some("Cancelling"),
                    None => self
                        .unshown
                        .as_ref()
                        .map(|_| "A question waits: send or clear your message"),
                },
                draft: self
                    .type_ahead
                    .as_ref()
                    .map(|typed| typed.lines(columns))
                    .unwrap_or_default(),
            },
        };
        Ok(self.view.refresh(foot)?)
    }
}
