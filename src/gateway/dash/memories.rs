//! Reading, editing and forgetting memories. The files are the truth, so no daemon is needed.
//!
//! `of` names a person or a group in place of the owner.

use std::path::PathBuf;

use http::StatusCode;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::gateway::error::{Error, Result};
use crate::gateway::reply;
use crate::gateway::request::Request;
use crate::memory::{Access, Entry, Memory, Shelf};
use crate::people::{Holder, People, Space};
use crate::search::excerpt;

const MOST_LISTED: usize = 200;
const EXCERPT_BYTES: usize = 240;

pub async fn list(request: Request<'_>) -> Result {
    let all = shelf(&request, true).await?;
    let (mut entries, count) = all.newest(MOST_LISTED).await.map_err(Error::unavailable)?;
    if let Some(query) = request.parameter::<String>("q")? {
        entries = all.recall(&query, MOST_LISTED).await.map_err(Error::unavailable)?;
    }
    let entries = entries.iter().map(|entry| {
        json!({
            "name": entry.name, "description": entry.description, "path": entry.path,
            "excerpt": excerpt(&entry.content, EXCERPT_BYTES), "modified": entry.modified,
            "shared": all.is_shared(&entry.path), "local": Shelf::is_local(&entry.path),
        })
    });
    let (overview, problems) =
        (shelf(&request, false).await?.overview().await, all.problems().await);
    Ok(reply::json(&json!({
        "entries": entries.collect::<Value>(),
        "count": count,
        "overview": overview,
        "overview_is_cut": Shelf::is_cut(&overview),
        "problems": problems.map_err(Error::unavailable)?,
    }))?)
}

pub async fn get(request: Request<'_>) -> Result {
    Ok(reply::json(&find(&request).await?.1)?)
}

#[derive(Deserialize)]
struct Draft {
    #[serde(default)]
    name: String,
    description: String,
    content: String,
    /// Of the entry as it was read.
    modified: Option<Timestamp>,
}

pub async fn add(mut request: Request<'_>) -> Result {
    let Draft { name, description, content, .. } = request.json().await?;
    let shelf = shelf(&request, false).await?;
    if shelf.get(&name).await.is_ok() {
        let message =
            format!("there is a memory named `{name}`: edit that, or choose another name");
        return Err(Error::new(StatusCode::CONFLICT, message));
    }
    shelf.remember(&name, &description, &content).await.map_err(Error::invalid)?;
    Ok(reply::no_content())
}

pub async fn change(mut request: Request<'_>) -> Result {
    let Draft { description, content, modified, .. } = request.json().await?;
    let (shelf, entry) = find(&request).await?;
    if entry.modified != modified {
        return Err(changed_meanwhile());
    }
    let saved = match shelf.is_shared(&entry.path) {
        true => shelf.share(&entry.name, &description, &content).await,
        false => shelf.remember(&entry.name, &description, &content).await,
    };
    saved.map_err(Error::invalid)?;
    Ok(reply::no_content())
}

pub async fn forget(request: Request<'_>) -> Result {
    let (shelf, entry) = find(&request).await?;
    shelf.forget(&entry.name).await.map_err(Error::invalid)?;
    Ok(reply::no_content())
}

#[derive(Deserialize)]
struct Overview {
    text: String,
    /// As it was read.
    before: String,
}

pub async fn set_overview(mut request: Request<'_>) -> Result {
    let Overview { text, before } = request.json().await?;
    let shelf = shelf(&request, false).await?;
    if shelf.overview().await != before {
        return Err(changed_meanwhile());
    }
    shelf.set_overview(text).await.map_err(Error::invalid)?;
    Ok(reply::no_content())
}

fn changed_meanwhile() -> Error {
    let message =
        "not saved: it has changed since you opened it. Copy your text, and open it again";
    Error::new(StatusCode::CONFLICT, message)
}

/// The entry with this `name` and `path`. Another of the same name must not be changed in its place.
async fn find(request: &Request<'_>) -> Result<(Shelf, Entry)> {
    let name: String = request.parameter("name")?.unwrap_or_default();
    let path: PathBuf = request.parameter("path")?.unwrap_or_default();
    let shelf = shelf(request, Shelf::is_local(&path)).await?;
    let entry = shelf.get(&name).await.map_err(|it| Error::new(StatusCode::NOT_FOUND, it))?;
    if entry.path != path {
        let message = format!("{} has the same name, and hides this one", entry.path.display());
        return Err(Error::new(StatusCode::CONFLICT, message));
    }
    Ok((shelf, entry))
}

async fn shelf(request: &Request<'_>, local_only: bool) -> Result<Shelf> {
    let (home, config) = (&request.state.home, request.state.config.current());
    let space = match request.parameter::<String>("of")? {
        Some(name) => People::new(home).find(config, name).await.map_err(Error::invalid)?,
        None => Space::of(home, &config, Holder::Owner),
    };
    Ok(Memory::new(home).open(space, Access { local_only, ..Access::default() }))
}
