//! `crabtalk ctl` and `crabtalk usage`.

use serde_json::json;

use super::rig::*;
use crate::support::{Home, Ran, assert_contains};

fn ctl(home: &Home, line: &str) -> Ran {
    home.run(&format!("ctl {line}").split(' ').collect::<Vec<_>>())
}

/// The cells of the table's line that starts with `first`.
#[track_caller]
fn cells(table: &str, first: &str) -> String {
    let line =
        table.lines().find(|line| line.starts_with(first)).unwrap_or_else(|| panic!("{table}"));
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn keys_and_providers_are_managed_from_another_machine() {
    let provider = provider();
    let home = home(&provider, "");
    let gateway = Gateway::on(&home);
    let remote = Home::new()
        .env("CRABCTL_URL", format!("http://{}", gateway.address))
        .env("CRABCTL_TOKEN", ADMIN);
    let ctl = |line: &str| ctl(&remote, line);

    let created = ctl(
        "keys create app --models m,other --rpm 60 --tpm 9000 --budget 2.5 --budget-reset daily",
    )
    .ok();
    gateway.chat_as(cells(&created, "KEY").trim_start_matches("KEY ")).expect(200);
    ctl("keys update app --rpm 120 --unset tpm").ok();
    assert_eq!(ctl("keys get app --json").json()["rate_limit"], json!({"rpm": 120, "tpm": null}));
    assert_contains(cells(&ctl("keys list").ok(), "app"), " m,other - 120 - 2.5 daily - dynamic");
    assert_contains(cells(&ctl("budget").ok(), "app"), "app $0.0100 $2.50 $2.49 2");
    assert_eq!(
        cells(&ctl("usage --key app --model m").ok(), "app"),
        "app m 1 100 0 100 $0.0100 $0.00"
    );
    assert_contains(
        cells(&ctl("logs --key app --limit 5 --since 1700000000000").ok(), "2"),
        "app m main 200",
    );
    assert_eq!(ctl("--json logs --model other").json(), json!([]));
    ctl("cache clear").ok();
    ctl("keys delete app").ok();
    assert_contains(ctl("keys get app").failed(), "no key named `app`");

    ctl(&format!(
        "providers create more --kind ollama --base-url {}/v1 --weight 2",
        provider.url()
    ))
    .ok();
    ctl("providers update more --weight 5").ok();
    assert_eq!(ctl("providers get more --json").json()["weight"], 5);
    assert_contains(cells(&ctl("providers list").ok(), "more"), "dynamic listed-1,listed-2");
    ctl("providers update more --upstream-name fast=listed-1 --header X-A=a=1 --header X-B=b").ok();
    ctl("providers update more --header X-B=").ok();
    gateway
        .chat_with(&gateway.create_key(json!({"name": "new"})), ask("fast", "hello"))
        .expect(200);
    let sent = provider.requests().pop().unwrap();
    assert_eq!((sent.header("x-a"), sent.header("x-b")), ("a=1", ""));
    assert_eq!(sent.json()["model"], "listed-1");
    ctl("providers delete more").ok();
    assert_contains(ctl("providers delete main").failed(), "config file");
    assert_contains(ctl("--token wrong budget").failed(), "missing or wrong");
}

#[test]
fn ctl_needs_no_flags_for_the_gateway_of_its_own_home() {
    let home = Home::new();
    assert_contains(ctl(&home, "keys list").failed(), "crabtalk serve");
    let gateway = Gateway::on(&home);
    assert_eq!(ctl(&home, "keys list --json").json(), json!([]));
    assert_contains(
        ctl(&home, &format!("--url {} keys list", gateway.address)).failed(),
        "--token",
    );
}

#[test]
fn usage_is_read_from_the_store_with_nothing_running() {
    let (redis, postgres) = (Redis::start(), Postgres::start());
    for storage in [String::new(), redis.storage(), postgres.storage()] {
        let provider = provider();
        let home = home(&provider, &format!("{storage}{KEYS}"));
        assert_eq!(home.run(&["usage"]).ok(), "No usage recorded.\n");
        let gateway = Gateway::on(&home);
        ["sk-a", "sk-a", "sk-b"].into_iter().for_each(|key| drop(gateway.chat_as(key).expect(200)));
        gateway.stop();

        let table = home.run(&["usage"]).ok();
        assert_eq!(
            cells(&table, "DAY"),
            "DAY KEY MODEL REQUESTS PROMPT CACHED COMPLETION COST SAVED"
        );
        assert_eq!(cells(&table, "Total"), "Total 3 300 0 300 $0.0300 $0.00");
        assert_eq!(
            home.run(&["usage", "--key", "a", "--total", "--json"]).json()[0]["cost_usd"],
            0.02
        );
        assert_eq!(home.run(&["usage", "--until", "2020-01-01", "--json"]).json(), json!([]));
    }
}
