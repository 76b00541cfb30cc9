//! The settings as the user has edited them, and saving only what differs from the files.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};
use toml_edit::DocumentMut;

use crate::config::{Config, Env, Provider, edit};
use crate::paths::Home;

const ACTIVE_MODEL: [&str; 3] = ["system", "crab", "model"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tab {
    Providers,
    Mcps,
}

impl Tab {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Providers => "provider",
            Self::Mcps => "MCP server",
        }
    }

    fn section(self) -> &'static str {
        match self {
            Self::Providers => "provider",
            Self::Mcps => "mcps",
        }
    }
}

/// Each provider and server is its table as written: `${VAR}` unexpanded, unknown keys included.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Draft {
    providers: Map<String, Value>,
    mcps: Map<String, Value>,
    pub active: Option<String>,
}

impl Draft {
    pub fn read(home: &Home) -> Result<Self> {
        let (config, manifest) = (edit::read(&home.config())?, edit::read(&home.manifest())?);
        let tables = |document: &DocumentMut, section: &str| {
            let value = document.get(section).and_then(|item| item.clone().into_value().ok());
            let tables = value.and_then(|value| edit::to_json(&value).as_object().cloned());
            tables.into_iter().flatten().filter(|(_, table)| table.is_object())
        };
        Ok(Self {
            providers: tables(&config, "provider").chain(tables(&config, "providers")).collect(),
            mcps: tables(&manifest, "mcps").chain(tables(&config, "mcps")).collect(),
            active: edit::get(&config, &ACTIVE_MODEL)
                .and_then(|item| item.as_str())
                .map(str::to_owned),
        })
    }

    pub fn entries(&self, tab: Tab) -> &Map<String, Value> {
        match tab {
            Tab::Providers => &self.providers,
            Tab::Mcps => &self.mcps,
        }
    }

    pub fn entries_mut(&mut self, tab: Tab) -> &mut Map<String, Value> {
        match tab {
            Tab::Providers => &mut self.providers,
            Tab::Mcps => &mut self.mcps,
        }
    }

    pub fn models(&self, provider: &str) -> Vec<String> {
        let listed = self.providers.get(provider).and_then(|table| table.get("models")?.as_array());
        listed.into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
    }

    pub fn all_models(&self) -> Vec<String> {
        self.providers.keys().flat_map(|provider| self.models(provider)).collect()
    }

    pub fn set_models(&mut self, provider: &str, models: Vec<String>) {
        if let Some(table) = self.providers.get_mut(provider) {
            table["models"] = json!(models);
        }
    }

    /// Loads one entry on its own, as the daemon would.
    pub fn load(&self, tab: Tab, name: &str, env: &Env) -> Result<Config> {
        let table = self.entries(tab).get(name).context("it no longer exists")?;
        edit::load_alone([tab.section(), name], table, env)
    }

    pub fn provider(&self, name: &str, env: &Env) -> Result<Arc<Provider>> {
        self.load(Tab::Providers, name, env)?.providers.remove(name).context("it is not a provider")
    }

    /// The entries that differ from `saved`, each with its merge patch.
    pub fn changes(&self, saved: &Self, tab: Tab) -> Map<String, Value> {
        difference(saved.entries(tab), self.entries(tab))
    }

    /// Applies the changes since `saved` to the files as they are now, so other edits to them stay.
    pub fn save(&self, saved: &Self, home: &Home, env: &Env) -> Result<()> {
        edit::config(home, env, |document| {
            for (name, patch) in &self.changes(saved, Tab::Providers) {
                edit::patch_provider(document, name, patch)?;
            }
            if self.active != saved.active {
                edit::patch(document, &ACTIVE_MODEL, &json!(self.active))?;
            }
            Ok(())
        })?;
        self.changes(saved, Tab::Mcps).iter().try_for_each(|(name, patch)| {
            edit::resource(home, env, ["mcps", name], |document| {
                edit::patch(document, &["mcps", name], patch)
            })
        })
    }
}

/// The JSON merge patch that turns `old` into `new`.
fn difference(old: &Map<String, Value>, new: &Map<String, Value>) -> Map<String, Value> {
    let removed =
        old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed =
        new.iter().filter(|(key, value)| old.get(*key) != Some(value)).map(|(key, value)| {
            let inner = old.get(key).and_then(Value::as_object).zip(value.as_object());
            (
                key.clone(),
                inner.map_or_else(|| value.clone(), |(old, new)| difference(old, new).into()),
            )
        });
    removed.chain(changed).collect()
}
