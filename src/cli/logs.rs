//! `crabtalk logs`: the end of a service's log.

use std::process::ExitCode;

use anyhow::Result;

use super::Context;
use crate::service::{self, LogArgs};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  crabtalk logs --follow
  crabtalk logs telegram -n 200")]
pub struct Args {
    /// The service, such as `telegram`
    #[arg(default_value = "daemon")]
    service: String,
    #[command(flatten)]
    tail: LogArgs,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<ExitCode> {
    args.tail.print(&service::log_path(&context.home, &args.service)?).await?;
    Ok(ExitCode::SUCCESS)
}
