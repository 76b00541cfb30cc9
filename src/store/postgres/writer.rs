//! The task that empties the queue: one transaction at a time, each with all that has gathered
//! during the last. So a busy account costs a commit for each round, not for each call.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::link::Link;
use super::process::Process;
use super::queue::{Bid, Changes, Queue};
use super::upkeep;
use crate::store::{Millis, Verdict};

/// How long changes that nobody waits for gather.
const GATHER_FOR: Duration = Duration::from_millis(50);
const RENEW_EVERY: Duration = Duration::from_secs(10);
const PRUNE_EVERY: Duration = Duration::from_secs(10);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);

/// Prunes the log away from the writer, so that no admission waits for it.
pub(super) struct Pruner {
    link: Link,
    queue: Arc<Queue>,
    /// The newest record's time, if any was written since the last pruning.
    due: Mutex<Option<Millis>>,
    running: tokio::sync::Mutex<()>,
}

impl Pruner {
    pub fn new(link: Link, queue: Arc<Queue>) -> Arc<Self> {
        Arc::new(Self { link, queue, due: Mutex::default(), running: Default::default() })
    }

    pub async fn prune(self: Arc<Self>) {
        let _running = self.running.lock().await;
        let Some(newest) = self.due.lock().take() else { return };
        if let Err(error) = upkeep::prune(&self.link, self.queue.retention(), newest).await {
            tracing::debug!("the audit log was not pruned: {error:#}");
        }
    }
}

pub(super) struct Writer {
    link: Link,
    queue: Arc<Queue>,
    pruner: Arc<Pruner>,
    process: Process,
    /// Changes whose transaction failed, or seemed to.
    unconfirmed: Option<Changes>,
    pruned: Option<Instant>,
}

impl Writer {
    pub fn new(link: Link, queue: Arc<Queue>, pruner: Arc<Pruner>) -> Self {
        Self { link, queue, pruner, process: Process::new(), unconfirmed: None, pruned: None }
    }

    pub async fn run(mut self) {
        loop {
            self.wait().await;
            if let Some(changes) = self.unconfirmed.take() {
                if let Err(error) = self.apply(&changes, &[]).await {
                    self.unconfirmed = Some(changes);
                    self.queue.take_askers().fail(&error);
                    continue;
                }
                tracing::info!("PostgreSQL is back");
            }
            let (changes, askers) = self.queue.take();
            if changes.size() == 0 && askers.bids.is_empty() && !self.process.has_lease() {
                askers.answer(Vec::new(), &self.queue);
                continue;
            }
            match self.apply(&changes, &askers.bids).await {
                Ok(verdicts) => askers.answer(verdicts, &self.queue),
                Err(error) => {
                    tracing::error!("{error:#}; usage is kept in memory until it is back");
                    self.unconfirmed = Some(changes);
                    askers.fail(&error);
                }
            }
        }
    }

    async fn wait(&self) {
        let Queue { queued, urgent, .. } = &*self.queue;
        let pause = match self.unconfirmed {
            Some(_) => PAUSE_AFTER_FAILURE,
            None => tokio::select! {
                () = urgent.notified() => return,
                () = sleep(RENEW_EVERY), if self.process.has_lease() => return,
                () = queued.notified() => GATHER_FOR,
            },
        };
        // It only cuts the pause short.
        let _ = timeout(pause, urgent.notified()).await;
    }

    async fn apply(&mut self, changes: &Changes, bids: &[Bid]) -> Result<Vec<Vec<Verdict>>> {
        let retention = self.queue.retention();
        let applied = self.process.apply(&self.link, changes, bids, retention.records > 0).await?;
        if applied.found_lapsed
            && let Err(error) = upkeep::end_lapsed(&self.link, retention).await
        {
            tracing::debug!("a dead gateway's calls were not booked: {error:#}");
        }
        if let Some(newest) = changes.batch.records.back() {
            *self.pruner.due.lock() = Some(newest.at);
            if self.pruned.is_none_or(|pruned| pruned.elapsed() >= PRUNE_EVERY) {
                self.pruned = Some(Instant::now());
                tokio::spawn(self.pruner.clone().prune());
            }
        }
        Ok(applied.verdicts)
    }
}
