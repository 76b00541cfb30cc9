//! The hidden command that supervises one shell command for the daemon.

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {}

pub(super) fn run(_args: Args) -> Result<ExitCode> {
    Ok(crate::tools::sandbox::supervise().into())
}
