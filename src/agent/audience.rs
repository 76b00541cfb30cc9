//! Who hears a turn: the client that asked for it, and the subscribers to all events.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{broadcast, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::session::Handle;
use crate::protocol::wire::{self, AgentEventKind};
use crate::protocol::{Event, SessionId};

const LISTENER_BACKLOG: usize = 64;
/// How long a client that has stopped reading may hold up its turn.
const LISTENER_PATIENCE: Duration = Duration::from_secs(30);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(300);
/// A subscriber further behind than this misses events.
const SUBSCRIBER_BACKLOG: usize = 512;

/// The way to one client.
#[derive(Clone)]
pub struct Listener {
    events: mpsc::Sender<Event>,
    /// Cancelled when nobody is there to answer questions.
    absent: CancellationToken,
    /// Cancelled when the client fell too far behind, and gets no more events.
    dropped: CancellationToken,
}

impl Listener {
    pub fn new(absent: CancellationToken) -> (Self, mpsc::Receiver<Event>) {
        let (events, receiver) = mpsc::channel(LISTENER_BACKLOG);
        (Self { events, absent, dropped: CancellationToken::new() }, receiver)
    }

    pub(super) fn missed_events(&self) -> bool {
        self.dropped.is_cancelled()
    }

    async fn send(&self, event: Event, cancel: &CancellationToken) {
        if self.missed_events() {
            return;
        }
        let Err(mpsc::error::TrySendError::Full(event)) = self.events.try_send(event) else {
            return;
        };
        let sent =
            cancel.run_until_cancelled(self.events.send_timeout(event, LISTENER_PATIENCE)).await;
        if !matches!(sent, Some(Ok(()))) {
            self.dropped.cancel();
        }
    }
}

/// The events of every session. Sending never waits.
pub struct Bus(broadcast::Sender<Arc<wire::AgentEventMsg>>);

impl Bus {
    pub fn new() -> Self {
        Self(broadcast::Sender::new(SUBSCRIBER_BACKLOG))
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Arc<wire::AgentEventMsg>> {
        self.0.subscribe()
    }

    pub fn publish(
        &self,
        agent: &str,
        session: SessionId,
        kind: AgentEventKind,
        content: impl FnOnce() -> String,
    ) {
        if self.0.receiver_count() > 0 {
            let timestamp = format!("{:.3}", jiff::Timestamp::now());
            let (agent, content) = (agent.to_owned(), content());
            let event = wire::AgentEventMsg {
                agent,
                session: session.0,
                kind: kind.into(),
                content,
                timestamp,
            };
            let _ = self.0.send(Arc::new(event));
        }
    }
}

/// One turn's client, if it has one. Delegated tasks put their questions to their root's.
#[derive(Clone)]
pub struct Audience {
    pub session: Arc<Handle>,
    pub listener: Option<Listener>,
    pub cancel: CancellationToken,
}

impl Audience {
    pub async fn tell(&self, event: Event) {
        if let Some(listener) = &self.listener {
            listener.send(event, &self.cancel).await;
        }
    }

    pub async fn notice(&self, content: impl Into<String>) {
        self.tell(Event::Notice(wire::StreamNotice { content: content.into() })).await;
    }

    /// The user's answer, or `None` if none comes. Questions take turns, as a reply need not name its question.
    pub async fn ask(&self, questions: Vec<wire::AskQuestion>, approval: bool) -> Option<String> {
        static ASKED: AtomicU64 = AtomicU64::new(1);
        let listener = self.listener.as_ref()?;
        let _floor = self.session.floor.acquire().await.ok()?;
        if listener.absent.is_cancelled() || listener.missed_events() {
            return None;
        }
        let (id, (reply, answer)) = (ASKED.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        self.session.open_question(id, reply);
        self.tell(Event::AskUser(wire::AskUserEvent { questions, id, approval })).await;
        tokio::select! {
            biased;
            answer = tokio::time::timeout(ANSWER_TIMEOUT, answer) => answer.ok()?.ok(),
            () = listener.absent.cancelled() => None,
            () = listener.events.closed() => None,
        }
    }
}
