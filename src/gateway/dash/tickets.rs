//! One-time tickets, which sign a browser in without the token entering a command line or a history.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use http::StatusCode;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use crate::config::Secret;
use crate::gateway::admin::Admin;
use crate::gateway::admin::exchange::{Asked, Outcome, Refusal, ok};
use crate::router::ledger::digest;
use crate::store::Digest;

const LIFE: Duration = Duration::from_mins(10);
const MAX_OUTSTANDING: usize = 32;

#[derive(Default)]
pub struct Tickets(Mutex<VecDeque<(Digest, Instant)>>);

#[derive(Deserialize)]
struct SignIn {
    ticket: String,
}

impl Tickets {
    pub fn issue(&self) -> Outcome {
        let ticket = Secret::generate().map_err(Refusal::unavailable)?;
        let mut outstanding = self.0.lock();
        outstanding.truncate(MAX_OUTSTANDING - 1);
        outstanding.push_front((digest(ticket.expose().as_bytes()), Instant::now()));
        ok(&json!({ "ticket": ticket }))
    }

    pub async fn redeem(&self, admin: &Admin, asked: Asked) -> Outcome {
        let SignIn { ticket } = asked.json().await?;
        if self.take(digest(ticket.as_bytes())).is_none_or(|issued| issued.elapsed() > LIFE) {
            let message = "this link has been used or is too old: run `crabtalk dash` again";
            return Err(Refusal::new(StatusCode::UNAUTHORIZED, message));
        }
        ok(&json!({ "token": admin.token().await? }))
    }

    fn take(&self, ticket: Digest) -> Option<Instant> {
        let mut outstanding = self.0.lock();
        let position = outstanding.iter().position(|(known, _)| *known == ticket)?;
        outstanding.remove(position).map(|(_, issued)| issued)
    }
}
