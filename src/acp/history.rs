//! A stored conversation, as the updates that it would have given.

use super::calls::Calls;
use super::editor::Editor;
use crate::protocol::wire::{HistoryEntry, ToolResultEvent};

/// `running` began a turn that is under way, whose events the daemon sends again.
pub fn replay(
    editor: &Editor,
    calls: &mut Calls,
    entries: Vec<HistoryEntry>,
    running: Option<u64>,
) {
    let has_ended = |entry: &HistoryEntry| running.is_none() || entry.prompt != running;
    for entry in entries.into_iter().take_while(has_ended) {
        match entry.role.as_str() {
            "user" => editor.user_said(entry.typed.unwrap_or(entry.content)),
            "assistant" => {
                editor.think(entry.thinking);
                editor.say(entry.content);
                entry.calls.iter().for_each(|call| calls.begin(call));
            }
            "tool" => calls.end(&ToolResultEvent {
                call_id: entry.call_id,
                output: entry.content,
                is_error: entry.is_error,
                ..Default::default()
            }),
            _ => editor.notice(&entry.content),
        }
        if let Some(error) = entry.error {
            editor.notice(&error);
        }
    }
    calls.fail_all();
}
