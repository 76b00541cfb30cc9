//! OpenAI's text completions: a model continues a prompt, or fills the gap before a suffix.

mod decode_request;
mod encode_reply;
mod encode_request;

pub use decode_request::{decode_request, head};
pub use encode_reply::ReplyWriter;
pub use encode_request::encode_request;
