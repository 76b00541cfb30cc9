//! A server that we start: its pipes, its log, and the promise that none of it outlives us.

use std::collections::VecDeque;
use std::future::ready;
use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes};
use futures_util::{Stream, TryStreamExt};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, Command};
use tokio::time::timeout;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};
use tokio_util::io::StreamReader;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Spec;
use crate::paths::Home;
use crate::search::excerpt;

/// Well over rmcp's 16 MiB, which fails the one call; a line this long ends the connection.
const LINE_BYTES: usize = 64 << 20;
const LOG_LINE_BYTES: usize = 1_000;
/// How many of the last lines on standard error explain a failure.
const STDERR_TAIL_LINES: usize = 40;
/// How long a server gets to leave by itself once its input is closed.
const EXIT_GRACE: Duration = Duration::from_millis(300);
const TERMINATE_GRACE: Duration = Duration::from_secs(2);

pub struct Process {
    child: Child,
    group: ProcessGroup,
    stderr_tail: Arc<Mutex<VecDeque<String>>>,
    /// Standard error is closed. Descendants inherit it, so they are gone too.
    stderr_closed: CancellationToken,
}

impl Process {
    /// The process, its JSON-RPC output and its input.
    pub fn spawn(
        home: &Home,
        spec: &Spec,
    ) -> Result<(Self, impl AsyncRead + Unpin + use<>, ChildStdin)> {
        let (name, cwd) = (&spec.settings.command, &spec.cwd);
        ensure!(cwd.is_dir(), "its working folder {} does not exist", cwd.display());
        let search_path = spec.env.iter().find(|(key, _)| key.eq_ignore_ascii_case("PATH"));
        let program =
            which::which_in(home.expand_tilde(name), search_path.map(|(_, path)| path), cwd)
                .ok()
                .with_context(|| {
                format!("cannot find the program `{name}`; install it or give its full path")
            })?;

        let mut command = Command::new(program);
        command.args(&spec.settings.args).env_clear().envs(&spec.env).current_dir(cwd);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let (group, mut child) =
            ProcessGroup::spawn(&mut command).with_context(|| format!("cannot run `{name}`"))?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((input, output), errors) = pipes.context("its pipes are missing")?;

        let process = Self {
            child,
            group,
            stderr_tail: Arc::default(),
            stderr_closed: CancellationToken::new(),
        };
        let server = (!spec.is_lent).then(|| spec.name().to_owned());
        tokio::spawn(log(
            server.clone(),
            errors,
            process.stderr_tail.clone(),
            process.stderr_closed.clone().drop_guard(),
        ));
        Ok((process, StreamReader::new(messages(server, output)), input))
    }

    pub async fn exited(&mut self) {
        let _ = self.child.wait().await;
    }

    /// `what` went wrong, unless the exit status says it better, and what the server last logged.
    pub async fn explain(&mut self, what: String) -> String {
        let _ = timeout(EXIT_GRACE, async {
            tokio::join!(self.child.wait(), self.stderr_closed.cancelled())
        })
        .await;
        let what = match self.child.try_wait() {
            Ok(Some(status)) if !status.success() => format!("it ended with {status}"),
            _ => what,
        };
        let lines = self.stderr_tail.lock();
        let is_error =
            |line: &&String| line.to_lowercase().contains("error") && !line.starts_with("at ");
        let most_useful = lines.iter().rfind(is_error).or(lines.back());
        most_useful.map_or(what.clone(), |line| format!("{what}; it wrote: {}", excerpt(line, 300)))
    }

    /// Sends SIGTERM, then SIGKILL. Its input must be closed first.
    pub async fn end(mut self) {
        let _ = timeout(EXIT_GRACE, self.child.wait()).await;
        self.group.terminate();
        let _ = timeout(TERMINATE_GRACE, async {
            tokio::join!(self.child.wait(), self.stderr_closed.cancelled())
        })
        .await;
        self.group.kill().await;
        let _ = self.child.kill().await;
    }
}

/// The lines of `output` that are JSON-RPC. Many servers also print their log there.
fn messages(
    logged_as: Option<String>,
    output: impl AsyncRead + Unpin,
) -> impl Stream<Item = io::Result<impl Buf>> + Unpin {
    #[derive(Deserialize)]
    struct Envelope {
        #[serde(rename = "jsonrpc")]
        _version: IgnoredAny,
    }

    let lines = FramedRead::new(
        output,
        AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), LINE_BYTES),
    );
    let is_message = move |line: &Bytes| {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
        let is_message = line.starts_with(b"{") && serde_json::from_slice::<Envelope>(line).is_ok();
        if !is_message
            && !line.is_empty()
            && let Some(server) = &logged_as
        {
            tracing::warn!(
                "MCP server {server:?} wrote a line that is not JSON-RPC: {:?}",
                printable(line)
            );
        }
        ready(is_message)
    };
    lines.map_err(io::Error::other).try_filter(is_message).map_ok(|line| line.chain(&b"\n"[..]))
}

async fn log(
    logged_as: Option<String>,
    errors: ChildStderr,
    stderr_tail: Arc<Mutex<VecDeque<String>>>,
    _open: DropGuard,
) {
    let mut errors = BufReader::new(errors);
    let mut bytes = Vec::new();
    while let Ok(1..) =
        (&mut errors).take(LOG_LINE_BYTES as u64).read_until(b'\n', &mut bytes).await
    {
        let line = printable(&std::mem::take(&mut bytes));
        if !line.is_empty() {
            if let Some(server) = &logged_as {
                tracing::info!("MCP server {server:?}: {line:?}");
            }
            let mut lines = stderr_tail.lock();
            if lines.len() == STDERR_TAIL_LINES {
                lines.pop_front();
            }
            lines.push_back(line);
        }
    }
}

fn printable(line: &[u8]) -> String {
    let start = line.get(..LOG_LINE_BYTES).unwrap_or(line);
    crate::terminal::clean(String::from_utf8_lossy(start).trim())
}

/// A server and its descendants, as one process group.
///
/// The group's leader is a shell that waits on a pipe from us. However we die, `kill -9` included,
/// the pipe closes and the shell ends the group. While it is unreaped, the group's id cannot be
/// given to anyone else.
#[cfg(unix)]
struct ProcessGroup {
    watchdog: Child,
    id: rustix::process::Pid,
}

#[cfg(unix)]
impl ProcessGroup {
    const WATCHDOG: &str = "trap '' TERM HUP; read -r _; kill -s TERM 0; sleep 2; kill -s KILL 0";

    fn spawn(command: &mut Command) -> io::Result<(Self, Child)> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", Self::WATCHDOG, "crabtalk-mcp-watchdog"]).env_clear().current_dir("/");
        shell.env("PATH", "/usr/bin:/bin").process_group(0);
        let watchdog = shell
            .stdin(Stdio::piped())
            .stdout(crate::spawn::no_output())
            .stderr(crate::spawn::no_output())
            .spawn()?;
        let id = watchdog.id().and_then(|id| rustix::process::Pid::from_raw(id.try_into().ok()?));
        let group = id.ok_or(io::ErrorKind::NotFound)?;
        let child = command.process_group(group.as_raw_nonzero().get()).spawn()?;
        Ok((Self { watchdog, id: group }, child))
    }

    fn terminate(&self) {
        let _ = rustix::process::kill_process_group(self.id, rustix::process::Signal::TERM);
    }

    async fn kill(&mut self) {
        let _ = rustix::process::kill_process_group(self.id, rustix::process::Signal::KILL);
        let _ = self.watchdog.wait().await;
    }
}

/// A server and its descendants, as `taskkill` finds them.
#[cfg(not(unix))]
struct ProcessGroup {
    root: Option<u32>,
}

#[cfg(not(unix))]
impl ProcessGroup {
    fn spawn(command: &mut Command) -> io::Result<(Self, Child)> {
        let child = command.spawn()?;
        Ok((Self { root: child.id() }, child))
    }

    fn terminate(&self) {}

    async fn kill(&mut self) {
        if let Some(root) = self.root {
            let _ = Command::new("taskkill")
                .args(["/T", "/F", "/PID", &root.to_string()])
                .output()
                .await;
        }
    }
}
