//! A store's sums as a whole, to move them to another.

use anyhow::Result;
use async_trait::async_trait;

use super::batch::Batch;

#[async_trait]
pub trait Totals: Send + Sync {
    /// Every row of usage and of spend, and no records.
    async fn totals(&self) -> Result<Batch>;

    /// Queues the batch to be written like settled calls.
    fn add(&self, batch: Batch);
}
