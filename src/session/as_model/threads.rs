//! Finds the conversation that a request belongs to, among those of one key with one agent.
//!
//! A prompt is stored with the digest of the request that brought it, so the files alone are enough.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::chat::{Chat, Exchange, essence};
use crate::blocking;
use crate::event::{Ending, Origin, PromptId, SessionId};
use crate::session::{Error, Sessions, Target};
use crate::transcript::{self, Entry, Located, Record};

/// An older conversation goes on as a new one.
const MOST_THREADS: usize = 1000;
/// How long after a hang-up the same request still counts as a second try.
const RETRY_WINDOW: Duration = Duration::from_secs(600);

/// The latest last. `None` until the files have been read.
#[derive(Default)]
pub struct Threads(Option<Vec<Thread>>);

/// A conversation, and the last prompt that a client sent to it.
#[derive(Clone)]
pub struct Thread {
    pub session: SessionId,
    pub prompt: PromptId,
    pub mark: Mark,
    pub delivery: Arc<Mutex<Delivery>>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Mark {
    pub asked: u128,
    pub tail: u128,
    pub instructions: u128,
}

#[derive(Default)]
pub struct Delivery {
    pub listeners: usize,
    /// When a client hung up before the answer, unless one has had it since.
    pub missed: Option<Instant>,
    pub is_delivered: bool,
    pub is_cancelled: bool,
}

pub enum Plan {
    /// The same request is being answered, or was and its client missed that.
    Join(Thread),
    Continue(Thread),
    Begin,
}

#[derive(Default)]
struct LastTurn {
    prompt: String,
    ending: Option<Ending>,
    reply: String,
}

impl Mark {
    /// The prompt's id makes it unique, so that the session does not take a second try for the first.
    pub fn to_key(self, prompt: PromptId) -> String {
        format!("{:x}-{:x}-{:x}-{}", self.asked, self.tail, self.instructions, prompt.0)
    }

    fn from_key(key: &str) -> Option<Self> {
        let mut parts = key.split('-').map(|part| u128::from_str_radix(part, 16).ok());
        Some(Self { asked: parts.next()??, tail: parts.next()??, instructions: parts.next()?? })
    }
}

impl Threads {
    pub async fn load(
        &mut self,
        sessions: &Sessions,
        agent: &str,
        sender: &str,
    ) -> Result<(), Error> {
        if self.0.is_none() {
            let mut places = sessions.stored().await?;
            places.retain(|place| place.agent == agent && place.sender == sender);
            let read = move || {
                places.sort_by_cached_key(|it| {
                    Reverse(it.path.metadata().and_then(|it| it.modified()).ok())
                });
                places.iter().take(MOST_THREADS).rev().filter_map(stored_thread).collect::<Vec<_>>()
            };
            self.0 = Some(blocking::run(read).await);
        }
        Ok(())
    }

    pub fn note(&mut self, session: SessionId, prompt: PromptId, mark: Mark) -> Thread {
        let (all, delivery) = (self.0.get_or_insert_default(), Arc::default());
        let thread = Thread { session, prompt, mark, delivery };
        all.retain(|known| known.session != session);
        all.drain(..all.len().saturating_sub(MOST_THREADS - 1));
        all.push(thread.clone());
        thread
    }

    pub async fn plan(&self, sessions: &Sessions, chat: &Chat) -> Plan {
        let all = self.0.as_deref().unwrap_or_default();
        if let Some(thread) = all.iter().rfind(|thread| thread.mark.asked == chat.asked)
            && let Some(plan) = thread.asked_again(sessions, chat).await
        {
            return plan;
        }
        let Some(previous) = &chat.previous else { return Plan::Begin };
        let same = all.iter().rev().filter(|it| it.mark.asked == previous.asked);
        let alike = all.iter().rev().filter(|it| it.mark.asked != previous.asked);
        let alike = alike.filter(|it| it.mark.tail == previous.tail);
        let candidates: Vec<&Thread> = same.chain(alike).collect();
        for thread in candidates {
            if thread.ends_with(sessions, previous).await {
                return Plan::Continue(thread.clone());
            }
        }
        Plan::Begin
    }
}

impl Thread {
    /// `None` if the client had its answer, and so wants another.
    async fn asked_again(&self, sessions: &Sessions, chat: &Chat) -> Option<Plan> {
        let ending = self.last_turn(sessions).await?.ending;
        let Delivery { missed, is_cancelled, .. } = *self.delivery.lock();
        let is_same = self.mark.instructions == chat.instructions_digest;
        let was_missed = missed.is_some_and(|moment| moment.elapsed() < RETRY_WINDOW);
        match ending {
            None if !is_cancelled => is_same.then(|| Plan::Join(self.clone())),
            Some(Ending::Answered) => (is_same && was_missed).then(|| Plan::Join(self.clone())),
            // In the same conversation the model sees what the first try has done.
            _ => Some(Plan::Continue(self.clone())),
        }
    }

    async fn ends_with(&self, sessions: &Sessions, previous: &Exchange) -> bool {
        let Some(turn) = self.last_turn(sessions).await else { return false };
        // Open WebUI puts the documents that it finds above a message, and keeps only the message.
        let above = turn.prompt.trim_end().strip_suffix(previous.text.as_str());
        let was_wrapped = above.is_some_and(|it| it.trim_end_matches(' ').ends_with('\n'));
        // Of a turn that was cut short, a client may have kept any part.
        let has_reply = match turn.ending {
            Some(Ending::Answered) => essence(&turn.reply) == previous.reply,
            Some(_) => true,
            None => self.delivery.lock().is_cancelled,
        };
        has_reply && (self.mark.asked == previous.asked || was_wrapped)
    }

    /// `None` if the conversation is gone, or another person or client has gone on with it.
    async fn last_turn(&self, sessions: &Sessions) -> Option<LastTurn> {
        let (place, prompt) = (sessions.locate(Target::Id(self.session)).await.ok()?, self.prompt);
        blocking::run(move || read_turn(&place.path, prompt)).await
    }
}

fn stored_thread(place: &Located) -> Option<Thread> {
    let entries = transcript::last_entries(&place.path).ok()?.map_while(Result::ok);
    let prompt = entries.filter(Entry::starts_turn).find(|entry| !is_jobs(entry))?.prompt?;
    let mark = Mark::from_key(prompt.key.as_deref()?)?;
    Some(Thread { session: place.id, prompt: prompt.id, mark, delivery: Arc::default() })
}

fn read_turn(path: &Path, prompt: PromptId) -> Option<LastTurn> {
    let mut turn = LastTurn::default();
    for record in transcript::last_records(path).ok()? {
        match record.ok()? {
            // It waits for the end of the turn that it tries again.
            Record::Waiting(entry) if entry.prompt_id() == Some(prompt) => {
                return Some(LastTurn::default());
            }
            Record::Dropped(prompts) if prompts.contains(&prompt) => {
                return Some(LastTurn { ending: Some(Ending::Cancelled), ..LastTurn::default() });
            }
            Record::Message(entry) if is_jobs(&entry) => turn = LastTurn::default(),
            Record::Message(entry) if entry.starts_turn() => {
                let said = entry.said().filter(|said| said.id == prompt)?;
                return Some(LastTurn { prompt: said.text.clone(), ..turn });
            }
            Record::Message(entry) if entry.is_reply() => {
                turn.reply.insert_str(0, &entry.message.text());
            }
            Record::Ended(ending, _) => turn.ending = turn.ending.or(Some(ending)),
            _ => {}
        }
    }
    None
}

/// The client never sees a job's turn, so its history is the same after one.
fn is_jobs(entry: &Entry) -> bool {
    entry.prompt.as_ref().is_some_and(|prompt| matches!(prompt.origin, Origin::Job(_)))
}
