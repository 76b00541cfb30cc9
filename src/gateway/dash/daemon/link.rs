//! Reaches the daemon, and makes its refusals the gateway's errors.

use http::StatusCode;

use crate::gateway::error::{Error, Result};
use crate::gateway::reply;
use crate::gateway::request::Request;
use crate::protocol::client::Client;
use crate::protocol::{self, wire};

pub async fn connect(request: &Request<'_>) -> Result<Client> {
    Client::connect(&request.state.home).await.map_err(Error::unavailable)
}

/// For a request whose answer says nothing.
pub async fn tell(request: &Request<'_>, message: protocol::Request) -> Result {
    connect(request).await?.request(message).await.map_err(refused)?;
    Ok(reply::no_content())
}

pub fn refused(error: anyhow::Error) -> Error {
    let code = error.downcast_ref::<wire::ErrorMsg>().map(|refusal| refusal.code);
    // A 401 would sign the page out.
    let status = code.filter(|code| (400..600).contains(code) && *code != 401);
    let status = status.and_then(|code| StatusCode::from_u16(code as u16).ok());
    Error::new(status.unwrap_or(StatusCode::SERVICE_UNAVAILABLE), error)
}

/// The conversation or job that the path names.
pub fn number(request: &Request<'_>) -> Result<u64> {
    request.name.parse().map_err(|_| Error::new(StatusCode::NOT_FOUND, "that is not a number"))
}
