//! A session's two connections to the daemon: one holds the conversation, and one follows it.

use std::path::PathBuf;

use agent_client_protocol::v1::schema::McpServer;
use anyhow::{Result, ensure};

use super::editor::invalid;
use super::settings::Options;
use crate::expect;
use crate::protocol::client::Client;
use crate::protocol::follower::Follower;
use crate::protocol::link::Link;
use crate::protocol::{Event, Request, Response, wire};

/// What is asked of the daemon, and asked again after it has restarted.
pub struct Terms(wire::OpenMsg);

pub struct Attachment {
    terms: Terms,
    pub conversation: wire::ConversationInfo,
    /// The editor's MCP servers run while this is open.
    hold: Option<Client>,
    pub follower: Follower,
}

pub enum News {
    Event(Event),
    Title(String),
}

impl Terms {
    pub fn new(
        options: &Options,
        session: Option<u64>,
        cwd: PathBuf,
        servers: Vec<McpServer>,
    ) -> Result<Self> {
        let folder = cwd.to_str().filter(|_| cwd.is_absolute() && cwd.is_dir());
        let wrong = || invalid(format!("{} is not the absolute path of a folder", cwd.display()));
        Ok(Self(wire::OpenMsg {
            session,
            agent: options.agent.clone(),
            sender: options.sender.clone(),
            mcps: servers.into_iter().map(lent).collect::<Result<_>>()?,
            cwd: folder.ok_or_else(wrong)?.to_owned(),
            env: options.env.iter().cloned().collect(),
        }))
    }
}

fn lent(server: McpServer) -> Result<wire::LentMcp> {
    match server {
        McpServer::Stdio(server) => Ok(wire::LentMcp {
            name: server.name,
            command: server.command.display().to_string(),
            args: server.args,
            env: server.env.into_iter().map(|it| (it.name, it.value)).collect(),
            ..Default::default()
        }),
        McpServer::Http(server) => Ok(wire::LentMcp {
            name: server.name,
            url: server.url,
            headers: server.headers.into_iter().map(|it| (it.name, it.value)).collect(),
            ..Default::default()
        }),
        _ => Err(invalid("an MCP server must be a command or use streamable HTTP, not SSE")),
    }
}

impl Attachment {
    pub async fn open(link: &Link<'_>, mut terms: Terms) -> Result<Self> {
        let mut hold = link.connect().await?;
        let conversation = expect!(hold, Request::Open(terms.0.clone()) => Opened)?;
        terms.0.session = Some(conversation.session);
        let follower = Follower::watch(link.connect().await?, conversation.session).await?;
        Ok(Self { terms, conversation, hold: Some(hold), follower })
    }

    /// Follows the conversation from now on, starting the daemon if need be.
    pub async fn reopen(&mut self, link: &Link<'_>) -> Result<()> {
        *self = Self::open(link, Terms(self.terms.0.clone())).await?;
        Ok(())
    }

    /// Goes on after the last event, if the daemon is back.
    pub async fn rejoin(&mut self, link: &Link<'_>) -> Result<()> {
        let mut hold = link.try_connect().await?;
        let opened = hold.request(Request::Open(self.terms.0.clone())).await?;
        ensure!(matches!(opened, Response::Opened(_)), "the daemon did not open the conversation");
        self.hold = Some(hold);
        self.follower.rejoin(link.try_connect().await?).await
    }

    pub fn cwd(&self) -> &str {
        &self.terms.0.cwd
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<News> {
        while let Some(hold) = &mut self.hold {
            tokio::select! {
                event = self.follower.next() => return event.map(News::Event),
                reply = hold.receive() => match reply {
                    Ok(Response::Opened(conversation)) => return Ok(News::Title(conversation.title)),
                    Ok(_) => {}
                    // The follower hears why.
                    Err(_) => self.hold = None,
                },
            }
        }
        self.follower.next().await.map(News::Event)
    }
}
