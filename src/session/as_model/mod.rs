//! Agents for the router's clients, which send their whole history with each request.

mod chat;
mod reply;
mod threads;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use futures_util::StreamExt;
use parking_lot::Mutex;

use self::chat::Chat;
use self::reply::Listener;
use self::threads::{Mark, Plan, Thread, Threads};
use super::{Error, Sessions, Submission, Subscription, Target};
use crate::blocking;
use crate::chat::{EventStream, Fault, FaultKind, Message, Request};
use crate::event::{Origin, Person, Role, SessionId};
use crate::people::{self, Claim, KEY_ACCOUNT};
use crate::router::{AgentCall, Agents};
use crate::trace;
use crate::transcript::{Entry, Log, Prompt};

/// It also ends the recursion of an agent whose model leads back to this gateway.
const MOST_TURNS: usize = 16;

pub struct AsModel {
    /// Weak, because the sessions own the router.
    sessions: Weak<Sessions>,
    /// By agent and account. A request holds the lock until its prompt is stored.
    threads: Mutex<HashMap<(String, String), SharedThreads>>,
}

type SharedThreads = Arc<tokio::sync::Mutex<Threads>>;

/// Who asks whom. A key's account is also the sender of its conversations.
struct Asker {
    sessions: Arc<Sessions>,
    agent: String,
    person: Person,
    span: Option<trace::Parent>,
}

impl AsModel {
    pub fn new(sessions: &Arc<Sessions>) -> Arc<Self> {
        Arc::new(Self { sessions: Arc::downgrade(sessions), threads: Mutex::default() })
    }
}

#[async_trait]
impl Agents for AsModel {
    async fn answer(&self, call: AgentCall) -> Result<EventStream, Fault> {
        let AgentCall { agent, key, is_configured, request, streams, shows_thinking } = call;
        let sessions = self.sessions.upgrade().ok_or(Error::Closing).map_err(refusal)?;
        let (runner, id) = (sessions.runner(), format!("{KEY_ACCOUNT}{key}"));
        let (config, claim) = (runner.config.current(), Claim { id, guest: true, in_chat: true });
        let person = people::identify(&config, &claim);
        if person.role == Role::Owner && !is_configured {
            // Or the admin token, which makes and rotates such keys, would make its holder the owner.
            let message = format!("the key `{key}` is the owner's, so it must be in [[keys]]");
            return Err(Fault::new(FaultKind::Unauthorized, message));
        }
        let noted = runner.people.note(config, claim.id.clone(), claim, None).await;
        noted.map_err(|error| refusal(error.into()))?;

        let asker =
            Asker { sessions: sessions.clone(), agent, person, span: trace::Parent::current() };
        if chat::is_chore(&request) {
            return asker.ask_model(request).await;
        }
        let chat = Chat::read(request)?;
        let whose = (asker.agent.clone(), asker.person.id.clone());
        let threads = self.threads.lock().entry(whose).or_default().clone();
        // A task of its own, so that a hang-up cannot leave a turn that no thread knows of.
        let begun = tokio::spawn(async move {
            let (thread, events) = asker.begin(&mut *threads.lock().await, chat).await?;
            Ok::<_, Fault>(Listener::new(asker.sessions, thread, events, streams))
        });
        let listener = begun.await.map_err(|error| refusal(Error::Failed(error.into())))??;
        Ok(listener.into_reply(shows_thinking))
    }
}

impl Asker {
    async fn ask_model(&self, request: Request) -> Result<EventStream, Fault> {
        let runner = self.sessions.runner();
        let agent = runner.agent(&self.agent).map_err(refusal)?;
        let model = runner.choose_model(&agent, None).await.map_err(refusal)?;
        let context = runner.call_context(&[agent], Some(&self.person));
        let answer = runner.router.chat(&context, Request { model, ..request }).await;
        let events = answer.map_err(reply::of_model)?.events;
        Ok(events.map(|event| event.map_err(reply::of_model)).boxed())
    }

    async fn begin(
        &self,
        threads: &mut Threads,
        mut chat: Chat,
    ) -> Result<(Thread, Subscription), Fault> {
        let sessions = &self.sessions;
        threads.load(sessions, &self.agent, &self.person.id).await.map_err(refusal)?;
        let earlier = match threads.plan(sessions, &chat).await {
            Plan::Join(thread) => {
                let events = sessions.watch(thread.session, Some(thread.prompt), false).await;
                return Ok((thread, events.map_err(refusal)?));
            }
            Plan::Continue(thread) => Some(thread),
            Plan::Begin => None,
        };
        let running =
            sessions.loaded().into_iter().filter(|it| it.is_busy && it.sender == self.person.id);
        if running.count() >= MOST_TURNS {
            let message = format!("this key already has {MOST_TURNS} turns running");
            return Err(Fault::new(FaultKind::RateLimited, message));
        }
        let session = match &earlier {
            Some(thread) => thread.session,
            None => self.create(std::mem::take(&mut chat.history)).await.map_err(refusal)?,
        };
        let mark =
            Mark { asked: chat.asked, tail: chat.tail, instructions: chat.instructions_digest };
        let told = earlier.as_ref().map(|thread| thread.mark.instructions);
        let submitted =
            match sessions.submit(Target::Id(session), self.submission(chat, mark, told)).await {
                Ok(submitted) => submitted,
                Err(error) => {
                    if earlier.is_none() {
                        let _ = sessions.delete(session).await;
                    }
                    return Err(refusal(error));
                }
            };
        Ok((threads.note(session, submitted.prompt, mark), submitted.events))
    }

    /// A conversation that begins with what the client remembers.
    async fn create(&self, history: Vec<Message>) -> Result<SessionId, Error> {
        let target = Target::New { agent: self.agent.clone(), sender: self.person.id.clone() };
        let place = self.sessions.locate(target).await?;
        let session = place.id;
        let fill = move || {
            let mut log = Log::open(place)?;
            history.into_iter().try_for_each(|it| log.append(Entry { at: None, ..Entry::now(it) }))
        };
        blocking::run(fill).await?;
        Ok(session)
    }

    /// The app's instructions go with the message, unless the conversation was last `told` the same.
    fn submission(&self, chat: Chat, mark: Mark, told: Option<u128>) -> Submission {
        let config = self.sessions.runner().config.current();
        let name = people::listed(&config, &self.person).map(|(name, _)| name.clone());
        let mut prompt = Prompt { origin: Origin::App, name, ..Prompt::new(self.person.clone()) };
        prompt.key = Some(mark.to_key(prompt.id));
        prompt.span = self.span;
        let Chat { mut text, media, instructions, .. } = chat;
        if told.map_or(!instructions.is_empty(), |told| told != mark.instructions) {
            prompt.typed = Some(text.clone());
            text += &format!("\n\n<app_instructions>\n{instructions}\n</app_instructions>");
        }
        Submission { media, ..Submission::new(text, prompt) }
    }
}

/// A client learns nothing of this machine's files.
fn refusal(error: Error) -> Fault {
    match error {
        Error::Failed(error) => {
            tracing::warn!("an app's message was not stored: {error:#}");
            let message = "the agent cannot take the message; `crabtalk logs` says why";
            Fault::new(FaultKind::Unavailable, message)
        }
        Error::Closing => Fault::new(FaultKind::Unavailable, error.to_string()),
        Error::Busy(..) => Fault::new(FaultKind::RateLimited, error.to_string()),
        other => Fault::invalid(other.to_string()),
    }
}
