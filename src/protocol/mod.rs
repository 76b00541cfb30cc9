//! The daemon's protocol: its messages, their framing, and a client.

pub mod client;
pub mod follower;
pub(crate) mod frame;
pub(crate) mod link;

use std::fmt;

/// The messages of `proto/crabtalk.proto`. Later releases add fields and kinds, so build one with
/// `..Default::default()` and match with a `_` arm.
pub mod wire {
    include!(concat!(env!("OUT_DIR"), "/crabtalk.protocol.rs"));
}

pub use wire::client_message::Msg as Request;
pub use wire::server_message::Msg as Response;
pub use wire::stream_event::Event;

/// A refusal is an error on both ends: the daemon downcasts to find its code, and so can a client.
impl wire::ErrorMsg {
    pub fn new(code: u32, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

impl fmt::Display for wire::ErrorMsg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for wire::ErrorMsg {}
