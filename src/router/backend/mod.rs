//! The seam between the router and what runs a model: a provider over HTTP, or this process.
//!
//! A back end makes one attempt and reports what it used. It knows nothing of retries or money.

pub mod decoding;
mod local;
mod remote;
mod timing;

use async_trait::async_trait;
use bytes::Bytes;

pub use self::local::{Local, events};
pub use self::remote::Remote;
pub use self::timing::StreamTiming;
use super::client::ClientCall;
use super::context::CallContext;
use super::failure::Failure;
use super::output::{EventBatch, Output, Pieces};
use crate::chat::{Fault, LocalOptions, Request};
use crate::config::{Config, Provider};
use crate::llm::dialect::Inbound;
use crate::llm::local::{Abilities, Details, Pulled};
use crate::llm::provider::Endpoint;

/// One try at one model.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    /// As the provider calls it.
    pub model: &'a str,
    /// The model stands in for the one that the caller named.
    pub is_fallback: bool,
    pub context: &'a CallContext,
    pub config: &'a Config,
}

/// What is known of a model without calling it.
#[derive(Default)]
pub struct Description {
    pub name: String,
    pub provider: String,
    /// It runs in another process.
    pub is_remote: bool,
    pub abilities: Abilities,
    pub context_window: Option<u32>,
    pub max_output: Option<u32>,
    /// Where it runs in this one.
    pub file: Option<(Pulled, Details)>,
}

/// A stream is returned once it has begun well. Until then, another attempt is still possible.
#[async_trait]
pub trait Backend: Send + Sync {
    fn provider(&self) -> &Provider;

    fn max_retries(&self) -> u32;

    async fn context_window(&self, model: &str) -> Option<u32>;

    /// The router adds the names.
    async fn describe(&self, model: &str) -> Description {
        let abilities = Abilities { chat: true, ..Abilities::default() };
        let context_window = self.context_window(model).await;
        Description { abilities, context_window, ..Description::default() }
    }

    /// Brings a model into memory ahead of its first call, or takes it out.
    async fn load(&self, _model: &str, _options: &LocalOptions) -> Result<(), Fault> {
        Ok(())
    }

    /// An agent's chat.
    async fn chat(
        &self,
        attempt: Attempt<'_>,
        request: &Request,
    ) -> Result<Pieces<EventBatch>, Failure>;

    /// A client's chat, plain or streamed, answered in the client's format.
    async fn client_chat(
        &self,
        attempt: Attempt<'_>,
        call: &ClientCall<'_>,
        inbound: &Inbound,
    ) -> Result<Output, Failure>;

    /// Embeddings, reranking, images or audio.
    async fn media(
        &self,
        attempt: Attempt<'_>,
        call: &ClientCall<'_>,
        endpoint: Endpoint,
        body: Bytes,
    ) -> Result<Output, Failure>;

    /// `None` leaves the count to an estimate.
    async fn count_tokens(
        &self,
        _attempt: Attempt<'_>,
        _call: &ClientCall<'_>,
        _inbound: &Inbound,
    ) -> Result<Option<u64>, Failure> {
        Ok(None)
    }
}

fn unsupported_route(provider: &Provider, model: &str, call: &ClientCall<'_>) -> Failure {
    let (provider, path) = (&provider.name, call.route.path());
    let message = format!("`{model}` is served by `{provider}`, which does not support {path}");
    Failure::unsupported(Fault::invalid(message))
}
