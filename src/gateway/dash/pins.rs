//! A pin to a provider that no longer serves its model would fail every request, so it goes too.

use serde_json::{Value, json};

use super::save::save;
use crate::config::edit;
use crate::gateway::error::Result;
use crate::gateway::reply;
use crate::gateway::state::State;

/// Makes `change`, removes the pins that it broke, and replies with their models.
pub async fn unpinning(state: &State, change: impl Future<Output = Result<()>>) -> Result {
    let before = working(state).await;
    change.await?;
    let after = working(state).await;
    let config = state.config.current();
    let is_broken = |model: &String| !after.contains(model) && !config.origin.standalone;
    let unpinned: Vec<_> = before.into_iter().filter(is_broken).collect();
    let left: Vec<_> =
        unpinned.iter().filter(|it| config.pins.contains_key(*it)).cloned().collect();
    if !left.is_empty() {
        save(state, move |document| {
            left.iter().try_for_each(|model| edit::patch(document, &["pins", model], &Value::Null))
        })
        .await?;
    }
    Ok(reply::json(&json!({ "unpinned": unpinned }))?)
}

async fn working(state: &State) -> Vec<String> {
    let (config, mut models) = (state.config.current(), Vec::new());
    for model in config.pins.keys() {
        if state.router.serves(model).await {
            models.push(model.clone());
        }
    }
    models
}
