//! The one connection to Redis, made when it is needed and again after it breaks.

use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, RedisError, RedisResult};

pub(super) const TIMEOUT: Duration = Duration::from_secs(3);

/// Everyone who needs the connection waits on the same attempt.
type Attempt = Shared<BoxFuture<'static, RedisResult<MultiplexedConnection>>>;

pub(super) struct Link {
    client: Client,
    /// The attempt in use, and how many came before it.
    current: Mutex<(u64, Option<Attempt>)>,
}

impl Link {
    pub fn new(url: &str) -> Result<Self> {
        crate::http::install_crypto();
        // The URL may hold a password, so it stays out of the error.
        let client = Client::open(url).map_err(|_| {
            anyhow!("storage.path is not a Redis URL: write it like redis://127.0.0.1:6379, or start it with postgres://")
        })?;
        Ok(Self { client, current: Mutex::default() })
    }

    /// Runs `exchange`, and once more if the connection turns out to have been closed. It must
    /// therefore be harmless to repeat.
    pub async fn run<T, F>(&self, exchange: impl Fn(MultiplexedConnection) -> F) -> Result<T>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let result = match self.try_once(&exchange).await {
            Err(error) if error.is_connection_dropped() && !error.is_timeout() => {
                self.try_once(&exchange).await
            }
            result => result,
        };
        result.map_err(|error| {
            anyhow!("cannot use Redis at {}: {error}", self.client.get_connection_info().addr())
        })
    }

    async fn try_once<T, F>(&self, exchange: &impl Fn(MultiplexedConnection) -> F) -> RedisResult<T>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let (number, attempt) = {
            let (number, attempt) = &mut *self.current.lock();
            (*number, attempt.get_or_insert_with(|| self.connect()).clone())
        };
        let connection = attempt.await.inspect_err(|_| self.discard(number))?;
        exchange(connection).await.inspect_err(|error| {
            if is_broken(error) {
                self.discard(number);
            }
        })
    }

    fn connect(&self) -> Attempt {
        let client = self.client.clone();
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(TIMEOUT));
        async move { client.get_multiplexed_async_connection_with_config(&config).await }
            .boxed()
            .shared()
    }

    fn discard(&self, number: u64) {
        let mut current = self.current.lock();
        if current.0 == number {
            *current = (number + 1, None);
        }
    }
}

/// `READONLY` is the answer of a primary that a failover has demoted.
fn is_broken(error: &RedisError) -> bool {
    error.is_io_error() || error.is_unrecoverable_error() || error.code() == Some("READONLY")
}
