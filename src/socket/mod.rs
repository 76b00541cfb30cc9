//! The daemon's protocol as a front end: frames become commands, and events become frames.

mod agents;
mod answers;
mod connection;
mod conversations;
mod daemon;
mod events;
mod listen;
mod memories;
mod open;
mod packages;
mod peer;
mod people;
mod plugins;
mod providers;
mod refusal;
mod requests;
mod resources;
mod schedules;
mod sessions;
mod turns;
mod undo;
mod voice;

pub use conversations::history_entry;
pub use daemon::Daemon;
pub use listen::Listeners;
