//! A neutral reply for a Responses client. Each block is one output item.

use bytes::Bytes;
use serde_json::{Map, Value, json};

use super::mint_item;
use super::toolset::{Declared, Style, Toolset, unwrap_input};
use crate::chat::{Block, Content, Fault, FaultKind, Reply, StopReason, Usage};
use crate::llm::dialect::encoder::{Writer, unix_time};
use crate::llm::dialect::json::Object;
use crate::llm::dialect::{JsonBody, openai, sse};

/// Members of the request that a response repeats, with their defaults.
const ECHOED: [(&str, &str); 17] = [
    ("frequency_penalty", "0"),
    ("instructions", "null"),
    ("max_output_tokens", "null"),
    ("max_tool_calls", "null"),
    ("metadata", "{}"),
    ("parallel_tool_calls", "true"),
    ("presence_penalty", "0"),
    ("previous_response_id", "null"),
    ("prompt_cache_key", "null"),
    ("reasoning", "null"),
    ("safety_identifier", "null"),
    ("temperature", "1"),
    ("text", r#"{"format":{"type":"text"}}"#),
    ("tool_choice", "\"auto\""),
    ("tools", "[]"),
    ("top_p", "1"),
    ("truncation", "\"disabled\""),
];

pub struct ReplyWriter {
    head: Head,
    toolset: Toolset,
    sequence: Sequence,
    done: Vec<Item>,
    open: Option<Item>,
}

struct Head {
    id: String,
    created: u64,
    model: String,
    echo: Vec<(&'static str, Bytes)>,
}

/// Numbers the events of a stream.
struct Sequence(u64);

struct Item {
    id: String,
    kind: Kind,
    text: String,
}

enum Kind {
    Message,
    Reasoning { encrypted: Option<String> },
    Call { call_id: String, tool: Declared },
}

enum ResponseStatus<'a> {
    Pending,
    Stopped(&'a StopReason, &'a Usage),
    Failed(&'a Fault),
}

impl ReplyWriter {
    pub fn new(model: &str, request: &JsonBody, toolset: Toolset) -> Self {
        let echo = ECHOED.map(|(key, default)| {
            (
                key,
                request.raw(key).map_or(default.into(), |value| {
                    completed(key, request.bytes().slice_ref(value))
                }),
            )
        });
        let head = Head { echo: echo.into(), ..Head::new(model) };
        Self { head, toolset, sequence: Sequence(0), done: Vec::new(), open: None }
    }

    fn item(&self, block: Block) -> Item {
        let (prefix, kind, text) = match block.content {
            Content::Thinking(text) => ("rs", Kind::Reasoning { encrypted: block.signature }, text),
            Content::RedactedThinking(data) => {
                ("rs", Kind::Reasoning { encrypted: Some(data) }, String::new())
            }
            Content::ToolCall(call) => {
                let tool = self.toolset.declared(&call.name);
                let prefix = match tool.style {
                    Style::Function => "fc",
                    Style::Custom => "ctc",
                    Style::Search => "tsc",
                };
                (prefix, Kind::Call { call_id: call.id, tool }, call.arguments)
            }
            Content::Text(text) => ("msg", Kind::Message, text),
            _ => ("msg", Kind::Message, String::new()),
        };
        Item { id: mint_item(prefix), kind, text }
    }

    fn write_response(&mut self, name: &str, status: &ResponseStatus, out: &mut Vec<u8>) {
        self.sequence.event(out, name, |event| {
            self.head.write(&mut event.object("response"), &self.done, status)
        });
    }

    /// An event about the inside of `item`, which is the one after those that are done.
    fn write_inner(
        &mut self,
        item: &Item,
        name: &str,
        out: &mut Vec<u8>,
        fill: impl FnOnce(&mut Object),
    ) {
        self.sequence.event(out, name, |event| {
            event.put("item_id", &item.id).put("output_index", self.done.len());
            match item.kind {
                Kind::Message => _ = event.put("content_index", 0),
                Kind::Reasoning { .. } => _ = event.put("summary_index", 0),
                Kind::Call { .. } => {}
            }
            fill(event);
        });
    }

    fn write_part(&mut self, item: &Item, name: &str, out: &mut Vec<u8>) {
        self.write_inner(item, name, out, |event| item.write_part(&mut event.object("part")));
    }

    fn write_item(&mut self, item: &Item, done: bool, out: &mut Vec<u8>) {
        let name = if done { "response.output_item.done" } else { "response.output_item.added" };
        self.sequence.event(out, name, |event| {
            item.write(&mut event.put("output_index", self.done.len()).object("item"), done);
        });
    }
}

impl Writer for ReplyWriter {
    fn begin(&mut self, _: &Usage, out: &mut Vec<u8>) {
        self.write_response("response.created", &ResponseStatus::Pending, out);
        self.write_response("response.in_progress", &ResponseStatus::Pending, out);
    }

    fn open(&mut self, block: Block, out: &mut Vec<u8>) {
        let item = self.item(block);
        self.write_item(&item, false, out);
        if matches!(item.kind, Kind::Message) {
            self.write_part(&item, "response.content_part.added", out);
        }
        self.open = Some(item);
    }

    fn delta(&mut self, text: &str, out: &mut Vec<u8>) {
        let Some(mut item) = self.open.take() else { return };
        let delta = |event: &mut Object| _ = event.put("delta", text);
        match &item.kind {
            Kind::Message => self.write_inner(&item, "response.output_text.delta", out, |event| {
                delta(event.raw("logprobs", "[]"));
            }),
            Kind::Reasoning { .. } => {
                if item.text.is_empty() {
                    self.write_part(&item, "response.reasoning_summary_part.added", out);
                }
                self.write_inner(&item, "response.reasoning_summary_text.delta", out, delta);
            }
            // Free text, or a search, can be taken out of its JSON only once that is whole.
            Kind::Call { tool, .. } if tool.style != Style::Function => {}
            Kind::Call { .. } => {
                self.write_inner(&item, "response.function_call_arguments.delta", out, delta)
            }
        }
        item.text.push_str(text);
        self.open = Some(item);
    }

    fn close(&mut self, signature: Option<String>, out: &mut Vec<u8>) {
        let Some(mut item) = self.open.take() else { return };
        if let Kind::Reasoning { encrypted } = &mut item.kind {
            *encrypted = signature.or(encrypted.take());
        }
        let text = |event: &mut Object| _ = event.put("text", &item.text);
        match &item.kind {
            Kind::Message => {
                self.write_inner(&item, "response.output_text.done", out, |e| {
                    text(e.raw("logprobs", "[]"))
                });
                self.write_part(&item, "response.content_part.done", out);
            }
            Kind::Reasoning { .. } if item.text.is_empty() => {}
            Kind::Reasoning { .. } => {
                self.write_inner(&item, "response.reasoning_summary_text.done", out, text);
                self.write_part(&item, "response.reasoning_summary_part.done", out);
            }
            Kind::Call { tool, .. } if tool.style == Style::Search => {}
            Kind::Call { tool, .. } if tool.style == Style::Custom => {
                let input = unwrap_input(&item.text);
                self.write_inner(&item, "response.custom_tool_call_input.delta", out, |e| {
                    _ = e.put("delta", &input)
                });
                self.write_inner(&item, "response.custom_tool_call_input.done", out, |e| {
                    _ = e.put("input", &input)
                });
            }
            Kind::Call { tool, .. } => {
                self.write_inner(&item, "response.function_call_arguments.done", out, |event| {
                    event.put("name", &tool.name).put("arguments", &item.text);
                });
            }
        }
        self.write_item(&item, true, out);
        self.done.push(item);
    }

    fn end(&mut self, usage: &Usage, stop: &StopReason, out: &mut Vec<u8>) {
        let name =
            if incomplete(stop).is_some() { "response.incomplete" } else { "response.completed" };
        self.write_response(name, &ResponseStatus::Stopped(stop, usage), out);
    }

    fn fail(&mut self, fault: &Fault, out: &mut Vec<u8>) {
        self.write_response("response.failed", &ResponseStatus::Failed(fault), out);
    }

    fn whole(&mut self, reply: &Reply, root: &mut Object) {
        let items: Vec<_> = reply.blocks.iter().map(|block| self.item(block.clone())).collect();
        self.head.write(root, &items, &ResponseStatus::Stopped(&reply.stop, &reply.usage));
    }
}

/// Ends a forwarded stream that has had `events` events.
pub fn write_failure(out: &mut Vec<u8>, id: Option<String>, events: u64, fault: &Fault) {
    let mut head = Head::new("");
    head.id = id.unwrap_or(head.id);
    Sequence(events).event(out, "response.failed", |event| {
        head.write(&mut event.object("response"), &[], &ResponseStatus::Failed(fault));
    });
}

impl Sequence {
    fn event(&mut self, out: &mut Vec<u8>, name: &str, fill: impl FnOnce(&mut Object)) {
        sse::write_named(out, name, |event| fill(event.put("sequence_number", self.0)));
        self.0 += 1;
    }
}

impl Head {
    fn new(model: &str) -> Self {
        let echo = ECHOED.map(|(key, default)| (key, default.into())).into();
        Self { id: mint_item("resp"), created: unix_time(), model: model.to_owned(), echo }
    }

    fn write(&self, response: &mut Object, items: &[Item], status: &ResponseStatus) {
        response.put("id", &self.id).put("object", "response").put("created_at", self.created);
        response.put("model", &self.model).put("store", false);
        response.put("background", false).put("service_tier", "default").put("top_logprobs", 0);
        let mut output = response.array("output");
        items.iter().for_each(|item| item.write(&mut output.object(), true));
        drop(output);
        let (reason, usage) = match status {
            ResponseStatus::Stopped(stop, usage) => (incomplete(stop), Some(usage)),
            _ => (None, None),
        };
        response.put("completed_at", (usage.is_some() && reason.is_none()).then(unix_time));
        response.put("incomplete_details", reason.map(|reason| json!({ "reason": reason })));
        match usage {
            Some(usage) => write_usage(&mut response.object("usage"), usage),
            None => _ = response.put("usage", ()),
        }
        match status {
            ResponseStatus::Pending => _ = response.put("status", "in_progress").put("error", ()),
            ResponseStatus::Stopped(..) => {
                let word = if reason.is_some() { "incomplete" } else { "completed" };
                response.put("status", word).put("error", ());
            }
            ResponseStatus::Failed(fault) => {
                // Codex retries every code that it does not know to be final.
                let code = match fault.kind {
                    FaultKind::Invalid => "invalid_prompt",
                    FaultKind::ContextTooLong | FaultKind::RateLimited | FaultKind::BudgetSpent => {
                        openai::error_labels(fault).1
                    }
                    _ => "server_error",
                };
                response
                    .put("status", "failed")
                    .object("error")
                    .put("code", code)
                    .put("message", &fault.message);
            }
        }
        for (key, value) in &self.echo {
            response.raw(key, value);
        }
    }
}

impl Item {
    fn write(&self, item: &mut Object, done: bool) {
        let status = if done { "completed" } else { "in_progress" };
        item.put("id", &self.id);
        let parts = match &self.kind {
            Kind::Message => {
                item.put("type", "message").put("status", status).put("role", "assistant");
                "content"
            }
            Kind::Reasoning { encrypted } => {
                item.put("type", "reasoning").maybe("encrypted_content", encrypted.as_ref());
                "summary"
            }
            Kind::Call { call_id, tool } => {
                self.write_call(item.put("status", status).put("call_id", call_id), tool);
                return;
            }
        };
        let mut parts = item.array(parts);
        if !self.text.is_empty() {
            self.write_part(&mut parts.object());
        }
    }

    fn write_call(&self, item: &mut Object, tool: &Declared) {
        match tool.style {
            Style::Function => item.put("type", "function_call").put("arguments", &self.text),
            Style::Custom => {
                item.put("type", "custom_tool_call").put("input", unwrap_input(&self.text))
            }
            Style::Search => {
                let query: Map<String, Value> =
                    serde_json::from_str(&self.text).unwrap_or_default();
                item.put("type", "tool_search_call")
                    .put("execution", "client")
                    .put("arguments", query);
                return;
            }
        };
        item.put("name", &tool.name).maybe("namespace", tool.namespace.as_ref());
    }

    fn write_part(&self, part: &mut Object) {
        match self.kind {
            Kind::Message => {
                part.put("type", "output_text").raw("annotations", "[]").raw("logprobs", "[]")
            }
            _ => part.put("type", "summary_text"),
        };
        part.put("text", &self.text);
    }
}

/// A member of the request as a response repeats it: with all that a request may leave out.
fn completed(key: &str, json: Bytes) -> Bytes {
    let defaults = match key {
        "reasoning" => json!({"effort": null, "summary": null}),
        "text" => json!({"format": {"type": "text"}}),
        "tools" => json!({"description": null, "parameters": null, "strict": null}),
        _ => return one_line(json),
    };
    let fill = |item: &mut Value| {
        let Value::Object(item) = item else { return };
        for (name, default) in defaults.as_object().into_iter().flatten() {
            item.entry(name).or_insert_with(|| default.clone());
        }
    };
    let mut value: Value = serde_json::from_slice(&json).unwrap_or_default();
    match &mut value {
        Value::Array(tools) => {
            tools.iter_mut().filter(|it| it["type"] == "function").for_each(fill)
        }
        one => fill(one),
    }
    value.to_string().into()
}

/// A line break would end an event's data. In JSON one can only stand between tokens.
fn one_line(json: Bytes) -> Bytes {
    match memchr::memchr2(b'\n', b'\r', &json) {
        Some(_) => json.iter().copied().filter(|byte| !matches!(byte, b'\n' | b'\r')).collect(),
        None => json,
    }
}

fn incomplete(stop: &StopReason) -> Option<&'static str> {
    match stop {
        StopReason::MaxTokens | StopReason::ContextWindow => Some("max_output_tokens"),
        StopReason::ContentFilter | StopReason::Refusal => Some("content_filter"),
        _ => None,
    }
}

fn write_usage(counts: &mut Object, usage: &Usage) {
    counts
        .put("input_tokens", usage.prompt_tokens())
        .put("output_tokens", usage.completion_tokens())
        .put("total_tokens", usage.total())
        .object("input_tokens_details")
        .put("cached_tokens", usage.cache_read)
        .put("cache_write_tokens", usage.cache_write);
    counts.object("output_tokens_details").put("reasoning_tokens", usage.reasoning);
}
