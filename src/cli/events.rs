//! `crabtalk events`: follows what all agents are doing.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

use super::{Context, daemon};
use crate::protocol::{Request, Response, wire};

#[derive(clap::Args, Default)]
pub struct Args {
    /// One JSON object a line
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<ExitCode> {
    let mut client = daemon::connect(context).await?;
    client.send(Request::SubscribeEvents(wire::SubscribeEvents {})).await?;
    loop {
        let Response::AgentEvent(event) = client.receive().await? else { continue };
        let kind = event.kind().as_str_name();
        let wire::AgentEventMsg { agent, session, content, timestamp, .. } = event;
        let line = if args.json {
            serde_json::json!({"timestamp": timestamp, "agent": agent, "session": session, "kind": kind, "content": content})
                .to_string()
        } else {
            crate::terminal::clean(&format!(
                "{timestamp} {agent}#{session} {kind:<14} {}",
                content.replace('\n', "\\n")
            ))
        };
        writeln!(std::io::stdout(), "{line}")?;
    }
}
