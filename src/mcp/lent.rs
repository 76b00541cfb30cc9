//! The servers that a client, such as an editor, lends to one conversation.

use std::sync::Arc;

use tokio_util::task::TaskTracker;

use super::Server;
use super::spec::Spec;
use crate::config::{Config, Env, McpServer};
use crate::event::SessionId;
use crate::paths::Home;

/// The latest last.
#[derive(Default)]
pub struct Lent(Vec<(SessionId, Arc<Server>)>);

impl Lent {
    /// One of the user's hides one of its name, which is then not started.
    pub fn start(
        &mut self,
        home: &Home,
        config: &Config,
        session: SessionId,
        servers: &[McpServer],
        env: Option<&Env>,
        tasks: &TaskTracker,
    ) -> Vec<Arc<Server>> {
        let is_wanted = |McpServer { name, .. }: &&McpServer| {
            !config.mcps.contains_key(name) && !config.disabled.mcps.contains(name)
        };
        let specs = servers.iter().filter(is_wanted).map(|it| Spec::lent(config, it, env));
        let started: Vec<_> = specs.map(|spec| Server::start(home, spec, None, tasks)).collect();
        self.0.extend(started.iter().map(|server| (session, server.clone())));
        started
    }

    /// The latest first.
    pub fn servers(&self, session: SessionId) -> impl Iterator<Item = &Arc<Server>> {
        self.0.iter().rev().filter(move |(id, _)| *id == session).map(|(_, server)| server)
    }

    pub fn take_back(&mut self, servers: &[Arc<Server>]) {
        self.0.retain(|(_, lent)| !servers.iter().any(|server| Arc::ptr_eq(server, lent)));
        servers.iter().for_each(|server| server.stop());
    }

    pub fn stop_all(&self) {
        self.0.iter().for_each(|(_, server)| server.stop());
    }
}
