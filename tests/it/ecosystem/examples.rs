//! The two plugins of `docs/plugins.md`, run as that page says.

use serde_json::json;

use super::{StopAtEnd, install_program, with_bin};
use crate::support::{Daemon, Home, Provider, Ran, assert_contains, cache, wait_until};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn python(home: &Home, args: &[&str]) -> Ran {
    let mut command = home.program(cache().join("venv/bin/python"));
    command
        .env("PYTHONPATH", home.project())
        .args(args)
        .output()
        .expect("tests/run installs Python")
        .into()
}

#[test]
fn the_python_client_streams_an_answer() {
    let provider = Provider::echo();
    let home = Home::with(&provider, "");
    let proto = format!("-I{ROOT}/proto");
    python(
        &home,
        &["-m", "grpc_tools.protoc", &proto, "--python_out=.", "--pyi_out=.", "crabtalk.proto"],
    )
    .ok();
    let _daemon = Daemon::start(&home);
    assert_eq!(
        python(&home, &[&format!("{ROOT}/docs/examples/client.py"), "你好"]).ok(),
        "You said: 你好\n"
    );
}

#[test]
fn a_running_daemon_finds_the_mcp_command_by_itself() {
    let provider = Provider::echo();
    let home = with_bin(Home::with(&provider, ""));
    install_program(
        &home,
        "crabtalk-wordcount",
        include_str!("../../../docs/examples/wordcount.py"),
    );
    let daemon = Daemon::start(&home);
    let _cleanup = StopAtEnd(&home, "wordcount");
    home.run(&["wordcount", "start"]).ok();
    wait_until("its port", || home.run(&["ps", "--json"]).json()["services"][1]["port"].is_u64());

    let call = json!({"name": "count_words", "args": r#"{"text": "one two three"}"#});
    assert_contains(daemon.call("mcp", call).output, "3 words");
    assert_contains(home.run(&["wordcount", "logs"]).ok(), "POST /mcp");
    home.run(&["wordcount", "stop"]).ok();
    assert!(!home.path("run/wordcount.port").exists());
}
