//! `read_file`, `write_file`, `edit_file` and `search_files`.

mod disk;
mod edit;
mod read;
mod search;

use anyhow::{Context as _, Result, ensure};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::policy::Permit;
use super::{Action, Call, Context, Effect, Job, Output, Tool, define};
use crate::chat;

/// A model often edits one file in several parallel calls, and none may undo another.
static WRITING: Mutex<()> = Mutex::new(());

pub(super) struct Files;

#[derive(Deserialize)]
struct Target {
    path: Option<String>,
}

#[derive(Deserialize)]
struct Write {
    content: String,
}

impl Tool for Files {
    fn definitions<'a>(&'a self, _: &'a Context) -> BoxFuture<'a, Vec<chat::Tool>> {
        let text = json!({"type": "string"});
        let tools = vec![
            define(
                "read_file",
                "Read a text file.",
                json!({
                    "path": text,
                    "offset": {"type": "integer", "description": "first line, from 1"},
                    "limit": {"type": "integer", "description": "number of lines"},
                }),
                &["path"],
            ),
            define(
                "write_file",
                "Create or replace a file.",
                json!({"path": text, "content": text}),
                &["path", "content"],
            ),
            define(
                "edit_file",
                "Replace the exact text old with new. It must occur once, unless all is true.",
                json!({"path": text, "old": text, "new": text, "all": {"type": "boolean"}}),
                &["path", "old", "new"],
            ),
            define(
                "search_files",
                "Find lines that match a regex. An empty pattern lists files.",
                json!({
                    "pattern": text,
                    "path": text,
                    "glob": {"type": "string", "description": "e.g. *.rs"},
                }),
                &["pattern"],
            ),
        ];
        Box::pin(async { tools })
    }

    fn answers_to(&self, name: &str) -> bool {
        matches!(name, "read_file" | "write_file" | "edit_file" | "search_files")
    }

    fn action(&self, _: &Context, call: &Call) -> Result<Action> {
        let path = call.parse::<Target>()?.path.unwrap_or_default();
        ensure!(!path.is_empty() || call.name == "search_files", "{} needs a path", call.name);
        let effect = match call.name.as_str() {
            "read_file" | "search_files" => Effect::Read(path.into()),
            _ => Effect::Write(path.into()),
        };
        Ok(Action::new(&call.name, effect))
    }

    fn run<'a>(
        &'a self,
        context: &'a Context,
        call: &'a Call,
        job: &'a mut Job,
    ) -> BoxFuture<'a, Result<Output>> {
        let (call, permit, room) = (call.clone(), job.permit.clone(), context.config.tools.page());
        Box::pin(async move {
            let abandoned = CancellationToken::new();
            let _on_drop = abandoned.clone().drop_guard();
            spawn_blocking(move || perform(&call, &permit, room, &abandoned))
                .await?
                .map(Output::text)
        })
    }
}

fn perform(
    call: &Call,
    permit: &Permit,
    room: usize,
    abandoned: &CancellationToken,
) -> Result<String> {
    let path = &permit.path;
    let failed = |verb: &str| format!("cannot {verb} {}", path.display());
    match call.name.as_str() {
        "read_file" => {
            read::page(path, call.parse()?, room, abandoned).with_context(|| failed("read"))
        }
        "search_files" => {
            search::search(permit, call.parse()?, room, abandoned).with_context(|| failed("search"))
        }
        "edit_file" => {
            let _alone = WRITING.lock();
            edit::edit(path, call.parse()?).with_context(|| failed("edit"))
        }
        _ => {
            let Write { content } = call.parse()?;
            let _alone = WRITING.lock();
            disk::replace(path, content.as_bytes()).with_context(|| failed("write"))?;
            Ok(format!("Wrote {} bytes to {}", content.len(), path.display()))
        }
    }
}
