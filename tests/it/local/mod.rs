//! Local models: pulled from loopback, and run for real.

#[cfg(target_os = "linux")]
mod bare;
mod chat;
mod completions;
mod contexts;
mod convert;
mod elsewhere;
mod hub;
mod memory;
mod models;
mod ollama;
mod pictures;
mod pull;
mod recall;
mod tools;
