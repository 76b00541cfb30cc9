//! Finding, loading and refusing skills.

use std::path::Path;

use crabtalk::protocol::{Event, Response, wire};
use serde_json::{Value, json};

use super::Rig;
use crate::support::provider::{last_prompt, messages};
use crate::support::{Answer, Daemon, Home, Provider, assert_contains};

fn write_skill(home: &Home, folder: impl AsRef<Path>, name: &str, header: &str) {
    let text = format!("---\nname: {name}\n{header}\n---\n\nSteps of {name}.\n");
    home.write(folder.as_ref().join("SKILL.md"), text);
}

fn add(home: &Home, name: &str, header: &str) {
    write_skill(home, format!("local/skills/{name}"), name, header);
}

fn listed(home: &Home) -> Vec<Value> {
    home.run(&["skill", "list", "--json"]).json().as_array().unwrap().clone()
}

/// Why the daemon turns `message` down, whether before the turn starts or as its end.
fn refusal_of(rig: &Rig, message: &str) -> String {
    let mut client = rig.daemon.begin(rig.daemon.message(message));
    loop {
        match client.receive() {
            Err(refusal) => return refusal.message,
            Ok(Response::Stream(wire::StreamEvent { event: Some(Event::End(end)) })) => {
                return end.error;
            }
            Ok(_) => {}
        }
    }
}

#[test]
fn every_folder_is_searched_and_the_first_skill_of_a_name_wins() {
    let home = Home::new();
    home.write("packages/acme/kit.toml", "[package]\nname = 'kit'\nrepository = 'file:///kit'");
    let other = |tool: &str| home.user().join(format!(".{tool}/skills"));
    write_skill(&home, "local/skills/group/deep/a", "a", "");
    write_skill(&home, "local/skills/group/deep/a/examples/inner", "inner", "");
    write_skill(&home, "local/skills/.trash/hidden", "hidden", "");
    write_skill(&home, ".cache/repos/file----kit", "b", "");
    write_skill(&home, ".cache/repos/file----kit/skills/a", "a", "");
    write_skill(&home, ".cache/repos/file----kit/skills/c", "c", "");
    write_skill(&home, other("claude").join("c"), "c", "");
    write_skill(&home, other("claude").join("d"), "d", "");
    write_skill(&home, other("codex").join("e"), "e", "");
    write_skill(&home, other("openclaw").join("f"), "f", "");
    write_skill(&home, home.project(), "g", "");
    std::os::unix::fs::symlink(home.project(), home.path("local/skills/linked")).unwrap();
    std::os::unix::fs::symlink("..", home.path("local/skills/group/loop")).unwrap();

    let found: Vec<_> = listed(&home)
        .iter()
        .map(|s| format!("{} {}", s["name"], s["source"]).replace('"', ""))
        .collect();
    assert_eq!(
        found,
        ["a local", "b acme/kit", "c acme/kit", "d claude", "e codex", "f openclaw", "g local"]
    );
}

#[test]
fn headers_that_are_not_yaml_load_and_a_broken_skill_is_listed_with_the_reason() {
    let rig = Rig::start("");
    add(
        &rig.home,
        "convert",
        "description: Converts files. Trigger: export\nallowed-tools: Read Grep",
    );
    rig.home.write("local/skills/unclosed/SKILL.md", "---\nname: unclosed\n\nSteps.");
    let [convert, unclosed] = &listed(&rig.home)[..] else { panic!("expected two skills") };
    assert_eq!(convert["description"], "Converts files. Trigger: export");
    assert_eq!(convert["allowed_tools"], json!(["Read", "Grep"]));
    assert_contains(unclosed["problem"].as_str().unwrap(), "never ends");
    assert_contains(rig.home.run(&["skill"]).ok(), "broken");
    assert_contains(refusal_of(&rig, "/unclosed"), "never ends");
}

#[test]
fn a_slash_command_loads_a_new_skill_despite_a_typo_and_other_slashes_pass_through() {
    let rig = Rig::start("");
    let sent = |message: &str| last_prompt(&rig.request_for(message));
    assert_eq!(sent("/code-review"), "/code-review");
    add(&rig.home, "code-review", "");
    add(&rig.home, "code-search", "");
    add(&rig.home, "etcd-backup", "");

    let expanded = "main.rs\n\n<skill name=\"code-review\">\nSteps of code-review.\n</skill>";
    for typed in ["/code-review main.rs", "/code-reveiw main.rs", "/review main.rs"] {
        assert_eq!(sent(typed), expanded);
    }
    for message in ["/etc is full", "/var/log is full", "/weather today"] {
        assert_eq!(sent(message), message);
    }
    assert_contains(refusal_of(&rig, "/code"), "/code-review or /code-search");
}

#[test]
fn the_agent_searches_loads_and_reads_a_skills_own_files_but_no_others() {
    let rig = Rig::start("");
    add(&rig.home, "pdf", "description: Fills in forms and merges documents");
    add(&rig.home, "feeds", "description: Checks the news");
    rig.home.write("local/skills/pdf/notes/fields.md", "Field names.");
    std::os::unix::fs::symlink(
        rig.home.path("config.toml"),
        rig.home.path("local/skills/pdf/link"),
    )
    .unwrap();

    let found = rig.output("skill", json!({"name": "merging a document"}));
    assert!(found.contains("- pdf:") && !found.contains("feeds"), "{found}");
    assert_contains(rig.output("skill", json!({"name": ""})), "- feeds:");
    let loaded = rig.output("skill", json!({"name": "pdf"}));
    assert!(loaded.contains("Steps of pdf.") && loaded.contains("notes/fields.md"), "{loaded}");
    assert_eq!(
        rig.output("skill", json!({"name": "pdf", "file": "notes/fields.md"})),
        "Field names."
    );
    for file in [json!("../feeds/SKILL.md"), json!("link"), json!(rig.home.path("config.toml"))] {
        assert_contains(rig.refusal("skill", json!({"name": "pdf", "file": file})), "has no");
    }
    rig.home.write("local/skills/pdf/.env", "KEY=1");
    assert_contains(rig.refusal("skill", json!({"name": "pdf", "file": ".env"})), "hidden");
}

#[test]
fn a_disabled_or_out_of_scope_skill_is_refused_by_every_route() {
    let rig = Rig::start("skills = ['allowed', 'paused']");
    for name in ["allowed", "paused", "foreign"] {
        add(&rig.home, name, "description: Does a thing");
    }
    rig.home.run(&["skill", "disable", "paused"]).ok();
    for (name, reason) in [("paused", "disabled"), ("foreign", "not available")] {
        assert_contains(refusal_of(&rig, &format!("/{name}")), reason);
        assert_contains(refusal_of(&rig, &format!("/{name}x")), reason);
        assert_contains(rig.refusal("skill", json!({ "name": name })), reason);
        assert_contains(rig.refusal("skill", json!({"name": name, "file": "SKILL.md"})), reason);
        assert!(!rig.output("skill", json!({"name": "thing"})).contains(name));
    }
    assert!(
        rig.provider.requests().iter().all(|request| !request.to_string().contains("Steps of"))
    );

    rig.home.run(&["skill", "enable", "paused"]).ok();
    assert_contains(rig.output("skill", json!({"name": "paused"})), "Steps of paused.");
}

#[test]
fn the_command_starts_a_skill_and_refuses_a_bad_or_taken_name() {
    let home = Home::new();
    home.run(&["skill", "new", "notes", "-d", "Takes notes: briefly"]).ok();
    assert_eq!(
        home.run(&["skill", "search", "note", "--json"]).json()[0]["description"],
        "Takes notes: briefly"
    );
    assert_contains(home.run(&["skill", "show", "notes"]).ok(), "<skill name=\"notes\">");
    assert_contains(home.run(&["skill", "new", "notes"]).failed(), "already exists");
    assert_contains(home.run(&["skill", "new", "../up"]).failed(), "not a usable");
    assert_contains(home.run(&["skill", "disable", "nothing"]).failed(), "no skill is named");
    assert_eq!(listed(&home).len(), 1);
}

#[test]
fn allowed_tools_skip_the_question_for_one_turn_and_never_beat_a_deny() {
    let provider = Provider::new(|body| match messages(body).last().unwrap()["role"].as_str() {
        Some("tool") => Answer::text("done"),
        _ => Answer::Calls(
            ["touch made", "mkdir denied"]
                .map(|command| ("bash".into(), json!({ "command": command })))
                .into(),
        ),
    });
    let home = Home::with(&provider, "[permissions]\nmode = 'ask'\ndeny = ['bash(mkdir*)']");
    add(&home, "setup", "allowed-tools: Bash(touch:*), Bash(mkdir:*)");
    let daemon = Daemon::start(&home);
    let made_by = |prompt: &str| {
        let mut message = daemon.message(prompt);
        message.unattended = true;
        daemon.begin(message).finish().ok();
        assert!(!home.project().join("denied").exists());
        std::fs::remove_file(home.project().join("made")).is_ok()
    };
    assert_eq!(["go", "/setup", "go"].map(made_by), [false, true, false]);
}
