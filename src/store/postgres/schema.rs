//! Makes the tables, or brings them up to date, on each new connection that finds a need.

use anyhow::{Result, ensure};
use tokio_postgres::{Client, SimpleQueryMessage};

/// Applied in order. `crabtalk.state.version` counts those that a database has had.
const MIGRATIONS: &[&str] = &[include_str!("schema.sql")];

pub(super) async fn prepare(client: &Client) -> Result<()> {
    if version(client).await? == MIGRATIONS.len() {
        return Ok(());
    }
    let encoding = value(client, "SHOW server_encoding").await?.unwrap_or_default();
    ensure!(
        ["UTF8", "SQL_ASCII"].contains(&encoding.as_str()),
        "the database's encoding is {encoding}: create one with ENCODING 'UTF8'"
    );
    // Read again under the lock: another process may have got here first.
    let lock =
        "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(hashtext('crabtalk'))";
    client.batch_execute(lock).await?;
    // `IF NOT EXISTS` would need the right to create one even if an administrator has done so.
    if value(client, "SELECT 1 FROM pg_namespace WHERE nspname = 'crabtalk'").await?.is_none() {
        client.batch_execute("CREATE SCHEMA crabtalk").await?;
    }
    for migration in MIGRATIONS.iter().skip(version(client).await?) {
        client.batch_execute(migration).await?;
    }
    let end = format!("UPDATE crabtalk.state SET version = {}; COMMIT", MIGRATIONS.len());
    Ok(client.batch_execute(&end).await?)
}

async fn version(client: &Client) -> Result<usize> {
    let exists = "SELECT 1 FROM pg_tables WHERE schemaname = 'crabtalk' AND tablename = 'state'";
    if value(client, exists).await?.is_none() {
        return Ok(0);
    }
    let text = value(client, "SELECT version FROM crabtalk.state").await?;
    let version: usize = text.unwrap_or_default().parse()?;
    ensure!(
        version <= MIGRATIONS.len(),
        "its schema is version {version}, which a newer CrabTalk wrote: upgrade, or name another database in [storage]"
    );
    Ok(version)
}

async fn value(client: &Client, sql: &str) -> Result<Option<String>> {
    Ok(client.simple_query(sql).await?.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0).map(String::from),
        _ => None,
    }))
}
