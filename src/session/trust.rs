//! Gives a turn its project's hooks and MCP servers, or tells the user why they do not run.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use crate::blocking;
use crate::config::Env;
use crate::config::project::{ProjectFiles, ProjectSettings, Trust};
use crate::paths::Home;

const ADVICE: &str = "look at them with /trust or `crabtalk trust`";

#[derive(Default)]
pub struct Found {
    pub settings: Option<Arc<ProjectSettings>>,
    pub notice: Option<String>,
}

/// That a project was never trusted is said only in a conversation's first turn. That trust has
/// lapsed is said in each, since a guard that the user counts on no longer runs.
pub async fn project_settings(home: Home, env: Env, cwd: PathBuf, is_first: bool) -> Found {
    let find = move || -> Result<Found> {
        // Nothing can run, and whatever is wrong with the files has been said.
        if !is_first && home.trusted().try_exists().is_ok_and(|exists| !exists) {
            return Ok(Found::default());
        }
        let files = ProjectFiles::read(&cwd)?;
        let names = files.files.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" and ");
        let notice = match files.trust(&home)? {
            Trust::Given => {
                return Ok(Found { settings: Some(files.settings(&env)?.into()), notice: None });
            }
            Trust::Outdated => Some(format!(
                "this project's hooks and MCP servers have changed, and do not run: {ADVICE}"
            )),
            Trust::Never => (is_first && !names.is_empty()).then(|| {
                format!(
                    "the hooks and MCP servers in {names} do not run until you trust them: {ADVICE}"
                )
            }),
        };
        Ok(Found { settings: None, notice })
    };
    blocking::here(find).unwrap_or_else(|error| Found {
        settings: None,
        notice: Some(format!("this project's hooks and MCP servers do not run: {error:#}")),
    })
}
