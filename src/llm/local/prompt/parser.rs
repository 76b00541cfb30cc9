//! Splits a model's answer, as it arrives, into reasoning, text and tool calls.

use super::stop::partial_start;
use super::syntax::{CallSyntax, ThinkSyntax};
use crate::chat::{Content, Event, ToolCall};

pub struct Parser {
    calls: Option<&'static CallSyntax>,
    marks: Option<&'static ThinkSyntax>,
    anchored: bool,
    state: State,
    /// Text whose meaning is not yet known.
    held: String,
    blocks: usize,
    block_is_open: bool,
    called: bool,
    events: Vec<Event>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    /// Nothing but white space has come since the start, or since reasoning ended.
    Start,
    Thinking,
    Text,
    /// Skips so many bytes of syntax, then reads a tool's name.
    Name(usize),
    Arguments(Nesting),
    AfterCall,
}

/// Enough of JSON's structure to see where an object ends.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Nesting {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Nesting {
    fn ends_with(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'\\' if self.in_string => self.escaped = true,
            b'"' => self.in_string = !self.in_string,
            b'{' if !self.in_string => self.depth += 1,
            b'}' if !self.in_string => {
                self.depth = self.depth.saturating_sub(1);
                return self.depth == 0;
            }
            _ => {}
        }
        false
    }
}

impl Parser {
    pub fn new(calls: Option<&'static CallSyntax>, marks: Option<&'static ThinkSyntax>) -> Self {
        Self {
            calls,
            marks,
            anchored: calls.is_some_and(|syntax| syntax.anchored),
            state: State::Start,
            held: String::new(),
            blocks: 0,
            block_is_open: false,
            called: false,
            events: Vec::new(),
        }
    }

    /// Takes calls only at the start of the answer.
    pub fn anchored(self, yes: bool) -> Self {
        Self { anchored: self.anchored || yes, ..self }
    }

    /// The prompt has opened the model's reasoning.
    pub fn thinking(self, yes: bool) -> Self {
        Self { state: if yes { State::Thinking } else { self.state }, ..self }
    }

    /// The prompt ends in the middle of the answer's text.
    pub fn continuing(self, yes: bool) -> Self {
        Self { state: if yes { State::Text } else { self.state }, ..self }
    }

    /// The mark that would end the reasoning in progress.
    pub fn open_thought(&self) -> Option<&'static str> {
        self.marks.filter(|_| self.state == State::Thinking).map(|marks| marks.close)
    }

    /// What has been written of a call that has started but has no name yet.
    pub fn call_so_far(&self) -> Option<&str> {
        matches!(self.state, State::Name(_)).then_some(&self.held)
    }

    pub fn is_in_call(&self) -> bool {
        matches!(self.state, State::Name(_) | State::Arguments(_) | State::AfterCall)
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
        if !self.is_in_call() {
            self.emit(self.held.len());
        }
        self.close();
        std::mem::take(&mut self.events)
    }

    /// Uses as much of the held text as it can. `Some` is a change of state.
    fn advance(&mut self) -> Option<State> {
        match self.state {
            State::Start => self.start(),
            State::Thinking => self.thought(self.marks?),
            State::Text => self.text(),
            State::Name(skip) => self.name(self.calls?, skip),
            State::Arguments(nesting) => self.arguments(nesting),
            State::AfterCall => {
                let syntax = self.calls?;
                let next = syntax.next?;
                let more = self.held.strip_prefix(syntax.close)?.starts_with(next);
                more.then_some(State::Name(syntax.close.len() + next.len()))
            }
        }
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
        let Some(at) = triggers.find(|&at| opens_call(syntax, self.held.split_at(at).1)) else {
            self.emit_before(partial_start(&self.held, syntax.trigger));
            return None;
        };
        self.emit_before(at);
        self.close();
        self.held = self.held.trim_start().to_owned();
        Some(State::Name(syntax.open.len()))
    }

    fn name(&mut self, syntax: &CallSyntax, skip: usize) -> Option<State> {
        let (name, rest) = self.held.get(skip..)?.split_once(syntax.middle)?;
        let id: String = std::iter::repeat_with(fastrand::alphanumeric).take(24).collect();
        let call =
            ToolCall { id: format!("call_{id}"), name: name.into(), arguments: String::new() };
        self.held = rest.to_owned();
        self.open(Content::ToolCall(call));
        self.called = true;
        Some(State::Arguments(Nesting::default()))
    }

    fn arguments(&mut self, mut nesting: Nesting) -> Option<State> {
        let last = self.held.bytes().position(|byte| nesting.ends_with(byte));
        self.state = State::Arguments(nesting);
        self.emit(last.map_or(self.held.len(), |last| last + 1));
        last?;
        self.close();
        Some(State::AfterCall)
    }

    /// Emits the text before what may be a mark, less the white space that would belong to it.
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
