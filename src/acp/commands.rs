//! Slash commands. Skills are offered beside them, and the daemon expands those.

use std::path::Path;

use agent_client_protocol::v1::schema::{
    AvailableCommand, AvailableCommandInput, UnstructuredCommandInput,
};
use anyhow::Result;

use super::editor::{fenced, invalid};
use crate::event::ACCEPTANCE;
use crate::expect;
use crate::protocol::Request;
use crate::protocol::link::Link;
use crate::protocol::wire::{self, FileStepKind};
use crate::skills::command_form;
use crate::terminal::{one_line, visible};

/// The name, the description, and what may follow.
const COMMANDS: [(&str, &str, Option<&str>); 6] = [
    ("plan", "Have the agent plan, and change nothing yet", Some("what to plan")),
    ("accept", "Accept the plan, and have it carried out", Some("anything to add")),
    ("undo", "Take back the last turn, in files and conversation", None),
    ("redo", "Bring back the turn that was undone", None),
    ("diff", "Show what the last turn did to files", None),
    ("compact", "Summarise the conversation to free context", None),
];

pub enum Intent {
    /// Turns plan mode on or off, and sends these words if there are any.
    Plan(bool, String),
    Run(Action),
    Say(String),
}

pub enum Action {
    Undo { redo: bool },
    Diff,
    Compact,
}

pub async fn available(link: &Link<'_>, cwd: &str) -> Vec<AvailableCommand> {
    let command = |name: String, about: &str, hint: Option<&str>| {
        let input =
            hint.map(UnstructuredCommandInput::new).map(AvailableCommandInput::Unstructured);
        AvailableCommand::new(name, one_line(about)).input(input)
    };
    let mut all = Vec::from(COMMANDS.map(|(name, about, hint)| command(name.into(), about, hint)));
    for skill in link.skills(Path::new(cwd)).await.unwrap_or_default() {
        let name = command_form(&skill.name);
        if all.iter().all(|known| known.name != name) {
            all.push(command(name, &skill.description, Some("a request")));
        }
    }
    all
}

pub fn read(text: String) -> Result<Intent> {
    let (name, rest) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
    let action = match (name, rest.trim()) {
        ("/plan", "off") => return Ok(Intent::Plan(false, String::new())),
        ("/plan", request) => return Ok(Intent::Plan(true, request.to_owned())),
        ("/accept", "") => return Ok(Intent::Plan(false, ACCEPTANCE.to_owned())),
        ("/accept", words) => return Ok(Intent::Plan(false, words.to_owned())),
        ("/undo" | "/redo", _) => Action::Undo { redo: name == "/redo" },
        ("/diff", _) => Action::Diff,
        ("/compact", _) => Action::Compact,
        _ => return Ok(Intent::Say(text)),
    };
    match rest.is_empty() {
        true => Ok(Intent::Run(action)),
        false => Err(invalid(format!("{name} takes nothing after it, so nothing was done"))),
    }
}

/// Returns what to tell the user.
pub async fn run(link: &Link<'_>, session: u64, action: Action) -> Result<String> {
    let mut client = link.connect().await?;
    Ok(match action {
        Action::Undo { redo } => {
            let request = Request::Undo(wire::UndoMsg { session, redo, apply: true, prompt: None });
            undone(redo, &expect!(client, request => UndoReport)?)
        }
        Action::Diff => {
            match expect!(client, Request::Diff(wire::DiffMsg { session }) => TurnDiff)?.patch {
                patch if patch.is_empty() => "The last turn changed no files.".to_owned(),
                patch => fenced("diff", &patch),
            }
        }
        Action::Compact => {
            let reply = expect!(client, Request::Compact(wire::CompactMsg { session }) => Compact)?;
            format!("Compacted. The agent now works from this summary:\n\n{}", reply.summary)
        }
    })
}

fn undone(redo: bool, report: &wire::UndoReport) -> String {
    let mut lines = vec![format!("{} “{}”", if redo { "Redid" } else { "Undid" }, report.content)];
    lines.extend(report.files.iter().map(|file| {
        let (done, why) = match file.kind() {
            FileStepKind::Restore => ("restored", ""),
            FileStepKind::Create => ("created", ""),
            FileStepKind::Remove => ("removed", ""),
            FileStepKind::KeepEdited => ("kept", " (edited since)"),
            FileStepKind::KeepUnsaved => ("skipped", " (not in the snapshot)"),
        };
        format!("{done:9}{}{why}", file.path)
    }));
    lines.extend((report.more_files > 0).then(|| format!("… and {} more", report.more_files)));
    lines.push(report.warning.clone());
    fenced("", &visible(&lines.join("\n")))
}
