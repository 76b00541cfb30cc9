//! The admin API, the audit log and metrics.

use serde_json::{Value, json};

use super::rig::*;
use crate::gateway::server::Response;
use crate::support::{Home, assert_contains};

const NOTHING: Value = Value::Null;

#[test]
fn every_admin_route_is_closed_without_the_token() {
    let provider = provider();
    let (with_token, without) = (home(&provider, KEYS), Home::new());
    for home in [&with_token, &without] {
        let gateway = Gateway::on(home);
        let description = gateway.call("GET", "/openapi.json", "", NOTHING).expect(200).json();
        let mut closed = 0;
        for (path, operations) in description["paths"].as_object().unwrap() {
            for (method, operation) in operations.as_object().unwrap() {
                if operation["security"] == json!([{"admin_token": []}]) {
                    for token in ["", "wrong", "sk-a"] {
                        gateway
                            .call(
                                &method.to_uppercase(),
                                &path.replace("{name}", "a"),
                                token,
                                NOTHING,
                            )
                            .expect(401);
                    }
                    closed += 1;
                }
            }
        }
        assert_eq!(closed, 22);
        gateway.call("GET", "/dash/api/routing", "", NOTHING).expect(401);
        gateway.call("POST", "/dash/api/sign-in", "", json!({"ticket": ""})).expect(401);
    }
}

#[test]
fn a_key_is_patched_by_merging_and_takes_effect_at_once() {
    on_every_store(|storage| {
        let provider = provider();
        let home = home(&provider, storage);
        let gateway = Gateway::on(&home);
        let secret = gateway.create_key(
            json!({"name": "团队/a b", "models": ["m"], "rate_limit": {"rpm": 1, "tpm": 9000}}),
        );
        let path = "/v1/admin/keys/%E5%9B%A2%E9%98%9F%2Fa%20b";
        assert_eq!([gateway.chat_as(&secret).status, gateway.chat_as(&secret).status], [200, 429]);

        let patch = json!({"models": null, "rate_limit": {"requests_per_minute": 5}});
        let patched = gateway.admin("PATCH", path, patch).expect(200).json();
        assert_eq!(
            (&patched["models"], &patched["rate_limit"]),
            (&json!(["*"]), &json!({"rpm": 5, "tpm": 9000}))
        );
        assert_eq!(gateway.admin("PATCH", path, patched.clone()).expect(200).json(), patched);
        assert_eq!(gateway.report("/v1/admin/keys"), json!([patched]));
        gateway.chat_as(&secret).expect(200);

        gateway.admin("DELETE", path, NOTHING).expect(204);
        gateway.admin("GET", path, NOTHING).expect(404);
    });
}

#[test]
fn bad_requests_are_refused_with_their_cause() {
    let provider = provider();
    let home = home(&provider, KEYS);
    let gateway = Gateway::on(&home);
    gateway.create_key(json!({"name": "made"}));
    let (keys, providers) = ("/v1/admin/keys", "/v1/admin/providers");
    for (method, path, body, status, cause) in [
        ("POST", keys, json!([]), 400, "JSON object"),
        ("POST", keys, json!({}), 400, "needs a `name`"),
        ("POST", keys, json!({"name": "made"}), 409, "already exists"),
        ("POST", keys, json!({"name": "a"}), 409, "already exists"),
        ("POST", keys, json!({"name": "agent:crab"}), 400, "reserved"),
        ("POST", keys, json!({"name": ".."}), 400, "reserved"),
        ("POST", keys, json!({"name": "x", "rate_limit": {"rmp": 1}}), 400, "rate_limit.rmp"),
        ("POST", keys, json!({"name": "x", "rate_limit": {"rpm": -1}}), 400, "rate_limit.rpm"),
        ("POST", keys, json!({"name": "x", "budget": -1}), 400, "budget must be"),
        ("PATCH", "/v1/admin/keys/made", json!({"name": "new"}), 400, "cannot be changed"),
        ("PATCH", "/v1/admin/keys/made", json!({"key": "mine"}), 400, "rotate the key"),
        ("PATCH", "/v1/admin/keys/a", json!({"budget": 1}), 403, "config file"),
        ("DELETE", "/v1/admin/keys/a", NOTHING, 403, "config file"),
        ("DELETE", "/v1/admin/keys/none", NOTHING, 404, "no key named"),
        ("PATCH", "/v1/admin/providers/main", json!({"weight": 2}), 403, "config file"),
        ("DELETE", "/v1/admin/providers/main", NOTHING, 403, "config file"),
        ("POST", providers, json!({"name": "x", "kind": "opnai"}), 400, "kind"),
        ("POST", providers, json!({"name": "x", "api_key_command": "true"}), 400, "config file"),
        (
            "POST",
            providers,
            json!({"name": "x", "base_url": "http://127.0.0.1:1"}),
            502,
            "name its models",
        ),
        ("GET", "/v1/logs?since=yesterday", NOTHING, 400, "`since`"),
        ("POST", "/v1/usage", NOTHING, 405, "GET"),
    ] {
        assert_contains(gateway.admin(method, path, body).expect(status).body, cause);
    }
    assert_eq!(gateway.report(providers).as_array().unwrap().len(), 1);
}

#[test]
fn a_dynamic_provider_lists_its_models_serves_at_once_and_survives_a_restart() {
    let (main, added) = (provider(), provider());
    let home = home(&main, "");
    let gateway = Gateway::on(&home);
    let settings = json!({"name": "added", "kind": "custom", "base_url": added.url(), "api_key": "first-secret"});
    let created = gateway.admin("POST", "/v1/admin/providers", settings).expect(201).json();
    assert_eq!(
        (&created["models"], &created["source"]),
        (&json!(["listed-1", "listed-2"]), &json!("dynamic"))
    );
    // What a listing shows can be sent back, and the mask does not replace the secret.
    gateway.admin("PATCH", "/v1/admin/providers/added", created).expect(200);
    gateway.chat_with("", ask("listed-1", "hello")).expect(200);
    gateway
        .admin("PATCH", "/v1/admin/providers/added", json!({"api_key": "second-secret"}))
        .expect(200);
    drop(gateway);

    let gateway = Gateway::on(&home);
    gateway.chat_with("", ask("listed-1", "hello")).expect(200);
    let keys: Vec<_> =
        added.requests().iter().map(|request| request.header("authorization").to_owned()).collect();
    assert_eq!(keys, ["Bearer first-secret", "Bearer first-secret", "Bearer second-secret"]);
    gateway.admin("DELETE", "/v1/admin/providers/added", NOTHING).expect(204);
    gateway.chat_with("", ask("listed-1", "hello")).expect(404);
}

#[test]
fn a_secret_in_a_providers_url_is_masked_and_survives_being_sent_back() {
    let provider = provider();
    let home = home(&provider, "");
    let gateway = Gateway::on(&home);
    let url = format!("{}/v1?code=hidden&api-version=1", provider.url());
    let settings = json!({"name": "added", "base_url": url, "models": ["new"]});
    let listed = gateway.admin("POST", "/v1/admin/providers", settings).expect(201).json();
    assert_eq!(listed["base_url"], url.replace("hidden", "****"));
    gateway.admin("PATCH", "/v1/admin/providers/added", listed).expect(200);
    gateway.chat_with("", ask("new", "hello")).expect(200);
    assert_contains(&provider.requests()[0].path, "code=hidden");
}

#[test]
fn no_listing_log_or_file_shows_a_secret() {
    let provider = provider();
    let configured = "sk-configured-0123456789abcdef";
    let home = home(
        &provider,
        &format!("[[keys]]\nname = 'a'\nkey = '{configured}'\n[extensions.logging]"),
    );
    let gateway = Gateway::spawn(&home, home.command(&["serve", "--bind", "127.0.0.1:0", "-vvv"]));
    let made = gateway.create_key(json!({"name": "made"}));
    let mut shown = gateway.chat_with(&made, ask("m", "fail")).expect(500).body;
    shown += &gateway.chat_as(&format!("{configured}x")).expect(401).body;
    for path in
        ["/v1/admin/keys", "/v1/admin/providers", "/v1/logs", "/metrics", "/dash/api/routing"]
    {
        shown += &gateway.admin("GET", path, NOTHING).expect(200).body;
    }
    shown += &gateway.log();
    gateway.stop();
    for file in ["crabtalk.db", "crabtalk.db-wal"] {
        shown += &String::from_utf8_lossy(&std::fs::read(home.path(file)).unwrap_or_default());
    }
    assert_contains(&shown, "request failed");
    for secret in [configured, &made, PROVIDER_KEY, ADMIN] {
        assert!(!shown.contains(secret), "{secret} is shown");
    }
}

#[test]
fn the_log_follows_each_request_by_its_id_and_keeps_only_so_many() {
    on_every_store(|storage| {
        let provider = provider();
        let home = home(&provider, &format!("{storage}{KEYS}[extensions.audit]\nmax_records = 3"));
        let gateway = Gateway::on(&home);
        let mut tail = Response::read(gateway.open("GET", "/v1/logs/tail", ADMIN, ""));
        let id = |key, model| {
            Value::from(gateway.chat_with(key, ask(model, "hello")).headers["x-request-id"].clone())
        };
        let [_, second, third, refused] =
            [id("sk-a", "m"), id("sk-a", "other"), id("sk-b", "m"), id("sk-a", "gone")];
        tail.until(refused.as_str().unwrap());

        let ids = |query: &str| {
            let lines = gateway.report(&format!("/v1/logs?{query}"));
            lines
                .as_array()
                .unwrap()
                .iter()
                .map(|line| line["request_id"].clone())
                .collect::<Value>()
        };
        assert_eq!(ids(""), json!([refused, third, second]));
        assert_eq!(
            [ids("key=b"), ids("model=other"), ids("limit=1")],
            [json!([third]), json!([second]), json!([refused])]
        );
        assert_eq!([ids("until=1000"), ids("since=99999999999999")], [json!([]), json!([])]);
    });
}

#[test]
fn metrics_count_by_model_and_provider_and_no_client_can_name_a_series() {
    let provider = provider();
    let home = home(&provider, "");
    let gateway = Gateway::on(&home);
    let mut streamed = ask("m", "hello");
    streamed["stream"] = true.into();
    for request in [streamed, ask("m", "hello"), ask("m", "fail"), ask("made-up", "hello")] {
        gateway.chat_with("", request);
    }
    let metrics = gateway.call("GET", "/metrics", "", NOTHING).expect(200).body;
    for sample in [
        r#"crabtalk_requests_total{model="m",provider="main",status="200"} 2"#,
        r#"crabtalk_requests_total{model="",provider="",status="404"} 1"#,
        r#"crabtalk_errors_total{model="m",provider="main"} 1"#,
        r#"crabtalk_tokens_total{model="m",provider="main",kind="output"} 200"#,
        r#"crabtalk_spend_dollars_total{model="m",provider="main"} 0.02"#,
        r#"crabtalk_request_duration_seconds_bucket{le="+Inf",model="m",provider="main"} 3"#,
        r#"crabtalk_time_to_first_token_seconds_count{model="m",provider="main"} 1"#,
        r#"crabtalk_provider_failures_total{provider="main"} 1"#,
        "crabtalk_requests_in_flight 0",
    ] {
        assert_contains(&metrics, &format!("{sample}\n"));
    }
    assert!(!metrics.contains("made-up"));
}

#[test]
fn requests_without_a_key_are_counted_and_tailed_but_push_nothing_out_of_the_log() {
    let provider = provider();
    let gateway =
        Gateway::on(&home(&provider, &format!("{KEYS}[extensions.audit]\nmax_records = 3")));
    let mut tail = Response::read(gateway.open("GET", "/v1/logs/tail", ADMIN, ""));
    gateway.chat_as("sk-a").expect(200);
    (0..5).for_each(|_| drop(gateway.chat_as("").expect(401)));
    tail.until("an API key is required");
    let logs = gateway.report("/v1/logs");
    assert!(logs[0]["key"] == "a" && logs[1].is_null(), "{logs}");
    assert_contains(gateway.get("/metrics").text(), r#"status="401"} 5"#);
}
