//! Who talks to the agents: the people of the config, and the accounts and groups that have written.

use serde_json::{Value, json};

use crate::event::Role;
use crate::gateway::error::{Error, Result};
use crate::gateway::reply;
use crate::gateway::request::Request;
use crate::people::{self, People};

pub async fn list(request: Request<'_>) -> Result {
    let config = request.config;
    let (accounts, groups) =
        People::new(&request.state.home).known().await.map_err(Error::unavailable)?;
    let named = config.people.iter().map(|(name, person)| {
        json!({"name": name, "owner": person.owner, "accounts": person.accounts, "listed": true})
    });
    let others = accounts.iter().filter(|it| config.person_with(&it.id).is_none()).map(|claim| {
        let is_owner = people::identify(config, claim).role == Role::Owner;
        json!({"name": claim.id, "owner": is_owner, "accounts": [claim.id], "listed": false})
    });
    Ok(reply::json(&json!({"people": named.chain(others).collect::<Value>(), "groups": groups}))?)
}
