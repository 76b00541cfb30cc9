//! Bytes that expire, for the reply cache and stored responses.

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;

use super::Millis;

/// A SHA-256 hash.
pub type Digest = [u8; 32];

/// Each has a capacity of its own, so that one never pushes out the other. The stores keep its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    Cache = 0,
    Responses = 1,
}

#[async_trait]
pub trait Blobs: Send + Sync {
    async fn blob(&self, pool: Pool, key: Digest, now: Millis) -> Result<Option<Bytes>>;

    /// Stores a blob, then evicts the oldest of its pool until they fit in `capacity` bytes.
    async fn put_blob(&self, blob: Blob, now: Millis, capacity: u64) -> Result<()>;

    async fn clear_blobs(&self, pool: Pool) -> Result<()>;
}

pub struct Blob {
    pub pool: Pool,
    /// Unique across pools.
    pub key: Digest,
    pub body: Bytes,
    pub expires: Millis,
}
