//! Settlements on their way to Redis, and the holds and checkpoints that this process keeps alive there.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::{Mutex, MutexGuard};
use redis::Script;
use serde::Serialize;
use serde_json::json;
use smol_str::SmolStr;
use tokio::runtime::Handle;

use super::layout::{arguments, booking, hold_member};
use super::link::{Link, TIMEOUT};
use crate::store::batch::{Batch, Checkpoints};
use crate::store::{Hold, Millis, Record, RequestId, Retention};

const RENEW_EVERY: Duration = Duration::from_secs(10);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);
/// A hold that is never released lapses, so a long outage need not remember them all.
const MAX_RELEASES: usize = 10_000;

static SETTLE: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("holds.lua"), include_str!("settle.lua"))));

pub(super) struct Outbox {
    pub link: Link,
    /// Redis notes under this name the last batch that it applied for this process.
    name: RequestId,
    waiting: Mutex<Waiting>,
    /// Held for a whole exchange: batches go one at a time, and in order.
    sender: tokio::sync::Mutex<Sender>,
    runtime: Handle,
}

#[derive(Default)]
struct Waiting {
    batch: Batch,
    releases: Vec<Release>,
    /// Counts everything ever queued, so that a caller can wait for just what came before it.
    queued: u64,
    checkpoints: Checkpoints,
    held: HashMap<RequestId, Vec<Hold>>,
    checkpointed: HashSet<RequestId>,
    /// The next batch renews all that is held or checkpointed.
    renewal_due: bool,
    retention: Retention,
    writer_running: bool,
    renewer_running: bool,
}

#[derive(Default)]
struct Sender {
    /// A batch that Redis has not confirmed. It goes again, unchanged, before any other.
    unconfirmed: Option<(u64, String)>,
    confirmed: u64,
}

#[derive(Serialize)]
struct Release {
    account: SmolStr,
    hold: String,
    second: u64,
    tokens: String,
}

impl Outbox {
    pub fn new(link: Link) -> Arc<Self> {
        Arc::new(Self {
            link,
            name: RequestId::new(),
            waiting: Mutex::default(),
            sender: Sender::default().into(),
            runtime: Handle::current(),
        })
    }

    pub fn set_retention(&self, retention: Retention) {
        self.waiting.lock().retention = retention;
    }

    /// Renews a call's holds until they are released.
    pub fn keep(self: &Arc<Self>, holds: Vec<Hold>) {
        let Some(id) = holds.first().map(|hold| hold.id) else { return };
        let mut waiting = self.waiting.lock();
        waiting.held.insert(id, holds);
        self.wake_renewer(&mut waiting);
    }

    pub fn checkpoint(self: &Arc<Self>, record: Record) {
        let mut waiting = self.waiting.lock();
        waiting.checkpointed.insert(record.id);
        waiting.checkpoints.insert(record.id, Some(record));
        self.wake_renewer(&mut waiting);
        self.wake_writer(waiting);
    }

    /// Queues the release of holds, a record, or both as one step.
    pub fn push(self: &Arc<Self>, holds: &[Hold], record: Option<Record>) {
        let (second, tokens) =
            record.as_ref().map_or((0, 0), |it| (it.at.second(), it.counts.usage.total()));
        let mut waiting = self.waiting.lock();
        for hold in holds {
            waiting.held.remove(&hold.id);
            if waiting.releases.len() < MAX_RELEASES {
                // Only a check of the limit prunes the window, so without a limit it would only grow.
                let tokens = if hold.tokens > 0 { tokens } else { 0 }.to_string();
                let (account, hold) = (hold.account.clone(), hold_member(hold));
                waiting.releases.push(Release { account, hold, second, tokens });
            }
        }
        if let Some(record) = record {
            if waiting.checkpointed.remove(&record.id) {
                waiting.checkpoints.insert(record.id, None);
            }
            waiting.batch.add(record);
        }
        self.wake_writer(waiting);
    }

    pub fn add(self: &Arc<Self>, batch: Batch) {
        let mut waiting = self.waiting.lock();
        waiting.batch.restore(batch);
        self.wake_writer(waiting);
    }

    /// Queues a new lease for every hold and checkpoint. A hold that Redis has lost is taken again.
    pub fn renew(self: &Arc<Self>) {
        let mut waiting = self.waiting.lock();
        waiting.renewal_due = true;
        self.wake_writer(waiting);
    }

    fn wake_writer(self: &Arc<Self>, mut waiting: MutexGuard<'_, Waiting>) {
        waiting.queued += 1;
        if !std::mem::replace(&mut waiting.writer_running, true) {
            drop(waiting);
            self.runtime.spawn(self.clone().write_behind());
        }
    }

    fn wake_renewer(self: &Arc<Self>, waiting: &mut Waiting) {
        if !std::mem::replace(&mut waiting.renewer_running, true) {
            self.runtime.spawn(self.clone().keep_renewing());
        }
    }

    /// Sends all that was queued before the call, and returns how far Redis has confirmed.
    pub async fn send(&self) -> Result<u64> {
        let wanted = self.waiting.lock().queued;
        // A server that has gone silent would otherwise cost each caller in line its own timeout.
        let mut sender = tokio::time::timeout(TIMEOUT, self.sender.lock())
            .await
            .context("Redis is not answering")?;
        while sender.confirmed < wanted {
            let (sequence, batch) = sender.unconfirmed.get_or_insert_with(|| self.take_batch());
            let call = &SETTLE.arg(arguments(batch));
            self.link
                .run(|mut redis| async move { call.invoke_async::<()>(&mut redis).await })
                .await?;
            *sender = Sender { confirmed: *sequence, unconfirmed: None };
        }
        Ok(sender.confirmed)
    }

    fn take_batch(&self) -> (u64, String) {
        let mut waiting = self.waiting.lock();
        let (batch, releases) =
            (std::mem::take(&mut waiting.batch), std::mem::take(&mut waiting.releases));
        let checkpoints = std::mem::take(&mut waiting.checkpoints);
        let (sequence, retention) = (waiting.queued, waiting.retention);
        let (mut holds, mut running) = (Vec::new(), Vec::new());
        if std::mem::take(&mut waiting.renewal_due) {
            holds.extend(waiting.held.values().flatten().cloned());
            running.extend(waiting.checkpointed.iter().copied());
        }
        drop(waiting);
        let holds =
            holds.iter().map(|it| json!({ "account": it.account, "hold": hold_member(it) }));
        let checkpoints = checkpoints.into_iter().map(|(id, record)| {
            let booking = record.map(|record| {
                let mut alone = Batch::default();
                alone.add(record);
                booking(&alone, retention).to_string()
            });
            json!({ "id": id, "booking": booking })
        });
        let oldest =
            batch.records.back().map_or(Millis(0), |newest| newest.at.minus(retention.age));
        let batch = json!({
            "sender": self.name,
            "sequence": sequence,
            "releases": releases,
            "booking": booking(&batch, retention),
            "checkpoints": checkpoints.collect::<Vec<_>>(),
            "renewed_holds": holds.collect::<Vec<_>>(),
            "renewed_checkpoints": running,
            "max_records": retention.records.to_string(),
            "oldest": oldest.0.to_string(),
        });
        (sequence, batch.to_string())
    }

    async fn write_behind(self: Arc<Self>) {
        let mut failing = false;
        loop {
            match self.send().await {
                Ok(confirmed) => {
                    if std::mem::take(&mut failing) {
                        tracing::info!("Redis is back");
                    }
                    let mut waiting = self.waiting.lock();
                    if waiting.queued == confirmed {
                        waiting.writer_running = false;
                        return;
                    }
                }
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::error!("{error:#}; usage is kept in memory until it is back");
                    }
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
    }

    async fn keep_renewing(self: Arc<Self>) {
        loop {
            tokio::time::sleep(RENEW_EVERY).await;
            let mut waiting = self.waiting.lock();
            if waiting.held.is_empty() && waiting.checkpointed.is_empty() {
                waiting.renewer_running = false;
                return;
            }
            drop(waiting);
            self.renew();
        }
    }
}
