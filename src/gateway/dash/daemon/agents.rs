//! The daemon itself, its agents and tasks, and their skills and MCP servers.

use serde::Deserialize;
use serde_json::{Value, json};

use super::link::{connect, refused, tell};
use crate::expect;
use crate::gateway::error::{Error, Result};
use crate::gateway::reply;
use crate::gateway::request::Request;
use crate::protocol::Request as Ask;
use crate::protocol::client::Client;
use crate::protocol::wire::{self, ResourceKind};
use crate::service::Service;

/// `null` when no daemon runs.
pub async fn show(request: Request<'_>) -> Result {
    match Client::connect(&request.state.home).await {
        Ok(daemon) => Ok(reply::json(&describe(daemon).await.map_err(refused)?)?),
        Err(_) => Ok(reply::json(&Value::Null)?),
    }
}

async fn describe(mut daemon: Client) -> anyhow::Result<Value> {
    let stats = expect!(daemon, Ask::GetStats(Default::default()) => Stats)?;
    let agents = expect!(daemon, Ask::ListAgents(Default::default()) => AgentList)?.agents;
    let sessions = expect!(daemon, Ask::Sessions(Default::default()) => Sessions)?.sessions;
    let tasks = expect!(daemon, Ask::ListTasks(Default::default()) => TaskList)?.tasks;

    let agents = agents
        .iter()
        .map(|it| json!({"name": it.name, "description": it.description, "model": it.model}));
    let sessions = sessions.iter().map(|it| {
        json!({
            "id": it.id, "agent": it.agent, "sender": it.created_by, "title": it.title,
            "messages": it.message_count, "working": it.active, "asks": it.asks,
        })
    });
    let tasks = tasks.iter().map(|it| {
        let state = it.state().as_str_name().to_lowercase().replace('_', " ");
        json!({"id": it.id, "agent": it.agent, "state": state, "message": it.message, "error": it.error})
    });
    Ok(json!({
        "active_model": stats.active_model,
        "agents": agents.collect::<Value>(),
        "sessions": sessions.collect::<Value>(),
        "tasks": tasks.collect::<Value>(),
    }))
}

/// Whether the daemon runs. Only the owner gets an answer.
pub async fn status(request: Request<'_>) -> Result {
    let is_running = Client::connect(&request.state.home).await.is_ok();
    // With `listen`, the daemon is a gateway too, and cannot start beside this one.
    Ok(reply::json(&json!({"running": is_running, "can_start": request.config.listen.is_none()}))?)
}

pub async fn start(request: Request<'_>) -> Result {
    let home = &request.state.home;
    let start = async {
        home.prepare()?;
        let service = Service::daemon(home)?;
        service.start(&[], false).await?;
        anyhow::Ok(())
    };
    start.await.map_err(Error::unavailable)?;
    Ok(reply::no_content())
}

pub async fn skills(request: Request<'_>) -> Result {
    let mut daemon = connect(&request).await?;
    let list = expect!(daemon, Ask::ListSkills(Default::default()) => SkillList);
    Ok(reply::json(&list.map_err(refused)?.skills)?)
}

pub async fn mcp_servers(request: Request<'_>) -> Result {
    let mut daemon = connect(&request).await?;
    let list = expect!(daemon, Ask::ListMcps(Default::default()) => McpList);
    Ok(reply::json(&list.map_err(refused)?.mcps)?)
}

pub async fn switch_skill(request: Request<'_>) -> Result {
    switch(request, ResourceKind::Skill).await
}

pub async fn switch_mcp_server(request: Request<'_>) -> Result {
    switch(request, ResourceKind::Mcp).await
}

#[derive(Deserialize)]
struct Switch {
    enabled: bool,
}

async fn switch(mut request: Request<'_>, kind: ResourceKind) -> Result {
    let Switch { enabled } = request.json().await?;
    let message = wire::SetEnabledMsg { kind: kind.into(), name: request.name.into(), enabled };
    tell(&request, Ask::SetEnabled(message)).await
}
