//! The way back to the editor: updates of one session, and answers to its requests.

use std::fmt::Display;

use agent_client_protocol::v1::schema::{
    ClientCapabilities, ContentChunk, Notice, NoticeSeverity, SessionId, SessionNotification,
    SessionUpdate,
};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{Client, Error, ErrorCode};
use anyhow::Result;
use serde::Serialize;

use crate::protocol::wire::ErrorMsg;

#[derive(Clone)]
pub struct Editor {
    pub connection: ConnectionTo<Client>,
    pub capabilities: ClientCapabilities,
    pub session: u64,
}

impl Editor {
    pub fn session_id(&self) -> SessionId {
        SessionId::new(self.session.to_string())
    }

    pub fn update(&self, update: SessionUpdate) {
        // It fails only once the editor has gone, which ends the program.
        let _ =
            self.connection.send_notification(SessionNotification::new(self.session_id(), update));
    }

    pub fn user_said(&self, text: String) {
        self.chunk(SessionUpdate::UserMessageChunk, text);
    }

    pub fn say(&self, text: String) {
        self.chunk(SessionUpdate::AgentMessageChunk, text);
    }

    pub fn think(&self, text: String) {
        self.chunk(SessionUpdate::AgentThoughtChunk, text);
    }

    /// A remark that is not the model's.
    pub fn notice(&self, text: &str) {
        if self.capabilities.session.as_ref().is_some_and(|it| it.notices.is_some()) {
            self.update(SessionUpdate::Notice(Notice::new(NoticeSeverity::Info, text)));
        } else {
            self.say(format!("\n\n> {}\n\n", text.trim().replace('\n', "\n> ")));
        }
    }

    fn chunk(&self, kind: fn(ContentChunk) -> SessionUpdate, text: String) {
        if !text.is_empty() {
            self.update(kind(ContentChunk::new(text.into())));
        }
    }
}

pub fn respond(responder: Responder, result: Result<impl Serialize>) {
    let result = result.and_then(|reply| Ok(serde_json::to_value(reply)?)).map_err(|error| {
        let code = match error.downcast_ref::<ErrorMsg>().map(|refusal| refusal.code) {
            Some(400) => ErrorCode::INVALID_PARAMS,
            Some(404) => ErrorCode::RESOURCE_NOT_FOUND,
            _ => ErrorCode::INTERNAL_ERROR,
        };
        Error::new(code, format!("{error:#}"))
    });
    let _ = responder.respond_with_result(result);
}

pub fn refuse(responder: Responder, error: anyhow::Error) {
    respond(responder, Err::<(), _>(error));
}

pub fn invalid(message: impl Display) -> anyhow::Error {
    ErrorMsg::new(400, message.to_string()).into()
}

/// Editors render what they are sent as Markdown. Inside this it stays text.
pub fn fenced(language: &str, text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat((longest + 1).max(3));
    format!("{fence}{language}\n{}\n{fence}", text.trim_end())
}
