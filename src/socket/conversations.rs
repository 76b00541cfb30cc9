//! Stored conversations, read from their files so that a busy session never holds up a listing.

use std::cmp::Reverse;
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use prost::Message as _;

use super::events::{call_info, job_of};
use crate::blocking;
use crate::chat::Content;
use crate::event::{Ending, Origin, SessionId};
use crate::paths::project_root;
use crate::protocol::frame::MAX_FRAME;
use crate::protocol::wire;
use crate::session::{Sessions, Target};
use crate::transcript::{self, Entry, Header, Located, Record};

/// How many prompts back the user's last one is looked for.
const MODE_SEARCH: usize = 100;

pub async fn list(
    sessions: &Sessions,
    filter: wire::ListConversationsMsg,
) -> Result<wire::ConversationList> {
    let wire::ListConversationsMsg { agent, sender, cwd, limit, chats_only } = filter;
    let mut places = sessions.stored().await?;
    places.retain(|place| agent.is_empty() || place.agent == agent);
    places.retain(|place| sender.is_empty() || place.sender == sender);
    let read = move || {
        let dated = |place: Located| Some((changed_at(&place).ok()?, place));
        let mut places: Vec<_> = places.into_iter().filter_map(dated).collect();
        places.sort_by_key(|(changed, place)| Reverse((*changed, place.id)));
        let project = cwd.as_deref().map(|cwd| project_root(Path::new(cwd)));
        let is_wanted = |place: &Located| {
            if project.is_none() && !chats_only {
                return true;
            }
            let last = transcript::last_prompt(&place.path);
            let (cwd, prompt) = last.map(|it| (it.cwd, it.prompt)).unwrap_or_default();
            (project.is_none() || project == cwd.as_deref().map(project_root))
                && !(chats_only && prompt.is_some_and(|prompt| prompt.one_shot))
        };
        let wanted = places.iter().map(|(_, place)| place).filter(|place| is_wanted(place));
        wanted.filter_map(|place| describe(place).ok()).take(at_most(limit)).collect()
    };
    Ok(wire::ConversationList { conversations: blocking::run(read).await })
}

pub async fn history(sessions: &Sessions, wanted: wire::GetHistoryMsg) -> Result<wire::History> {
    let place = sessions.locate(Target::Id(SessionId(wanted.session))).await?;
    let read = move || {
        let (mut entries, mut bytes, mut error) = (Vec::new(), 0, None);
        for record in transcript::last_records(&place.path)? {
            let entry = match record? {
                Record::Message(entry) => history_entry(&entry),
                Record::Ended(failed @ Ending::Failed(_), _) => {
                    error = failed.error();
                    continue;
                }
                _ => continue,
            };
            bytes += entry.encoded_len();
            if bytes > MAX_FRAME / 2 || entries.len() == at_most(wanted.last) {
                break;
            }
            entries.push(wire::HistoryEntry { error: error.take(), ..entry });
        }
        entries.reverse();
        Ok(wire::History { conversation: Some(describe(&place)?), entries })
    };
    blocking::run(read).await
}

/// Zero means no limit.
fn at_most(count: u32) -> usize {
    if count == 0 { usize::MAX } else { count as usize }
}

pub fn history_entry(entry: &Entry) -> wire::HistoryEntry {
    let Entry { message, prompt, .. } = entry;
    let result = message.tool_results().next();
    let (role, content) = match result {
        Some(result) => ("tool", result.text()),
        None if entry.is_reply() => ("assistant", message.text()),
        None if prompt.as_ref().is_some_and(|it| it.origin == Origin::Hook) => {
            ("hook", message.text())
        }
        None => ("user", message.text()),
    };
    let thinking = message.blocks.iter().filter_map(|block| match &block.content {
        Content::Thinking(text) => Some(text.as_str()),
        _ => None,
    });
    wire::HistoryEntry {
        role: role.into(),
        content,
        calls: message.tool_calls().map(call_info).collect(),
        prompt: entry.prompt_id().map(|id| id.0),
        job: prompt.as_ref().and_then(|prompt| job_of(prompt.origin)),
        error: None,
        typed: prompt.as_ref().and_then(|prompt| prompt.typed.clone()),
        thinking: thinking.collect(),
        call_id: result.map(|result| result.call_id.clone()).unwrap_or_default(),
        is_error: result.is_some_and(|result| result.is_error),
    }
}

fn changed_at(place: &Located) -> Result<Timestamp> {
    Ok(Timestamp::try_from(place.path.metadata()?.modified()?)?)
}

/// Neither a job, a hook nor a turn that was undone changes the mode.
fn is_planning(path: &Path) -> bool {
    let entries = transcript::last_entries(path).into_iter().flatten().map_while(Result::ok);
    let mut prompts = entries.filter(Entry::is_prompt).take(MODE_SEARCH).map(|it| it.prompt);
    let last = prompts.find(|prompt| {
        prompt.as_ref().is_none_or(|it| !matches!(it.origin, Origin::Job(_) | Origin::Hook))
    });
    last.flatten().is_some_and(|prompt| prompt.plans())
}

/// This blocks.
pub fn describe(place: &Located) -> Result<wire::ConversationInfo> {
    let (header, changed) = (Header::read(&place.path)?, changed_at(place)?);
    let created = header.created_at.parse::<Timestamp>().ok().filter(|_| header.version > 0);
    let lived = created
        .map_or(0, |created| changed.duration_since(created).as_secs().max(0).unsigned_abs());
    let day_of = |moment: Timestamp| moment.to_zoned_datetime(TimeZone::system()).date();
    let (day, today) = (day_of(changed), day_of(Timestamp::now()));
    let cwd = transcript::last_prompt(&place.path).and_then(|it| it.cwd);
    Ok(wire::ConversationInfo {
        cwd: cwd.map(|cwd| cwd.display().to_string()).unwrap_or_default(),
        plan: is_planning(&place.path),
        updated_at: format!("{changed:.0}"),
        session: place.id.0,
        agent: place.agent.clone(),
        sender: place.sender.clone(),
        seq: place.seq,
        title: header.title,
        file_path: place.path.display().to_string(),
        message_count: transcript::count_messages(&place.path)?,
        alive_secs: lived.max(header.uptime_secs),
        date: match day {
            _ if day == today => "Today".into(),
            _ if day.tomorrow().is_ok_and(|next| next == today) => "Yesterday".into(),
            _ => day.to_string(),
        },
    })
}
