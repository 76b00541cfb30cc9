//! A response that is kept: what a later request is made of, and what the client is told of it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use memchr::memmem;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{OURS, is_our_item};
use crate::chat::Fault;
use crate::llm::dialect::sse::Frame;
use crate::llm::dialect::{Inbound, json};

type Items = Vec<Box<RawValue>>;

/// An input item, whose values stay as they were written: a text may hold half a surrogate pair.
#[derive(Serialize, Deserialize)]
struct Item<'a>(#[serde(borrow)] BTreeMap<String, &'a RawValue>);

/// What a request says about keeping.
pub struct Storage {
    pub store: Option<bool>,
    pub previous: Option<String>,
    pub conversation: Option<String>,
    /// Only the provider will ever have the whole of it.
    pub is_providers: bool,
}

/// The ids of the input items that a provider would fill in from its own storage.
#[derive(Default)]
pub struct References {
    pub items: BTreeSet<String>,
    /// A request can do without these.
    pub reasoning: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Stored {
    /// As the request named it.
    pub model: String,
    /// The provider that made it, if no other could have.
    pub provider: Option<String>,
    /// With the input and the output of every response before it.
    pub input: Items,
    /// It goes on with a response that only the provider has, so `input` is not all.
    pub is_partial: bool,
    pub response: Box<RawValue>,
}

/// A response on its way to the client.
pub struct Response {
    /// The rest of the event that holds it.
    event: Option<(Vec<u8>, Value)>,
    object: Value,
}

impl Inbound {
    pub fn storage(&self) -> Result<Storage, Fault> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected an id, or an object with an `id`")]
        enum Conversation {
            Id(String),
            Object { id: String },
        }
        let body = self.json();
        let conversation = match body.uses("conversation") {
            true => body.get::<Conversation>("conversation")?,
            false => None,
        };
        Ok(Storage {
            store: body.get("store")?,
            previous: body.get::<String>("previous_response_id")?.filter(|id| !id.is_empty()),
            is_providers: body.uses("background") || conversation.is_some(),
            conversation: conversation
                .map(|(Conversation::Id(id) | Conversation::Object { id })| id),
        })
    }

    pub fn input_items(&self) -> Result<Items, Fault> {
        #[derive(Serialize)]
        struct Message<'a> {
            role: &'a str,
            content: Option<&'a RawValue>,
        }
        match self.json().raw("input") {
            Some([b'"', ..]) => {
                let message = Message { role: "user", content: self.json().get("input")? };
                Ok(Vec::from_iter(serde_json::value::to_raw_value(&message).ok()))
            }
            _ => Ok(self.json().get("input")?.unwrap_or_default()),
        }
    }

    pub fn references(&self) -> Result<References, Fault> {
        let mut found = References::default();
        let items: Vec<Item<'_>> = match self.json().raw("input") {
            Some([b'[', ..]) => self.json().get("input")?.unwrap_or_default(),
            _ => Vec::new(),
        };
        for item in items {
            let Some(id) = item.text("id").filter(|id| !is_our_item(id)) else { continue };
            match item.text("type").as_deref() {
                Some("reasoning") if item.is_encrypted() || item.has_content() => {}
                Some("reasoning") => _ = found.reasoning.insert(id),
                Some("item_reference") => _ = found.items.insert(id),
                _ if item.is_bare() => _ = found.items.insert(id),
                _ => {}
            }
        }
        Ok(found)
    }

    /// The same request with these items as its input, going on with `previous`.
    pub fn with_input(&self, items: &Items, previous: Option<&str>) -> Bytes {
        let mut body = self.json().splice(self.model());
        body.set("input", Vec::from_iter(items.iter().filter_map(|item| self_contained(item))));
        if previous.is_none() {
            body.remove("previous_response_id");
        }
        body.finish()
    }
}

impl Item<'_> {
    fn text(&self, key: &str) -> Option<String> {
        serde_json::from_str(self.0.get(key)?.get()).ok()
    }

    fn is_encrypted(&self) -> bool {
        self.text("encrypted_content").is_some_and(|text| !text.is_empty())
    }

    fn has_content(&self) -> bool {
        let parts = |raw: &RawValue| serde_json::from_str::<Vec<IgnoredAny>>(raw.get()).ok();
        self.0.get("content").copied().and_then(parts).is_some_and(|parts| !parts.is_empty())
    }

    fn is_bare(&self) -> bool {
        let is_label = |key: &str| matches!(key, "id" | "type" | "status");
        self.0.iter().all(|(key, value)| is_label(key) || value.get() == "null")
    }
}

/// Without what refers to a provider's own storage, which may be another's or may keep nothing.
fn self_contained(raw: &RawValue) -> Option<Box<RawValue>> {
    let Ok(mut item) = serde_json::from_str::<Item<'_>>(raw.get()) else {
        return Some(raw.to_owned());
    };
    match item.text("type").as_deref() {
        Some("reasoning") if !item.is_encrypted() => None,
        // With its id, a provider also asks for the reasoning that came before it.
        Some("message" | "function_call" | "custom_tool_call" | "web_search_call") => {
            item.0.remove("id");
            serde_json::value::to_raw_value(&item).ok()
        }
        _ => Some(raw.to_owned()),
    }
}

impl Stored {
    /// Whether the provider that made it says that it keeps it too.
    pub fn is_also_providers(&self) -> bool {
        #[derive(Deserialize)]
        struct Head {
            id: String,
            store: Option<bool>,
        }
        let head = serde_json::from_str::<Head>(self.response.get());
        head.is_ok_and(|head| head.store == Some(true) && !is_our_item(&head.id))
    }

    /// Its input, then its output.
    pub fn into_history(self) -> Items {
        #[derive(Deserialize)]
        struct Body {
            output: Items,
        }
        let output = serde_json::from_str::<Body>(self.response.get()).map(|body| body.output);
        self.input.into_iter().chain(output.unwrap_or_default()).collect()
    }

    /// The input as the API lists it: each item with an id and a type, and text in parts.
    pub fn listed_input(&self) -> Vec<Value> {
        let listed = |(at, item): (usize, &RawValue)| {
            let Ok(Value::Object(mut item)) = serde_json::from_str(item.get()) else { return None };
            item.entry("id").or_insert_with(|| format!("item{OURS}{at}").into());
            item.entry("status").or_insert("completed".into());
            let is_output = item.get("role").is_some_and(|role| role == "assistant");
            if *item.entry("type").or_insert("message".into()) == "message"
                && let Some(text) = item.get_mut("content").filter(|content| content.is_string())
            {
                *text = match is_output {
                    true => json!([{"type": "output_text", "text": text, "annotations": []}]),
                    false => json!([{"type": "input_text", "text": text}]),
                };
            }
            Some(Value::Object(item))
        };
        self.input.iter().map(|item| &**item).enumerate().filter_map(listed).collect()
    }
}

impl Response {
    pub fn of_body(body: &[u8]) -> Option<Self> {
        let object = serde_json::from_slice(body).ok().filter(Value::is_object)?;
        Some(Self { event: None, object })
    }

    /// Most events hold none, and are not parsed.
    pub fn of_event(frame: &[u8]) -> Option<Self> {
        memmem::find(frame, b"\"response\":")?;
        let frame = Frame::parse(frame)?;
        let mut event: Value = serde_json::from_slice(&frame.data).ok()?;
        let object = event.get_mut("response").filter(|it| it.is_object())?.take();
        Some(Self { event: Some((frame.name.to_vec(), event)), object })
    }

    pub fn id(&self) -> &str {
        self.object["id"].as_str().unwrap_or_default()
    }

    /// Whether it was made here, from a reply in another format.
    pub fn is_translated(&self) -> bool {
        is_our_item(self.id())
    }

    pub fn is_final(&self) -> bool {
        matches!(self.object["status"].as_str(), None | Some("completed" | "incomplete"))
            && !self.id().is_empty()
    }

    /// Whether no later event will hold it again.
    pub fn is_last(&self) -> bool {
        self.event.is_none() || self.is_final()
    }

    /// Its id and those of its output, if its provider may keep them.
    pub fn provider_ids(&self) -> Vec<&str> {
        if self.is_translated() || self.object["store"] == false {
            return Vec::new();
        }
        let items = self.object["output"].as_array().into_iter().flatten();
        std::iter::once(&self.object).chain(items).filter_map(|it| it["id"].as_str()).collect()
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.object[key] = value.into();
    }

    pub fn to_raw(&self) -> serde_json::Result<Box<RawValue>> {
        serde_json::value::to_raw_value(&self.object)
    }

    /// As it came: a body, or an event.
    pub fn write(self, out: &mut Vec<u8>) {
        let Some((name, mut event)) = self.event else { return json::write(out, &self.object) };
        event["response"] = self.object;
        if !name.is_empty() {
            out.extend([&b"event: "[..], &name, b"\n"].concat());
        }
        out.extend_from_slice(b"data: ");
        json::write(out, &event);
        out.extend_from_slice(b"\n\n");
    }
}
