//! `[web]`: the search engines, and the addresses that a fetch may reach.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Web {
    pub engines: Vec<Engine>,
    /// The address of a SearXNG instance to ask as well.
    pub searxng: Option<String>,
    /// Replaces an engine's address.
    pub endpoints: BTreeMap<Engine, String>,
    pub timeout_secs: u64,
    pub max_results: usize,
    pub cache_ttl_secs: u64,
    pub cache_capacity: usize,
    /// How the search service writes its results.
    pub output_format: Format,
    pub fetch_timeout_secs: u64,
    pub fetch_max_bytes: usize,
    /// Lets a fetch reach every loopback, private and link-local address.
    pub allow_private: bool,
    /// Hosts that a fetch may reach although their address is not public.
    pub allow_hosts: Vec<String>,
}

impl Default for Web {
    fn default() -> Self {
        use Engine::*;
        Self {
            engines: vec![Bing, Brave, DuckDuckGo, Mojeek, Wikipedia],
            searxng: None,
            endpoints: BTreeMap::new(),
            timeout_secs: 10,
            max_results: 20,
            cache_ttl_secs: 300,
            cache_capacity: 256,
            output_format: Format::Json,
            fetch_timeout_secs: 20,
            fetch_max_bytes: 5 << 20,
            allow_private: false,
            allow_hosts: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Bing,
    Brave,
    DuckDuckGo,
    Mojeek,
    Wikipedia,
    Searxng,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Json,
    Text,
    Compact,
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
