//! The tools that a server last listed, kept so that they stay listed while it is down.

use std::path::PathBuf;

use rmcp::model::Tool;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use crate::paths::{self, Home};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    tools: Vec<Tool>,
}

/// The default keeps nothing.
#[derive(Default)]
pub struct KnownTools {
    path: Option<PathBuf>,
    tools: Vec<Tool>,
}

impl KnownTools {
    /// A missing or damaged file knows no tools.
    pub async fn load(home: &Home, server: &str) -> Self {
        let path = home.cache().join("mcp").join(super::spec::file_name(server));
        let bytes = tokio::fs::read(&path).await.unwrap_or_default();
        let stored = serde_json::from_slice::<Stored>(&bytes).ok().filter(|s| s.version == VERSION);
        Self { path: Some(path), tools: stored.map(|stored| stored.tools).unwrap_or_default() }
    }

    pub fn tools(&self) -> &[Tool] {
        &self.tools
    }

    pub async fn replace(&mut self, tools: Vec<Tool>) {
        if tools == self.tools {
            return;
        }
        self.tools.clone_from(&tools);
        let Some(path) = self.path.clone() else { return };
        let save = move || {
            paths::write_atomic(&path, serde_json::to_vec(&Stored { version: VERSION, tools })?)
        };
        if let Ok(Err(error)) = spawn_blocking(save).await {
            tracing::warn!("{error}");
        }
    }
}
