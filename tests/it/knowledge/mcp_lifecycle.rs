//! Starting, restarting, reloading and ending the servers that the daemon runs.

use serde_json::json;

use super::Rig;
use super::servers::Scripted;
use crate::support::{assert_contains, is_alive, wait_until};

#[test]
fn the_first_turn_waits_for_a_slow_server_but_not_for_one_that_never_answers() {
    let (slow, mute) = (Scripted::new(), Scripted::new());
    let rig = Rig::start(&format!(
        "{}{}startup_timeout = 600",
        slow.table("slow", json!({"silent_until": slow.flag()})),
        mute.table("mute", json!({"silent_until": mute.flag()})),
    ));
    wait_until("both to run", || !slow.pids().is_empty() && !mute.pids().is_empty());
    rig.server("slow", "starting");

    let mut turn = rig.daemon.begin(rig.daemon.message("hello"));
    turn.session();
    std::fs::write(slow.flag(), "").unwrap();
    turn.finish().ok();
    assert_contains(rig.provider.last_request()["tools"].to_string(), "slow__echo");
    rig.server("mute", "starting");
}

#[test]
fn a_server_that_outstays_its_startup_timeout_is_ended() {
    let server = Scripted::new();
    let table = server.table("s", json!({"silent_until": server.flag(), "stubborn": true}));
    let rig = Rig::start(&format!("{table}startup_timeout = 4\nauto_restart = false"));
    assert_contains(rig.server("s", "failed").problem, "`startup_timeout` of 4 s");
    server.wait_until_gone();
}

#[test]
fn a_crash_fails_the_call_and_the_server_comes_back_unasked() {
    let server = Scripted::new();
    let rig = Rig::start(&server.table("s", json!({})));
    rig.server("s", "ready");
    assert_contains(rig.refusal("s__crash", json!({})), "MCP server `s`");
    wait_until("a second start", || server.pids().len() == 2);
    assert_eq!(rig.output("s__echo", json!({})), "echo got {}");
    assert_eq!(server.journal().matches("call crash").count(), 1);
}

#[test]
fn a_dead_servers_tools_stay_listed_and_say_why_even_after_a_restart() {
    let server = Scripted::new();
    let table = server.table("s", json!({"broken_while": server.flag()}));
    let config = format!("{table}auto_restart = false");
    let rig = Rig::start(&config);
    rig.server("s", "ready");
    let tools = rig.offered();

    std::fs::write(server.flag(), "").unwrap();
    rig.refusal("s__crash", json!({}));
    rig.server("s", "failed");
    assert_contains(rig.refusal("s__echo", json!({})), "exit status: 7");
    assert_eq!((rig.offered(), server.pids().len()), (tools.clone(), 1));

    let rig = rig.restart();
    rig.server("s", "failed");
    assert_eq!(rig.offered(), tools);
    assert_contains(rig.refusal("s__echo", json!({})), "the database is locked");

    std::fs::remove_file(server.flag()).unwrap();
    rig.reconfigure(&config);
    assert_eq!(rig.output("s__echo", json!({})), "echo got {}");
}

#[test]
fn a_reload_restarts_only_what_changed_and_leaves_no_process_behind() {
    let [same, changed, removed] = [(); 3].map(|()| Scripted::new());
    let stubborn = json!({"stubborn": true});
    let kept = same.table("same", json!({})) + &changed.table("changed", stubborn.clone());
    let rig = Rig::start(&(kept.clone() + &removed.table("removed", stubborn)));
    for name in ["same", "changed", "removed"] {
        rig.server(name, "ready");
    }
    let replaced = changed.pids();

    rig.reconfigure(&(kept + "env = { MODE = 'new' }"));
    rig.output("changed__echo", json!({}));
    assert_eq!(changed.pids().len(), 4);
    wait_until("the old processes to end", || !replaced.iter().copied().any(is_alive));
    removed.wait_until_gone();
    assert_eq!(same.pids().into_iter().map(is_alive).collect::<Vec<_>>(), [true]);

    rig.home.run(&["mcp", "disable", "same"]).ok();
    same.wait_until_gone();
    rig.home.run(&["mcp", "enable", "same"]).ok();
    rig.server("same", "ready");
}

#[test]
fn no_child_or_grandchild_outlives_a_daemon_that_stops_or_is_killed() {
    let server = Scripted::new();
    let rig = Rig::start(&server.table("s", json!({"stubborn": true})));
    rig.server("s", "ready");
    let first = server.pids();
    let rig = rig.restart();
    wait_until("the first processes to end", || !first.iter().copied().any(is_alive));

    rig.server("s", "ready");
    assert_eq!(server.pids().len(), 4);
    drop(rig);
    server.wait_until_gone();
}
