//! A neutral reply for an Ollama client: a line of JSON for each piece, and the counts in the last.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::Value;

use super::{KeepAlive, context, write_error};
use crate::chat::{Block, Content, Fault, Reply, StopReason, ToolCall, Usage};
use crate::llm::dialect::encoder::{Milestone, Writer};
use crate::llm::dialect::json::{self, Object};
use crate::llm::dialect::{JsonBody, OllamaRoute};

pub struct ReplyWriter {
    route: OllamaRoute,
    /// As the client named it.
    model: String,
    started: Instant,
    loaded: Option<Instant>,
    first_output: Option<Instant>,
    open: Option<Content>,
    calls: usize,
    /// The turns before this reply, if it is to carry a `context`, and its own text.
    earlier: Option<Vec<String>>,
    text: String,
}

#[derive(Default)]
struct Piece<'a> {
    text: &'a str,
    thinking: &'a str,
    calls: &'a [&'a ToolCall],
}

impl ReplyWriter {
    pub fn new(route: OllamaRoute, request: &JsonBody, is_raw: bool) -> Result<Self, Fault> {
        let mut earlier = None;
        if route == OllamaRoute::Generate && !is_raw {
            let given: Vec<u32> = request.get("context")?.unwrap_or_default();
            let prompt = request.get("prompt")?.unwrap_or_default();
            earlier.insert(context::unpack(&given)?).push(prompt);
        }
        Ok(Self {
            route,
            model: request.model().to_owned(),
            started: Instant::now(),
            loaded: None,
            first_output: None,
            open: None,
            calls: 0,
            earlier,
            text: String::new(),
        })
    }

    /// The answer to a request that only loads or unloads its model.
    pub fn acknowledge(&self, request: &JsonBody, root: &mut Object) {
        let unloads = matches!(request.get("keep_alive"), Ok(Some(KeepAlive(Duration::ZERO))));
        self.write_piece(root, &Piece::default());
        root.put("done", true).put("done_reason", if unloads { "unload" } else { "load" });
    }

    fn line(&self, piece: &Piece, out: &mut Vec<u8>) {
        let mut root = Object::new(out);
        self.write_piece(&mut root, piece);
        root.put("done", false);
        drop(root);
        out.push(b'\n');
    }

    fn write_piece(&self, root: &mut Object, piece: &Piece) {
        root.put("model", &self.model).put("created_at", Timestamp::now());
        let thinking = Some(piece.thinking).filter(|text| !text.is_empty());
        if self.route == OllamaRoute::Generate {
            root.put("response", piece.text).maybe("thinking", thinking);
            return;
        }
        let mut message = root.object("message");
        message.put("role", "assistant").put("content", piece.text).maybe("thinking", thinking);
        if !piece.calls.is_empty() {
            let mut calls = message.array("tool_calls");
            for (index, call) in (self.calls..).zip(piece.calls) {
                // Read and written again, since a line break in them would end the line.
                let arguments: Value =
                    serde_json::from_str(&json::arguments_object(&call.arguments))
                        .unwrap_or_else(|_| serde_json::json!({}));
                let mut entry = calls.object();
                let mut function = entry.put("id", &call.id).object("function");
                function.put("index", index).put("name", &call.name).put("arguments", arguments);
            }
        }
    }

    fn write_ending(&self, root: &mut Object, text: &str, usage: &Usage, stop: &StopReason) {
        let is_cut = matches!(stop, StopReason::MaxTokens | StopReason::ContextWindow);
        root.put("done", true).put("done_reason", if is_cut { "length" } else { "stop" });
        if let Some(earlier) = &self.earlier {
            let turns = Vec::from_iter(earlier.iter().map(String::as_str).chain([text]));
            root.put("context", context::pack(&turns));
        }
        let (loaded, now) = (self.loaded.unwrap_or(self.started), Instant::now());
        let first_output = self.first_output.unwrap_or(loaded);
        root.put("total_duration", (now - self.started).as_nanos())
            .put("load_duration", (loaded - self.started).as_nanos())
            .put("prompt_eval_count", usage.prompt_tokens())
            .put("prompt_eval_duration", (first_output - loaded).as_nanos())
            .put("eval_count", usage.completion_tokens())
            .put("eval_duration", (now - first_output).as_nanos());
    }
}

impl Writer for ReplyWriter {
    fn mark(&mut self, milestone: Milestone) {
        let moment = match milestone {
            Milestone::Loaded => &mut self.loaded,
            Milestone::Output => &mut self.first_output,
        };
        moment.get_or_insert_with(Instant::now);
    }

    fn begin(&mut self, _: &Usage, _: &mut Vec<u8>) {}

    fn open(&mut self, block: Block, _: &mut Vec<u8>) {
        self.mark(Milestone::Output);
        self.open = Some(block.content);
    }

    fn delta(&mut self, text: &str, out: &mut Vec<u8>) {
        match &mut self.open {
            Some(Content::ToolCall(call)) => call.arguments.push_str(text),
            Some(Content::Thinking(_)) => {
                self.line(&Piece { thinking: text, ..Piece::default() }, out);
            }
            _ => {
                if self.earlier.is_some() {
                    self.text.push_str(text);
                }
                self.line(&Piece { text, ..Piece::default() }, out);
            }
        }
    }

    /// A call is sent once it is whole.
    fn close(&mut self, _: Option<String>, out: &mut Vec<u8>) {
        if let Some(Content::ToolCall(call)) = self.open.take() {
            self.line(&Piece { calls: &[&call], ..Piece::default() }, out);
            self.calls += 1;
        }
    }

    fn end(&mut self, usage: &Usage, stop: &StopReason, out: &mut Vec<u8>) {
        let mut root = Object::new(out);
        self.write_piece(&mut root, &Piece::default());
        self.write_ending(&mut root, &self.text, usage, stop);
        drop(root);
        out.push(b'\n');
    }

    fn fail(&mut self, fault: &Fault, out: &mut Vec<u8>) {
        write_error(&mut Object::new(out), fault);
        out.push(b'\n');
    }

    fn whole(&mut self, reply: &Reply, root: &mut Object) {
        let (mut text, mut thinking, mut calls) = (String::new(), String::new(), Vec::new());
        for block in &reply.blocks {
            match &block.content {
                Content::Text(more) => text.push_str(more),
                Content::Thinking(more) => thinking.push_str(more),
                Content::ToolCall(call) => calls.push(call),
                _ => {}
            }
        }
        self.write_piece(root, &Piece { text: &text, thinking: &thinking, calls: &calls });
        self.write_ending(root, &text, &reply.usage, &reply.stop);
    }
}
