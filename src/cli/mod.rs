//! The command line: parses it, and hands each subcommand to its own file.

mod acp;
mod agent;
mod browser;
mod chat;
mod completions;
mod config;
mod context;
mod cron;
mod ctl;
mod daemon;
mod dash;
mod doctor;
mod document;
mod embedding;
mod events;
mod hub;
mod import;
mod init;
mod launch;
mod logs;
mod mcp;
mod memory;
mod model;
mod openapi;
mod plugin;
mod ps;
mod run;
mod sandbox;
mod serve;
mod session;
mod setup;
mod skill;
mod storage;
mod table;
mod trust;
mod usage;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::context::Context;
use crate::config::Env;
use crate::paths::Home;

const EXAMPLES: &str = "\
Examples:
  crabtalk                                  Chat, setting up on the first run
  git diff | crabtalk run 'Review this'     One turn, for scripts
  crabtalk serve                            One port for every app and model
  crabtalk model pull llama3.2:3b           Fetch a local model
  crabtalk doctor                           Check the whole set-up";

/// Your always-on AI agent, LLM gateway and local model runner
#[derive(Parser)]
#[command(name = "crabtalk", version, after_help = EXAMPLES)]
struct Cli {
    /// The agent to talk to [default: crab]
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// The model to use; a Hugging Face or Ollama name is pulled if need be
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Use the daemon's TCP port, and have a daemon that is started open one
    #[arg(long)]
    tcp: bool,
    #[command(flatten)]
    control: daemon::Control,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Chat with an agent (the default)
    #[command(visible_alias = "attach")]
    Repl(chat::Args),
    /// Pick up an earlier conversation
    Resume(chat::ResumeArgs),
    /// Run one turn and print the answer
    Run(run::Args),
    /// Serve an editor over the Agent Client Protocol
    Acp(acp::Args),
    /// Run the daemon in the foreground
    Daemon(daemon::Args),
    /// Run the gateway alone
    Serve(serve::Args),
    /// Start Claude Code or Codex against the gateway
    Launch(launch::Args),
    /// Write a starter config for the gateway
    Init(init::Args),
    /// Print the gateway's API description
    Openapi(openapi::Args),
    /// Manage a running gateway
    Ctl(Box<ctl::Args>),
    /// Edit providers and MCP servers
    Config(config::Args),
    /// Open the dashboard
    Dash(dash::Args),
    /// Check the whole set-up
    Doctor(doctor::Args),
    /// Print shell completions
    Completions(completions::Args),
    /// Install a hub package
    Pull(hub::PullArgs),
    /// Remove a hub package
    Rm(hub::RmArgs),
    /// Search, list and install hub packages
    Hub(hub::Args),
    /// Manage local models, and refresh the prices of hosted ones
    Model(model::Args),
    /// List, show, create and remove agents
    Agent(agent::Args),
    /// List, show, export and remove conversations
    Session(session::Args),
    /// List, add and remove scheduled jobs
    Cron(cron::Args),
    /// Look at and edit what agents remember
    Memory(memory::Args),
    /// Bring over what OpenClaw keeps, or a LiteLLM config
    Import(import::Args),
    /// List and manage skills
    Skill(skill::Args),
    /// Add, list, remove and sign in to MCP servers
    Mcp(mcp::Args),
    /// Let this project's own hooks and MCP servers run
    Trust(trust::Args),
    /// Show tokens and dollars by key, model and day
    Usage(usage::Args),
    /// Move keys and usage to another store
    Storage(storage::Args),
    /// Follow what all agents are doing
    Events(events::Args),
    /// Show a service's log
    Logs(logs::Args),
    /// List services and delegated tasks
    #[command(visible_alias = "ls")]
    Ps(ps::Args),
    /// Start or stop any plugin as a service
    Service(ps::ServiceArgs),
    #[command(name = "__sandbox", hide = true)]
    Sandbox(sandbox::Args),
    #[command(name = "__document", hide = true)]
    Document(document::Args),
    #[command(external_subcommand)]
    Plugin(Vec<OsString>),
}

/// Runs the program with this process's arguments and environment.
pub fn main() -> ExitCode {
    start().unwrap_or_else(|error| {
        let closed_pipe = |error: &std::io::Error| error.kind() == std::io::ErrorKind::BrokenPipe;
        if !error.downcast_ref().is_some_and(closed_pipe) {
            // A service's standard error is its log, which may be on a full disk.
            let message = crate::terminal::clean(&format!("{error:#}"));
            let _ = writeln!(std::io::stderr(), "error: {message}");
        }
        ExitCode::FAILURE
    })
}

fn start() -> Result<ExitCode> {
    let env = Env::current();
    let Cli { agent, model, tcp, control, command } = parse();
    let command = match command {
        // It changes namespaces, which only a process with one thread may do.
        Some(Command::Sandbox(args)) => return sandbox::run(args),
        Some(Command::Document(args)) => return document::run(args),
        Some(Command::Plugin(words)) => return plugin::run(words, &Cli::command()),
        other => other,
    };
    crate::footprint::tune();
    let context = Context { home: Home::from_env()?, env, agent, model, tcp };
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome = runtime.block_on(dispatch(&context, control, command));
    // A thread that waits on the terminal would hold up an orderly shutdown for ever.
    runtime.shutdown_background();
    outcome
}

fn parse() -> Cli {
    let mut command = Cli::command();
    if std::env::args_os()
        .nth(1)
        .is_some_and(|word| ["-h", "--help", "help"].iter().any(|help| word == *help))
    {
        command = command.after_help(format!("{}{EXAMPLES}", plugin::help()));
    }
    Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}

async fn dispatch(
    context: &Context,
    control: daemon::Control,
    command: Option<Command>,
) -> Result<ExitCode> {
    let Some(command) = command else {
        return match control.action() {
            None if control.events => events::run(context, events::Args::default()).await,
            Some(action) => daemon::control(context, action).await,
            None => chat::run(context, chat::Args::default()).await,
        };
    };
    anyhow::ensure!(
        control.action().is_none() && !control.events,
        "a service flag such as --start takes no subcommand"
    );
    match command {
        Command::Repl(args) => chat::run(context, args).await,
        Command::Resume(args) => chat::resume(context, args).await,
        Command::Run(args) => run::run(context, args).await,
        Command::Acp(args) => acp::run(context, args).await,
        Command::Daemon(args) => daemon::run(context, args).await,
        Command::Serve(args) => serve::run(context, args).await,
        Command::Launch(args) => launch::run(context, args).await,
        Command::Init(args) => init::run(context, args).await,
        Command::Openapi(args) => openapi::run(context, args).await,
        Command::Ctl(args) => ctl::run(context, *args).await,
        Command::Config(args) => config::run(context, args).await,
        Command::Dash(args) => dash::run(context, args).await,
        Command::Doctor(args) => doctor::run(context, args).await,
        Command::Completions(args) => completions::run(context, args, &Cli::command()),
        Command::Pull(args) => hub::pull(context, args).await,
        Command::Rm(args) => hub::rm(context, args).await,
        Command::Hub(args) => hub::run(context, args).await,
        Command::Model(args) => model::run(context, args).await,
        Command::Agent(args) => agent::run(context, args).await,
        Command::Session(args) => session::run(context, args).await,
        Command::Cron(args) => cron::run(context, args).await,
        Command::Memory(args) => memory::run(context, args).await,
        Command::Import(args) => import::run(context, args).await,
        Command::Skill(args) => skill::run(context, args).await,
        Command::Mcp(args) => mcp::run(context, args).await,
        Command::Trust(args) => trust::run(context, args).await,
        Command::Usage(args) => usage::run(context, args).await,
        Command::Storage(args) => storage::run(context, args).await,
        Command::Events(args) => events::run(context, args).await,
        Command::Logs(args) => logs::run(context, args).await,
        Command::Ps(args) => ps::run(context, args).await,
        Command::Service(args) => ps::service(context, args).await,
        Command::Sandbox(_) | Command::Document(_) | Command::Plugin(_) => {
            unreachable!("run before the runtime starts")
        }
    }
}
