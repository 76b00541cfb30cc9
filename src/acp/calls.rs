//! Tool calls as the editor shows them: with a kind, a place and a diff. A to-do list is a plan.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use agent_client_protocol::v1::schema::{
    Diff, Plan, PlanEntry, PlanEntryPriority, PlanEntryStatus, SessionUpdate, ToolCall,
    ToolCallContent, ToolCallLocation, ToolCallStatus, ToolCallUpdate, ToolCallUpdateFields,
    ToolKind,
};
use serde_json::Value;

use super::editor::{Editor, fenced};
use crate::event::todo::{Progress, TodoList};
use crate::event::{first_line, subject};
use crate::protocol::wire;
use crate::terminal::visible;

pub struct Calls {
    editor: Editor,
    cwd: PathBuf,
    /// By the model's id, which some providers give again in a later round.
    open: HashMap<String, Open>,
    used_ids: HashSet<String>,
    /// The open call that waits for approval.
    asking: Option<String>,
}

struct Open {
    id: String,
    line: Option<u32>,
    todo: Option<TodoList>,
}

impl Calls {
    pub fn new(editor: Editor, cwd: PathBuf) -> Self {
        Self { editor, cwd, open: HashMap::new(), used_ids: HashSet::new(), asking: None }
    }

    pub fn begin(&mut self, call: &wire::ToolCallInfo) {
        let arguments: Value = serde_json::from_str(&call.arguments)
            .unwrap_or_else(|_| call.arguments.as_str().into());
        let (id, kind) = (self.unused_id(&call.id), kind_of(&call.name));
        let todo = TodoList::of_call(&call.name, &call.arguments);
        let subject = todo.as_ref().map_or_else(|| subject(&arguments), TodoList::progress);
        let title = match kind {
            ToolKind::Execute if call.name == "bash" => visible(&subject),
            _ => format!("{} {}", call.name, first_line(&visible(&subject))),
        };
        let line = arguments.get("offset").and_then(|line| line.as_u64()?.try_into().ok());
        let on_files = matches!(kind, ToolKind::Read | ToolKind::Edit | ToolKind::Search);
        let path = arguments.get("path").and_then(Value::as_str).filter(|_| on_files);
        let locations = Vec::from_iter(path.map(|path| self.location(path, line)));
        let shown = ToolCall::new(id.clone(), title.trim())
            .kind(kind)
            .status(ToolCallStatus::InProgress)
            .locations(locations)
            .raw_input(arguments);
        self.editor.update(SessionUpdate::ToolCall(shown));
        self.open.insert(call.id.clone(), Open { id, line, todo });
    }

    pub fn end(&mut self, result: &wire::ToolResultEvent) {
        let Some(Open { id, line, todo }) = self.open.remove(&result.call_id) else { return };
        let content: ToolCallContent = match &result.diff {
            Some(change) => self.diff(change, result.path.as_deref()),
            None => fenced("", &result.output).into(),
        };
        let locations = result.path.as_deref().map(|path| vec![self.location(path, line)]);
        let status =
            if result.is_error { ToolCallStatus::Failed } else { ToolCallStatus::Completed };
        let fields =
            ToolCallUpdateFields::new().status(status).content(vec![content]).locations(locations);
        self.editor.update(SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(id, fields)));
        if let Some(list) = todo.filter(|_| !result.is_error) {
            self.editor.update(SessionUpdate::Plan(plan(list)));
        }
    }

    /// The call that an approval is about. That of a delegated task has not been shown before.
    pub fn awaiting(&mut self, ask: &wire::AskUserEvent) -> ToolCallUpdate {
        let question = ask.questions.first().map_or("", |it| it.question.as_str());
        let mut content: Vec<ToolCallContent> = vec![fenced("", &visible(question)).into()];
        content.extend(ask.diff.as_ref().map(|change| self.diff(change, None)));
        let fields = ToolCallUpdateFields::new().status(ToolCallStatus::Pending).content(content);
        if let Some(open) = self.open.get(&ask.call_id) {
            self.asking = Some(ask.call_id.clone());
            return ToolCallUpdate::new(open.id.clone(), fields);
        }
        let id = self.unused_id(&format!("ask-{}", ask.id));
        let shown = ToolCall::new(id.clone(), first_line(&visible(question)));
        self.editor.update(SessionUpdate::ToolCall(shown));
        self.open
            .insert(format!("ask-{}", ask.id), Open { id: id.clone(), line: None, todo: None });
        ToolCallUpdate::new(id, fields)
    }

    pub fn question_closed(&mut self, ask: u64) {
        if let Some(open) = self.asking.take().and_then(|call| self.open.get(&call)) {
            self.set_status(open.id.clone(), ToolCallStatus::InProgress);
        }
        // No result will come for a delegated task's call.
        if let Some(open) = self.open.remove(&format!("ask-{ask}")) {
            self.set_status(open.id, ToolCallStatus::Completed);
        }
    }

    pub fn fail_all(&mut self) {
        for (_, open) in std::mem::take(&mut self.open) {
            self.set_status(open.id, ToolCallStatus::Failed);
        }
    }

    fn set_status(&self, id: String, status: ToolCallStatus) {
        let update = ToolCallUpdate::new(id, ToolCallUpdateFields::new().status(status));
        self.editor.update(SessionUpdate::ToolCallUpdate(update));
    }

    fn unused_id(&mut self, given: &str) -> String {
        let mut id = given.to_owned();
        while !self.used_ids.insert(id.clone()) {
            id = format!("{id}-{}", self.used_ids.len());
        }
        id
    }

    fn location(&self, path: &str, line: Option<u32>) -> ToolCallLocation {
        ToolCallLocation::new(self.cwd.join(path)).line(line)
    }

    fn diff(&self, change: &wire::Diff, resolved: Option<&str>) -> ToolCallContent {
        let path = self.cwd.join(Path::new(resolved.unwrap_or(&change.path)));
        let old = Some(change.old.clone()).filter(|old| !old.is_empty());
        Diff::new(path, change.new.clone()).old_text(old).into()
    }
}

fn kind_of(tool: &str) -> ToolKind {
    match tool {
        "read_file" | "skill" => ToolKind::Read,
        "write_file" | "edit_file" => ToolKind::Edit,
        "search_files" | "recall" => ToolKind::Search,
        "bash" | "process" => ToolKind::Execute,
        "web_search" | "web_fetch" => ToolKind::Fetch,
        "todo" | "delegate" => ToolKind::Think,
        "forget" => ToolKind::Delete,
        _ => ToolKind::Other,
    }
}

fn plan(list: TodoList) -> Plan {
    let entry = |(progress, text): (Progress, String)| {
        let status = match progress {
            Progress::Open => PlanEntryStatus::Pending,
            Progress::InHand => PlanEntryStatus::InProgress,
            Progress::Done => PlanEntryStatus::Completed,
        };
        PlanEntry::new(text, PlanEntryPriority::Medium, status)
    };
    Plan::new(list.0.into_iter().map(entry).collect())
}
