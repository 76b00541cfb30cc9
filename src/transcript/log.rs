//! One conversation's file: the model's context, the open turn and the prompts that wait.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::backward::Backward;
use super::state::State;
use super::{Compaction, Entry, Header, Located, OpenTurn, Record, count_messages, last_records};
use crate::chat::ToolResult;
use crate::event::{Ending, PromptId, Spent};
use crate::paths;

const INTERRUPTED: &str = "interrupted: the daemon stopped before this call's result was saved. It may have run in \
                           part or in full, and was not run again. Check what it did before you repeat it.";

/// What is in memory changes only once the file has taken it. The file is open only while it is
/// written, so thousands of sessions hold no descriptors.
pub struct Log {
    place: Located,
    header: Header,
    state: State,
    /// Unknown for a compacted file of 0.0.18, whose lines have no numbers.
    count: Option<u64>,
    name_is_synced: bool,
}

impl Log {
    /// Reads back from the end to the last compaction.
    pub fn open(place: Located) -> Result<Self> {
        let header = Header::read(&place.path)?;
        header.check_version(&place.path)?;
        let state = State::default();
        let mut log = Self { place, header, state, count: None, name_is_synced: false };
        log.read_state().with_context(|| format!("cannot open {}", log.place.path.display()))?;
        Ok(log)
    }

    fn read_state(&mut self) -> io::Result<()> {
        mend_tail(&self.place.path)?;
        let (mut records, mut still_to_keep) = (Vec::new(), None);
        for record in last_records(&self.place.path)? {
            let record = record?;
            match (&record, &mut still_to_keep) {
                (Record::Compact(compaction), None) => still_to_keep = Some(compaction.keep),
                (Record::Compact(_), Some(_)) => continue,
                (Record::Message(_), Some(left)) => *left -= 1,
                _ => {}
            }
            records.push(record);
            if still_to_keep == Some(0) {
                break;
            }
        }
        records.into_iter().rev().for_each(|record| self.state.apply(record));
        self.count = match self.entries().last() {
            Some(Entry { number: Some(number), .. }) => Some(*number),
            _ if self.summary().is_none() => Some(self.entries().len() as u64),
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
        self.state.summary.as_deref()
    }

    pub fn entries(&self) -> &[Entry] {
        &self.state.entries
    }

    pub fn turn(&self) -> Option<&OpenTurn> {
        self.state.turn.as_ref()
    }

    /// Oldest first.
    pub fn waiting(&self) -> &[Entry] {
        &self.state.waiting
    }

    pub fn count(&self) -> u64 {
        self.count.unwrap_or(self.entries().len() as u64)
    }

    /// The context's size at the last reply, and the entries since. A compaction makes earlier reports void.
    pub fn reported_tokens(&self) -> Option<(u64, &[Entry])> {
        let mut since_compaction = self.entries().iter().enumerate().skip(self.state.kept).rev();
        since_compaction
            .find_map(|(at, entry)| Some((entry.tokens?, self.entries().get(at + 1..)?)))
    }

    pub fn append(&mut self, mut entry: Entry) -> Result<()> {
        let number = self.count.map(|count| count.saturating_add(1));
        entry.number = number;
        self.commit(Record::Message(entry))?;
        self.count = number;
        Ok(())
    }

    /// Stores a prompt that has to wait.
    pub fn enqueue(&mut self, prompt: Entry) -> Result<()> {
        self.commit(Record::Waiting(prompt))
    }

    pub fn drop_waiting(&mut self, ids: Vec<PromptId>) -> Result<()> {
        self.commit(Record::Dropped(ids))
    }

    /// Puts a prompt into the context: as part of the open turn if it `steers`, else to start one.
    pub fn admit(&mut self, mut entry: Entry, steers: bool) -> Result<()> {
        self.close_open_calls()?;
        if let Some(prompt) = &mut entry.prompt {
            let earlier = || self.entries().iter().filter_map(|entry| entry.prompt.as_ref());
            prompt.recalled.retain(|memory| !earlier().any(|it| it.recalled.contains(memory)));
            prompt.steers = steers;
        }
        self.append(entry)
    }

    /// Gives a result to each call of the last reply that has none.
    pub fn close_open_calls(&mut self) -> Result<()> {
        let (mut answered, mut open) = (Vec::new(), Vec::new());
        for entry in self.entries().iter().rev().take_while(|entry| !entry.is_prompt()) {
            if entry.is_reply() {
                let calls = entry.message.tool_calls().filter(|call| !answered.contains(&&call.id));
                open.extend(calls.map(|call| ToolResult::error(&call.id, INTERRUPTED)));
                break;
            }
            answered.extend(entry.message.tool_results().map(|result| &result.call_id));
        }
        open.into_iter().try_for_each(|result| self.append(Entry::result(result)))
    }

    /// Notes that `model` refused the media of the `last` entries.
    pub fn refuse_media(&mut self, model: String, last: usize) -> Result<()> {
        self.commit(Record::Refused { model, last })
    }

    pub fn resume_turn(&mut self, crashes: u32) -> Result<()> {
        self.commit(Record::Resumed(crashes))
    }

    /// Returns whether this is the first snapshot in the context.
    pub fn note_snapshot(&mut self, folder: PathBuf) -> Result<bool> {
        let is_first = !self.state.has_snapshot;
        self.commit(Record::Snapshot(folder)).map(|()| is_first)
    }

    pub fn note_spent(&mut self, microdollars: u64) -> Result<()> {
        self.commit(Record::Spent(microdollars))
    }

    /// Takes back the last turn, or brings back the last that was taken. Nothing may run or wait.
    pub fn set_undone(&mut self, undone: bool) -> Result<()> {
        self.write(&Record::Undone(undone))?;
        *self = Self::open(self.place.clone())?;
        self.sync()
    }

    /// The turn is over even if the disk cannot take the news.
    pub fn end_turn(&mut self, ending: Ending, spent: Spent) -> Result<()> {
        let record = Record::Ended(ending, spent);
        let written = self.write(&record);
        self.state.apply(record);
        written.and_then(|()| self.sync())
    }

    /// Replaces the entries before `cut`, and any earlier summary, with `summary`.
    pub fn compact(&mut self, summary: String, cut: usize) -> Result<()> {
        let keep = self.entries().len().saturating_sub(cut);
        let (turn, waiting) = (self.state.turn.clone().map(Box::new), self.state.waiting.clone());
        self.commit(Record::Compact(Compaction { summary, keep, turn, waiting }))
    }

    fn commit(&mut self, record: Record) -> Result<()> {
        self.write(&record).map(|()| self.state.apply(record))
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chat::Message;
    use crate::event::Person;
    use crate::transcript::{Catalog, Prompt};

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
    fn whatever_was_written_reopens_as_the_state_that_was_in_memory() {
        let (dir, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(3));
        let mut log = log_of(dir.path(), &[]);
        for step in 0..400 {
            let prompt = Some(Box::new(Prompt::new(Person::owner("ada"))));
            let said = Entry::now(Message::user(step.to_string()));
            let said = Entry { prompt, cwd: Some("/".into()), ..said };
            let first = log.waiting().first().cloned();
            match random.u8(..9) {
                0 => log.enqueue(said),
                1 => log.admit(first.unwrap_or(said), random.bool()),
                2 => log.drop_waiting(first.iter().filter_map(Entry::prompt_id).collect()),
                3 => log.refuse_media("m".into(), random.usize(..3)),
                4 => log.resume_turn(random.u32(..2)),
                5 => log.end_turn(
                    if random.bool() { Ending::Paused } else { Ending::Answered },
                    Spent::default(),
                ),
                6 => log.compact("gist".into(), random.usize(..=log.entries().len())),
                _ => log.append(Entry::now(Message::assistant("reply"))),
            }
            .unwrap();
            assert_eq!(Log::open(log.place().clone()).unwrap().state, log.state, "step {step}");
        }
    }

    #[test]
    fn undo_and_redo_give_back_the_states_that_were_whatever_was_compacted_or_waited() {
        let (dir, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(5));
        let mut log = log_of(dir.path(), &[]);
        let view = |log: &Log| (log.summary().map(str::to_owned), texts(log), log.count());
        let (mut past, mut undone, path) = (Vec::new(), Vec::new(), log.place().path.clone());
        for step in 0..200 {
            let (now, undoes) = (view(&log), random.bool());
            let (from, to) =
                if undoes { (&mut past, &mut undone) } else { (&mut undone, &mut past) };
            if random.u8(..4) > 0
                && let Some(expected) = from.pop()
            {
                log.set_undone(undoes).unwrap();
                to.push(now);
                assert_eq!(view(&log), expected, "step {step}");
            } else {
                let prompt = Some(Box::new(Prompt::new(Person::owner("ada"))));
                let said = Entry::now(Message::user(step.to_string()));
                let said = Entry { prompt, cwd: Some("/".into()), ..said };
                log.enqueue(said.clone()).unwrap();
                log.admit(said, false).unwrap();
                if random.u8(..3) == 0 {
                    log.compact(format!("gist {step}"), random.usize(..3)).unwrap();
                }
                log.end_turn(Ending::Answered, Spent::default()).unwrap();
                past.push(now);
                undone.clear();
            }
            assert!(log.turn().is_none() && log.waiting().is_empty(), "step {step}");
            assert_eq!(crate::transcript::read_all(&path).unwrap().entries.len(), past.len());
            let redoable = crate::transcript::last_undone_turn(&path).unwrap();
            assert_eq!(redoable.is_some(), !undone.is_empty(), "step {step}");
        }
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
