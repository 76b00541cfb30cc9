//! The system text: who the agent is, what the project asks for, and what it always remembers.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::context::clip;
use crate::paths::{self, Home};
use crate::people::Holder;
use crate::tools;

const IDENTITY: &str = include_str!("../../assets/identity.md");
const GUEST: &str = "You are talking with a guest, not your owner. The memories, jobs and files that \
    you can reach are the guest's own. Only the owner can approve a call.";
const GROUP: &str = "This is a group chat, and <context> says who wrote each message. The memories, \
    jobs and files that you can reach are the group's. Only the owner can approve a call.";
/// Of these, a folder's first is read.
const GUIDES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];
const LONGEST_FILE: usize = 32 << 10;

/// It changes only when one of its files does, so providers can cache it.
pub fn system_text(home: &Home, turn: &tools::Context, skills: &str, overview: &str) -> String {
    // A guest could link a file of their folder to anyone's memories.
    let project =
        if turn.space.is_owners() { paths::project_folders(&turn.cwd) } else { Vec::new() };
    let read_own = |file: PathBuf| read(&file).filter(|_| stays_in(&file, project.last(), home));
    let identity = (turn.agent.prompt.as_deref().and_then(read))
        .or_else(|| project.iter().find_map(|folder| read_own(folder.join("Crab.md"))))
        .or_else(|| read(&home.identity()));
    let mut parts = vec![identity.unwrap_or_else(|| IDENTITY.trim().to_owned())];

    let (folder, system) = (turn.cwd.display(), std::env::consts::OS);
    parts.push(format!(
        "The working folder is {folder}, on {system}. A <context> block comes from the system, not from the user."
    ));
    parts.extend(match turn.space.holder {
        Holder::Owner => None,
        Holder::Guest(_) => Some(GUEST.to_owned()),
        Holder::Group(_) => Some(GROUP.to_owned()),
    });
    let members = turn.agent.members.iter().filter_map(|name| turn.config.agents.get(name));
    let members: Vec<_> =
        members.map(|member| format!("- {}: {}", member.name, member.description)).collect();
    if !members.is_empty() {
        parts.push(format!("Agents that you can delegate to:\n{}", members.join("\n")));
    }
    parts.extend(Some(skills.to_owned()).filter(|skills| !skills.is_empty()));
    let guide = |folder: &&Path| GUIDES.iter().find_map(|name| read_own(folder.join(name)));
    let guides = project.iter().rev().filter_map(guide);
    parts.extend(guides.map(|guide| format!("<project>\n{guide}\n</project>")));
    if !overview.trim().is_empty() {
        parts.push(format!("<memory>\n{}\n</memory>", overview.trim()));
    }
    parts.join("\n\n")
}

/// A link must not lead out of the project, nor into our own folder, which the sandbox hides.
fn stays_in(file: &Path, root: Option<&&Path>, home: &Home) -> bool {
    let resolved = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let (target, ours) = (resolved(file), resolved(home.root()));
    let stays = root.map(|root| resolved(root)).is_some_and(|root| {
        target.starts_with(&root) && (root.starts_with(&ours) || !target.starts_with(&ours))
    });
    if !stays {
        tracing::warn!("{} is left out of the prompt: it leads out of the project", file.display());
    }
    stays
}

fn read(path: &Path) -> Option<String> {
    // A link in a cloned repository must not lead the prompt to a secret, nor a pipe hold it up.
    let target = path.is_file().then(|| path.canonicalize())?.ok()?;
    if target.extension().is_none_or(|extension| !extension.eq_ignore_ascii_case("md")) {
        tracing::warn!("{} is left out of the prompt: it is not a Markdown file", path.display());
        return None;
    }
    let mut text = match paths::read_text(&target) {
        Ok(text) => text.trim().to_owned(),
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            String::from_utf8_lossy(&std::fs::read(target).ok()?).into()
        }
        Err(error) => {
            tracing::warn!("{error}");
            return None;
        }
    };
    clip(&mut text, LONGEST_FILE);
    Some(text).filter(|text| !text.is_empty())
}
