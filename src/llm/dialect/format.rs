//! The formats that clients speak, each with its own framing and errors.

use bytes::Bytes;
use http::{HeaderValue, StatusCode};

use super::{Dialect, anthropic, gemini, json, ollama, openai};
use crate::chat::Fault;

/// A way for a client to ask a model for text. No provider need speak it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Chat,
    Messages,
    Responses,
    /// OpenAI's older format, in which a model continues a text.
    Completions,
    Gemini(Delivery),
    Ollama(OllamaRoute),
}

/// How a Gemini client wants its reply, which it says in the URL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    Whole,
    Events,
    /// One JSON array, sent as it grows.
    Array,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OllamaRoute {
    Chat,
    Generate,
}

/// A format that some providers speak too, so that its bytes can be forwarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Native {
    Chat,
    Messages,
    Responses,
    Completions,
    Gemini,
}

impl Format {
    /// The dialect of the providers that speak it.
    pub fn dialect(self) -> Option<Dialect> {
        self.native().map(|native| match native {
            Native::Chat | Native::Completions => Dialect::Chat,
            Native::Messages => Dialect::Messages,
            Native::Responses => Dialect::Responses,
            Native::Gemini => Dialect::Gemini,
        })
    }

    pub(super) fn native(self) -> Option<Native> {
        match self {
            Self::Chat => Some(Native::Chat),
            Self::Messages => Some(Native::Messages),
            Self::Responses => Some(Native::Responses),
            Self::Completions => Some(Native::Completions),
            Self::Gemini(Delivery::Whole | Delivery::Events) => Some(Native::Gemini),
            // Providers are always asked for events.
            Self::Gemini(Delivery::Array) | Self::Ollama(_) => None,
        }
    }

    /// The content type of a stream.
    pub fn stream_type(self) -> HeaderValue {
        match self {
            Self::Ollama(_) => const { HeaderValue::from_static("application/x-ndjson") },
            Self::Gemini(Delivery::Array) => const { HeaderValue::from_static("application/json") },
            _ => const { HeaderValue::from_static("text/event-stream") },
        }
    }

    /// The body of an error reply.
    pub fn error_body(self, status: StatusCode, fault: &Fault) -> Bytes {
        json::document(|root| match self {
            Self::Chat | Self::Responses | Self::Completions => openai::write_error(root, fault),
            Self::Messages => anthropic::write_error(root, fault),
            Self::Gemini(_) => gemini::write_error(root, status, fault),
            Self::Ollama(_) => ollama::write_error(root, fault),
        })
    }

    /// The reply to a count of tokens.
    pub fn token_count(self, tokens: u64) -> Bytes {
        let key = if matches!(self, Self::Gemini(_)) { "totalTokens" } else { "input_tokens" };
        json::document(|root| _ = root.put(key, tokens))
    }

    /// Bytes that keep a quiet stream open and that a client ignores.
    pub fn keep_alive(self) -> Bytes {
        Bytes::from_static(match self {
            Self::Chat | Self::Responses | Self::Completions => b": keep-alive\n\n",
            Self::Messages => b"event: ping\ndata: {\"type\":\"ping\"}\n\n",
            // Google's SDKs take a comment for the start of an error.
            Self::Gemini(_) => b"\n\n",
            Self::Ollama(_) => ollama::EMPTY_LINE,
        })
    }
}
