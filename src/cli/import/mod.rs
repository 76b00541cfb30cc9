//! `crabtalk import`: brings over what another assistant or gateway keeps, and changes nothing there.

mod jobs;
mod litellm;
mod memories;
mod openclaw;
mod report;
mod skills;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use self::openclaw::OpenClaw;
use self::report::Report;
use super::{Context, daemon, table};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  crabtalk import openclaw --dry-run
  crabtalk import openclaw ~/backup/workspace
  crabtalk import litellm config.yaml > gateway.toml")]
pub struct Args {
    #[command(subcommand)]
    source: Source,
    /// Only say what would be brought over
    #[arg(long, global = true)]
    dry_run: bool,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Source {
    /// Memories, persona files, skills and jobs from OpenClaw
    Openclaw {
        /// Its state folder, or a workspace [default: ~/.openclaw]
        folder: Option<PathBuf>,
    },
    /// Print a LiteLLM proxy's config as CrabTalk's, and list on stderr what is left out
    Litellm {
        /// Its config.yaml
        file: PathBuf,
    },
}

pub(super) async fn run(context: &Context, args: Args) -> Result<ExitCode> {
    let (home, folder) = match args.source {
        Source::Openclaw { folder } => (&context.home, folder),
        Source::Litellm { file } => return litellm::run(context, &file, args.json),
    };
    let source = OpenClaw::find(home, &context.env, folder)?;
    let mut report = Report::new(args.dry_run);
    memories::persona(home, &source, &mut report);
    memories::memories(home, &source, &mut report).await;
    skills::import(home, &source, &mut report);
    let has_jobs = jobs::import(home, &source, &mut report);
    source.note_the_rest(&mut report);
    if args.json {
        table::print_json(&report)?
    } else {
        table::say(&report.to_string())?
    }
    if has_jobs && !args.dry_run {
        eprintln!("Stop OpenClaw's gateway, or both will run the jobs.");
        daemon::reload_if_running(context).await?;
    }
    Ok(if report.failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
