//! `bash`, and what the dispatcher does for every tool.

use std::fs;

use serde_json::json;

use super::{Bench, SECRET};
use crate::support::{assert_contains, is_alive, wait_for, wait_until};

const MODES: [&str; 2] = ["[permissions]\nmode = 'sandbox'", "[permissions]\nmode = 'full'"];

fn first_pid(text: &str) -> Option<u32> {
    text.lines().next()?.parse().ok()
}

#[test]
fn a_command_gives_both_streams_in_order_and_its_exit_code() {
    let bench = Bench::new("");
    assert_eq!(bench.bash("echo one; echo two >&2; echo three").ok(), "one\ntwo\nthree\n");
    assert_eq!(bench.bash("printf half; exit 3").fails(""), "half\n[exit code 3]");
    assert_eq!(bench.bash("true").ok(), "(no output)");
    assert_eq!(bench.bash("pwd").ok().trim(), bench.home.project().to_str().unwrap());
}

#[test]
fn a_background_job_neither_holds_up_the_call_nor_outlives_it() {
    for mode in MODES {
        let pid = first_pid(&Bench::new(mode).bash("sleep 300 & echo $!").ok()).unwrap();
        wait_until("the job to end", || !is_alive(pid));
    }
}

#[test]
fn nothing_waits_for_input_that_never_comes() {
    let bench = Bench::new(MODES[1]);
    assert_eq!(bench.bash("cat; read line; echo $?").ok(), "1\n");
    bench.bash("read line < /dev/tty").fails("/dev/tty");
}

#[test]
fn a_timeout_ends_the_whole_group_and_keeps_the_output_so_far() {
    let command = "trap '' TERM; sleep 300 & echo $!; wait";
    let output = Bench::new("[tools]\nbash_max_timeout = 3")
        .call("bash", json!({"command": command, "timeout": 9999}))
        .fails("timed out after 3 s");
    wait_until("the job to end", || !is_alive(first_pid(&output).unwrap()));
}

#[test]
fn a_command_ends_when_the_daemon_is_killed() {
    for mode in MODES {
        let bench = Bench::new(mode);
        let _turn = bench.begin(r#"!bash {"command": "sleep 300 & echo $! > pid; wait"}"#, true);
        let file = bench.path("project/pid");
        let pid = wait_for("the job", || first_pid(&fs::read_to_string(&file).ok()?));
        assert!(is_alive(pid));
        drop(bench.daemon);
        wait_until("the job to end", || !is_alive(pid));
    }
}

#[test]
fn a_huge_output_is_capped_before_it_is_stored_and_can_be_paged() {
    let bench = Bench::new("");
    let output = bench.bash("seq -f '乌龙茶 %07.0f' 1000000").ok();
    assert!(output.len() <= 32_000 && !output.contains('\u{fffd}'));
    assert!(output.starts_with("乌龙茶 0000001\n") && output.ends_with("乌龙茶 1000000\n"));
    assert_contains(&output, "18000000 bytes in all");
    let stored = fs::read_dir(bench.home.path("sessions")).unwrap();
    assert!(stored.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>() < 100_000);

    let path = output.split_once(" …]").unwrap().0.rsplit(' ').next().unwrap();
    let page = bench.call("read_file", json!({"path": path, "offset": 500_000, "limit": 1})).ok();
    assert!(page.starts_with("乌龙茶 0500000\n"), "{page}");
}

#[test]
fn a_command_sees_no_key_from_the_daemons_environment() {
    for mode in MODES {
        let bench =
            Bench::with(mode, |home| home.env("OPENAI_API_KEY", SECRET).env("TEA", "oolong"));
        let environment = bench.bash("env").ok();
        assert_contains(&environment, "TEA=oolong");
        assert!(!environment.contains(SECRET));
    }
}

#[test]
fn a_bad_call_gets_an_error_that_says_what_is_wrong() {
    let mut bench = Bench::new("");
    bench.call("teleport", json!({})).fails("no tool named teleport; the tools are bash, ");
    bench.call("bash", json!({})).fails("missing field `command`");
    bench.call("bash", json!({"command": "ls", "timeout": "soon"})).fails("timeout: invalid type");
    bench.call("bash", json!(["ls"])).fails("must be a JSON object");
    bench.call("bash", json!({"command": "true", "timeout": null})).ok();
    bench.cwd = None;
    assert_contains(bench.bash("touch made && pwd").ok(), ".crabtalk/workspace");
}

#[test]
fn ask_user_relays_the_answer_or_says_that_nobody_is_there() {
    let bench = Bench::new("");
    let call =
        json!({"questions": [{"question": "Tea?", "options": [{"label": "Oolong"}, "Green"]}]});
    let (question, outcome) = bench.answer("ask_user", call.clone(), "Green");
    assert_eq!(question.options[1].label, "Green");
    assert_eq!(outcome.ok(), r#"{"Tea?":"Green"}"#);
    bench.call("ask_user", call).fails("nobody answered");
}

#[test]
fn the_schemas_are_small_and_the_same_in_every_turn() {
    let bench = Bench::new("members = ['crab']");
    assert!(bench.offered().contains(&"delegate".to_owned()));
    let first = bench.provider.last_request()["tools"].to_string();
    bench.bash("true").ok();
    assert_eq!(bench.provider.last_request()["tools"].to_string(), first);
    assert!(first.len() < 6500, "{} bytes", first.len());
}
