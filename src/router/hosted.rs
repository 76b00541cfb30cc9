//! An agent as a model: a client's chat with `agent/NAME` is a turn of that agent.
//!
//! A turn acts on the world, so it is never cached, retried or handed to a fallback. The request
//! reserves nothing: the turn's own calls come back to the router, and are billed to the key.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::backend::{StreamTiming, decoding, events};
use super::client::{ClientCall, ClientReply, Payload};
use super::failure::{ErrorReply, Failure};
use super::ledger::Caller;
use super::output::{BUFFERING, JSON, OutputBody, note_adjusted};
use super::table::{Model, shortened};
use crate::chat::{EventStream, Fault, FaultKind, Reasoning, Request};
use crate::config::Config;
use crate::config::ledger::AGENT_MODEL;
use crate::llm::dialect::{Format, Inbound};

/// What runs agents. The daemon hands one to its router.
#[async_trait]
pub trait Agents: Send + Sync {
    /// Returns once the turn has begun.
    async fn answer(&self, call: AgentCall) -> Result<EventStream, Fault>;
}

pub struct AgentCall {
    pub agent: String,
    /// The key's name.
    pub key: String,
    /// The key is from the config, and not from the admin API.
    pub is_configured: bool,
    pub request: Request,
    /// The client reads the reply as it comes, so hanging up is its way to stop it.
    pub streams: bool,
    pub shows_thinking: bool,
}

#[derive(Default)]
pub struct Hosted(std::sync::OnceLock<Arc<dyn Agents>>);

impl Hosted {
    pub fn set(&self, agents: Arc<dyn Agents>) {
        let _ = self.0.set(agents);
    }

    /// The agents that `caller` may call, by their own names and by aliases.
    pub fn models(&self, config: &Config, caller: &Caller) -> Vec<Model> {
        let own = config.agents.keys().map(|agent| format!("{AGENT_MODEL}{agent}"));
        let own = own.filter(|model| self.0.get().is_some() && caller.names_model(model));
        let mut names: Vec<_> = own.collect();
        let aliases = config.aliases.iter().filter(|(_, model)| names.contains(model));
        names.extend(Vec::from_iter(aliases.map(|(alias, _)| alias.clone())));
        let model = |name| Model { name, provider: "agent".into(), kind: Default::default() };
        names.into_iter().map(model).collect()
    }

    /// What runs `agent`, if `caller` may call it.
    pub fn permit(
        &self,
        config: &Config,
        caller: &Caller,
        agent: &str,
    ) -> Result<&dyn Agents, Fault> {
        let model = format!("{AGENT_MODEL}{}", shortened(agent));
        if !caller.names_model(&model) {
            let message = format!(
                "an agent answers only a key whose `models` has its name in full: add \"{model}\""
            );
            return Err(Fault::new(FaultKind::Unauthorized, message));
        }
        let message = match self.0.get() {
            Some(agents) if config.agents.contains_key(agent) => return Ok(&**agents),
            Some(_) => format!("there is no `{model}`; `crabtalk agent list` shows the agents"),
            None => "agents run in the daemon, and this gateway runs alone: set `listen` in the \
                     config, and run `crabtalk --restart` in place of `crabtalk serve`"
                .to_owned(),
        };
        Err(Fault::new(FaultKind::UnknownModel, message))
    }
}

pub async fn answer(
    agents: &dyn Agents,
    agent: &str,
    config: &Config,
    call: &ClientCall<'_>,
    inbound: &Inbound,
) -> Result<ClientReply, Failure> {
    if inbound.choices() > 1 {
        return Err(Fault::invalid("an agent gives one reply: leave `n` out").into());
    }
    if inbound.is_raw() {
        return Err(Fault::invalid("an agent takes only chats, not a text to continue").into());
    }
    let room = decoding::room_to_queue(inbound).await;
    let (request, encoder) = (inbound.request()?.clone(), inbound.encoder(inbound.model())?);
    let mut headers = HeaderMap::new();
    note_adjusted(&mut headers, (!request.tools.is_empty()).then_some("tools").as_slice());
    // Chat has a field apart for it. Elsewhere a client that did not ask takes it for the answer.
    let shows_thinking =
        request.reasoning.map_or(inbound.format() == Format::Chat, |it| it != Reasoning::Off);
    let (agent, key, streams) = (agent.to_owned(), call.caller.name().to_owned(), inbound.stream());
    let is_configured = config.keys.iter().any(|known| known.name == key);
    let turn = AgentCall { agent, key, is_configured, request, streams, shows_thinking };
    let turn = agents.answer(turn).await?;
    drop(room);

    let payload = if streams {
        let timing = StreamTiming::new(config, inbound.format(), call.closing);
        let turn = begun(turn, timing.keep_alive).await.map_err(for_good)?;
        headers.insert(CONTENT_TYPE, inbound.format().stream_type());
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        headers.insert(BUFFERING, HeaderValue::from_static("no"));
        Payload::Stream(events::encoded(turn, encoder, timing).map(|piece| piece.data).boxed())
    } else {
        headers.insert(CONTENT_TYPE, JSON);
        match events::whole(turn, encoder).await.map_err(for_good)? {
            OutputBody::Whole(body, _) => Payload::Whole(body),
            OutputBody::Stream(pieces) => Payload::Stream(pieces.map(|piece| piece.data).boxed()),
        }
    };
    Ok(ClientReply { headers, payload })
}

/// Waits up to `wait` for the first event, so that an early error can still be a plain one.
async fn begun(mut events: EventStream, wait: Duration) -> Result<EventStream, Fault> {
    let first = tokio::time::timeout(wait, events.next()).await.unwrap_or_default();
    Ok(stream::iter(first.transpose()?.map(Ok)).chain(events).boxed())
}

/// The turn has begun and may have acted, so the SDKs are told not to send it again.
fn for_good(fault: Fault) -> Failure {
    let header = (HeaderName::from_static("x-should-retry"), HeaderValue::from_static("false"));
    let reply = ErrorReply { headers: HeaderMap::from_iter([header]), body: None };
    Failure { reply: Some(Box::new(reply)), ..fault.into() }
}
