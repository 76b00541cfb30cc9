//! Ollama's own API, which only clients speak: Ollama as a provider is reached in OpenAI's format.

mod context;
mod decode_request;
mod encode_reply;
mod options;

pub use decode_request::{decode_request, head};
pub use encode_reply::ReplyWriter;
pub use options::{KeepAlive, Options};

use super::json::Object;
use crate::chat::{Fault, FaultKind};

/// Adds nothing to a reply, on either route. Clients fail on a line that is not JSON.
pub const EMPTY_LINE: &[u8] = b"{\"model\":\"\",\"created_at\":\"1970-01-01T00:00:00Z\",\
    \"message\":{\"role\":\"assistant\",\"content\":\"\"},\"response\":\"\",\"done\":false}\n";

pub fn write_error(root: &mut Object, fault: &Fault) {
    match fault.kind {
        // Clients match these words.
        FaultKind::UnknownModel => root.put("error", format!("model not found: {fault}")),
        _ => root.put("error", &fault.message),
    };
}
