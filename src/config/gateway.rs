//! The gateway's own settings.

use std::time::Duration;

use serde::Deserialize;

pub const DEFAULT_LISTEN: &str = "127.0.0.1:5635";

/// No wait is longer than this, which also keeps the arithmetic on clocks from overflowing.
const LONGEST_WAIT: u64 = 365 * 24 * 3600;

/// The `[gateway]` table. Times are in seconds.
#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub struct Gateway {
    /// Web origins that may call the gateway; `*` stands for any text.
    pub cors_origins: Vec<String>,
    /// Names other than loopback's that a gateway without keys answers to.
    pub allowed_hosts: Vec<String>,
    pub max_body_bytes: usize,
    /// For the bodies of all requests that no provider has begun to answer.
    pub max_buffered_bytes: usize,
    pub max_connections: usize,
    pub(super) client_timeout: u64,
    pub(super) stream_keep_alive: u64,
}

impl Default for Gateway {
    fn default() -> Self {
        Self {
            cors_origins: Vec::new(),
            allowed_hosts: Vec::new(),
            max_body_bytes: 32 << 20,
            max_buffered_bytes: 256 << 20,
            max_connections: 16_384,
            client_timeout: 10,
            stream_keep_alive: 15,
        }
    }
}

pub(super) fn seconds(count: u64) -> Duration {
    Duration::from_secs(count.min(LONGEST_WAIT))
}
