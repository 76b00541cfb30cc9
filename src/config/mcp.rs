//! An MCP server's settings.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{Secret, Source};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct McpServer {
    pub name: String,
    #[serde(skip)]
    pub source: Source,
    pub command: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: Option<PathBuf>,
    pub auto_restart: bool,
    /// Wins over `command`.
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// The server needs `crabtalk mcp login`.
    pub auth: bool,
    /// For an OAuth server that does not register clients by itself.
    pub client_id: Option<String>,
    pub client_secret: Option<Secret>,
    pub scopes: Vec<String>,
    /// Seconds for one tool call.
    pub timeout: u32,
    /// Seconds to start, answer and list its tools.
    pub startup_timeout: u32,
}

impl Default for McpServer {
    fn default() -> Self {
        Self {
            name: String::new(),
            source: Source::Local,
            command: String::new(),
            args: Vec::new(),
            env: BTreeMap::new(),
            cwd: None,
            auto_restart: true,
            url: None,
            headers: BTreeMap::new(),
            auth: false,
            client_id: None,
            client_secret: None,
            scopes: Vec::new(),
            timeout: 120,
            startup_timeout: 60,
        }
    }
}

impl McpServer {
    pub(super) fn settle(&mut self, name: &str, source: &Source) -> Result<()> {
        name.clone_into(&mut self.name);
        self.source = source.clone();
        self.url.take_if(|url| url.is_empty());
        ensure!(!self.command.is_empty() || self.url.is_some(), "give it a `command` or a `url`");
        ensure!(self.timeout > 0, "`timeout` must be at least 1 second");
        ensure!(self.startup_timeout > 0, "`startup_timeout` must be at least 1 second");
        Ok(())
    }

    /// Checked when it is used, not on load: an unset `${VAR}` should stop one server, not all.
    pub fn endpoint(&self) -> Result<Option<url::Url>> {
        let parse = |text: &String| {
            let url =
                url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            url.context("its `url` is not a valid http:// or https:// address")
        };
        self.url.as_ref().map(parse).transpose()
    }
}
