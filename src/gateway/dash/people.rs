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
    let unlisted = accounts.iter().filter(|it| config.person_with(&it.id).is_none());
    let (owners, guests): (Vec<_>, Vec<_>) = unlisted
        .map(|claim| people::identify(config, claim))
        .partition(|person| person.role == Role::Owner);
    let owners: Vec<_> = owners.into_iter().map(|person| person.id).collect();
    let named = config.people.iter().map(|(name, person)| {
        let logins = owners.iter().filter(|_| person.owner);
        let accounts: Vec<_> = person.accounts.iter().chain(logins).collect();
        json!({"name": name, "owner": person.owner, "accounts": accounts, "listed": true})
    });
    let owner =
        config.owner().is_none().then(|| json!({"name": "You", "owner": true, "accounts": owners}));
    let others =
        guests.iter().map(|it| json!({"name": it.id, "owner": false, "accounts": [it.id]}));
    Ok(reply::json(
        &json!({"people": owner.into_iter().chain(named).chain(others).collect::<Value>(), "groups": groups}),
    )?)
}
