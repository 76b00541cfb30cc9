//! A service's log: writing to it through stderr, and reading its end.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::paths::{self, Home};

/// A log past this size is set aside at the next start, replacing the one set aside before.
const ROTATE_AT: u64 = 16 << 20;

/// The most that is read at once, which keeps a reply well inside a protocol frame.
const READ_LIMIT: u64 = 4 << 20;

/// Sends `tracing` events to stderr: information by default, more for each `-v`, or whatever
/// `RUST_LOG` selects.
pub fn init_logging(verbose: u8) {
    let (ours, libraries) = match verbose {
        0 => (Level::INFO, Level::WARN),
        1 => (Level::DEBUG, Level::WARN),
        2 => (Level::TRACE, Level::WARN),
        _ => (Level::TRACE, Level::DEBUG),
    };
    let chosen = std::env::var("RUST_LOG").ok().filter(|filter| !filter.is_empty());
    let filter = chosen
        .and_then(|filter| filter.parse().ok())
        .unwrap_or_else(|| Targets::new().with_default(libraries).with_target("crabtalk", ours));
    // rmcp logs the whole URL of a server that fails, with any key in it.
    let filter = filter.with_target("rmcp", LevelFilter::OFF);
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(verbose > 1);
    // A command that hands over to another may have set up logging already.
    let _ = tracing_subscriber::registry().with(lines).with(filter).try_init();
}

/// The last `lines` lines of the log at `path`.
pub fn tail(path: &Path, lines: usize) -> io::Result<String> {
    tail_since(path, 0, lines)
}

pub(super) fn tail_since(path: &Path, mark: u64, lines: usize) -> io::Result<String> {
    let end = path.metadata()?.len();
    let start = if mark > end { 0 } else { mark };
    let bytes = read_range(path, start.max(end.saturating_sub(READ_LIMIT)), end)?;
    Ok(last_lines(&String::from_utf8_lossy(&bytes), lines))
}

/// Prints the last `lines` lines and then, with `follow`, every line that is added.
pub(super) async fn print(path: &Path, lines: usize, follow: bool) -> io::Result<()> {
    let mut position = path.metadata()?.len();
    let recent = read_range(path, position.saturating_sub(READ_LIMIT), position)?;
    show(&last_lines(&String::from_utf8_lossy(&recent), lines))?;
    if !follow {
        return Ok(());
    }
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let end = path.metadata().map_or(0, |file| file.len());
        if end < position {
            position = 0;
        }
        if end > position {
            let added = read_range(path, position, end.min(position + READ_LIMIT))?;
            position += added.len() as u64;
            show(&String::from_utf8_lossy(&added))?;
        }
    }
}

/// A log can quote anything that a service was sent, escape sequences included.
fn show(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    write!(out, "{}", crate::terminal::clean(text))?;
    out.flush()
}

fn last_lines(text: &str, count: usize) -> String {
    let mut lines: Vec<_> = text.split_inclusive('\n').rev().take(count).collect();
    lines.reverse();
    lines.concat()
}

fn read_range(path: &Path, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(start))?;
    let mut bytes = Vec::new();
    file.take(end - start).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub(super) fn path(home: &Home, name: &str) -> PathBuf {
    home.log_file(if name == super::DAEMON { "daemon" } else { name })
}

/// Rotates a large log, and creates the file before a supervisor does so with wider permissions.
pub(super) fn prepare(path: &Path) -> Result<()> {
    if path.metadata().is_ok_and(|file| file.len() > ROTATE_AT) {
        fs::rename(path, path.with_extension("log.1"))
            .with_context(|| format!("cannot rotate {}", path.display()))?;
    }
    open(path).map(drop)
}

pub(super) fn open(path: &Path) -> Result<File> {
    path.parent()
        .map_or(Ok(()), paths::create_private_dir)
        .and_then(|()| paths::private_options().append(true).create(true).open(path))
        .with_context(|| format!("cannot open {}", path.display()))
}

/// Fails if the log's disk takes no more, which a service has no other way to report.
pub(super) fn check_room(path: &Path) -> io::Result<()> {
    tempfile::tempfile_in(path.parent().unwrap_or(path))?.write_all(b"\n")
}
