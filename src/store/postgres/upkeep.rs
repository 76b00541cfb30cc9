//! Clears up after dead processes, and keeps the audit log within its bounds.

use anyhow::Result;

use super::link::{LONG_TIMEOUT, Link, Step, TIMEOUT};
use super::rows;
use crate::store::batch::Batch;
use crate::store::usage::signed;
use crate::store::{Millis, Retention};

const ANY_LAPSED: &str = "SELECT FROM crabtalk.silences WHERE silence > lease";
/// A process whose row is locked is in a transaction, and so alive.
const LOCK_LAPSED: &str =
    "SELECT id FROM crabtalk.silences WHERE silence > lease FOR UPDATE SKIP LOCKED";
const TAKE_RUNNING: &str = "UPDATE crabtalk.running SET is_booked = true
    WHERE process = ANY($1) AND NOT is_booked RETURNING record";
const DROP_HOLDS: &str = "DELETE FROM crabtalk.holds WHERE process = ANY($1)";
const END_LEASES: &str = "UPDATE crabtalk.processes SET lease = NULL WHERE id = ANY($1)";

const FORGET_PROCESSES: &str = "WITH gone AS (
        DELETE FROM crabtalk.silences WHERE lease IS NULL AND silence > '1 day' RETURNING id
    ), dropped AS (
        DELETE FROM crabtalk.holds WHERE process IN (SELECT id FROM gone)
    ) DELETE FROM crabtalk.running WHERE process IN (SELECT id FROM gone)";
/// One process at a time, or two could each wait for rows that the other has deleted.
const PRUNE_LOG: &str = "DELETE FROM crabtalk.log
    WHERE (SELECT pg_try_advisory_xact_lock(hashtext('crabtalk.log'))) AND id < greatest(
        (SELECT max(id) + 1 - $1 FROM crabtalk.log),
        coalesce((SELECT id FROM crabtalk.log WHERE at >= $2 ORDER BY id LIMIT 1),
            (SELECT max(id) + 1 FROM crabtalk.log)))";

/// The holds of each process whose lease has ended give way to what its calls had used.
pub(super) async fn end_lapsed(link: &Link, retention: Retention) -> Result<()> {
    // Asked first, so that a report needs no right to write.
    if link.query(TIMEOUT, Step::new(ANY_LAPSED)).await?.is_empty() {
        return Ok(());
    }
    let mut session = link.session(TIMEOUT).await?;
    let [lapsed] = session.begin([Step::new(LOCK_LAPSED)]).await?;
    let ids = lapsed.iter().map(|row| row.try_get(0)).collect::<Result<Vec<String>, _>>()?;
    let mut batch = Batch::default();
    for row in session.query(Step::new(TAKE_RUNNING).with(ids.clone())).await? {
        batch.add(rows::record(&row)?);
    }
    let mut steps = Vec::from([DROP_HOLDS, END_LEASES].map(|sql| Step::new(sql).with(ids.clone())));
    rows::add(&batch, 1, &mut steps);
    if retention.records > 0 {
        steps.push(rows::log(&batch)?);
    }
    session.commit(steps).await
}

/// `newest` is the time of the last record that this process wrote.
pub(super) async fn prune(link: &Link, retention: Retention, newest: Millis) -> Result<()> {
    let (most, oldest) = (signed(retention.records), signed(newest.minus(retention.age).0));
    link.query(LONG_TIMEOUT, Step::new(PRUNE_LOG).with(most).with(oldest)).await?;
    link.query(TIMEOUT, Step::new(FORGET_PROCESSES)).await.map(drop)
}
