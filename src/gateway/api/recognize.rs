//! Tells from a request's head which format its client speaks.

use http::request::Parts;

use super::gemini;
use crate::llm::dialect::{Delivery, Format, OllamaRoute};

/// The format in which the client expects an error. A key that its format keeps in a place of its
/// own is moved to where the others are.
pub fn recognize(head: &mut Parts) -> Format {
    let path = head.uri.path();
    if path.ends_with("/chat/completions") {
        Format::Chat
    } else if path.ends_with("/responses") {
        Format::Responses
    } else if path == "/" || path.starts_with("/api/") {
        Format::Ollama(OllamaRoute::Chat)
    } else if gemini::adopt(head) {
        Format::Gemini(Delivery::Whole)
    } else if is_anthropic(head) {
        Format::Messages
    } else {
        Format::Chat
    }
}

fn is_anthropic(head: &Parts) -> bool {
    let path = head.uri.path();
    path.starts_with("/anthropic")
        || path.contains("/messages")
        || head.headers.contains_key("anthropic-version")
}
