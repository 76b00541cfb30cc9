//! `crabtalk search`: web search and fetch as an MCP service that the daemon finds by its port file.

mod server;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use crabtalk::paths::Home;
use crabtalk::service::{Command, Running, Service, Verbosity};
use crabtalk::web::Web;
use tokio::net::TcpListener;

/// Web search and page fetching as an MCP service
#[derive(Parser)]
#[command(name = "crabtalk-search", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    verbosity: Verbosity,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Cli::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(Cli { command, verbosity }: Cli) -> Result<()> {
    let home = Home::from_env()?;
    if command.launches() {
        // A mistake in the settings is shown here, not left in the log of a service that died.
        Web::for_service(&home)?;
    }
    let serve = async |running: &Running| {
        let web = Web::for_service(&home)?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        running.publish_port(address.port())?;
        tracing::info!("serving MCP at http://{address}/mcp");
        server::serve(listener, web).await
    };
    command.execute(&Service::this_program(&home, "search")?, verbosity, serve).await
}
