//! The routes other than chat, and the headers that replies carry.

use std::io::ErrorKind;

use serde_json::{Value, json};

use super::server::{Gateway, hello};
use super::upstream::{self, SECRET, counting, healthy, provider};
use crate::support::assert_contains;
use crate::support::server::{Reply, Server};

fn ids(list: &Value) -> Vec<&str> {
    list["data"].as_array().unwrap().iter().map(|model| model["id"].as_str().unwrap()).collect()
}

#[test]
fn models_are_listed_once_each_for_both_kinds_of_client() {
    let server = healthy();
    let config = provider("a", &server, "models = ['m', 'org/n']") + &provider("b", &server, "");
    let gateway = Gateway::start(&(config + "[aliases]\nfast = 'm'\ndangling = 'gone'"));
    assert_contains(&gateway.banner, "(2 models, 2 providers, 0 extensions)");
    for path in ["/v1/models", "/anthropic/v1/models?limit=1000"] {
        let list = gateway.get(path).json();
        assert_eq!(ids(&list), ["m", "org/n", "fast"]);
        assert_eq!((&list["object"], &list["has_more"]), (&json!("list"), &json!(false)));
        assert_eq!(list["data"][0]["display_name"], "m");
    }
    assert_eq!(gateway.get("/v1/models/org%2Fn").json()["owned_by"], "a");
    gateway.get("/v1/models/gone").error(404);
}

#[test]
fn a_key_sees_its_own_models_and_health_needs_none() {
    let keys = "[[keys]]\nname = 'app'\nkey = 'sk-app'\nmodels = ['n']";
    let gateway = Gateway::start(&(provider("a", &healthy(), "models = ['m', 'n']") + keys));
    gateway.get("/v1/models").error(401);
    let list = gateway.send("GET /v1/models", &[("authorization", "Bearer sk-app")], "").json();
    assert_eq!(ids(&list), ["n"]);
    assert_eq!(gateway.get("/health").json(), json!({"status": "ok"}));
}

#[test]
fn every_reply_has_its_own_request_id_and_the_providers_is_kept_beside_it() {
    let server = Server::start(|request| {
        upstream::answer(request).header("x-request-id", "theirs").header("set-cookie", "a=b")
    });
    let gateway = Gateway::start(&provider("a", &server, ""));
    let replies =
        [gateway.chat("m"), gateway.chat("gone"), gateway.get("/health"), gateway.get("/nothing")];
    let ids: std::collections::BTreeSet<_> =
        replies.iter().map(|reply| &reply.headers["x-request-id"]).collect();
    assert_eq!(ids.len(), 4);
    assert_eq!(
        (replies[0].header("x-upstream-request-id"), replies[0].header("set-cookie")),
        ("theirs", "")
    );
}

#[test]
fn messages_go_to_anthropic_with_the_clients_version_and_betas_but_not_its_key() {
    let reply = r#"{"type":"message", "content":[], "usage":{"input_tokens":3,"output_tokens":1}}"#;
    let server = Server::start(move |_| Reply::new(200, "application/json", reply));
    let gateway = Gateway::start(&provider("a", &server, "kind = 'anthropic'"));
    let headers =
        [("anthropic-version", "2026-10-21"), ("anthropic-beta", "x-1"), ("x-api-key", "unused")];
    for line in ["POST /v1/messages?beta=true", "POST /anthropic/v1/messages"] {
        assert_eq!(gateway.send(line, &headers, hello("m", false).to_string()).text(), reply);
        let sent = server.requests().pop().unwrap();
        assert_eq!(headers.map(|(name, _)| sent.header(name)), ["2026-10-21", "x-1", SECRET]);
    }
}

#[test]
fn tokens_are_counted_by_a_provider_that_can_and_estimated_otherwise() {
    let counter = counting(|seen, _| match seen {
        0 => Reply::json(200, json!({"input_tokens": 4242})),
        1 => upstream::error(400),
        _ => upstream::error(503),
    });
    let other = healthy();
    let config =
        provider("a", &counter, "kind = 'anthropic'") + &provider("b", &other, "models = ['n']");
    let gateway = Gateway::start(&config);
    let count = |model| {
        let messages = json!([{"role": "user", "content": "word ".repeat(400)}]);
        gateway.post(
            "/anthropic/v1/messages/count_tokens",
            json!({"model": model, "messages": messages}),
        )
    };
    assert_eq!(count("m").json(), json!({"input_tokens": 4242}));
    assert_eq!(counter.requests()[0].path, "/v1/messages/count_tokens");
    count("m").error(400);
    for model in ["m", "n"] {
        assert!((300..700).contains(&count(model).json()["input_tokens"].as_u64().unwrap()));
    }
    assert!(other.requests().is_empty());
}

#[test]
fn embeddings_and_images_are_forwarded_with_retries_and_aliases() {
    let reply = r#"{"data":[{"embedding":"AACAPw=="}], "usage":{"prompt_tokens":1}}"#;
    let server = counting(move |seen, _| {
        if seen == 0 { upstream::error(503) } else { Reply::new(200, "application/json", reply) }
    });
    let gateway = Gateway::start(&(provider("a", &server, "") + "[aliases]\nfast = 'm'"));
    for path in ["/v1/embeddings", "/v1/images/generations"] {
        assert_eq!(gateway.post(path, json!({"model": "fast", "input": [1, 2]})).text(), reply);
        let sent = server.requests().pop().unwrap();
        assert_eq!(
            (sent.path.as_str(), sent.json()),
            (path, json!({"model": "m", "input": [1, 2]}))
        );
    }
}

#[test]
fn speech_is_passed_on_as_it_comes_and_a_cut_is_not_hidden() {
    let resume = upstream::Cue::new();
    let cue = resume.clone();
    let server = Server::start(move |_| {
        let cue = cue.clone();
        Reply::stream("audio/mpeg", move |out| {
            out.send([0xff, 0xfb, 0])?;
            cue.wait();
            Err(ErrorKind::BrokenPipe.into())
        })
    });
    let gateway = Gateway::start(&provider("a", &server, ""));
    let mut response =
        gateway.post("/v1/audio/speech", json!({"model": "m", "input": "Hi", "voice": "alloy"}));
    assert_eq!(response.header("content-type"), "audio/mpeg");
    assert_eq!(response.piece().unwrap(), [0xff, 0xfb, 0]);
    resume.give();
    assert!(response.bytes().is_empty() && response.cut);
}

#[test]
fn a_recording_reaches_the_provider_intact_under_the_models_real_name() {
    let form = |model: &str| {
        let file = b"--edge\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.wav\"\r\n\r\n\xff\x00\r\n--ed";
        let field = format!(
            "\r\n--edge\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\n{model}\r\n--edge--\r\n"
        );
        [file, field.as_bytes()].concat()
    };
    let server = Server::start(|_| Reply::new(200, "text/plain", "hello there"));
    let gateway = Gateway::start(&(provider("a", &server, "") + "[aliases]\nears = 'm'"));
    let (line, content_type) =
        ("POST /v1/audio/transcriptions", "multipart/form-data; boundary=edge");
    assert_eq!(
        gateway.send(line, &[("content-type", content_type)], form("ears")).text(),
        "hello there"
    );
    let sent = server.requests().remove(0);
    assert_eq!((sent.header("content-type"), &sent.body), (content_type, &form("m")));
    assert_contains(gateway.send(line, &[], "{}").error(400), "multipart/form-data");
}

#[test]
fn a_provider_without_the_endpoint_is_skipped_or_named() {
    let (claude, other) = (healthy(), Server::start(|_| Reply::json(200, json!({"data": []}))));
    let config = provider("claude", &claude, "kind = 'anthropic'\nmodels = ['m', 'only']")
        + &provider("other", &other, "weight = 0");
    let gateway = Gateway::start(&config);
    let embed = |model| gateway.post("/v1/embeddings", json!({"model": model, "input": "Hi"}));
    assert_eq!(embed("m").provider(), "other");
    assert_contains(embed("only").error(400), "`claude`, which does not support /v1/embeddings");
    assert!(claude.requests().is_empty());
}
