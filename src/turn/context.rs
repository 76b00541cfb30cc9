//! What the model is shown: a prefix that stays the same from turn to turn, then the conversation.

use futures_util::future::BoxFuture;
use jiff::tz::TimeZone;

use super::media;
use crate::chat::{Block, CacheMark, Content, Effort, Message, Reasoning, Request, Tool};
use crate::event::{Origin, Role};
use crate::llm::dialect::estimate_tokens;
use crate::memory::Quotes;
use crate::transcript::{Entry, Log};

const PLAN_MODE: &str = "\nPlan mode: nothing can be changed. Find out what you need, and reply with a \
    plan for the user to accept.";
const PLAN_MODE_ENDED: &str = "\nPlan mode is over: you may change things now.";

/// A conversation stores which memories were recalled, and never what they say.
pub trait Memories: Send + Sync {
    fn quotes(&self, files: Vec<String>) -> BoxFuture<'_, Quotes>;
}

/// The parts of a turn's requests that are not in the conversation's file.
pub struct Frame {
    pub model: String,
    pub system: String,
    pub tools: Vec<Tool>,
    pub thinking: bool,
    /// The text of the recalled memories, by their files. One that was forgotten since is absent.
    pub memories: Quotes,
}

impl Frame {
    /// The `without_media` last entries lose their media, as do those that this model has refused.
    pub fn request(&self, log: &Log, window: Option<u64>, without_media: usize) -> Request {
        let mut request = self.prefix();
        mark_last(&mut request.messages);
        request.messages.extend(log.summary().map(summary_message));
        let (zone, entries) = (TimeZone::system(), log.entries());
        let last_reply = entries.iter().rposition(Entry::is_reply);
        for (at, entry) in entries.iter().enumerate() {
            let mut message = entry.message.clone();
            if at + without_media >= entries.len() || media::was_refused(entry, &self.model) {
                media::replace_with_names(&mut message.blocks);
            }
            if let Some(note) = note(entry, &zone) {
                prepend(&mut message, &note, self.recalled(entry));
            }
            if let Some(window) = window {
                // At four bytes to a token, a result may fill a quarter of the window.
                clip_results(&mut message, window as usize);
            }
            if last_reply == Some(at) {
                // Where the last request ended: a provider looks only so far back from a mark.
                mark_last(&mut request.messages);
            }
            request.messages.push(message);
        }
        mark_last(&mut request.messages);
        request
    }

    fn recalled(&self, entry: &Entry) -> impl Iterator<Item = &str> {
        let files = entry.prompt.iter().flat_map(|prompt| &prompt.recalled);
        files.filter_map(|file| self.memories.get(file).map(|text| &**text))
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
        let memories = rest.iter().flat_map(|entry| self.recalled(entry)).map(text_tokens);
        known.saturating_add(rest.iter().map(entry_tokens).chain(memories).sum())
    }
}

pub fn entry_tokens(entry: &Entry) -> u64 {
    estimate_tokens(&Request { messages: vec![entry.message.clone()], ..Request::default() })
}

pub fn text_tokens(text: &str) -> u64 {
    estimate_tokens(&Request { messages: vec![Message::user(text)], ..Request::default() })
}

/// What is said beside a prompt. It does not come from the clock, so it is the same in every later turn.
fn note(entry: &Entry, zone: &TimeZone) -> Option<String> {
    let sent = entry.at.filter(|_| entry.is_prompt())?.to_zoned_datetime(zone.clone());
    let mut note = sent.strftime("Sent %a %Y-%m-%d %H:%M %Z").to_string();
    if let Some(prompt) = &entry.prompt {
        match (&prompt.name, prompt.person.role) {
            _ if prompt.origin == Origin::Hook => note += " by a hook, not by the user",
            (None, Role::Owner) => {}
            (Some(name), Role::Owner) => note += &format!(" by the owner, {name:?}"),
            (name, Role::Guest) => {
                note += &format!(" by a guest, {:?}", name.as_ref().unwrap_or(&prompt.person.id));
            }
        }
        if prompt.steers {
            note += ", while you were working";
        }
        note += match prompt.plan {
            Some(true) => PLAN_MODE,
            Some(false) => PLAN_MODE_ENDED,
            None => "",
        };
        if let Origin::Job(id) = prompt.origin {
            note += &format!(
                "\nThis is scheduled job {id}, now due. Do it; reply with what to send the user, or NO_REPLY to send nothing."
            );
        }
    }
    Some(note)
}

fn summary_message(summary: &str) -> Message {
    Message::user(format!("A summary of our conversation so far:\n\n{summary}"))
}

fn mark_last(messages: &mut [Message]) {
    if let Some(block) = messages.last_mut().and_then(|message| message.blocks.last_mut()) {
        block.cache = Some(CacheMark::FiveMinutes);
    }
}

fn prepend<'a>(message: &mut Message, note: &'a str, recalled: impl Iterator<Item = &'a str>) {
    let (mut parts, mut recalled) = (vec!["<context>", note], recalled.peekable());
    if recalled.peek().is_some() {
        parts.push("\n<recall>\nSaved memories that may be relevant:");
        parts.extend(recalled.flat_map(|memory| ["\n\n", memory]));
        parts.push("\n</recall>");
    }
    parts.push("</context>\n\n");
    match message.blocks.first_mut().map(|block| &mut block.content) {
        Some(Content::Text(text)) => {
            *text = parts.into_iter().chain([text.as_str()]).collect::<Vec<_>>().concat()
        }
        _ => message.blocks.insert(0, Block::text(parts.concat())),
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
