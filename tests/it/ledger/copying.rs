//! `crabtalk storage copy`.

use serde_json::{Value, json};

use super::rig::*;
use crate::support::assert_contains;

fn reports(gateway: &Gateway) -> [Value; 5] {
    let usage = "/v1/usage?by=team,key,user,model";
    [usage, "/v1/budget", "/v1/logs", "/v1/admin/keys", "/v1/admin/teams"]
        .map(|it| gateway.report(it))
}

#[test]
fn keys_spend_and_usage_go_round_every_store_unchanged_and_a_second_copy_adds_nothing() {
    let (provider, postgres, redis) = (provider(), Postgres::start(), Redis::start());
    let home = home(&provider, "");
    let (base, gateway) = (home.read("config.toml"), Gateway::on(&home));
    gateway.admin("POST", "/v1/admin/teams", json!({"name": "x", "budget": 0.04})).expect(201);
    let key = gateway.create_key(json!({"name": "app", "team": "x", "budget": 1}));
    for user in ["ada", "bob", "ada"] {
        let mut request = ask("m", "hello");
        request["user"] = user.into();
        gateway.chat_with(&key, request).expect(200);
    }
    let before = reports(&gateway);
    let copy = |to: &str| home.run(&["storage", "copy", "--to", to]);
    assert_contains(copy(&postgres.url()).failed(), "another gateway is using");
    gateway.stop();

    let file = format!("[storage]\npath = '{}'\n", home.path("last.db").display());
    for storage in [postgres.storage(), redis.storage(), file] {
        home.write("next.toml", &storage);
        for _ in 0..2 {
            assert_eq!(
                copy(home.path("next.toml").to_str().unwrap()).ok(),
                "Copied 1 key, 1 team, 0 providers, the usage of 3 requests ($0.0300) and 3 log records.\n"
            );
        }
        home.write("config.toml", format!("{base}{storage}"));
        assert_eq!(reports(&Gateway::on(&home)), before, "{storage}");
    }

    let gateway = Gateway::on(&home);
    assert_eq!(burst(&[&gateway], &key), 1);
    gateway.stop();
    let back =
        home.run(&["storage", "copy", "--from", &postgres.url(), "--to", "../.crabtalk/last.db"]);
    assert_contains(back.failed(), "copy into an empty store");
    let missing = home.run(&["storage", "copy", "--from", "typo.db", "--to", "new.db"]);
    assert_contains(missing.failed(), "no database at typo.db");
    assert_contains(copy("host=127.0.0.1 password=secret").failed(), "postgres://");
}
