//! Starting, stopping and listing services: detached, under systemd, and over the protocol.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crabtalk::protocol::{Request, Response, wire};
use serde_json::{Value, json};

use super::bot_api::BotApi;
use super::{StopAtEnd, install_script, is_private, with_bin};
use crate::support::{
    Answer, Daemon, Home, Provider, assert_contains, is_alive, signal, wait_for, wait_until,
};

fn listed(home: &Home, name: &str) -> Value {
    let listing = home.run(&["ps", "--json"]).json();
    let mut services = listing["services"].as_array().unwrap().iter();
    services.find(|service| service["name"] == name).cloned().unwrap_or_default()
}

fn pid_of(home: &Home, name: &str) -> u32 {
    wait_for("a pid", || listed(home, name)["pid"].as_u64()) as u32
}

#[test]
fn a_service_starts_once_restarts_on_request_and_is_gone_after_stop() {
    let (home, api) = (Home::new(), BotApi::start());
    api.configure(&home, &[1]);
    let _cleanup = StopAtEnd(&home, "telegram");
    assert_contains(home.run(&["telegram", "start"]).ok(), "telegram started in the background");
    let first = pid_of(&home, "telegram");
    assert_contains(home.run(&["telegram", "start"]).ok(), "already running");
    assert_contains(
        home.run(&["telegram", "run"]).failed(),
        &format!("already running (pid {first})"),
    );
    assert_contains(home.run(&["ls"]).ok(), "running");
    wait_until("the log", || {
        home.run(&["telegram", "logs", "-n", "20"]).ok().contains("connected as @crab_bot")
    });
    assert!(is_private(home.path("logs/telegram.log")));

    home.run(&["telegram", "start", "--force"]).ok();
    let second = pid_of(&home, "telegram");
    wait_until("the first process to end", || !is_alive(first));
    assert_eq!(home.run(&["telegram", "stop"]).ok(), "telegram stopped\n");
    wait_until("the second process to end", || !is_alive(second));
    assert_eq!(listed(&home, "telegram"), Value::Null);
    assert_eq!(home.run(&["telegram", "stop"]).ok(), "telegram is not running\n");
}

#[test]
fn a_killed_service_is_stale_and_its_old_pid_is_never_signalled() {
    let (home, api) = (Home::new(), BotApi::start());
    api.configure(&home, &[1]);
    home.run(&["telegram", "start"]).ok();
    signal(pid_of(&home, "telegram"), libc::SIGKILL);
    wait_until("a stale listing", || listed(&home, "telegram")["state"] == "stale");

    let mut bystander = home.program("sleep").arg("300").spawn().unwrap();
    home.write("run/telegram.pid", bystander.id().to_string());
    assert_eq!(listed(&home, "telegram")["state"], "stale");
    home.run(&["telegram", "stop"]).ok();
    assert!(bystander.try_wait().unwrap().is_none());
    assert_eq!(listed(&home, "telegram"), Value::Null);
    bystander.kill().unwrap();
    bystander.wait().unwrap();
}

#[test]
fn a_plugin_with_only_a_port_file_is_judged_by_its_port() {
    let home = Home::new();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    home.write("run/old.port", format!("{port}\r\n"));
    home.write("run/gone.port", "1");
    assert_eq!(
        listed(&home, "old"),
        json!({"name": "old", "state": "running", "pid": null, "port": port})
    );
    assert_eq!(listed(&home, "gone")["state"], "stale");
}

#[test]
fn a_service_that_dies_at_once_is_reported_with_what_it_said() {
    let home = with_bin(Home::new());
    home.write("logs/broken.log", "an earlier run\n");
    install_script(&home, "crabtalk-broken", "echo 'no licence file' >&2; exit 3");
    let error = home.run(&["service", "start", "broken"]).failed();
    assert_contains(&error, "no licence file");
    assert!(!error.contains("an earlier run"), "{error}");
}

#[test]
fn logs_shows_the_end_without_escapes_and_follows() {
    let home = Home::new();
    assert_contains(home.run(&["logs"]).failed(), "there is no log at");
    assert_contains(home.run(&["logs", "../config"]).failed(), "not a service name");
    home.write("logs/daemon.log", "one\ntwo\nthree\x1b]0;title\x07\n");
    let shown = home.run(&["logs", "-n", "2"]).ok();
    assert!(shown.starts_with("two\nthree") && !shown.contains('\x1b'), "{shown:?}");

    let mut follower =
        home.command(&["logs", "-f", "-n", "1"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map_while(Result::ok);
    assert!(lines.next().unwrap().starts_with("three"));
    let mut log = std::fs::File::options().append(true).open(home.path("logs/daemon.log")).unwrap();
    log.write_all(b"four\n").unwrap();
    assert_eq!(lines.next().unwrap(), "four");
    follower.kill().unwrap();
    follower.wait().unwrap();
}

/// Starts a unit as systemd does: with the unit's own variables and no others.
const SYSTEMCTL: &str = r#"
echo "$*" >> ~/systemctl.calls
[ "$2" = enable ] || exit 0
value() { sed -n "s/^$1=\(-\|append:\)\?//p" ~/.config/systemd/user/"$unit" | sed 's/%%/%/g'; }
unit=$4
env -i HOME="$HOME" sh -c "set -a; . \"\$0\"; exec $(value ExecStart)" "$(value EnvironmentFile)" \
    >> "$(value StandardOutput)" 2>&1 < /dev/null &
"#;

#[cfg(target_os = "linux")]
#[test]
fn under_systemd_the_unit_verifies_and_keys_reach_the_daemon_without_being_in_it() {
    let (provider, key) = (Provider::echo(), "sk-$1 \"quoted\" 100%");
    let home = with_bin(Home::new())
        .env("CRABTALK_HOME", "")
        .env("MY_KEY", key)
        .env("UNRELATED_TOKEN", "other");
    home.write("config.toml", provider.config().replace("mock-key-0123456789", "${MY_KEY}"));
    install_script(&home, "systemctl", SYSTEMCTL);
    let units = home.user().join(".config/systemd/user");
    let unit = units.join("ai.crabtalk.crabtalk.service");

    assert_contains(home.run(&["--start"]).ok(), "under systemd");
    home.run(&["run", "hello"]).ok();
    assert_eq!(
        provider.server.requests().last().unwrap().header("authorization"),
        format!("Bearer {key}")
    );
    assert!(!home.read(&unit).contains("sk-") && is_private(home.path("run/crabtalk.env")));
    assert!(!home.read("run/crabtalk.env").contains("UNRELATED_TOKEN"));
    verify(&home, &unit);

    home.run(&["--stop"]).ok();
    assert_contains(
        home.read(home.user().join("systemctl.calls")),
        "--user disable --now ai.crabtalk.crabtalk.service",
    );
    assert!(!unit.exists() && !home.path("run/crabtalk.env").exists());
}

#[cfg(target_os = "linux")]
#[test]
fn a_plugins_unit_verifies_from_an_awkward_home_and_replaces_the_old_label() {
    let (home, api) = (with_bin(Home::new()), BotApi::start());
    let user = home.user().join("Zoë 100% done");
    let home = home.env("CRABTALK_HOME", "").env("HOME", user.to_str().unwrap());
    let units = user.join(".config/systemd/user");
    api.configure(&home, &[1]);
    home.write(user.join(".crabtalk/config/telegram.toml"), home.read("config/telegram.toml"));
    home.write(units.join("ai.crabtalk.gateway-telegram.service"), "");
    install_script(&home, "systemctl", SYSTEMCTL);
    let _cleanup = StopAtEnd(&home, "telegram");

    assert_contains(home.run(&["telegram", "start"]).ok(), "under systemd");
    verify(&home, &units.join("ai.crabtalk.telegram.service"));
    assert!(!units.join("ai.crabtalk.gateway-telegram.service").exists());
}

#[cfg(target_os = "linux")]
fn verify(home: &Home, unit: &std::path::Path) {
    let mut command = home.program("systemd-analyze");
    command.env("XDG_RUNTIME_DIR", home.user()).args(["--user", "verify"]).arg(unit);
    let ran = crate::support::Ran::from(command.output().unwrap());
    assert!(ran.code == Some(0) && !ran.stderr.contains("ai.crabtalk"), "{ran:#?}");
}

#[test]
fn the_protocol_starts_and_stops_a_plugin_and_reads_its_log() {
    let (home, api) = (Home::with(&Provider::echo(), ""), BotApi::start());
    let daemon = Daemon::start(&home);
    let _cleanup = StopAtEnd(&home, "telegram");
    let start = |name: &str| {
        daemon.ask(Request::StartService(wire::StartServiceMsg { name: name.into(), force: false }))
    };
    let logs = |name: &str| {
        daemon.ask(Request::ServiceLogs(wire::ServiceLogsMsg { name: name.into(), lines: 0 }))
    };
    assert_eq!(start("../sh").unwrap_err().code, 404);
    assert_eq!(logs("../config").unwrap_err().code, 400);
    assert_contains(start("telegram").unwrap_err().message, "there is no bot token");
    assert_contains(start("wechat").unwrap_err().message, "crabtalk wechat login");

    api.configure(&home, &[1]);
    assert!(matches!(start("telegram"), Ok(Response::Pong(_))));
    wait_until(
        "the log",
        || matches!(logs("telegram"), Ok(Response::ServiceLogOutput(log)) if log.content.contains("connected")),
    );
    daemon.ask(Request::StopService(wire::StopServiceMsg { name: "telegram".into() })).unwrap();
    assert_eq!(listed(&home, "telegram"), Value::Null);
    assert_eq!(listed(&home, "crabtalk")["pid"], daemon.pid());
}

#[test]
fn ps_lists_a_delegated_task() {
    let tasks = json!({"tasks": [{"agent": "scout", "message": "find the tide tables"}]});
    let provider =
        Provider::scripted([Answer::call("delegate", tasks), Answer::Stall("looking".into())]);
    let home = Home::with(&provider, "members = ['scout']");
    home.write("local/agents/scout.md", "You scout.");
    let daemon = Daemon::start(&home);
    let _turn = daemon.begin(daemon.message("go"));
    wait_until("the task", || {
        home.run(&["ps", "--json"]).json()["tasks"][0]["state"] == "in_progress"
    });
    assert_contains(home.run(&["ps"]).ok(), "find the tide tables");
}
