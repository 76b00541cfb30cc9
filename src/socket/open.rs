//! `open`: a conversation that a client holds, with the MCP servers that it lends.

use std::path::Path;

use anyhow::{Result, ensure};

use super::peer::Peer;
use super::people::{DEFAULT_SENDER, LONGEST_NAME};
use super::refusal::bad_request;
use super::{Daemon, conversations};
use crate::config::{DEFAULT_AGENT, Env, McpServer};
use crate::event::{Event, SessionId};
use crate::protocol::{Response, wire};
use crate::session::{Sessions, Target};
use crate::{blocking, transcript};

const MOST_SERVERS: usize = 32;

pub async fn hold(daemon: &Daemon, wanted: wire::OpenMsg, peer: &Peer) -> Result<()> {
    let sessions = &daemon.sessions;
    let servers = servers(&wanted).map_err(bad_request)?;
    let id = sessions.locate(target(sessions, &wanted)?).await?.id;
    let env = (!wanted.env.is_empty()).then(|| Env::from_iter(wanted.env));
    let loan = daemon.mcp.lend(id, &servers, env.as_ref());
    daemon.held.lock().push(id);
    let described = peer.gone.run_until_cancelled(describe(sessions, id, peer)).await;
    drop(loan);

    // After a restart the client comes back for it.
    if release(daemon, id) && !sessions.is_closing() {
        let place = sessions.locate(Target::Id(id)).await?;
        let is_empty = move || {
            transcript::first_entries(&place.path).is_ok_and(|mut all| all.next().is_none())
        };
        if blocking::run(is_empty).await {
            sessions.delete(id).await?;
        }
    }
    described.unwrap_or(Ok(()))
}

/// Returns whether no other client holds it.
fn release(daemon: &Daemon, id: SessionId) -> bool {
    let mut held = daemon.held.lock();
    if let Some(at) = held.iter().position(|other| *other == id) {
        held.swap_remove(at);
    }
    !held.contains(&id)
}

/// Now, and when its title changes, for as long as the session is in memory.
async fn describe(sessions: &Sessions, id: SessionId, peer: &Peer) -> Result<()> {
    let events = sessions.watch(id, None, false).await?;
    while let Some(event) = events.next().await {
        if matches!(event, Event::CaughtUp | Event::Titled) {
            let place = sessions.locate(Target::Id(id)).await?;
            let info = blocking::run(move || conversations::describe(&place)).await?;
            peer.send(Response::Opened(info)).await;
        }
    }
    Ok(())
}

fn target(sessions: &Sessions, wanted: &wire::OpenMsg) -> Result<Target> {
    if let Some(id) = wanted.session {
        return Ok(Target::Id(SessionId(id)));
    }
    if wanted.sender.len() > LONGEST_NAME {
        return Err(bad_request(format!("the sender's name is over {LONGEST_NAME} bytes")));
    }
    let or =
        |given: &str, default: &str| String::from(if given.is_empty() { default } else { given });
    let agent = sessions.runner().agent(&or(&wanted.agent, DEFAULT_AGENT))?.name.clone();
    Ok(Target::New { agent, sender: or(&wanted.sender, DEFAULT_SENDER) })
}

fn servers(wanted: &wire::OpenMsg) -> Result<Vec<McpServer>> {
    let cwd = Path::new(&wanted.cwd);
    ensure!(wanted.mcps.len() <= MOST_SERVERS, "at most {MOST_SERVERS} MCP servers can be lent");
    let read = |lent: &wire::LentMcp| {
        let wire::LentMcp { name, command, args, env, url, headers } = lent.clone();
        ensure!(
            (1..=LONGEST_NAME).contains(&name.len()),
            "an MCP server needs a name of at most {LONGEST_NAME} bytes"
        );
        ensure!(
            !url.is_empty() || (!command.is_empty() && cwd.is_absolute()),
            "the MCP server {name:?} needs a url, or a command and an absolute cwd"
        );
        Ok(McpServer {
            name,
            command,
            args,
            env: env.into_iter().collect(),
            cwd: Some(cwd.to_owned()),
            url: Some(url).filter(|url| !url.is_empty()),
            headers: headers.into_iter().collect(),
            ..McpServer::default()
        })
    };
    wanted.mcps.iter().map(read).collect()
}
