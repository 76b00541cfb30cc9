//! An MCP server's settings.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::Source;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct McpServer {
    pub name: String,
    #[serde(skip)]
    pub source: Source,
    pub command: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub auto_restart: bool,
    /// Wins over `command`.
    pub url: Option<String>,
    pub auth: bool,
    pub headers: BTreeMap<String, String>,
}

impl Default for McpServer {
    fn default() -> Self {
        Self {
            name: String::new(),
            source: Source::Local,
            command: String::new(),
            args: Vec::new(),
            env: BTreeMap::new(),
            auto_restart: true,
            url: None,
            auth: false,
            headers: BTreeMap::new(),
        }
    }
}

impl McpServer {
    pub(super) fn settle(&mut self, name: &str, source: &Source) -> Result<()> {
        name.clone_into(&mut self.name);
        self.source = source.clone();
        ensure!(!self.command.is_empty() || self.url.is_some(), "give it a `command` or a `url`");
        Ok(())
    }
}
