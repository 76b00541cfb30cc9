//! `crabtalk hub`.

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Args, Default)]
pub struct Args {}

pub(super) async fn run(_context: &super::Context, _args: Args) -> Result<ExitCode> {
    anyhow::bail!("not in this build")
}

#[derive(clap::Args, Default)]
pub struct PullArgs {}

pub(super) async fn pull(_context: &super::Context, _args: PullArgs) -> Result<ExitCode> {
    anyhow::bail!("not in this build")
}

#[derive(clap::Args, Default)]
pub struct RmArgs {}

pub(super) async fn rm(_context: &super::Context, _args: RmArgs) -> Result<ExitCode> {
    anyhow::bail!("not in this build")
}
