//! Where a Gemini client's key goes, and what its calls cost.

use serde_json::{Value, json};

use super::server::{Gateway, Response};
use super::upstream::{SECRET, healthy, provider, stalling};
use crate::support::server::{Reply, Server};
use crate::support::{Home, assert_contains, wait_for};

const KEY: &str = "sk-in-the-query";
const ADMIN: &str = "admin_token = 'sk-admin'\n";

fn hello() -> Value {
    json!({"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]})
}

fn logs(gateway: &Gateway) -> Value {
    gateway.send("GET /v1/logs", &[("x-api-key", "sk-admin")], "").json()
}

fn chunk(text: &str) -> Value {
    json!({"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}}]})
}

#[test]
fn a_key_in_the_query_is_checked_and_reaches_no_log_and_no_provider() {
    let mut answer = chunk("Hi");
    answer["usageMetadata"] = json!({"promptTokenCount": 7, "candidatesTokenCount": 3});
    let (google, other) = (Server::start(move |_| Reply::json(200, answer.clone())), healthy());
    let providers =
        provider("a", &google, "kind = 'google'\nmodels = ['g']") + &provider("b", &other, "");
    let home = Home::new();
    home.write(
        "config.toml",
        format!("{ADMIN}{providers}[[keys]]\nname = 'app'\nkey = '{KEY}'\nmodels = ['*']"),
    );
    let gateway = Gateway::run(home, &["serve", "-v", "--bind", "127.0.0.1:0"]);
    let ask = |path: &str, key: &str| gateway.post(&format!("{path}?key={key}"), hello());

    for path in ["/v1beta/models/g:generateContent", "/v1/models/m:generateContent"] {
        assert_eq!(ask(path, KEY).json()["candidates"][0]["content"]["parts"][0]["text"], "Hi");
        let mut refusal = ask(path, &format!("{KEY}-not"));
        assert_eq!(refusal.json()["error"]["status"], "UNAUTHENTICATED");
    }
    for path in ["/v1beta/models/gone:generateContent", "/v1beta/models/m:sing", "/v1beta/files"] {
        assert!(!ask(path, KEY).error(404).contains(KEY));
    }
    let mut listed = gateway.send("GET /v1/models", &[("x-goog-api-key", KEY)], "");
    assert_eq!(listed.json()["models"][0]["name"], "models/g");

    let (sent, booked) = ([google.requests(), other.requests()].concat(), logs(&gateway));
    assert_eq!((sent.len(), sent[0].header("x-goog-api-key")), (2, SECRET));
    assert!(!format!("{sent:?} {booked} {}", gateway.log()).contains(KEY));
    let first = booked.as_array().unwrap().last().unwrap();
    assert_eq!([&first["prompt_tokens"], &first["completion_tokens"]], [7, 3]);
}

#[test]
fn the_cache_tells_apart_models_that_only_the_path_names() {
    let server = healthy();
    let gateway =
        Gateway::start(&(provider("a", &server, "models = ['m', 'n']") + "[extensions.cache]"));
    let cache = ["m", "n", "m"].map(|model| {
        let response = gateway.post(&format!("/v1beta/models/{model}:generateContent"), hello());
        (response.status, response.header("x-crabtalk-cache") == "hit")
    });
    assert_eq!(cache, [(200, false), (200, false), (200, true)]);
}

#[test]
fn a_forwarded_stream_that_is_dropped_is_billed_for_what_came() {
    let mut opening = chunk(&"four score and seven ".repeat(100));
    opening["usageMetadata"] = json!({"promptTokenCount": 7});
    let (server, hung_up) = stalling(format!("data: {opening}\r\n\r\n"));
    let gateway = Gateway::start(&(ADMIN.to_owned() + &provider("a", &server, "kind = 'google'")));
    let mut stream: Response =
        gateway.post("/v1beta/models/m:streamGenerateContent?alt=sse", hello());
    assert_contains(stream.until("\r\n\r\n"), "four score");
    drop(stream);
    hung_up.wait();
    let booked = wait_for("the bill", || logs(&gateway).get(0).cloned());
    assert_eq!(booked["prompt_tokens"], 7);
    assert!((300..700).contains(&booked["completion_tokens"].as_u64().unwrap()), "{booked}");
}
