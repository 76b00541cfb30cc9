//! The operating system's own way of keeping a program running and starting it at login.

mod launchd;
mod systemd;
mod windows;

use std::path::{Path, PathBuf};
use std::{env, fmt, fs, io};

use anyhow::{Context, Result, ensure};

use super::environment::Variables;
use crate::paths::Home;
use crate::spawn;

/// A program to keep running.
#[derive(Debug)]
pub struct Job {
    pub name: String,
    pub program: PathBuf,
    pub args: Vec<String>,
    pub home: Home,
    pub log: PathBuf,
}

#[derive(Debug)]
pub enum Supervisor {
    Systemd { units: PathBuf },
    Launchd { agents: PathBuf, domain: String },
    TaskScheduler,
}

impl Supervisor {
    /// The one that runs here. Its names are one per user, so only the default home gets it:
    /// another would take over that one's services.
    pub async fn detect(home: &Home) -> Option<Self> {
        if !home.is_default() || env::var_os("CRABTALK_HOME").is_some_and(|path| !path.is_empty()) {
            return None;
        }
        let user = home.user();
        if cfg!(windows) {
            Some(Self::TaskScheduler)
        } else if cfg!(target_os = "macos") {
            let domain = launchd::domain().await?;
            Some(Self::Launchd { agents: user.join("Library/LaunchAgents"), domain })
        } else {
            let config =
                env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
            let units = config.unwrap_or(user.join(".config")).join("systemd/user");
            systemd::is_running().await.then_some(Self::Systemd { units })
        }
    }

    /// Registers `job`, replacing what was registered under its name, and starts it.
    pub async fn install(&self, job: &Job, variables: &Variables) -> Result<()> {
        self.uninstall(job).await?;
        match self {
            Self::Systemd { units } => systemd::install(units, job, variables).await,
            Self::Launchd { agents, domain } => {
                launchd::install(agents, domain, job, variables).await
            }
            Self::TaskScheduler => windows::install(job, variables).await,
        }
    }

    /// Stops and forgets `job`, also under the label that early releases gave to chat plugins.
    pub async fn uninstall(&self, job: &Job) -> Result<()> {
        for label in [job.label(), format!("ai.crabtalk.gateway-{}", job.name)] {
            match self {
                Self::Systemd { units } => systemd::uninstall(units, &label).await?,
                Self::Launchd { agents, domain } => {
                    launchd::uninstall(agents, domain, &label).await?
                }
                Self::TaskScheduler => windows::uninstall(&label).await?,
            }
        }
        ["env", "cmd"].into_iter().try_for_each(|kind| remove(&job.private_file(kind)))
    }

    /// Whether an installed `job` is known to have exited.
    pub async fn has_failed(&self, job: &Job) -> bool {
        match self {
            Self::Systemd { .. } => systemd::has_failed(&job.label()).await,
            Self::Launchd { .. } | Self::TaskScheduler => false,
        }
    }
}

impl Job {
    fn label(&self) -> String {
        format!("ai.crabtalk.{}", self.name)
    }

    /// A file inside the home folder, where secrets may go.
    fn private_file(&self, extension: &str) -> PathBuf {
        self.home.run().join(format!("{}.{extension}", self.name))
    }
}

impl fmt::Display for Supervisor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Systemd { .. } => "systemd",
            Self::Launchd { .. } => "launchd",
            Self::TaskScheduler => "Task Scheduler",
        })
    }
}

/// Runs a supervisor's control program and returns what it printed.
async fn control(program: &str, args: &[&str]) -> Result<String> {
    let mut command = tokio::process::Command::new(program);
    let output = command.args(args).stdin(spawn::no_input()).output().await;
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{program} {}` failed: {}", args.join(" "), complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome.with_context(|| format!("cannot remove {}", path.display())),
    }
}

fn xml_escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
fn awkward_job() -> (Job, Variables) {
    let job = Job {
        name: "search".into(),
        program: "/opt/R&D 100%/crabtalk-search".into(),
        args: vec!["run".into(), "-v".into()],
        home: Home::new("/home/ann/.crabtalk", "/home/ann"),
        log: "/home/ann/.crabtalk/logs/search.log".into(),
    };
    (job, Variables::from([("KEY".into(), r#"a<b "$c" 5%"#.into())]))
}
