//! The pid and port files in `run/`: the guard that holds them, and what they tell everyone else.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use anyhow::{Context, Result, bail};
use serde::Serialize;

use crate::paths::{self, Home};

/// Proof that this process is the service. Dropping it withdraws the port and releases the lock.
#[derive(Debug)]
#[must_use = "the service counts as running only while this is alive"]
pub struct Running {
    _lock: File,
    pid_file: PathBuf,
    port_file: PathBuf,
}

#[derive(Debug, Serialize)]
pub struct Status {
    pub name: String,
    pub state: State,
    pub pid: Option<u32>,
    pub port: Option<u16>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    /// It died without cleaning up.
    Stale,
}

impl Running {
    pub(super) fn claim(home: &Home, name: &str) -> Result<Self> {
        let (pid_file, port_file) = (self::pid_file(home, name), home.port_file(name));
        let Some(lock) =
            lock(home, name).with_context(|| format!("cannot lock {}", pid_file.display()))?
        else {
            let pid = read::<u32>(&pid_file).map(|pid| format!(" (pid {pid})")).unwrap_or_default();
            let stop =
                if name == super::DAEMON { "--stop".to_owned() } else { format!("{name} stop") };
            bail!("{name} is already running{pid}; stop it first with `crabtalk {stop}`");
        };
        // Written in place: replacing the file would leave the lock on one that nobody else opens.
        fs::write(&pid_file, format!("{}\n", std::process::id()))
            .with_context(|| format!("cannot write {}", pid_file.display()))?;
        let _ = fs::remove_file(&port_file);
        Ok(Self { _lock: lock, pid_file, port_file })
    }

    /// Announces the loopback port that the service listens on. The daemon takes a plugin's port
    /// for an MCP server at `/mcp`.
    pub fn publish_port(&self, port: u16) -> Result<()> {
        Ok(paths::write_atomic(&self.port_file, port.to_string())?)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.port_file);
        // Emptied, not removed, for the same reason that it is never replaced.
        let _ = fs::write(&self.pid_file, "");
    }
}

/// Every service that is running or has left files behind, by name.
pub fn statuses(home: &Home) -> Vec<Status> {
    let files = fs::read_dir(home.run()).into_iter().flatten().flatten();
    let names: BTreeSet<String> = files
        .filter_map(|file| {
            let file = file.file_name().into_string().ok()?;
            let name = file.strip_suffix(".pid").or(file.strip_suffix(".port"))?;
            super::is_valid_name(name).then(|| name.to_owned())
        })
        .collect();
    names.into_iter().filter_map(|name| status(home, name)).collect()
}

fn status(home: &Home, name: String) -> Option<Status> {
    let (pid, port) = (read(&pid_file(home, &name)), read(&home.port_file(&name)));
    let running = match (pid, port) {
        (Some(_), _) => is_held(home, &name),
        // A third party's plugin may keep a port file and nothing else.
        (None, Some(port)) => answers(port),
        (None, None) => return None,
    };
    let state = if running { State::Running } else { State::Stale };
    Some(Status { name, state, pid: pid.filter(|_| running), port })
}

pub(super) fn is_held(home: &Home, name: &str) -> bool {
    // A shared lock, so that two onlookers do not take each other for the service.
    File::open(lock_file(home, name))
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// The pid of the live service. A dead one's number may be anybody's by now, so it is never given.
pub(super) fn holder(home: &Home, name: &str) -> Option<u32> {
    is_held(home, name).then(|| read(&pid_file(home, name)))?
}

pub(super) fn clear_stale(home: &Home, name: &str) {
    if status(home, name.to_owned()).is_some_and(|status| status.state == State::Stale) {
        drop(Running::claim(home, name));
    }
}

fn lock(home: &Home, name: &str) -> io::Result<Option<File>> {
    paths::create_private_dir(&home.run())?;
    let file = paths::private_options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(lock_file(home, name))?;
    // An onlooker holds the lock for an instant, which must not pass for a running service.
    for _ in 0..20 {
        match file.try_lock() {
            Ok(()) => return Ok(Some(file)),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if is_held(home, name) => break,
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(25)),
        }
    }
    Ok(None)
}

fn pid_file(home: &Home, name: &str) -> PathBuf {
    home.run().join(format!("{name}.pid"))
}

/// Windows lets nobody read a locked file, so there the lock lies beside the pid.
fn lock_file(home: &Home, name: &str) -> PathBuf {
    pid_file(home, name).with_extension(if cfg!(windows) { "lock" } else { "pid" })
}

fn read<T: FromStr>(path: &Path) -> Option<T> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

fn answers(port: u16) -> bool {
    TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), Duration::from_secs(1)).is_ok()
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Running => "running",
            Self::Stale => "stale",
        })
    }
}
