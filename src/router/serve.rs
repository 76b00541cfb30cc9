//! An HTTP client's call, from its body to its reply: a chat, a count of tokens, or media.

use std::borrow::Cow;
use std::time::Instant;

use bytes::Bytes;
use futures_util::StreamExt;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::attempt::{self, Success};
use super::backend::decoding;
use super::budget;
use super::client::{ClientCall, ClientReply, Payload, Route};
use super::failure::Failure;
use super::ledger::{Call, Demand, Reservation, labels};
use super::media::MediaRequest;
use super::output::{ADJUSTED, BUFFERING, JSON, Output, OutputBody};
use super::table::{Candidates, Table, shortened};
use super::{CallContext, Router, hosted, measure, responses, settlement};
use crate::chat::{Fault, LocalOptions};
use crate::config::ProviderKind;
use crate::config::ledger::AGENT_MODEL;
use crate::llm::dialect::{EmbeddingFormat, EmbeddingRequest, Format, Inbound, without_stalling};
use crate::llm::provider::Endpoint;

const CACHE: HeaderName = HeaderName::from_static("x-crabtalk-cache");
const PROVIDER: HeaderName = HeaderName::from_static("x-crabtalk-provider");

impl Router {
    pub async fn serve(&self, call: &ClientCall<'_>, body: Bytes) -> Result<ClientReply, Failure> {
        self.serve_for(call, None, body).await
    }

    /// `model` is the one that the request's path names, in a format whose bodies do not.
    pub async fn serve_for(
        &self,
        call: &ClientCall<'_>,
        model: Option<&str>,
        body: Bytes,
    ) -> Result<ClientReply, Failure> {
        let routed = std::pin::pin!(self.route(call, model, body));
        crate::trace::within(call.context.caller_span(), routed).await
    }

    async fn route(
        &self,
        call: &ClientCall<'_>,
        model: Option<&str>,
        body: Bytes,
    ) -> Result<ClientReply, Failure> {
        let endpoint = match call.route {
            Route::Chat(format) => return self.serve_chat(call, format, model, body).await,
            Route::CountTokens(format) => {
                return Box::pin(self.count_tokens(call, format, model, body)).await;
            }
            Route::Vectors(format) => {
                return Box::pin(self.serve_vectors(call, format, model, body)).await;
            }
            Route::Rerank => Endpoint::Rerank,
            Route::Embeddings => Endpoint::Embeddings,
            Route::Images => Endpoint::Images,
            Route::Speech => Endpoint::Speech,
            Route::Transcriptions => Endpoint::Transcriptions,
        };
        // Boxed, so that a chat's future is not as large as all the others.
        Box::pin(self.serve_media(call, endpoint, body)).await
    }

    async fn serve_chat(
        &self,
        call: &ClientCall<'_>,
        format: Format,
        model: Option<&str>,
        body: Bytes,
    ) -> Result<ClientReply, Failure> {
        let inbound = self.parse(call, format, model, body)?;
        match format {
            Format::Responses => Box::pin(self.serve_kept(call, inbound)).await,
            _ => self.answer(call, model, &inbound).await,
        }
    }

    async fn serve_kept(
        &self,
        call: &ClientCall<'_>,
        mut inbound: Inbound,
    ) -> Result<ClientReply, Failure> {
        let prepared = responses::prepare(&self.ledger, &self.table(), call, &inbound).await;
        let Some((keeper, body)) = prepared.map_err(|it| self.refuse(call, inbound.model(), it))?
        else {
            return self.answer(call, None, &inbound).await;
        };
        if let Some(body) = body {
            inbound = self.parse(call, Format::Responses, None, body)?;
        }
        Ok(keeper.watch(self.answer(call, None, &inbound).await?).await)
    }

    async fn answer(
        &self,
        call: &ClientCall<'_>,
        model: Option<&str>,
        inbound: &Inbound,
    ) -> Result<ClientReply, Failure> {
        let (table, name) = (self.table(), &*self.name_for(call, inbound.model()).await);
        if let Some(agent) = table.agent(name) {
            return Box::pin(self.serve_agent(&table, call, agent, inbound)).await;
        }
        let conversation = table.has_choice(name).then(|| inbound.conversation());
        let sticky = conversation.flatten().map(|hash| {
            Box::new(CallContext {
                affinity: Some(hash.to_string().into()),
                ..call.context.clone()
            })
        });
        let call = &ClientCall { context: sticky.as_deref().unwrap_or(call.context), ..*call };
        let mut candidates = self.plan(&table, call, name).await?;
        if let Some(reply) = inbound.acknowledgement() {
            let options = &inbound.request().map_err(Failure::from)?.local;
            return Box::pin(self.load(call, candidates, options, reply)).await;
        }
        let reads_more = inbound.reads_more();
        let demand = Demand {
            max_output: inbound.largest_cap(),
            replies: inbound.choices(),
            runs_in_background: inbound.runs_in_background(),
            reads_more,
            continues: reads_more.then(|| inbound.continues()).flatten(),
            may_be_premium: inbound.names_service_tier(),
            ..Demand::reading(inbound.body().len())
        };
        let mut reservation = self.admit(call, &mut candidates, demand, inbound.end_user()).await?;
        reservation.set_body(inbound.body().clone());
        if let Some(spans) = reservation.spans() {
            spans.show_request(inbound);
        }
        let cache_key = match inbound.stream() {
            true => None,
            false => without_stalling(inbound.body().len(), || {
                let path = call.route.path();
                let filled = model.map(|model| path.replace("{model}", model));
                self.ledger.cache_key(
                    call.caller,
                    filled.as_deref().unwrap_or(path),
                    inbound.body(),
                )
            }),
        };
        if let Some(key) = cache_key.as_ref().filter(|_| !wants_fresh(call.headers))
            && let Some(body) = self.ledger.cache_get(key).await
        {
            reservation.finish_cached();
            let mut reply = json(body);
            reply.headers.insert(CACHE, HeaderValue::from_static("hit"));
            return Ok(reply);
        }
        let tried = attempt::run(&candidates, reservation, |candidate| {
            let attempt = candidate.attempt(call.context, &table.config);
            candidate.backend().client_chat(attempt, call, inbound)
        });
        let success = tried.await?;
        // A fallback's answer must not outlast the outage that called for it.
        let cache_key = cache_key.filter(|_| !success.candidate.is_fallback);
        let reply = deliver(success);
        if let (Some(key), Payload::Whole(body)) = (cache_key, &reply.payload) {
            // Copied, because the body may share a connection's much larger buffer.
            self.ledger.cache_put(key, Bytes::copy_from_slice(body)).await;
        }
        Ok(reply)
    }

    /// The request is let in under the key's limits, and is booked without tokens or cost.
    async fn serve_agent(
        &self,
        table: &Table,
        call: &ClientCall<'_>,
        agent: &str,
        inbound: &Inbound,
    ) -> Result<ClientReply, Failure> {
        let agents = self.hosted.permit(&table.config, call.caller, agent);
        let agents = agents.map_err(|fault| self.refuse(call, inbound.model(), fault))?;
        if let Some(reply) = inbound.acknowledgement() {
            return Ok(json(reply));
        }
        let model = format!("{AGENT_MODEL}{agent}");
        let nowhere = &mut Candidates { model, list: Vec::new() };
        let reservation = self.admit(call, nowhere, Demand::reading(0), inbound.end_user()).await?;
        let reply = hosted::answer(agents, agent, &table.config, call, inbound).await;
        match &reply {
            Ok(_) => reservation.finish_unmetered(),
            Err(failure) => reservation.fail(failure.status.as_u16(), &failure.fault),
        }
        reply
    }

    async fn serve_media(
        &self,
        call: &ClientCall<'_>,
        endpoint: Endpoint,
        body: Bytes,
    ) -> Result<ClientReply, Failure> {
        let size = body.len();
        let request = without_stalling(size, || MediaRequest::parse(endpoint, call.headers, body))
            .map_err(|fault| self.refuse(call, "", fault))?;
        let table = self.table();
        let mut candidates = self.plan(&table, call, request.model()).await?;
        let measure = || measure::demand(endpoint, &request.with_model(request.model()));
        let demand = without_stalling(size, measure)
            .map_err(|fault| self.refuse(call, request.model(), fault))?;
        let reservation = self.admit(call, &mut candidates, demand, request.end_user()).await?;
        let tried = attempt::run(&candidates, reservation, |candidate| {
            let attempt = candidate.attempt(call.context, &table.config);
            candidate.backend().media(attempt, call, endpoint, request.with_model(attempt.model))
        });
        tried.await.map(deliver)
    }

    async fn serve_vectors(
        &self,
        call: &ClientCall<'_>,
        format: EmbeddingFormat,
        model: Option<&str>,
        body: Bytes,
    ) -> Result<ClientReply, Failure> {
        let (started, size) = (Instant::now(), body.len());
        let request = without_stalling(size, || EmbeddingRequest::parse(format, model, body))
            .map_err(|fault| self.refuse(call, "", fault))?;
        let (table, name) = (self.table(), self.name_for(call, &request.model).await);
        let mut candidates = self.plan(&table, call, &name).await?;
        if request.is_empty() {
            let reply = request.write(&[], 0, started.elapsed());
            return self.load(call, candidates, &request.local, reply).await;
        }
        let demand = Demand::reading(request.bytes());
        let reservation = self.admit(call, &mut candidates, demand, None).await?;
        let tried = attempt::run(&candidates, reservation, |candidate| {
            let attempt = candidate.attempt(call.context, &table.config);
            let (endpoint, body) = match candidate.provider().kind() {
                ProviderKind::Google => {
                    (Endpoint::GoogleEmbeddings, request.for_google(attempt.model))
                }
                kind => (
                    Endpoint::Embeddings,
                    request.for_openai(attempt.model, kind == ProviderKind::LlamaCpp),
                ),
            };
            candidate.backend().media(attempt, call, endpoint, body)
        });
        let success = tried.await?;
        let candidate = success.candidate;
        let ClientReply { headers, payload: Payload::Whole(provided) } = deliver(success) else {
            return Err(Fault::upstream("the provider's reply is not JSON").into());
        };
        let reply =
            without_stalling(provided.len(), || request.reply(&provided, started.elapsed()))?;
        if request.local.keep_alive.is_some() {
            candidate.backend().load(candidate.upstream_name(), &request.local).await?;
        }
        Ok(ClientReply { headers, payload: Payload::Whole(reply) })
    }

    /// Asks the provider if it can count, and estimates otherwise. Counting is free, so it is
    /// neither admitted nor retried.
    async fn count_tokens(
        &self,
        call: &ClientCall<'_>,
        format: Format,
        model: Option<&str>,
        body: Bytes,
    ) -> Result<ClientReply, Failure> {
        let inbound = self.parse(call, format, model, body)?;
        let table = self.table();
        let counted = match self.plan(&table, call, inbound.model()).await?.list.first() {
            Some(candidate) => {
                let attempt = candidate.attempt(call.context, &table.config);
                candidate.backend().count_tokens(attempt, call, &inbound).await?
            }
            None => None,
        };
        let tokens = match counted {
            Some(tokens) => tokens,
            None => decoding::briefly(&inbound, || inbound.estimate_tokens()).await?,
        };
        Ok(json(format.token_count(tokens)))
    }

    fn parse(
        &self,
        call: &ClientCall<'_>,
        format: Format,
        model: Option<&str>,
        body: Bytes,
    ) -> Result<Inbound, Failure> {
        without_stalling(body.len(), || Inbound::parse_for(format, model, body))
            .map_err(|fault| self.refuse(call, "", fault))
    }

    /// Records a request that is turned away before the ledger admits it.
    fn refuse(&self, call: &ClientCall<'_>, model: &str, fault: Fault) -> Failure {
        let failure = Failure::from(fault);
        let (status, message) = (failure.status.as_u16(), failure.fault.for_log());
        let route = call.route.path();
        self.ledger.refused(call.caller, call.id, route, shortened(model), status, message);
        failure
    }

    async fn name_for<'a>(&self, call: &ClientCall<'_>, asked: &'a str) -> Cow<'a, str> {
        match call.route.is_ollamas() {
            true => Box::pin(self.for_ollama(call.caller, asked)).await.into(),
            false => asked.into(),
        }
    }

    async fn plan(
        &self,
        table: &Table,
        call: &ClientCall<'_>,
        model: &str,
    ) -> Result<Candidates, Failure> {
        let planned = table.plan(call.caller, call.context, model).await;
        planned.map_err(|fault| self.refuse(call, model, fault))
    }

    async fn admit(
        &self,
        call: &ClientCall<'_>,
        candidates: &mut Candidates,
        demand: Demand,
        end_user: Option<String>,
    ) -> Result<Box<Reservation>, Failure> {
        let mut payers = self.payers(call.context).await?;
        payers.labels.user = end_user.as_deref().and_then(labels::user).or(payers.labels.user);
        payers.labels.tags = labels::tags(call.headers)
            .map_err(|fault| self.refuse(call, &candidates.model, fault))?;
        let worst_case = budget::worst_case(&self.ledger, &payers, candidates, &demand)
            .map_err(|fault| self.refuse(call, &candidates.model, fault))?;
        let (id, route, model) = (call.id, call.route.path(), &*candidates.model);
        let admission = Call { id, route, model, demand, worst_case, waits_without_limit: false };
        Ok(self.ledger.admit(&payers, admission).await?)
    }

    /// Loads or unloads a model, under the key's limits and without tokens or cost.
    async fn load(
        &self,
        call: &ClientCall<'_>,
        Candidates { model, list }: Candidates,
        options: &LocalOptions,
        reply: Bytes,
    ) -> Result<ClientReply, Failure> {
        let nowhere = &mut Candidates { model, list: Vec::new() };
        let reservation = self.admit(call, nowhere, Demand::reading(0), None).await?;
        if let Some(candidate) = list.iter().find(|candidate| !candidate.is_fallback)
            && let Err(fault) = candidate.backend().load(candidate.upstream_name(), options).await
        {
            let failure = Failure::from(fault);
            reservation.fail(failure.status.as_u16(), &failure.fault);
            return Err(failure);
        }
        reservation.finish_unmetered();
        Ok(json(reply))
    }
}

fn deliver(success: Success<'_, Output>) -> ClientReply {
    let Success { answer: Output { mut headers, body }, candidate, mut reservation } = success;
    if let Some(names) = headers.get(ADJUSTED) {
        reservation.detail().adjusted = names.to_str().ok().map(str::to_owned);
    }
    if let Ok(name) = HeaderValue::from_str(&candidate.provider().name) {
        headers.insert(PROVIDER, name);
    }
    let payload = match body {
        OutputBody::Whole(body, progress) => {
            if let Some(spans) = reservation.spans() {
                spans.show_sent(&body);
            }
            settlement::whole(reservation, *progress);
            Payload::Whole(body)
        }
        OutputBody::Stream(pieces) => {
            headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
            headers.insert(BUFFERING, HeaderValue::from_static("no"));
            Payload::Stream(settlement::stream(reservation, pieces).boxed())
        }
    };
    ClientReply { headers, payload }
}

fn json(body: Bytes) -> ClientReply {
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, JSON)]);
    ClientReply { headers, payload: Payload::Whole(body) }
}

fn wants_fresh(headers: &HeaderMap) -> bool {
    let directives = headers.get(CACHE_CONTROL).and_then(|value| value.to_str().ok());
    directives.is_some_and(|directives| directives.contains("no-cache"))
}
