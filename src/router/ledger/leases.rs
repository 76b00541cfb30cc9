//! Keys that last while their holder renews them, each with a budget of its own.
//!
//! Only this process knows them. So they leave nothing behind, and do not close an open gateway.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::HeaderMap;
use parking_lot::Mutex;

use super::caller::{Caller, digest, presented_secrets};
use super::settings::Settings;
use super::task::Task;
use crate::chat::{Fault, FaultKind, Microdollars};
use crate::store::Digest;

/// Starts the secret, so that a lease that has ended is never taken for an anonymous caller.
pub const LEASE_PREFIX: &str = "lease-";
const MOST_LEASES: usize = 1024;

pub struct Lease<'a> {
    /// Its usage is listed under this.
    pub name: &'a str,
    pub secret: &'a str,
    pub budget: Option<Microdollars>,
    /// What it had spent before this process knew it.
    pub spent: Microdollars,
    pub term: Duration,
}

struct Held {
    caller: Arc<Caller>,
    task: Arc<Task>,
    until: Instant,
}

#[derive(Default)]
pub struct Leases(Mutex<HashMap<Digest, Held>>);

impl Leases {
    /// Grants or renews it, and returns what it has spent.
    pub(super) fn keep(
        &self,
        lease: &Lease<'_>,
        settings: &Settings,
    ) -> Result<Microdollars, Fault> {
        if !lease.secret.starts_with(LEASE_PREFIX) || lease.secret.len() < LEASE_PREFIX.len() + 32 {
            let message =
                format!("a lease's key is `{LEASE_PREFIX}` and 32 or more random characters");
            return Err(Fault::invalid(message));
        }
        let (now, id) = (Instant::now(), digest(lease.secret.as_bytes()));
        let mut all = self.0.lock();
        let known = all.remove(&id).map(|held| held.task);
        let task = known.unwrap_or_else(|| Task::new(lease.budget, lease.spent));
        all.retain(|_, held| now < held.until);
        if all.len() >= MOST_LEASES {
            return Err(Fault::invalid(format!("there are already {MOST_LEASES} leases")));
        }
        let (caller, spent) =
            (Caller::leased(lease.name, id, task.clone(), settings), task.spent());
        all.insert(id, Held { caller: Arc::new(caller), task, until: now + lease.term });
        Ok(spent)
    }

    /// `None` if the request presents no lease.
    pub(super) fn find(&self, headers: &HeaderMap) -> Option<Result<Arc<Caller>, Fault>> {
        let secret =
            presented_secrets(headers).find(|it| it.starts_with(LEASE_PREFIX.as_bytes()))?;
        let all = self.0.lock();
        let held = all.get(&digest(secret)).filter(|held| Instant::now() < held.until);
        // Not a 401, which no client retries: after a restart or a sleep its holder renews it.
        let message = "this key's lease has ended; `crabtalk launch` renews it while it runs";
        let ended = || Fault::new(FaultKind::Unavailable, message);
        Some(held.map(|held| held.caller.clone()).ok_or_else(ended))
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().values().all(|held| held.until <= Instant::now())
    }
}
