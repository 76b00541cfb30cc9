//! Neutral events, or a whole reply, in a client's format.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;

use super::json::{self, Object};
use super::origin::{self, Kind};
use super::{Format, media};
use crate::chat::{Block, Content, Event, Fault, Reply, StopReason, Usage};

/// What each format knows about its client's replies. It sees one block at a time, and only text,
/// thinking, redacted thinking and tool calls.
pub(super) trait Writer: Send + Sync {
    fn mark(&mut self, _: Milestone) {}
    fn begin(&mut self, usage: &Usage, out: &mut Vec<u8>);
    fn open(&mut self, block: Block, out: &mut Vec<u8>);
    fn delta(&mut self, text: &str, out: &mut Vec<u8>);
    fn close(&mut self, signature: Option<String>, out: &mut Vec<u8>);
    fn end(&mut self, usage: &Usage, stop: &StopReason, out: &mut Vec<u8>);
    fn fail(&mut self, fault: &Fault, out: &mut Vec<u8>);
    fn whole(&mut self, reply: &Reply, root: &mut Object);
}

/// A moment in the making of a reply, for a format that reports durations. The first of each counts.
#[derive(Clone, Copy)]
pub enum Milestone {
    Loaded,
    Output,
}

pub struct Encoder {
    writer: Box<dyn Writer>,
    format: Format,
    /// The model to label signatures with, unless they go out as they are.
    label: Option<String>,
    begun: bool,
    ended: bool,
    open: Option<Open>,
    usage: Usage,
    stop: StopReason,
}

enum Open {
    Thinking { signature: Option<String> },
    Call { empty: bool },
    Other,
}

impl Encoder {
    pub(super) fn new(format: Format, writer: Box<dyn Writer>, label: Option<String>) -> Self {
        Self {
            writer,
            format,
            label,
            begun: false,
            ended: false,
            open: None,
            usage: Usage::default(),
            stop: StopReason::default(),
        }
    }

    pub fn mark(&mut self, milestone: Milestone) {
        self.writer.mark(milestone);
    }

    pub fn whole(&mut self, reply: &Reply) -> Bytes {
        let mut blocks = Vec::with_capacity(reply.blocks.len());
        for block in &reply.blocks {
            blocks.extend(self.carrier(block));
            blocks.extend(self.present(block.clone()));
        }
        for block in &mut blocks {
            match &mut block.content {
                Content::Thinking(_) => block.signature = self.sign(block.signature.take()),
                Content::ToolCall(call) if call.arguments.is_empty() => {
                    call.arguments = "{}".into()
                }
                _ => {}
            }
        }
        let reply = Reply { blocks, usage: reply.usage, stop: reply.stop.clone() };
        json::document(|root| self.writer.whole(&reply, root))
    }

    pub fn push(&mut self, event: Event, out: &mut Vec<u8>) {
        if let Event::Usage(usage) = event {
            self.usage = usage;
        }
        self.begin(out);
        match event {
            Event::Open { block, .. } => {
                for block in [self.carrier(&block), self.present(block)].into_iter().flatten() {
                    self.open(block, out);
                }
            }
            Event::Delta { text, .. } => self.delta(&text, out),
            Event::Close { signature, .. } => self.close(signature, out),
            Event::Stop(stop) => self.stop = stop,
            Event::Usage(_) => {}
        }
    }

    pub fn finish(&mut self, out: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.ended, true) {
            self.begin(out);
            self.close(None, out);
            self.writer.end(&self.usage, &self.stop, out);
        }
    }

    /// Ends the stream with an error event. An open block stays open, so it is not taken for whole.
    pub fn fail(&mut self, fault: &Fault, out: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.ended, true) {
            self.writer.fail(fault, out);
        }
    }

    pub(super) fn begin(&mut self, out: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.begun, true) {
            self.writer.begin(&self.usage, out);
        }
    }

    fn open(&mut self, mut block: Block, out: &mut Vec<u8>) {
        self.close(None, out);
        let (open, head) = match &mut block.content {
            Content::Text(text) => (Open::Other, std::mem::take(text)),
            Content::Thinking(text) => {
                (Open::Thinking { signature: block.signature.take() }, std::mem::take(text))
            }
            Content::ToolCall(call) => {
                (Open::Call { empty: true }, std::mem::take(&mut call.arguments))
            }
            _ => (Open::Other, String::new()),
        };
        self.open = Some(open);
        self.writer.open(block, out);
        self.delta(&head, out);
    }

    fn delta(&mut self, text: &str, out: &mut Vec<u8>) {
        if let Some(open) = self.open.as_mut().filter(|_| !text.is_empty()) {
            if let Open::Call { empty } = open {
                *empty = false;
            }
            self.writer.delta(text, out);
        }
    }

    fn close(&mut self, signature: Option<String>, out: &mut Vec<u8>) {
        let signature = match self.open.take() {
            None => return,
            Some(Open::Thinking { signature: early }) => self.sign(signature.or(early)),
            Some(Open::Call { empty: true }) => {
                self.writer.delta("{}", out);
                None
            }
            Some(_) => None,
        };
        self.writer.close(signature, out);
    }

    /// An empty thinking block that carries a call's signature, where the call has no field for it.
    fn carrier(&self, block: &Block) -> Option<Block> {
        let (Content::ToolCall(_), Some(signature)) = (&block.content, &block.signature) else {
            return None;
        };
        let model = self.label.as_deref().filter(|_| self.format != Format::Chat)?;
        let signature = Some(origin::attach(Kind::NextCall, model, signature));
        Some(Block { signature, ..Content::Thinking(String::new()).into() })
    }

    fn present(&self, block: Block) -> Option<Block> {
        let content = match (block.content, &self.label) {
            (Content::RedactedThinking(data), Some(model)) => {
                Content::RedactedThinking(origin::attach(Kind::Redacted, model, &data))
            }
            (Content::Media(item), _) => Content::Text(format!("![]({})", media::to_url(&item))),
            (Content::Opaque(_) | Content::ToolResult(_), _) => return None,
            (content, _) => content,
        };
        Some(Block { content, ..block })
    }

    /// Unsigned thinking is labelled too, so that it is never forwarded to a provider that checks.
    fn sign(&self, signature: Option<String>) -> Option<String> {
        match (&self.label, signature.as_deref().unwrap_or_default()) {
            (Some(model), bare) if origin::parse(bare).is_none() => {
                Some(origin::attach(Kind::Thinking, model, bare))
            }
            _ => signature,
        }
    }
}

pub(super) fn unix_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs())
}
