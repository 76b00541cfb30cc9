//! The gateway's own settings, and checks on the routing tables.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::Config;

pub const DEFAULT_LISTEN: &str = "127.0.0.1:5635";

/// No wait is longer than this, which also keeps the arithmetic on clocks from overflowing.
const LONGEST_WAIT: u64 = 365 * 24 * 3600;

/// The `[gateway]` table. Times are in seconds.
#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub struct Gateway {
    /// Web origins that may call the gateway; `*` is any.
    pub cors_origins: Vec<String>,
    /// Names other than loopback's that a gateway without keys answers to.
    pub allowed_hosts: Vec<String>,
    pub max_body_bytes: usize,
    client_timeout: u64,
    stream_keep_alive: u64,
}

impl Default for Gateway {
    fn default() -> Self {
        Self {
            cors_origins: Vec::new(),
            allowed_hosts: Vec::new(),
            max_body_bytes: 32 << 20,
            client_timeout: 10,
            stream_keep_alive: 15,
        }
    }
}

impl Config {
    pub fn listen_address(&self) -> &str {
        self.listen.as_deref().unwrap_or(DEFAULT_LISTEN)
    }

    pub fn serves_openapi(&self) -> bool {
        self.openapi.unwrap_or(true)
    }

    pub fn shutdown_timeout(&self) -> Duration {
        seconds(self.shutdown_timeout.unwrap_or(30))
    }

    /// How long a running stream may go without a byte.
    pub fn stream_idle_timeout(&self) -> Duration {
        seconds(self.stream_idle_timeout.unwrap_or(300))
    }

    pub fn stream_keep_alive(&self) -> Duration {
        seconds(self.gateway.stream_keep_alive)
    }

    /// How long a client may pause in the middle of its request.
    pub fn client_timeout(&self) -> Duration {
        seconds(self.gateway.client_timeout)
    }
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count.min(LONGEST_WAIT))
}

pub(super) fn check(config: &mut Config) -> Result<()> {
    for (key, wait) in [
        ("stream_idle_timeout", config.stream_idle_timeout()),
        ("gateway.stream_keep_alive", config.stream_keep_alive()),
        ("gateway.client_timeout", config.client_timeout()),
    ] {
        ensure!(!wait.is_zero(), "{key} must be at least 1 second");
    }
    for origin in &mut config.gateway.cors_origins {
        ensure!(
            origin == "*" || origin.contains("://"),
            "gateway.cors_origins: {origin:?} is not an origin; write it as \"https://{origin}\""
        );
        origin.truncate(origin.trim_end_matches('/').len());
    }
    let file = config.origin.file.display();
    for (alias, target) in &config.aliases {
        let is_served = config.providers.values().any(|provider| provider.models.contains(target));
        if config.aliases.contains_key(target) && !is_served {
            config.warnings.push(format!(
                "{file}: aliases.{alias}: `{target}` is an alias too, and aliases take one hop; \
                 name the model itself"
            ));
        }
    }
    Ok(())
}
