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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn highlighting_keeps_every_character_of_any_line() {
        let pieces: Vec<_> = "\" ' ` \"\"\" \\ / * /* */ // # - -- < > <! ( ) { } ${ [ ] : :: = . , $ @ & | f fn a 1 茶 e\u{301} 🦀".split(' ').chain([" ", "\t"]).collect();
        let mut random = fastrand::Rng::with_seed(9);
        for language in
            "rust python js ts go c java ruby sh sql html css json toml yaml md diff".split(' ')
        {
            for _ in 0..20 {
                let mut code = Code::new(language);
                for _ in 0..5 {
                    let source: String = (0..random.usize(..12))
                        .filter_map(|_| random.choice(&pieces).copied())
                        .collect();
                    let text =
                        |lines: Vec<Line>| lines.iter().map(Line::to_string).collect::<String>();
                    assert_eq!(
                        text(code.line(&source, 200)),
                        text(plain(&source, 200)),
                        "{language}"
                    );
                }
            }
        }
    }
}
