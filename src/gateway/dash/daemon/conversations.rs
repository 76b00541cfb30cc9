//! Lists, searches and deletes conversations.

use std::path::Path;

use serde_json::{Value, json};

use super::link::{connect, number, refused, tell};
use crate::expect;
use crate::gateway::error::Result;
use crate::gateway::reply;
use crate::gateway::request::{Request, blocking};
use crate::memory::History;
use crate::protocol::{Request as Ask, wire};

const MOST_LISTED: u32 = 100;
const MOST_PASSAGES: usize = 500;

/// Newest first. With `q`, those that have it in their title or their messages.
pub async fn list(request: Request<'_>) -> Result {
    let query = request.parameter::<String>("q")?.map(|query| query.trim().to_lowercase());
    let limit = if query.is_some() { 0 } else { MOST_LISTED };
    let mut daemon = connect(&request).await?;
    let wanted = wire::ListConversationsMsg { limit, ..Default::default() };
    let stored = expect!(daemon, Ask::ListConversations(wanted) => ConversationList);
    let stored = stored.map_err(refused)?.conversations;
    let loaded = expect!(daemon, Ask::Sessions(Default::default()) => Sessions);
    let loaded = loaded.map_err(refused)?.sessions;

    let passages = match query.clone() {
        Some(query) => {
            let senders = stored.iter().map(|it| it.sender.clone()).collect();
            let history = History { home: request.state.home.clone(), senders, local_agents: None };
            blocking(move || history.search(None, &query, MOST_PASSAGES)).await?
        }
        None => Vec::new(),
    };
    let found = stored.iter().filter_map(|it| {
        let passage = passages.iter().find(|passage| passage.path == Path::new(&it.file_path));
        let is_named = query.as_ref().is_none_or(|query| it.title.to_lowercase().contains(query));
        (is_named || passage.is_some()).then(|| {
            json!({
                "id": it.session, "agent": it.agent, "sender": it.sender, "title": it.title,
                "date": it.date, "plan": it.plan, "folder": it.cwd, "messages": it.message_count,
                "passage": passage.map(|passage| &passage.text),
                "working": loaded.iter().any(|open| open.id == it.session && open.active),
                "asks": loaded.iter().any(|open| open.id == it.session && open.asks),
            })
        })
    });
    Ok(reply::json(&found.take(MOST_LISTED as usize).collect::<Value>())?)
}

pub async fn remove(request: Request<'_>) -> Result {
    let message = wire::DeleteConversationMsg { session: number(&request)? };
    tell(&request, Ask::DeleteConversation(message)).await
}
