//! Local models: the list, the search, pulling and removing.

use http::StatusCode;
use serde_json::json;

use super::pins::unpinning;
use crate::gateway::error::{Error, Result};
use crate::gateway::reply;
use crate::gateway::request::{Request, blocking};
use crate::llm::local::{self, Sources};

const SEARCH_RESULTS: usize = 20;

pub async fn list(request: Request<'_>) -> Result {
    // In this order a pull that ends in between shows twice for a moment, rather than not at all.
    let (pulls, home) = (request.state.pulls.list(), request.state.home.clone());
    let read = move || Ok((local::unfinished(&home), local::list(&home)?));
    let (unfinished, pulled) = blocking(read).await?;
    let suggested = [local::DEFAULT_MODEL, local::SMALL_MODEL];
    Ok(reply::json(
        &json!({"pulled": pulled, "pulls": pulls, "unfinished": unfinished, "suggested": suggested}),
    )?)
}

pub async fn pull(request: Request<'_>) -> Result {
    let (state, sources) = (request.state, sources(&request));
    state.pulls.start(state.home.clone(), sources, request.name, state.draining.child_token())?;
    Ok(reply::no_content())
}

pub async fn cancel_pull(request: Request<'_>) -> Result {
    request.state.pulls.cancel(request.name);
    Ok(reply::no_content())
}

pub async fn remove(request: Request<'_>) -> Result {
    let (home, name) = (request.state.home.clone(), request.name.to_owned());
    request.state.pulls.dismiss(&name);
    let remove = async {
        let removed = blocking(move || local::remove(&home, &name)).await?;
        request.state.router.unload(&removed.path).await;
        Ok(())
    };
    unpinning(request.state, remove).await
}

pub async fn search(request: Request<'_>) -> Result {
    let (query, sources) = (request.parameter::<String>("q")?, sources(&request));
    let found = local::search(&sources, &query.unwrap_or_default(), SEARCH_RESULTS).await;
    Ok(reply::json(&found.map_err(|error| Error::new(StatusCode::BAD_GATEWAY, error))?)?)
}

fn sources(request: &Request<'_>) -> Sources {
    Sources::new(request.state.router.http().clone(), &request.config.origin.env)
}
