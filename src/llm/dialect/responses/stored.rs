//! A response that is kept: what a later request is made of, and what the client is told of it.

use bytes::Bytes;
use memchr::memmem;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::is_our_item;
use crate::chat::Fault;
use crate::llm::dialect::sse::Frame;
use crate::llm::dialect::{Inbound, json};

type Items = Vec<Box<RawValue>>;

/// What a request says about keeping.
pub struct Storage {
    pub store: Option<bool>,
    pub previous: Option<String>,
    /// Only the provider will ever have the whole of it.
    pub is_providers: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Stored {
    /// As the request named it.
    pub model: String,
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
        let body = self.json();
        Ok(Storage {
            store: body.get("store")?,
            previous: body.get::<String>("previous_response_id")?.filter(|id| !id.is_empty()),
            is_providers: body.uses("background") || body.uses("conversation"),
        })
    }

    pub fn input_items(&self) -> Result<Items, Fault> {
        match self.json().raw("input") {
            Some([b'"', ..]) => {
                let text = self.json().get::<&RawValue>("input")?;
                let item =
                    serde_json::value::to_raw_value(&json!({"role": "user", "content": text}));
                Ok(Vec::from_iter(item.ok()))
            }
            _ => Ok(self.json().get("input")?.unwrap_or_default()),
        }
    }

    /// The same request with these items as its whole history, and no earlier response.
    pub fn with_input(&self, items: &Items) -> Bytes {
        let mut body = self.json().splice(self.model());
        body.set("input", Vec::from_iter(items.iter().filter_map(|item| self_contained(item))));
        body.remove("previous_response_id");
        body.finish()
    }
}

/// Without what refers to a provider's own storage, which may be another's or may keep nothing.
fn self_contained(item: &RawValue) -> Option<Value> {
    let mut item: Value = serde_json::from_str(item.get()).unwrap_or_default();
    match item["type"].as_str() {
        Some("reasoning") => item["encrypted_content"].as_str().map(drop)?,
        Some("message" | "function_call" | "custom_tool_call") => {
            item.as_object_mut()?.shift_remove("id");
        }
        _ => {}
    }
    Some(item)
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
            item.entry("id").or_insert_with(|| format!("item_{at}").into());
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
