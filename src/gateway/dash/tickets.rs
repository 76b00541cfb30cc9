//! One-time tickets, which sign a browser in without the token entering a command line or a history.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::config::Secret;
use crate::router::ledger::digest;
use crate::store::Digest;

const LIFETIME: Duration = Duration::from_mins(10);
const MAX_OUTSTANDING: usize = 32;

#[derive(Default)]
pub struct Tickets(Mutex<VecDeque<Ticket>>);

pub struct Ticket {
    digest: Digest,
    issued: Instant,
    /// What its maker left for its bearer.
    pub owner_key: Option<Secret>,
}

impl Tickets {
    pub fn issue(&self, owner_key: Option<Secret>) -> anyhow::Result<Secret> {
        let ticket = Secret::generate()?;
        let mut outstanding = self.0.lock();
        outstanding.truncate(MAX_OUTSTANDING - 1);
        let digest = digest(ticket.expose().as_bytes());
        outstanding.push_front(Ticket { digest, issued: Instant::now(), owner_key });
        Ok(ticket)
    }

    /// Uses the ticket up, and returns it if it was good.
    pub fn redeem(&self, ticket: &str) -> Option<Ticket> {
        let (ticket, mut outstanding) = (digest(ticket.as_bytes()), self.0.lock());
        let position = outstanding.iter().position(|known| known.digest == ticket);
        let taken = position.and_then(|position| outstanding.remove(position));
        taken.filter(|ticket| ticket.issued.elapsed() <= LIFETIME)
    }
}
