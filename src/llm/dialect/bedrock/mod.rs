//! Amazon Bedrock's Converse, which only providers speak.

mod decode_reply;
mod encode_request;
mod event_stream;

pub use decode_reply::ReplyReader;
pub use encode_request::{encode_count, encode_request};
pub use event_stream::Framer;
