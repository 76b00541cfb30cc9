//! `store` and `previous_response_id` on any provider.
//!
//! A request that goes on with a kept response is sent with the whole history, and so is routed,
//! reserved and billed like any other.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde_json::value::RawValue;

use super::client::{ClientCall, ClientReply, Payload};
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
    /// Whether the ids of what the provider keeps are noted as the caller's.
    notes_ids: bool,
    conversation: Option<String>,
}

/// `None` if the request neither keeps nor continues anything. With a body, send that instead.
pub async fn prepare(
    ledger: &Arc<Ledger>,
    table: &Table,
    call: &ClientCall<'_>,
    inbound: &Inbound,
) -> Result<Option<(Keeper, Option<Bytes>)>, Fault> {
    let (caller, storage) = (call.caller, inbound.storage()?);
    let has_foreign_reasoning = ledger.guards_provider_ids()
        && !check_references(ledger, caller, inbound, storage.conversation.as_deref()).await?;
    let place = if storage.is_providers { Keeping::Off } else { ledger.keeping(storage.store) };
    let notes_ids =
        ledger.notes_provider_ids() && (storage.store != Some(false) || storage.is_providers);
    if place == Keeping::Off && storage.previous.is_none() && !notes_ids && !has_foreign_reasoning {
        return Ok(None);
    }
    let earlier = match &storage.previous {
        Some(id) => earlier(ledger, caller, id).await?,
        None => None,
    };
    let (model, provider) = (inbound.model().to_owned(), only_provider(table, call, inbound).await);
    let is_partial = storage.previous.is_some() && earlier.as_ref().is_none_or(|it| it.is_partial);
    // A provider has more of its own response than its output shows, such as its reasoning.
    let stays = earlier.as_ref().is_some_and(|earlier| {
        provider.is_some()
            && (&earlier.provider, &earlier.model) == (&provider, &model)
            && earlier.is_also_providers()
    });
    let expanded = storage.previous.clone().filter(|_| !is_partial && !stays);

    let size = inbound.body().len()
        + earlier.iter().flat_map(|it| &it.input).map(|it| it.get().len()).sum::<usize>();
    let (input, body) = without_stalling(size, || {
        let own = inbound.input_items()?;
        let cleaned = (has_foreign_reasoning && expanded.is_none())
            .then(|| inbound.with_input(&own, storage.previous.as_deref()));
        let mut input = earlier.map(Stored::into_history).unwrap_or_default();
        input.extend(own);
        let body = expanded.as_ref().map(|_| inbound.with_input(&input, None));
        Ok::<_, Fault>((input, body.or(cleaned)))
    })?;
    if body.as_ref().is_some_and(|body| body.len() > table.config.gateway.max_body_bytes) {
        return Err(Fault::invalid(
            "with its earlier responses the request is over `max_body_bytes`",
        ));
    }
    let stored = Stored { model, provider, input, is_partial, response: RawValue::NULL.to_owned() };
    let keeper = Keeper {
        ledger: ledger.clone(),
        caller: caller.clone(),
        place,
        stored: (place != Keeping::Off).then_some(stored),
        expanded,
        notes_ids,
        conversation: storage.conversation,
    };
    Ok(Some((keeper, body)))
}

/// Refuses a conversation or an item that is not the caller's. Returns whether all the reasoning is.
async fn check_references(
    ledger: &Ledger,
    caller: &Caller,
    inbound: &Inbound,
    conversation: Option<&str>,
) -> Result<bool, Fault> {
    if let Some(id) = conversation
        && !ledger.may_use_conversation(caller, id).await?
    {
        let id = shortened(id);
        return Err(Fault::invalid(format!("the `conversation` {id:?} is another key's")));
    }
    let references = without_stalling(inbound.body().len(), || inbound.references())?;
    for id in &references.items {
        if !matches!(ledger.find_response(caller, id).await?, Found::AtProvider) {
            return Err(Fault::invalid(format!(
                "this key has no stored item {:?}: send the item itself in place of an `item_reference`",
                shortened(id)
            )));
        }
    }
    for id in &references.reasoning {
        if !matches!(ledger.find_response(caller, id).await, Ok(Found::AtProvider)) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// `None` leaves it to the provider.
async fn earlier(ledger: &Ledger, caller: &Caller, id: &str) -> Result<Option<Stored>, Fault> {
    match ledger.find_response(caller, id).await? {
        Found::Kept(json, _) => read(&json).map(Some),
        Found::AtProvider => Ok(None),
        Found::Unknown if !is_our_item(id) => match ledger.guards_provider_ids() {
            false => Ok(None),
            true => Err(Fault::invalid(format!(
                "`previous_response_id`: {}. One that was made elsewhere needs \
                 `share_provider_ids` in the gateway's config",
                missing(id)
            ))),
        },
        _ => Err(Fault::invalid(format!("`previous_response_id`: {}", missing(id)))),
    }
}

/// `None` if the request may reach several, of which the others would not know its ids.
async fn only_provider(table: &Table, call: &ClientCall<'_>, inbound: &Inbound) -> Option<String> {
    match &*table.plan(call.caller, call.context, inbound.model()).await.ok()?.list {
        [only] => Some(only.provider().name.clone()),
        _ => None,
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
        // The notes come first, so that a stored response takes the place of its own.
        if self.notes_ids
            && response.is_last()
            && let Err(fault) = self.note(&response).await
        {
            tracing::warn!("a response's owner was not stored: {fault}");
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

    async fn note(&self, response: &Response) -> Result<(), Fault> {
        if let Some(id) = &self.conversation {
            self.ledger.note_conversation(&self.caller, id).await?;
        }
        for id in response.provider_ids() {
            self.ledger.note_provider_id(&self.caller, id).await?;
        }
        Ok(())
    }

    async fn keep(&self, stored: Stored, response: &Response) -> Result<(), Fault> {
        let json = response
            .to_raw()
            .and_then(|response| serde_json::to_vec(&Stored { response, ..stored }));
        let json = json.map_err(|error| Fault::upstream(error.to_string()))?;
        self.ledger.keep_response(&self.caller, response.id(), &json, self.place).await
    }
}
