//! The home folder's layout, and the careful ways of reading and replacing the files in it.

mod file;
mod other_models;
mod project;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

pub use file::read_text;
pub(crate) use file::{
    create_private_dir, free_space, private_options, replace_with, shown_media, sync_dir,
    write_atomic,
};
use other_models::OtherModels;
pub(crate) use project::{project_folders, project_root};

/// The folder that holds everything CrabTalk stores, and the user's own home beside it.
#[derive(Clone, Debug)]
pub struct Home {
    root: PathBuf,
    user: PathBuf,
    other_models: Arc<OtherModels>,
}

impl Home {
    pub(crate) fn new(root: impl Into<PathBuf>, user: impl Into<PathBuf>) -> Self {
        let user = user.into();
        let other_models = Arc::new(OtherModels::new(&user, |_| None));
        Self { root: root.into(), user, other_models }
    }

    /// `CRABTALK_HOME`, or `.crabtalk` in the user's home.
    pub fn from_env() -> Result<Self> {
        let user = std::env::home_dir();
        let root = match std::env::var_os("CRABTALK_HOME").filter(|path| !path.is_empty()) {
            Some(path) => std::path::absolute(path).context("cannot resolve CRABTALK_HOME")?,
            None => user
                .as_ref()
                .context("no home folder: set HOME or CRABTALK_HOME")?
                .join(".crabtalk"),
        };
        let home = Self::new(&root, user.as_ref().unwrap_or(&root));
        let others = OtherModels::new(&home.user, |name| std::env::var_os(name).map(PathBuf::from));
        Ok(Self { other_models: Arc::new(others), ..home })
    }

    /// Creates the folder, and moves what the earliest releases kept elsewhere into today's places.
    pub(crate) fn prepare(&self) -> Result<()> {
        create_private_dir(&self.root)?;
        create_private_dir(&self.run())?;
        // 0.0.18 left the folder, and the keys in it, open to other users.
        #[cfg(unix)]
        if self.is_default() {
            let _ = std::fs::set_permissions(
                &self.root,
                std::os::unix::fs::PermissionsExt::from_mode(0o700),
            );
        }
        for (old, new) in
            [("crab.toml", self.config()), ("skills", self.skills()), ("agents", self.agents())]
        {
            let old = self.root.join(old);
            let vacant =
                !new.exists() || new.read_dir().is_ok_and(|mut entries| entries.next().is_none());
            if old.exists() && vacant {
                create_private_dir(&self.local())?;
                std::fs::rename(&old, &new).with_context(|| {
                    format!("cannot move {} to {}", old.display(), new.display())
                })?;
            }
        }
        // For people to put files in; in a read-only home they are skipped.
        let _ = [self.agents(), self.skills()].map(|folder| create_private_dir(&folder));
        Ok(())
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// `run`, where services keep their pid, port and state files.
    pub fn run(&self) -> PathBuf {
        self.root.join("run")
    }

    /// The user's home folder, `~`.
    pub(crate) fn user(&self) -> &Path {
        &self.user
    }

    pub(crate) fn other_models(&self) -> &OtherModels {
        &self.other_models
    }

    /// Whether this is `~/.crabtalk`, the one home that the system's service manager runs.
    pub(crate) fn is_default(&self) -> bool {
        self.root == self.user.join(".crabtalk")
    }

    /// Resolves a leading `~`.
    pub(crate) fn expand_tilde(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| self.user.join(rest))
    }

    pub(crate) fn port_file(&self, service: &str) -> PathBuf {
        self.run().join(format!("{service}.port"))
    }

    pub(crate) fn log_file(&self, name: &str) -> PathBuf {
        self.logs().join(format!("{name}.log"))
    }

    pub(crate) fn service_config(&self, service: &str) -> PathBuf {
        self.service_configs().join(format!("{service}.toml"))
    }

    /// Where a package's repository is cloned.
    pub(crate) fn repo(&self, url: &str) -> PathBuf {
        let dashed: String =
            url.chars().map(|c| if c.is_alphanumeric() { c } else { '-' }).collect();
        self.repos().join(dashed.trim_matches('-'))
    }
}

macro_rules! layout {
    ($($name:ident = $path:literal,)*) => {
        impl Home {
            $(
                #[doc = concat!("`", $path, "`")]
                pub(crate) fn $name(&self) -> PathBuf {
                    self.root.join($path)
                }
            )*
        }
    };
}

layout! {
    config = "config.toml",
    crons = "crons.toml",
    identity = "Crab.md",
    history = "history",
    database = "crabtalk.db",
    catalogue = "catalogue.jsonl.gz",
    ledgers = "ledgers",
    local = "local",
    manifest = "local/CrabTalk.toml",
    agents = "local/agents",
    skills = "local/skills",
    sessions = "sessions",
    snapshots = "snapshots",
    trusted = "trusted.json",
    outbox = "outbox",
    checks = "checks",
    people = "people",
    chats = "people/chats.json",
    shared_memory = "people/everyone/memory",
    memory = "memory",
    models = "models",
    workspace = "workspace",
    hub = "hub",
    packages = "packages",
    cache = ".cache",
    repos = ".cache/repos",
    socket = "run/crabtalk.sock",
    loaded_models = "run/models",
    tcp_token = "run/crabtalk.token",
    logs = "logs",
    tokens = "tokens",
    service_configs = "config",
}

/// Letters and digits of any script, with ASCII in lower case and one `-` for each run of anything else.
pub(crate) fn slug(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slugs_keep_every_script() {
        assert_eq!(slug("tg:12345"), "tg-12345");
        assert_eq!(slug("  Project Files: A Tour!"), "project-files-a-tour");
        assert_eq!(slug("../乌龙茶/É"), "乌龙茶-É");
    }

    #[test]
    fn the_earliest_layout_is_moved_into_place() {
        let dir = tempfile::tempdir().unwrap();
        let home = Home::new(dir.path(), dir.path());
        std::fs::write(dir.path().join("crab.toml"), "# mine").unwrap();
        std::fs::create_dir_all(dir.path().join("skills/a")).unwrap();
        home.prepare().unwrap();
        assert_eq!(read_text(&home.config()).unwrap(), "# mine");
        assert!(home.skills().join("a").is_dir());
    }
}
