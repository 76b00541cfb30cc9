//! One turn for a script: the answer on stdout, progress on stderr, failure in the exit code.

use std::process::ExitCode;

use anyhow::Result;

use super::view::{self, Json, View};
use super::{Chat, INTERRUPTED, Link, attach, look, turn};
use crate::terminal::{self, Output};

pub struct Once {
    pub prompt: String,
    /// What came on standard input. `@path` in it names no file: it is data, not the user's words.
    pub piped: Vec<u8>,
    /// Continue the latest conversation rather than start one.
    pub resume: bool,
    pub json: bool,
}

pub async fn once(link: &Link<'_>, chat: &Chat, once: Once) -> Result<ExitCode> {
    let (mut message, remarks) = chat.message(&once.prompt, link)?;
    message.new_chat = !once.resume;
    match attach::attachment("standard input", once.piped)? {
        media if media.mime != "text/plain" => message.attachments.push(media),
        text => {
            let text = String::from_utf8_lossy(&text.data);
            let parts =
                [once.prompt.as_str(), text.trim_end()].into_iter().filter(|part| !part.is_empty());
            message.content = parts.collect::<Vec<_>>().join("\n\n");
        }
    }
    if terminal::is_interactive() {
        terminal::restore_on_signal();
    }
    let mut view: Box<dyn View> =
        if once.json { Box::new(Json::new()) } else { view::for_outputs() };
    view.aside(
        remarks.iter().flat_map(|remark| look::note(remark, Output::Stderr.columns())).collect(),
    )?;
    let end = turn::run(link, message, &mut *view, None).await?.end;
    Ok(match end.error.as_str() {
        _ if end.cancelled => ExitCode::from(INTERRUPTED),
        "" => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    })
}
