//! Keys that share a team's limits, and keys that change their secret.

use serde_json::{Value, json};

use super::rig::*;
use crate::support::assert_contains;

const TEAM: &str = "[teams.x]\nbudget = 0.10\nmodels = ['m']\n\
    [[keys]]\nname = 'a'\nkey = 'sk-a'\nteam = 'x'\nbudget = 0.03\n\
    [[keys]]\nname = 'b'\nkey = 'sk-b'\nteam = 'x'\n";

fn spent(gateway: &Gateway) -> Value {
    let lines = gateway.report("/v1/budget");
    let line = |line: &Value| (line["key"].as_str().unwrap().to_owned(), line["spent_usd"].clone());
    Value::Object(lines.as_array().unwrap().iter().map(line).collect())
}

#[test]
fn a_request_counts_against_its_key_and_its_team() {
    on_every_store(|storage| {
        let provider = provider();
        let gateway = Gateway::on(&home(&provider, &format!("{storage}{TEAM}")));
        assert_contains(gateway.chat_with("sk-b", ask("other", "hi")).expect(401).body, "team `x`");
        assert_eq!([burst(&[&gateway], "sk-a"), burst(&[&gateway], "sk-b")], [3, 7]);
        assert_contains(gateway.chat_as("sk-b").expect(429).body, "the team `x` has spent $0.1000");
        assert_eq!(spent(&gateway), json!({"a": 0.03, "team:x": 0.1}));
    });
}

#[test]
fn two_gateways_hold_a_teams_budget_and_rate_exactly_through_a_burst_and_a_restart() {
    on_every_server(|server| {
        let provider = provider();
        let home = home(&provider, &server.storage());
        let (first, second) = (Gateway::on(&home), Gateway::on(&home));
        for (team, limits) in
            [("rich", json!({"rate_limit": {"rpm": 12}})), ("poor", json!({"budget": 0.12}))]
        {
            first.admin("POST", "/v1/admin/teams", json!({"name": team})).expect(201);
            second.admin("PATCH", &format!("/v1/admin/teams/{team}"), limits).expect(200);
            let keys = [1, 2]
                .map(|n| first.create_key(json!({"name": format!("{team}{n}"), "team": team})));
            let served = std::thread::scope(|scope| {
                let bursts =
                    keys.each_ref().map(|key| scope.spawn(|| burst(&[&first, &second], key)));
                bursts.map(|burst| burst.join().unwrap())
            });
            assert_eq!(served[0] + served[1], 12, "{team}");
        }
        [first, second].into_iter().for_each(Gateway::stop);
        assert_eq!(spent(&Gateway::on(&home)), json!({"team:poor": 0.12}));
    });
}

#[test]
fn a_key_cannot_be_left_without_its_team() {
    let provider = provider();
    let home = home(&provider, "[teams.fixed]");
    let gateway = Gateway::on(&home);
    let ctl =
        |line: &str| home.run(&["ctl"].into_iter().chain(line.split(' ')).collect::<Vec<_>>());
    assert_contains(ctl("keys create a --team x").failed(), "there is no team named `x`");
    ctl("teams create x --budget 5 --budget-reset monthly --rpm 9").ok();
    ctl("keys create a --team x").ok();
    assert_eq!(ctl("teams update x --unset rpm --budget 6 --json").json()["budget"], 6.0);
    assert_contains(ctl("teams delete x").failed(), "still has the key `a`");
    assert_contains(ctl("teams delete fixed").failed(), "config file");
    assert_contains(ctl("keys create team:x").failed(), "already exists");
    ctl("keys update a --unset team").ok();
    ctl("teams delete x").ok();

    let orphan = gateway.create_key(json!({"name": "b", "team": "fixed"}));
    gateway.chat_as(&orphan).expect(200);
    gateway.stop();
    home.write("config.toml", home.read("config.toml").replace("[teams.fixed]", ""));
    assert_contains(Gateway::on(&home).chat_as(&orphan).expect(401).body, "team `fixed`");
}

#[test]
fn a_rotated_key_keeps_its_spend_and_its_old_secret_for_the_grace_period() {
    let provider = provider();
    let home = home(&provider, KEYS);
    let gateway = Gateway::on(&home);
    let rotate = |grace| {
        let rotated =
            home.run(&["ctl", "--json", "keys", "rotate", "app", "--grace", grace]).json();
        rotated["key"].as_str().unwrap().to_owned()
    };
    let first = gateway.create_key(json!({"name": "app", "budget": 1}));
    let second = rotate("7d");
    assert_eq!([&first, &second].map(|key| gateway.chat_as(key).status), [200, 200]);
    let third = rotate("0");
    assert_eq!([&first, &second, &third].map(|key| gateway.chat_as(key).status), [401, 401, 200]);
    assert_eq!(spent(&gateway), json!({"app": 0.03}));

    let fourth = rotate("1h");
    gateway.admin("DELETE", "/v1/admin/keys/app", Value::Null).expect(204);
    assert_eq!([&third, &fourth].map(|key| gateway.chat_as(key).status), [401, 401]);
    assert_contains(home.run(&["ctl", "keys", "rotate", "a"]).failed(), "config file");
}

#[test]
fn a_key_keeps_its_stored_responses_through_rotations_and_a_namesake_does_not_get_them() {
    let provider = provider();
    let home = home(&provider, "");
    let gateway = Gateway::on(&home);
    let first = gateway.create_key(json!({"name": "app"}));
    let request = json!({"model": "m", "input": "Hi"});
    let id = gateway.call("POST", "/v1/responses", &first, request).expect(200).json()["id"].take();
    let path = format!("/v1/responses/{}", id.as_str().unwrap());
    for _ in 0..2 {
        let rotated = home.run(&["ctl", "--json", "keys", "rotate", "app"]).json();
        gateway.call("GET", &path, rotated["key"].as_str().unwrap(), Value::Null).expect(200);
    }
    gateway.admin("DELETE", "/v1/admin/keys/app", Value::Null).expect(204);
    let namesake = gateway.create_key(json!({"name": "app"}));
    gateway.call("GET", &path, &namesake, Value::Null).expect(404);
}
