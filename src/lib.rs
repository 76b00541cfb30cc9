//! CrabTalk: an always-on AI agent, an LLM gateway and a local model runner.

mod chat;
