//! One turn for a script: the answer on stdout, progress on stderr, failure in the exit code.

use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::signals::INTERRUPTED;
use super::turn::{self, Begin};
use super::view::{self, Json, View};
use super::{Chat, Link, attach, look};
use crate::event::SessionId;
use crate::paths;
use crate::terminal::Output;

pub struct Once {
    pub prompt: String,
    /// What came on standard input. `@path` in it names no file: it is data, not the user's words.
    pub piped: Vec<u8>,
    /// Continue the project's latest conversation rather than start one.
    pub resume: bool,
    pub json: bool,
}

pub async fn once(link: &Link<'_>, chat: &Chat, once: Once) -> Result<ExitCode> {
    let latest = if once.resume { chat.latest(link, false).await? } else { None };
    ensure!(
        chat.plan != Some(false) || latest.as_ref().is_some_and(|latest| latest.plan),
        "this project's latest conversation has no plan to accept: `crabtalk run --plan` asks for one"
    );
    let session = latest.map(|conversation| SessionId(conversation.session));
    let (mut message, mut remarks) = chat.message(&once.prompt, session, link)?;
    message.one_shot = !once.resume;
    if let Some(session) = session
        && link.is_busy(session).await?
    {
        remarks
            .push(format!("Waiting for the turn that runs; `crabtalk resume {session}` shows it"));
    }
    let mut piped = once.piped;
    // A diff of an old file, or text cut inside a character, has no file that could be saved anew.
    if !piped.contains(&0)
        && paths::shown_media(&piped).is_none()
        && crate::text::decode(&piped).is_err()
    {
        piped = String::from_utf8_lossy(&piped).into_owned().into_bytes();
        remarks.push("Bytes of the piped input that are not UTF-8 are sent as \u{fffd}".into());
    }
    match attach::attachment("standard input", piped)? {
        text if text.mime == "text/plain" && once.prompt.trim().is_empty() => {
            message.content = String::from_utf8_lossy(&text.data).trim_end().into();
        }
        blank if blank.data.trim_ascii().is_empty() => {}
        // Beside a prompt it is data, which must not count as the user's own words.
        data => message.attachments.push(data),
    }
    let mut view: Box<dyn View> =
        if once.json { Box::new(Json::new()) } else { view::for_outputs() };
    view.aside(
        remarks.iter().flat_map(|remark| look::note(remark, Output::Stderr.columns())).collect(),
    )?;
    let mut outcome = turn::run(link, chat, Begin::Send(message), &mut *view, None).await?;
    let end = outcome.ends.pop().unwrap_or_default();
    drop(view);
    if end.plan {
        let advice = "Plan mode: nothing was changed. `crabtalk run --accept` carries the plan out";
        Output::Stderr.print(&look::note(advice, Output::Stderr.columns()))?;
    }
    Ok(match end.error.as_str() {
        _ if end.cancelled => ExitCode::from(INTERRUPTED),
        "" => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    })
}
