//! Local models: pulled from loopback, and run for real.

mod chat;
mod convert;
mod hub;
mod memory;
mod models;
mod pull;
mod tools;
