//! The calls that an HTTP client can make, what comes with one, and what it gets back.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use http::HeaderMap;
use tokio_util::sync::CancellationToken;

use super::context::CallContext;
use super::ledger::{Caller, RequestId};
use crate::chat::Fault;
use crate::llm::dialect::{Delivery, EmbeddingFormat, Format, OllamaRoute};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Chat(Format),
    CountTokens(Format),
    Embeddings,
    /// Embeddings in a format other than OpenAI's.
    Vectors(EmbeddingFormat),
    Rerank,
    Images,
    Speech,
    Transcriptions,
}

impl Route {
    pub const ALL: [Self; 19] = [
        Self::Chat(Format::Chat),
        Self::Chat(Format::Messages),
        Self::Chat(Format::Responses),
        Self::Chat(Format::Completions),
        Self::CountTokens(Format::Messages),
        Self::Embeddings,
        Self::Rerank,
        Self::Images,
        Self::Speech,
        Self::Transcriptions,
        Self::Chat(Format::Ollama(OllamaRoute::Chat)),
        Self::Chat(Format::Ollama(OllamaRoute::Generate)),
        Self::Vectors(EmbeddingFormat::Ollama),
        Self::Vectors(EmbeddingFormat::OllamaSingle),
        Self::Chat(Format::Gemini(Delivery::Whole)),
        Self::Chat(Format::Gemini(Delivery::Events)),
        Self::CountTokens(Format::Gemini(Delivery::Whole)),
        Self::Vectors(EmbeddingFormat::Gemini),
        Self::Vectors(EmbeddingFormat::GeminiBatch),
    ];

    pub fn is_ollamas(self) -> bool {
        use EmbeddingFormat::{Ollama, OllamaSingle};
        matches!(self, Self::Chat(Format::Ollama(_)) | Self::Vectors(Ollama | OllamaSingle))
    }

    /// The name under which the ledger files its calls.
    pub fn path(self) -> &'static str {
        match self {
            Self::Chat(Format::Chat) => "/v1/chat/completions",
            Self::Chat(Format::Messages) => "/v1/messages",
            Self::Chat(Format::Responses) => "/v1/responses",
            Self::Chat(Format::Completions) => "/v1/completions",
            Self::Chat(Format::Ollama(OllamaRoute::Chat)) => "/api/chat",
            Self::Chat(Format::Ollama(OllamaRoute::Generate)) => "/api/generate",
            Self::Chat(Format::Gemini(Delivery::Whole)) => "/v1beta/models/{model}:generateContent",
            Self::Chat(Format::Gemini(_)) => "/v1beta/models/{model}:streamGenerateContent",
            Self::CountTokens(Format::Gemini(_)) => "/v1beta/models/{model}:countTokens",
            Self::CountTokens(_) => "/v1/messages/count_tokens",
            Self::Vectors(EmbeddingFormat::Ollama) => "/api/embed",
            Self::Vectors(EmbeddingFormat::OllamaSingle) => "/api/embeddings",
            Self::Vectors(EmbeddingFormat::Gemini) => "/v1beta/models/{model}:embedContent",
            Self::Vectors(EmbeddingFormat::GeminiBatch) => {
                "/v1beta/models/{model}:batchEmbedContents"
            }
            Self::Rerank => "/v1/rerank",
            Self::Embeddings => "/v1/embeddings",
            Self::Images => "/v1/images/generations",
            Self::Speech => "/v1/audio/speech",
            Self::Transcriptions => "/v1/audio/transcriptions",
        }
    }
}

/// An authenticated request, apart from its body.
pub struct ClientCall<'a> {
    pub id: RequestId,
    pub caller: &'a Arc<Caller>,
    pub context: &'a CallContext,
    pub route: Route,
    pub headers: &'a HeaderMap,
    /// Ends a chat's stream with an error event, when the process cannot wait for it any longer.
    pub closing: &'a CancellationToken,
}

/// A successful reply.
pub struct ClientReply {
    pub headers: HeaderMap,
    pub payload: Payload,
}

pub enum Payload {
    Whole(Bytes),
    /// Dropping it cancels the call. An `Err` means that only a broken connection can tell the client.
    Stream(BoxStream<'static, Result<Bytes, Fault>>),
}
