//! Translation between wire formats and the neutral model in [`crate::chat`]. It does no I/O.
//!
//! A folder per dialect holds up to four halves: `decode_request` and `encode_reply` face a client,
//! `encode_request` and `decode_reply` face a provider. [`Inbound::prepare`] joins them, or forwards
//! the bytes when both ends speak alike.

mod anthropic;
mod bedrock;
mod completions;
mod gemini;
mod ollama;
mod openai;
mod responses;

mod assembler;
mod body;
mod conversation;
mod decoder;
mod density;
mod effort;
mod embedding;
mod encoder;
mod error;
mod estimate;
mod fit;
mod format;
mod forward;
mod forward_history;
mod forward_settings;
mod head;
mod hidden_input;
mod history;
mod images;
mod inbound;
mod json;
mod media;
mod names;
mod origin;
mod outbound;
mod outline;
mod pairing;
mod reader;
mod relay;
mod rules;
pub mod scan;
mod schema;
mod sent;
pub mod sse;
mod stops;
mod stored_id;
mod tap;
mod target;
#[cfg(test)]
mod tests;

pub use anthropic::required_beta;
pub use body::{JsonBody, check_object_size};
pub use decoder::Decoder;
pub use embedding::{EmbeddingFormat, EmbeddingRequest};
pub use encoder::{Encoder, Milestone};
pub use error::{decode_error, status};
pub use estimate::{decode_count, estimate_billed_tokens, estimate_body_tokens, estimate_tokens};
pub use format::{Delivery, Format, OllamaRoute};
#[cfg(feature = "prompts")]
pub use history::{History, flagged_text, joined_text};
pub use images::ImageFitter;
#[cfg(feature = "local")]
pub use images::decode as decode_image;
pub use inbound::{Inbound, LARGE_BODY, Prepared, without_stalling};
pub use openai::sniff_usage;
pub use relay::Relay;
pub use responses::{Response, Stored, is_our_item};
pub use rules::rules_for;
#[cfg(feature = "local")]
pub use stops::Stops;
#[cfg(feature = "prompts")]
pub use stops::partial_start;
pub use stored_id::StoredId;
pub use target::{Dialect, Target};
