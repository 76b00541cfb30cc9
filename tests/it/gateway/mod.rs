//! `crabtalk serve`, driven over sockets against scripted providers.

mod commands;
mod completions;
mod connections;
mod deployments;
mod endpoints;
mod failures;
mod gemini;
mod input;
mod learning;
mod lifecycle;
pub mod ollama;
mod origins;
mod routing;
pub mod server;
mod streams;
pub mod upstream;
