//! Searches what was said in a person's or a group's conversations. Nothing is kept between searches.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Serialize;

use super::pieces::{QUERY_BYTES, both_ends, pieces};
use crate::chat::Role;
use crate::event::SessionId;
use crate::paths::Home;
use crate::search::{Index, Scale, Weights};
use crate::transcript;

/// How much text one search reads, newest first.
const SEARCHED_BYTES: usize = 32 << 20;
/// A long message is searched and shown in pieces of about this size.
const PASSAGE_BYTES: usize = 800;

/// The conversations that a search may read.
pub struct History {
    pub home: Home,
    pub senders: BTreeSet<String>,
    /// Set if a hosted model will read the results: the agents whose words it must not see.
    pub local_agents: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Passage {
    pub path: PathBuf,
    /// Absent from a file that 0.0.18 wrote.
    pub session: Option<u64>,
    pub title: String,
    /// When the conversation was last written to.
    pub modified: Timestamp,
    /// `user`, or the name of the agent.
    pub speaker: String,
    pub text: String,
}

impl History {
    pub fn of(home: &Home, sender: &str) -> Self {
        Self { home: home.clone(), senders: [sender.to_owned()].into(), local_agents: None }
    }

    /// The best passages first. `asking` is the session whose last turn asks, and so is no answer.
    pub fn search(
        &self,
        asking: Option<SessionId>,
        query: &str,
        limit: usize,
    ) -> Result<Vec<Passage>> {
        let (mut index, query) = (Index::default(), both_ends(query, QUERY_BYTES));
        let mut adding = index.add();
        self.scan(asking, &query, Weights::shares_a_term_with, move |passage, weights| {
            adding.insert(passage, weights);
        })?;
        Ok(index.search(&query, limit).into_iter().cloned().collect())
    }

    /// A passage from each conversation that tells `fact`, newest first.
    pub fn mentions(&self, fact: &str) -> Result<Vec<Passage>> {
        let mut found: Vec<Passage> = Vec::new();
        self.scan(None, &both_ends(fact, QUERY_BYTES), Weights::tells, |passage, _| {
            if found.last().is_none_or(|last| last.path != passage.path) {
                found.push(passage);
            }
        })?;
        Ok(found)
    }

    /// Hands over the passages whose weights are `matching` the query's.
    fn scan(
        &self,
        asking: Option<SessionId>,
        query: &str,
        matching: fn(&Weights, &Weights) -> bool,
        mut take: impl FnMut(Passage, Weights),
    ) -> Result<()> {
        let scale = Scale::default();
        let (wanted, mut unread) = (scale.weigh(query), SEARCHED_BYTES);
        for (modified, path) in self.newest_first()? {
            let read = transcript::read_all(&path);
            let Ok(mut conversation) = read.inspect_err(|error| tracing::warn!("{error:#}")) else {
                continue;
            };
            if let Some(agents) = &self.local_agents {
                let mut prompts = conversation.entries.iter().filter_map(|it| it.prompt.as_ref());
                if agents.contains(&conversation.agent) || prompts.any(|it| it.local_only) {
                    continue;
                }
            }
            if asking.is_some() && conversation.id == asking {
                let prompt = conversation.entries.iter().rposition(transcript::Entry::starts_turn);
                conversation.entries.truncate(prompt.unwrap_or(0));
            }
            for entry in conversation.entries.iter().rev() {
                let named = entry.prompt.as_ref().and_then(|prompt| prompt.name.as_deref());
                let speaker = match entry.message.role {
                    Role::User => named.unwrap_or("user"),
                    _ => &conversation.agent,
                };
                for text in pieces(&entry.message.text(), PASSAGE_BYTES) {
                    let Some(left) = unread.checked_sub(text.len()) else { return Ok(()) };
                    unread = left;
                    let weights = scale.weigh(text);
                    if matching(&weights, &wanted) {
                        let passage = Passage {
                            path: path.clone(),
                            session: conversation.id.map(|id| id.0),
                            title: conversation.title.clone(),
                            modified,
                            speaker: speaker.into(),
                            text: text.into(),
                        };
                        take(passage, weights);
                    }
                }
            }
        }
        Ok(())
    }

    fn newest_first(&self) -> Result<Vec<(Timestamp, PathBuf)>> {
        let files = transcript::conversations_of(&self.home, &self.senders);
        let dated =
            |path: PathBuf| Some((path.metadata().ok()?.modified().ok()?.try_into().ok()?, path));
        let files = files.context("cannot list conversations")?;
        let mut files: Vec<(Timestamp, PathBuf)> = files.into_iter().filter_map(dated).collect();
        files.sort_by_key(|(modified, _)| Reverse(*modified));
        Ok(files)
    }
}
