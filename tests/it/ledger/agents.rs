//! The daemon's model calls are in the same books.

use std::time::Duration;

use crabtalk::protocol::{Request, wire};
use serde_json::Value;

use super::rig::Gateway;
use crate::support::server::Reply;
use crate::support::{Answer, Daemon, Home, Provider, assert_contains, wait_until};

/// Each answer of the scripted provider has 7 output tokens, and so costs 7 cents.
const PRICE: &str =
    "[pricing.mock-1]\nprompt_cost_per_million = 0\ncompletion_cost_per_million = 10000\n";

fn usage(home: &Home) -> Value {
    home.run(&["usage", "--total", "--json"]).json()
}

#[test]
fn a_turn_and_its_title_are_metered_under_the_agent_and_seen_by_a_gateway_beside_it() {
    let provider = Provider::echo();
    let home = Home::with(&provider, PRICE);
    let (daemon, _gateway) = (Daemon::start(&home), Gateway::on(&home));
    daemon.say("hello").ok();
    wait_until("the title to be booked", || usage(&home)[0]["requests"] == 2);
    assert_eq!(provider.server.requests().len(), 2);
    let line = &usage(&home)[0];
    assert!(line["key"] == "agent:crab" && line["cost_usd"] == 0.14, "{line}");
    assert_eq!(line["estimated_requests"], 0);
    assert_eq!(home.run(&["ctl", "usage", "--json"]).json(), usage(&home));
}

#[test]
fn a_turn_whose_provider_counts_nothing_is_marked_as_an_estimate() {
    let events = "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"},\"finish_reason\":\"stop\"}]}\n\n\
                  data: [DONE]\n\n";
    let provider = Provider::scripted([Answer::Raw(Reply::new(200, "text/event-stream", events))]);
    let home = Home::with(&provider, PRICE);
    let daemon = Daemon::start(&home);
    daemon.say("hello").ok();
    wait_until("the title to be booked", || usage(&home)[0]["requests"] == 2);
    assert_eq!(usage(&home)[0]["estimated_requests"], 1);
}

#[test]
fn a_capped_agent_stops_and_says_so_also_after_a_restart() {
    let provider = Provider::echo();
    let home = Home::with(
        &provider,
        &format!("{PRICE}[extensions.budget.keys.'agent:crab']\nbudget = 0.05"),
    );
    let daemon = Daemon::start(&home);
    daemon.say("hello").ok();
    assert_contains(
        daemon.say("more").end.error,
        "the agent `crab` has spent $0.0700 of its $0.0500 budget",
    );
    daemon.stop();
    assert_contains(Daemon::start(&home).say("more").end.error, "has spent");
    assert_eq!(provider.server.requests().len(), 1);
}

/// About 20,000 tokens. Instructions and tools add a few thousand.
fn long_prompt() -> String {
    "the tide turns again ".repeat(5000)
}

#[test]
fn an_agent_without_limits_is_billed_for_the_prompt_of_a_call_that_timed_out() {
    let silent = Reply::stream("text/event-stream", |client| {
        client.wait_for_hang_up();
        Ok(())
    });
    let provider = Provider::scripted([Answer::Raw(silent)]);
    let home = Home::with(&provider, "");
    home.write("config.toml", provider.config().replace("models =", "timeout = 1\nmodels ="));
    let daemon = Daemon::start(&home);
    assert_contains(daemon.say(&long_prompt()).end.error, "its `timeout`");
    wait_until("the call to be booked", || usage(&home)[0]["estimated_requests"] == 1);
    let line = &usage(&home)[0];
    assert!((18_000..32_000).contains(&line["prompt_tokens"].as_u64().unwrap()), "{line}");
}

#[test]
fn a_running_call_holds_its_prompt_against_the_agents_token_limit() {
    let provider = Provider::scripted([Answer::Stall("…".into())]);
    let home = Home::with(&provider, "[extensions.rate_limit]\ntpm = 15000");
    let (daemon, _gateway) = (Daemon::start(&home), Gateway::on(&home));
    let mut long = daemon.begin(daemon.message(&long_prompt()));
    let session = long.session();
    long.first_words();
    let mut short = daemon.begin(wire::StreamMsg { new_chat: true, ..daemon.message("hi") });
    short.start();
    // Time enough for a call that was let in to reach the provider.
    std::thread::sleep(Duration::from_millis(500));
    daemon.ask(Request::Cancel(wire::CancelMsg { session, prompt: None })).unwrap();
    wait_until("the refusal", || {
        home.run(&["ctl", "logs", "--json"]).stdout.contains("rate limit")
    });
    assert_eq!(provider.requests().len(), 1);
}
