//! `crabtalk daemon`, and the flags that start and stop it.

use std::process::ExitCode;

use anyhow::Result;

use super::Context;
use crate::protocol::client::Client;

#[derive(clap::Args)]
pub struct Args {}

#[derive(clap::Args)]
pub struct Control {}

impl Control {
    pub fn action(&self) -> Option<()> {
        None
    }
}

pub(super) async fn control(_context: &Context, _action: ()) -> Result<ExitCode> {
    anyhow::bail!("not in this build")
}

pub(super) async fn run(_context: &Context, _args: Args) -> Result<ExitCode> {
    anyhow::bail!("not in this build")
}

/// Connects to the daemon, starting it if need be.
pub(super) async fn ensure_running(context: &Context) -> Result<Client> {
    connect(context).await
}

/// Connects to a daemon that is already running.
pub(super) async fn connect(context: &Context) -> Result<Client> {
    if context.tcp {
        Client::connect_tcp(&context.home).await
    } else {
        Client::connect(&context.home).await
    }
}

/// Has a running daemon read its config again. With none running there is nothing to do.
pub(super) async fn reload_if_running(context: &Context) -> Result<()> {
    if let Ok(mut client) = connect(context).await {
        client.request(crate::protocol::Request::Reload(Default::default())).await?;
    }
    Ok(())
}
