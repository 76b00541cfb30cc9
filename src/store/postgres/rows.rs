//! Usage, spend and records as rows: the statements that book them, and reading them back.

use anyhow::Result;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::digest::{SHA256, digest};
use tokio_postgres::Row;

use super::link::Step;
use crate::store::batch::Batch;
use crate::store::usage::{COLUMNS, UsageKey, signed, unsigned};
use crate::store::{Counts, Day, Labels, Record};

/// An entry of an index may not pass 2,704 bytes.
const LONGEST_NAME: usize = 1024;

// Rows come sorted, so that two gateways lock them in the same order.
const ADD_USAGE: &str = "INSERT INTO crabtalk.usage AS it SELECT * FROM unnest(
        $1::bytea[], $2::text[], $3::int[], $4::text[], $5::text[], $6::text[], $7::text[],
        $8::bigint[], $9::bigint[], $10::bigint[], $11::bigint[], $12::bigint[], $13::bigint[],
        $14::bigint[], $15::bigint[], $16::bigint[])
    ON CONFLICT (id) DO UPDATE SET
        requests = it.requests + excluded.requests, estimated = it.estimated + excluded.estimated,
        input = it.input + excluded.input, cache_read = it.cache_read + excluded.cache_read,
        cache_write = it.cache_write + excluded.cache_write, output = it.output + excluded.output,
        reasoning = it.reasoning + excluded.reasoning, cost = crabtalk.plus(it.cost, excluded.cost),
        saved = crabtalk.plus(it.saved, excluded.saved)";
const ADD_SPEND: &str = "INSERT INTO crabtalk.spend AS it
    SELECT * FROM unnest($1::text[], $2::int[], $3::bigint[])
    ON CONFLICT (account, day) DO UPDATE SET cost = crabtalk.plus(it.cost, excluded.cost)";
const ADD_RECORDS: &str = "INSERT INTO crabtalk.log (at, key, model, record)
    SELECT * FROM unnest($1::bigint[], $2::text[], $3::text[], $4::text[])";

/// Adds a batch's usage and spend or, with a `sign` of -1, takes them away.
pub(super) fn add(batch: &Batch, sign: i64, steps: &mut Vec<Step>) {
    if !batch.usage.is_empty() {
        let keys = || batch.usage.keys();
        let mut step = Step::new(ADD_USAGE)
            .with_all(keys().map(usage_id))
            .with_all(keys().map(|row| name(&row.key)))
            .with_all(keys().map(|row| day(row.day)))
            .with_all(keys().map(|row| text(&row.model)));
        for label in 0..3 {
            step = step.with_all(keys().map(|row| text(row.labels.columns()[label])));
        }
        for column in 0..COLUMNS {
            let figure = |counts: &Counts| sign * signed(<[u64; COLUMNS]>::from(*counts)[column]);
            step = step.with_all(batch.usage.values().map(figure));
        }
        steps.push(step);
    }
    if !batch.spend.is_empty() {
        let step = Step::new(ADD_SPEND)
            .with_all(batch.spend.keys().map(|(account, _)| name(account)))
            .with_all(batch.spend.keys().map(|(_, it)| day(*it)))
            .with_all(batch.spend.values().map(|cost| sign * signed(cost.0)));
        steps.push(step);
    }
}

pub(super) fn log(batch: &Batch) -> Result<Step> {
    let records = || batch.records.iter();
    Ok(Step::new(ADD_RECORDS)
        .with_all(records().map(|record| signed(record.at.0)))
        .with_all(records().map(|record| name(&record.key)))
        .with_all(records().map(|record| text(&record.model)))
        .with(records().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?))
}

/// Reads `SELECT * FROM crabtalk.usage`.
pub(super) fn usage(row: &Row) -> Result<(UsageKey, Counts)> {
    let text = |column: usize| row.try_get::<_, &str>(column);
    let mut counts = [0; COLUMNS];
    for (column, count) in (7_usize..).zip(&mut counts) {
        *count = number(row, column)?;
    }
    let key = UsageKey {
        key: text(1)?.into(),
        day: Day(row.try_get::<_, i32>(2)?.try_into()?),
        model: text(3)?.into(),
        labels: Labels::from_columns([text(4)?, text(5)?, text(6)?]),
    };
    Ok((key, counts.into()))
}

/// Reads a row that starts with a record.
pub(super) fn record(row: &Row) -> Result<Record> {
    Ok(serde_json::from_str(row.try_get(0)?)?)
}

pub(super) fn number(row: &Row, column: usize) -> Result<u64> {
    Ok(unsigned(row.try_get(column)?))
}

pub(super) fn day(day: Day) -> i32 {
    day.0.try_into().unwrap_or(i32::MAX)
}

/// PostgreSQL's text cannot hold a NUL, and clients choose some of what we store.
pub(super) fn text(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

/// An account's name, or its hash if an index could not hold it.
pub(super) fn name(name: &str) -> String {
    match name.len() > LONGEST_NAME || name.contains('\0') {
        true => BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, name.as_bytes())),
        false => name.to_owned(),
    }
}

fn usage_id(UsageKey { key, day, model, labels }: &UsageKey) -> Vec<u8> {
    let parts = serde_json::json!([key, day.0, model, labels.columns()]);
    digest(&SHA256, parts.to_string().as_bytes()).as_ref().to_vec()
}
