//! Skills: folders of instructions that an agent loads when a task calls for them.
//!
//! Nothing is cached: the folders are read for each turn, so a new skill works at once.

mod discovery;
mod library;
mod listing;
mod skill;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use tokio::task::spawn_blocking;

use crate::config::{Agent, Config};
use crate::paths::Home;
pub use library::{Library, could_mean};
pub use listing::{LISTING, listing};
pub use skill::{Expansion, Listed, Origin, PROJECT_TAG, command_form};

#[derive(Clone)]
pub struct Skills {
    home: Home,
    folder: Option<PathBuf>,
    for_model: bool,
}

impl Skills {
    pub fn new(home: &Home) -> Self {
        Self { home: home.clone(), folder: None, for_model: false }
    }

    /// With those of the project around `folder`.
    pub fn within(&self, folder: Option<&Path>) -> Self {
        Self { folder: folder.map(Path::to_owned), ..self.clone() }
    }

    /// As a model may have them: they grant nothing, and some are the user's alone.
    pub fn for_model(&self) -> Self {
        Self { for_model: true, ..self.clone() }
    }

    /// Every skill by name, with those that are disabled or cannot be loaded.
    pub async fn list(&self, config: &Config) -> Vec<Listed> {
        self.library(config, []).await.into_list()
    }

    /// The skills as they are for an agent that is bound by the scopes of all of `agents`.
    pub async fn library<'a>(
        &self,
        config: &Config,
        agents: impl IntoIterator<Item = &'a Agent>,
    ) -> Library {
        let scopes: Vec<_> = agents.into_iter().map(|agent| agent.skills.clone()).collect();
        let mut roots = discovery::roots(&self.home, config);
        let (disabled, folder) = (config.disabled.skills.clone(), self.folder.clone());
        let scan = move || {
            folder.iter().for_each(|folder| discovery::add_project(&mut roots, folder));
            discovery::scan(&roots, &disabled)
        };
        let library = Library::new(crate::blocking::here(scan), &scopes);
        if self.for_model { library.for_model() } else { library }
    }

    /// Fails unless `agent` may use a skill of just this name. Work that nobody watches must not
    /// fall back on a guess.
    pub async fn require(&self, config: &Config, agent: &Agent, name: &str) -> Result<()> {
        let name = name.trim().trim_start_matches('/');
        let found = name.is_empty() || self.library(config, [agent]).await.get(name)?.is_some();
        ensure!(found, "there is no skill {name:?}: see `crabtalk skill list`");
        Ok(())
    }

    /// Rewrites `/name rest` into `rest` followed by the skill. A message that names no skill is
    /// left alone; one that names a skill which any agent of `lineage` may not use is an error.
    pub async fn expand(
        &self,
        config: &Config,
        lineage: &[Arc<Agent>],
        message: &str,
    ) -> Result<Option<Expansion>> {
        let Some((name, rest)) = slash_command(message) else { return Ok(None) };
        let library =
            self.library(config, lineage.iter().map(Arc::as_ref).collect::<Vec<_>>()).await;
        let (name, rest) = (name.to_owned(), rest.to_owned());
        spawn_blocking(move || {
            let skill = match library.get(&name)? {
                // In `/etc is full`, nobody has mistyped a skill.
                None if !Path::new("/").join(&name).exists() => library.guess(&name)?,
                exact => exact,
            };
            Ok(skill.map(|skill| skill.expand(&rest)))
        })
        .await?
    }
}

/// The name and the rest of `/name rest`. A path such as `/var/log` is not a command.
fn slash_command(message: &str) -> Option<(&str, &str)> {
    let command = message.trim_start().strip_prefix('/')?;
    let (name, rest) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
    (name.starts_with(char::is_alphanumeric) && !name.contains('/')).then(|| (name, rest.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_leading_slash_and_word_is_a_command() {
        assert_eq!(slash_command(" /review\nthis file "), Some(("review", "this file")));
        assert_eq!(slash_command("/翻译"), Some(("翻译", "")));
        for message in ["see /review", "/var/log is full", "// a comment", "/", "/ 2"] {
            assert_eq!(slash_command(message), None, "{message}");
        }
    }
}
