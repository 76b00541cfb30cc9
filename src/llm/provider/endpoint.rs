//! What a provider can be asked for.

use crate::llm::dialect::Dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Chat {
        dialect: Dialect,
        stream: bool,
    },
    CountTokens,
    Completions,
    Embeddings,
    /// In Google's format, not OpenAI's.
    GoogleEmbeddings,
    Rerank,
    Images,
    Speech,
    Transcriptions,
    Models,
}
