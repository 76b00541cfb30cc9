//! What a conversation's records add up to. Reading a file and writing to it use the same steps.

use super::{Compaction, Entry, OpenTurn, Record};
use crate::event::Ending;

#[derive(Debug, Default, PartialEq)]
pub(super) struct State {
    pub summary: Option<String>,
    pub entries: Vec<Entry>,
    /// How many of the first `entries` were said before the last compaction.
    pub kept: usize,
    pub turn: Option<OpenTurn>,
    pub waiting: Vec<Entry>,
    /// Whether a turn since the last compaction has a snapshot.
    pub has_snapshot: bool,
}

impl State {
    pub fn apply(&mut self, record: Record) {
        match record {
            Record::Message(entry) => self.add(entry),
            Record::Waiting(entry) => self.waiting.extend(entry.prompt.is_some().then_some(entry)),
            Record::Dropped(ids) => {
                self.waiting.retain(|entry| entry.prompt_id().is_none_or(|id| !ids.contains(&id)));
            }
            Record::Refused { model, last } => {
                let refused = self.entries.iter_mut().rev().take(last);
                refused.for_each(|entry| entry.refused_by.push(model.clone()));
            }
            Record::Resumed(crashes) => {
                self.turn =
                    self.turn.take().map(|turn| OpenTurn { crashes, paused: false, ..turn });
            }
            Record::Ended(Ending::Paused, _) => {
                self.turn.iter_mut().for_each(|turn| turn.paused = true)
            }
            Record::Ended(..) => self.turn = None,
            Record::Compact(Compaction { summary, keep, turn, waiting }) => {
                let entries = self.entries.split_off(self.entries.len().saturating_sub(keep));
                let (summary, kept, turn) = (Some(summary), entries.len(), turn.map(|turn| *turn));
                *self = Self { summary, entries, kept, turn, waiting, has_snapshot: false };
            }
            Record::Snapshot(folder) => {
                self.turn.iter_mut().for_each(|turn| turn.snapshot = Some(folder.clone()));
                self.has_snapshot = true;
            }
            Record::Spent(spent) => self.turn.iter_mut().for_each(|turn| turn.spent = spent),
            // Readers skip the turn itself, and with it the line that took its prompt off the queue.
            Record::Undone(_) => {
                (self.turn, self.waiting) = Default::default();
            }
        }
    }

    fn add(&mut self, entry: Entry) {
        if let Some(id) = entry.prompt_id() {
            self.waiting.retain(|waiting| waiting.prompt_id() != Some(id));
        }
        if entry.starts_turn() {
            let opening = entry.prompt.as_deref().cloned().zip(entry.cwd.clone());
            self.turn = opening.map(|(prompt, cwd)| OpenTurn::new(prompt, cwd));
        }
        self.entries.push(entry);
    }
}
