//! `crabtalk launch`: runs another coding agent against the gateway.

mod child;
mod lease;
mod program;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use self::lease::Lease;
use self::program::{Connection, Program};
use super::Context;
use super::ctl::client::AdminClient;
use crate::chat::Microdollars;
use crate::config::{Config, LiveConfig};
use crate::gateway::{Gateway, locate, token};
use crate::router::Router;
use crate::{repl, service, terminal};

const EXAMPLES: &str = "\
Examples:
  crabtalk launch claude --model qwen3:8b
  crabtalk launch codex --model claude-sonnet-5-5 --budget 2
  crabtalk launch claude -- -p 'Explain this project'

None of the program's files is changed. If no gateway serves this home folder, this command runs one.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    program: Program,
    /// Any model of the gateway's [default: the active one]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// The most that this run may spend
    #[arg(long, value_name = "USD", value_parser = repl::parse_budget)]
    budget: Option<Microdollars>,
    /// For the program
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

/// A gateway in this process.
struct OwnGateway {
    router: Arc<Router>,
    stop: CancellationToken,
    serving: JoinHandle<()>,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<ExitCode> {
    let config = context.config()?;
    let model = args.model.as_deref().or(context.model.as_deref()).or(config.active_model());
    let model = model.context("no model is set up: pass --model, or run `crabtalk`")?.to_owned();
    let (path, token) = (args.program.find()?, token::ensure(&config, &context.home)?);
    let (url, own) = match locate::running(&context.home).await {
        Some(url) => (url, None),
        None => OwnGateway::start(context, config).await.map(|(url, own)| (url, Some(own)))?,
    };
    let launched = async {
        let admin = AdminClient::new(&url, token)?;
        let mut lease = Lease::take(admin, args.program.name(), &model, args.budget).await?;
        let (key, context_window) = (lease.key.clone(), lease.context_window);
        let connection = Connection { url: &url, key: &key, model: &model, context_window };
        let (mut command, _settings) =
            args.program.command(&path, args.arguments, &connection, &context.env)?;
        let ended = tokio::select! {
            ended = child::run(&mut command) => ended,
            never = lease.keep() => match never {},
        };
        let of = args.budget.map(|budget| format!(" of {budget}")).unwrap_or_default();
        eprintln!("Spent {}{of} with {}", lease.end().await, terminal::clean(&model));
        ended.with_context(|| format!("cannot run {}", path.display()))
    };
    let ended = launched.await;
    if let Some(own) = own {
        own.stop().await;
    }
    ended
}

impl OwnGateway {
    /// It logs nothing, as the terminal is the program's.
    async fn start(context: &Context, config: Config) -> Result<(String, Self)> {
        let (home, stop) = (&context.home, CancellationToken::new());
        let config = LiveConfig::new(home.clone(), config);
        let router = Router::open(home, config.clone(), crate::http::Client::new()).await?;
        let gateway =
            Gateway::bind(router.clone(), config, home.clone(), Some("127.0.0.1:0")).await?;
        let url = format!("http://{}", gateway.local_addr());
        Ok((url, Self { router, serving: tokio::spawn(gateway.serve(stop.clone())), stop }))
    }

    /// A later `launch` has found this gateway, and is served to its end.
    async fn stop(self) {
        let ledger = self.router.ledger();
        if ledger.has_leases() {
            eprintln!(
                "Another `crabtalk launch` uses this gateway; waiting for it. Ctrl+C stops it."
            );
            let others_have_left = async {
                while ledger.has_leases() {
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
            };
            tokio::select! {
                () = others_have_left => {}
                () = service::shutdown_signal() => {}
            }
        }
        self.stop.cancel();
        let _ = self.serving.await;
        self.router.shutdown().await;
    }
}
