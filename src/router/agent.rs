//! An agent's call: a neutral request in, neutral events out.

use std::sync::Arc;

use futures_util::{StreamExt, stream};

use super::attempt::{self, Success};
use super::budget;
use super::ledger::{Call, Demand, Receipt, RequestId, Settlement};
use super::{CallContext, Router, settlement};
use crate::chat::{EventStream, Fault, Request};
use crate::llm::dialect;

pub struct Answer {
    pub provider: String,
    /// The model that answers, which an alias or a fallback makes differ from the one asked for.
    pub model: String,
    pub events: EventStream,
    receipt: Receipt,
}

impl Answer {
    /// Ends the call, if it still runs, and says what the ledger booked for it.
    pub fn settle(self) -> Settlement {
        drop(self.events);
        self.receipt.get().cloned().unwrap_or_default()
    }
}

impl Router {
    /// Calls a model. Returns once a provider has begun to answer.
    pub async fn chat(&self, context: &CallContext, request: Request) -> Result<Answer, Fault> {
        let (payers, table) = (self.payers(context).await?, self.table());
        let mut candidates = table.plan(&payers.caller, context, &request.model).await?;
        let request = Arc::new(request);
        // Only limits need the size beforehand. The bill comes from what the provider reports.
        let is_limited = payers.has_limits() || payers.has_budget();
        let prompt_tokens = if is_limited { dialect::estimate_billed_tokens(&request) } else { 0 };
        let demand = Demand {
            max_output: request.max_tokens,
            ..Demand::reading(prompt_tokens as usize * 4)
        };
        let worst_case = budget::worst_case(&self.ledger, &payers, &mut candidates, &demand)?;
        let call = Call {
            id: RequestId::new(),
            route: "agent",
            model: &candidates.model,
            demand,
            worst_case,
            waits_without_limit: true,
        };
        let mut reservation = self.ledger.admit(&payers, call).await?;
        reservation.set_request(request.clone());
        if let Some(spans) = reservation.spans() {
            spans.show_messages(&request.messages);
        }
        let tried = attempt::run(&candidates, reservation, |candidate| {
            candidate.backend().chat(candidate.attempt(context, &table.config), &request)
        });
        let Success { answer, candidate, mut reservation } = tried.await.map_err(|it| it.fault)?;
        if let Some(conversation) = &context.affinity {
            let (provider, model) = (&candidate.provider().name, candidate.model());
            reservation.detail().prompt =
                self.prompts.note(conversation, provider, model, &request);
        }
        Ok(Answer {
            provider: candidate.provider().name.clone(),
            model: candidate.model().to_owned(),
            receipt: reservation.receipt(),
            events: settlement::stream(reservation, answer).flat_map(stream::iter).boxed(),
        })
    }
}
