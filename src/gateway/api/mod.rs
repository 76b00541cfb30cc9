//! The model API, which apps call with a key.

pub mod calls;
pub mod gemini;
pub mod health;
pub mod models;
pub mod ollama;
mod recognize;

pub use recognize::recognize;
pub mod responses;
