//! Google's API, whose paths name the model and the action, and whose key may be in the query.

use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use serde_json::{Value, json};
use url::form_urlencoded;

use super::calls::call_for;
use crate::gateway::error::{Error, Result};
use crate::gateway::reply;
use crate::gateway::request::Request;
use crate::llm::dialect::{Delivery, EmbeddingFormat, Format};
use crate::router::{Description, Route};

const KEY_HEADER: &str = "x-goog-api-key";

/// Whether the request is a Gemini client's. If so, its path gets the version that the routes
/// have, and its key leaves the URL, so that nothing further on can log it or pass it on.
pub fn adopt(head: &mut Parts) -> bool {
    let (path, query) = (head.uri.path(), head.uri.query().unwrap_or_default());
    let parameter = |name| form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name);
    let is_googles = |rest: &&str| {
        rest.starts_with("models")
            && (head.method == Method::POST
                || head.headers.contains_key(KEY_HEADER)
                || parameter("key").is_some())
    };
    let rest = ["/v1beta/", "/v1alpha/"].into_iter().find_map(|it| path.strip_prefix(it));
    let Some(rest) = rest.or_else(|| path.strip_prefix("/v1/").filter(is_googles)) else {
        return false;
    };
    let in_query = parameter("key").and_then(|(_, key)| HeaderValue::from_str(&key).ok());
    let wants_events = parameter("alt").is_some_and(|(_, alt)| alt == "sse");
    let target = format!("/v1beta/{rest}{}", if wants_events { "?alt=sse" } else { "" });
    head.uri = target.parse().unwrap_or_default();
    if let Some(mut key) = head.headers.remove(KEY_HEADER).or(in_query) {
        key.set_sensitive(true);
        head.headers.insert("x-api-key", key);
    }
    true
}

pub async fn act(request: Request<'_>) -> Result {
    let (model, action) = request.name.rsplit_once(':').unwrap_or_default();
    let wants_events = request.head.uri.query().is_some();
    let route = match action {
        "generateContent" => Route::Chat(Format::Gemini(Delivery::Whole)),
        "streamGenerateContent" if wants_events => Route::Chat(Format::Gemini(Delivery::Events)),
        "streamGenerateContent" => Route::Chat(Format::Gemini(Delivery::Array)),
        "countTokens" => Route::CountTokens(Format::Gemini(Delivery::Whole)),
        "embedContent" => Route::Vectors(EmbeddingFormat::Gemini),
        "batchEmbedContents" => Route::Vectors(EmbeddingFormat::GeminiBatch),
        _ => {
            let message = "a model's actions are generateContent, streamGenerateContent, \
                countTokens, embedContent and batchEmbedContents";
            return Err(Error::new(StatusCode::NOT_FOUND, message));
        }
    };
    call_for(request, route, Some(model)).await
}

pub async fn list(request: Request<'_>) -> Result {
    let models = request.state.router.describe_all(request.caller()?).await;
    Ok(reply::json(&json!({"models": Vec::from_iter(models.iter().map(entry))}))?)
}

pub async fn get(request: Request<'_>) -> Result {
    let model = request.state.router.describe(request.caller()?, request.name).await?;
    Ok(reply::json(&entry(&model))?)
}

fn entry(model: &Description) -> Value {
    let actions: &[&str] = match (model.abilities.chat, model.abilities.embedding) {
        (true, _) => &["generateContent", "countTokens"],
        (_, true) => &["embedContent"],
        _ => &[],
    };
    let mut entry = json!({
        "name": format!("models/{}", model.name),
        "version": "001",
        "displayName": model.name,
        "description": format!("Served by {}", model.provider),
        "inputTokenLimit": model.context_window,
        "outputTokenLimit": model.max_output,
        "supportedGenerationMethods": actions,
        "thinking": model.abilities.thinking,
    });
    if let Some(members) = entry.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
    entry
}
