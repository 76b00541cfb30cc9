//! OpenAI's Responses. Translation is stateless: every request carries its whole history.

mod decode_reply;
mod decode_request;
mod encode_reply;
mod encode_request;
mod stored;
mod toolset;

pub use decode_reply::{ReplyReader, response_id};
pub use decode_request::decode_request;
pub use encode_reply::{ReplyWriter, write_failure};
pub use encode_request::encode_request;
pub use stored::{Response, Stored};
pub use toolset::Toolset;

use super::names;

const OURS: &str = "_crab";
/// A message is replayed with its phase, which a text block keeps as its signature, after this.
const PHASE: &str = "phase:";

fn mint_item(kind: &str) -> String {
    names::mint(&format!("{kind}{OURS}"))
}

pub fn is_our_item(id: &str) -> bool {
    id.contains(OURS)
}

/// A reasoning item is replayed with its id, so its signature holds both.
fn pack_reasoning(id: &str, encrypted_content: &str) -> String {
    format!("{id}:{encrypted_content}")
}

/// With an id alone, the provider would look up reasoning that may be another key's.
pub fn unpack_reasoning(signature: &str) -> Option<(&str, &str)> {
    signature.split_once(':').filter(|(id, content)| id.starts_with("rs_") && !content.is_empty())
}
