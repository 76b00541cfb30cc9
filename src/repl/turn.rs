//! Runs one turn: events from the daemon go to a view, and keys go back as answers or a cancel.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossterm::event::{self, Event as Input, KeyCode};
use ratatui::text::{Line, Span};
use tokio::time::MissedTickBehavior;

use super::ask::Ask;
use super::link::Link;
use super::look::{self, PROMPT};
use super::view::{Foot, View};
use crate::protocol::client::Client;
use crate::protocol::{Event, Request, SessionId, wire};
use crate::terminal::{self, Field, Output, RawMode, one_line, theme};

const FRAME: Duration = Duration::from_millis(33);
/// A question waits for this long a pause in typing, so that a stray key does not answer it.
const TYPING_PAUSE: Duration = Duration::from_secs(1);

/// What the user types while turns run.
#[derive(Default)]
pub struct TypeAhead {
    /// Messages that were ended with Enter, and wait for their turn.
    pub queued: VecDeque<String>,
    pub draft: Field,
    last_key: Option<Instant>,
}

pub struct Outcome {
    pub session: Option<SessionId>,
    pub end: wire::StreamEnd,
    /// Ctrl+C was pressed again while the turn was being cancelled.
    pub quit: bool,
}

struct Turn<'a> {
    link: &'a Link<'a>,
    view: &'a mut dyn View,
    type_ahead: Option<&'a mut TypeAhead>,
    session: Option<SessionId>,
    keyboard: Option<RawMode>,
    ask: Option<Ask>,
    /// A question that has arrived but is not on screen yet.
    waiting: Option<wire::AskUserEvent>,
    cancelling: bool,
    /// Held open until the turn ends, which is when the daemon answers it.
    cancel: Option<Client>,
    quit: bool,
}

/// A turn that fails is an [`Outcome`], already shown. `Err` means that the output itself failed.
pub async fn run<'a>(
    link: &'a Link<'a>,
    mut message: wire::StreamMsg,
    view: &'a mut dyn View,
    type_ahead: Option<&'a mut TypeAhead>,
) -> Result<Outcome> {
    let attended = terminal::is_interactive();
    message.unattended = !attended;
    let agent = message.agent.clone();
    let mut turn = Turn {
        keyboard: (attended && view.is_live())
            .then(|| RawMode::enter(Output::Stderr))
            .transpose()?,
        link,
        view,
        type_ahead,
        session: None,
        ask: None,
        waiting: None,
        cancelling: false,
        cancel: None,
        quit: false,
    };
    let end = match turn.follow(message).await {
        Ok(Ok(end)) => end,
        Ok(Err(error)) => wire::StreamEnd {
            agent,
            error: format!("{error:#}"),
            cancelled: turn.cancelling,
            ..Default::default()
        },
        // Nobody is reading any more, so the model should stop writing.
        Err(error) => {
            turn.cancelling = true;
            turn.send_cancel().await;
            return Err(error);
        }
    };
    turn.close_question()?;
    turn.view.event(&Event::End(end.clone()))?;
    Ok(Outcome { session: turn.session, end, quit: turn.quit })
}

impl Turn<'_> {
    /// The inner error is the daemon's; the outer one is the terminal's.
    async fn follow(&mut self, message: wire::StreamMsg) -> Result<Result<wire::StreamEnd>> {
        let mut signals = Signals::new()?;
        let mut frames = tokio::time::interval(FRAME);
        frames.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.refresh()?;
        let mut client = match self.open(message).await {
            Ok(client) => client,
            Err(error) => return Ok(Err(error)),
        };
        while !self.quit {
            tokio::select! {
                event = client.event() => match event {
                    Ok(Event::End(end)) => return Ok(Ok(end)),
                    Ok(event) => self.show(event)?,
                    Err(error) => return Ok(Err(error)),
                },
                () = signals.next() => self.interrupt()?,
                _ = frames.tick() => {
                    while self.keyboard.is_some() && event::poll(Duration::ZERO)? {
                        self.input(&terminal::read_input()?).await?;
                    }
                    self.open_question()?;
                    self.refresh()?;
                }
            }
            self.send_cancel().await;
        }
        Ok(Err(anyhow::anyhow!("cancelled")))
    }

    async fn open(&self, message: wire::StreamMsg) -> Result<Client> {
        let mut client = self.link.connect().await?;
        client.send(Request::Stream(message)).await?;
        Ok(client)
    }

    fn show(&mut self, event: Event) -> Result<()> {
        match &event {
            Event::Start(start) => self.session = Some(SessionId(start.session)),
            // Questions come one at a time, so one that is still open here has timed out.
            Event::AskUser(ask) => {
                self.close_question()?;
                self.waiting = Some(ask.clone());
                return Ok(());
            }

            Event::ToolsComplete(_) => self.close_question()?,
            _ => {}
        }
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
        if let Some(typed) = &mut self.type_ahead {
            typed.last_key = Some(Instant::now());
            typed.draft.handle(input);
            if key.is_some_and(|key| key.code == KeyCode::Enter) && !typed.draft.is_empty() {
                let text = std::mem::take(&mut typed.draft).text();
                match text.strip_suffix('\\') {
                    Some(start) => typed.draft = Field::new(&format!("{start}\n")),
                    None => typed.queued.push_back(text),
                }
            }
        }
        Ok(())
    }

    fn interrupt(&mut self) -> Result<()> {
        self.quit = std::mem::replace(&mut self.cancelling, true);
        self.close_question()
    }

    /// Waits for the session's number, if the user was quicker than the daemon.
    async fn send_cancel(&mut self) {
        if let Some(SessionId(session)) =
            self.session.filter(|_| self.cancelling && self.cancel.is_none())
            && let Ok(mut client) = self.link.try_connect().await
            && client.send(Request::Cancel(wire::CancelMsg { session })).await.is_ok()
        {
            self.cancel = Some(client);
        }
    }

    fn open_question(&mut self) -> Result<()> {
        let last_key = self.type_ahead.as_ref().and_then(|typed| typed.last_key);
        if self.ask.is_some()
            || self.cancelling
            || last_key.is_some_and(|at| at.elapsed() < TYPING_PAUSE)
        {
            return Ok(());
        }
        let Some(mut event) = self.waiting.take().filter(|_| terminal::is_interactive()) else {
            return Ok(());
        };
        let mut change = Vec::new();
        if let (true, [asked]) = (event.approval, &mut event.questions[..])
            && let Some(diff) = self.view.change_to_approve(&asked.question)
        {
            change = diff;
            asked.question = asked.question.lines().take(1).collect();
        }
        self.ask = Some(Ask::new(event));
        self.show_heading()?;
        self.view.aside(change)?;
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
        });
        if let Err(error) = async { self.link.try_connect().await?.request(reply).await }.await {
            self.view
                .aside(look::warning(&format!("The answer was not taken: {error:#}"), columns))?;
        }
        self.release_keyboard()
    }

    fn close_question(&mut self) -> Result<()> {
        self.waiting = None;
        if self.ask.take().is_some() {
            self.view.aside(look::note("Not answered", Output::Stderr.columns()))?;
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
                activity: self.cancelling.then_some("Cancelling"),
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

impl TypeAhead {
    fn lines(&self, columns: usize) -> Vec<Line<'static>> {
        let queued = self
            .queued
            .iter()
            .map(|text| Line::styled(format!("  queued: {}", one_line(text)), theme::FAINT));
        let draft = [
            vec![Span::styled(PROMPT, theme::SELECTED)],
            self.draft.spans(columns.saturating_sub(2)),
        ]
        .concat();
        queued.chain((!self.draft.is_empty()).then(|| Line::from(draft))).collect()
    }
}

/// Requests from outside to stop: Ctrl+C where it is a signal, and SIGTERM.
pub struct Signals {
    #[cfg(unix)]
    streams: [tokio::signal::unix::Signal; 2],
}

impl Signals {
    #[cfg(unix)]
    pub fn new() -> Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self { streams: [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?] })
    }

    #[cfg(unix)]
    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.streams;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }

    #[cfg(not(unix))]
    pub fn new() -> Result<Self> {
        Ok(Self {})
    }

    #[cfg(not(unix))]
    pub async fn next(&mut self) {
        _ = tokio::signal::ctrl_c().await;
    }
}
