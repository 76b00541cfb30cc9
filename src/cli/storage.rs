//! `crabtalk storage`: moves the ledger from one store to another.

use std::process::ExitCode;

use anyhow::{Result, bail};

use super::Context;
use crate::config::Config;
use crate::config::ledger::Location;
use crate::router::ledger;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Copy keys, teams, providers, usage, spend and the audit log into an empty store
    #[command(after_help = "\
A store is a postgres:// or redis:// URL, a SQLite file, or a .toml config, which stands for its [storage].
Stop the gateways first.

Examples:
  crabtalk storage copy --to \"$DATABASE_URL\"
  crabtalk storage copy --from old.toml --to new.toml")]
    Copy {
        /// The store to read [default: that of the home folder's config]
        #[arg(long, value_name = "STORE")]
        from: Option<String>,
        /// The store to fill
        #[arg(long, value_name = "STORE")]
        to: String,
    },
}

pub(super) async fn run(context: &Context, args: Args) -> Result<ExitCode> {
    let Action::Copy { from, to } = args.action;
    let from = match from {
        Some(store) => location(context, &store)?,
        None => Location::of(&context.config()?, &context.home),
    };
    let summary = ledger::copy(&from, &location(context, &to)?).await?;
    println!("Copied {summary}.");
    Ok(ExitCode::SUCCESS)
}

fn location(context: &Context, store: &str) -> Result<Location> {
    Ok(match Location::of_url(store) {
        Some(location) => location,
        None if store.ends_with(".toml") => {
            let file = std::path::absolute(store)?;
            let config = match file == context.home.config() {
                true => context.config()?,
                false => Config::load_file(&file, &context.env)?,
            };
            Location::of(&config, &context.home)
        }
        // An unset variable, or libpq's `host=… password=…`, which must not become a file's name.
        None if store.is_empty() || store.contains("host=") || store.contains("dbname=") => {
            bail!("name a store by a postgres:// or redis:// URL, a SQLite file or a .toml config")
        }
        None => Location::Sqlite(store.into()),
    })
}
