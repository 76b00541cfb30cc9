//! Home folders that releases wrote. A fixture is never changed; a new format adds one.

use std::path::Path;

use crabtalk::protocol::wire;
use serde_json::json;

use super::*;
use crate::gateway::server::{Gateway, hello};
use crate::support::assert_contains;

/// A copy of a fixture, with its provider pointed at ours.
fn copy_of(fixture: &str, provider: &Provider) -> Home {
    let home = Home::new();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(fixture);
    assert!(
        home.program("cp")
            .arg("-R")
            .arg(source)
            .arg(home.user().join(".crabtalk"))
            .status()
            .unwrap()
            .success()
    );
    home.write(
        "config.toml",
        home.read("config.toml").replace("http://127.0.0.1:41683", &provider.server.url()),
    );
    home
}

#[test]
fn every_conversation_of_a_0_0_18_home_continues_and_keeps_its_bytes() {
    let provider = Provider::echo();
    let home = copy_of("home-0.0.18", &provider);
    let daemon = Daemon::start(&home);
    let mut listed = conversations(&daemon);
    listed.sort_by_key(|conversation| conversation.sender.clone());
    let summary: Vec<_> = listed.iter().map(|c| (&*c.sender, c.message_count)).collect();
    assert_eq!(
        summary,
        [("alice", 13), ("damaged", 5), ("orphan", 4), ("tg:12345", 6), ("user", 5)]
    );

    let remembered = [
        "README.md",
        "call_51",
        "when do I deploy",
        "third message",
        "long notes about the release",
    ];
    for (conversation, remembered) in listed.iter().zip(remembered) {
        let before = home.read(&conversation.file_path);
        let (agent, sender) = (conversation.agent.clone(), Some(conversation.sender.clone()));
        let asked = provider.requests().len();
        let turn = daemon
            .begin(wire::StreamMsg { agent, sender, ..daemon.message("go on") })
            .finish()
            .ok();
        assert_eq!((turn.session, &*turn.text), (conversation.session, "You said: go on"));
        assert_contains(provider.requests()[asked].to_string(), remembered);
        assert!(home.read(&conversation.file_path).starts_with(&before));
    }
    assert_eq!(provider.last_request()["model"], "mock-2");

    daemon.stop();
    let numbers = |all: &[wire::ConversationInfo]| {
        all.iter().map(|c| (c.session, c.sender.clone())).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(numbers(&conversations(&Daemon::start(&home))), numbers(&listed));
}

#[test]
fn the_job_memory_and_skill_of_a_0_0_18_home_are_all_there() {
    let provider = Provider::echo();
    let home = copy_of("home-0.0.18", &provider).env("TZ", "Europe/Berlin");
    let daemon = Daemon::start(&home);
    assert_eq!(fetch!(daemon, GetStats wire::GetStats {} => Stats).warnings, [""; 0]);
    let [job] =
        fetch!(daemon, ListCrons wire::ListCronsMsg {} => CronList).crons.try_into().unwrap();
    assert!(job.next_run.ends_with("T09:00:00Z") && job.session == 0, "{job:?}");
    daemon.say("/check-feeds when do I deploy?").ok();
    let sent = provider.last_request().to_string();
    assert!(sent.contains("deploys on Fridays") && sent.contains("list new items"), "{sent}");
}

#[test]
fn everything_that_an_agent_had_in_a_0_1_0_home_is_there() {
    let provider = Provider::echo();
    let home = copy_of("home-0.1.0", &provider);
    let daemon = Daemon::start(&home);
    assert_eq!(fetch!(daemon, GetStats wire::GetStats {} => Stats).warnings, [""; 0]);
    let shown = |command: &[&str]| home.run(command).ok();
    assert_contains(shown(&["agent", "show", "pilot"]), "Steers");
    assert_contains(shown(&["cron", "list", "--json"]), "Europe/Berlin");
    assert_contains(shown(&["cron", "results"]), "Noted.");
    assert_contains(shown(&["hub", "list"]), "acme/boat");
    assert_contains(shown(&["mcp", "list"]), "charts-mcp");
    assert_contains(shown(&["skill", "list"]), "check-feeds");
    assert_contains(shown(&["session", "export", "2"]), "berth 900");

    let continued = |agent: &str, session| {
        let (agent, sender) = (agent.into(), Some("user".into()));
        let asked = wire::StreamMsg { agent, sender, ..daemon.message("when do I deploy?") };
        assert_eq!(daemon.begin(asked).finish().ok().session, session);
        provider.last_request().to_string()
    };
    let sent = continued("crab", 1);
    for part in
        ["Count the 蟹", "image/png;base64,iVBOR", "call_1", "forty-two crabs", "on Fridays"]
    {
        assert_contains(&sent, part);
    }
    let sent = continued("harbour", 2);
    assert!(sent.contains("Which is free?") && !sent.contains("berth 900"), "{sent}");
}

#[test]
fn a_0_1_0_database_keeps_its_key_provider_spend_and_log() {
    let provider = Provider::echo();
    let home = copy_of("home-0.1.0", &provider);
    let key = format!("Bearer {}", home.read("editor.key").trim());
    let gateway = Gateway::run(home, &["serve"]);
    let ctl = |command: &[&str]| gateway.home.run(&[&["ctl", "--json"], command].concat()).json();
    let editor = |lines: Value, field: &str| {
        lines.as_array().unwrap().iter().find(|line| line["key"] == "editor").unwrap()[field]
            .clone()
    };
    assert_eq!(editor(ctl(&["budget"]), "remaining_usd"), 0.88);
    assert_eq!(editor(ctl(&["logs"]), "prompt_tokens"), 100);
    assert_eq!(ctl(&["providers", "list"])[1]["models"], json!(["spare-1"]));

    let body = hello("mock-1", true).to_string();
    let reply = gateway.send("POST /v1/chat/completions", &[("authorization", &key)], body);
    assert_eq!(reply.status, 200);
    assert_eq!(editor(ctl(&["usage"]), "requests"), 2);
}
