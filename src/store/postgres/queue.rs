//! What waits for the writer's next transaction: settlements, checkpoints and admissions.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::store::batch::{Batch, Checkpoints};
use crate::store::{Claim, Hold, Millis, Record, RequestId, Retention, Verdict};

#[derive(Default)]
pub(super) struct Queue {
    waiting: Mutex<Waiting>,
    /// There is something that nobody waits for.
    pub queued: Notify,
    pub urgent: Notify,
}

#[derive(Default)]
struct Waiting {
    changes: Changes,
    askers: Askers,
    checkpointed: HashSet<RequestId>,
    retention: Retention,
}

/// What must reach the database, however long that takes.
#[derive(Default)]
pub(super) struct Changes {
    pub batch: Batch,
    /// Each with the tokens that its call used and when it ended, unless it never ran.
    pub releases: Vec<(Hold, Option<(u64, Millis)>)>,
    pub checkpoints: Checkpoints,
    /// Once these are applied, a call of this process still has a checkpoint.
    pub leaves_checkpoints: bool,
}

/// Who waits for the next transaction, and fails with it.
#[derive(Default)]
pub(super) struct Askers {
    pub bids: Vec<Bid>,
    flushes: Vec<oneshot::Sender<Result<()>>>,
}

pub(super) struct Bid {
    pub claims: Vec<Claim>,
    pub now: Millis,
    reply: oneshot::Sender<Result<Answer>>,
}

/// It gives back the holds of a caller that leaves without reading it.
struct Answer {
    verdicts: Vec<Verdict>,
    holds: Vec<Hold>,
    queue: Arc<Queue>,
}

impl Drop for Answer {
    fn drop(&mut self) {
        if !self.holds.is_empty() {
            let releases = self.holds.drain(..).map(|hold| (hold, None));
            self.queue.waiting.lock().changes.releases.extend(releases);
            self.queue.urgent.notify_one();
        }
    }
}

impl Queue {
    pub async fn admit(&self, claims: &[Claim], now: Millis) -> Result<Vec<Verdict>> {
        let (reply, answer) = oneshot::channel();
        self.waiting.lock().askers.bids.push(Bid { claims: claims.to_vec(), now, reply });
        self.urgent.notify_one();
        let mut answer = answer.await.context("the store has stopped")??;
        answer.holds.clear();
        Ok(std::mem::take(&mut answer.verdicts))
    }

    pub async fn flush(&self) -> Result<()> {
        let (reply, answer) = oneshot::channel();
        self.waiting.lock().askers.flushes.push(reply);
        self.urgent.notify_one();
        answer.await.context("the store has stopped")?
    }

    pub fn settle(&self, holds: &[Hold], record: Record) {
        let Waiting { changes, checkpointed, .. } = &mut *self.waiting.lock();
        let used = Some((record.counts.usage.total(), record.at));
        changes.releases.extend(holds.iter().map(|hold| (hold.clone(), used)));
        if checkpointed.remove(&record.id) {
            changes.checkpoints.insert(record.id, None);
        }
        changes.batch.add(record);
        // Calls on other gateways may be waiting for a hold.
        let signal = if holds.is_empty() { &self.queued } else { &self.urgent };
        signal.notify_one();
    }

    pub fn checkpoint(&self, record: Record) {
        let Waiting { changes, checkpointed, .. } = &mut *self.waiting.lock();
        checkpointed.insert(record.id);
        changes.checkpoints.insert(record.id, Some(record));
        self.queued.notify_one();
    }

    pub fn add(&self, batch: Batch) {
        self.waiting.lock().changes.batch.restore(batch);
        self.queued.notify_one();
    }

    pub fn retention(&self) -> Retention {
        self.waiting.lock().retention
    }

    pub fn set_retention(&self, retention: Retention) {
        self.waiting.lock().retention = retention;
    }

    /// Together, so that each asker finds counted all that was settled before it came.
    pub fn take(&self) -> (Changes, Askers) {
        let Waiting { changes, askers, checkpointed, .. } = &mut *self.waiting.lock();
        changes.leaves_checkpoints = !checkpointed.is_empty();
        askers.bids.retain(|bid| !bid.reply.is_closed());
        (std::mem::take(changes), std::mem::take(askers))
    }

    pub fn take_askers(&self) -> Askers {
        std::mem::take(&mut self.waiting.lock().askers)
    }
}

impl Changes {
    /// About how many rows they write.
    pub fn size(&self) -> usize {
        let Self { batch: Batch { usage, spend, records }, releases, checkpoints, .. } = self;
        usage.len() + spend.len() + records.len() + releases.len() + checkpoints.len()
    }
}

impl Askers {
    /// An asker that has left hears nothing, which is no error.
    pub fn answer(self, verdicts: Vec<Vec<Verdict>>, queue: &Arc<Queue>) {
        for (Bid { claims, reply, .. }, verdicts) in self.bids.into_iter().zip(verdicts) {
            let is_admitted = verdicts.iter().all(|verdict| *verdict == Verdict::HasRoom);
            let holds = claims.into_iter().filter(|_| is_admitted).map(|it| it.hold).collect();
            let _ = reply.send(Ok(Answer { verdicts, holds, queue: queue.clone() }));
        }
        for reply in self.flushes {
            let _ = reply.send(Ok(()));
        }
    }

    pub fn fail(self, error: &anyhow::Error) {
        for bid in self.bids {
            let _ = bid.reply.send(Err(anyhow!("{error:#}")));
        }
        for reply in self.flushes {
            let _ = reply.send(Err(anyhow!("{error:#}")));
        }
    }
}
