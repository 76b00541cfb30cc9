//! `/v1/rerank` for the in-process model, in the shape that Cohere, Jina and vLLM share.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::chat::Fault;
use crate::config::Provider;
use crate::llm::dialect::{check_object_size, without_stalling};
use crate::llm::local::Runner;

const MAX_DOCUMENTS: usize = 2048;

#[derive(Deserialize)]
struct Request {
    query: String,
    documents: Vec<Document>,
    #[serde(alias = "top_k")]
    top_n: Option<usize>,
    return_documents: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a document must be a text, or an object with a `text`")]
enum Document {
    Bare(String),
    Wrapped { text: String },
}

pub async fn rerank(
    runner: &Runner,
    provider: &Provider,
    model: &str,
    body: &[u8],
) -> Result<Bytes, Fault> {
    let Request { query, documents, top_n, return_documents } =
        without_stalling(body.len(), || {
            check_object_size(body)?;
            serde_json::from_slice(body)
                .map_err(|error| Fault::invalid(format!("not a reranking request: {error}")))
        })?;
    if !(1..=MAX_DOCUMENTS).contains(&documents.len()) {
        let message = format!("`documents` must hold from 1 to {MAX_DOCUMENTS} texts");
        return Err(Fault::invalid(message));
    }
    let text = |(Document::Bare(text) | Document::Wrapped { text }): Document| text;
    let texts: Vec<_> = documents.into_iter().map(text).collect();
    let shown = if return_documents == Some(true) { texts.clone() } else { Vec::new() };
    let scored = runner.rerank(provider, model, query, texts).await?;
    let mut ranked: Vec<_> = scored.scores.into_iter().enumerate().collect();
    ranked.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    ranked.truncate(top_n.filter(|count| *count > 0).unwrap_or(usize::MAX));
    let result = |(index, score): (usize, f32)| match shown.get(index) {
        Some(text) => json!({"index": index, "relevance_score": score, "document": {"text": text}}),
        None => json!({"index": index, "relevance_score": score}),
    };
    let reply = json!({
        "model": model,
        "results": ranked.into_iter().map(result).collect::<Value>(),
        "usage": {"prompt_tokens": scored.tokens, "total_tokens": scored.tokens},
    });
    Ok(reply.to_string().into())
}
