//! Sizes a model's context, and its share on the GPU, to the memory at hand.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::config::local::KvCache;

const MB: u64 = 1 << 20;
/// The window that an agent needs for useful work, taken whenever it fits at all.
const USEFUL_WINDOW: u32 = 8192;
/// Past this, a window is slow and large enough that it should be asked for.
const MAX_DEFAULT_WINDOW: u32 = 32_768;
const MIN_WINDOW: u32 = 512;
/// An embedding model reads its input in one step, whose memory grows with the square.
const MAX_EMBEDDING_WINDOW: u32 = 2048;
/// The most prompt tokens in one step. A step cannot be cancelled and holds up running answers, so
/// it is as small as it can be without losing speed.
const CPU_STEP: usize = 256;
const GPU_STEP: usize = 512;

/// What a trial of a model file has measured.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Profile {
    pub weight_bytes: u64,
    /// With the output layer.
    pub layers: u32,
    /// In a cache of 16-bit numbers.
    pub bytes_per_token: u64,
    /// The state that a recurrent model keeps for each sequence, whatever its length.
    pub bytes_per_sequence: u64,
    pub trained_context: u32,
    pub embeds: bool,
}

/// What the configuration asks of a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub n_ctx: Option<u32>,
    pub n_threads: Option<u32>,
    pub n_gpu_layers: Option<u32>,
    pub parallel: u32,
    pub kv_cache: KvCache,
    pub disk_cache: u64,
    pub drafts: bool,
}

/// Bytes of each kind of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    pub host: u64,
    pub video: u64,
    /// Whether the video memory is part of the host's, as on a Mac.
    pub is_shared: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ContextPlan {
    /// The most tokens of one request, prompt and answer together.
    pub window: u32,
    /// The most tokens that the KV cache holds for all requests, running and finished.
    pub cells: u32,
    pub parallel: u32,
    /// The sequences that the KV cache tells apart.
    pub slots: u32,
    /// `None` is as many as there are free cores when the model loads.
    pub threads: Option<u32>,
    pub layers: u32,
    pub gpu_layers: u32,
    pub kv_cache: KvCache,
    pub drafts: bool,
    /// An estimate of all the memory that this takes.
    pub bytes: u64,
    pub takes: Memory,
}

impl ContextPlan {
    pub fn new(profile: &Profile, options: Options, budget: Memory) -> Result<Self> {
        let Options { parallel, kv_cache, drafts, .. } = options;
        let recurrent = profile.bytes_per_sequence > MB;
        let slots = if recurrent { parallel } else { parallel + 8 };
        let scratch = 64 * MB + profile.weight_bytes / 10;
        let fixed = profile.weight_bytes + scratch + profile.bytes_per_sequence * u64::from(slots);
        // 32 numbers take this many bytes.
        let block = match kv_cache {
            _ if profile.embeds => 64,
            KvCache::F16 => 64,
            KvCache::Q8_0 => 34,
            KvCache::Q4_0 => 18,
        };
        let per_token = profile.bytes_per_token * block / 64;
        let tokens_in = |bytes: u64| {
            let tokens = bytes.saturating_sub(fixed) / per_token.max(1);
            u32::try_from(tokens).unwrap_or(u32::MAX) / 256 * 256
        };

        let video = if options.n_gpu_layers == Some(0) { 0 } else { budget.video };
        let affordable =
            tokens_in(budget.host.saturating_add(if budget.is_shared { 0 } else { video }));
        // Half of what is spare stays free for other models. No layer leaves the GPU for comfort.
        let comfortable = if video > 0 { tokens_in(video).min(affordable) } else { affordable };
        let comfortable = comfortable / 512 * 256;
        let window = match options.n_ctx {
            asked if profile.embeds => {
                asked.unwrap_or(MAX_EMBEDDING_WINDOW).min(affordable.max(MIN_WINDOW))
            }
            Some(asked) => asked,
            None => {
                comfortable.clamp(USEFUL_WINDOW, MAX_DEFAULT_WINDOW).min(affordable.max(MIN_WINDOW))
            }
        };
        let window = window.min(profile.trained_context);
        // Room beyond one window keeps a long conversation cached while another one runs.
        let beyond = if profile.embeds { 0 } else { window.min(USEFUL_WINDOW) };
        let cells = comfortable.clamp(window, window.saturating_add(beyond));
        let bytes = fixed + per_token * u64::from(cells);

        let layers = profile.layers.max(1);
        let per_layer = bytes.div_ceil(layers.into());
        let fitting = u32::try_from(video / per_layer).unwrap_or(u32::MAX);
        let gpu_layers = options.n_gpu_layers.filter(|_| video > 0).unwrap_or(fitting).min(layers);
        let on_gpu = bytes.min(per_layer * u64::from(gpu_layers));
        let host = if budget.is_shared { bytes } else { bytes - on_gpu };
        ensure!(
            host <= budget.host,
            "with a context of {window} tokens it needs {} MB of memory, and local models may use \
             {} MB; choose a smaller model or n_ctx, or raise memory_mb under [local]",
            host / MB,
            budget.host / MB
        );
        let (takes, threads) = (Memory { host, video: on_gpu, ..budget }, options.n_threads);
        Ok(Self {
            window,
            cells,
            parallel,
            slots,
            threads,
            layers,
            gpu_layers,
            kv_cache,
            drafts,
            bytes,
            takes,
        })
    }

    pub fn step(&self) -> usize {
        if self.gpu_layers > 0 { GPU_STEP } else { CPU_STEP }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For Qwen3-4B.
    fn plan_in(options: Options, host_mb: u64, video_mb: u64) -> Result<ContextPlan> {
        let profile = Profile {
            weight_bytes: 2400 * MB,
            layers: 37,
            bytes_per_token: 147_456,
            bytes_per_sequence: 0,
            trained_context: 40_960,
            embeds: false,
        };
        let budget = Memory { host: host_mb * MB, video: video_mb * MB, is_shared: false };
        ContextPlan::new(&profile, Options { parallel: 4, ..options }, budget)
    }

    fn plan(n_ctx: Option<u32>, budget_mb: u64) -> Result<ContextPlan> {
        plan_in(Options { n_ctx, ..Options::default() }, budget_mb, 0)
    }

    #[test]
    fn the_window_follows_the_memory_at_hand_up_to_what_the_model_was_trained_for() {
        let windows = [3200, 4500, 8000, 64_000].map(|budget| plan(None, budget).unwrap().window);
        assert_eq!(windows, [3328, 8192, 18_688, 32_768]);
        assert_eq!(plan(Some(1_000_000), 64_000).unwrap().window, 40_960);
        let quantised = Options { kv_cache: KvCache::Q8_0, ..Options::default() };
        assert_eq!(plan_in(quantised, 8000, 0).unwrap().window, 32_768);
    }

    #[test]
    fn on_a_gpu_the_window_shrinks_to_what_is_useful_before_any_layer_leaves() {
        let fit = |video| plan_in(Options::default(), 64_000, video).unwrap();
        let fits = [24_000, 7000, 4000, 2000, 50].map(fit);
        let expected = [(32_768, 37), (15_104, 37), (8192, 37), (8192, 19), (8192, 0)];
        assert_eq!(fits.map(|plan| (plan.window, plan.gpu_layers)), expected);
        assert_eq!(plan_in(Options::default(), 500, 24_000).unwrap().takes.host, 0);
    }

    #[test]
    fn a_model_or_window_that_does_not_fit_is_refused_with_both_sizes() {
        let error = plan(None, 2000).unwrap_err().to_string();
        assert!(error.contains("2776 MB") && error.contains("2000 MB"), "{error}");
        assert!(plan(Some(32_768), 4500).is_err());
    }
}
