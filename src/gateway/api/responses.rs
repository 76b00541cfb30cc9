//! `/v1/responses/{id}`: fetching and deleting what the key has stored.

use http::StatusCode;
use serde_json::{Value, json};

use crate::config::ledger::Keeping;
use crate::gateway::error::{Error, Result};
use crate::gateway::reply::{self, JSON};
use crate::gateway::request::Request;
use crate::llm::dialect::{Stored, is_our_item};
use crate::router::ledger::{Caller, Found, Ledger};
use crate::router::responses;

pub async fn get(request: Request<'_>) -> Result {
    if request.parameter::<bool>("stream")? == Some(true) {
        return Err(Error::invalid("a stored response is fetched whole: leave `stream` out"));
    }
    let (stored, _) = find(request.ledger(), request.caller()?, request.name).await?;
    Ok(reply::whole(JSON, stored.response.get().to_owned()))
}

pub async fn delete(request: Request<'_>) -> Result {
    let (ledger, caller, id) = (request.ledger(), request.caller()?, request.name);
    let (_, place) = find(ledger, caller, id).await?;
    // A provider's own also has a note in the store, with which it could be continued.
    if place != Keeping::Store && !is_our_item(id) {
        ledger.delete_response(caller, id, Keeping::Store).await?;
    }
    ledger.delete_response(caller, id, place).await?;
    Ok(reply::json(&json!({"id": id, "object": "response.deleted", "deleted": true}))?)
}

pub async fn input_items(request: Request<'_>) -> Result {
    let limit = request.parameter("limit")?.unwrap_or(20_usize);
    if !(1..=100).contains(&limit) {
        return Err(Error::invalid("`limit` is from 1 to 100"));
    }
    let (stored, _) = find(request.ledger(), request.caller()?, request.name).await?;
    let mut items = stored.listed_input();
    match request.parameter::<String>("order")?.as_deref() {
        Some("asc") => {}
        Some("desc") | None => items.reverse(),
        Some(_) => return Err(Error::invalid("`order` is `asc` or `desc`")),
    }
    if let Some(after) = request.parameter::<String>("after")? {
        let at = items.iter().rposition(|item| item["id"] == after);
        items.drain(..=at.ok_or_else(|| Error::invalid("`after` names no item of this response"))?);
    }
    let has_more = items.len() > limit;
    items.truncate(limit);
    let id_of = |item: Option<&Value>| item.map(|item| item["id"].clone());
    Ok(reply::json(&json!({
        "object": "list",
        "first_id": id_of(items.first()),
        "last_id": id_of(items.last()),
        "has_more": has_more,
        "data": items,
    }))?)
}

async fn find(ledger: &Ledger, caller: &Caller, id: &str) -> Result<(Stored, Keeping)> {
    match ledger.find_response(caller, id).await? {
        Found::Kept(json, place) => Ok((responses::read(&json)?, place)),
        _ => Err(Error::new(StatusCode::NOT_FOUND, responses::missing(id))),
    }
}
