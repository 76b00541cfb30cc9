//! A line of text being typed.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use unicode_segmentation::UnicodeSegmentation;

use super::{clean, clip, width};

/// The text on either side of the cursor.
#[derive(Clone, Debug, Default)]
pub struct Field {
    before: String,
    after: String,
    masked: bool,
}

impl Field {
    pub fn new(text: &str) -> Self {
        Self { before: text.to_owned(), ..Self::default() }
    }

    /// Shows a dot for each character.
    pub fn masked(self, masked: bool) -> Self {
        Self { masked, ..self }
    }

    pub fn text(&self) -> String {
        format!("{}{}", self.before, self.after)
    }

    pub fn is_empty(&self) -> bool {
        self.before.is_empty() && self.after.is_empty()
    }

    /// Applies an editing key or a paste, and ignores anything else.
    pub fn handle(&mut self, event: &Event) {
        match event {
            Event::Paste(text) => {
                self.before += &clean(&text.replace("\r\n", "\n").replace('\r', "\n"))
            }
            Event::Key(key) if key.kind != KeyEventKind::Release => self.press(key),
            _ => {}
        }
    }

    fn press(&mut self, key: &KeyEvent) {
        let previous = self.before.grapheme_indices(true).next_back().map_or(0, |(start, _)| start);
        let next = self.after.graphemes(true).next().map_or(0, str::len);
        // AltGr arrives as Ctrl+Alt, and types a character.
        match (key.code, key.modifiers == KeyModifiers::CONTROL) {
            (KeyCode::Char(c), false) => self.before.push(c),
            (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => self.before.truncate(previous),
            (KeyCode::Delete, _) => _ = self.after.drain(..next),
            (KeyCode::Left, _) => self.after.insert_str(0, &self.before.split_off(previous)),
            (KeyCode::Right, _) => self.before.extend(self.after.drain(..next)),
            (KeyCode::Home, _) | (KeyCode::Char('a'), true) => {
                self.after.insert_str(0, &self.before.split_off(0))
            }
            (KeyCode::End, _) | (KeyCode::Char('e'), true) => {
                self.before += &self.after.split_off(0)
            }
            (KeyCode::Char('u'), true) => self.before.clear(),
            (KeyCode::Char('k'), true) => self.after.clear(),
            (KeyCode::Char('w'), true) => {
                let kept =
                    self.before.trim_end().trim_end_matches(|c: char| !c.is_whitespace()).len();
                self.before.truncate(kept);
            }
            _ => {}
        }
    }

    /// The text with its cursor, scrolled so that the cursor is within `columns`.
    pub fn spans(&self, columns: usize) -> Vec<Span<'static>> {
        let shown = |text: &str| match self.masked {
            true => "•".repeat(text.graphemes(true).count()),
            false => clean(text).replace('\n', "↵").replace('\t', " "),
        };
        let (before, after) = (shown(&self.before), shown(&self.after));
        let mut used = 2;
        let fitting = before.grapheme_indices(true).rev().take_while(|(_, cell)| {
            used += width(cell);
            used <= columns
        });
        let start = fitting.last().map_or(before.len(), |(start, _)| start);
        let (under, rest) = after.split_at(after.graphemes(true).next().map_or(0, str::len));
        let cursor = if under.is_empty() { Span::raw("▏") } else { under.reversed() };
        clip(&Line::from(vec![Span::raw(&before[start..]), cursor, Span::raw(rest)]), columns).spans
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn editing_moves_by_whole_characters() {
        let mut field = Field::new("乌龙e\u{301}茶");
        for code in
            [KeyCode::Left, KeyCode::Backspace, KeyCode::Char('x'), KeyCode::Home, KeyCode::Delete]
        {
            field.handle(&Event::Key(code.into()));
        }
        assert_eq!(field.text(), "龙x茶");
    }

    #[test]
    fn a_long_secret_scrolls_and_stays_masked() {
        let field = Field::new("sk-0123456789").masked(true);
        assert_eq!(Line::from(field.spans(8)).to_string(), "••••••▏");
    }
}
