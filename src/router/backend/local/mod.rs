//! Models that run in this process. They have no timeout: a slow machine is not a failed provider.

mod embedding;
pub mod events;
mod reranking;

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::HeaderMap;

use super::timing::StreamTiming;
use super::{Attempt, Backend, Description, decoding, unsupported_route};
use crate::chat::{EventStream, Fault, LocalOptions, Message, Reasoning, Request};
use crate::config::Provider;
use crate::llm::dialect::{Inbound, Milestone};
use crate::llm::local::Runner;
use crate::llm::provider::Endpoint;
use crate::router::client::ClientCall;
use crate::router::failure::Failure;
use crate::router::measure;
use crate::router::output::{EventBatch, JSON, Output, OutputBody, Pieces, note_adjusted};

pub struct Local {
    provider: Provider,
    runner: Runner,
}

impl Local {
    pub fn new(provider: Provider, runner: Runner) -> Self {
        Self { provider, runner }
    }

    async fn submit(
        &self,
        inbound: &Inbound,
        attempt: Attempt<'_>,
    ) -> Result<EventStream, Failure> {
        let request = inbound.request().map_err(Failure::unsupported)?;
        let mut request = addressed(request, attempt);
        if !inbound.is_raw() {
            return Ok(self.runner.chat(&self.provider, request).await?);
        }
        let prompt = std::mem::take(&mut request.messages).iter().map(Message::text).collect();
        Ok(self.runner.complete(&self.provider, request, prompt, inbound.suffix()?).await?)
    }
}

fn addressed(request: &Request, attempt: Attempt<'_>) -> Request {
    let mut request = Request { model: attempt.model.to_owned(), ..request.clone() };
    request.local.owner = attempt.context.tenant();
    request
}

/// Waits up to `wait` for the first event, so that an early error can still be a plain one.
async fn started(mut events: EventStream, wait: Duration) -> Result<EventStream, Fault> {
    let first = tokio::time::timeout(wait, events.next()).await.unwrap_or_default();
    Ok(stream::iter(first.transpose()?.map(Ok)).chain(events).boxed())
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

    async fn describe(&self, model: &str) -> Description {
        let (runner, provider, name) =
            (self.runner.clone(), self.provider.clone(), model.to_owned());
        let read = move || {
            let pulled = runner.find(&provider, &name)?;
            pulled.details().ok().map(|details| (pulled, details))
        };
        let file = tokio::task::spawn_blocking(read).await.ok().flatten();
        let details = file.as_ref().map(|(_, details)| details);
        Description {
            abilities: details.map(|it| it.abilities).unwrap_or_default(),
            context_window: details.and_then(|it| it.context_window),
            file,
            ..Description::default()
        }
    }

    async fn load(&self, model: &str, options: &LocalOptions) -> Result<(), Fault> {
        self.runner.load(&self.provider, model, options).await
    }

    async fn chat(
        &self,
        attempt: Attempt<'_>,
        request: &Request,
    ) -> Result<Pieces<EventBatch>, Failure> {
        // Left to itself, Qwen3 reasons for minutes on a CPU, even for an agent without `thinking`.
        let reasoning = request.reasoning.or(Some(Reasoning::Off));
        let request = Request { reasoning, ..addressed(request, attempt) };
        let events = self.runner.chat(&self.provider, request).await?;
        Ok(events::batches(started(events, Duration::MAX).await?))
    }

    async fn client_chat(
        &self,
        attempt: Attempt<'_>,
        call: &ClientCall<'_>,
        inbound: &Inbound,
    ) -> Result<Output, Failure> {
        let _room = decoding::room_to_queue(inbound).await;
        let mut encoder = inbound.encoder(attempt.model).map_err(Failure::unsupported)?;
        let events = self.submit(inbound, attempt).await?;
        encoder.mark(Milestone::Loaded);
        let mut headers = HeaderMap::new();
        note_adjusted(&mut headers, inbound.dropped_tool().as_slice());
        if !inbound.stream() {
            let body = events::whole(events, encoder).await?;
            return Ok(Output::new(headers, JSON, body));
        }
        let timing = StreamTiming::new(attempt.config, inbound.format(), call.closing);
        let events = started(events, timing.keep_alive).await?;
        let body = OutputBody::Stream(events::encoded(events, encoder, timing));
        Ok(Output::new(headers, inbound.format().stream_type(), body))
    }

    async fn media(
        &self,
        attempt: Attempt<'_>,
        call: &ClientCall<'_>,
        endpoint: Endpoint,
        body: Bytes,
    ) -> Result<Output, Failure> {
        let (Self { runner, provider }, model) = (self, attempt.model);
        let reply = match endpoint {
            Endpoint::Embeddings => embedding::embed(runner, provider, model, &body).await?,
            Endpoint::Rerank => reranking::rerank(runner, provider, model, &body).await?,
            _ => return Err(unsupported_route(provider, model, call)),
        };
        let progress = measure::of_reply(endpoint, &reply);
        Ok(Output::new(HeaderMap::new(), JSON, OutputBody::Whole(reply, progress.into())))
    }
}
