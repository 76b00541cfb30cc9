//! `crabtalk config`: opens the config screen.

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
  $EDITOR \"$(crabtalk config --path)\" && crabtalk --reload";

#[derive(clap::Args)]
#[command(after_help = KEYS)]
pub struct Args {
    /// Print the path of config.toml instead
    #[arg(long)]
    path: bool,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<ExitCode> {
    let path = context.home.config();
    if args.path {
        Output::Stdout.write(&format!("{}\n", path.display()))?;
        return Ok(ExitCode::SUCCESS);
    }
    ensure!(
        terminal::is_interactive() && Output::Stdout.is_terminal(),
        "the config screen needs a terminal; edit {} instead, then run `crabtalk --reload`",
        path.display()
    );
    context.home.prepare()?;
    let reload = async || match daemon::connect(context).await {
        Ok(mut client) => client.request(Request::Reload(wire::ReloadMsg {})).await.map(|_| true),
        Err(_) => Ok(false),
    };
    tui::run(&context.home, &context.env, reload).await?;
    Ok(ExitCode::SUCCESS)
}
