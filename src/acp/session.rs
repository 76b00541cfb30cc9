//! One conversation that the editor has open. It shows every turn, whichever client began it.

use std::path::PathBuf;
use std::time::Duration;

use agent_client_protocol::v1::Responder;
use agent_client_protocol::v1::schema::{
    AvailableCommandsUpdate, CloseSessionResponse, ConfigOptionUpdate, ContentBlock, Cost,
    CurrentModeUpdate, LoadSessionResponse, NewSessionResponse, PromptResponse, SessionInfoUpdate,
    SessionUpdate, SetSessionConfigOptionResponse, SetSessionModeResponse, StopReason, UsageUpdate,
};
use anyhow::{Result, anyhow};
use futures_util::future::LocalBoxFuture;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep};

use super::attachment::{Attachment, News};
use super::calls::Calls;
use super::commands::{self, Intent};
use super::editor::{Editor, refuse, respond};
use super::questions::Reply;
use super::settings::{Options, Settings};
use super::{history, prompt, questions};
use crate::blocking;
use crate::chat::Microdollars;
use crate::event::SessionId;
use crate::protocol::link::Link;
use crate::protocol::wire::{self, PromptState, TurnLimit};
use crate::protocol::{Event, Request, follower};

/// How long to wait for a daemon that has stopped, and how often to look.
const RESTART_TIMEOUT: Duration = Duration::from_secs(30);
const RESTART_POLL: Duration = Duration::from_millis(200);

#[derive(PartialEq)]
pub enum Opening {
    New,
    Load,
    /// As `Load`, for an editor that shows the conversation already.
    Resume,
}

pub enum Command {
    Prompt(Vec<ContentBlock>, Responder),
    Set { option: String, value: String, to: Responder },
    Cancel,
    Close(Responder),
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Following,
    /// The daemon went away, and is waited for until then.
    Rejoining(Instant),
    /// The next prompt opens the conversation again.
    Detached,
}

/// A prompt that the daemon has stored. Its request is answered when its turn ends.
struct Pending {
    id: u64,
    is_in_turn: bool,
    responder: Responder,
}

pub struct Session<'a> {
    link: &'a Link<'a>,
    options: &'a Options,
    editor: Editor,
    attachment: Attachment,
    state: State,
    settings: Settings,
    calls: Calls,
    pending: Vec<Pending>,
    /// The open question's id, and the user's answer. Dropping that withdraws the request.
    question: Option<(u64, LocalBoxFuture<'a, Reply>)>,
    /// An open question that was shown as text, so the next prompt answers it.
    asked_in_words: Option<u64>,
    slash_command: Option<(Responder, LocalBoxFuture<'a, Result<String>>)>,
    cost: Option<Microdollars>,
}

impl<'a> Session<'a> {
    pub fn new(
        link: &'a Link<'a>,
        options: &'a Options,
        editor: Editor,
        attachment: Attachment,
    ) -> Self {
        let settings = Settings::new(attachment.conversation.plan, options.model.clone());
        Self {
            link,
            options,
            calls: Calls::new(editor.clone(), attachment.cwd().into()),
            editor,
            attachment,
            state: State::Following,
            settings,
            pending: Vec::new(),
            question: None,
            asked_in_words: None,
            slash_command: None,
            cost: None,
        }
    }

    pub async fn run(
        mut self,
        opening: Opening,
        responder: Responder,
        mut inbox: UnboundedReceiver<Command>,
    ) {
        if let Err(error) = self.prepare(&opening).await {
            return refuse(responder, error);
        }
        self.introduce(&opening, responder).await;
        loop {
            let state = self.state;
            tokio::select! {
                biased;
                command = inbox.recv() => match command {
                    Some(Command::Prompt(blocks, to)) => self.prompt(blocks, to).await,
                    Some(Command::Set { option, value, to }) => self.set(&option, value, to),
                    Some(Command::Cancel) => self.cancel().await,
                    Some(Command::Close(to)) => return self.close(to).await,
                    None => return self.answer_all(|| Ok(StopReason::Cancelled)),
                },
                answer = output(&mut self.question) => {
                    match (self.question.take(), answer) {
                        (Some((id, _)), Reply::Given(words)) => self.reply(id, words).await,
                        // The question of another client's turn stays open for that client.
                        (Some((id, _)), Reply::Dismissed(words)) if self.is_in_turn() => {
                            self.reply(id, words.to_owned()).await;
                        }
                        _ => {}
                    }
                }
                done = output(&mut self.slash_command) => {
                    if let Some((to, _)) = self.slash_command.take() {
                        let said = done.map(|text| self.editor.say(text));
                        respond(to, said.map(|()| PromptResponse::new(StopReason::EndTurn)));
                    }
                }
                news = self.attachment.next(), if state == State::Following => match news {
                    Ok(News::Event(event)) => self.show(event),
                    Ok(News::Title(title)) => self.show_title(title),
                    Err(error) => self.lose(error),
                },
                () = sleep(RESTART_POLL), if matches!(state, State::Rejoining(_)) => {
                    self.rejoin().await;
                }
            }
        }
    }

    async fn prepare(&mut self, opening: &Opening) -> Result<()> {
        self.settings.read_models(self.link, &self.attachment.conversation.agent).await?;
        if *opening == Opening::Load {
            let entries = self.link.history(SessionId(self.editor.session), 0).await?;
            let running = self.attachment.follower.replays();
            history::replay(&self.editor, &mut self.calls, entries, running);
        }
        Ok(())
    }

    /// The editor drops updates of a session that it has not been told of, so these come after.
    async fn introduce(&self, opening: &Opening, responder: Responder) {
        let (modes, options) = (self.settings.modes(), self.settings.options());
        if *opening == Opening::New {
            let reply = NewSessionResponse::new(self.editor.session_id());
            respond(responder, Ok(reply.modes(modes).config_options(options)));
        } else {
            respond(responder, Ok(LoadSessionResponse::new().modes(modes).config_options(options)));
        }
        let commands = commands::available(self.link, self.attachment.cwd()).await;
        let commands = AvailableCommandsUpdate::new(commands);
        self.editor.update(SessionUpdate::AvailableCommandsUpdate(commands));
        self.show_title(self.attachment.conversation.title.clone());
    }

    async fn prompt(&mut self, blocks: Vec<ContentBlock>, responder: Responder) {
        let cwd = PathBuf::from(self.attachment.cwd());
        let read = blocking::run(move || prompt::read(blocks, &cwd)).await;
        let (text, files) = match read.and_then(|(text, files)| Ok((commands::read(text)?, files)))
        {
            Err(error) => return refuse(responder, error),
            Ok((Intent::Say(text), files)) => (text, files),
            Ok((Intent::Run(_), _)) if self.slash_command.is_some() => {
                return refuse(responder, anyhow!("another command is still running"));
            }
            Ok((Intent::Run(action), _)) => {
                let running = commands::run(self.link, self.editor.session, action);
                self.slash_command = Some((responder, Box::pin(running)));
                return;
            }
            Ok((Intent::Plan(plans, text), files)) => {
                self.change(|settings| settings.will_plan = Some(plans));
                if text.is_empty() {
                    return respond(responder, Ok(PromptResponse::new(StopReason::EndTurn)));
                }
                (text, files)
            }
        };
        match self.send(text, files).await {
            Ok(id) => self.pending.push(Pending { id, is_in_turn: false, responder }),
            Err(error) => return refuse(responder, error),
        }
        if let Some(id) = self.asked_in_words.take() {
            self.reply(id, questions::ANSWER_FOLLOWS.to_owned()).await;
        }
    }

    /// Returns the prompt's id. Its events come with all the others.
    async fn send(&mut self, content: String, attachments: Vec<wire::Attachment>) -> Result<u64> {
        if self.state != State::Following && self.pending.is_empty() {
            self.calls.fail_all();
            self.attachment.reopen(self.link).await?;
            self.state = State::Following;
        }
        let message = wire::StreamMsg {
            content,
            attachments,
            session: Some(self.editor.session),
            speaker: Some(wire::Speaker { id: self.options.sender.clone(), ..Default::default() }),
            cwd: Some(self.attachment.cwd().to_owned()),
            model: self.settings.model.clone(),
            plan: self.settings.will_plan,
            budget_microdollars: self.options.budget.map(|budget| budget.0),
            env: self.options.env.iter().cloned().collect(),
            ..Default::default()
        };
        Ok(follower::steer(&mut self.link.connect().await?, message).await?.prompt)
    }

    fn set(&mut self, option: &str, value: String, responder: Responder) {
        if let Err(error) = self.change(|settings| settings.set(option, value)) {
            refuse(responder, error);
        } else if responder.method() == "session/set_mode" {
            respond(responder, Ok(SetSessionModeResponse::new()));
        } else {
            respond(responder, Ok(SetSessionConfigOptionResponse::new(self.settings.options())));
        }
    }

    /// Editors know the mode in one of two ways, so both are kept up to date.
    fn change<T>(&mut self, edit: impl FnOnce(&mut Settings) -> T) -> T {
        let before = self.settings.mode();
        let (outcome, mode) = (edit(&mut self.settings), self.settings.mode());
        if mode != before {
            self.editor.update(SessionUpdate::CurrentModeUpdate(CurrentModeUpdate::new(mode)));
            let options = ConfigOptionUpdate::new(self.settings.options());
            self.editor.update(SessionUpdate::ConfigOptionUpdate(options));
        }
        outcome
    }

    /// The prompts are answered when their turn's last events have been shown.
    async fn cancel(&mut self) {
        let cancel = wire::CancelMsg { session: self.editor.session, prompt: None };
        if self.ask(Request::Cancel(cancel)).await.is_err() {
            self.answer_all(|| Ok(StopReason::Cancelled));
        }
        if let Some((to, _)) = self.slash_command.take() {
            respond(to, Ok(PromptResponse::new(StopReason::Cancelled)));
        }
    }

    /// A turn that another client began goes on.
    async fn close(mut self, responder: Responder) {
        if !self.pending.is_empty() || self.slash_command.is_some() {
            self.cancel().await;
            self.answer_all(|| Ok(StopReason::Cancelled));
        }
        respond(responder, Ok(CloseSessionResponse::new()));
    }

    async fn reply(&self, question: u64, content: String) {
        let (session, ask) = (self.editor.session, Some(question));
        let reply = wire::ReplyToAsk { session, content, ask, speaker: None };
        // Another client may have answered first.
        let _ = self.ask(Request::ReplyToAsk(reply)).await;
    }

    async fn ask(&self, request: Request) -> Result<()> {
        self.link.try_connect().await?.request(request).await.map(drop)
    }

    fn show(&mut self, event: Event) {
        match event {
            Event::Prompt(prompt) => self.show_prompt(prompt),
            Event::Chunk(chunk) => self.editor.say(chunk.content),
            Event::Thinking(chunk) => self.editor.think(chunk.content),
            Event::Notice(notice) => self.editor.notice(&notice.content),
            Event::ToolStart(round) => round.calls.iter().for_each(|call| self.calls.begin(call)),
            Event::ToolResult(result) => self.calls.end(&result),
            Event::AskUser(ask) => self.show_question(ask),
            Event::AskClosed(closed) => {
                self.question.take_if(|(id, _)| *id == closed.id);
                self.asked_in_words.take_if(|id| *id == closed.id);
                self.calls.question_closed(closed.id);
            }
            Event::End(end) => self.end_turn(&end),
            _ => {}
        }
    }

    fn show_prompt(&mut self, prompt: wire::PromptEvent) {
        let own = self.pending.iter_mut().find(|pending| pending.id == prompt.id);
        match (prompt.state(), own) {
            (PromptState::Waiting, _) => {}
            (PromptState::Dropped, _) => {
                self.answer(|pending| pending.id == prompt.id, || Ok(StopReason::Cancelled));
            }
            (_, Some(pending)) => pending.is_in_turn = true,
            (_, None) => self.editor.user_said(prompt.content),
        }
    }

    fn show_question(&mut self, mut ask: wire::AskUserEvent) {
        let editor = self.editor.clone();
        let answer: LocalBoxFuture<'a, Reply> = if ask.approval {
            let call = self.calls.awaiting(&ask);
            let offered = ask.questions.pop().map(|it| it.options).unwrap_or_default();
            Box::pin(questions::approval(editor, call, offered))
        } else if questions::has_forms(&editor) {
            Box::pin(questions::form(editor, ask.questions))
        } else {
            editor.say(questions::as_text(&ask.questions));
            // The user cannot write while their prompt is unanswered, so its turn has to end.
            if self.pending.is_empty() {
                self.asked_in_words = Some(ask.id);
                return;
            }
            Box::pin(async { Reply::Given(questions::ANSWER_FOLLOWS.to_owned()) })
        };
        self.question = Some((ask.id, answer));
    }

    fn show_title(&self, title: String) {
        if !title.is_empty() {
            let info = SessionInfoUpdate::new().title(title);
            self.editor.update(SessionUpdate::SessionInfoUpdate(info));
        }
    }

    fn end_turn(&mut self, end: &wire::StreamEnd) {
        self.calls.fail_all();
        if let Some(cost) = end.cost_microdollars {
            *self.cost.get_or_insert_default() += Microdollars(cost);
        }
        // A turn that never reached its model, or that is read back from the file, has no size.
        if end.context_limit > 0 {
            self.change(|settings| settings.note_turn(end.plan));
            let usage = UsageUpdate::new(end.context_tokens.into(), end.context_limit.into());
            let cost = self.cost.map(|cost| Cost::new(cost.dollars(), "USD"));
            self.editor.update(SessionUpdate::UsageUpdate(usage.cost(cost)));
        }
        let outcome = || match end.limit() {
            _ if end.cancelled => Ok(StopReason::Cancelled),
            TurnLimit::OutputTokens => Ok(StopReason::MaxTokens),
            TurnLimit::ModelCalls => Ok(StopReason::MaxTurnRequests),
            TurnLimit::NoLimit if end.error.is_empty() => Ok(StopReason::EndTurn),
            TurnLimit::NoLimit => Err(anyhow!("{}", end.error)),
        };
        if self.is_in_turn() {
            self.answer(|pending| pending.is_in_turn, outcome);
        } else if !end.error.is_empty() {
            self.editor.notice(&end.error);
        }
    }

    fn lose(&mut self, error: anyhow::Error) {
        (self.question, self.asked_in_words) = (None, None);
        if follower::is_outage(&error) {
            self.state = State::Rejoining(Instant::now() + RESTART_TIMEOUT);
        } else {
            self.state = State::Detached;
            self.calls.fail_all();
            self.answer_all(|| Err(anyhow!("{error:#}")));
        }
    }

    async fn rejoin(&mut self) {
        let reason = match self.attachment.rejoin(self.link).await {
            Ok(()) if self.attachment.follower.is_idle() => {
                self.state = State::Following;
                "the daemon restarted: open this conversation again to see the answer"
            }
            Ok(()) => {
                self.state = State::Following;
                return;
            }
            Err(_) if matches!(self.state, State::Rejoining(end) if Instant::now() < end) => return,
            Err(_) => {
                self.state = State::Detached;
                "the daemon has stopped; the turn goes on when it is back"
            }
        };
        self.calls.fail_all();
        self.answer_all(|| Err(anyhow!("{reason}")));
    }

    /// Whether the running turn has taken a prompt of this editor's.
    fn is_in_turn(&self) -> bool {
        self.pending.iter().any(|pending| pending.is_in_turn)
    }

    fn answer(
        &mut self,
        which: impl Fn(&Pending) -> bool,
        outcome: impl Fn() -> Result<StopReason>,
    ) {
        for pending in self.pending.extract_if(.., |pending| which(pending)) {
            respond(pending.responder, outcome().map(PromptResponse::new));
        }
    }

    fn answer_all(&mut self, outcome: impl Fn() -> Result<StopReason>) {
        self.answer(|_| true, outcome);
    }
}

/// Never ready without a future.
async fn output<K, T>(work: &mut Option<(K, LocalBoxFuture<'_, T>)>) -> T {
    match work {
        Some((_, future)) => future.await,
        None => std::future::pending().await,
    }
}
