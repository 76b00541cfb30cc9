//! A few redrawable lines at the foot of the terminal's ordinary scrollback.

use std::io;

use ratatui::text::Line;

use super::{Output, clip};

/// Between draws the cursor rests at the start of the region, so erasing it takes no count of
/// rows, which a resize would make wrong.
pub struct Live {
    output: Output,
    shown: Vec<String>,
}

impl Live {
    pub fn new(output: Output) -> Self {
        Self { output, shown: Vec::new() }
    }

    /// The columns and rows that the region may fill.
    pub fn size(&self) -> (usize, usize) {
        let (columns, rows) = self.output.size().unwrap_or((80, 24));
        (columns, rows.saturating_sub(1).max(1))
    }

    /// Adds `settled` to the scrollback and shows `live` below it, in place of the last `live`.
    pub fn draw(&mut self, settled: &[Line], live: &[Line]) -> io::Result<()> {
        let (columns, rows) = self.size();
        let fitting = live.iter().skip(live.len().saturating_sub(rows));
        let live: Vec<_> = fitting.map(|line| self.output.paint(&clip(line, columns))).collect();
        if settled.is_empty() && live == self.shown {
            return Ok(());
        }
        // Erasing from the second column: from the top left corner, terminals take it for a
        // request to clear the screen and copy the region into their history.
        let mut frame = String::from("\x1b[?2026h\r\x1b[K\x1b[C\x1b[J\r");
        for line in settled {
            frame += &self.output.paint(line);
            frame += "\r\n";
        }
        frame += &live.join("\r\n");
        if live.len() > 1 {
            frame += &format!("\x1b[{}A", live.len() - 1);
        }
        frame += "\r\x1b[?2026l";
        self.shown = live;
        self.output.write(&frame)
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        _ = self.draw(&[], &[]);
    }
}
