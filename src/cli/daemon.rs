//! `crabtalk daemon`, the flags that start and stop it, and the way to it for other commands.

use std::process::ExitCode;

use anyhow::Result;

use super::Context;
use super::ctl::client::AdminClient;
use crate::daemon::{self, Options};
use crate::gateway::{locate, owner_key};
use crate::protocol::client::Client;
use crate::protocol::{Request, wire};
use crate::service::{self, Service};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  crabtalk daemon --serve -v")]
pub struct Args {
    /// The same as leaving it out; service units say it
    #[arg(value_parser = ["run"])]
    run: Option<String>,
    /// Also listen on loopback TCP, behind the token in run/crabtalk.token
    #[arg(long)]
    tcp: bool,
    /// Also run the gateway, as `listen` in the config does
    #[arg(long)]
    serve: bool,
    /// Log more; repeat for more still
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
}

#[derive(clap::Args)]
#[group(multiple = false)]
#[command(next_help_heading = "Daemon")]
pub struct Control {
    /// Start the daemon in the background
    #[arg(long)]
    start: bool,
    /// Stop the daemon
    #[arg(long)]
    stop: bool,
    /// Stop the daemon and start it again
    #[arg(long)]
    restart: bool,
    /// Have the daemon and this home's gateway read the config again
    #[arg(long)]
    reload: bool,
    /// Run the daemon here, logging to the terminal
    #[arg(long)]
    foreground: bool,
    #[arg(long, hide = true)]
    pub events: bool,
}

#[derive(Clone, Copy)]
pub enum Action {
    Start,
    Stop,
    Restart,
    Reload,
    Foreground,
}

impl Control {
    pub fn action(&self) -> Option<Action> {
        let flags = [
            (self.start, Action::Start),
            (self.stop, Action::Stop),
            (self.restart, Action::Restart),
            (self.reload, Action::Reload),
            (self.foreground, Action::Foreground),
        ];
        flags.into_iter().find_map(|(given, action)| given.then_some(action))
    }
}

pub(super) async fn run(context: &Context, args: Args) -> Result<ExitCode> {
    service::init_logging(args.verbose);
    crate::gateway::raise_descriptor_limit();
    let options = Options { tcp: args.tcp || context.tcp, serve: args.serve };
    daemon::run(context.home.clone(), context.env.clone(), options).await?;
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn control(context: &Context, action: Action) -> Result<ExitCode> {
    match action {
        Action::Start | Action::Restart => {
            println!("{}", start(context, matches!(action, Action::Restart)).await?);
            print_warnings(&mut connect(context).await?).await?;
        }
        Action::Stop => println!("{}", Service::daemon(&context.home)?.stop().await?),
        Action::Reload => reload(context).await?,
        Action::Foreground => {
            return run(context, Args { run: None, tcp: false, serve: false, verbose: 1 }).await;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn reload(context: &Context) -> Result<()> {
    let (mut daemon, mut gateway) = (connect(context).await, locate::running(&context.home).await);
    if let Ok(client) = &mut daemon {
        client.request(Request::Reload(wire::ReloadMsg {})).await?;
        let own = crate::expect!(client, Request::GetStats(wire::GetStats {}) => Stats)?.gateway;
        gateway = gateway.filter(|_| own.is_empty());
    }
    let gateway = gateway.zip(owner_key::read(&context.home));
    if let Some((url, key)) = &gateway {
        AdminClient::new(url, key.clone())?.send("POST", &["dash", "api", "reload"], None).await?;
    }
    match daemon {
        Ok(mut client) => print_warnings(&mut client).await?,
        Err(error) if gateway.is_none() => return Err(error),
        Err(_) => {}
    }
    println!("config reloaded");
    Ok(())
}

async fn start(context: &Context, restart: bool) -> Result<service::Started> {
    context.home.prepare()?;
    // Found here, a bad config is a plain error, and costs no running daemon its life.
    context.config()?;
    let keeps_tcp = restart && context.home.port_file(service::DAEMON).exists();
    let flags: Vec<String> =
        (context.tcp || keeps_tcp).then(|| "--tcp".into()).into_iter().collect();
    let service = Service::daemon(&context.home)?;
    let started = service.start(&flags, restart).await?;
    // The socket answers only once the TCP port, if any, is published too.
    let answers =
        async || Client::connect(&context.home).await?.request(Request::Ping(wire::Ping {})).await;
    service.wait_until(async || answers().await.is_ok()).await?;
    Ok(started)
}

async fn print_warnings(client: &mut Client) -> Result<()> {
    for warning in crate::expect!(client, Request::GetStats(wire::GetStats {}) => Stats)?.warnings {
        eprintln!("warning: {}", crate::terminal::clean(&warning));
    }
    Ok(())
}

/// Connects to the daemon, starting it if need be.
pub(super) async fn ensure_running(context: &Context) -> Result<Client> {
    if Client::connect(&context.home).await.is_err() {
        start(context, false).await?;
    }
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
    if let Ok(mut client) = Client::connect(&context.home).await {
        client.request(Request::Reload(wire::ReloadMsg {})).await?;
    }
    Ok(())
}
