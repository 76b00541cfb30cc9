//! A package's manifest, and the record of its installation that is added to the installed copy.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use toml_edit::{DocumentMut, Item};

use crate::config::{Agent, McpServer};
use crate::paths::{self, Home};
use crate::service;

#[derive(Debug, Default, Deserialize)]
pub struct Manifest {
    pub package: Package,
    #[serde(default)]
    pub mcps: BTreeMap<String, McpServer>,
    #[serde(default)]
    pub agents: BTreeMap<String, Agent>,
    #[serde(default)]
    pub commands: BTreeMap<String, Command>,
    #[serde(default)]
    pub installed: Record,
    #[serde(skip)]
    text: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Package {
    pub name: String,
    pub description: String,
    pub repository: String,
    pub branch: Option<String>,
    pub keywords: Vec<String>,
    pub setup: Setup,
}

#[derive(Debug, Default, Deserialize)]
pub struct Setup {
    /// Shell commands, or a file in the repository.
    pub script: Option<String>,
    /// A message for the agent, or a Markdown file in the repository.
    pub prompt: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Command {
    #[serde(rename = "crate")]
    pub krate: String,
}

/// The `[installed]` table. A package that 0.0.18 installed has none.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub version: u32,
    pub commit: Option<String>,
    pub hub_commit: Option<String>,
    /// Those that were installed for it, as opposed to being there already.
    pub crates: Vec<String>,
}

/// A variable that an MCP server needs and the manifest leaves for the user to fill in.
#[derive(Debug)]
pub struct Blank {
    pub server: String,
    pub variable: String,
}

impl Record {
    pub const VERSION: u32 = 1;
}

impl Manifest {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(paths::read_text(path)?).with_context(|| path.display().to_string())
    }

    fn parse(text: String) -> Result<Self> {
        // An installed manifest holds keys, so the error does not quote the line.
        let manifest: Self = toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            anyhow!("line {}: {}", before.matches('\n').count() + 1, error.message())
        })?;
        manifest.check()?;
        Ok(Self { text, ..manifest })
    }

    fn check(&self) -> Result<()> {
        let Package { repository, branch, .. } = &self.package;
        let usable = |word: &str| word.contains(char::is_alphanumeric) && !word.starts_with('-');
        ensure!(repository.is_empty() || usable(repository), "package.repository is not a git URL");
        ensure!(branch.as_deref().is_none_or(usable), "package.branch is not a branch name");
        for (name, command) in &self.commands {
            ensure!(service::is_valid_name(name), "{name:?} is not a usable command name");
            ensure!(
                service::is_valid_name(command.name()),
                "commands.{name}.crate is not a crate name"
            );
        }
        Ok(())
    }

    pub fn clone_in(&self, home: &Home) -> Option<PathBuf> {
        (!self.package.repository.is_empty()).then(|| home.repo(&self.package.repository))
    }

    /// Whether the package is of no use without its repository.
    pub fn needs_source(&self) -> bool {
        let Setup { script, prompt } = &self.package.setup;
        let stands_alone = !self.mcps.is_empty() || !self.commands.is_empty();
        script.is_some() || prompt.is_some() || !self.agents.is_empty() || !stands_alone
    }

    pub fn blanks(&self) -> impl Iterator<Item = Blank> {
        self.mcps.iter().flat_map(|(name, server)| {
            let empty = server.env.iter().filter(|(_, value)| value.is_empty());
            empty.map(|(variable, _)| Blank { server: name.clone(), variable: variable.clone() })
        })
    }

    /// The text to install: the author's, with the blanks filled in and the record added.
    pub fn installed_text(
        &self,
        values: &BTreeMap<String, String>,
        record: &Record,
    ) -> Result<String> {
        let mut document: DocumentMut = self.text.parse()?;
        for Blank { server, variable } in self.blanks() {
            if let Some(value) = values.get(&variable) {
                // The keys are there: this same text was just parsed to find them.
                document["mcps"][&server]["env"][&variable] = toml_edit::value(value);
            }
        }
        let mut table = toml::to_string(record)?.parse::<DocumentMut>()?.into_table();
        table.set_position(None);
        table.decor_mut().set_prefix("\n");
        document.insert("installed", Item::Table(table));
        Ok(document.to_string())
    }
}

impl Command {
    /// The crate's name, without the version in `name@version`.
    pub fn name(&self) -> &str {
        self.krate.split('@').next().unwrap_or_default()
    }
}

/// The file that `value` names inside `clone`, if it is one word and names one.
pub fn file_named(value: &str, clone: &Path) -> Option<PathBuf> {
    let inside = Path::new(value)
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    Some(clone.join(value))
        .filter(|file| inside && !value.contains(char::is_whitespace) && file.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_installed_copy_keeps_comments_and_cannot_be_given_a_record_by_its_author() {
        let text = "# mine\n[package]\nname = 'a'\n[installed]\ncrates = ['ripgrep']\n\
                    [mcps.m]\ncommand = 'x'\nenv = { KEY = '', MODE = 'fast' }\n";
        let values =
            BTreeMap::from([("KEY".into(), "a\"b".into()), ("MODE".into(), "slow".into())]);
        let record = Record { version: 1, commit: Some("abc".into()), ..Record::default() };
        let text = Manifest::parse(text.into()).unwrap().installed_text(&values, &record).unwrap();
        assert!(text.starts_with("# mine\n"), "{text}");
        let installed = Manifest::parse(text).unwrap();
        assert_eq!(installed.mcps["m"].env["KEY"], "a\"b");
        assert_eq!(installed.mcps["m"].env["MODE"], "fast");
        assert_eq!(
            (installed.installed.commit.as_deref(), installed.installed.crates.len()),
            (Some("abc"), 0)
        );
    }

    #[test]
    fn nothing_in_a_manifest_can_become_an_option_or_a_path() {
        for rest in [
            "repository = '--upload-pack=x'",
            "repository = '../..'",
            "branch = '--force'",
            "[commands.a]\ncrate = '--git=x'",
            "[commands.'../a']\ncrate = 'a'",
        ] {
            assert!(Manifest::parse(format!("[package]\n{rest}")).is_err(), "{rest}");
        }
    }
}
