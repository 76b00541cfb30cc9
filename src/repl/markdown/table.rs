//! Fits a Markdown table to the terminal's width.

use pulldown_cmark::Alignment;
use ratatui::text::{Line, Span};

use crate::terminal::{theme, wrap};

/// A column squeezed below this is no longer readable.
const MIN_COLUMN: usize = 8;

pub struct Table {
    alignments: Vec<Alignment>,
    /// Row by row, heading first. The parser gives every row the same number of cells.
    cells: Vec<Line<'static>>,
}

impl Table {
    pub fn new(alignments: Vec<Alignment>) -> Self {
        Self { alignments, cells: Vec::new() }
    }

    pub fn push(&mut self, cell: Line<'static>) {
        self.cells.push(cell);
    }

    pub fn lines(&self, columns: usize) -> Vec<Line<'static>> {
        let Some(widths) = self.widths(columns) else { return self.records(columns) };
        let rule = |left: &str, middle: &str, right: &str| {
            let bars: Vec<_> = widths.iter().map(|width| "─".repeat(width + 2)).collect();
            Line::from(Span::styled(format!("{left}{}{right}", bars.join(middle)), theme::FAINT))
        };
        let mut lines = vec![rule("╭", "┬", "╮")];
        for (index, row) in self.rows().enumerate() {
            lines.extend((index == 1).then(|| rule("├", "┼", "┤")));
            lines.extend(self.row(row, &widths));
        }
        lines.push(rule("╰", "┴", "╯"));
        lines
    }

    fn rows(&self) -> impl Iterator<Item = &[Line<'static>]> {
        self.cells.chunks(self.alignments.len().max(1))
    }

    /// Narrows the widest columns until the table fits; `None` if it cannot.
    fn widths(&self, columns: usize) -> Option<Vec<usize>> {
        let mut widths = vec![2; self.alignments.len()];
        for row in self.rows() {
            widths
                .iter_mut()
                .zip(row)
                .for_each(|(width, cell)| *width = cell.width().clamp(*width, columns.max(*width)));
        }
        let room = columns.checked_sub(3 * widths.len() + 1)?;
        while widths.iter().sum::<usize>() > room {
            *widths.iter_mut().max().filter(|widest| **widest > MIN_COLUMN)? -= 1;
        }
        Some(widths)
    }

    fn row(&self, row: &[Line], widths: &[usize]) -> Vec<Line<'static>> {
        let cells: Vec<_> =
            row.iter().zip(widths).map(|(cell, &width)| wrap(cell, width)).collect();
        let height = cells.iter().map(Vec::len).max().unwrap_or(0);
        let line = |y: usize| {
            let mut spans = vec![Span::styled("│", theme::FAINT)];
            for ((cell, width), alignment) in cells.iter().zip(widths).zip(&self.alignments) {
                let text = cell.get(y).cloned().unwrap_or_default();
                let spare = width.saturating_sub(text.width());
                let left = match alignment {
                    Alignment::Right => spare,
                    Alignment::Center => spare / 2,
                    Alignment::Left | Alignment::None => 0,
                };
                spans.push(Span::raw(" ".repeat(left + 1)));
                spans.extend(text.spans);
                spans.extend([
                    Span::raw(" ".repeat(spare - left + 1)),
                    Span::styled("│", theme::FAINT),
                ]);
            }
            Line::from(spans)
        };
        (0..height).map(line).collect()
    }

    /// Each row as `heading: value` lines.
    fn records(&self, columns: usize) -> Vec<Line<'static>> {
        let mut rows = self.rows();
        let headings = rows.next().unwrap_or_default();
        let mut lines = Vec::new();
        for row in rows {
            lines.extend((!lines.is_empty()).then(Line::default));
            for (heading, cell) in headings.iter().zip(row) {
                let spans = [&heading.spans[..], &[Span::raw(": ")], &cell.spans[..]].concat();
                lines.extend(wrap(&Line::from(spans), columns));
            }
        }
        if lines.is_empty() {
            headings.iter().flat_map(|heading| wrap(heading, columns)).collect()
        } else {
            lines
        }
    }
}
