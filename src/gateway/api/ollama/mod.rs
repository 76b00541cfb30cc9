//! Ollama's API, for local and hosted models alike.

pub mod library;
pub mod models;

use http::header::{ACCEPT, USER_AGENT};
use http::{HeaderMap, HeaderValue, StatusCode};
use serde::Deserialize;
use serde_json::json;

use super::calls::call;
use crate::gateway::error::{Error, Result};
use crate::gateway::reply;
use crate::gateway::request::Request;
use crate::llm::dialect::{EmbeddingFormat, Format, OllamaRoute};
use crate::router::Route;

/// The release of Ollama whose API this is. Apps turn features on by it.
const VERSION: &str = "0.24.0";

/// Apps look for these very words.
pub async fn greet(request: Request<'_>) -> Result {
    let accepts = request.head.headers.get(ACCEPT).map(HeaderValue::as_bytes);
    let text = match accepts.is_some_and(|types| types.starts_with(b"text/html")) {
        true => "CrabTalk is running. Its dashboard is at /dash.",
        false => "Ollama is running",
    };
    Ok(reply::whole(HeaderValue::from_static("text/plain; charset=utf-8"), text))
}

pub async fn version(_: Request<'_>) -> Result {
    Ok(reply::json(&json!({"version": VERSION}))?)
}

pub fn chat(request: Request<'_>) -> impl Future<Output = Result> {
    call(request, Route::Chat(Format::Ollama(OllamaRoute::Chat)))
}

pub fn generate(request: Request<'_>) -> impl Future<Output = Result> {
    call(request, Route::Chat(Format::Ollama(OllamaRoute::Generate)))
}

pub fn embed(request: Request<'_>) -> impl Future<Output = Result> {
    call(request, Route::Vectors(EmbeddingFormat::Ollama))
}

pub fn embeddings(request: Request<'_>) -> impl Future<Output = Result> {
    call(request, Route::Vectors(EmbeddingFormat::OllamaSingle))
}

/// Ollama's program hides the message of a 401, and tells its user to sign in to Ollama's cloud.
pub fn for_its_program(mut error: Error, headers: &HeaderMap) -> Error {
    if error.status == StatusCode::UNAUTHORIZED
        && headers.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"ollama/"))
    {
        error.status = StatusCode::FORBIDDEN;
    }
    error
}

/// A request about one model.
#[derive(Deserialize)]
struct Named {
    model: Option<String>,
    /// The older key, which Ollama's own program still fills.
    name: Option<String>,
    stream: Option<bool>,
}

impl Named {
    fn model(&self) -> Result<&str> {
        let mut names = [&self.model, &self.name].into_iter().flatten().map(String::as_str);
        let name = names.find(|name| !name.is_empty());
        name.ok_or_else(|| Error::invalid("the request names no `model`"))
    }
}
