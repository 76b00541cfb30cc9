//! `crabtalk acp`: the agent in an editor.

use std::process::ExitCode;

use anyhow::Result;

use super::{Context, chat, daemon};
use crate::acp::{self, Options};
use crate::chat::Microdollars;
use crate::repl;

#[derive(clap::Args)]
#[command(
    mut_arg("model", |model| model.help("The model to use")),
    after_help = "The editor starts this command, and speaks to it on standard input and output.

Example, in Zed's settings.json:
  \"agent_servers\": {\"CrabTalk\": {\"type\": \"custom\", \"command\": \"crabtalk\", \"args\": [\"acp\"]}}"
)]
pub struct Args {
    #[command(flatten)]
    partner: chat::Partner,
    /// The most that each turn may spend, with its delegates and compactions
    #[arg(long, value_name = "USD", value_parser = repl::parse_budget)]
    budget: Option<Microdollars>,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<ExitCode> {
    // A failure comes again with the first request, whose error the editor shows.
    let _ = daemon::ensure_running(context).await;
    let (agent, model) = args.partner.resolve(context);
    let (sender, env) = (chat::login(context), context.env.to_send());
    let options = Options { agent, model, sender, env, budget: args.budget };
    acp::serve(&chat::link(context), &options).await?;
    Ok(ExitCode::SUCCESS)
}
