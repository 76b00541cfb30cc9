//! The `[local]` table: how much of the machine local models may take.

use std::time::Duration;

use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Local {
    /// For all loaded models together.
    pub memory_mb: Option<u64>,
    /// Seconds.
    idle_timeout: Option<u32>,
    parallel: Option<u32>,
    /// These three hold for every model whose provider does not set its own.
    pub n_ctx: Option<u32>,
    pub n_threads: Option<u32>,
    pub n_gpu_layers: Option<u32>,
    pub kv_cache: KvCache,
    disk_cache_mb: Option<u64>,
    draft: Option<bool>,
}

/// How the keys and values of a context are stored.
#[derive(Clone, Copy, Debug, Default, Deserialize, Hash, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum KvCache {
    #[default]
    F16,
    Q8_0,
    Q4_0,
}

#[cfg_attr(not(feature = "local"), allow(dead_code))]
impl Local {
    /// How long an unused model stays loaded; `None` is until its memory is needed.
    pub fn idle_timeout(&self) -> Option<Duration> {
        let seconds = self.idle_timeout.unwrap_or(600);
        (seconds > 0).then_some(Duration::from_secs(seconds.into()))
    }

    /// The bytes of saved contexts that the disk may hold, for all models together.
    pub fn disk_cache(&self) -> u64 {
        self.disk_cache_mb.unwrap_or(8192).saturating_mul(1 << 20)
    }

    /// Whether text that repeats the context is guessed ahead.
    pub fn drafts(&self) -> bool {
        self.draft.unwrap_or(true)
    }

    /// How many requests one model answers at once.
    pub fn parallel(&self) -> u32 {
        self.parallel.unwrap_or(8).clamp(1, 64)
    }
}
