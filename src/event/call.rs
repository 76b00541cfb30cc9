//! What came of a tool call.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use crate::chat::ToolResult;

/// The arguments that say most about a call, in order of preference.
const TELLING: [&str; 8] =
    ["command", "pattern", "path", "query", "url", "name", "prompt", "action"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CallReport {
    pub call_id: String,
    pub tool: String,
    pub output: String,
    pub is_error: bool,
    /// It was refused or stopped before its tool was started.
    pub never_began: bool,
    pub duration: Duration,
    /// The change that it made to a file.
    pub diff: Option<Diff>,
    /// The file or folder that it read or wrote.
    pub location: Option<PathBuf>,
}

/// `new` takes the place of `old`, which is a part of the file or all of it. It is empty for a new file.
#[derive(Clone, Debug, PartialEq)]
pub struct Diff {
    pub path: PathBuf,
    pub old: String,
    pub new: String,
    /// At every occurrence of `old`.
    pub everywhere: bool,
}

impl CallReport {
    /// All that a stored result can tell.
    pub fn of(tool: &str, result: &ToolResult) -> Self {
        let (call_id, is_error) = (result.call_id.clone(), result.is_error);
        Self { call_id, tool: tool.to_owned(), output: result.text(), is_error, ..Self::default() }
    }
}

/// Enough of a command or an output to recognise it by.
pub fn first_line(text: &str) -> String {
    text.trim_start().lines().next().unwrap_or_default().chars().take(200).collect()
}

/// What a call with these arguments is about, for a client to show beside the tool's name.
pub fn subject(arguments: &Value) -> String {
    let each = |list: &str, key: &str| {
        let items = arguments.get(list)?.as_array()?.iter();
        Some(items.filter_map(|item| item.get(key)?.as_str()).collect::<Vec<_>>().join(", "))
    };
    (TELLING.iter().find_map(|key| arguments.get(key)?.as_str()).map(str::to_owned))
        .or_else(|| each("tasks", "agent"))
        .or_else(|| each("questions", "question"))
        .unwrap_or_else(|| match arguments {
            Value::Object(fields) => {
                fields.iter().map(|(key, value)| format!("{key}={value} ")).collect()
            }
            other => other.as_str().unwrap_or_default().to_owned(),
        })
}
