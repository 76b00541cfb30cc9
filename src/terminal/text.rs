//! Measuring, cutting and wrapping text by the columns it takes on a terminal.

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

pub fn width(text: &str) -> usize {
    text.width()
}

/// `text` in at most `columns`, ending in `…` if it had to be cut.
pub fn truncate(text: &str, columns: usize) -> String {
    clip(&Line::raw(text), columns).to_string()
}

/// `text` in exactly `columns`: cut, or filled with spaces.
pub fn pad(text: &str, columns: usize) -> String {
    let text = truncate(text, columns);
    let fill = columns.saturating_sub(text.width());
    text + &" ".repeat(fill)
}

/// The styled form of [`truncate`].
pub fn clip(line: &Line, columns: usize) -> Line<'static> {
    let mut cells = cells(line);
    let mut used = total(&cells);
    if used > columns {
        let mut style = Style::new();
        while used >= columns
            && let Some(last) = cells.pop()
        {
            used -= last.width;
            style = last.style;
        }
        cells.extend((columns > 0).then_some(Cell { text: "…", style, width: 1 }));
    }
    join(&cells)
}

/// Breaks `line` into lines of at most `columns`: at spaces and after wide characters where it
/// can, inside a word where it must.
pub fn wrap(line: &Line, columns: usize) -> Vec<Line<'static>> {
    let cells = cells(line);
    let mut rest = cells.as_slice();
    let mut lines = Vec::new();
    loop {
        let (head, tail) = rest.split_at(break_point(rest, columns));
        if tail.is_empty() {
            lines.push(join(head));
            return lines;
        }
        let end = head.iter().rposition(|cell| cell.text != " ").map_or(0, |last| last + 1);
        lines.push(join(&head[..end]));
        match tail.iter().position(|cell| cell.text != " ") {
            Some(start) => rest = &tail[start..],
            None => return lines,
        }
    }
}

/// Wraps `text`, which may have several lines, after `marker` and indents the rest to match.
pub fn hang(marker: Span<'static>, text: &str, style: Style, columns: usize) -> Vec<Line<'static>> {
    let indent = Span::raw(" ".repeat(marker.width()));
    let room = columns.saturating_sub(marker.width());
    let mut marker = Some(marker);
    let lines = text.split('\n').flat_map(|line| wrap(&Line::styled(line, style), room));
    lines
        .map(|mut line| {
            line.spans.insert(0, marker.take().unwrap_or_else(|| indent.clone()));
            line
        })
        .collect()
}

/// How many cells go on the next line: at least one, so that wrapping always ends.
fn break_point(cells: &[Cell], columns: usize) -> usize {
    let (mut used, mut last_break, mut in_text) = (0, None, false);
    for (index, cell) in cells.iter().enumerate() {
        let is_space = cell.text == " ";
        if in_text && is_space {
            last_break = Some(index);
        }
        used += cell.width;
        if used > columns {
            return last_break.unwrap_or(index).max(1);
        }
        in_text |= !is_space;
        if cell.width > 1 {
            last_break = Some(index + 1);
        }
    }
    cells.len()
}

#[derive(Clone, Copy)]
struct Cell<'a> {
    text: &'a str,
    style: Style,
    width: usize,
}

fn cells<'a>(line: &'a Line) -> Vec<Cell<'a>> {
    let mut cells = Vec::new();
    for span in &line.spans {
        let style = line.style.patch(span.style);
        for text in span.content.graphemes(true) {
            match text {
                "\t" => cells.extend([Cell { text: " ", style, width: 1 }; 4]),
                _ if text.starts_with(char::is_control) => {}
                _ => cells.push(Cell { text, style, width: text.width() }),
            }
        }
    }
    cells
}

fn total(cells: &[Cell]) -> usize {
    cells.iter().map(|cell| cell.width).sum()
}

fn join(cells: &[Cell]) -> Line<'static> {
    let runs = cells.chunk_by(|a, b| a.style == b.style);
    runs.map(|run| Span::styled(run.iter().map(|cell| cell.text).collect::<String>(), run[0].style))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wrapped(text: &str, columns: usize) -> Vec<String> {
        wrap(&Line::raw(text), columns).iter().map(Line::to_string).collect()
    }

    #[test]
    fn lines_break_at_spaces_then_inside_words() {
        assert_eq!(wrapped("one two three", 7), ["one two", "three"]);
        assert_eq!(wrapped("  abcdefgh", 6), ["  abcd", "efgh"]);
        assert_eq!(wrapped("", 6), [""]);
    }

    #[test]
    fn wide_characters_take_two_columns() {
        assert_eq!(wrapped("a 我周末喜欢", 7), ["a 我周", "末喜欢"]);
        assert_eq!(truncate("我周末喜欢", 6), "我周…");
        assert_eq!(pad("我周末喜欢", 6), "我周… ");
        assert_eq!(truncate("fits", 4), "fits");
    }
}
