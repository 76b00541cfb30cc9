//! Google's `generateContent`, which only providers speak.

mod decode_reply;
mod encode_request;

pub use decode_reply::ReplyReader;
pub use encode_request::{encode_count, encode_request};
