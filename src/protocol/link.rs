//! The way to the daemon. Every request opens its own connection, so a restart costs nothing.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;

use super::client::Client;
use super::{Request, wire};
use crate::event::SessionId;
use crate::expect;
use crate::paths::Home;

/// How long a daemon that someone else is restarting gets to come back before we start one.
pub const RESTART_GRACE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(100);

pub struct Link<'a> {
    pub home: &'a Home,
    pub tcp: bool,
    pub launcher: &'a dyn Launcher,
}

/// Starting the daemon is the business of the layer above.
pub trait Launcher {
    fn launch(&self) -> LocalBoxFuture<'_, Result<Client>>;
}

impl Link<'_> {
    /// Connects only if the daemon is up.
    pub async fn try_connect(&self) -> Result<Client> {
        if self.tcp {
            Client::connect_tcp(self.home).await
        } else {
            Client::connect(self.home).await
        }
    }

    pub async fn connect(&self) -> Result<Client> {
        for _ in 0..RESTART_GRACE.as_millis() / RETRY.as_millis() {
            match self.try_connect().await {
                Ok(client) => return Ok(client),
                Err(_) => tokio::time::sleep(RETRY).await,
            }
        }
        self.launcher.launch().await
    }

    /// Newest first.
    pub async fn conversations(
        &self,
        filter: wire::ListConversationsMsg,
    ) -> Result<Vec<wire::ConversationInfo>> {
        let mut client = self.connect().await?;
        Ok(expect!(client, Request::ListConversations(filter) => ConversationList)?.conversations)
    }

    pub async fn is_deleted(&self, session: SessionId) -> bool {
        let error = self.history(session, 1).await.err();
        error.is_some_and(|it| it.downcast_ref::<wire::ErrorMsg>().is_some_and(|it| it.code == 404))
    }

    pub async fn is_busy(&self, session: SessionId) -> Result<bool> {
        let mut client = self.connect().await?;
        let loaded = expect!(client, Request::Sessions(Default::default()) => Sessions)?.sessions;
        Ok(loaded.iter().any(|it| it.id == session.0 && it.active))
    }

    pub async fn history(&self, session: SessionId, last: u32) -> Result<Vec<wire::HistoryEntry>> {
        let mut client = self.connect().await?;
        Ok(expect!(client, Request::GetHistory(wire::GetHistoryMsg { session: session.0, last }) => History)?.entries)
    }

    pub async fn agents(&self) -> Result<Vec<wire::AgentInfo>> {
        let mut client = self.connect().await?;
        Ok(expect!(client, Request::ListAgents(wire::ListAgentsMsg {}) => AgentList)?.agents)
    }

    /// Each usable model once, with its first provider.
    pub async fn models(&self) -> Result<Vec<wire::ModelInfo>> {
        let mut client = self.connect().await?;
        let mut models =
            expect!(client, Request::ListModels(wire::ListModelsMsg {}) => ModelList)?.models;
        let mut seen = std::collections::HashSet::new();
        models.retain(|model| model.enabled && seen.insert(model.name.clone()));
        Ok(models)
    }

    pub async fn all_skills(&self, cwd: &Path) -> Result<Vec<wire::SkillInfo>> {
        let (mut client, cwd) = (self.connect().await?, cwd.to_str().map(str::to_owned));
        Ok(expect!(client, Request::ListSkills(wire::ListSkillsMsg { cwd }) => SkillList)?.skills)
    }

    /// The skills that can be run, named as they are typed.
    pub async fn skills(&self, cwd: &Path) -> Result<Vec<wire::SkillInfo>> {
        let mut skills = self.all_skills(cwd).await?;
        skills.retain(|skill| skill.enabled && skill.problem.is_empty());
        skills.iter_mut().for_each(|skill| skill.name = skill.name.replace(' ', "-"));
        Ok(skills)
    }

    pub async fn stats(&self) -> Result<wire::DaemonStats> {
        let mut client = self.connect().await?;
        expect!(client, Request::GetStats(wire::GetStats {}) => Stats)
    }
}
