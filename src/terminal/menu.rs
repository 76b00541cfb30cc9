//! A list to choose from with the arrow keys.

use std::collections::BTreeSet;

use crossterm::event::{KeyCode, KeyEvent};
use ratatui::text::{Line, Span};

use super::{clip, one_line, pad, theme, width, wrap};

#[derive(Clone, Debug)]
pub struct Choice {
    label: String,
    detail: String,
}

impl Choice {
    pub fn new(label: &str, detail: &str) -> Self {
        Self { label: one_line(label), detail: one_line(detail) }
    }

    /// Whether every word of `search` is in the label, in either case.
    pub(super) fn matches(&self, search: &str) -> bool {
        let label = self.label.to_lowercase();
        search.to_lowercase().split_whitespace().all(|word| label.contains(word))
    }
}

#[derive(Clone, Debug)]
pub struct Menu {
    choices: Vec<Choice>,
    cursor: usize,
    /// Present when several may be chosen.
    ticked: Option<BTreeSet<usize>>,
    /// The number that the last keys spelled, which another digit may carry on.
    number: usize,
}

impl Menu {
    pub fn new(choices: Vec<Choice>) -> Self {
        Self { choices, cursor: 0, ticked: None, number: 0 }
    }

    pub fn multiple(self, multiple: bool) -> Self {
        Self { ticked: multiple.then(BTreeSet::new), ..self }
    }

    pub fn at(self, cursor: usize) -> Self {
        Self { cursor: cursor.min(self.choices.len().saturating_sub(1)), ..self }
    }

    /// Moves or ticks, or on Enter gives the positions of what was chosen. A number goes to its line.
    pub fn press(&mut self, key: &KeyEvent) -> Option<Vec<usize>> {
        let last = self.choices.len().checked_sub(1)?;
        let tens = std::mem::take(&mut self.number) * 10;
        match key.code {
            KeyCode::Up | KeyCode::BackTab => {
                self.cursor = self.cursor.checked_sub(1).unwrap_or(last)
            }
            KeyCode::Down | KeyCode::Tab => self.cursor = (self.cursor + 1) % (last + 1),
            KeyCode::PageUp => self.cursor = self.cursor.saturating_sub(10),
            KeyCode::PageDown => self.cursor = (self.cursor + 10).min(last),
            KeyCode::Home => self.cursor = 0,
            KeyCode::End => self.cursor = last,
            KeyCode::Char(' ') => self.tick(),
            KeyCode::Char(digit @ '0'..='9') => {
                let digit = digit as usize - '0' as usize;
                let number =
                    [tens + digit, digit].into_iter().find(|n| (1..=last + 1).contains(n))?;
                // Where digits tick, each is a choice of its own.
                self.number = if self.ticked.is_none() { number } else { 0 };
                self.cursor = number - 1;
                self.tick();
            }
            KeyCode::Enter => {
                return Some(match &self.ticked {
                    Some(ticked) if !ticked.is_empty() => ticked.iter().copied().collect(),
                    _ => vec![self.cursor],
                });
            }
            _ => {}
        }
        None
    }

    fn tick(&mut self) {
        if let Some(ticked) = &mut self.ticked
            && !ticked.remove(&self.cursor)
        {
            ticked.insert(self.cursor);
        }
    }

    /// At most `rows` choices, around the cursor. The one under it is never cut short.
    pub fn lines(&self, columns: usize, rows: usize) -> Vec<Line<'static>> {
        let count = self.choices.len();
        let rows = if count > rows { rows.saturating_sub(1).max(1) } else { count };
        let first = self.cursor.saturating_sub(rows / 2).min(count - rows);
        let labels = self
            .choices
            .iter()
            .map(|choice| width(&choice.label))
            .max()
            .unwrap_or(0)
            .min(columns / 2);
        let digits = count.to_string().len();
        let mut lines = Vec::new();
        for (index, choice) in self.choices.iter().enumerate().skip(first).take(rows) {
            let current = index == self.cursor;
            let (pointer, style) =
                if current { ("›", theme::SELECTED) } else { (" ", theme::PLAIN) };
            let tick = self
                .ticked
                .as_ref()
                .map_or("", |set| if set.contains(&index) { "[x] " } else { "[ ] " });
            let mut lead = format!("{pointer} {:>digits$}. {tick}", index + 1);
            let label = pad(&choice.label, labels.max(width(&choice.label)));
            let text = Line::from(vec![
                Span::styled(label, style),
                Span::styled(format!("  {}", choice.detail), theme::FAINT),
            ]);
            let room = columns.saturating_sub(width(&lead));
            for mut line in if current { wrap(&text, room) } else { vec![clip(&text, room)] } {
                let blank = " ".repeat(width(&lead));
                line.spans.insert(0, Span::styled(std::mem::replace(&mut lead, blank), style));
                lines.push(line);
            }
        }
        if count > rows {
            lines.push(Line::styled(format!("  {} of {count}", self.cursor + 1), theme::FAINT));
        }
        lines
    }

    pub fn keys(&self) -> &'static str {
        if self.ticked.is_some() {
            "↑↓ move · space tick · enter confirm"
        } else {
            "↑↓ move · enter choose"
        }
    }
}
