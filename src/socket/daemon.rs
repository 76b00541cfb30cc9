//! The parts of the daemon that requests reach.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::refusal::bad_request;
use crate::config::{Config, LiveConfig};
use crate::cron::Cron;
use crate::event::SessionId;
use crate::mcp::Mcp;
use crate::paths::Home;
use crate::protocol::wire;
use crate::router::Router;
use crate::session::Sessions;
use crate::skills::Skills;
use crate::{blocking, tools};

pub struct Daemon {
    pub home: Home,
    pub config: Arc<LiveConfig>,
    pub router: Arc<Router>,
    pub sessions: Arc<Sessions>,
    pub cron: Arc<Cron>,
    pub skills: Skills,
    pub mcp: Mcp,
    /// A conversation, once for each client that holds it open.
    pub held: Mutex<Vec<SessionId>>,
    pub started: Instant,
    pub gateway: Option<SocketAddr>,
    /// Cancelled once the turns have paused, to close the connections.
    pub closed: CancellationToken,
}

impl Daemon {
    pub(super) fn config(&self) -> Arc<Config> {
        self.config.current()
    }

    pub(super) async fn reload(&self) -> Result<()> {
        let reloaded = self.config.reload().await;
        reloaded.map_err(|error| bad_request(anyhow!("{error}; the old config stays in force")))
    }

    pub(super) async fn stats(&self) -> wire::DaemonStats {
        let config = self.config();
        let sandbox = Some(blocking::run(tools::sandbox::status).await);
        let sandbox = sandbox.filter(|status| status.backend().is_none()).map(ToString::to_string);
        let warnings = config.warnings.iter().cloned().chain(self.cron.warnings()).chain(sandbox);
        wire::DaemonStats {
            uptime_secs: self.started.elapsed().as_secs(),
            active_sessions: self.sessions.loaded().iter().filter(|it| it.is_busy).count() as u32,
            registered_agents: config.agents.len() as u32,
            active_model: config.active_model().unwrap_or_default().into(),
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            gateway: self.gateway.map(|address| address.to_string()).unwrap_or_default(),
            warnings: warnings.collect(),
        }
    }
}
