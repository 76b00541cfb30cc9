//! `kill -9`, a full disk and a read-only home.

use std::process::Command;

use crabtalk::protocol::{Request, wire};
use serde_json::json;

use super::*;
use crate::support::{Answer, Ran, assert_contains, is_alive, wait_until};

#[test]
fn kill_9_during_a_batch_ends_its_processes_and_the_next_turn_knows_what_ran() {
    let bash = |command: &str| ("bash".into(), json!({ "command": command }));
    let batch = vec![
        bash("echo finished-$((6 * 7))"),
        bash("echo x >> runs; sleep 300 & echo $! > pid; wait"),
    ];
    let provider = Provider::scripted([Answer::Calls(batch)]);
    let (home, daemon) = start(&provider, "[permissions]\nmode = 'full'");
    let mut client = daemon.begin(daemon.message("go"));
    client.until(|event| matches!(event, crabtalk::protocol::Event::ToolResult(_)).then_some(()));
    let sleeper = written_pid(&home, "pid");
    drop(daemon);
    wait_until("the command to end", || !is_alive(sleeper));

    Daemon::start(&home).say("what happened?").ok();
    let sent = provider.last_request().to_string();
    assert!(sent.contains("finished-42") && sent.contains("interrupted"), "{sent}");
    assert_eq!(home.read(home.project().join("runs")), "x\n");
}

/// A home on a small file system, in namespaces of the daemon's own so that no privilege is needed.
#[cfg(target_os = "linux")]
struct SmallDisk {
    home: Home,
    daemon: Daemon,
}

#[cfg(target_os = "linux")]
impl SmallDisk {
    fn new(provider: &Provider) -> Self {
        let home = Home::with(provider, "[storage]\nkind = 'memory'");
        home.write("sessions/.keep", "");
        let mut command = home.program("unshare");
        let script =
            r#"mount -t tmpfs -o size=256k none "$CRABTALK_HOME/sessions" && exec "$0" daemon run"#;
        command.args(["-Urm", "sh", "-c", script, env!("CARGO_BIN_EXE_crabtalk")]);
        Self { daemon: Daemon::spawn(&home, command), home }
    }

    fn inside(&self, script: &str) {
        let mut command = Command::new("nsenter");
        command.args([
            "--user",
            "--mount",
            "--preserve-credentials",
            "-t",
            &self.daemon.pid().to_string(),
            "sh",
            "-c",
            script,
        ]);
        Ran::from(command.env("DISK", self.home.path("sessions")).output().unwrap()).ok();
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_or_read_only_disk_gives_an_error_and_recovers_without_a_restart() {
    let provider = Provider::echo();
    let disk = SmallDisk::new(&provider);
    let daemon = &disk.daemon;
    titled_file(daemon, daemon.say("before").ok().session);
    let faults = [
        (
            r#"! cat /dev/zero > "$DISK/filler" 2> /dev/null"#,
            "No space left",
            r#"rm "$DISK/filler""#,
        ),
        (r#"mount -o remount,bind,ro "$DISK""#, "Read-only", r#"mount -o remount,bind,rw "$DISK""#),
    ];
    for (fault, cause, cure) in faults {
        disk.inside(fault);
        for new_chat in [false, true] {
            let message = wire::StreamMsg { new_chat, ..daemon.message(&"refused ".repeat(2000)) };
            assert_contains(refusal(daemon, Request::Stream(message)).1, cause);
        }
        disk.inside(cure);
        accepted(daemon, Request::Kill(wire::KillMsg { session: 1 }));
        daemon.say("after").ok();
    }
    let sent = provider.last_request().to_string();
    assert!(sent.contains("before") && !sent.contains("refused"));
    assert_eq!(conversations(daemon).iter().map(|c| c.message_count).collect::<Vec<_>>(), [6]);
    disk.inside(r#"! grep -q refused "$DISK"/*.jsonl"#);
}
