//! The dashboard's edits to the home's `config.toml`.

use http::StatusCode;
use toml_edit::DocumentMut;

use super::daemon;
use crate::config::edit;
use crate::gateway::error::{Error, Result};
use crate::gateway::state::State;

/// Edits the file, and has this process and the daemon read it again.
pub async fn save(
    state: &State,
    change: impl FnOnce(&mut DocumentMut) -> anyhow::Result<()> + Send + 'static,
) -> Result<()> {
    let config = state.config.current();
    if config.origin.standalone {
        let message =
            format!("this gateway runs on {}: change it there", config.origin.file.display());
        return Err(Error::new(StatusCode::FORBIDDEN, message));
    }
    state.config.edit(|home, env| edit::config(home, env, change)).await?;
    let reloaded = daemon::reload(&state.home).await;
    reloaded.map_err(|it| Error::unavailable(it.context("saved, but the daemon did not reload")))
}
