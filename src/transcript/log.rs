//! One conversation's file, and the part of it that is the model's context.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::backward::Backward;
use super::{Entry, Header, Located, Record};
use crate::paths;

/// What is in memory changes only once the file has taken it. The file is open only while it is
/// written, so thousands of sessions hold no descriptors.
pub struct Log {
    place: Located,
    header: Header,
    summary: Option<String>,
    entries: Vec<Entry>,
    /// Unknown for a compacted file of 0.0.18, whose lines have no numbers.
    count: Option<u64>,
    /// How many of the first `entries` were said before the last compaction.
    kept: usize,
    name_is_synced: bool,
}

impl Log {
    /// Reads back from the end to the last compaction.
    pub fn open(place: Located) -> Result<Self> {
        let header = Header::read(&place.path)?;
        header.check_version(&place.path)?;
        let mut log = Self {
            place,
            header,
            summary: None,
            entries: Vec::new(),
            count: None,
            kept: 0,
            name_is_synced: false,
        };
        log.read_context().with_context(|| format!("cannot open {}", log.place.path.display()))?;
        Ok(log)
    }

    fn read_context(&mut self) -> io::Result<()> {
        mend_tail(&self.place.path)?;
        let mut still_to_keep = None;
        for record in records_backward(&self.place.path)? {
            match (record?, &mut still_to_keep) {
                (Record::Message(entry), None) => self.entries.push(entry),
                (Record::Message(entry), Some(left)) => {
                    self.entries.push(entry);
                    self.kept += 1;
                    *left -= 1;
                }
                (Record::Compact { summary, keep }, None) => {
                    (self.summary, still_to_keep) = (Some(summary), Some(keep))
                }
                (Record::Compact { .. }, Some(_)) => {}
            }
            if still_to_keep == Some(0) {
                break;
            }
        }
        self.entries.reverse();
        self.count = match self.entries.last() {
            Some(Entry { number: Some(number), .. }) => Some(*number),
            _ if self.summary.is_none() => Some(self.entries.len() as u64),
            None if self.header.version > 0 => Some(count_messages(&self.place.path)?),
            _ => None,
        };
        Ok(())
    }

    pub fn place(&self) -> &Located {
        &self.place
    }

    pub fn title(&self) -> &str {
        &self.header.title
    }

    /// What stands for the messages that were compacted.
    pub fn summary(&self) -> Option<&str> {
        self.summary.as_deref()
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn count(&self) -> u64 {
        self.count.unwrap_or(self.entries.len() as u64)
    }

    /// The context's size at the last reply, and the entries since. A compaction makes earlier reports void.
    pub fn reported_tokens(&self) -> Option<(u64, &[Entry])> {
        let mut since_compaction = self.entries.iter().enumerate().skip(self.kept).rev();
        since_compaction.find_map(|(at, entry)| Some((entry.tokens?, self.entries.get(at + 1..)?)))
    }

    pub fn append(&mut self, mut entry: Entry) -> Result<()> {
        entry.number = self.count.map(|count| count.saturating_add(1));
        let record = Record::Message(entry);
        self.write(&record)?;
        if let Record::Message(entry) = record {
            self.count = entry.number;
            self.entries.push(entry);
        }
        Ok(())
    }

    /// Replaces the entries before `cut`, and any earlier summary, with `summary`.
    pub fn compact(&mut self, summary: String, cut: usize) -> Result<()> {
        let cut = cut.min(self.entries.len());
        let keep = self.entries.len() - cut;
        self.write(&Record::Compact { summary: summary.clone(), keep })?;
        self.entries = self.entries.split_off(cut);
        (self.summary, self.kept) = (Some(summary), keep);
        Ok(())
    }

    fn write(&self, record: &Record) -> Result<()> {
        let mut line = Vec::new();
        record.write(&mut line)?;
        let append = || {
            let mut file = File::options().append(true).open(&self.place.path)?;
            let length = file.metadata()?.len();
            // A full disk takes part of a line, which the next one must not be glued to.
            file.write_all(&line).inspect_err(|_| drop(file.set_len(length)))
        };
        append().with_context(|| format!("cannot save to {}", self.place.path.display()))
    }

    /// Makes all that was appended survive a power cut.
    pub fn sync(&mut self) -> Result<()> {
        let path = &self.place.path;
        let file = File::options().append(true).open(path);
        file.and_then(|file| file.sync_data())
            .with_context(|| format!("cannot save to {}", path.display()))?;
        if let Some(dir) = path.parent().filter(|_| !self.name_is_synced) {
            paths::sync_dir(dir)?;
            self.name_is_synced = true;
        }
        Ok(())
    }

    /// Puts the title in the first line, by replacing the file whole, and has `rename` put it in the name.
    pub fn set_title(
        &mut self,
        title: &str,
        rename: impl FnOnce(&str) -> Result<PathBuf>,
    ) -> Result<()> {
        let header =
            Header { title: title.to_owned(), ..self.header.clone() }.with_id(self.place.id);
        let mut rest = BufReader::new(File::open(&self.place.path)?);
        let mut first = Vec::new();
        rest.read_until(b'\n', &mut first)?;
        // A file that lost its header begins with a message.
        if Record::parse(&first).is_none() {
            first.clear();
        }
        paths::replace_with(&self.place.path, |draft| {
            draft.write_all(&[header.line().map_err(io::Error::other)?, first].concat())?;
            io::copy(&mut rest, draft).map(drop)
        })?;
        self.header = header;
        self.place.path = rename(&self.header.file_name(self.place.seq))?;
        Ok(())
    }
}

/// Ends a last line that is whole but for its line break, and cuts off one that a crash tore.
fn mend_tail(path: &Path) -> io::Result<()> {
    let tail = Backward::new(File::open(path)?)?.next().transpose()?.unwrap_or_default();
    if tail.is_empty() {
        return Ok(());
    }
    if Record::parse(&tail).is_some() || Header::parse(&tail).is_some() {
        return File::options().append(true).open(path)?.write_all(b"\n");
    }
    let file = File::options().write(true).open(path)?;
    file.set_len(file.metadata()?.len().saturating_sub(tail.len() as u64))
}

fn records_backward(path: &Path) -> io::Result<impl Iterator<Item = io::Result<Record>> + use<>> {
    let lines = Backward::new(File::open(path)?)?;
    Ok(lines.filter_map(|line| line.map(|line| Record::parse(&line)).transpose()))
}

/// A file's messages from the last to the first, compacted ones included.
pub fn last_entries(path: &Path) -> io::Result<impl Iterator<Item = io::Result<Entry>> + use<>> {
    Ok(records_backward(path)?.filter_map(|record| match record {
        Ok(Record::Message(entry)) => Some(Ok(entry)),
        Ok(Record::Compact { .. }) => None,
        Err(error) => Some(Err(error)),
    }))
}

pub fn count_messages(path: &Path) -> io::Result<u64> {
    let mut unnumbered = 0;
    for entry in last_entries(path)? {
        match entry?.number {
            Some(number) => return Ok(number.saturating_add(unnumbered)),
            None => unnumbered += 1,
        }
    }
    Ok(unnumbered)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chat::Message;
    use crate::transcript::Catalog;

    fn log_of(dir: &Path, texts: &[&str]) -> Log {
        let mut log = Log::open(Catalog::new(dir.into()).create("crab", "user").unwrap()).unwrap();
        texts.iter().for_each(|text| log.append(Entry::now(Message::user(*text))).unwrap());
        log
    }

    fn texts(log: &Log) -> Vec<String> {
        log.entries().iter().map(|entry| entry.message.text()).collect()
    }

    #[test]
    fn kept_messages_survive_one_compaction_after_another() {
        let dir = tempfile::tempdir().unwrap();
        let mut log = log_of(dir.path(), &["a", "b", "c"]);
        log.compact("first".into(), 1).unwrap();
        log.append(Entry::now(Message::user("d"))).unwrap();
        log.compact("second".into(), 1).unwrap();
        let reopened = Log::open(log.place().clone()).unwrap();
        assert_eq!((reopened.summary(), reopened.count()), (Some("second"), 4));
        assert_eq!(texts(&reopened), ["c", "d"]);
    }

    #[test]
    fn a_file_cut_at_any_byte_keeps_its_whole_lines_and_takes_more() {
        let dir = tempfile::tempdir().unwrap();
        let place = log_of(dir.path(), &["茶", "茶"]).place().clone();
        let bytes = std::fs::read(&place.path).unwrap();
        for cut in 0..bytes.len() {
            std::fs::write(&place.path, &bytes[..cut]).unwrap();
            Log::open(place.clone()).unwrap().append(Entry::now(Message::user("next"))).unwrap();
            let whole =
                bytes[..=cut].iter().filter(|&&byte| byte == b'\n').count().saturating_sub(1);
            assert_eq!(
                texts(&Log::open(place.clone()).unwrap()),
                [vec!["茶"; whole], vec!["next"]].concat()
            );
        }
    }
}
