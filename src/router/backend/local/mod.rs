//! Models that run in this process. They have no timeout: a slow machine is not a failed provider.

mod embedding;
pub mod events;

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::HeaderMap;

use super::timing::StreamTiming;
use super::{Attempt, Backend, decoding, unsupported_route};
use crate::chat::{EventStream, Fault, Reasoning, Request};
use crate::config::Provider;
use crate::llm::dialect::Inbound;
use crate::llm::local::Runner;
use crate::llm::provider::Endpoint;
use crate::router::client::ClientCall;
use crate::router::failure::Failure;
use crate::router::measure;
use crate::router::output::{
    EVENT_STREAM, EventBatch, JSON, Output, OutputBody, Pieces, note_adjusted,
};

pub struct Local {
    provider: Provider,
    runner: Runner,
}

impl Local {
    pub fn new(provider: Provider, runner: Runner) -> Self {
        Self { provider, runner }
    }

    /// Waits up to `wait` for the first event, so that an early error can still be a plain one.
    async fn start(&self, request: Request, wait: Duration) -> Result<EventStream, Fault> {
        let mut events = self.runner.chat(&self.provider, request).await?;
        let first = tokio::time::timeout(wait, events.next()).await.unwrap_or_default();
        Ok(stream::iter(first.transpose()?.map(Ok)).chain(events).boxed())
    }
}

#[async_trait]
impl Backend for Local {
    fn provider(&self) -> &Provider {
        &self.provider
    }

    fn max_retries(&self) -> u32 {
        0
    }

    async fn context_window(&self, model: &str) -> Option<u32> {
        self.runner.context_window(&self.provider, model).await
    }

    async fn chat(
        &self,
        attempt: Attempt<'_>,
        request: &Request,
    ) -> Result<Pieces<EventBatch>, Failure> {
        // Left to itself, Qwen3 reasons for minutes on a CPU, even for an agent without `thinking`.
        let reasoning = request.reasoning.or(Some(Reasoning::Off));
        let request = Request { model: attempt.model.to_owned(), reasoning, ..request.clone() };
        Ok(events::batches(self.start(request, Duration::MAX).await?))
    }

    async fn client_chat(
        &self,
        attempt: Attempt<'_>,
        call: &ClientCall<'_>,
        inbound: &Inbound,
    ) -> Result<Output, Failure> {
        let _room = decoding::room_to_queue(inbound).await;
        let request = inbound.request().map_err(Failure::unsupported)?;
        let request = Request { model: attempt.model.to_owned(), ..request.clone() };
        let encoder = inbound.encoder(attempt.model).map_err(Failure::unsupported)?;
        let mut headers = HeaderMap::new();
        note_adjusted(&mut headers, inbound.dropped_tool().as_slice());
        if !inbound.stream() {
            let body = events::whole(self.start(request, Duration::MAX).await?, encoder).await?;
            return Ok(Output::new(headers, JSON, body));
        }
        let timing = StreamTiming::new(attempt.config, inbound.format(), call.closing);
        let events = self.start(request, timing.keep_alive).await?;
        let body = OutputBody::Stream(events::encoded(events, encoder, timing));
        Ok(Output::new(headers, EVENT_STREAM, body))
    }

    async fn media(
        &self,
        attempt: Attempt<'_>,
        call: &ClientCall<'_>,
        endpoint: Endpoint,
        body: Bytes,
    ) -> Result<Output, Failure> {
        if endpoint != Endpoint::Embeddings {
            return Err(unsupported_route(&self.provider, attempt.model, call));
        }
        let reply = embedding::embed(&self.runner, &self.provider, attempt.model, &body).await?;
        let progress = measure::of_reply(endpoint, &reply);
        Ok(Output::new(HeaderMap::new(), JSON, OutputBody::Whole(reply, progress.into())))
    }
}
