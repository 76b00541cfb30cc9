//! Answers the editor's requests, or hands them to the session that they name.

use std::collections::HashMap;
use std::path::PathBuf;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{
    AgentCapabilities, ClientCapabilities, ClientRequest, DeleteSessionResponse, Implementation,
    InitializeResponse, ListSessionsRequest, ListSessionsResponse, McpCapabilities, McpServer,
    PromptCapabilities, SessionCapabilities, SessionCloseCapabilities, SessionDeleteCapabilities,
    SessionId, SessionInfo, SessionListCapabilities, SessionResumeCapabilities,
};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{Client, Error};
use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::attachment::{Attachment, Terms};
use super::editor::{Editor, invalid, refuse, respond};
use super::session::{Command, Opening, Session};
use super::settings::{MODE, Options};
use crate::protocol::link::Link;
use crate::protocol::{Request, wire};

const PAGE: u32 = 100;

pub enum Incoming {
    Request(Box<ClientRequest>, Box<Responder>),
    Cancel(SessionId),
}

struct Server<'a> {
    link: &'a Link<'a>,
    options: &'a Options,
    connection: ConnectionTo<Client>,
    capabilities: ClientCapabilities,
    sessions: HashMap<u64, UnboundedSender<Command>>,
    running: FuturesUnordered<LocalBoxFuture<'a, ()>>,
}

pub async fn serve<'a>(
    link: &'a Link<'a>,
    options: &'a Options,
    connection: ConnectionTo<Client>,
    mut incoming: UnboundedReceiver<Incoming>,
) {
    let (capabilities, sessions, running) = Default::default();
    let mut server =
        Server { link, options, connection: connection.clone(), capabilities, sessions, running };
    loop {
        tokio::select! {
            biased;
            Some(message) = incoming.recv() => match message {
                Incoming::Request(request, responder) => server.answer(*request, *responder).await,
                Incoming::Cancel(id) => {
                    if let Ok(session) = server.session(&id) {
                        let _ = session.send(Command::Cancel);
                    }
                }
            },
            () = connection.incoming_closed() => return,
            Some(()) = server.running.next() => {}
        }
    }
}

impl Server<'_> {
    async fn answer(&mut self, request: ClientRequest, responder: Responder) {
        match request {
            ClientRequest::InitializeRequest(request) => {
                self.capabilities = request.client_capabilities;
                respond(responder, Ok(introduction()));
            }
            ClientRequest::ListSessionsRequest(request) => {
                respond(responder, self.list(request).await);
            }
            ClientRequest::DeleteSessionRequest(request) => {
                respond(responder, self.delete(&request.session_id).await);
            }
            ClientRequest::NewSessionRequest(it) => {
                self.open(Opening::New, None, it.cwd, it.mcp_servers, responder).await;
            }
            ClientRequest::LoadSessionRequest(it) => {
                let id = Some(it.session_id);
                self.open(Opening::Load, id, it.cwd, it.mcp_servers, responder).await;
            }
            ClientRequest::ResumeSessionRequest(it) => {
                let id = Some(it.session_id);
                self.open(Opening::Resume, id, it.cwd, it.mcp_servers, responder).await;
            }
            ClientRequest::PromptRequest(it) => {
                self.pass(&it.session_id, responder, |to| Command::Prompt(it.prompt, to));
            }
            ClientRequest::SetSessionModeRequest(it) => {
                let (option, value) = (MODE.to_owned(), it.mode_id.to_string());
                self.pass(&it.session_id, responder, |to| Command::Set { option, value, to });
            }
            ClientRequest::SetSessionConfigOptionRequest(it) => {
                let option = it.config_id.to_string();
                let value = it.value.as_value_id().map(ToString::to_string).unwrap_or_default();
                self.pass(&it.session_id, responder, |to| Command::Set { option, value, to });
            }
            ClientRequest::CloseSessionRequest(it) => {
                self.pass(&it.session_id, responder, Command::Close);
            }
            _ => drop(responder.respond_with_error(Error::method_not_found())),
        }
    }

    async fn open(
        &mut self,
        opening: Opening,
        id: Option<SessionId>,
        cwd: PathBuf,
        servers: Vec<McpServer>,
        responder: Responder,
    ) {
        let attached = async {
            let terms =
                Terms::new(self.options, id.as_ref().map(number).transpose()?, cwd, servers)?;
            Attachment::open(self.link, terms).await
        };
        let attachment = match attached.await {
            Ok(attachment) => attachment,
            Err(error) => return refuse(responder, error),
        };
        let (connection, capabilities) = (self.connection.clone(), self.capabilities.clone());
        let editor = Editor { connection, capabilities, session: attachment.conversation.session };
        let (commands, inbox) = unbounded_channel();
        self.sessions.retain(|_, session| !session.is_closed());
        self.sessions.insert(editor.session, commands);
        let session = Session::new(self.link, self.options, editor, attachment);
        self.running.push(Box::pin(session.run(opening, responder, inbox)));
    }

    fn session(&self, id: &SessionId) -> Result<&UnboundedSender<Command>> {
        let open = self.sessions.get(&number(id)?).filter(|session| !session.is_closed());
        let message = || format!("session {id} is not open: load it first");
        open.ok_or_else(|| wire::ErrorMsg::new(404, message()).into())
    }

    fn pass(&self, id: &SessionId, to: Responder, command: impl FnOnce(Responder) -> Command) {
        match self.session(id) {
            Ok(session) => drop(session.send(command(to))),
            Err(error) => refuse(to, error),
        }
    }

    /// The user's own chats, as the terminal would offer them. The cursor counts those before it.
    async fn list(&self, request: ListSessionsRequest) -> Result<ListSessionsResponse> {
        let skipped = request.cursor.map(|cursor| cursor.parse::<u32>()).transpose();
        let skipped =
            skipped.map_err(|_| invalid("that cursor is not from a listing"))?.unwrap_or(0);
        let end = skipped.saturating_add(PAGE);
        let filter = wire::ListConversationsMsg {
            agent: String::new(),
            sender: self.options.sender.clone(),
            cwd: request.cwd.map(|cwd| cwd.display().to_string()),
            limit: end.saturating_add(1),
            chats_only: true,
        };
        let all = self.link.conversations(filter).await?;
        let cursor = (all.len() > end as usize).then(|| end.to_string());
        let page = all.into_iter().skip(skipped as usize).take(PAGE as usize);
        let sessions = page.filter(|it| !it.cwd.is_empty()).map(|it| {
            SessionInfo::new(it.session.to_string(), it.cwd)
                .title(Some(it.title).filter(|title| !title.is_empty()))
                .updated_at(it.updated_at)
        });
        Ok(ListSessionsResponse::new(sessions.collect()).next_cursor(cursor))
    }

    async fn delete(&mut self, id: &SessionId) -> Result<DeleteSessionResponse> {
        let session = number(id)?;
        let request = Request::DeleteConversation(wire::DeleteConversationMsg { session });
        match self.link.connect().await?.request(request).await {
            Err(error)
                if error.downcast_ref::<wire::ErrorMsg>().is_none_or(|it| it.code != 404) =>
            {
                Err(error)
            }
            _ => Ok(DeleteSessionResponse::new()),
        }
    }
}

fn number(id: &SessionId) -> Result<u64> {
    id.0.parse().map_err(|_| wire::ErrorMsg::new(404, format!("there is no session {id}")).into())
}

fn introduction() -> InitializeResponse {
    let sessions = SessionCapabilities::new()
        .list(SessionListCapabilities::new())
        .resume(SessionResumeCapabilities::new())
        .close(SessionCloseCapabilities::new())
        .delete(SessionDeleteCapabilities::new());
    let capabilities = AgentCapabilities::new()
        .load_session(true)
        .prompt_capabilities(PromptCapabilities::new().image(true).embedded_context(true))
        .mcp_capabilities(McpCapabilities::new().http(true))
        .session_capabilities(sessions);
    InitializeResponse::new(ProtocolVersion::V1)
        .agent_capabilities(capabilities)
        .agent_info(Implementation::new("crabtalk", env!("CARGO_PKG_VERSION")).title("CrabTalk"))
}
