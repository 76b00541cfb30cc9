//! `MEMORY.md`, which is in every prompt. All of it blocks.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::paths;
use crate::search::excerpt;

const FILE: &str = "MEMORY.md";
const MOST_BYTES: usize = 16_000;

/// Empty if there is none.
pub fn read(folder: &Path) -> String {
    match paths::read_text(&folder.join(FILE)) {
        Ok(text) if text.trim().len() > MOST_BYTES => {
            let start = excerpt(text.trim(), MOST_BYTES);
            format!("{start}{}", cut_mark())
        }
        Ok(text) => text.trim().to_owned(),
        Err(error) => {
            if error.kind() != ErrorKind::NotFound {
                tracing::warn!("{error}");
            }
            String::new()
        }
    }
}

fn cut_mark() -> String {
    format!("\n[{FILE} is cut here, at its limit of {MOST_BYTES} bytes]")
}

/// Whether what [`read`] gave is only the start of the file.
pub fn is_cut(text: &str) -> bool {
    text.ends_with(&cut_mark())
}

/// `seen` is the text that the writer was last shown, if any. A writer that has missed a change is
/// shown it, so that a second try can keep both.
pub fn replace(folder: &Path, text: &str, seen: &mut Option<String>) -> Result<()> {
    let text = format!("{}\n", text.trim());
    ensure!(
        text.len() <= MOST_BYTES,
        "the overview is {} bytes and the limit is {MOST_BYTES}; keep details in entries",
        text.len()
    );
    let now = read(folder);
    ensure!(
        seen.replace(now.clone()).is_none_or(|seen| seen == now),
        "not saved: {FILE} has changed since you read it. Make your change to its new text:\n\n{now}"
    );
    paths::write_atomic(&folder.join(FILE), &text)?;
    *seen = Some(text.trim().to_owned());
    Ok(())
}
