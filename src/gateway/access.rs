//! The rules of access that a route can have.

use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use subtle::ConstantTimeEq;

use super::error::{Error, Result};
use super::state::State;
use super::{origin, token};
use crate::config::Secret;
use crate::router::ledger::{Caller, digest, presented_secrets};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Public,
    /// An API key, if the gateway has any.
    Key,
    Admin,
    /// The admin token, unless the gateway listens only on loopback.
    AdminOrLocal,
    /// The admin token, unless the gateway listens only on loopback and has no keys.
    AdminOrAlone,
    /// The admin token and the owner's key: it reaches the agents, which run commands.
    Owner,
    /// The owner's key alone, for when the admin token may have changed.
    OwnerKey,
}

impl Access {
    /// Returns the holder of the key, where the rule asks for one.
    pub async fn check(self, state: &State, headers: &HeaderMap) -> Result<Option<Arc<Caller>>> {
        match self {
            Self::Public => Ok(None),
            Self::Key => Ok(Some(state.router.ledger().authenticate(headers).await?)),
            Self::AdminOrLocal if origin::is_loopback(state.address.ip()) => Ok(None),
            Self::AdminOrAlone
                if origin::is_loopback(state.address.ip())
                    && !state.router.ledger().may_have_keys() =>
            {
                Ok(None)
            }
            Self::Admin | Self::AdminOrLocal | Self::AdminOrAlone => {
                check_admin(state, headers).await.map(|()| None)
            }
            Self::Owner => {
                check_admin(state, headers).await?;
                check_owner(state, headers).map(|()| None)
            }
            Self::OwnerKey => check_owner(state, headers).map(|()| None),
        }
    }
}

async fn check_admin(state: &State, headers: &HeaderMap) -> Result<()> {
    match presents(headers, &admin_token(state).await?) {
        true => Ok(()),
        false => Err(Error::new(StatusCode::UNAUTHORIZED, "the admin token is missing or wrong")),
    }
}

fn check_owner(state: &State, headers: &HeaderMap) -> Result<()> {
    let refusal = match &state.owner_key {
        Some(key) if presents(headers, &key.secret) => return Ok(()),
        Some(_) => "this is for the machine's owner: run `crabtalk dash` there, and open its link",
        None => "this gateway has a config file of its own, and so no agents",
    };
    Err(Error::new(StatusCode::FORBIDDEN, refusal))
}

fn presents(headers: &HeaderMap, secret: &Secret) -> bool {
    let expected = digest(secret.expose().as_bytes());
    presented_secrets(headers).any(|secret| digest(secret).ct_eq(&expected).into())
}

pub async fn admin_token(state: &State) -> Result<Secret> {
    let (config, home) = (state.config.current(), state.home.clone());
    let token = tokio::task::spawn_blocking(move || token::current(&config, &home)).await;
    let closed = "the admin API is closed: set admin_token in the config, or run `crabtalk dash`";
    token.ok().flatten().ok_or_else(|| Error::new(StatusCode::UNAUTHORIZED, closed))
}
