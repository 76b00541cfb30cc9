//! The llm module.

pub mod local;
