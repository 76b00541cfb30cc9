//! The reply cache. A store that fails is a miss, never an error.

use std::time::Duration;

use bytes::Bytes;
use ring::digest::{Context, SHA256};

use super::{Caller, Ledger};
use crate::store::{Blob, Digest, Millis, Pool};

#[derive(Clone, Copy, Debug)]
pub struct CacheKey(Digest);

impl Ledger {
    /// `None` while the cache is off.
    pub fn cache_key(&self, caller: &Caller, route: &str, body: &[u8]) -> Option<CacheKey> {
        self.catalog.load().settings.extensions.cache?;
        let mut hash = Context::new(&SHA256);
        for part in [&caller.identity, route.as_bytes(), b"\0", body] {
            hash.update(part);
        }
        hash.finish().as_ref().try_into().ok().map(CacheKey)
    }

    pub async fn cache_get(&self, key: &CacheKey) -> Option<Bytes> {
        let found = self.store.blob(Pool::Cache, key.0, Millis::now()).await;
        found.inspect_err(|error| tracing::debug!("the cache was not read: {error:#}")).ok()?
    }

    pub async fn cache_put(&self, key: CacheKey, body: Bytes) {
        let Some(cache) = self.catalog.load().settings.extensions.cache else { return };
        let (now, capacity) = (Millis::now(), cache.max_megabytes.saturating_mul(1 << 20));
        // One reply must not push out most of the others.
        if body.len() as u64 > capacity / 4 {
            return;
        }
        let entry = Blob {
            pool: Pool::Cache,
            key: key.0,
            body,
            expires: now.plus(Duration::from_secs(cache.ttl)),
        };
        if let Err(error) = self.store.put_blob(entry, now, capacity).await {
            tracing::debug!("the cache was not written: {error:#}");
        }
    }

    pub async fn cache_clear(&self) -> anyhow::Result<()> {
        self.store.clear_blobs(Pool::Cache).await
    }
}
