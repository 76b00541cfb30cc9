//! All that decides how a server is reached. While its spec stays equal, a server keeps running.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::config::{Config, Env, McpServer, Source};
use crate::paths::{self, Home};

#[derive(Clone, PartialEq)]
pub struct Spec {
    pub settings: McpServer,
    /// The whole environment of a server that we start.
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
    /// When a discovered service wrote its port file. It writes the file anew when it restarts.
    pub announced: Option<SystemTime>,
    /// When its package's clone was last replaced.
    installed: Option<SystemTime>,
    /// A client lent it, so nothing that it says is kept, in the cache or in the log.
    pub is_lent: bool,
}

impl Spec {
    pub fn name(&self) -> &str {
        &self.settings.name
    }

    pub fn startup_timeout(&self) -> Duration {
        Duration::from_secs(self.settings.startup_timeout.into())
    }

    pub fn configured(home: &Home, config: &Config, settings: &McpServer) -> Self {
        let mut env = BTreeMap::new();
        if settings.url.is_none() {
            env.extend(config.child_env());
            env.extend(config.env.clone());
            env.extend(settings.env.clone());
        }
        let package =
            config.packages.iter().find(|p| settings.source == Source::Package(p.id.clone()));
        let repo = package.and_then(|package| package.repo.as_deref()).filter(|repo| repo.is_dir());
        // Inside a clone, `npx <its name>` would take the unbuilt project there for the package.
        let is_needed = |repo: &&Path| {
            settings.command != "npx"
                || settings.cwd.is_some()
                || settings.args.iter().any(|arg| repo.join(arg).exists())
        };
        let base = repo.filter(is_needed).unwrap_or(home.root());
        let cwd =
            settings.cwd.as_ref().map_or(base.into(), |cwd| base.join(home.expand_tilde(cwd)));
        let sharing =
            config.packages.iter().filter(|p| repo.is_some() && p.repo.as_deref() == repo);
        let installed = sharing.filter_map(|package| package.installed).max();
        Self { settings: settings.clone(), env, cwd, announced: None, installed, is_lent: false }
    }

    pub fn lent(config: &Config, settings: &McpServer, client: Option<&Env>) -> Self {
        let env = config.child_env_from(client).into_iter().chain(settings.env.clone()).collect();
        let cwd = settings.cwd.clone().unwrap_or_default();
        Self {
            settings: settings.clone(),
            env,
            cwd,
            announced: None,
            installed: None,
            is_lent: true,
        }
    }

    fn announced_by(file: &Path) -> Option<Self> {
        let name =
            file.file_name()?.to_str()?.strip_suffix(".port").filter(|name| *name != "crabtalk")?;
        let port: u16 = paths::read_text(file).ok()?.trim().parse().ok()?;
        let url = Some(format!("http://127.0.0.1:{port}/mcp"));
        Some(Self {
            settings: McpServer { name: name.to_owned(), url, ..Default::default() },
            env: BTreeMap::new(),
            cwd: PathBuf::new(),
            announced: Some(file.metadata().ok()?.modified().ok()?),
            installed: None,
            is_lent: false,
        })
    }
}

/// The services that have a `run/<name>.port`, by name. Blocks.
pub fn services(home: &Home) -> Vec<Spec> {
    let files = home.run().read_dir().into_iter().flatten().flatten();
    let mut services: Vec<_> = files.filter_map(|file| Spec::announced_by(&file.path())).collect();
    services.sort_by(|a, b| a.name().cmp(b.name()));
    services
}

/// The servers that should be up. A configured server hides a service of the same name.
pub fn wanted(home: &Home, config: &Config, services: &[Spec]) -> Vec<Spec> {
    let configured = config.mcps.values().map(|settings| Spec::configured(home, config, settings));
    let discovered = services.iter().filter(|service| !config.mcps.contains_key(service.name()));
    let enabled = |spec: &Spec| !config.disabled.mcps.contains(&spec.settings.name);
    configured.chain(discovered.cloned()).filter(enabled).collect()
}

/// A server's name as part of a file name. Distinct names stay distinct and none is a path.
pub fn file_name(server: &str) -> String {
    use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

    pub const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    format!("{}.json", utf8_percent_encode(server, ESCAPED))
}
