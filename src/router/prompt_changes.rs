//! Finds where an agent's prompt first differs from its previous one, by digests of their parts.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;

use crate::chat::{Block, Content, MediaSource, Message, Reasoning, Request, Role, Schema};
use crate::store::PromptChange;

const MAX_CONVERSATIONS: usize = 128;

/// The latest conversations, newest first.
#[derive(Default)]
pub struct PromptChanges(Mutex<VecDeque<(Arc<str>, Outline)>>);

struct Outline {
    at: Instant,
    provider: String,
    model: String,
    reasoning: Option<Reasoning>,
    tools: Vec<(String, u64, Schema)>,
    /// The instructions, the project's guides and the memory overview.
    system: [u64; 3],
    messages: Vec<u64>,
}

impl PromptChanges {
    /// `None` for a call that asks for no caching, such as a title's.
    pub fn note(
        &self,
        conversation: &Arc<str>,
        provider: &str,
        model: &str,
        request: &Request,
    ) -> Option<PromptChange> {
        request.messages.iter().flat_map(|it| &it.blocks).find_map(|block| block.cache)?;
        let new = Outline::of(provider, model, request);
        let mut known = self.0.lock();
        let position = known.iter().position(|(name, _)| name == conversation);
        let old = position.and_then(|position| known.remove(position));
        let change = old.map_or(PromptChange::First, |(_, old)| old.change_to(&new));
        known.truncate(MAX_CONVERSATIONS - 1);
        known.push_front((conversation.clone(), new));
        Some(change)
    }
}

impl Outline {
    fn of(provider: &str, model: &str, request: &Request) -> Self {
        let (system, rest): (Vec<_>, Vec<_>) =
            request.messages.iter().partition(|message| message.role == Role::System);
        let system: String = system.into_iter().map(Message::text).collect();
        let (system, memory) = system.split_once("\n\n<memory>\n").unwrap_or((&system, ""));
        let (system, project) = system.split_once("\n\n<project>\n").unwrap_or((system, ""));
        let tools = request
            .tools
            .iter()
            .map(|tool| (tool.name.clone(), digest(&tool.description), tool.parameters.clone()));
        Self {
            at: Instant::now(),
            provider: provider.to_owned(),
            model: model.to_owned(),
            reasoning: request.reasoning,
            tools: tools.collect(),
            system: [system, project, memory].map(digest),
            messages: rest.into_iter().map(|message| digest_blocks(&message.blocks)).collect(),
        }
    }

    /// In the order that providers read a prompt.
    fn change_to(self, new: &Self) -> PromptChange {
        if (&self.provider, &self.model) != (&new.provider, &new.model) {
            return PromptChange::Deployment { provider: self.provider, model: self.model };
        }
        let added = new.tools.iter().find(|tool| !self.tools.contains(tool));
        if let Some((name, ..)) = added.or(self.tools.iter().find(|it| !new.tools.contains(it))) {
            return PromptChange::Tool { name: name.clone() };
        }
        let parts = [PromptChange::Instructions, PromptChange::Project, PromptChange::Memory];
        let mut parts = parts.into_iter().zip(self.system.into_iter().zip(new.system));
        if let Some((part, _)) = parts.find(|(_, (old, new))| old != new) {
            return part;
        }
        if self.reasoning != new.reasoning {
            return PromptChange::Thinking;
        }
        let kept = self.messages.iter().zip(&new.messages).take_while(|(a, b)| a == b).count();
        if kept < self.messages.len() {
            return PromptChange::Message { number: kept + 1 };
        }
        PromptChange::Nothing { idle_seconds: new.at.duration_since(self.at).as_secs() }
    }
}

fn digest(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

/// Without the cache marks, which move with every call.
fn digest_blocks(blocks: &[Block]) -> u64 {
    let each = blocks.iter().map(|block| match &block.content {
        Content::Text(text) | Content::Thinking(text) | Content::RedactedThinking(text) => {
            digest(text)
        }
        Content::Media(media) => match &media.source {
            MediaSource::Base64(text) | MediaSource::Url(text) => digest(text.len()),
        },
        Content::ToolCall(call) => digest((&call.id, &call.name, &call.arguments)),
        Content::ToolResult(result) => digest((&result.call_id, digest_blocks(&result.content))),
        Content::Opaque(opaque) => digest(opaque.value.to_string()),
    });
    digest(each.collect::<Vec<_>>())
}
