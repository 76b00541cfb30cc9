//! Local models: pulled from loopback, and run for real.

mod hub;
mod pull;
