//! A conversation's events as the page reads them. Ids are strings, as they overflow its numbers.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use similar::TextDiff;

use crate::event::todo::TodoList;
use crate::protocol::Event;
use crate::protocol::wire;

const DIFF_TIME: Duration = Duration::from_millis(100);

pub fn to_json(event: Event) -> Option<Value> {
    Some(match event {
        Event::Prompt(prompt) => json!({
            "type": "prompt", "id": prompt.id.to_string(), "text": prompt.content,
            "state": prompt.state().as_str_name().to_lowercase(),
            "speaker": prompt.speaker, "job": prompt.job, "files": prompt.files,
        }),
        Event::Chunk(chunk) => json!({"type": "text", "text": chunk.content}),
        Event::Thinking(chunk) => json!({"type": "thinking", "text": chunk.content}),
        Event::Notice(notice) => json!({"type": "notice", "text": notice.content}),
        Event::ToolStart(start) => calls(&start.calls),
        Event::ToolResult(result) => json!({
            "type": "result", "id": result.call_id, "output": result.output, "failed": result.is_error,
            "ms": result.duration_ms, "patch": result.diff.map(|it| patch(&it.old, &it.new, it.everywhere)),
        }),
        Event::AskUser(ask) => json!({
            "type": "question", "id": ask.id.to_string(), "approval": ask.approval,
            "questions": ask.questions.iter().map(question).collect::<Value>(),
            "patch": ask.diff.map(|it| patch(&it.old, &it.new, it.everywhere)),
        }),
        Event::AskClosed(_) => json!({"type": "answered"}),
        Event::CaughtUp(_) => json!({"type": "caught_up"}),
        Event::End(end) => json!({
            "type": "end", "error": end.error, "cancelled": end.cancelled, "paused": end.paused,
            "model": end.model, "usage": end.usage,
            "cost_usd": end.cost_microdollars.map(|cost| cost as f64 / 1e6),
        }),
        Event::Start(_) | Event::ToolsComplete(_) => return None,
    })
}

/// Messages that 0.1.0 stored have no id that a replay could start from.
pub fn of_history(entries: &[wire::HistoryEntry]) -> Vec<Value> {
    let mut events = Vec::new();
    for entry in entries {
        let text = &entry.content;
        match entry.role.as_str() {
            "user" => events.push(json!({"type": "prompt", "state": "stored", "text": text})),
            "assistant" => {
                events.extend([json!({"type": "text", "text": text}), calls(&entry.calls)]);
            }
            "tool" => events.push(
                json!({"type": "result", "id": entry.call_id, "output": text, "failed": entry.is_error}),
            ),
            _ => events.push(json!({"type": "notice", "text": text})),
        }
    }
    events
}

/// The arguments of the tools that change a file. A replayed result has no diff, so these stand in.
#[derive(Deserialize)]
struct FileChange {
    #[serde(default)]
    old: String,
    #[serde(alias = "content")]
    new: String,
    #[serde(default)]
    all: bool,
}

fn calls(calls: &[wire::ToolCallInfo]) -> Value {
    let call = |call: &wire::ToolCallInfo| {
        let changes_file = matches!(call.name.as_str(), "edit_file" | "write_file");
        let change = changes_file.then(|| serde_json::from_str::<FileChange>(&call.arguments).ok());
        let patch = change.flatten().map(|change| patch(&change.old, &change.new, change.all));
        let todo = TodoList::of_call(&call.name, &call.arguments);
        let todo = todo.map(|it| json!({"progress": it.progress(), "text": it.to_string()}));
        json!({"id": call.id, "name": call.name, "arguments": call.arguments, "patch": patch, "todo": todo})
    };
    json!({"type": "calls", "calls": calls.iter().map(call).collect::<Value>()})
}

fn question(question: &wire::AskQuestion) -> Value {
    let options = question.options.iter();
    let options = options.map(|it| json!({"label": it.label, "description": it.description}));
    json!({"text": question.question, "many": question.multi_select, "options": options.collect::<Value>()})
}

/// Without line numbers, as `old` may be any part of its file.
fn patch(old: &str, new: &str, everywhere: bool) -> String {
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(old, new);
    let text = diff.unified_diff().missing_newline_hint(false).to_string();
    let lines = text.split_inclusive('\n').skip(1);
    let lines = lines.map(|line| if line.starts_with("@@") { "@@\n" } else { line });
    everywhere.then_some("@@ at every occurrence\n").into_iter().chain(lines).collect()
}
