//! Runs the program in the foreground, as a shell would.

use std::io;
use std::process::ExitCode;

use tokio::process::Command;

/// The terminal sends Ctrl+C to the program too, which decides what it means.
#[cfg(unix)]
pub async fn run(command: &mut Command) -> io::Result<ExitCode> {
    use std::os::unix::process::ExitStatusExt;

    use rustix::process::{Pid, Signal, kill_process};
    use tokio::signal::unix::{SignalKind, signal};

    let _ignored = [signal(SignalKind::interrupt())?, signal(SignalKind::quit())?];
    let (mut terminate, mut hangup) =
        (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    let mut child = command.spawn()?;
    loop {
        let passed_on = tokio::select! {
            status = child.wait() => {
                let status = status?;
                let code = status.code().or(status.signal().map(|signal| 128 + signal));
                return Ok(exit_code(code));
            }
            _ = terminate.recv() => Signal::TERM,
            _ = hangup.recv() => Signal::HUP,
        };
        if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process(pid, passed_on);
        }
    }
}

#[cfg(windows)]
pub async fn run(command: &mut Command) -> io::Result<ExitCode> {
    let _ignored = tokio::signal::windows::ctrl_c()?;
    Ok(exit_code(command.status().await?.code()))
}

fn exit_code(code: Option<i32>) -> ExitCode {
    code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from)
}
