//! Who is chatting, and the messages that they send.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{Link, attach};
use crate::chat::Microdollars;
use crate::config::Env;
use crate::config::ledger::check_dollars;
use crate::event::SessionId;
use crate::protocol::wire;

/// Who talks to whom, and from where.
pub struct Chat {
    pub agent: String,
    /// In place of the agent's own model.
    pub model: Option<String>,
    pub sender: String,
    pub cwd: PathBuf,
    /// The most that each turn may spend.
    pub budget: Option<Microdollars>,
    /// Whether the next message turns plan mode on or off.
    pub plan: Option<bool>,
}

/// Reads `2`, `0.50` or `$0.50`.
pub fn parse_budget(text: &str) -> Result<Microdollars> {
    let dollars = text.trim().trim_start_matches('$').parse::<f64>().ok();
    let dollars = dollars.filter(|dollars| Microdollars::from_dollars(*dollars).0 > 0);
    let dollars = dollars.context("a budget is a sum of dollars above 0, such as 0.50")?;
    check_dollars("a budget", Some(dollars))?;
    Ok(Microdollars::from_dollars(dollars))
}

impl Chat {
    /// A message for `session`, or for a new one, with the files that `text` names, and a remark on each of them.
    pub(super) fn message(
        &self,
        text: &str,
        session: Option<SessionId>,
        link: &Link,
    ) -> Result<(wire::StreamMsg, Vec<String>)> {
        let attach::Mentions { attachments, missing } = attach::gather(text, &self.cwd, link.home)?;
        let attached = attachments.iter().map(|file| {
            format!("Attached {} ({})", file.name, indicatif::HumanBytes(file.data.len() as u64))
        });
        let remarks = attached
            .chain(missing.iter().map(|name| format!("@{name} is not a file, so it stays text")))
            .collect();
        let message = wire::StreamMsg {
            agent: self.agent.clone(),
            content: text.to_owned(),
            session: session.map(|session| session.0),
            new_chat: session.is_none(),
            // The owner can resume the conversation of any sender.
            sender: session.is_none().then(|| self.sender.clone()),
            speaker: Some(wire::Speaker { id: self.sender.clone(), ..Default::default() }),
            cwd: self.cwd.to_str().map(str::to_owned),
            model: self.model.clone(),
            plan: self.plan,
            budget_microdollars: self.budget.map(|budget| budget.0),
            attachments,
            env: Env::current().to_send().into_iter().collect(),
            ..Default::default()
        };
        Ok((message, remarks))
    }

    /// The last conversation with this agent in this folder's project.
    pub(super) async fn latest(
        &self,
        link: &Link<'_>,
        chats_only: bool,
    ) -> Result<Option<wire::ConversationInfo>> {
        let (agent, sender) = (self.agent.clone(), self.sender.clone());
        let cwd = self.cwd.to_str().map(str::to_owned);
        Ok(link
            .conversations(wire::ListConversationsMsg { agent, sender, cwd, limit: 1, chats_only })
            .await?
            .pop())
    }
}
