//! Trades the admin token and the owner's key for a ticket, and a ticket for them.

use http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use crate::config::Secret;
use crate::gateway::access::admin_token;
use crate::gateway::error::{Error, Result};
use crate::gateway::reply;
use crate::gateway::request::Request;

#[derive(Deserialize)]
struct SignIn {
    ticket: String,
}

#[derive(Deserialize)]
struct Deposit {
    owner_key: Option<Secret>,
}

pub async fn issue_ticket(mut request: Request<'_>) -> Result {
    let Deposit { owner_key } = request.json().await?;
    let ticket = request.state.tickets.issue(owner_key).map_err(Error::unavailable)?;
    Ok(reply::json(&json!({ "ticket": ticket }))?)
}

pub async fn redeem_ticket(mut request: Request<'_>) -> Result {
    let SignIn { ticket } = request.json().await?;
    let Some(ticket) = request.state.tickets.redeem(&ticket) else {
        let message = "this link has been used or is too old: run `crabtalk dash` again";
        return Err(Error::new(StatusCode::UNAUTHORIZED, message));
    };
    let token = admin_token(request.state).await?;
    Ok(reply::json(&json!({"token": token, "owner_key": ticket.owner_key}))?)
}
