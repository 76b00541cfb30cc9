//! A whole home folder that is full or read-only.

use std::sync::{Mutex, mpsc};

use super::*;
use crate::support::disk::{self, Disk, FULL, READ_ONLY, Trouble};
use crate::support::provider::last_prompt;
use crate::support::{Answer, assert_contains, wait_until};

/// Too long for what is left of a file's last block.
fn long(word: &str) -> String {
    format!("{word} ").repeat(2000)
}

fn check_refusals_and_recovery(trouble: Trouble) {
    let provider = Provider::echo();
    let home = Home::with(&provider, "");
    let disk = Disk::start(&home);
    let daemon = &disk.daemon;
    titled_file(daemon, daemon.say("before").ok().session);
    disk.run("memory add tea 'Likes oolong.'").ok();
    let changes = [
        "cron add @daily --prompt tick",
        "memory add tea 'Likes sencha.'",
        "agent create poet",
        "mcp add tracker http://127.0.0.1:1/mcp",
    ];
    let activate = || Request::SetActiveModel(wire::SetActiveModelMsg { model: "mock-2".into() });
    let stored =
        || disk.sh(r#"cd "$CRABTALK_HOME"; grep -r '' config.toml local memory sessions"#).ok();
    let before = stored();

    disk.sh(trouble.begin).ok();
    for new_chat in [false, true] {
        let message = wire::StreamMsg { new_chat, ..daemon.message(&long("refused")) };
        assert_contains(refusal(daemon, Request::Stream(message)).1, trouble.cause);
    }
    for change in changes {
        assert_contains(disk.run(change).failed(), trouble.cause);
    }
    let (code, message) = refusal(daemon, activate());
    assert!(code == 500 && message.contains(trouble.cause), "{code} {message}");
    accepted(daemon, Request::Reload(wire::ReloadMsg {}));
    assert_contains(disk.run("memory search oolong").ok(), "tea");
    assert_contains(disk.run("session show 1").ok(), "You said: before");
    assert_contains(disk.run("usage").ok(), "agent:crab");

    disk.sh(trouble.end).ok();
    assert_eq!(stored(), before);
    for change in changes {
        disk.run(change).ok();
    }
    accepted(daemon, activate());
    assert_eq!(daemon.say("sencha").ok().end.model, "mock-2");
    let sent = provider.last_request().to_string();
    assert!(sent.contains("before") && sent.contains("Likes sencha") && !sent.contains("refused"));
    assert_eq!(conversations(daemon).iter().map(|c| c.message_count).collect::<Vec<_>>(), [4]);
}

#[test]
fn a_full_disk_refuses_each_change_with_the_cause_and_recovers_without_a_restart() {
    check_refusals_and_recovery(FULL);
}

#[test]
fn a_read_only_home_refuses_each_change_with_the_cause_and_recovers_without_a_restart() {
    check_refusals_and_recovery(READ_ONLY);
}

#[test]
fn a_turn_that_the_disk_fails_under_says_so_and_is_still_billed() {
    for trouble in [FULL, READ_ONLY] {
        let (release, released) = mpsc::channel();
        let released = Mutex::new(released);
        let provider = Provider::new(move |body| match &*last_prompt(body) {
            "wait" => Answer::text(released.lock().unwrap().recv().unwrap_or_default()),
            _ => Answer::text("ok"),
        });
        let home = Home::with(&provider, "");
        let disk = Disk::start(&home);
        let daemon = &disk.daemon;
        let billed = || disk.run("usage --total --json").json()[0]["requests"].clone();
        titled_file(daemon, daemon.say("hello").ok().session);
        wait_until("the turn and its title to be billed", || billed() == 2);

        let mut client = daemon.begin(daemon.message("wait"));
        client.session();
        disk.sh(trouble.begin).ok();
        release.send(long("unsaved")).unwrap();
        assert_contains(client.finish().end.error, trouble.cause);

        disk.sh(trouble.end).ok();
        wait_until("the failed turn to be billed", || billed() == 3);
        daemon.say("again").ok();
        assert_eq!(conversations(daemon)[0].message_count, 5);
    }
}

#[test]
fn a_log_that_fills_the_disk_stops_nothing_and_goes_on_when_there_is_room() {
    let unknown: String = (0..200).map(|n| format!("unknown_{n} = 1\n")).collect();
    let home = Home::with(&Provider::echo(), &unknown);
    let disk = Disk::start(&home);
    let reload = || accepted(&disk.daemon, Request::Reload(wire::ReloadMsg {}));
    let warnings = || disk.run("logs -n 1000").ok().matches("unknown_199").count();
    disk.sh(FULL.begin).ok();
    reload();
    assert_eq!(warnings(), 1);
    disk.sh(FULL.end).ok();
    reload();
    assert_eq!(warnings(), 2);
}

#[test]
fn a_reminder_that_falls_due_meanwhile_is_not_lost() {
    for trouble in [FULL, READ_ONLY] {
        let home = Home::with(&Provider::echo(), "");
        let disk = Disk::start(&home);
        let jobs = || fetch!(disk.daemon, ListCrons wire::ListCronsMsg {} => CronList).crons;
        // The second is on its last attempt.
        let due = "[[cron]]\nat = '2020-01-01T00:00:00Z'\nprompt = 'call home'";
        disk.sh(&format!(
            r#"echo "{due}
            {due}
            failures = 2" > "$CRABTALK_HOME/crons.toml""#
        ))
        .ok();
        disk.sh(trouble.begin).ok();
        accepted(&disk.daemon, Request::Reload(wire::ReloadMsg {}));
        wait_until("both to wait for the disk", || {
            disk.run("logs").ok().matches("waits until its outcome can be saved").count() == 2
        });

        disk.sh(trouble.end).ok();
        wait_until(
            "one to be postponed and one to be delivered",
            || matches!(&jobs()[..], [job] if job.id == 1 && !job.next_run.is_empty()),
        );
        let results = disk.run("cron results").ok();
        assert!(results.contains("call home") && results.contains(trouble.cause), "{results}");
    }
}

#[test]
fn a_daemon_that_cannot_start_on_such_a_disk_names_the_cause() {
    for trouble in [FULL, READ_ONLY] {
        for used_before in ["true", r#""$0" --start && "$0" --stop"#] {
            for start in ["--start", "daemon run"] {
                let home = Home::with(&Provider::echo(), "");
                let script = format!(r#"{used_before}; {}; exec "$0" {start}"#, trouble.begin);
                assert_contains(disk::without_daemon(&home, &script).failed(), trouble.cause);
            }
        }
    }
}
