//! The one pass that makes a history legal for its target.
//!
//! Afterwards the turns start with the user's, none is empty, neighbours differ in role, every call
//! is answered at the head of the next turn, and only the target's own signatures remain.

use std::collections::{HashMap, HashSet};

use super::error::untranslatable;
use super::{Dialect, Target, json, media, names};
use crate::chat::{Block, Content, Fault, Message, Role, ToolCall, ToolResult};
use crate::config::provider::ReasoningField;

const NO_TEXT: &str = "(no text)";
/// Opens the line that Claude Code addresses to Anthropic. Bedrock refuses a prompt that holds it.
const ATTRIBUTION: &str = "x-anthropic-billing-header:";

pub struct History {
    pub system: Vec<Block>,
    pub turns: Vec<Message>,
    /// Whether it ended with a started reply that the target does not take.
    pub told_to_continue: bool,
}

impl History {
    /// `trust_unlabelled` takes signatures of unknown origin for the target's own.
    pub fn new(
        messages: &[Message],
        target: &Target,
        trust_unlabelled: bool,
    ) -> Result<Self, Fault> {
        let inline_system = target.rules.system_turns
            && matches!(target.dialect, Dialect::Chat | Dialect::Responses);
        let turns = Vec::with_capacity(messages.len());
        let mut history = Self { system: Vec::new(), turns, told_to_continue: false };
        // Whether the last turn holds a call or a result.
        let mut amid_calls = false;
        for message in messages {
            let own =
                message.origin.as_ref().map_or(trust_unlabelled, |model| *model == target.model);
            let (mut role, mut blocks) =
                (message.role, fit_blocks(&message.blocks, message, own, target)?);
            // No API takes reasoning that leads to nothing, as in a reply that was cut short.
            if target.dialect != Dialect::Chat || blocks.iter().all(Block::is_reasoning) {
                while blocks.pop_if(|block| block.is_reasoning()).is_some() {}
            }
            if role == Role::System && (!inline_system || amid_calls || history.turns.is_empty()) {
                if history.turns.is_empty() || !target.rules.binds_thinking {
                    history.system.extend(blocks);
                    continue;
                }
                // Moving it to the top would change what earlier thinking is bound to.
                role = Role::User;
                blocks.iter_mut().for_each(mark_as_system);
            }
            if message.role == Role::User || !blocks.is_empty() {
                amid_calls &= history.turns.last().is_some_and(|last| last.role == role);
                amid_calls |= message.tool_calls().count() + message.tool_results().count() > 0;
                history.push(role, blocks);
            }
        }
        history.pair_calls(target);
        history.fix_ends(target)?;
        Ok(history)
    }

    fn push(&mut self, role: Role, blocks: Vec<Block>) {
        match self.turns.last_mut() {
            Some(last) if last.role == role => last.blocks.extend(blocks),
            _ => self.turns.push(Message::new(role, blocks)),
        }
    }

    fn pair_calls(&mut self, target: &Target) {
        let mut used = HashSet::new();
        // For each call of the last turn, its id as it came and as it is sent.
        let mut open = Vec::new();
        for mut turn in std::mem::take(&mut self.turns) {
            let is_plain =
                open.is_empty() && !turn.blocks.is_empty() && turn.tool_results().next().is_none();
            if turn.role == Role::User && !is_plain {
                turn.blocks = with_results(std::mem::take(&mut open), turn.blocks, target);
            }
            for block in &mut turn.blocks {
                if let Content::ToolCall(call) = &mut block.content {
                    let original = call.id.clone();
                    if !names::accepts_id(target, original.as_bytes()) {
                        call.id = names::substitute_id(target, &original);
                    }
                    // Some models count from zero in every turn, and Anthropic wants ids unique.
                    while !used.insert(call.id.clone()) {
                        call.id =
                            names::substitute_id(target, &format!("{}#{}", call.id, used.len()));
                    }
                    open.push((original, call.id.clone()));
                }
            }
            self.turns.push(turn);
        }
        if !open.is_empty() {
            self.push(Role::User, with_results(open, Vec::new(), target));
        }
    }

    fn fix_ends(&mut self, target: &Target) -> Result<(), Fault> {
        let lenient = matches!(target.dialect, Dialect::Chat | Dialect::Responses);
        match self.turns.first() {
            None if self.system.is_empty() => {
                return Err(Fault::invalid("the request has no messages"));
            }
            None => {
                let lone_prompt = std::mem::take(&mut self.system);
                self.push(Role::User, lone_prompt);
            }
            Some(first) if first.role != Role::User && !lenient => {
                self.turns.insert(0, Message::user(NO_TEXT));
            }
            Some(_) => {}
        }
        if let Some(last) = self.turns.last_mut().filter(|last| last.role == Role::Assistant) {
            if !target.rules.prefill {
                self.turns.push(Message::user("Continue."));
                self.told_to_continue = true;
            } else if let Some(Content::Text(text)) = last.blocks.last_mut().map(|b| &mut b.content)
            {
                text.truncate(text.trim_end().len());
            }
        }
        Ok(())
    }

    /// Turns calls and results into text, for a provider that takes them only while tools are on offer.
    pub fn tools_as_text(&mut self) {
        for turn in &mut self.turns {
            for block in std::mem::take(&mut turn.blocks) {
                match block.content {
                    Content::ToolCall(ToolCall { id, name, arguments }) => {
                        turn.blocks
                            .push(Block::text(format!("Tool call {id}: {name} {arguments}")));
                    }
                    Content::ToolResult(result) => turn.blocks.extend(result_as_text(result)),
                    _ => turn.blocks.push(block),
                }
            }
        }
    }

    /// Whether the reply continues a turn that began without thinking, which Claude cannot then start.
    pub fn continues_unthinking_turn(&self) -> bool {
        let is_prompt =
            |turn: &Message| turn.role == Role::User && turn.tool_results().next().is_none();
        let opening = self.turns.iter().rev().take_while(|turn| !is_prompt(turn)).last();
        opening.and_then(|turn| turn.blocks.first()).is_some_and(|block| !block.is_reasoning())
    }
}

fn mark_as_system(block: &mut Block) {
    if let Content::Text(text) = &mut block.content {
        *text = format!("<system>{text}</system>");
    }
}

/// Copies the blocks that the target can take, in the shape that it takes them.
fn fit_blocks(
    blocks: &[Block],
    message: &Message,
    own: bool,
    target: &Target,
) -> Result<Vec<Block>, Fault> {
    let replay = target.rules.reasoning_field;
    let (signs, redacts) = match target.dialect {
        Dialect::Chat => {
            let details = replay == ReasoningField::ReasoningDetails;
            (details, details)
        }
        Dialect::Messages | Dialect::Converse => (true, true),
        Dialect::Responses | Dialect::Gemini => (message.origin.is_some(), false),
    };
    let reads_unsigned = target.dialect == Dialect::Chat
        && matches!(replay, ReasoningField::ReasoningContent | ReasoningField::Reasoning);

    let mut kept: Vec<Block> = Vec::with_capacity(blocks.len());
    for block in blocks {
        let signature = block.signature.clone().filter(|signature| own && !signature.is_empty());
        let content = match &block.content {
            Content::Text(text) if text.trim().is_empty() => None,
            Content::Text(text)
                if message.role == Role::System
                    && target.dialect != Dialect::Messages
                    && text.starts_with(ATTRIBUTION)
                    && text.lines().nth(1).is_none() =>
            {
                None
            }
            Content::Thinking(_) if !(reads_unsigned || (signs && signature.is_some())) => None,
            Content::RedactedThinking(_) if !(redacts && own) => None,
            Content::Opaque(opaque)
                if target.dialect != Dialect::Messages
                    || opaque.format != super::anthropic::FORMAT =>
            {
                None
            }
            Content::Media(item) => match (message.role, target.dialect) {
                (Role::User, _) | (Role::Assistant, Dialect::Gemini) => {
                    Some(media::fit(item, target)?)
                }
                (Role::Assistant, _) => Some(Content::Text(format!("({} not shown)", item.mime))),
                (Role::System, _) => return Err(untranslatable("media in a system prompt")),
            },
            Content::ToolCall(_) if message.role != Role::Assistant => {
                return Err(Fault::invalid("a tool call must be in an assistant message"));
            }
            Content::ToolResult(_) if message.role != Role::User => {
                return Err(Fault::invalid("a tool result must be in a user message"));
            }
            Content::ToolCall(call) => Some(Content::ToolCall(ToolCall {
                id: call.id.clone(),
                name: names::tool_name(target.dialect, &call.name).into_owned(),
                arguments: json::arguments_object(&call.arguments).into_owned(),
            })),
            Content::ToolResult(result) => Some(Content::ToolResult(ToolResult {
                call_id: result.call_id.clone(),
                content: fit_blocks(&result.content, message, own, target)?,
                is_error: result.is_error,
            })),
            other => Some(other.clone()),
        };
        match (content, kept.last_mut()) {
            (Some(mut content), _) => {
                let mut cache = block.cache;
                // Only the result as a whole can carry a mark.
                if let Content::ToolResult(result) = &mut content {
                    cache =
                        result.content.iter_mut().fold(cache, |mark, b| b.cache.take().or(mark));
                }
                kept.push(Block { content, signature, cache });
            }
            (None, Some(previous)) => previous.cache = block.cache.or(previous.cache),
            (None, None) => {}
        }
    }
    Ok(kept)
}

/// A user turn that starts with exactly one result for each of `calls`, in their order.
fn with_results(calls: Vec<(String, String)>, blocks: Vec<Block>, target: &Target) -> Vec<Block> {
    let media_fits = target.dialect != Dialect::Chat && target.rules.media_in_results;
    let mut turn = Vec::with_capacity(blocks.len());
    let mut displaced = Vec::new();
    let mut places: HashMap<String, Vec<usize>> = HashMap::new();
    for (at, block) in blocks.iter().enumerate().rev() {
        if let Content::ToolResult(result) = &block.content {
            places.entry(result.call_id.clone()).or_default().push(at);
        }
    }
    let mut blocks: Vec<_> = blocks.into_iter().map(Some).collect();
    for (original, id) in calls {
        let found =
            places.get_mut(&original).and_then(|places| blocks.get_mut(places.pop()?)?.take());
        let missing =
            || Content::ToolResult(ToolResult::error("", "No result was recorded.")).into();
        let mut block: Block = found.unwrap_or_else(missing);
        if let Content::ToolResult(result) = &mut block.content {
            if !media_fits && result.content.iter().any(|part| part.as_text().is_none()) {
                displaced.push(Block::text(format!("Attached to the result of {id}:")));
                displaced.extend(result.content.extract_if(.., |part| part.as_text().is_none()));
                result.content.push(Block::text("(The attachment follows.)"));
            }
            result.call_id = id;
        }
        turn.push(block);
    }
    turn.extend(displaced);
    for block in blocks.into_iter().flatten() {
        match block.content {
            Content::ToolResult(orphan) => turn.extend(result_as_text(orphan)),
            _ => turn.push(block),
        }
    }
    if turn.is_empty() {
        turn.push(Block::text(NO_TEXT));
    }
    turn
}

fn result_as_text(result: ToolResult) -> impl Iterator<Item = Block> {
    let text = format!("Result of tool call {}: {}", result.call_id, flagged_text(&result));
    let attachments = result.content.into_iter().filter(|part| part.as_text().is_none());
    std::iter::once(Block::text(text)).chain(attachments)
}

/// A result's text, for a format that has no other way to say that the tool failed.
pub fn flagged_text(result: &ToolResult) -> String {
    let text = result.text();
    let says_so = text.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("error"));
    if result.is_error && !says_so { format!("Error: {text}") } else { text }
}

/// The text blocks of a turn as one string.
pub fn joined_text(blocks: &[Block]) -> std::borrow::Cow<'_, str> {
    match blocks {
        [only] => only.as_text().unwrap_or_default().into(),
        _ => blocks.iter().filter_map(Block::as_text).collect::<Vec<_>>().join("\n\n").into(),
    }
}
