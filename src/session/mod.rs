//! Conversations at work. Each is an actor that takes typed commands and emits [`Event`]s.
//!
//! Clients, jobs and delegation all go through [`Sessions`]. Nothing here knows a wire format.
//!
//! [`Event`]: crate::event::Event

mod actor;
mod as_model;
mod audience;
mod backlog;
mod budget;
mod command;
mod delegation;
mod error;
mod loaded;
mod questions;
mod queue;
mod reach;
mod registry;
mod replay;
mod routed;
mod runner;
mod spans;
mod store;
mod tasks;
mod trust;
mod unattended;
mod undo;

pub use as_model::AsModel;
pub use audience::{Broadcast, Subscription};
pub use command::{Follow, Submission, Submitted};
pub use delegation::tool as delegate_tool;
pub use error::Error;
pub use loaded::Status;
pub use registry::Sessions;
pub use runner::Runner;
pub use store::Target;
pub use tasks::Task;
pub use undo::Rewind;
