//! A reply as it arrives, and the whole reply that those events add up to.

use futures_util::stream::BoxStream;

use super::{Block, Content, Fault, Usage};

/// A good stream holds a `Stop`; one that is cut short ends with an `Err`. Dropping it cancels the call.
pub type EventStream = BoxStream<'static, Result<Event, Fault>>;

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// Indices count from zero in the order that blocks open. Text and arguments open empty.
    Open {
        index: usize,
        block: Block,
    },
    /// More text, thinking or tool arguments, as the block's kind says.
    Delta {
        index: usize,
        text: String,
    },
    Close {
        index: usize,
        signature: Option<String>,
    },
    /// The totals so far: a later one replaces an earlier one.
    Usage(Usage),
    Stop(StopReason),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum StopReason {
    #[default]
    EndTurn,
    ToolCalls,
    MaxTokens,
    StopSequence(Option<String>),
    ContentFilter,
    Refusal,
    ContextWindow,
    Other(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub blocks: Vec<Block>,
    pub usage: Usage,
    pub stop: StopReason,
}

impl Reply {
    /// Adds one event of a stream.
    pub fn push(&mut self, event: Event) {
        match event {
            Event::Open { block, .. } => self.blocks.push(block),
            Event::Delta { index, text } => {
                match self.blocks.get_mut(index).map(|b| &mut b.content) {
                    Some(Content::Text(so_far) | Content::Thinking(so_far)) => {
                        so_far.push_str(&text)
                    }
                    Some(Content::ToolCall(call)) => call.arguments.push_str(&text),
                    _ => {}
                }
            }
            Event::Close { index, signature } => {
                if let (Some(block), Some(_)) = (self.blocks.get_mut(index), &signature) {
                    block.signature = signature;
                }
            }
            Event::Usage(usage) => self.usage = usage,
            Event::Stop(stop) => self.stop = stop,
        }
    }
}
