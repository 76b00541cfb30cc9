//! Conversations on disk: one append-only JSONL file each. Everything here blocks.

mod backward;
mod catalog;
mod header;
mod log;
mod record;

use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub use catalog::{Catalog, Located};
pub use header::Header;
pub use log::{Log, count_messages, last_entries};
pub use record::{Entry, Record};

use crate::chat::Message;
use crate::paths::Home;
use crate::protocol::SessionId;

/// Everything that was said, compacted parts included.
pub struct Conversation {
    /// Absent from a file that 0.0.18 wrote.
    pub id: Option<SessionId>,
    pub title: String,
    pub agent: String,
    pub messages: Vec<Message>,
}

pub fn read_all(path: &Path) -> Result<Conversation> {
    let header = Header::read(path)?;
    let mut messages = Vec::new();
    for line in BufReader::new(std::fs::File::open(path)?).split(b'\n') {
        let line = line.with_context(|| format!("cannot read {}", path.display()))?;
        if let Some(Record::Message(entry)) = Record::parse(&line) {
            messages.push(entry.message);
        }
    }
    Ok(Conversation {
        id: header.id.map(SessionId),
        title: header.title,
        agent: header.agent,
        messages,
    })
}

/// The files of one sender's conversations, with every agent.
pub fn conversations_of(home: &Home, sender: &str) -> io::Result<Vec<PathBuf>> {
    let mark = format!("_{}", header::name_part(sender));
    let paths = file_names(&home.sessions())?.into_iter().filter(|name| name.contains(&mark));
    // Different senders can share a slug, so the file's first line decides.
    let is_theirs =
        |path: &PathBuf| Header::read(path).is_ok_and(|header| header.created_by == sender);
    Ok(paths.map(|name| home.sessions().join(name)).filter(is_theirs).collect())
}

fn file_names(dir: &Path) -> io::Result<Vec<String>> {
    let entries = match dir.read_dir() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter(|name| name.ends_with(".jsonl") && !name.starts_with('.')).collect())
}
