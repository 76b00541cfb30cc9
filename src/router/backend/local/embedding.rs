//! `/v1/embeddings` for the in-process model.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::chat::Fault;
use crate::config::Provider;
use crate::llm::dialect::without_stalling;
use crate::llm::local::Runner;

const MAX_INPUTS: usize = 2048;

#[derive(Deserialize)]
struct Request<'a> {
    #[serde(borrow)]
    input: &'a RawValue,
    encoding_format: Option<Encoding>,
    dimensions: Option<usize>,
    /// Ollama's words for cutting a text that is too long, and for the window.
    truncate: Option<bool>,
    num_ctx: Option<u32>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    Float,
    Base64,
}

#[derive(Serialize)]
#[serde(tag = "object", rename = "list")]
struct Reply<'a> {
    model: &'a str,
    data: Vec<Item>,
    usage: Usage,
}

#[derive(Serialize)]
#[serde(tag = "object", rename = "embedding")]
struct Item {
    index: usize,
    embedding: Vector,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Vector {
    Floats(Vec<f32>),
    /// Little-endian 32-bit floats.
    Base64(String),
}

#[derive(Serialize)]
struct Usage {
    prompt_tokens: u64,
    total_tokens: u64,
}

pub async fn embed(
    runner: &Runner,
    provider: &Provider,
    model: &str,
    body: &[u8],
) -> Result<Bytes, Fault> {
    let Request { input, encoding_format, dimensions, truncate, num_ctx } =
        without_stalling(body.len(), || serde_json::from_slice(body))
            .map_err(|error| Fault::invalid(format!("not an embeddings request: {error}")))?;
    let inputs = without_stalling(body.len(), || texts(input.get()))?;
    let made = runner.embed(provider, model, inputs, truncate == Some(true), num_ctx).await?;
    let mut data = Vec::new();
    for (index, mut vector) in made.vectors.into_iter().enumerate() {
        if let Some(dimensions) = dimensions {
            shorten(&mut vector, dimensions)?;
        }
        let embedding = if encoding_format == Some(Encoding::Base64) {
            let bytes: Vec<u8> = vector.into_iter().flat_map(f32::to_le_bytes).collect();
            Vector::Base64(STANDARD.encode(bytes))
        } else {
            Vector::Floats(vector)
        };
        data.push(Item { index, embedding });
    }
    let usage = Usage { prompt_tokens: made.tokens, total_tokens: made.tokens };
    let reply = serde_json::to_vec(&Reply { model, data, usage });
    reply
        .map(Bytes::from)
        .map_err(|error| Fault::upstream(format!("cannot write the vectors: {error}")))
}

/// A list is counted first, which takes no memory.
fn texts(json: &str) -> Result<Vec<String>, Fault> {
    let texts = match serde_json::from_str::<Vec<IgnoredAny>>(json) {
        Ok(list) if !(1..=MAX_INPUTS).contains(&list.len()) => {
            return Err(Fault::invalid(format!("`input` must hold from 1 to {MAX_INPUTS} texts")));
        }
        Ok(_) => serde_json::from_str(json),
        Err(_) => serde_json::from_str(json).map(|text| vec![text]),
    };
    let wanted = "`input` must be a string or a list of strings for a local model";
    texts.map_err(|_| Fault::invalid(wanted))
}

/// Keeps the leading dimensions, scaled back to unit length.
fn shorten(vector: &mut Vec<f32>, dimensions: usize) -> Result<(), Fault> {
    if !(1..=vector.len()).contains(&dimensions) {
        return Err(Fault::invalid(format!("`dimensions` must be from 1 to {}", vector.len())));
    }
    vector.truncate(dimensions);
    let length = vector.iter().map(|x| x * x).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
    vector.iter_mut().for_each(|x| *x /= length);
    Ok(())
}
