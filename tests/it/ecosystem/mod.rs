//! Plugins, services, the hub and the chat plugins.

mod bot_api;
mod chat_app;
mod discord;
mod discord_api;
mod dispatch;
mod every_app;
mod examples;
mod household;
mod hub;
mod import;
mod pty;
mod services;
mod slack;
mod slack_api;
mod telegram;
mod voice;
mod wechat;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Child;

use crate::support::{Home, signal};

/// Puts `~/bin` and the built programs first on the home's PATH.
fn with_bin(home: Home) -> Home {
    let built = Path::new(env!("CARGO_BIN_EXE_crabtalk")).parent().unwrap();
    let (user, rest) = (home.user().display(), std::env::var("PATH").unwrap());
    let path = format!("{user}/bin:{}:{rest}", built.display());
    home.env("PATH", path)
}

/// Writes `~/bin/<name>` through another process: a file that this one has had open for writing
/// can be busy in a child that another test is just starting.
fn install_program(home: &Home, name: &str, text: &str) -> PathBuf {
    let (draft, program) = (home.user().join("draft"), home.user().join("bin").join(name));
    std::fs::create_dir_all(program.parent().unwrap()).unwrap();
    std::fs::write(&draft, text).unwrap();
    assert!(home.program("install").arg(draft).arg(&program).status().unwrap().success());
    program
}

fn install_script(home: &Home, name: &str, script: &str) -> PathBuf {
    install_program(home, name, &format!("#!/bin/sh\n{script}\n"))
}

fn is_private(path: impl AsRef<Path>) -> bool {
    path.as_ref().metadata().unwrap().permissions().mode() & 0o077 == 0
}

/// `crabtalk <plugin> run` as a child process. Dropping it is `kill -9`.
pub struct Plugin {
    child: Child,
    log: PathBuf,
}

impl Plugin {
    fn run(home: &Home, name: &str) -> Self {
        let log = home.user().join(format!("{name}.output"));
        let file = std::fs::File::options().create(true).append(true).open(&log).unwrap();
        let mut command = home.command(&[name, "run", "-vv"]);
        Self { child: command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(), log }
    }

    fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    fn stop(mut self) {
        signal(self.child.id(), libc::SIGTERM);
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("plugin log:\n{}", self.log());
        }
    }
}

/// Stops a background service when a test ends, however it ends.
struct StopAtEnd<'a>(&'a Home, &'a str);

impl Drop for StopAtEnd<'_> {
    fn drop(&mut self) {
        self.0.run(&["service", "stop", self.1]);
    }
}
