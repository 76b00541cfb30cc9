//! Bare `crabtalk`, `repl`, `attach` and `resume`: set up, start the daemon, and chat.

use std::process::ExitCode;

use anyhow::{Context as _, Result};
use futures_util::future::LocalBoxFuture;

use super::{Context, daemon, setup};
use crate::config::DEFAULT_AGENT;
use crate::protocol::client::Client;
use crate::protocol::link::{Launcher, Link};
use crate::repl::{self, Chat, Opening};

const EXAMPLES: &str = "\
Examples:
  crabtalk                            Go on with this project's latest conversation
  crabtalk repl --new                 Start a new one
  crabtalk --agent researcher         Talk to another agent
  crabtalk --model llama3.2:3b        Use another model, pulling it if need be

Type /help in the REPL for its commands and keys.";

const RESUME_EXAMPLES: &str = "\
Examples:
  crabtalk resume                     Browse and search earlier conversations
  crabtalk resume 12                  Open one by its number in `crabtalk session list`
  crabtalk resume crab_me_3.jsonl     Open one by its file";

/// The flags of every command that talks to an agent.
#[derive(Default, clap::Args)]
pub struct Partner {
    /// The agent to talk to [default: crab]
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// The model to use; a Hugging Face or Ollama name is pulled if need be
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
}

#[derive(Default, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    partner: Partner,
    /// Start a new conversation instead of going on with the latest
    #[arg(long)]
    new: bool,
}

#[derive(clap::Args)]
#[command(after_help = RESUME_EXAMPLES)]
pub struct ResumeArgs {
    /// A conversation's file or number; without one, browse
    #[arg(value_name = "FILE")]
    conversation: Option<String>,
    #[command(flatten)]
    partner: Partner,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<ExitCode> {
    let (link, chat) = prepare(context, args.partner).await?;
    repl::run(&link, chat, if args.new { Opening::New } else { Opening::Latest }).await
}

pub(super) async fn resume(context: &Context, args: ResumeArgs) -> Result<ExitCode> {
    let (link, chat) = prepare(context, args.partner).await?;
    repl::run(&link, chat, Opening::Resume(args.conversation.unwrap_or_default())).await
}

/// Makes sure that there is a model to talk to and a daemon to serve it.
pub(super) async fn prepare(context: &Context, partner: Partner) -> Result<(Link<'_>, Chat)> {
    let (agent, model) = partner.resolve(context);
    let model = setup::ensure_model(context, &agent, model.as_deref()).await?;
    daemon::ensure_running(context).await?;
    let cwd = std::env::current_dir().context("cannot read the current folder")?;
    let sender = login(context);
    Ok((link(context), Chat { agent, model, sender, cwd, budget: None, plan: None }))
}

pub(super) fn link(context: &Context) -> Link<'_> {
    Link { home: &context.home, tcp: context.tcp, launcher: context }
}

/// The sender of this user's conversations.
pub(super) fn login(context: &Context) -> String {
    context.env.get("USER").or(context.env.get("USERNAME")).unwrap_or("user").to_owned()
}

impl Partner {
    /// The agent, and the model if one was named.
    pub(super) fn resolve(self, context: &Context) -> (String, Option<String>) {
        let agent = self.agent.or(context.agent.clone());
        (agent.unwrap_or_else(|| DEFAULT_AGENT.to_owned()), self.model.or(context.model.clone()))
    }
}

impl Launcher for Context {
    fn launch(&self) -> LocalBoxFuture<'_, Result<Client>> {
        Box::pin(daemon::ensure_running(self))
    }
}
