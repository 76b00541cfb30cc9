//! A provider that is reached over HTTP.

mod decode;
mod exchange;
mod learned;
mod relay;
mod replies;
mod tuning;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use http::header::CONTENT_TYPE;

use self::exchange::{Exchange, ResponseBody, in_band, relayed};
use self::learned::Learned;
use self::tuning::Refusal;
use super::timing::StreamTiming;
use super::{Attempt, Backend, Description, decoding, unsupported_route};
use crate::catalogue::Catalogue;
use crate::chat::{Fault, FaultKind, Request};
use crate::config::{Provider, ProviderKind};
use crate::llm::dialect::{
    self, Dialect, Format, ImageFitter, Inbound, Prepared, Target, without_stalling,
};
use crate::llm::local::Abilities;
use crate::llm::provider::{Endpoint, Upstream, ollama_window};
use crate::router::client::{ClientCall, Route};
use crate::router::failure::{Failure, Recovery};
use crate::router::measure::{self, StreamMeter};
use crate::router::output::{
    Chunk, EventBatch, JSON, Output, OutputBody, Piece, Pieces, note_adjusted,
};

/// An estimate serves a client better than a long wait for a count.
const COUNT_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Remote {
    upstream: Arc<Upstream>,
    http: crate::http::Client,
    learned: Learned,
    images: ImageFitter,
}

impl Remote {
    pub fn new(provider: Provider, catalogue: Catalogue, http: crate::http::Client) -> Self {
        let upstream = Arc::new(Upstream::new(provider).with_catalogue(catalogue));
        Self { upstream, http, learned: Learned::default(), images: ImageFitter::default() }
    }

    fn target(&self, attempt: Attempt<'_>, client: Option<Format>, has_tools: bool) -> Target {
        let mut target = self.upstream.target(attempt.model, client, has_tools);
        target.is_fallback = attempt.is_fallback;
        target
    }

    fn exchange<'a>(
        &'a self,
        attempt: Attempt<'a>,
        endpoint: Endpoint,
        forwarded: Option<&'a HeaderMap>,
    ) -> Exchange<'a> {
        Exchange { http: &self.http, upstream: &self.upstream, attempt, endpoint, forwarded }
    }

    /// Whether a refusal has shown, now or to a request beside this one, that `target` is wrong.
    fn has_new_rules(&self, target: &Target, failure: &Failure) -> bool {
        failure.status == http::StatusCode::BAD_REQUEST
            && self.upstream.learn_rules(&target.model, &failure.fault.message) != target.rules
    }

    /// Sends a chat without the tuning parameters that its model refuses, and adds them to
    /// `adjusted`. Each new refusal costs one more try.
    async fn send_chat(
        &self,
        exchange: Exchange<'_>,
        mut body: Bytes,
        adjusted: &mut Vec<&'static str>,
    ) -> Result<(HeaderMap, ResponseBody), Failure> {
        let model = exchange.attempt.model;
        let known = self.learned.refusals(model);
        body = without_stalling(body.len(), || tuning::remove(body, &known, adjusted));
        let mut refusals = Vec::new();
        loop {
            let failure = match exchange.send(body.clone()).await {
                Ok(response) => {
                    // Only now is it certain that the parameters were the cause.
                    self.learned.remember(model, refusals);
                    return Ok(response);
                }
                Err(failure) => failure,
            };
            let message = &failure.fault.message;
            let refusal = match (failure.status.as_u16(), failure.fault.kind) {
                (400 | 422, FaultKind::Invalid) => Refusal::read(message, &body),
                (413 | 429, FaultKind::ContextTooLong) => {
                    self.learned.remember_token_limit(model, message);
                    None
                }
                _ => None,
            };
            let Some(refusal) = refusal else { return Err(failure) };
            let provider = &self.provider().name;
            tracing::info!(provider, model, parameter = refusal.name(), "parameter refused");
            refusals.push(refusal);
            body = tuning::remove(body, &refusals, adjusted);
        }
    }
}

#[async_trait]
impl Backend for Remote {
    fn provider(&self) -> &Provider {
        self.upstream.config()
    }

    fn max_retries(&self) -> u32 {
        self.provider().max_retries
    }

    async fn context_window(&self, model: &str) -> Option<u32> {
        let loaded = ollama_window(&self.http, &self.upstream, model).await;
        let known = [self.upstream.context_window(model), self.learned.token_limit(model), loaded];
        known.into_iter().flatten().min()
    }

    /// A model that the catalogue does not know is taken for what its name suggests.
    async fn describe(&self, model: &str) -> Description {
        let known = self.upstream.facts(model).abilities;
        let rules = self.upstream.target(model, None, false).rules;
        let (embedding, rerank) = (model.contains("embed"), model.contains("rerank"));
        let chat = known.chat.unwrap_or(!embedding && !rerank);
        let abilities = Abilities {
            chat,
            tools: chat && known.tools != Some(false),
            thinking: known.thinking == Some(true),
            vision: chat && rules.images,
            embedding: embedding && !chat,
            rerank: rerank && !chat,
            infill: false,
        };
        let (context_window, max_output) = (rules.context_window, rules.max_output);
        Description {
            is_remote: true,
            abilities,
            context_window,
            max_output,
            ..Description::default()
        }
    }

    async fn chat(
        &self,
        attempt: Attempt<'_>,
        request: &Request,
    ) -> Result<Pieces<EventBatch>, Failure> {
        let (response, decoder) = loop {
            let target = self.target(attempt, None, !request.tools.is_empty());
            let request = self.images.fit(request, &target).await?;
            let (body, decoder) = target.encode(&request, true).map_err(Failure::unsupported)?;
            let endpoint = Endpoint::Chat { dialect: target.dialect, stream: true };
            let exchange = self.exchange(attempt, endpoint, None);
            match self.send_chat(exchange, body, &mut Vec::new()).await {
                Err(failure) if self.has_new_rules(&target, &failure) => {}
                sent => break (sent?.1, decoder),
            }
        };
        decode::start(response, decoder, attempt.config.stream_idle_timeout()).await
    }

    async fn client_chat(
        &self,
        attempt: Attempt<'_>,
        call: &ClientCall<'_>,
        inbound: &Inbound,
    ) -> Result<Output, Failure> {
        if inbound.is_raw() && !self.upstream.supports(Endpoint::Completions) {
            let (name, model) = (&self.provider().name, attempt.model);
            let message = format!(
                "`{model}` is served by `{name}`, which takes only chats, not a text to continue"
            );
            return Err(Failure::unsupported(Fault::invalid(message)));
        }
        let ((headers, response), mut relay, adjusted) = loop {
            let mut target = self.target(attempt, Some(inbound.format()), inbound.has_tools());
            let mut endpoint = Endpoint::Chat { dialect: target.dialect, stream: inbound.stream() };
            if inbound.is_raw() {
                (target.dialect, endpoint) = (Dialect::Chat, Endpoint::Completions);
            }
            let prepared = decoding::briefly(inbound, || inbound.prepare(&target)).await;
            let Prepared { body, relay, mut adjusted } = prepared.map_err(Failure::unsupported)?;
            let exchange =
                self.exchange(attempt, endpoint, relay.forwards().then_some(call.headers));
            match self.send_chat(exchange, body, &mut adjusted).await {
                Err(failure) if self.has_new_rules(&target, &failure) => {}
                sent => break (sent?, relay, adjusted),
            }
        };
        let mut headers = relayed(&headers);
        note_adjusted(&mut headers, &adjusted);
        if inbound.stream() {
            let timing = StreamTiming::new(attempt.config, inbound.format(), call.closing);
            let pieces = relay::start(response, relay, timing).await?;
            return Ok(Output::new(
                headers,
                inbound.format().stream_type(),
                OutputBody::Stream(pieces),
            ));
        }
        let reply = response.whole().await?;
        let reply = without_stalling(reply.len(), || relay.whole(reply));
        let reply = reply.map_err(|fault| in_band(&self.upstream, fault))?;
        Ok(Output::new(headers, JSON, OutputBody::Whole(reply, relay::progress(&relay).into())))
    }

    async fn media(
        &self,
        attempt: Attempt<'_>,
        call: &ClientCall<'_>,
        endpoint: Endpoint,
        body: Bytes,
    ) -> Result<Output, Failure> {
        if !self.upstream.supports(endpoint) {
            return Err(unsupported_route(self.provider(), attempt.model, call));
        }
        let is_forwarded = !matches!(call.route, Route::Vectors(_));
        let exchange = self.exchange(attempt, endpoint, is_forwarded.then_some(call.headers));
        let (headers, response) = exchange.send(body).await?;
        let (content_type, body) = match headers.get(CONTENT_TYPE) {
            Some(other) if !other.as_bytes().starts_with(b"application/json") => {
                let meter = StreamMeter::new(endpoint, other);
                let pieces = pass_on(response, meter, attempt.config.stream_idle_timeout());
                (other.clone(), OutputBody::Stream(pieces))
            }
            _ => {
                let reply = response.whole().await?;
                let progress =
                    without_stalling(reply.len(), || measure::of_reply(endpoint, &reply));
                (JSON, OutputBody::Whole(reply, progress.into()))
            }
        };
        Ok(Output::new(relayed(&headers), content_type, body))
    }

    async fn count_tokens(
        &self,
        attempt: Attempt<'_>,
        call: &ClientCall<'_>,
        inbound: &Inbound,
    ) -> Result<Option<u64>, Failure> {
        let ask = async {
            let target = self.target(attempt, Some(Format::Messages), inbound.has_tools());
            let body = decoding::briefly(inbound, || inbound.prepare_count(&target)).await?;
            let Some(body) = body else { return Ok(None) };
            let forwarded = (target.dialect == Dialect::Messages).then_some(call.headers);
            let exchange = self.exchange(attempt, Endpoint::CountTokens, forwarded);
            let (_, response) = exchange.send(body).await?;
            Ok::<_, Failure>(dialect::decode_count(&response.whole().await?))
        };
        // Other counters refuse what their chat would take: Bedrock's, every inference profile.
        let is_native = self.provider().kind_for(attempt.model) == ProviderKind::Anthropic;
        match tokio::time::timeout(COUNT_TIMEOUT, ask).await {
            Ok(Err(failure)) if is_native && failure.recovery == Recovery::Final => Err(failure),
            counted => Ok(counted.ok().and_then(Result::ok).flatten()),
        }
    }
}

/// Sound, text or events, passed on as they come.
fn pass_on(response: ResponseBody, meter: StreamMeter, idle_timeout: Duration) -> Pieces<Chunk> {
    let pieces = stream::unfold(Some((response, meter)), move |state| async move {
        let (mut response, mut meter) = state?;
        let (data, end) = match response.next_within(idle_timeout).await {
            Ok(Some(bytes)) => {
                meter.read(&bytes);
                (Ok(bytes), None)
            }
            Ok(None) => (Ok(Bytes::new()), Some(Ok(()))),
            Err(fault) => (Err(fault.clone()), Some(Err(fault))),
        };
        let piece = Piece { data, progress: meter.progress(), end };
        let rest = piece.end.is_none().then_some((response, meter));
        Some((piece, rest))
    });
    pieces.boxed()
}
