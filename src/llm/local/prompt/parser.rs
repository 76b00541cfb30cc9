//! Splits a model's answer, as it arrives, into reasoning, text and tool calls.

use std::collections::HashMap;

use super::arguments::{self, Arguments, Kinds};
use super::syntax::{CallSyntax, MESSAGE_BODY, MESSAGE_END, Notation, ThinkSyntax};
use crate::chat::{Content, Event, Tool, ToolCall};
use crate::llm::dialect::partial_start;

pub struct Parser {
    calls: Option<&'static CallSyntax>,
    marks: Option<&'static ThinkSyntax>,
    /// By tool, for a notation that needs them.
    kinds: HashMap<String, Kinds>,
    anchored: bool,
    slip: Option<(&'static str, &'static str)>,
    state: State,
    arguments: Arguments,
    /// Text whose meaning is not yet known.
    held: String,
    blocks: usize,
    block_is_open: bool,
    called: bool,
    events: Vec<Event>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    /// Nothing but white space has come since the start, or since the last block ended.
    Start,
    Thinking,
    Text,
    /// Skips so many bytes of syntax, then reads a tool's name.
    Name(usize),
    Arguments,
    AfterCall,
}

impl Parser {
    pub fn new(
        calls: Option<&'static CallSyntax>,
        tools: &[Tool],
        marks: Option<&'static ThinkSyntax>,
    ) -> Self {
        let tagged = tools.iter().filter(|_| calls.is_some_and(|c| c.notation == Notation::Tags));
        let kinds = tagged.map(|tool| (tool.name.clone(), arguments::kinds(&tool.parameters)));
        Self {
            calls,
            marks,
            kinds: kinds.collect(),
            arguments: Arguments::default(),
            anchored: calls.is_some_and(|syntax| syntax.anchored),
            slip: calls.and_then(|syntax| syntax.slip),
            state: State::Start,
            held: String::new(),
            blocks: 0,
            block_is_open: false,
            called: false,
            events: Vec::new(),
        }
    }

    /// A grammar holds the whole answer, so a call comes at its start and is spelt properly.
    pub fn forced(self, yes: bool) -> Self {
        if yes { Self { anchored: true, slip: None, ..self } } else { self }
    }

    /// The prompt has opened the model's reasoning.
    pub fn thinking(self, yes: bool) -> Self {
        Self { state: if yes { State::Thinking } else { self.state }, ..self }
    }

    /// The prompt ends in the middle of the answer's text.
    pub fn continuing(self, yes: bool) -> Self {
        Self { state: if yes { State::Text } else { self.state }, ..self }
    }

    /// The marks of the reasoning in progress.
    pub fn open_thought(&self) -> Option<&'static ThinkSyntax> {
        self.marks.filter(|_| self.state == State::Thinking)
    }

    /// What has been written of a call that has started but has no name yet.
    pub fn call_so_far(&self) -> Option<&str> {
        matches!(self.state, State::Name(_)).then_some(&self.held)
    }

    pub fn is_in_call(&self) -> bool {
        matches!(self.state, State::Name(_) | State::Arguments | State::AfterCall)
    }

    pub fn has_called(&self) -> bool {
        self.called
    }

    pub fn push(&mut self, text: &str) -> Vec<Event> {
        self.held.push_str(text);
        while let Some(next) = self.advance() {
            self.state = next;
        }
        std::mem::take(&mut self.events)
    }

    /// Ends the answer: what was held back in case it became a mark is text after all.
    pub fn finish(&mut self) -> Vec<Event> {
        // Where a call is plain JSON, an answer in JSON can begin as one does.
        let only_resembles = self.calls.is_some_and(|syntax| syntax.anchored);
        if self.has_channels() {
            self.held.truncate(match self.state {
                State::Start => 0,
                _ => self.held.find(MESSAGE_END).unwrap_or(self.held.len()),
            });
        }
        if !self.is_in_call() || (only_resembles && self.call_so_far().is_some()) {
            self.emit(self.held.len());
        }
        self.close();
        std::mem::take(&mut self.events)
    }

    /// Uses as much of the held text as it can. `Some` is a change of state.
    fn advance(&mut self) -> Option<State> {
        match self.state {
            State::Start if self.has_channels() => self.header(),
            State::Text if self.has_channels() => self.message(),
            State::Start => self.start(),
            State::Thinking => self.thought(self.marks?),
            State::Text => self.text(),
            State::Name(skip) => self.name(self.calls?, skip),
            State::Arguments => self.arguments(),
            State::AfterCall => {
                let syntax = self.calls?;
                let next = syntax.next?;
                let more = self.held.strip_prefix(syntax.close)?.starts_with(next);
                more.then_some(State::Name(syntax.close.len() + next.len()))
            }
        }
    }

    fn has_channels(&self) -> bool {
        self.marks.is_some_and(|marks| marks.has_channels)
    }

    fn header(&mut self) -> Option<State> {
        let (header, body) = match self.held.split_once(MESSAGE_BODY) {
            Some((header, body)) => (header, Some(body)),
            None => (self.held.as_str(), None),
        };
        if let Some(syntax) = self.calls
            && let Some(at) = header.find(syntax.trigger)
            && opens_call(syntax, self.held.split_at(at).1)
        {
            self.held.drain(..at);
            return Some(State::Name(syntax.open.len()));
        }
        let state = if header.contains("analysis") { State::Thinking } else { State::Text };
        self.held = body?.to_owned();
        Some(state)
    }

    fn message(&mut self) -> Option<State> {
        let Some(end) = self.held.find(MESSAGE_END).filter(|_| !self.anchored) else {
            self.emit(if self.anchored {
                self.held.len()
            } else {
                partial_start(&self.held, MESSAGE_END)
            });
            return None;
        };
        self.emit(end);
        self.close();
        Some(State::Start)
    }

    fn start(&mut self) -> Option<State> {
        self.held = self.held.trim_start().to_owned();
        if let Some(marks) = self.marks {
            if let Some(thought) = self.held.strip_prefix(marks.open) {
                self.held = thought.to_owned();
                return Some(State::Thinking);
            } else if marks.open.starts_with(&self.held) {
                return None;
            }
        }
        if let Some((slip, meant)) = self.slip {
            if let Some(rest) = self.held.strip_prefix(slip) {
                self.held = [meant, rest].concat();
            } else if slip.starts_with(&self.held) {
                return None;
            }
        }
        match self.calls {
            Some(syntax) if opens_call(syntax, &self.held) => Some(State::Name(syntax.open.len())),
            Some(syntax) if syntax.trigger.starts_with(&self.held) => None,
            _ => (!self.held.is_empty()).then_some(State::Text),
        }
    }

    fn thought(&mut self, marks: &ThinkSyntax) -> Option<State> {
        if !self.block_is_open {
            self.held = self.held.trim_start().to_owned();
        }
        let Some((thought, rest)) = self.held.split_once(marks.close) else {
            self.emit_before(partial_start(&self.held, marks.close));
            return None;
        };
        let (end, rest) = (thought.len(), rest.to_owned());
        self.emit_before(end);
        self.close();
        self.held = rest;
        Some(State::Start)
    }

    fn text(&mut self) -> Option<State> {
        let Some(syntax) = self.calls.filter(|_| !self.anchored) else {
            self.emit(self.held.len());
            return None;
        };
        let mut triggers = self.held.match_indices(syntax.trigger).map(|(at, _)| at);
        let proper = triggers.find(|&at| opens_call(syntax, self.held.split_at(at).1));
        let slipped = self.slip.and_then(|(slip, _)| self.held.find(slip));
        let Some(at) = proper.into_iter().chain(slipped).min() else {
            let marks = self.slip.map(|(slip, _)| slip).into_iter().chain([syntax.trigger]);
            let unsure = marks.map(|mark| partial_start(&self.held, mark)).min()?;
            self.emit_before(unsure);
            return None;
        };
        self.emit_before(at);
        self.close();
        Some(State::Start)
    }

    fn name(&mut self, syntax: &CallSyntax, skip: usize) -> Option<State> {
        let call = self.held.get(skip..)?;
        let (name, rest) = match syntax.middle {
            "" => call.split_at(call.find('{')?),
            middle => {
                let spellings = syntax.other_middle.into_iter().chain([middle]);
                spellings.filter_map(|it| call.split_once(it)).min_by_key(|(name, _)| name.len())?
            }
        };
        self.arguments = Arguments::new(self.kinds.get(name).cloned().unwrap_or_default());
        let id: String = std::iter::repeat_with(fastrand::alphanumeric).take(24).collect();
        let call =
            ToolCall { id: format!("call_{id}"), name: name.into(), arguments: String::new() };
        self.held = rest.to_owned();
        self.open(Content::ToolCall(call));
        self.called = true;
        Some(State::Arguments)
    }

    fn arguments(&mut self) -> Option<State> {
        let text = self.arguments.read(&mut self.held);
        if !text.is_empty() {
            self.events.push(Event::Delta { index: self.blocks, text });
        }
        self.arguments.has_ended().then(|| {
            self.close();
            State::AfterCall
        })
    }

    /// Emits the text before what may be a mark, without the white space that would belong to it.
    fn emit_before(&mut self, mark: usize) {
        self.emit(self.held.split_at(mark).0.trim_end().len());
    }

    fn emit(&mut self, length: usize) {
        if length == 0 {
            return;
        }
        if !self.block_is_open {
            self.open(match self.state {
                State::Thinking => Content::Thinking(String::new()),
                _ => Content::Text(String::new()),
            });
        }
        let text = self.held.drain(..length).collect();
        self.events.push(Event::Delta { index: self.blocks, text });
    }

    fn open(&mut self, content: Content) {
        self.events.push(Event::Open { index: self.blocks, block: content.into() });
        self.block_is_open = true;
    }

    fn close(&mut self) {
        if std::mem::take(&mut self.block_is_open) {
            self.events.push(Event::Close { index: self.blocks, signature: None });
            self.blocks += 1;
        }
    }
}

fn opens_call(syntax: &CallSyntax, text: &str) -> bool {
    text.starts_with(syntax.open)
        || (text.starts_with(syntax.trigger) && syntax.open.starts_with(text))
}
