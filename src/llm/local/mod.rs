//! Local models: fetching them into the home folder, and running them in this process.

#[cfg(feature = "local")]
mod convert;
#[cfg(feature = "local")]
mod engine;
mod header;
mod library;
mod loaded;
mod name;
mod ollama_manifest;
#[cfg(feature = "local")]
mod pool;
#[cfg(feature = "prompts")]
pub(crate) mod prompt;
mod pull;
#[cfg_attr(not(feature = "local"), path = "runner_without_engine.rs")]
mod runner;
mod variants;

#[cfg(feature = "local")]
pub use engine::{check_cpu, probe};
pub use library::{
    Abilities, Details, Modelfile, Origin, Pulled, Unfinished, find, list, remove, unfinished,
};
pub use loaded::{Loaded, all_loaded};
pub use name::is_model_name;
pub use pull::{Found, Progress, Sources, Stage, pull, search};
pub use runner::Runner;

/// The model that set-up recommends.
pub const DEFAULT_MODEL: &str = "Qwen/Qwen3-4B-GGUF:Q4_K_M";
/// For a small machine, or when the default cannot be had.
pub const SMALL_MODEL: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";
/// The one that set-up offers for recalling memories by meaning.
pub const EMBEDDING_MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";

#[cfg(not(feature = "local"))]
const NO_ENGINE: &str = "this crabtalk was built without the `local` feature and cannot run models";

#[derive(Clone, Debug, PartialEq)]
pub struct Embeddings {
    /// One for each input, in order, each of length 1.
    pub vectors: Vec<Vec<f32>>,
    pub tokens: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Scores {
    /// One for each document, in order, from 0 to 1.
    pub scores: Vec<f32>,
    pub tokens: u64,
}
