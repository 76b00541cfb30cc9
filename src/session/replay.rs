//! Stored turns as the events that they gave, for a client that missed them.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::chat::{Content, ToolCall};
use crate::event::{CallReport, Ending, Event, PromptId, Report};
use crate::transcript::{self, Entry, Record};

const MOST_RECORDS: usize = 2000;
pub const RESUMED: &str = "the daemon restarted; the turn goes on";

/// From `prompt` to the end of the file, or nothing if it is not there. This blocks.
pub fn since(path: &Path, prompt: PromptId) -> Result<Vec<Event>> {
    let unreadable = || format!("cannot read {}", path.display());
    let (mut later, mut skipped) = (Vec::new(), false);
    for record in transcript::last_records(path).with_context(unreadable)? {
        match record.with_context(unreadable)? {
            Record::Message(entry) if entry.prompt_id() == Some(prompt) => {
                let mut replay = Replay::default();
                replay.message(&entry);
                replay.events.extend(skipped.then_some(Event::Skipped));
                later.into_iter().rev().for_each(|record| replay.record(record));
                return Ok(replay.events);
            }
            record if later.len() < MOST_RECORDS => later.push(record),
            _ => skipped = true,
        }
    }
    Ok(Vec::new())
}

#[derive(Default)]
struct Replay {
    events: Vec<Event>,
    open_calls: Vec<ToolCall>,
    last_words: String,
}

impl Replay {
    fn record(&mut self, record: Record) {
        match record {
            Record::Message(entry) => self.message(&entry),
            Record::Resumed(_) => self.events.push(Event::Notice(RESUMED.into())),
            Record::Ended(Ending::Paused, _) => {}
            Record::Ended(ending, spent) => {
                let text = std::mem::take(&mut self.last_words);
                self.events.push(Event::Ended(Arc::new(Report { text, spent, ..ending.into() })));
            }
            _ => {}
        }
    }

    fn message(&mut self, entry: &Entry) {
        if entry.is_prompt() {
            let kind = if entry.starts_turn() { Event::Started } else { Event::Steered };
            return self.events.extend(entry.said().map(kind));
        }
        for block in &entry.message.blocks {
            match &block.content {
                Content::Text(text) => self.events.push(Event::Text(text.clone())),
                Content::Thinking(text) => self.events.push(Event::Thinking(text.clone())),
                Content::ToolResult(result) => {
                    let call = self.open_calls.iter().position(|call| call.id == result.call_id);
                    let Some(call) = call.map(|at| self.open_calls.remove(at)) else { continue };
                    self.events.push(Event::CallEnded(CallReport::of(&call.name, result).into()));
                    self.events.extend(self.open_calls.is_empty().then_some(Event::RoundEnded));
                }
                _ => {}
            }
        }
        if entry.is_reply() {
            self.open_calls = entry.message.tool_calls().cloned().collect();
            let calls = Some(&self.open_calls[..]).filter(|calls| !calls.is_empty());
            self.events.extend(calls.map(|calls| Event::Calls(calls.into())));
            if let Some(text) = Some(entry.message.text()).filter(|text| !text.trim().is_empty()) {
                self.last_words = text;
            }
        }
    }
}
