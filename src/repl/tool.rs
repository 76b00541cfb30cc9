//! How a tool call looks: one line while it runs, then its outcome or its diff.

use std::time::{Duration, Instant};

use ratatui::text::{Line, Span};
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use super::look::{INDENT, shorten};
use super::usage::duration;
use crate::event::subject;
use crate::event::todo::{Progress, TodoList};
use crate::protocol::wire;
use crate::terminal::{clean, clip, hang, one_line, theme, visible};

const OUTPUT_LINES: usize = 4;
const DIFF_LINES: usize = 40;
const NEW_FILE_LINES: usize = 12;
const DIFF_CONTEXT: usize = 2;

pub struct Call {
    pub id: String,
    name: String,
    arguments: Value,
    todo: Option<TodoList>,
    started: Instant,
}

impl Call {
    pub fn new(info: &wire::ToolCallInfo) -> Self {
        let arguments = serde_json::from_str(&info.arguments)
            .unwrap_or_else(|_| info.arguments.as_str().into());
        let todo = TodoList::of_call(&info.name, &info.arguments);
        Self {
            id: info.id.clone(),
            name: one_line(&info.name),
            arguments,
            todo,
            started: Instant::now(),
        }
    }

    pub fn running(&self, marker: &str, columns: usize) -> Line<'static> {
        let seconds = self.started.elapsed().as_secs();
        let elapsed = if seconds == 0 { String::new() } else { format!("{seconds}s") };
        self.headline(Span::styled(format!("{marker} "), theme::ACCENT), &elapsed, columns)
    }

    pub fn replayed(&self, columns: usize) -> Line<'static> {
        self.headline(Span::styled("• ", theme::FAINT), "", columns)
    }

    /// The headline, then the diff of an edit, or the output of a command or of a failure.
    pub fn finished(&self, result: &wire::ToolResultEvent, columns: usize) -> Vec<Line<'static>> {
        let marker = if result.is_error {
            Span::styled("✗ ", theme::BAD)
        } else {
            Span::styled("✓ ", theme::GOOD)
        };
        let mut lines = vec![self.headline(
            marker,
            &duration(Duration::from_millis(result.duration_ms)),
            columns,
        )];
        if result.is_error || self.name == "bash" {
            lines.extend(excerpt(&result.output, columns));
        } else if let Some(list) = &self.todo {
            lines.extend(todo_list(list, columns));
        } else if let Some(change) = &result.diff {
            let most = if change.old.is_empty() { NEW_FILE_LINES } else { DIFF_LINES };
            lines.extend(shorten(diff(change, columns), most));
        }
        lines
    }

    /// Whether the question and its answer, which are on screen already, say all about this call.
    pub fn is_question(&self) -> bool {
        self.name == "ask_user"
    }

    fn headline(&self, marker: Span<'static>, time: &str, columns: usize) -> Line<'static> {
        let time = Span::styled(
            if time.is_empty() { String::new() } else { format!(" · {time}") },
            theme::FAINT,
        );
        let subject = Some(self.subject())
            .filter(|subject| !subject.is_empty())
            .map(|subject| format!(" {subject}"));
        let spans = vec![
            marker,
            Span::styled(self.name.as_str(), theme::STRONG),
            Span::raw(subject.unwrap_or_default()),
        ];
        let mut line = clip(&Line::from(spans), columns.saturating_sub(time.width()));
        line.spans.push(time);
        line
    }

    fn subject(&self) -> String {
        if let Some(list) = &self.todo {
            return list.progress();
        }
        one_line(&visible(subject(&self.arguments).trim()).replace('\n', " ↵ "))
    }
}

pub fn todo_list(list: &TodoList, columns: usize) -> Vec<Line<'static>> {
    let step = |(progress, text): &(Progress, String)| {
        let (mark, style) = match progress {
            Progress::Open => (' ', theme::PLAIN),
            Progress::InHand => ('>', theme::SELECTED),
            Progress::Done => ('x', theme::FAINT),
        };
        hang(Span::styled(format!("{INDENT}[{mark}] "), style), &one_line(text), style, columns)
    };
    list.0.iter().flat_map(step).collect()
}

pub fn diff(change: &wire::Diff, columns: usize) -> Vec<Line<'static>> {
    // Both sides are fragments of a file, so a missing final line feed is no difference.
    let whole_lines =
        |text: &str| visible(text).lines().map(|line| format!("{line}\n")).collect::<String>();
    let (old, new) = (whole_lines(&change.old), whole_lines(&change.new));
    let diff = TextDiff::configure()
        .timeout(Duration::from_millis(200))
        .diff_lines(old.as_str(), new.as_str());
    let mut lines = Vec::new();
    for (index, hunk) in diff.grouped_ops(DIFF_CONTEXT).iter().enumerate() {
        lines.extend((index > 0).then(|| Line::styled(format!("{INDENT}⋮"), theme::FAINT)));
        for row in hunk.iter().flat_map(|operation| diff.iter_changes(operation)) {
            let (sign, style) = match row.tag() {
                ChangeTag::Delete => ('-', theme::BAD),
                ChangeTag::Insert => ('+', theme::GOOD),
                ChangeTag::Equal => (' ', theme::FAINT),
            };
            let marker = Span::styled(format!("{INDENT}{sign} "), style);
            lines.extend(hang(marker, row.value().trim_end_matches('\n'), style, columns));
        }
    }
    lines.extend(
        change
            .everywhere
            .then(|| Line::styled(format!("{INDENT}at every occurrence"), theme::FAINT)),
    );
    lines
}

/// The start and the end of a tool's output, where what matters usually is.
fn excerpt(output: &str, columns: usize) -> Vec<Line<'static>> {
    let output = clean(output);
    let mut rows: Vec<_> = output.lines().filter(|row| !row.trim().is_empty()).collect();
    if let [only] = rows[..] {
        return shorten(
            hang(Span::styled("  └ ", theme::FAINT), only, theme::FAINT, columns),
            OUTPUT_LINES,
        );
    }
    let gap = format!("… {} more lines", rows.len().saturating_sub(OUTPUT_LINES));
    if rows.len() > OUTPUT_LINES + 1 {
        rows.splice(OUTPUT_LINES / 2..rows.len() - OUTPUT_LINES / 2, [gap.as_str()]);
    }
    let line = |(index, row)| format!("  {} {row}", if index == 0 { '└' } else { ' ' });
    rows.iter()
        .enumerate()
        .map(|row| clip(&Line::styled(line(row), theme::FAINT), columns))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(
        name: &str,
        arguments: Value,
        output: &str,
        diff: Option<wire::Diff>,
        expected: &[&str],
    ) {
        let call = Call::new(&wire::ToolCallInfo {
            name: name.into(),
            arguments: arguments.to_string(),
            id: "1".into(),
        });
        let result = wire::ToolResultEvent {
            output: output.into(),
            duration_ms: 1250,
            diff,
            ..Default::default()
        };
        assert_eq!(
            call.finished(&result, 40).iter().map(Line::to_string).collect::<Vec<_>>(),
            expected
        );
    }

    #[test]
    fn a_long_command_is_cut_and_keeps_its_duration() {
        check(
            "bash",
            json!({"command": "cargo test --workspace --all-features"}),
            "1\n2\n3\n4\n5\n6\n\x1b[31m7",
            None,
            &[
                "✓ bash cargo test --workspace --… · 1.2s",
                "  └ 1",
                "    2",
                "    … 3 more lines",
                "    6",
                "    7",
            ],
        );
    }

    #[test]
    fn an_edit_shows_as_a_diff() {
        check(
            "edit_file",
            json!({"path": "a.txt"}),
            "done",
            Some(wire::Diff {
                old: "keep\nold".into(),
                new: "keep\nnew\n".into(),
                ..Default::default()
            }),
            &["✓ edit_file a.txt · 1.2s", "    keep", "  - old", "  + new"],
        );
    }

    #[test]
    fn an_unknown_tool_shows_its_arguments() {
        check(
            "weather",
            json!({"city": "Oslo"}),
            "rain",
            None,
            &["✓ weather city=\"Oslo\" · 1.2s"],
        );
    }
}
