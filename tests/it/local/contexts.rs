//! The KV cache: saved to disk, quantised, and filled ahead with drafts.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;

use serde_json::{Value, json};

use super::models::{self, MODEL, asking, complete, gateway, text};
use crate::gateway::server::Gateway;
use crate::support::{Home, assert_contains};

/// Over 512 tokens, of which the first tells one `topic` from another.
fn long(topic: &str) -> Value {
    let notes = " The tide turns and a crab walks.".repeat(64);
    let system = json!({ "role": "system", "content": format!("{topic}.{notes}") });
    let question = json!({ "role": "user", "content": "What walks?" });
    asking("", json!({ "messages": [system, question], "max_tokens": 5 }))
}

fn cached(completion: &Value) -> u64 {
    completion["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap_or(0)
}

fn files(home: &Home) -> Vec<PathBuf> {
    let entries = fs::read_dir(home.path(".cache/contexts")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

fn restart(gateway: Gateway, more: &str) -> Gateway {
    let home = gateway.home.clone();
    gateway.stop();
    Gateway::start_in(home, &format!("{}{more}", models::SETTINGS))
}

#[test]
fn a_long_conversation_is_not_read_again_after_a_restart_or_an_eviction() {
    let one_at_a_time = "n_ctx = 768\nmemory_mb = 250\n";
    let gateway = gateway(one_at_a_time);
    let first = complete(&gateway, long("Crabs"));
    let gateway = restart(gateway, one_at_a_time);
    let [file] = &files(&gateway.home)[..] else { panic!("{}", gateway.log()) };
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0);
    let again = complete(&gateway, long("Crabs"));
    assert!(cached(&again) > 512 && text(&again) == text(&first), "{again}");

    assert!(cached(&complete(&gateway, long("Tides"))) < 10);
    let again = complete(&gateway, long("Crabs"));
    assert!(cached(&again) > 512 && text(&again) == text(&first), "{again}");
    assert_eq!(files(&gateway.home).len(), 2, "each has pushed the other out");

    // One file takes 13 MB.
    let gateway = restart(gateway, "disk_cache_mb = 18\n");
    complete(&gateway, asking("Hi", json!({})));
    assert_eq!(files(&gateway.home), std::slice::from_ref(file));

    let gateway = restart(gateway, "kv_cache = \"q8_0\"\n");
    let answer = complete(&gateway, asking("What is the capital of France?", json!({})));
    assert_contains(text(&answer), "Paris");
    assert!(files(&gateway.home).is_empty());
}

#[test]
fn a_damaged_saved_context_is_read_again_from_its_tokens() {
    let gateway = gateway("");
    let first = complete(&gateway, long("Crabs"));
    let gateway = restart(gateway, "");
    let file = fs::File::options().write(true).open(&files(&gateway.home)[0]).unwrap();
    file.write_all_at(&[0x7f; 4096], 1 << 20).unwrap();
    let again = complete(&gateway, long("Crabs"));
    assert_eq!((cached(&again), text(&again)), (0, text(&first)));
}

#[test]
fn drafting_from_the_prompt_changes_no_answer_and_keeps_to_the_token_limit() {
    let code = "def area(width, height):\n    return width * height\n\n\
                def perimeter(width, height):\n    return 2 * (width + height)\n";
    let question = format!("Repeat this code exactly:\n\n```python\n{code}```");
    let answers = ["", "draft = false\n"].map(|setting| {
        let gateway = gateway(setting);
        [23, 60].map(|most| {
            let answer = complete(&gateway, asking(&question, json!({ "max_tokens": most })));
            (text(&answer).to_owned(), answer["usage"]["completion_tokens"].as_u64().unwrap())
        })
    });
    assert_contains(&answers[0][1].0, "return 2 * (width + height)");
    assert_eq!(answers[0][0].1, 23);
    assert_eq!(answers[0], answers[1]);
}

#[test]
fn model_ps_and_the_log_name_the_device_for_as_long_as_the_process_lives() {
    let mut gateway = gateway("");
    let ps = |home: &Home| home.run(&["model", "ps"]).ok();
    assert_contains(ps(&gateway.home), "No model is loaded");
    complete(&gateway, asking("Hi", json!({ "max_tokens": 1 })));
    for part in [MODEL, "8192", "CPU (", "1 thread)", &gateway.pid().to_string()] {
        assert_contains(ps(&gateway.home), part);
    }
    assert_contains(gateway.log(), "on CPU (");
    gateway.signal(libc::SIGKILL);
    gateway.wait();
    assert_contains(ps(&gateway.home), "No model is loaded");
}

#[test]
fn one_key_learns_nothing_of_another_s_prompt_from_the_cache() {
    let key = |name| {
        format!(
            "[[keys]]\nname = \"{name}\"\nkey = \"sk-{name}-0123456789abcdef\"\nmodels = [\"*\"]\n"
        )
    };
    let gateway = gateway(&[key("ann"), key("bob")].concat());
    let ask = |name| {
        let headers = [
            ("authorization", &*format!("Bearer sk-{name}-0123456789abcdef")),
            ("content-type", "application/json"),
        ];
        let body = asking("My code is 4711.", json!({ "max_tokens": 1 })).to_string();
        let answer = gateway.send("POST /v1/chat/completions", &headers, body).json();
        assert!(answer["usage"].is_object(), "{answer}");
        cached(&answer) > 0
    };
    assert_eq!(["ann", "bob", "ann", "bob"].map(ask), [false, false, true, true]);
}
