//! The key of one run, which the gateway forgets soon after this process has gone.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use crate::chat::Microdollars;
use crate::cli::ctl::client::AdminClient;
use crate::config::Secret;
use crate::router::ledger::LEASE_PREFIX;

const TERM_SECONDS: u16 = 60;
/// Also how long a gateway that has restarted goes without the lease.
const RENEWAL: Duration = Duration::from_secs(2);

pub struct Lease {
    admin: AdminClient,
    name: String,
    pub key: Secret,
    budget: Option<Microdollars>,
    spent: Microdollars,
    pub context_window: Option<u64>,
}

impl Lease {
    pub async fn take(
        admin: AdminClient,
        program: &str,
        model: &str,
        budget: Option<Microdollars>,
    ) -> Result<Self> {
        let key = Secret::from(format!("{LEASE_PREFIX}{}", Secret::generate()?.expose()));
        let (name, spent) = (format!("launch:{program}"), Microdollars(0));
        let mut lease = Self { admin, name, key, budget, spent, context_window: None };
        lease.context_window =
            lease.renew(TERM_SECONDS, Some(model)).await?["context_window"].as_u64();
        Ok(lease)
    }

    pub async fn keep(&mut self) -> Infallible {
        loop {
            tokio::time::sleep(RENEWAL).await;
            // The program itself says that the gateway is away.
            let _ = self.renew(TERM_SECONDS, None).await;
        }
    }

    /// Returns what was spent.
    pub async fn end(mut self) -> Microdollars {
        let _ = self.renew(0, None).await;
        self.spent
    }

    async fn renew(&mut self, seconds: u16, model: Option<&str>) -> Result<Value> {
        let terms = json!({
            "name": self.name,
            "key": self.key,
            "seconds": seconds,
            "budget": self.budget.map(Microdollars::dollars),
            "spent_microdollars": self.spent.0,
            "model": model,
        });
        let state = self.admin.send("POST", &["v1", "admin", "leases"], Some(terms)).await?;
        self.spent = state["spent_microdollars"].as_u64().map_or(self.spent, Microdollars);
        Ok(state)
    }
}
