//! The command line that every service plugin shares: `start`, `stop`, `run`, `logs` and `-v`.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::{Running, Service};

#[derive(Debug, clap::Subcommand)]
#[non_exhaustive]
pub enum Command {
    /// Start the service in the background, now and at every login
    Start {
        /// Restart it if it is already running
        #[arg(short, long)]
        force: bool,
    },
    /// Stop the service
    Stop,
    /// Run the service in the foreground
    Run,
    /// Show the service's log
    Logs(LogArgs),
}

#[derive(Debug, Clone, Copy, clap::Args)]
pub struct Verbosity {
    /// Log more; repeat for more still
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
}

#[derive(Debug, clap::Args)]
pub struct LogArgs {
    /// How many lines to show from the end
    #[arg(short = 'n', long, default_value_t = 50)]
    lines: usize,
    /// Keep showing lines as they are written
    #[arg(short, long, short_alias = 'F')]
    follow: bool,
}

impl Command {
    /// Whether the service is about to run, which is when a plugin asks for missing settings.
    pub fn launches(&self) -> bool {
        matches!(self, Self::Start { .. } | Self::Run)
    }

    /// Carries the command out. `serve` is the service itself: `run` calls it with the lock held
    /// and drops it when the process is asked to end.
    pub async fn execute(
        self,
        service: &Service,
        verbosity: Verbosity,
        serve: impl AsyncFnOnce(&Running) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Start { force } => {
                let flags = vec!["-v".to_owned(); verbosity.verbose.into()];
                println!("{}", service.start(&flags, force).await?);
            }
            Self::Stop => println!("{}", service.stop().await?),
            Self::Logs(args) => args.print(&service.log_path()).await?,
            Self::Run => {
                super::init_logging(verbosity.verbose);
                let shutdown = super::shutdown_signal();
                let running = service.claim()?;
                tokio::select! {
                    outcome = serve(&running) => outcome?,
                    () = shutdown => tracing::info!("stopping"),
                }
            }
        }
        Ok(())
    }
}

impl LogArgs {
    pub(crate) async fn print(&self, path: &Path) -> Result<()> {
        match super::log::print(path, self.lines, self.follow).await {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!(
                    "there is no log at {}: the service has not run in the background yet",
                    path.display()
                )
            }
            outcome => outcome.with_context(|| format!("cannot read {}", path.display())),
        }
    }
}
