//! `crabtalk config`: opens the config screen, or checks the files.

use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::{Context, daemon};
use crate::protocol::{Request, wire};
use crate::terminal::{self, Output};
use crate::tui;

const KEYS: &str = "\
Keys:
  Tab     Providers or MCP servers      a       Make a model the active one
  Enter   Edit                          t       Test a provider and fetch its models
  n       New provider or server        d, u    Delete, undo
  m       Add a model                   Ctrl+S  Save and reload; q quits

Examples:
  crabtalk config
  $EDITOR \"$(crabtalk config path)\" && crabtalk config check && crabtalk --reload";

#[derive(clap::Args)]
#[command(after_help = KEYS)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Load the config files and report errors and warnings; nothing is started or contacted
    Check,
    /// Print the path of config.toml
    Path,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<ExitCode> {
    match args.command {
        None => screen(context).await?,
        Some(Command::Path) => {
            Output::Stdout.write(&format!("{}\n", context.home.config().display()))?
        }
        Some(Command::Check) => {
            for warning in context.config()?.warnings {
                eprintln!("warning: {}", terminal::clean(&warning));
            }
            Output::Stdout.write("The config loads.\n")?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn screen(context: &Context) -> Result<()> {
    ensure!(
        terminal::is_interactive() && Output::Stdout.is_terminal(),
        "the config screen needs a terminal; edit {} instead, then run `crabtalk --reload`",
        context.home.config().display()
    );
    context.home.prepare()?;
    let reload = async || match daemon::connect(context).await {
        Ok(mut client) => client.request(Request::Reload(wire::ReloadMsg {})).await.map(|_| true),
        Err(_) => Ok(false),
    };
    tui::run(&context.home, &context.env, reload).await
}
