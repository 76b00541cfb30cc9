//! Chat: the page's commands go to the daemon's socket, and a conversation's events come back.

use std::collections::HashMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::HeaderValue;
use serde::Deserialize;
use serde_json::{Value, json};

use super::events;
use super::link::{connect, number, refused, tell};
use crate::expect;
use crate::gateway::error::{Error, Result};
use crate::gateway::reply;
use crate::gateway::request::{Request, blocking};
use crate::paths::Home;
use crate::protocol::client::Client;
use crate::protocol::{Request as Ask, follower, wire};
use crate::router::Payload;

/// In base 64, this still fits one frame of the protocol.
const MAX_MESSAGE: (usize, &str) = (20 << 20, "the limit for a message with its attachments");
const DEFAULT_PROMPTS: usize = 30;
const KEEP_ALIVE: Duration = Duration::from_secs(20);

#[derive(Deserialize)]
struct Message {
    /// Without it, the message begins a conversation.
    conversation: Option<u64>,
    agent: Option<String>,
    folder: Option<String>,
    text: String,
    /// Sent again under the same key, it is not stored again.
    key: Option<String>,
    plan: Option<bool>,
    #[serde(default)]
    attachments: Vec<Attachment>,
}

#[derive(Deserialize)]
struct Attachment {
    name: String,
    mime: String,
    base64: String,
}

/// Steers the turn that runs, if one does. The reply comes once the message is stored.
pub async fn send(request: Request<'_>) -> Result {
    let body = request.upload.read(MAX_MESSAGE, request.config).await?;
    let env = &request.config.origin.env;
    // The terminal's name for the owner, so that it finds these conversations too.
    let login = env.get("USER").or(env.get("USERNAME")).unwrap_or("user").to_owned();
    let home = request.state.home.clone();
    let message = blocking(move || read(&body, login, &home)).await?;
    let mut daemon = connect(&request).await?;
    let start = follower::steer(&mut daemon, message).await.map_err(refused)?;
    Ok(reply::json(&json!({ "conversation": start.session }))?)
}

fn read(body: &[u8], login: String, home: &Home) -> anyhow::Result<wire::StreamMsg> {
    let message: Message = serde_json::from_slice(body)?;
    let folder = message.folder.filter(|it| !it.is_empty()).map(|it| home.expand_tilde(it));
    if let Some(folder) = folder.as_ref().filter(|it| !it.is_absolute() || !it.is_dir()) {
        anyhow::bail!("there is no folder {}: give its whole path, from / or ~", folder.display());
    }
    let attachments = message.attachments.into_iter().map(|Attachment { name, mime, base64 }| {
        Ok(wire::Attachment { name, mime, data: BASE64_STANDARD.decode(base64)? })
    });
    Ok(wire::StreamMsg {
        agent: message.agent.unwrap_or_default(),
        content: message.text,
        session: message.conversation,
        new_chat: message.conversation.is_none(),
        sender: message.conversation.is_none().then(|| login.clone()),
        speaker: Some(wire::Speaker { id: login, ..Default::default() }),
        cwd: folder.map(|folder| folder.display().to_string()),
        key: message.key,
        plan: message.plan,
        attachments: attachments.collect::<anyhow::Result<_>>()?,
        ..Default::default()
    })
}

/// Server-sent events: the turns of the last `prompts` prompts, `caught_up`, and then all that happens.
pub async fn watch(request: Request<'_>) -> Result {
    let (session, mut daemon) = (number(&request)?, connect(&request).await?);
    let wanted = request.parameter::<usize>("prompts")?.unwrap_or(DEFAULT_PROMPTS).max(1);
    let history =
        expect!(daemon, Ask::GetHistory(wire::GetHistoryMsg { session, last: 0 }) => History);
    let wire::History { conversation, mut entries } = history.map_err(refused)?;
    let prompts = entries.iter().enumerate().filter(|(_, entry)| entry.role == "user");
    let first = prompts.map(|(at, _)| at).nth_back(wanted - 1).unwrap_or(0);
    entries.drain(..first);
    let replayed = entries.iter().position(|it| it.role == "user" && it.prompt.is_some());
    let since = replayed.and_then(|at| entries.drain(at..).next()?.prompt);
    let watch = wire::WatchMsg { session, since, unattended: false };
    daemon.send(Ask::Watch(watch)).await.map_err(refused)?;

    let wire::ConversationInfo { title, agent, sender, cwd, .. } = conversation.unwrap_or_default();
    let opening = json!({
        "type": "opened", "title": title, "agent": agent, "sender": sender, "folder": cwd,
        "has_earlier": first > 0,
    });
    let stored = std::iter::once(opening).chain(events::of_history(&entries)).map(frame);
    relay(&request, stored.collect(), daemon)
}

/// A daemon that goes away ends the stream, and the page opens a new one.
fn relay(request: &Request<'_>, opening: String, daemon: Client) -> Result {
    let live = stream::unfold(daemon, async |mut daemon| {
        let text = match tokio::time::timeout(KEEP_ALIVE, daemon.event()).await {
            Ok(event) => events::to_json(event.ok()?).map(frame),
            Err(_) => None,
        };
        Some((text.unwrap_or_else(|| ":\n\n".into()), daemon))
    });
    let all = stream::iter([opening]).chain(live);
    let all = all.take_until(request.state.draining.clone().cancelled_owned());
    let payload = Payload::Stream(all.map(|text| Ok(Bytes::from(text))).boxed());
    let mut response = reply::with_type(HeaderValue::from_static("text/event-stream"), payload);
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    Ok(response)
}

fn frame(event: Value) -> String {
    format!("data: {event}\n\n")
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Choice {
    Words(String),
    /// From each question to its chosen labels.
    Labels(HashMap<String, String>),
}

#[derive(Deserialize)]
struct Answer {
    question: String,
    answer: Choice,
}

pub async fn answer(mut request: Request<'_>) -> Result {
    let Answer { question, answer } = request.json().await?;
    let content = match answer {
        Choice::Words(words) => words,
        Choice::Labels(labels) => serde_json::to_string(&labels)?,
    };
    let (session, ask) = (number(&request)?, Some(question.parse().map_err(Error::invalid)?));
    tell(&request, Ask::ReplyToAsk(wire::ReplyToAsk { session, content, ask, speaker: None })).await
}

pub async fn stop(request: Request<'_>) -> Result {
    let message = wire::CancelMsg { session: number(&request)?, prompt: None };
    tell(&request, Ask::Cancel(message)).await
}

#[derive(Deserialize)]
struct Undo {
    redo: bool,
    /// Without it, the reply only says what would be done.
    apply: bool,
    prompt: Option<String>,
}

pub async fn undo(mut request: Request<'_>) -> Result {
    let Undo { redo, apply, prompt } = request.json().await?;
    let prompt = prompt.map(|id| id.parse()).transpose().map_err(Error::invalid)?;
    let wanted = wire::UndoMsg { session: number(&request)?, redo, apply, prompt };
    let mut daemon = connect(&request).await?;
    let report = expect!(daemon, Ask::Undo(wanted) => UndoReport).map_err(refused)?;
    let files = report.files.iter();
    let files = files.map(|it| json!({"path": it.path, "step": it.kind().as_str_name()}));
    Ok(reply::json(&json!({
        "prompt": report.prompt.map(|id| id.to_string()), "text": report.content,
        "files": files.collect::<Value>(), "more_files": report.more_files, "warning": report.warning,
    }))?)
}

/// What the last turn did to files.
pub async fn diff(request: Request<'_>) -> Result {
    let (session, mut daemon) = (number(&request)?, connect(&request).await?);
    let diff = expect!(daemon, Ask::Diff(wire::DiffMsg { session }) => TurnDiff);
    Ok(reply::json(&json!({ "patch": diff.map_err(refused)?.patch }))?)
}
