//! Turns what a dialect reads into well-formed events: one block open at a time, usage, one stop.

use super::estimate::Meter;
use super::{json, names};
use crate::chat::{Block, Content, Event, Fault, StopReason, ToolCall, Usage};

pub struct Assembler {
    pub events: Vec<Event>,
    pub meter: Meter,
    /// Pairs of the name that the provider saw and the tool's own.
    aliases: Vec<(String, String)>,
    opened: usize,
    open: Option<Open>,
    signature: Option<String>,
    /// Calls that began while another's arguments were unfinished, by the provider's key for them.
    waiting: Vec<(u64, Block)>,
    called: bool,
    stop: Option<StopReason>,
    ended: bool,
}

#[derive(PartialEq)]
enum Open {
    Text,
    Thinking,
    Call { key: u64, arguments: String },
    Whole,
}

impl Assembler {
    pub fn new(meter: Meter, aliases: Vec<(String, String)>) -> Self {
        Self {
            events: Vec::new(),
            meter,
            aliases,
            opened: 0,
            open: None,
            signature: None,
            waiting: Vec::new(),
            called: false,
            stop: None,
            ended: false,
        }
    }

    pub fn text(&mut self, text: String) {
        // Some servers put a line break between the pieces of a call.
        let padding = matches!(self.open, Some(Open::Call { .. })) && text.trim().is_empty();
        if !text.is_empty() && !padding {
            self.enter(Open::Text, Content::Text(String::new()));
            self.meter.output(text.len());
            self.delta(text);
        }
    }

    pub fn thinking(&mut self, text: String) {
        if !text.is_empty() {
            self.enter(Open::Thinking, Content::Thinking(String::new()));
            self.meter.output(text.len());
            self.delta(text);
        }
    }

    /// Adds to the signature of the thinking in hand, which may have no text at all.
    pub fn sign_thinking(&mut self, signature: &str) {
        if !signature.is_empty() {
            self.enter(Open::Thinking, Content::Thinking(String::new()));
            self.signature.get_or_insert_default().push_str(signature);
        }
    }

    pub fn sign_text(&mut self, signature: String) {
        if self.open == Some(Open::Text) {
            self.signature = Some(signature);
        }
    }

    /// A block that arrives in one piece.
    pub fn whole(&mut self, content: Content) {
        self.begin(Open::Whole, content.into());
        self.close();
    }

    pub fn call(&mut self, key: u64, id: Option<String>, name: String, signature: Option<String>) {
        let id = id.filter(|id| !id.is_empty()).unwrap_or_else(names::mint_call_id);
        let own_name = self.aliases.iter().find(|(alias, _)| *alias == name);
        let name = own_name.map_or(name, |(_, own)| own.clone());
        let call = Content::ToolCall(ToolCall { id, name, arguments: String::new() });
        let block = Block { signature, ..call.into() };
        self.called = true;
        let busy =
            matches!(&self.open, Some(Open::Call { arguments, .. }) if !json::is_valid(arguments));
        if busy || !self.waiting.is_empty() {
            self.waiting.push((key, block));
        } else {
            self.begin(Open::Call { key, arguments: String::new() }, block);
        }
    }

    pub fn arguments(&mut self, key: u64, text: String) {
        self.meter.output(text.len());
        self.extend_call(key, text);
    }

    /// Ends the provider's block `key`, which leaves another call's arguments open.
    pub fn close_block(&mut self, key: u64) {
        if !matches!(self.open, Some(Open::Call { key: current, .. }) if current != key) {
            self.close();
        }
    }

    pub fn close(&mut self) {
        let Some(open) = self.open.take() else { return };
        if matches!(open, Open::Call { arguments, .. } if arguments.trim().is_empty()) {
            self.delta("{}".into());
        }
        self.events.push(Event::Close { index: self.opened - 1, signature: self.signature.take() });
    }

    pub fn usage(&mut self, usage: Usage) {
        if self.meter.report(usage) {
            self.events.push(Event::Usage(usage));
        }
    }

    /// Notes why the model stopped. The stream goes on, since usage often comes later.
    pub fn stop(&mut self, reason: StopReason) {
        self.stop = Some(reason);
    }

    pub fn stopped(&self) -> bool {
        self.stop.is_some()
    }

    pub fn has_content(&self) -> bool {
        self.opened > 0
    }

    pub fn ended(&self) -> bool {
        self.ended
    }

    pub fn end(&mut self) -> Result<(), Fault> {
        if self.ended {
            return Ok(());
        }
        for (key, mut block) in std::mem::take(&mut self.waiting) {
            let Content::ToolCall(call) = &mut block.content else { continue };
            let arguments = std::mem::take(&mut call.arguments);
            self.begin(Open::Call { key, arguments: String::new() }, block);
            self.extend_call(key, arguments);
        }
        self.close();
        let stop = match self.stop.take().unwrap_or_default() {
            StopReason::EndTurn if self.called => StopReason::ToolCalls,
            StopReason::Other(reason) if !self.has_content() => {
                return Err(Fault::upstream(format!("the model gave no answer: {reason}")));
            }
            reason => reason,
        };
        self.ended = true;
        self.events.extend([Event::Usage(self.meter.usage()), Event::Stop(stop)]);
        Ok(())
    }

    fn extend_call(&mut self, key: u64, text: String) {
        if let Some((_, block)) = self.waiting.iter_mut().rfind(|(waiting, _)| *waiting == key) {
            if let Content::ToolCall(call) = &mut block.content {
                call.arguments.push_str(&text);
            }
        } else if let Some(Open::Call { key: current, arguments }) = &mut self.open
            && *current == key
            && !text.is_empty()
        {
            arguments.push_str(&text);
            self.delta(text);
        }
    }

    fn enter(&mut self, kind: Open, empty: Content) {
        if self.open.as_ref() != Some(&kind) {
            self.begin(kind, empty.into());
        }
    }

    fn begin(&mut self, kind: Open, block: Block) {
        self.close();
        self.events.push(Event::Open { index: self.opened, block });
        self.opened += 1;
        self.open = Some(kind);
    }

    fn delta(&mut self, text: String) {
        self.events.push(Event::Delta { index: self.opened - 1, text });
    }
}
