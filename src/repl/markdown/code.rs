//! Syntax highlighting, a line at a time.

use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use synoptic::{Highlighter, TokOpt};

use crate::terminal::{theme, wrap};

const TAB_WIDTH: usize = 4;
const INDENT: &str = "  ";

pub struct Code {
    highlighter: Highlighter,
    lines: usize,
}

impl Code {
    /// `info` is what follows the opening fence, such as `rust,ignore`.
    pub fn new(info: &str) -> Self {
        let language = info.split([',', ' ']).next().unwrap_or_default().to_lowercase();
        let extension = match language.as_str() {
            "rust" => "rs",
            "python" | "python3" => "py",
            "javascript" | "jsx" | "mjs" => "js",
            "typescript" => "ts",
            "shell" | "zsh" | "console" => "sh",
            "golang" => "go",
            "kotlin" => "kt",
            "haskell" => "hs",
            "csharp" | "c#" => "cs",
            "jsonc" | "jsonl" => "json",
            "patch" => "diff",
            other => other,
        };
        let highlighter = synoptic::from_extension(extension, TAB_WIDTH)
            .unwrap_or_else(|| Highlighter::new(TAB_WIDTH));
        Self { highlighter, lines: 0 }
    }

    pub fn line(&mut self, source: &str, columns: usize) -> Vec<Line<'static>> {
        self.highlighter.append(source);
        let tokens =
            self.highlighter.line(self.lines, source).into_iter().map(|token| match token {
                TokOpt::Some(text, kind) => Span::styled(text, style(&kind)),
                TokOpt::None(text) => Span::raw(text),
            });
        self.lines += 1;
        indented(&tokens.collect(), columns)
    }
}

/// A line that is still arriving, in the place that it will have once highlighted.
pub fn plain(source: &str, columns: usize) -> Vec<Line<'static>> {
    indented(&Line::raw(source), columns)
}

fn indented(line: &Line, columns: usize) -> Vec<Line<'static>> {
    let mut lines = wrap(line, columns.saturating_sub(INDENT.len()));
    lines.iter_mut().for_each(|line| line.spans.insert(0, Span::raw(INDENT)));
    lines
}

fn style(kind: &str) -> Style {
    match kind {
        "comment" => theme::FAINT,
        "keyword" | "kw" | "tag" => theme::PLAIN.fg(Color::Magenta),
        "string" | "character" | "insertion" => theme::GOOD,
        "digit" | "boolean" => theme::WARNING,
        "function" | "macro" | "key" | "header" | "heading" => theme::PLAIN.fg(Color::Blue),
        "struct" | "namespace" | "attribute" | "table" => theme::ACCENT,
        "deletion" => theme::BAD,
        _ => theme::PLAIN,
    }
}
