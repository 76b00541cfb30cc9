//! How each part of a conversation looks. Pure: protocol messages in, styled lines out.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::{markdown, tool};
use crate::protocol::wire;
use crate::terminal::{clean, hang, theme};

pub const PROMPT: &str = "› ";
pub const ANSWER: &str = "● ";
pub const INDENT: &str = "  ";

/// The most lines that a replayed message, or a run of tool calls, takes.
const REPLAYED_PROMPT: usize = 6;
const REPLAYED_ANSWER: usize = 16;
const REPLAYED_CALLS: usize = 4;

pub fn prompt(text: &str, columns: usize) -> Vec<Line<'static>> {
    hang(Span::styled(PROMPT, theme::SELECTED), clean(text).trim(), theme::PLAIN, columns)
}

pub fn answer(text: &str, columns: usize) -> Vec<Line<'static>> {
    let mut lines = markdown::render(&clean(text), columns.saturating_sub(INDENT.len()));
    for (index, line) in lines.iter_mut().enumerate() {
        line.spans.insert(0, Span::raw(if index == 0 { ANSWER } else { INDENT }));
    }
    lines
}

pub fn note(text: &str, columns: usize) -> Vec<Line<'static>> {
    marked(INDENT, text, theme::FAINT, columns)
}

pub fn warning(text: &str, columns: usize) -> Vec<Line<'static>> {
    marked("! ", text, theme::WARNING, columns)
}

pub fn error(text: &str, columns: usize) -> Vec<Line<'static>> {
    marked("✗ ", text, theme::BAD, columns)
}

fn marked(marker: &'static str, text: &str, style: Style, columns: usize) -> Vec<Line<'static>> {
    hang(Span::styled(marker, style), clean(text).trim(), style, columns)
}

/// The last `exchanges` prompts of a conversation and what followed each, long messages cut short.
pub fn replay(
    entries: &[wire::HistoryEntry],
    exchanges: usize,
    columns: usize,
) -> Vec<Line<'static>> {
    let prompts = entries.iter().enumerate().rev().filter(|(_, entry)| entry.role == "user");
    let start = prompts.take(exchanges).last().map_or(0, |(index, _)| index);
    let (mut parts, mut calls) = (Vec::new(), Vec::new());
    for entry in entries.iter().skip(start) {
        let message = match entry.role.as_str() {
            "user" => shorten(prompt(&entry.content, columns), REPLAYED_PROMPT),
            "assistant" => shorten(answer(&entry.content, columns), REPLAYED_ANSWER),
            _ => Vec::new(),
        };
        if !message.is_empty() {
            parts.extend([shorten(std::mem::take(&mut calls), REPLAYED_CALLS), message]);
        }
        calls.extend(entry.calls.iter().map(|call| tool::Call::new(call).replayed(columns)));
    }
    parts.push(shorten(calls, REPLAYED_CALLS));
    parts.retain(|part| !part.is_empty());
    parts.join(&Line::default())
}

/// The first `most` lines, the last of them saying how many are left out.
pub fn shorten(mut lines: Vec<Line<'static>>, most: usize) -> Vec<Line<'static>> {
    if lines.len() > most {
        let hidden = lines.split_off(most.saturating_sub(1)).len();
        lines.push(Line::styled(format!("{INDENT}… {hidden} more lines"), theme::FAINT));
    }
    lines
}
