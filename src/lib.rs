//! CrabTalk: an always-on AI agent, an LLM gateway and a local model runner.
//!
//! The public modules are the ones that plugins are built on. `docs/architecture.md` describes the rest.

pub mod channel;
#[doc(hidden)]
pub mod cli;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod http;
pub mod paths;
pub mod protocol;
pub mod service;
pub mod web;

mod acp;
mod blocking;
mod catalogue;
mod chat;
mod config;
mod cron;
mod daemon;
mod deadline;
mod document;
mod event;
mod footprint;
mod frontmatter;
mod gateway;
mod hub;
mod llm;
mod mcp;
mod memory;
mod people;
mod repl;
mod router;
mod search;
mod session;
mod skills;
mod snapshot;
mod socket;
mod spawn;
mod store;
mod terminal;
mod text;
mod tools;
mod trace;
mod transcript;
mod tui;
mod turn;
mod wildcard;

use protocol::client::expect_reply as expect;
