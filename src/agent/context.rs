//! What the model is shown: a prefix that stays the same from turn to turn, then the conversation.

use jiff::tz::TimeZone;

use crate::chat::{Block, CacheMark, Content, Effort, Message, Reasoning, Request, Role, Tool};
use crate::llm::dialect::estimate_tokens;
use crate::transcript::{Entry, Log};

/// The parts of a turn's requests that are not in the conversation's file.
pub struct Frame {
    pub model: String,
    pub system: String,
    pub tools: Vec<Tool>,
    /// Shown with this turn's prompt only, such as recalled memories.
    pub asides: Vec<String>,
    pub thinking: bool,
}

impl Frame {
    pub fn request(&self, log: &Log, window: Option<u64>) -> Request {
        let mut request = self.prefix();
        mark_last(&mut request.messages);
        request.messages.extend(log.summary().map(summary_message));
        let (zone, in_hand) =
            (TimeZone::system(), log.entries().iter().rposition(Entry::is_prompt));
        for (at, entry) in log.entries().iter().enumerate() {
            let mut message = entry.message.clone();
            if was_never_answered(log.entries(), at) {
                // The provider may have refused exactly this, and would do so in every later turn.
                name_media(&mut message.blocks);
            }
            let mut notes: Vec<String> = Vec::new();
            if let Some(sent) = entry.at.filter(|_| entry.is_prompt()) {
                // Read from the file, not the clock, so that it is the same in every later turn.
                notes.push(
                    sent.to_zoned_datetime(zone.clone())
                        .strftime("Sent %a %Y-%m-%d %H:%M %Z")
                        .to_string(),
                );
            }
            if in_hand == Some(at) {
                // The asides are gone next turn, so only what precedes them can be read from the cache then.
                mark_last(&mut request.messages);
                notes.extend(self.asides.iter().cloned());
            }
            if !notes.is_empty() {
                prepend(&mut message, &format!("<context>{}</context>\n\n", notes.join("\n")));
            }
            if let Some(window) = window {
                // At four bytes to a token, a result may fill a quarter of the window.
                clip_results(&mut message, window as usize);
            }
            request.messages.push(message);
        }
        mark_last(&mut request.messages);
        request
    }

    fn prefix(&self) -> Request {
        Request {
            model: self.model.clone(),
            messages: vec![Message::system(&self.system)],
            tools: self.tools.clone(),
            reasoning: self.thinking.then_some(Reasoning::Effort(Effort::High)),
            ..Request::default()
        }
    }

    /// Tokens that no compaction can save.
    pub fn overhead(&self) -> u64 {
        estimate_tokens(&self.prefix())
    }

    /// The context's size: what the provider last reported, and an estimate of the rest.
    pub fn tokens(&self, log: &Log) -> u64 {
        let unreported = || (self.overhead() + log.summary().map_or(0, text_tokens), log.entries());
        let (known, rest) = log.reported_tokens().unwrap_or_else(unreported);
        known.saturating_add(rest.iter().map(entry_tokens).sum())
    }
}

pub fn entry_tokens(entry: &Entry) -> u64 {
    estimate_tokens(&Request { messages: vec![entry.message.clone()], ..Request::default() })
}

pub fn text_tokens(text: &str) -> u64 {
    estimate_tokens(&Request { messages: vec![Message::user(text)], ..Request::default() })
}

/// Whether the user spoke again before the model had replied to this entry.
fn was_never_answered(entries: &[Entry], at: usize) -> bool {
    let is_reply = |entry: &Entry| entry.message.role == Role::Assistant;
    let next = entries.iter().skip(at + 1).find(|entry| entry.is_prompt() || is_reply(entry));
    next.is_some_and(Entry::is_prompt) && !entries.get(at).is_some_and(is_reply)
}

fn name_media(blocks: &mut [Block]) {
    for block in blocks {
        match &mut block.content {
            Content::Media(media) => {
                *block = Block::text(format!(
                    "[{} could not be shown]",
                    media.name.as_ref().unwrap_or(&media.mime)
                ))
            }
            Content::ToolResult(result) => name_media(&mut result.content),
            _ => {}
        }
    }
}

fn summary_message(summary: &str) -> Message {
    Message::user(format!("A summary of our conversation so far:\n\n{summary}"))
}

fn mark_last(messages: &mut [Message]) {
    if let Some(block) = messages.last_mut().and_then(|message| message.blocks.last_mut()) {
        block.cache = Some(CacheMark::FiveMinutes);
    }
}

fn prepend(message: &mut Message, note: &str) {
    match message.blocks.first_mut().map(|block| &mut block.content) {
        Some(Content::Text(text)) => text.insert_str(0, note),
        _ => message.blocks.insert(0, Block::text(note)),
    }
}

fn clip_results(message: &mut Message, limit: usize) {
    for block in &mut message.blocks {
        let Content::ToolResult(result) = &mut block.content else { continue };
        for part in &mut result.content {
            if let Content::Text(text) = &mut part.content {
                clip(text, limit);
            }
        }
    }
}

/// Keeps about `limit` bytes: the head and the tail.
pub fn clip(text: &mut String, limit: usize) {
    if text.len() > limit {
        let (head, tail) =
            (text.floor_char_boundary(limit / 2), text.ceil_char_boundary(text.len() - limit / 2));
        text.replace_range(head..tail, &format!("\n[{} bytes left out]\n", tail - head));
    }
}
