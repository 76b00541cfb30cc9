//! `kill -9` in the middle of a turn.

use serde_json::json;

use super::*;
use crate::support::{Answer, is_alive, wait_until};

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
