//! Stored conversations, read from their files so that a busy session never holds up a listing.

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use prost::Message as _;
use tokio::task::block_in_place;

use super::Daemon;
use crate::agent::{Target, call_info};
use crate::chat::{Message, Role};
use crate::paths::slug;
use crate::protocol::frame::MAX_FRAME;
use crate::protocol::{SessionId, wire};
use crate::transcript::{self, Header, Located};

pub fn list(
    daemon: &Daemon,
    filter: &wire::ListConversationsMsg,
) -> Result<wire::ConversationList> {
    let (agent, sender) = (&filter.agent, &filter.sender);
    let mut places = daemon.sessions.stored()?;
    places.retain(|place| agent.is_empty() || place.agent == *agent);
    // Clients of 0.0.18 know a sender by its slug.
    places.retain(|place| {
        sender.is_empty() || place.sender == *sender || slug(&place.sender) == *sender
    });
    let mut found: Vec<_> =
        block_in_place(|| places.iter().filter_map(|place| describe(place).ok()).collect());
    found.sort_by_key(|(changed, info)| std::cmp::Reverse((*changed, info.session)));
    Ok(wire::ConversationList { conversations: found.into_iter().map(|(_, info)| info).collect() })
}

pub fn history(daemon: &Daemon, wanted: wire::GetHistoryMsg) -> Result<wire::History> {
    let place = daemon.sessions.locate(Target::Id(SessionId(wanted.session)))?;
    let most = if wanted.last == 0 { usize::MAX } else { wanted.last as usize };
    block_in_place(|| {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for stored in transcript::last_entries(&place.path)?.take(most) {
            let entry = history_entry(&stored?.message);
            bytes += entry.encoded_len();
            if bytes > MAX_FRAME / 2 {
                break;
            }
            entries.push(entry);
        }
        entries.reverse();
        Ok(wire::History { conversation: Some(describe(&place)?.1), entries })
    })
}

pub fn history_entry(message: &Message) -> wire::HistoryEntry {
    let (role, content) = match message.tool_results().next() {
        Some(result) => ("tool", result.text()),
        None if message.role == Role::Assistant => ("assistant", message.text()),
        None => ("user", message.text()),
    };
    wire::HistoryEntry {
        role: role.into(),
        content,
        calls: message.tool_calls().map(call_info).collect(),
    }
}

/// With the time of its last change.
pub fn describe(place: &Located) -> Result<(Timestamp, wire::ConversationInfo)> {
    let header = Header::read(&place.path)?;
    let changed = Timestamp::try_from(place.path.metadata()?.modified()?)?;
    let created = header.created_at.parse::<Timestamp>().ok().filter(|_| header.version > 0);
    let lived = created
        .map_or(0, |created| changed.duration_since(created).as_secs().max(0).unsigned_abs());
    let day_of = |moment: Timestamp| moment.to_zoned_datetime(TimeZone::system()).date();
    let (day, today) = (day_of(changed), day_of(Timestamp::now()));
    let info = wire::ConversationInfo {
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
    };
    Ok((changed, info))
}
