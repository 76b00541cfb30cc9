//! The main job where `/proc`, `/dev` and `/sys` are empty, as in a bare chroot.

use super::models::{self, MODEL};
use crate::support::{Home, Provider, Ran, assert_contains};

/// Runs `crabtalk run`, which starts the daemon there too.
fn run(home: &Home, arguments: &[&str]) -> String {
    let script = r#"for folder in /proc /dev /sys; do mount -n -t tmpfs none $folder || exit; done
        exec "$0" run "$@""#;
    let mut command = home.program("unshare");
    command.args(["-Urm", "sh", "-c", script, env!("CARGO_BIN_EXE_crabtalk")]).args(arguments);
    Ran::from(command.output().unwrap()).ok()
}

#[test]
fn a_local_model_answers() {
    let arguments = ["--model", MODEL, "What is the capital of France?"];
    assert!(!run(&models::home(), &arguments).trim().is_empty());
}

#[test]
fn a_command_runs_in_the_sandbox_and_its_input_has_ended() {
    let provider = Provider::echo();
    let home = Home::with(&provider, "");
    run(&home, &[r#"!bash {"command": "cat; echo $((6 * 7)) > inside; echo no > ../outside"}"#]);
    assert_contains(home.read(home.project().join("inside")), "42");
    assert!(!home.user().join("outside").exists());
}
