//! `crabtalk dash`.

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Args, Default)]
pub struct Args {}

pub(super) async fn run(_context: &super::Context, _args: Args) -> Result<ExitCode> {
    anyhow::bail!("not in this build")
}
