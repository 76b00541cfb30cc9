//! `crabtalk openapi`: prints the gateway's API description.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

use crate::gateway::docs;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  crabtalk openapi --format html > api.html")]
pub struct Args {
    #[arg(long, value_enum, default_value_t = Format::Json)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// The OpenAPI 3.1 document
    Json,
    /// The interactive page, in one file
    Html,
}

pub(super) async fn run(_context: &super::Context, args: Args) -> Result<ExitCode> {
    let text = match args.format {
        Format::Json => docs::json(),
        Format::Html => docs::html(),
    };
    writeln!(std::io::stdout(), "{}", text.trim_end())?;
    Ok(ExitCode::SUCCESS)
}
