//! What an agent can do, and the one door that every call goes through.
//!
//! A [`Tool`] describes a call and runs it. Scope, policy, approval, the time limit and the output
//! cap belong to the [`Dispatcher`], so no tool can forget one of them.

mod approval;
mod bash;
mod context;
mod dispatcher;
mod files;
mod host;
pub mod mcp;
pub mod memory;
mod output;
mod policy;
pub mod sandbox;
mod scratch;
pub mod skill;
mod tool;
mod web;

pub use context::{Context, Grants};
pub use dispatcher::Dispatcher;
pub use host::{HostRequest, ScheduleAction, ScheduleRequest, Task};
pub use output::Output;
pub use tool::{Action, Call, Effect, Job, Tool, define};
