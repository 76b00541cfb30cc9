//! A turn's events as one model's reply: all its text, and its reasoning and calls as thinking.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use super::threads::Thread;
use crate::chat::{self, Content, EventStream, Fault, FaultKind, StopReason, ToolCall};
use crate::event::{Ending, Event, Failure, Report, first_line, subject};
use crate::session::{Sessions, Subscription};

/// One request's wait for a turn.
pub struct Listener {
    sessions: Arc<Sessions>,
    thread: Thread,
    events: Subscription,
    /// Hanging up cancels the turn.
    can_stop: bool,
    hears_another: bool,
    has_heard_all: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    Thinking,
}

#[derive(Default)]
struct Blocks {
    shows_thinking: bool,
    open: Option<Kind>,
    count: usize,
    has_text: bool,
    /// The next text is of a later reply than the last.
    needs_break: bool,
    out: Vec<Result<chat::Event, Fault>>,
}

impl Listener {
    pub fn new(
        sessions: Arc<Sessions>,
        thread: Thread,
        events: Subscription,
        can_stop: bool,
    ) -> Self {
        thread.delivery.lock().listeners += 1;
        Self { sessions, thread, events, can_stop, hears_another: false, has_heard_all: false }
    }

    pub fn into_reply(self, shows_thinking: bool) -> EventStream {
        let start = Some((self, Blocks { shows_thinking, ..Blocks::default() }));
        let batches = stream::unfold(start, |state| async {
            let (mut listener, mut blocks) = state?;
            let event = listener.next().await;
            listener.has_heard_all = matches!(event, Event::Ended(_));
            blocks.push(event);
            let batch = std::mem::take(&mut blocks.out);
            Some((batch, (!listener.has_heard_all).then_some((listener, blocks))))
        });
        batches.flat_map(stream::iter).boxed()
    }

    /// A second try hears the whole session, where its prompt may wait behind a job's turn.
    async fn next(&mut self) -> Event {
        let ended = |ending: Ending| Event::Ended(Arc::new(ending.into()));
        while let Some(event) = self.events.next().await {
            match &event {
                Event::Started(said) => self.hears_another = said.id != self.thread.prompt,
                Event::Dropped(id) if *id == self.thread.prompt => return ended(Ending::Cancelled),
                _ if self.hears_another => {}
                _ => return event,
            }
        }
        ended(Ending::Paused)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut delivery = self.thread.delivery.lock();
        delivery.listeners -= 1;
        delivery.is_delivered |= self.has_heard_all;
        delivery.missed = (!delivery.is_delivered).then(Instant::now);
        if !delivery.is_delivered
            && self.can_stop
            && delivery.listeners == 0
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            // The user has stopped it, and the same request now asks for another answer.
            (delivery.is_cancelled, delivery.missed) = (true, None);
            let (sessions, Thread { session, prompt, .. }) =
                (self.sessions.clone(), self.thread.clone());
            runtime.spawn(async move { sessions.cancel(session, Some(prompt)).await });
        }
    }
}

impl Blocks {
    fn push(&mut self, event: Event) {
        match event {
            Event::Text(text) => {
                let gap = std::mem::take(&mut self.needs_break) && self.has_text;
                self.has_text = true;
                self.write(Kind::Text, if gap { format!("\n\n{text}") } else { text });
            }
            Event::Thinking(text) => self.write(Kind::Thinking, text),
            Event::Calls(calls) => {
                self.needs_break = true;
                calls.iter().for_each(|call| self.write(Kind::Thinking, describe(call)));
            }
            Event::Steered(_) => self.needs_break = true,
            Event::Skipped => {
                let message = "the reply was read too slowly; all of it is in the conversation";
                self.out.push(Err(Fault::upstream(message)));
            }
            Event::Ended(report) => self.end(&report),
            _ => {}
        }
    }

    fn write(&mut self, kind: Kind, text: String) {
        if kind == Kind::Thinking && !self.shows_thinking {
            return;
        }
        if self.open != Some(kind) {
            self.close();
            let empty = if kind == Kind::Text { Content::Text } else { Content::Thinking };
            self.out.push(Ok(chat::Event::Open {
                index: self.count,
                block: empty(String::new()).into(),
            }));
            self.open = Some(kind);
        }
        self.out.push(Ok(chat::Event::Delta { index: self.count, text }));
    }

    fn close(&mut self) {
        if self.open.take().is_some() {
            self.out.push(Ok(chat::Event::Close { index: self.count, signature: None }));
            self.count += 1;
        }
    }

    fn end(&mut self, report: &Report) {
        match stop_of(&report.ending) {
            Ok(stop) => {
                self.close();
                self.out.extend(
                    [chat::Event::Usage(report.spent.usage), chat::Event::Stop(stop)].map(Ok),
                );
            }
            Err(fault) => self.out.push(Err(fault)),
        }
    }
}

fn describe(call: &ToolCall) -> String {
    let arguments = serde_json::from_str(&call.arguments).unwrap_or_default();
    format!("\n[{} {}]\n", call.name, first_line(&subject(&arguments)))
}

fn stop_of(ending: &Ending) -> Result<StopReason, Fault> {
    let unavailable = |message| Err(Fault::new(FaultKind::Unavailable, message));
    match ending {
        Ending::Answered => Ok(StopReason::EndTurn),
        Ending::Cancelled => unavailable("the turn was cancelled"),
        Ending::Paused => unavailable("the daemon is stopping; send the message again"),
        Ending::Failed(Failure::TokenLimit) => Ok(StopReason::MaxTokens),
        Ending::Failed(Failure::Refusal) => Ok(StopReason::Refusal),
        Ending::Failed(Failure::ContentFilter) => Ok(StopReason::ContentFilter),
        Ending::Failed(Failure::Model(fault) | Failure::ContextFull(fault)) => {
            Err(of_model(fault.clone()))
        }
        Ending::Failed(Failure::Other(_)) => {
            unavailable("the turn failed; `crabtalk session show` says why")
        }
        Ending::Failed(other) => Err(Fault::upstream(other.to_string())),
    }
}

/// That the agent's own model or key is wrong must not read as the client's.
pub fn of_model(fault: Fault) -> Fault {
    match fault.kind {
        FaultKind::Unauthorized | FaultKind::UnknownModel => {
            Fault { kind: FaultKind::Upstream, ..fault }
        }
        _ => fault,
    }
}
