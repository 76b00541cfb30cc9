//! Whether a request has the provider read more than the request's own bytes show.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Inbound;
use super::outline::Landmark;
use super::stored_id::StoredId;

/// Members that bring in stored turns, or what a tool finds at the provider's end.
const MEMBERS: [&str; 6] = [
    "previous_response_id",
    "conversation",
    "prompt",
    "web_search_options",
    "mcp_servers",
    "container",
];

/// The values of `type` that bring in nothing: text, the client's own tools, schemas and settings.
/// It lists what is harmless, so that a kind that is new counts as reading more.
const SELF_CONTAINED: &[&str] = &[
    "text",
    "string",
    "object",
    "function",
    "tool_use",
    "tool_result",
    "input_text",
    "output_text",
    "message",
    "array",
    "number",
    "integer",
    "boolean",
    "null",
    "ephemeral",
    "thinking",
    "redacted_thinking",
    "reasoning",
    "summary_text",
    "refusal",
    "function_call",
    "function_call_output",
    "custom",
    "custom_tool_call",
    "custom_tool_call_output",
    "grammar",
    "json_object",
    "json_schema",
    "enabled",
    "adaptive",
    "disabled",
    "auto",
    "any",
    "tool",
    "none",
];

impl Inbound {
    /// The stored turns that it goes on with.
    pub fn continues(&self) -> Option<StoredId> {
        #[derive(Deserialize)]
        struct Named {
            id: String,
        }
        let id = |member| {
            let named = || self.json().get::<Named>(member).ok()?.map(|named| named.id);
            self.json().get::<String>(member).ok().flatten().or_else(named)
        };
        let response = id("previous_response_id").as_deref().map(StoredId::response);
        response.or_else(|| id("conversation").as_deref().map(StoredId::conversation))
    }

    /// Media counts even where it is inline, since a small file can be many tokens.
    pub fn reads_more(&self) -> bool {
        if let Some(known) = self.head().reads_more {
            return known;
        }
        let is_self_contained =
            |kind: &[u8]| SELF_CONTAINED.iter().any(|known| known.as_bytes() == kind);
        MEMBERS.iter().any(|member| self.json().uses(member))
            || !self.json().landmarks(Landmark::Kind).all(is_self_contained)
            || self.names_stored_items()
    }

    /// Whether it says how or where it is to be served, which may change its price.
    pub fn names_service_tier(&self) -> bool {
        ["service_tier", "serviceTier", "speed", "inference_geo"]
            .iter()
            .any(|member| self.json().uses(member))
    }

    /// A Responses item can be only an id, whatever its `type`.
    fn names_stored_items(&self) -> bool {
        #[derive(Deserialize)]
        struct Item {
            id: Option<IgnoredAny>,
            content: Option<IgnoredAny>,
            encrypted_content: Option<IgnoredAny>,
            call_id: Option<IgnoredAny>,
        }
        let items: Vec<Item> = match self.json().raw("input") {
            Some([b'[', ..]) => self.json().get("input").ok().flatten().unwrap_or_default(),
            _ => return false,
        };
        items.iter().any(|item| {
            item.id.is_some() && item.content.or(item.encrypted_content).or(item.call_id).is_none()
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::Format;
    use super::*;

    fn reads_more(member: &str, value: Value) -> bool {
        let body = json!({"model": "m", member: value}).to_string();
        Inbound::parse(Format::Responses, body.into()).unwrap().reads_more()
    }

    #[test]
    fn media_stored_turns_and_a_providers_own_tools_read_more_than_the_request_shows() {
        let part = |kind| json!([{"role": "user", "content": [{"type": kind, "text": "\"type\": \"x\""}]}]);
        assert!(!reads_more("input", part("input_text")));
        assert!(!reads_more(
            "tools",
            json!([{"type": "function", "parameters": {"type": "object"}}])
        ));
        assert!(reads_more("input", part("input_file")));
        assert!(reads_more("tools", json!([{"type": "web_search"}])));
        assert!(reads_more("previous_response_id", json!("resp_1")));
        assert!(reads_more("input", json!([{"type": "reasoning", "id": "rs_1", "summary": []}])));
        assert!(!reads_more("input", json!([{"id": "rs_1", "encrypted_content": "x"}])));
        assert!(reads_more("messages", json!([{"audio": {"id": "audio_1"}}])));
        let disguised = r#"{"model": "m", "tools": [{"typ\u0065": "web_search"}]}"#;
        assert!(Inbound::parse(Format::Responses, disguised.into()).unwrap().reads_more());
    }
}
