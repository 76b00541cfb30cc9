//! The colours, and whether a given output should get them.

use std::env;
use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};

use ratatui::style::{Color, Modifier, Style};
use ratatui::text::Line;

/// The terminal's own palette, so that light and dark themes both stay readable.
pub mod theme {
    use ratatui::style::{Color, Modifier, Style};

    pub const PLAIN: Style = Style::new();
    pub const STRONG: Style = PLAIN.add_modifier(Modifier::BOLD);
    pub const FAINT: Style = PLAIN.add_modifier(Modifier::DIM);
    pub const ACCENT: Style = PLAIN.fg(Color::Cyan);
    pub const SELECTED: Style = STRONG.fg(Color::Cyan);
    pub const BRAND: Style = STRONG.fg(Color::Indexed(209));
    pub const GOOD: Style = PLAIN.fg(Color::Green);
    pub const WARNING: Style = PLAIN.fg(Color::Yellow);
    pub const BAD: Style = PLAIN.fg(Color::Red);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Stdout,
    Stderr,
}

impl Output {
    /// Whether this is a terminal that understands cursor movement.
    pub fn is_terminal(self) -> bool {
        let attached = match self {
            Self::Stdout => io::stdout().is_terminal(),
            Self::Stderr => io::stderr().is_terminal(),
        };
        attached && env::var_os("TERM").is_none_or(|term| term != "dumb")
    }

    pub fn has_colour(self) -> bool {
        self.is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
    }

    /// Columns and rows, if this is a terminal.
    pub fn size(self) -> Option<(usize, usize)> {
        self.is_terminal().then(|| match crossterm::terminal::size() {
            Ok((columns @ 1.., rows @ 1..)) => (columns.into(), rows.into()),
            _ => (80, 24),
        })
    }

    /// The width to wrap at. Text for a pipe or a file is not wrapped.
    pub fn columns(self) -> usize {
        self.size().map_or(usize::MAX, |(columns, _)| columns)
    }

    /// `line` as text for this output: with colour codes only if it takes them.
    pub fn paint(self, line: &Line) -> String {
        let colour = self.has_colour();
        let mut text = String::new();
        for span in &line.spans {
            let content = span.content.replace(|c: char| c.is_control() && c != '\t', "");
            match codes(line.style.patch(span.style)) {
                codes if colour && !codes.is_empty() => {
                    _ = write!(text, "\x1b[{codes}m{content}\x1b[0m")
                }
                _ => text.push_str(&content),
            }
        }
        text
    }

    pub fn print(self, lines: &[Line]) -> io::Result<()> {
        self.write(&lines.iter().map(|line| self.paint(line) + "\n").collect::<String>())
    }

    pub fn write(self, text: &str) -> io::Result<()> {
        let out: &mut dyn Write = match self {
            Self::Stdout => &mut io::stdout().lock(),
            Self::Stderr => &mut io::stderr().lock(),
        };
        out.write_all(text.as_bytes())?;
        out.flush()
    }
}

fn codes(style: Style) -> String {
    const MODIFIERS: [(Modifier, &str); 6] = [
        (Modifier::BOLD, "1"),
        (Modifier::DIM, "2"),
        (Modifier::ITALIC, "3"),
        (Modifier::UNDERLINED, "4"),
        (Modifier::REVERSED, "7"),
        (Modifier::CROSSED_OUT, "9"),
    ];
    let colour = style.fg.and_then(|colour| match colour {
        Color::Red => Some("31".to_owned()),
        Color::Green => Some("32".to_owned()),
        Color::Yellow => Some("33".to_owned()),
        Color::Blue => Some("34".to_owned()),
        Color::Magenta => Some("35".to_owned()),
        Color::Cyan => Some("36".to_owned()),
        Color::Indexed(index) => Some(format!("38;5;{index}")),
        _ => None,
    });
    let set = MODIFIERS.iter().filter(|(modifier, _)| style.add_modifier.contains(*modifier));
    set.map(|(_, code)| *code).chain(colour.as_deref()).collect::<Vec<_>>().join(";")
}
