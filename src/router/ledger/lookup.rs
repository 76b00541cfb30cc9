//! One request of the audit log, and one model's price.

use anyhow::Result;
use serde::Serialize;

use super::Ledger;
use crate::chat::Usage;
use crate::store::{LogFilter, Millis, Record, RequestId};

/// How long after its start a request is looked for. A busy log is searched in ever shorter spans.
const SPANS_MS: [u64; 5] = [3_600_000, 300_000, 30_000, 3_000, 300];
const RECORDS_PER_SPAN: usize = 10_000;
/// Few enough to stay below any tier for long prompts.
const SAMPLE_TOKENS: u64 = 10_000;

/// Dollars for a million tokens.
#[derive(Serialize)]
pub struct TokenPrice {
    pub prompt: f64,
    pub completion: f64,
}

impl Ledger {
    /// Newest first: how it ended, and then each failed attempt that was billed.
    pub async fn request(&self, id: RequestId) -> Result<Vec<Record>> {
        let oldest_kept = Millis::now().minus(self.catalog.load().settings.retention().age);
        let since = id.started().max(oldest_kept);
        for span in SPANS_MS {
            let until = Some(Millis(id.started().0.saturating_add(span)));
            let filter = LogFilter { since, until, limit: RECORDS_PER_SPAN, ..Default::default() };
            let mut records = self.store.logs(filter).await?;
            let is_whole_span = records.len() < RECORDS_PER_SPAN;
            records.retain(|record| record.id == id);
            if is_whole_span || !records.is_empty() {
                return Ok(records);
            }
        }
        Ok(Vec::new())
    }

    /// `None` if it is unknown. A model on the user's own hardware is free.
    pub fn token_price(&self, provider: &str, model: &str) -> Option<TokenPrice> {
        let listing = self.catalog.load().listing(provider, model);
        let cost = |usage: Usage| listing.price.as_ref().map_or(0, |it| it.cost(&usage, None).0);
        let rate = |usage| {
            cost(usage).saturating_sub(cost(Usage::default())) as f64 / SAMPLE_TOKENS as f64
        };
        (!listing.is_unpriced()).then(|| TokenPrice {
            prompt: rate(Usage { input: SAMPLE_TOKENS, ..Usage::default() }),
            completion: rate(Usage { output: SAMPLE_TOKENS, ..Usage::default() }),
        })
    }
}
