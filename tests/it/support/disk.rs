//! A home folder on a small file system that a test can fill or make read-only.
//!
//! It is mounted in namespaces of the daemon's own, so no privilege is needed.

use super::{Daemon, Home, Ran};

/// Something that befalls a disk, as shell commands, and the error that it causes.
pub struct Trouble {
    pub begin: &'static str,
    pub end: &'static str,
    pub cause: &'static str,
}

pub const FULL: Trouble = Trouble {
    begin: r#"! cat /dev/zero > "$CRABTALK_HOME/filler" 2> /dev/null"#,
    end: r#"rm "$CRABTALK_HOME/filler""#,
    cause: "No space left",
};

/// A second mount, as one with files open for writing cannot be changed.
pub const READ_ONLY: Trouble = Trouble {
    begin: r#"mount --bind -o ro "$CRABTALK_HOME" "$CRABTALK_HOME""#,
    end: r#"umount -l "$CRABTALK_HOME""#,
    cause: "Read-only",
};

/// Moves the home's files onto the disk. The link lets clients outside reach the socket.
const MOUNT: &str = r#"set -e
    cp -r "$CRABTALK_HOME" "$HOME/seed"
    ln -s "/proc/$$/root$CRABTALK_HOME/run" "$CRABTALK_HOME/run"
    mount -t tmpfs -o size=4m none "$CRABTALK_HOME"
    cp -r "$HOME/seed/." "$CRABTALK_HOME"
    mkdir "$CRABTALK_HOME/logs""#;

pub struct Disk<'a> {
    home: &'a Home,
    pub daemon: Daemon,
}

impl<'a> Disk<'a> {
    /// Starts the daemon, with its log on the disk too.
    pub fn start(home: &'a Home) -> Self {
        let script =
            format!(r#"{MOUNT}; exec "$0" daemon run 2>> "$CRABTALK_HOME/logs/daemon.log""#);
        let mut command = home.program("unshare");
        command.args(["-Urm", "sh", "-c", &script, env!("CARGO_BIN_EXE_crabtalk")]);
        Self { daemon: Daemon::spawn(home, command), home }
    }

    /// Runs a script where the disk is mounted. `$0` is `crabtalk`.
    pub fn sh(&self, script: &str) -> Ran {
        let mut command = self.home.program("nsenter");
        let pid = self.daemon.pid().to_string();
        command.args(["--user", "--mount", "--preserve-credentials", "-t", &pid]);
        command.args(["sh", "-c", script, env!("CARGO_BIN_EXE_crabtalk")]).output().unwrap().into()
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.sh(&format!(r#"exec "$0" {arguments}"#))
    }
}

/// Runs a script on a disk with no daemon. `$0` is `crabtalk`.
pub fn without_daemon(home: &Home, script: &str) -> Ran {
    let script = format!("{MOUNT}; {script}");
    let mut command = home.program("unshare");
    command.args(["-Urm", "sh", "-c", &script, env!("CARGO_BIN_EXE_crabtalk")]);
    command.output().unwrap().into()
}
