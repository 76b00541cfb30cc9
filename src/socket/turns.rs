//! `send`, `stream` and `watch`: from a client's message to a prompt, and the session's events back.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;

use super::events;
use super::peer::Peer;
use super::people::{DEFAULT_SENDER, LONGEST_NAME, Speaking};
use super::refusal::{bad_request, not_found};
use super::voice;
use crate::blocking;
use crate::chat::{Media, MediaSource};
use crate::config::DEFAULT_AGENT;
use crate::document;
use crate::event::{Attendance, Ending, Event, PromptId, Role, SessionId};
use crate::protocol::wire::stream_event::Event as Wire;
use crate::protocol::wire::{self, ErrorMsg};
use crate::session::{self, Follow, Sessions, Submission, Submitted, Subscription, Target};
use crate::transcript::Prompt;

const MISSED_EVENTS: &str = "the client stopped reading; the whole reply is in the conversation";

pub async fn send(sessions: &Sessions, message: wire::SendMsg) -> Result<wire::SendResponse> {
    let message = wire::StreamMsg {
        agent: message.agent,
        content: message.content,
        session: message.session,
        sender: message.sender,
        cwd: message.cwd,
        new_chat: message.new_chat,
        resume_file: message.resume_file,
        model: message.model,
        attachments: message.attachments,
        speaker: message.speaker,
        key: message.key,
        group: message.group,
        unattended: true,
        ..Default::default()
    };
    let Submitted { session, agent, events, .. } = submit(sessions, message).await?;
    let report = events.report().await;
    let wire::StreamEnd { error, paused, provider, model, usage, .. } =
        events::end(&agent, &report);
    ensure!(error.is_empty(), ErrorMsg::new(if paused { 503 } else { 500 }, error));
    let content = report.text.clone();
    Ok(wire::SendResponse { agent, content, session: session.0, provider, model, usage })
}

pub async fn stream(sessions: &Sessions, message: wire::StreamMsg, peer: &Peer) -> Result<()> {
    let steers = message.steer;
    let Submitted { session, agent, prompt, events } = submit(sessions, message).await?;
    let start = wire::StreamStart { agent: agent.clone(), session: session.0, prompt: prompt.0 };
    peer.tell(Wire::Start(start)).await;
    if steers {
        return relay_session(sessions, session, &agent, &events, peer).await;
    }
    let hang_up = async {
        peer.gone.cancelled().await;
        events.stop_attending();
        // A client that has only stopped sending may still read.
        std::future::pending().await
    };
    tokio::select! {
        () = relay_turn(&agent, &events, peer) => Ok(()),
        never = hang_up => never,
    }
}

pub async fn watch(sessions: &Sessions, message: wire::WatchMsg, peer: &Peer) -> Result<()> {
    let place = sessions.locate(Target::Id(SessionId(message.session))).await?;
    let events = sessions.watch(place.id, message.since.map(PromptId), !message.unattended).await?;
    relay_session(sessions, place.id, &place.agent, &events, peer).await
}

/// One turn, up to its `end`.
async fn relay_turn(agent: &str, events: &Subscription, peer: &Peer) {
    let mut missed = false;
    let mut end = loop {
        match events.next().await {
            None => break events::end(agent, &Ending::Paused.into()),
            Some(Event::Ended(report)) => break events::end(agent, &report),
            Some(Event::Skipped) => missed = true,
            Some(event) => match events::to_wire(agent, event) {
                None | Some(Wire::Prompt(_) | Wire::CaughtUp(_)) => {}
                Some(event) => {
                    if !peer.tell(event).await {
                        return;
                    }
                }
            },
        }
    };
    if missed && end.error.is_empty() {
        end.error = MISSED_EVENTS.into();
    }
    peer.tell(Wire::End(end)).await;
}

/// Every turn, until the client hangs up or the session leaves memory.
async fn relay_session(
    sessions: &Sessions,
    session: SessionId,
    agent: &str,
    events: &Subscription,
    peer: &Peer,
) -> Result<()> {
    loop {
        let event = tokio::select! {
            biased;
            event = events.next() => event,
            () = peer.gone.cancelled() => return Ok(()),
        };
        let Some(event) = event else {
            ensure!(!sessions.is_closing(), session::Error::Closing);
            bail!(ErrorMsg::new(410, format!("session {session} was closed")));
        };
        if let Some(event) = events::to_wire(agent, event)
            && !peer.tell(event).await
        {
            return Ok(());
        }
    }
}

async fn submit(sessions: &Sessions, mut message: wire::StreamMsg) -> Result<Submitted> {
    let sender = message.sender.clone().filter(|sender| !["", DEFAULT_SENDER].contains(&&**sender));
    let speaking = Speaking::of(sessions, &message)?;
    let prompt = speaking.prompt();
    voice::transcribe(sessions, &prompt.person, &mut message).await?;
    let (target, submission) = blocking::here(|| read(message, prompt)).map_err(bad_request)?;
    // A client that passes on what others write cannot be led into another sender's conversation.
    if let (Some(sender), Target::Id(_) | Target::File(_)) = (sender, &target) {
        let place = sessions.locate(target.clone()).await?;
        if place.sender != sender {
            return Err(not_found(format!("{sender} has no session {}", place.id)));
        }
    }
    speaking.note(sessions).await?;
    Ok(sessions.submit(target, submission).await?)
}

fn read(message: wire::StreamMsg, prompt: Prompt) -> Result<(Target, Submission)> {
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    let agent = given(Some(message.agent)).unwrap_or_else(|| DEFAULT_AGENT.into());
    let sender = given(message.sender).unwrap_or_else(|| DEFAULT_SENDER.into());
    let key = given(message.key);
    for (what, name) in [("sender's name", Some(&sender)), ("key", key.as_ref())] {
        ensure!(
            name.is_none_or(|name| name.len() <= LONGEST_NAME),
            "the {what} is over {LONGEST_NAME} bytes"
        );
    }
    ensure!(
        !message.content.trim().is_empty() || !message.attachments.is_empty(),
        "the message is empty"
    );
    let target = match (message.session, given(message.resume_file)) {
        (Some(id), _) => Target::Id(SessionId(id)),
        (None, Some(file)) => Target::File(file.into()),
        (None, None) if message.new_chat => Target::New { agent, sender },
        (None, None) => Target::Latest { agent, sender },
    };
    let cwd = given(message.cwd).map(PathBuf::from);
    if let Some(cwd) = cwd.as_ref().filter(|cwd| !cwd.is_absolute() || !cwd.is_dir()) {
        bail!("cwd {} is not the absolute path of a folder", cwd.display());
    }
    let attendance = match (message.unattended, message.steer) {
        (true, _) => Attendance::Unattended,
        (false, true) => Attendance::Returning,
        (false, false) => Attendance::WhileConnected,
    };
    let (steers, model) = (message.steer, given(message.model));
    let has_env = !message.env.is_empty() && prompt.person.role == Role::Owner;
    let env = has_env.then(|| message.env.into_iter().collect());
    let (one_shot, plan, budget) = (message.one_shot, message.plan, message.budget_microdollars);
    let prompt = Prompt { attendance, steers, one_shot, model, plan, budget, key, env, ..prompt };
    let follow = if steers { Follow::Session } else { Follow::Turn };
    let mut submission = Submission { cwd, follow, ..Submission::new(message.content, prompt) };
    message.attachments.into_iter().try_for_each(|file| attach(&mut submission, file))?;
    Ok((target, submission))
}

/// Images and PDFs go to the model as they are, and text and other documents as part of the prompt.
fn attach(
    submission: &mut Submission,
    wire::Attachment { name, mime, data }: wire::Attachment,
) -> Result<()> {
    submission.prompt.files.push(name.clone());
    let found = infer::get(&data).map(|kind| kind.mime_type());
    if let Some(mime) = crate::paths::shown_media(&data) {
        let source = MediaSource::Base64(base64::engine::general_purpose::STANDARD.encode(&data));
        submission.media.push(Media {
            mime: mime.into(),
            source,
            name: Some(name).filter(|name| !name.is_empty()),
        });
        return Ok(());
    }
    let text = match document::Kind::of(&name, &data) {
        Some(kind) => {
            Some(document::to_text(kind, &data).with_context(|| format!("cannot read {name}"))?)
        }
        None => crate::text::decode(&data).ok().filter(|text| !text.contains('\0')),
    };
    let kind = found.or(Some(mime.as_str()).filter(|mime| !mime.is_empty())).unwrap_or("binary");
    let text = text.ok_or_else(|| {
        anyhow::anyhow!("{name} is {kind}: only text, images and documents can be attached")
    })?;
    submission.prompt.typed.get_or_insert_with(|| submission.text.clone());
    submission.text.push_str(&format!("\n\n<file name={name:?}>\n{}\n</file>", text.trim_end()));
    Ok(())
}
