//! Listings: aligned columns for people, JSON for programs.

use std::io::Write;

use anyhow::Result;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

/// Prints rows under a header. Cells are users' text, so each is made harmless and kept to one line.
pub fn print(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let cell = |text: &str| crate::terminal::clean(text).replace(['\n', '\t'], " ");
    let mut lines: Vec<Vec<String>> = vec![header.iter().map(|name| cell(name)).collect()];
    lines.extend(rows.into_iter().map(|row| row.iter().map(|text| cell(text)).collect()));
    let widest = |column: usize| {
        lines.iter().filter_map(|line| line.get(column)).map(|text| text.width()).max()
    };
    let widths: Vec<usize> = (0..header.len()).filter_map(widest).collect();
    let mut out = std::io::stdout().lock();
    for line in &lines {
        let padded = line
            .iter()
            .zip(&widths)
            .map(|(text, width)| format!("{text}{:1$}", "", width - text.width() + 2));
        writeln!(out, "{}", padded.collect::<String>().trim_end())?;
    }
    Ok(())
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}

/// Prints a line of users' text, made harmless.
pub fn say(text: &str) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", crate::terminal::clean(text))?)
}
