//! Spend by team, end user and tag, as JSON, a table and CSV.

use serde_json::{Value, json};

use super::rig::*;
use crate::support::assert_contains;

const TEAM: &str = "[teams.x]\n[[keys]]\nname = 'a'\nkey = 'sk-a'\nteam = 'x'\n\
    [[keys]]\nname = 'b'\nkey = 'sk-b'\n";

fn call(gateway: &Gateway, key: &str, prompt: &str, user: Option<&str>, tags: &str) -> u16 {
    let mut request = ask("m", prompt);
    request.as_object_mut().unwrap().extend(user.map(|user| ("user".into(), user.into())));
    let headers = [("x-api-key", key), ("x-crabtalk-tags", tags)];
    gateway.send("POST /v1/chat/completions", &headers, request.to_string()).status
}

#[test]
fn spend_is_reported_by_team_end_user_and_tag() {
    on_every_store(|storage| {
        let provider = provider();
        let gateway = Gateway::on(&home(&provider, &format!("{storage}{TEAM}")));
        call(&gateway, "sk-a", "hello", Some("ann"), "prod, search,prod");
        call(&gateway, "sk-a", "hello", None, "prod");
        call(&gateway, "sk-b", "hello", Some("ann"), "");
        let mut message = ask("m", "hello");
        (message["max_tokens"], message["metadata"]) = (9.into(), json!({"user_id": "bo"}));
        gateway.call("POST", "/v1/messages", "sk-b", message).expect(200);
        assert_eq!(call(&gateway, "sk-a", "hello", None, "1,2,3,4,5,6,7,8,9,10,11"), 400);

        for (by, filter, expected) in [
            ("team", "", json!({"": 0.02, "x": 0.02})),
            ("user", "", json!({"": 0.01, "ann": 0.02, "bo": 0.01})),
            ("tag", "team=x", json!({"prod": 0.02, "search": 0.01})),
            ("key", "user=ann&tag=prod", json!({"a": 0.01})),
            ("model", "until=2020-01-01", json!({})),
        ] {
            let lines = gateway.report(&format!("/v1/usage?by={by}&{filter}"));
            let line =
                |line: &Value| (line[by].as_str().unwrap().to_owned(), line["cost_usd"].clone());
            assert_eq!(
                Value::Object(lines.as_array().unwrap().iter().map(line).collect()),
                expected
            );
        }
        assert_contains(
            gateway.admin("GET", "/v1/usage?by=x", Value::Null).expect(400).body,
            "`by`",
        );
    });
}

#[test]
fn a_table_shows_what_the_cache_saved_and_csv_keeps_a_formula_as_text() {
    let provider = provider();
    let home = home(&provider, TEAM);
    let gateway = Gateway::on(&home);
    call(&gateway, "sk-a", "cached", Some("=SUM(A1,\"x\")"), "");
    call(&gateway, "sk-b", "hello", None, "");
    let csv = home.run(&["ctl", "usage", "--team", "x", "--by", "user", "--csv"]).ok();
    let (heading, line) = csv.split_once('\n').unwrap();
    assert!(heading.starts_with("user,requests,") && heading.ends_with(",cost_usd"), "{csv}");
    assert_eq!(line, "\"'=SUM(A1,\"\"x\"\")\",1,0,100,100,80,0,0,0.8000,0.001200,0.008800\n");

    let none = home.run(&["ctl", "usage", "--user", "nobody", "--by", "user", "--csv"]).ok();
    assert_eq!(none.trim_end(), heading);
    let backwards = home.run(&["usage", "--since", "2027-02-01", "--until", "2027-01-01"]).failed();
    assert!(backwards.contains("--since 2027-02-01 is after --until 2027-01-01"), "{backwards}");

    gateway.stop();
    assert_eq!(home.run(&["usage", "--total", "--team", "x", "--by", "user", "--csv"]).ok(), csv);
    let table = home.run(&["usage", "--total", "--by", "team"]).ok();
    let total: Vec<_> = table.lines().last().unwrap().split_whitespace().collect();
    assert_eq!(total, ["Total", "2", "200", "80", "(40%)", "200", "$0.0188", "$0.0012"]);
}
