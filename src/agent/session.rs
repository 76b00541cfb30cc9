//! The actor that owns one conversation's history and file.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use super::sessions::{Sessions, Target};
use super::{Outcome, Prompt, compaction, round, turn};
use crate::protocol::{SessionId, wire};
use crate::transcript::{Located, Log};

pub const MAILBOX: usize = 32;
/// A session with nothing to do for this long leaves memory.
const LINGER: Duration = Duration::from_secs(60);

type Reply<T> = oneshot::Sender<Result<T>>;

pub enum Command {
    Turn {
        prompt: Box<Prompt>,
        cancel: CancellationToken,
        reply: Reply<Outcome>,
    },
    Compact {
        cancel: CancellationToken,
        reply: Reply<String>,
    },
    Title(String),
    /// Answered once all before it is done.
    Settle(Reply<()>),
    Unload(Reply<()>),
    Delete(Reply<()>),
}

/// What can be known of a session, and done to it, while its actor is busy.
pub struct Handle {
    pub id: SessionId,
    pub agent: String,
    pub sender: String,
    pub mailbox: mpsc::Sender<Command>,
    /// Held by the one question that is open.
    pub floor: Semaphore,
    loaded_at: Instant,
    closing: CancellationToken,
    status: Mutex<Status>,
}

#[derive(Default)]
struct Status {
    active: bool,
    title: String,
    messages: u64,
    /// Shared by every command that was posted since the last cancellation.
    cancel: CancellationToken,
    question: Option<(u64, oneshot::Sender<String>)>,
}

impl Handle {
    pub fn cancellation(&self) -> CancellationToken {
        self.status.lock().cancel.clone()
    }

    /// Cancels all that is running or waiting, then has the actor take `last`.
    pub async fn interrupt(&self, last: fn(Reply<()>) -> Command) -> Result<()> {
        std::mem::replace(&mut self.status.lock().cancel, self.closing.child_token()).cancel();
        let (reply, done) = oneshot::channel();
        // An actor that has left has nothing running.
        let _ = self.mailbox.send(last(reply)).await;
        done.await.unwrap_or(Ok(()))
    }

    pub fn open_question(&self, id: u64, reply: oneshot::Sender<String>) {
        self.status.lock().question = Some((id, reply));
    }

    pub fn answer(&self, question: Option<u64>, content: String) -> bool {
        let open = self
            .status
            .lock()
            .question
            .take_if(|(id, _)| question.is_none_or(|wanted| wanted == *id));
        open.is_some_and(|(_, reply)| reply.send(content).is_ok())
    }

    pub fn info(&self) -> wire::SessionInfo {
        let status = self.status.lock();
        wire::SessionInfo {
            id: self.id.0,
            agent: self.agent.clone(),
            created_by: self.sender.clone(),
            message_count: status.messages,
            alive_secs: self.loaded_at.elapsed().as_secs(),
            active: status.active,
            title: status.title.clone(),
        }
    }

    fn show(&self, log: &Log, active: bool) {
        let mut status = self.status.lock();
        (status.active, status.messages) = (active, log.count());
        log.title().clone_into(&mut status.title);
    }
}

pub fn spawn(sessions: Arc<Sessions>, place: Located, closing: CancellationToken) -> Arc<Handle> {
    let (mailbox, inbox) = mpsc::channel(MAILBOX);
    let handle = Arc::new(Handle {
        id: place.id,
        agent: place.agent,
        sender: place.sender,
        mailbox,
        floor: Semaphore::new(1),
        loaded_at: Instant::now(),
        status: Mutex::new(Status { cancel: closing.child_token(), ..Status::default() }),
        closing,
    });
    tokio::spawn(Actor { sessions, handle: handle.clone(), log: None, titling: false }.run(inbox));
    handle
}

struct Actor {
    sessions: Arc<Sessions>,
    handle: Arc<Handle>,
    log: Option<Log>,
    titling: bool,
}

impl Actor {
    /// Boxed because a turn can delegate, which spawns another actor.
    fn run(mut self, mut inbox: mpsc::Receiver<Command>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            loop {
                let (reply, outcome) = match tokio::time::timeout(LINGER, inbox.recv()).await {
                    Ok(Some(Command::Unload(reply))) => (Some(reply), Ok(())),
                    Ok(Some(Command::Delete(reply))) => (
                        Some(reply),
                        self.sessions.with_catalog(|catalog| catalog.delete(self.handle.id)),
                    ),
                    Ok(Some(command)) => {
                        // Boxed so that an idle session holds no turn's worth of memory.
                        Box::pin(self.work(command)).await;
                        continue;
                    }
                    Ok(None) | Err(_) => (None, Ok(())),
                };
                self.log = None;
                let retired = self.sessions.retire(self.handle.id, &inbox);
                if let Some(reply) = reply {
                    let _ = reply.send(outcome);
                }
                if retired {
                    return;
                }
            }
        })
    }

    async fn work(&mut self, command: Command) {
        match command {
            Command::Turn { prompt, cancel, reply } => {
                drop(reply.send(self.turn(*prompt, cancel).await))
            }
            Command::Compact { cancel, reply } => drop(reply.send(self.compact(cancel).await)),
            Command::Title(title) => {
                if let Err(error) = self.set_title(&title) {
                    tracing::warn!("session {} keeps no title: {error:#}", self.handle.id);
                }
            }
            Command::Settle(reply) | Command::Unload(reply) | Command::Delete(reply) => {
                drop(reply.send(Ok(())))
            }
        }
    }

    /// Takes the log out of the actor. Left out after a failure, it is read afresh next time.
    fn open(&mut self) -> Result<Log> {
        let mut log = match self.log.take().filter(|log| log.place().path.exists()) {
            Some(log) => log,
            None => {
                let place = self.sessions.locate(Target::Id(self.handle.id))?;
                block_in_place(|| Log::open(place))?
            }
        };
        round::close_open_calls(&mut log)?;
        Ok(log)
    }

    fn put_back(&mut self, log: Log) {
        self.handle.show(&log, false);
        self.log = Some(log);
    }

    async fn turn(&mut self, prompt: Prompt, cancel: CancellationToken) -> Result<Outcome> {
        ensure!(!cancel.is_cancelled(), "cancelled before it started");
        let mut log = self.open()?;
        self.handle.show(&log, true);
        let wants_title = log.title().is_empty() && prompt.parent.is_none() && !self.titling;
        let chosen_model = prompt.model.clone();
        let outcome = turn::run(&self.sessions, &self.handle, &mut log, prompt, cancel).await;
        if wants_title && outcome.as_ref().is_ok_and(|outcome| outcome.end.error.is_empty()) {
            self.titling = true;
            super::title::write_later(&self.sessions, &log, chosen_model);
        }
        self.put_back(log);
        outcome
    }

    async fn compact(&mut self, cancel: CancellationToken) -> Result<String> {
        let mut log = self.open()?;
        self.handle.show(&log, true);
        let summary =
            cancel.run_until_cancelled(compaction::on_request(&self.sessions, &mut log)).await;
        self.put_back(log);
        summary.unwrap_or_else(|| Err(anyhow::anyhow!("cancelled")))
    }

    fn set_title(&mut self, title: &str) -> Result<()> {
        self.titling = false;
        let mut log = self.open()?;
        let rename =
            |name: &str| self.sessions.with_catalog(|catalog| catalog.rename(self.handle.id, name));
        block_in_place(|| log.set_title(title, rename))?;
        self.put_back(log);
        Ok(())
    }
}
