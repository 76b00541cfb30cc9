//! Connections to PostgreSQL, and statements sent down one together to save round trips.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use deadpool_postgres::{Manager, Object, Pool, PoolError};
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use tokio_postgres::types::ToSql;
use tokio_postgres::{NoTls, Row};

use super::address::Address;
use super::schema;

pub(super) const TIMEOUT: Duration = Duration::from_secs(5);
/// For a query that reads a whole table.
pub(super) const LONG_TIMEOUT: Duration = Duration::from_secs(120);

/// A gateway that freezes, or loses its network, must not keep its locks.
const LIMIT_LOCKS: &str = "SELECT set_config('idle_in_transaction_session_timeout', '4s', true),
    set_config('lock_timeout', '5s', true)";

/// A statement with its parameters.
pub(super) struct Step {
    sql: &'static str,
    parameters: Vec<Box<dyn ToSql + Send + Sync>>,
}

impl Step {
    pub fn new(sql: &'static str) -> Self {
        Self { sql, parameters: Vec::new() }
    }

    pub fn with(mut self, parameter: impl ToSql + Send + Sync + 'static) -> Self {
        self.parameters.push(Box::new(parameter));
        self
    }

    /// Adds an array.
    pub fn with_all<T: ToSql + Send + Sync + 'static>(self, all: impl Iterator<Item = T>) -> Self {
        self.with(all.collect::<Vec<_>>())
    }

    fn parameters(&self) -> Vec<&(dyn ToSql + Sync)> {
        self.parameters.iter().map(|it| &**it as &(dyn ToSql + Sync)).collect()
    }
}

/// A pool. It connects when it is first used.
#[derive(Clone)]
pub(super) struct Link {
    pool: Pool,
    hosts: Arc<str>,
}

impl Link {
    pub fn new(address: &Address, connections: usize) -> Result<Self> {
        let manager = match &address.tls {
            Some(tls) => Manager::new(address.config.clone(), tls.connector()?),
            None => Manager::new(address.config.clone(), NoTls),
        };
        let pool = Pool::builder(manager).max_size(connections).build()?;
        Ok(Self { pool, hosts: address.hosts.as_str().into() })
    }

    /// A connection on which each exchange, and getting it, may take `timeout`.
    pub async fn session(&self, timeout: Duration) -> Result<Session> {
        let get = async {
            self.pool.get().await.map_err(|error| match error {
                PoolError::Backend(error) => error.into(),
                other => anyhow::Error::new(other),
            })
        };
        let client = within(timeout, &self.hosts, get).await?;
        let is_new = Object::metrics(&client).recycled.is_none();
        let hosts = self.hosts.clone();
        let mut session = Session { client: Some(client), hosts, timeout, is_idle: !is_new };
        if is_new {
            within(timeout, &self.hosts, schema::prepare(session.client()?)).await?;
            session.is_idle = true;
        }
        Ok(session)
    }

    pub async fn query(&self, timeout: Duration, step: Step) -> Result<Vec<Row>> {
        let mut session = self.session(timeout).await?;
        let rows = session.query(step).await?;
        session.is_idle = true;
        Ok(rows)
    }

    /// Hands over each row as it comes, for a result that may be too large to keep.
    pub async fn scan(&self, step: Step, mut each: impl FnMut(Row) -> Result<()>) -> Result<()> {
        let mut session = self.session(LONG_TIMEOUT).await?;
        session.is_idle = false;
        let client = session.client()?;
        let start = async {
            let statement = client.prepare_cached(step.sql).await?;
            Ok(client.query_raw(&statement, step.parameters()).await?)
        };
        let mut rows = pin!(within(LONG_TIMEOUT, &self.hosts, start).await?);
        while let Some(row) =
            within(LONG_TIMEOUT, &self.hosts, async { Ok(rows.try_next().await?) }).await?
        {
            each(row)?;
        }
        session.is_idle = true;
        Ok(())
    }
}

pub(super) struct Session {
    client: Option<Object>,
    hosts: Arc<str>,
    timeout: Duration,
    /// Nothing is under way. Any other connection is closed on drop, which rolls it back.
    is_idle: bool,
}

impl Session {
    /// Starts a transaction with these steps, and returns the rows of each.
    pub async fn begin<const N: usize>(&mut self, steps: [Step; N]) -> Result<[Vec<Row>; N]> {
        let opening = ["BEGIN ISOLATION LEVEL READ COMMITTED", LIMIT_LOCKS].map(Step::new);
        let all: Vec<_> = opening.into_iter().chain(steps).collect();
        let mut results = self.send(&all).await?.into_iter().skip(all.len() - N);
        Ok(std::array::from_fn(|_| results.next().unwrap_or_default()))
    }

    pub async fn query(&mut self, step: Step) -> Result<Vec<Row>> {
        Ok(self.send(&[step]).await?.pop().unwrap_or_default())
    }

    pub async fn commit(mut self, mut steps: Vec<Step>) -> Result<()> {
        steps.push(Step::new("COMMIT"));
        self.send(&steps).await?;
        self.is_idle = true;
        Ok(())
    }

    async fn send(&mut self, steps: &[Step]) -> Result<Vec<Vec<Row>>> {
        self.is_idle = false;
        let client = self.client()?;
        let exchange = async {
            // All are prepared first, so that they then leave in order without waiting for a reply.
            let mut prepared = Vec::with_capacity(steps.len());
            for step in steps {
                prepared.push((client.prepare_cached(step.sql).await?, step.parameters()));
            }
            let mut queries = Vec::with_capacity(steps.len());
            for (statement, parameters) in &prepared {
                queries.push(client.query(statement, parameters));
            }
            Ok(try_join_all(queries).await?)
        };
        within(self.timeout, &self.hosts, exchange).await
    }

    fn client(&self) -> Result<&Object> {
        self.client.as_ref().context("the connection is closed")
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if !self.is_idle {
            drop(self.client.take().map(Object::take));
        }
    }
}

async fn within<T>(
    timeout: Duration,
    hosts: &str,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let cause = match tokio::time::timeout(timeout, work).await {
        Ok(Ok(done)) => return Ok(done),
        Ok(Err(error)) => describe(&error),
        Err(_) => "it is not answering".into(),
    };
    Err(anyhow!("cannot use PostgreSQL at {hosts}: {cause}"))
}

fn describe(error: &anyhow::Error) -> String {
    // The details of a server's error may quote a row.
    if let Some(refusal) = error.downcast_ref().and_then(tokio_postgres::Error::as_db_error) {
        return refusal.message().into();
    }
    let cause = error.root_cause().to_string();
    if cause.contains("does not support TLS") {
        format!("{cause}; on a network that you trust, add `sslmode=disable` to the URL")
    } else if cause.contains("UnknownIssuer") {
        format!("{cause}; name the issuer's certificate in the URL, as `sslrootcert=FILE`")
    } else {
        cause
    }
}
