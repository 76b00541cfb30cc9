//! Talking to models: wire formats, remote providers, and inference in this process.

pub mod dialect;
pub mod local;
pub mod provider;
