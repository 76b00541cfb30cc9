//! `store` and `previous_response_id` on any provider.
//!
//! A request that goes on with a kept response is sent with the whole history, and so is routed,
//! reserved and billed like any other.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde_json::value::RawValue;

use super::client::{ClientReply, Payload};
use super::ledger::{Caller, Found, Ledger};
use super::table::{Table, shortened};
use crate::chat::Fault;
use crate::config::ledger::Keeping;
use crate::llm::dialect::sse::Framer;
use crate::llm::dialect::{Inbound, Response, Stored, is_our_item, without_stalling};

/// Keeps one request's response before the client hears that it is complete.
pub struct Keeper {
    ledger: Arc<Ledger>,
    caller: Arc<Caller>,
    place: Keeping,
    /// All but its response. Taken when it is kept.
    stored: Option<Stored>,
    /// The earlier response, if it was sent in full, so that the provider does not know its id.
    expanded: Option<String>,
}

/// `None` if the request neither keeps nor continues anything here. With a body, send that instead.
pub async fn prepare(
    ledger: &Arc<Ledger>,
    table: &Table,
    caller: &Arc<Caller>,
    inbound: &Inbound,
) -> Result<Option<(Keeper, Option<Bytes>)>, Fault> {
    let storage = inbound.storage()?;
    let place = if storage.is_providers { Keeping::Off } else { ledger.keeping(storage.store) };
    if place == Keeping::Off && storage.previous.is_none() {
        return Ok(None);
    }
    let earlier = match &storage.previous {
        Some(id) => earlier(ledger, caller, id).await?,
        None => None,
    };
    let model = inbound.model().to_owned();
    let is_partial = storage.previous.is_some() && earlier.as_ref().is_none_or(|it| it.is_partial);
    // A provider has more of its own response than its output shows, such as its reasoning.
    let stays = |earlier: &Stored| {
        earlier.is_also_providers() && earlier.model == model && !table.has_choice(&model)
    };
    let expanded = storage.previous.filter(|_| !is_partial && !earlier.as_ref().is_some_and(stays));

    let size = inbound.body().len()
        + earlier.iter().flat_map(|it| &it.input).map(|it| it.get().len()).sum::<usize>();
    let (input, body) = without_stalling(size, || {
        let mut input = earlier.map(Stored::into_history).unwrap_or_default();
        input.extend(inbound.input_items()?);
        let body = expanded.as_ref().map(|_| inbound.with_input(&input));
        Ok::<_, Fault>((input, body))
    })?;
    if body.as_ref().is_some_and(|body| body.len() > table.config.gateway.max_body_bytes) {
        return Err(Fault::invalid(
            "with its earlier responses the request is over `max_body_bytes`",
        ));
    }
    let stored = Stored { model, input, is_partial, response: RawValue::NULL.to_owned() };
    let stored = (place != Keeping::Off).then_some(stored);
    Ok(Some((
        Keeper { ledger: ledger.clone(), caller: caller.clone(), place, stored, expanded },
        body,
    )))
}

/// `None` leaves it to the provider.
async fn earlier(ledger: &Ledger, caller: &Caller, id: &str) -> Result<Option<Stored>, Fault> {
    match ledger.find_response(caller, id).await? {
        Found::Own(json, _) => read(&json).map(Some),
        Found::Unknown if !is_our_item(id) => Ok(None),
        _ => Err(Fault::invalid(format!("`previous_response_id`: {}", missing(id)))),
    }
}

pub fn read(json: &[u8]) -> Result<Stored, Fault> {
    let stored = without_stalling(json.len(), || serde_json::from_slice(json));
    stored.map_err(|_| Fault::upstream("the stored response is damaged"))
}

pub fn missing(id: &str) -> String {
    let id = shortened(id);
    format!("this key has no response {id:?}: it was not stored, has expired or was deleted")
}

impl Keeper {
    pub async fn watch(mut self, reply: ClientReply) -> ClientReply {
        let payload = match reply.payload {
            Payload::Whole(body) => {
                let mut out = Vec::new();
                self.pass(
                    &body,
                    without_stalling(body.len(), || Response::of_body(&body)),
                    &mut out,
                )
                .await;
                Payload::Whole(out.into())
            }
            Payload::Stream(chunks) => {
                let start = Some((self, chunks, Framer::default()));
                let watched = stream::unfold(start, |state| async {
                    let (mut keeper, mut chunks, mut framer) = state?;
                    let Some(chunk) = chunks.next().await else {
                        return Some((Ok(framer.take_rest().into()), None));
                    };
                    let chunk = match chunk {
                        Ok(chunk) => keeper.pass_events(&mut framer, &chunk).await,
                        failed => failed,
                    };
                    Some((chunk, Some((keeper, chunks, framer))))
                });
                let has_bytes = |chunk: &Result<Bytes, Fault>| {
                    std::future::ready(!chunk.as_ref().is_ok_and(Bytes::is_empty))
                };
                Payload::Stream(watched.filter(has_bytes).boxed())
            }
        };
        ClientReply { payload, ..reply }
    }

    async fn pass_events(&mut self, framer: &mut Framer, chunk: &[u8]) -> Result<Bytes, Fault> {
        let (mut frames, mut out) = (Vec::new(), Vec::with_capacity(chunk.len()));
        framer.feed(chunk, |frame| {
            frames.push(frame.to_vec());
            Ok(())
        })?;
        for frame in frames {
            self.pass(&frame, Response::of_event(&frame), &mut out).await;
        }
        Ok(out.into())
    }

    /// A provider's own response keeps its bytes, if it is the answer to the request as it came.
    async fn pass(&mut self, bytes: &[u8], response: Option<Response>, out: &mut Vec<u8>) {
        let Some(mut response) = response else { return out.extend_from_slice(bytes) };
        let is_translated = response.is_translated();
        if is_translated {
            response.set("store", self.stored.is_some());
        }
        if let Some(id) = &self.expanded {
            response.set("previous_response_id", id.as_str());
        }
        if let Some(stored) = self.stored.take_if(|_| response.is_final())
            && let Err(fault) = self.keep(stored, &response).await
        {
            tracing::warn!("a response was not stored: {fault}");
            if is_translated {
                response.set("store", false);
            }
        }
        match is_translated || self.expanded.is_some() {
            true => response.write(out),
            false => out.extend_from_slice(bytes),
        }
    }

    async fn keep(&self, stored: Stored, response: &Response) -> Result<(), Fault> {
        let json = response
            .to_raw()
            .and_then(|response| serde_json::to_vec(&Stored { response, ..stored }));
        let json = json.map_err(|error| Fault::upstream(error.to_string()))?;
        self.ledger.keep_response(&self.caller, response.id(), &json, self.place).await
    }
}
