//! MCP servers: which ones should run, and the tools that they offer.
//!
//! Each server has a task that keeps it connected and publishes what it knows. Everything here only
//! reads what was published, so a slow or dead server holds up nothing else.

mod connection;
mod failure;
mod known;
mod lent;
mod login;
mod oauth;
mod process;
mod projects;
mod remote;
mod reply;
mod server;
mod spec;
mod status;
mod supervisor;
mod tool;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio_util::task::TaskTracker;

use crate::config::project::ProjectSettings;
use crate::config::{Config, Env, McpServer};
use crate::event::SessionId;
use crate::paths::Home;
pub use login::Login;
pub use oauth::log_out;
pub use reply::Reply;
pub use server::Server;
use spec::Spec;
pub use status::{State, Status};
pub use tool::RemoteTool;

#[derive(Clone)]
pub struct Mcp {
    home: Home,
    registry: Arc<Mutex<Registry>>,
    tasks: TaskTracker,
}

#[derive(Default)]
struct Registry {
    /// `None` before the first `apply` and after `shutdown`.
    config: Option<Arc<Config>>,
    /// The services that have announced a port, as last seen.
    services: Vec<Spec>,
    servers: BTreeMap<String, Arc<Server>>,
    projects: projects::Projects,
    lent: lent::Lent,
}

/// Dropping it stops the servers that were lent.
pub struct Loan {
    mcp: Mcp,
    servers: Vec<Arc<Server>>,
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.mcp.registry.lock().lent.take_back(&self.servers);
    }
}

impl Mcp {
    /// Starts nothing.
    pub fn new(home: &Home) -> Self {
        Self { home: home.clone(), registry: Arc::default(), tasks: TaskTracker::new() }
    }

    /// Starts and stops servers to match `config`, without waiting for any. One that is unchanged
    /// and up is left alone; one that is down gets a fresh start.
    pub fn apply(&self, config: Arc<Config>) {
        let mut registry = self.registry.lock();
        registry.config = Some(config);
        registry.projects.stop_untrusted(&self.home);
        self.reconcile(&mut registry, |server| !server.is_down());
        drop(registry);
        let mcp = self.clone();
        self.tasks.spawn(async move { mcp.discover().await });
    }

    /// Picks up the services that have written or removed a `run/<name>.port` since the last look.
    pub async fn discover(&self) {
        let services = crate::blocking::here(|| spec::services(&self.home));
        let mut registry = self.registry.lock();
        if registry.services != services {
            registry.services = services;
            self.reconcile(&mut registry, |_| true);
        }
    }

    fn reconcile(&self, registry: &mut Registry, should_keep: impl Fn(&Server) -> bool) {
        let Some(config) = &registry.config else { return };
        let mut old = std::mem::take(&mut registry.servers);
        for spec in spec::wanted(&self.home, config, &registry.services) {
            let name = spec.name().to_owned();
            let server = match old.remove(&name) {
                Some(server) if *server.spec == spec && should_keep(&server) => server,
                replaced => Server::start(&self.home, spec, replaced.as_deref(), &self.tasks),
            };
            registry.servers.insert(name, server);
        }
        old.values().for_each(|server| server.stop());
    }

    /// The enabled servers, by name.
    pub fn servers(&self) -> Vec<Arc<Server>> {
        self.registry.lock().servers.values().cloned().collect()
    }

    /// Starts the servers of a project that the user trusts.
    pub fn open_project(&self, project: &ProjectSettings) {
        let Registry { config, projects, .. } = &mut *self.registry.lock();
        if let Some(config) = config {
            projects.open(&self.home, config, project, &self.tasks);
        }
    }

    /// Starts a client's servers for one conversation, in the client's environment if it sent one.
    pub fn lend(&self, session: SessionId, servers: &[McpServer], env: Option<&Env>) -> Loan {
        let Registry { config, lent, .. } = &mut *self.registry.lock();
        let servers = match config {
            Some(config) => lent.start(&self.home, config, session, servers, env, &self.tasks),
            None => Vec::new(),
        };
        Loan { mcp: self.clone(), servers }
    }

    /// [`Self::servers`], then those of a project that was opened, then those that are lent to a
    /// conversation. Of two with one name, the first counts.
    pub fn servers_in(
        &self,
        project: Option<&ProjectSettings>,
        session: Option<SessionId>,
    ) -> Vec<Arc<Server>> {
        let Registry { servers, projects, lent, .. } = &*self.registry.lock();
        let own = project.into_iter().flat_map(|project| projects.servers(project));
        let lent = session.into_iter().flat_map(|session| lent.servers(session));
        let mut names = BTreeSet::new();
        let all = servers.values().chain(own).chain(lent);
        all.filter(|server| names.insert(server.name().to_owned())).cloned().collect()
    }

    /// The state of each enabled server and discovered service, by name.
    pub fn statuses(&self) -> Vec<Status> {
        self.servers().iter().map(|server| server.status()).collect()
    }

    /// Returns when every server's processes are gone.
    pub async fn shutdown(&self) {
        let mut registry = std::mem::take(&mut *self.registry.lock());
        registry.projects.stop_where(|_| true);
        registry.lent.stop_all();
        registry.servers.values().for_each(|server| server.stop());
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// Connects once to each enabled server and discovered service, lists its tools and stops it again.
pub async fn check(home: &Home, config: &Config) -> Vec<Status> {
    let run = home.clone();
    let services = spawn_blocking(move || spec::services(&run)).await.unwrap_or_default();
    let specs = spec::wanted(home, config, &services);
    join_all(specs.into_iter().map(|spec| supervisor::try_once(home, spec))).await
}
