//! The steps of a prompt through a session's log: stored, started, recovered, ended. All of it blocks.
//!
//! Each step is in the file before subscribers hear of it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::audience::Audience;
use super::{Error, replay};
use crate::event::{Ending, Event, Failure, Origin, PromptId, Report};
use crate::transcript::{self, Entry, Log, OpenTurn, Prompt};

pub const MOST_WAITING: usize = 32;
const MOST_CRASHES: u32 = 2;
/// How far back a key is looked for in the compacted part of a conversation.
const KEY_SEARCH: usize = 200;

/// Stores a prompt: as the start of a turn if the session `is_free`, else to wait.
pub fn store(
    log: &mut Log,
    audience: &Audience,
    mut entry: Entry,
    is_free: bool,
    workspace: &Path,
) -> Result<(), Error> {
    if log.waiting().len() >= MOST_WAITING {
        return Err(Error::Busy(log.place().id, MOST_WAITING));
    }
    if entry.cwd.is_none() {
        entry.cwd = Some(last_folder(log, workspace)?);
    }
    if let Some(prompt) = entry.prompt.as_mut().filter(|it| it.origin == Origin::Typed) {
        let was_planning = is_planning(log);
        // That it ends is worth saying only if it was on.
        prompt.plan = match prompt.plan.unwrap_or(was_planning) {
            true => Some(true),
            false => was_planning.then_some(false),
        };
    }
    let said = entry.said();
    if is_free && log.turn().is_none() && log.waiting().is_empty() {
        log.admit(entry, false)?;
        said.into_iter().for_each(|said| audience.emit(Event::Started(said)));
    } else {
        log.enqueue(entry)?;
        said.into_iter().for_each(|said| audience.emit(Event::Waiting(said)));
    }
    Ok(())
}

/// Plan mode lasts until a prompt ends it, whichever client sends the next.
fn is_planning(log: &Log) -> bool {
    let plans = |entry: &Entry| {
        entry.prompt.as_ref().filter(|it| it.origin == Origin::Typed).map(|it| it.plans())
    };
    let compacted = || {
        let file = log.summary().and_then(|_| transcript::last_entries(&log.place().path).ok())?;
        // A prompt of an earlier release has no details, and ends the search.
        let mut entries = file.map_while(Result::ok);
        entries
            .find_map(|it| plans(&it).or((it.is_prompt() && it.prompt.is_none()).then_some(false)))
    };
    let in_memory = log.entries().iter().chain(log.waiting()).rev().find_map(plans);
    in_memory.or_else(compacted).unwrap_or(false)
}

fn last_folder(log: &Log, workspace: &Path) -> Result<PathBuf> {
    let in_context = log.entries().iter().rev().find_map(|entry| entry.cwd.clone());
    let compacted = || log.summary().and_then(|_| transcript::last_prompt(&log.place().path)?.cwd);
    if let Some(folder) = in_context.or_else(compacted).filter(|folder| folder.is_dir()) {
        return Ok(folder);
    }
    crate::paths::create_private_dir(workspace)?;
    Ok(workspace.to_owned())
}

/// The prompt that was stored under `key`.
pub fn find_key(log: &Log, key: &str) -> Option<PromptId> {
    let keyed = |entry: &Entry| {
        entry.prompt.as_ref().filter(|it| it.key.as_deref() == Some(key)).map(|it| it.id)
    };
    log.waiting().iter().chain(log.entries()).find_map(keyed).or_else(|| {
        let file = log.summary().and_then(|_| transcript::last_entries(&log.place().path).ok())?;
        file.take(KEY_SEARCH).map_while(Result::ok).find_map(|entry| keyed(&entry))
    })
}

/// The prompt of the open turn, and those that wait.
pub fn unfinished(log: &Log) -> Vec<Prompt> {
    let waiting = log.waiting().iter().filter_map(|entry| entry.prompt.as_deref());
    log.turn().map(|turn| &turn.prompt).into_iter().chain(waiting).cloned().collect()
}

/// Opens the turn that is next: one that was cut, else that of the first prompt that waits.
pub fn start_next(log: &mut Log, audience: &Audience) -> Result<Option<OpenTurn>> {
    if let Some(cut) = log.turn().cloned() {
        recover(log, audience, &cut)?;
    }
    while log.turn().is_none()
        && let Some(entry) = log.waiting().first().cloned()
    {
        match entry.said() {
            Some(said) if entry.cwd.is_some() && said.origin.survives_restart() => {
                log.admit(entry, false)?;
                audience.emit(Event::Started(said));
            }
            _ => drop_waiting(log, audience, entry.prompt_id())?,
        }
    }
    Ok(log.turn().cloned())
}

/// Takes up a turn that an earlier process left open, or ends it.
fn recover(log: &mut Log, audience: &Audience, cut: &OpenTurn) -> Result<()> {
    log.close_open_calls()?;
    let so_far = replay::since(&log.place().path, cut.prompt.id)?;
    let crashes = cut.crashes + u32::from(!cut.paused);
    let ending = if log.entries().last().is_some_and(Entry::is_reply) {
        // Only the note of its end is missing.
        Some(Ending::Answered)
    } else if !cut.prompt.origin.survives_restart() {
        Some(Ending::Cancelled)
    } else {
        (crashes >= MOST_CRASHES).then(|| Failure::Crashes.into())
    };
    if ending.is_none() {
        // Synced, or a turn that takes the machine down would never be counted.
        log.resume_turn(crashes).and_then(|()| log.sync())?;
    }
    so_far.iter().for_each(|event| audience.restore(event));
    match ending {
        Some(ending) => end(log, audience, ending.into()),
        None => audience.emit(Event::Notice(replay::RESUMED.into())),
    }
    Ok(())
}

/// Stores how the open turn ended. An answer that the disk may not hold is a failure.
pub fn end(log: &mut Log, audience: &Audience, mut report: Report) {
    let stored = log.end_turn(report.ending.clone(), report.spent.clone());
    if let (Err(error), Ending::Answered) = (stored, &report.ending) {
        report.ending = error.into();
    }
    audience.emit(Event::Ended(Arc::new(report)));
}

/// Drops one waiting prompt, or all.
pub fn drop_waiting(log: &mut Log, audience: &Audience, only: Option<PromptId>) -> Result<()> {
    let waiting = log.waiting().iter().filter_map(Entry::prompt_id);
    let ids: Vec<_> = waiting.filter(|id| only.is_none_or(|only| only == *id)).collect();
    if !ids.is_empty() {
        log.drop_waiting(ids.clone())?;
        ids.into_iter().for_each(|id| audience.emit(Event::Dropped(id)));
    }
    Ok(())
}

/// The events from `prompt` on that the audience no longer holds: those of turns that have ended.
pub fn past(log: &Log, audience: &Audience, prompt: PromptId) -> Result<Vec<Event>> {
    let in_turn = audience.in_turn();
    if in_turn.contains(&prompt) || log.waiting().iter().any(|it| it.prompt_id() == Some(prompt)) {
        return Ok(Vec::new());
    }
    let mut events = replay::since(&log.place().path, prompt)?;
    let is_running = |it: &Event| matches!(it, Event::Started(said) if in_turn.contains(&said.id));
    events.truncate(events.iter().position(is_running).unwrap_or(events.len()));
    if events.last().is_some_and(|last| !matches!(last, Event::Ended(_))) {
        let ending = Ending::from(Failure::Other("the end of this turn was not saved".into()));
        events.push(Event::Ended(Arc::new(ending.into())));
    }
    Ok(events)
}
