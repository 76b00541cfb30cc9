//! Ollama's API with hosted models: its own program and JavaScript client, keys, and guards.

use serde_json::{Value, json};

use super::server::{Gateway, Response};
use super::upstream::{delta, healthy, provider, stalling};
use crate::support::{self, Ran, assert_contains};

const KEYS: &str = "[[keys]]\nname = 'app'\nkey = 'sk-app'\nmodels = ['m']\n";

/// Runs a client that finds the gateway as it would find Ollama.
pub fn client(gateway: &Gateway, program: impl AsRef<std::ffi::OsStr>, args: &[&str]) -> Ran {
    let mut command = gateway.home.program(program);
    command.env("OLLAMA_HOST", format!("http://{}", gateway.address)).env_remove("ALL_PROXY");
    command.env("NODE_PATH", support::cache().join("node_modules"));
    command.args(args).output().unwrap().into()
}

pub fn ollama(gateway: &Gateway, args: &[&str]) -> Ran {
    client(gateway, support::cache().join("ollama/bin/ollama"), args)
}

pub fn javascript(gateway: &Gateway, model: &str) -> Value {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/gateway/ollama_client.cjs");
    client(gateway, "node", &[script, model]).json()
}

fn send(gateway: &Gateway, line: &str, key: &str, body: Value) -> Response {
    gateway.send(line, &[("authorization", &format!("Bearer {key}"))], body.to_string())
}

fn hello(model: &str) -> Value {
    json!({"model": model, "messages": [{"role": "user", "content": "Hello"}]})
}

#[test]
fn ollamas_program_lists_shows_and_runs_a_hosted_model() {
    let server = healthy();
    let gateway = Gateway::start(&provider("a", &server, "models = ['gpt-4o']"));
    assert_contains(ollama(&gateway, &["list"]).ok(), "gpt-4o");
    assert_contains(ollama(&gateway, &["show", "gpt-4o"]).ok(), "128000");
    let ran = ollama(&gateway, &["run", "--verbose", "gpt-4o", "Hello"]);
    assert_contains(&ran.stderr, "eval count:           2 token(s)");
    assert_eq!(ran.ok().trim(), "Hi");
    assert_contains(ollama(&gateway, &["stop", "gone"]).failed(), "couldn't find model");
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn the_javascript_client_chats_with_a_hosted_model() {
    let server = healthy();
    let seen = javascript(&Gateway::start(&provider("a", &server, "")), "m");
    assert_eq!([&seen["streamed"], &seen["plain"], &seen["generated"]], ["Hi"; 3]);
    assert_eq!((&seen["listed"], &seen["missing"]), (&json!(["m:latest"]), &json!(404)));
    assert_eq!(seen["pulled"], json!(["pulling manifest", "success"]));
    assert_eq!(seen["last"]["prompt_eval_count"], 9);
}

#[test]
fn a_key_reaches_only_its_own_models_and_its_calls_are_booked() {
    let server = healthy();
    let models = provider("a", &server, "models = ['m', 'n']");
    let gateway = Gateway::start(&format!("admin_token = 'sk-admin'\n{models}{KEYS}"));
    let mut refusal = send(&gateway, "POST /api/chat", "wrong", hello("m"));
    assert_eq!(
        (refusal.status, refusal.json()),
        (401, json!({"error": "the API key is not valid"}))
    );
    for line in ["POST /api/chat", "POST /api/generate", "POST /api/embed", "POST /api/show"] {
        assert_eq!(send(&gateway, line, "sk-app", hello("n")).status, 401, "{line}");
    }
    let tags = send(&gateway, "GET /api/tags", "sk-app", json!({})).json();
    assert_eq!(tags["models"].as_array().unwrap().len(), 1);
    assert_eq!([gateway.get("/api/ps").status, gateway.get("/api/version").status], [401, 200]);
    assert_eq!(gateway.get("/").text(), "Ollama is running");
    assert_contains(ollama(&gateway, &["run", "m", "Hello"]).failed(), "API key");

    let mut reply = send(&gateway, "POST /api/chat", "sk-app", hello("m"));
    assert_eq!(reply.header("content-type"), "application/x-ndjson");
    assert_contains(reply.text(), r#""done":true"#);
    let booked = &send(&gateway, "GET /v1/logs", "sk-admin", json!({})).json()[0];
    assert_eq!((&booked["route"], &booked["prompt_tokens"]), (&json!("/api/chat"), &json!(9)));
}

#[test]
fn a_name_with_latest_is_the_same_model_to_patterns_and_keys() {
    let server = healthy();
    let keys = KEYS.replace("['m']", "['m', 'gpt-4o', 'n:latest']");
    let gateway =
        Gateway::start(&(provider("a", &server, "models = ['m', 'gpt-*', 'n:latest']") + &keys));
    for name in ["m:latest", "gpt-4o:latest", "n"] {
        assert_eq!(send(&gateway, "POST /api/chat", "sk-app", hello(name)).provider(), "a");
    }
    let asked = Vec::from_iter(server.requests().iter().map(|it| it.json()["model"].clone()));
    assert_eq!(asked, ["m", "gpt-4o", "n:latest"]);
    send(&gateway, "POST /api/chat", "sk-app", hello("gpt-5:latest")).error(401);
}

#[test]
fn loading_a_model_counts_against_a_keys_limits() {
    let server = healthy();
    let gateway = Gateway::start(&(provider("a", &server, "") + KEYS + "rate_limit.rpm = 2"));
    let statuses = ["POST /api/generate", "POST /api/embed", "POST /api/chat"]
        .map(|line| send(&gateway, line, "sk-app", json!({"model": "m"})).status);
    assert_eq!((statuses, server.requests().len()), ([200, 200, 429], 0));
}

#[test]
fn pulling_and_deleting_need_the_admin_token_once_there_are_keys() {
    for more in ["", "[extensions.auth]\nallow_anonymous = true"] {
        let gateway = Gateway::start(&format!("admin_token = 'sk-admin'\n{KEYS}{more}"));
        for line in ["POST /api/pull", "DELETE /api/delete"] {
            let statuses =
                ["", "sk-app", "sk-admin"].map(|key| send(&gateway, line, key, json!({})).status);
            assert_eq!(statuses, [401, 401, 400], "{line} {more}");
        }
    }
}

#[test]
fn without_keys_web_pages_are_kept_out() {
    let gateway = Gateway::start("");
    for line in [
        "POST /api/chat",
        "POST /api/pull",
        "DELETE /api/delete",
        "GET /api/tags",
        "POST /v1beta/models/m:generateContent",
    ] {
        for header in [("origin", "https://site.example"), ("host", "rebound.example")] {
            let refusal = gateway.send(line, &[header], "{}").error(403);
            assert_contains(refusal, "may not use this gateway");
        }
    }
}

#[test]
fn a_quiet_stream_gets_lines_that_clients_can_read() {
    let (server, hung_up) = stalling(delta("first"));
    let config = provider("a", &server, "") + "[gateway]\nstream_keep_alive = 1";
    let gateway = Gateway::start(&config);
    let mut response = gateway.post("/api/chat", hello("m"));
    let lines = response.until("1970");
    let text = |line| serde_json::from_str::<Value>(line).unwrap()["message"]["content"].clone();
    assert_eq!(Vec::from_iter(lines.lines().map(text)), ["first", ""]);
    drop(response);
    hung_up.wait();
}
