//! `kill -9` at random moments while turns, compactions, jobs and config saves are under way.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Mutex;
use std::time::Duration;

use crabtalk::protocol::{Event, Request, Response, wire};
use prost::Message;
use serde_json::{Value, json};

use crate::support::provider::{messages, text_of};
use crate::support::{Answer, Client, Daemon, Home, Provider};

const SENDERS: [&str; 3] = ["ann", "bob", "cy"];

/// Sends requests until the daemon dies, giving each reply to `heard`.
fn hammer(
    mut client: Client,
    mut request: impl FnMut() -> Request,
    mut heard: impl FnMut(&Response),
) {
    loop {
        let payload = wire::ClientMessage { msg: Some(request()) }.encode_to_vec();
        if client
            .0
            .write_all(&[&(payload.len() as u32).to_be_bytes()[..], &payload].concat())
            .is_err()
        {
            return;
        }
        loop {
            let Some(response) = client.try_receive() else { return };
            heard(&response);
            match response {
                Response::Stream(wire::StreamEvent { event: Some(Event::End(end)) }) => {
                    break assert_eq!(end.error, "");
                }
                Response::Stream(_) => {}
                Response::Error(refusal) => {
                    break assert!(refusal.message.contains("nothing to compact"), "{refusal}");
                }
                _ => break,
            }
        }
    }
}

fn provider() -> Provider {
    Provider::new(|body| {
        let (first, last) = (&messages(body)[0], messages(body).last().unwrap());
        match last["role"].as_str() {
            _ if text_of(first).starts_with("Summarise") => Answer::text("The gist."),
            Some("tool") => Answer::text("word ".repeat(200)),
            _ => Answer::Calls(vec![
                ("bash".into(), json!({"command": "echo ran"})),
                ("remember".into(), json!({"name": "note", "description": "d", "content": "kept"})),
            ]),
        }
    })
}

#[test]
fn no_accepted_prompt_is_lost_and_every_file_opens() {
    let provider = provider();
    let home = Home::with(&provider, "compact_threshold = 3500 # mine");
    let (accepted, jobs) = (Mutex::new(BTreeSet::new()), Mutex::new(BTreeSet::new()));
    let mut random = fastrand::Rng::with_seed(9);
    let first = Daemon::start(&home);
    first.say("the first session").ok();
    let ticking = wire::CreateCronMsg {
        schedule: "* * * * * *".into(),
        prompt: "tick".into(),
        ..Default::default()
    };
    first.ask(Request::CreateCron(ticking)).unwrap();
    drop(first);

    let kills = super::sized(12, 500);
    for life in 0..kills {
        let daemon = Daemon::start(&home);
        std::thread::scope(|scope| {
            for sender in SENDERS {
                let (client, template, accepted) = (daemon.client(), daemon.message(""), &accepted);
                scope.spawn(move || {
                    let count = std::cell::Cell::new(0);
                    let content = || format!("{sender} {life}.{}", count.get());
                    let request = || {
                        count.set(count.get() + 1);
                        // New conversations now and then, so that kills also land on titles and renames.
                        let new_chat = sender == "cy" && count.get() % 2 == 0;
                        Request::Stream(wire::StreamMsg {
                            content: content(),
                            sender: Some(sender.into()),
                            new_chat,
                            ..template.clone()
                        })
                    };
                    hammer(client, request, |response| {
                        if let Response::Stream(wire::StreamEvent {
                            event: Some(Event::Start(_)),
                        }) = response
                        {
                            accepted.lock().unwrap().insert(content());
                        }
                    });
                });
            }
            let (client, jobs) = (daemon.client(), &jobs);
            let mut chores = [
                Request::SetActiveModel(wire::SetActiveModelMsg {
                    model: format!("mock-{}", life % 2 + 1),
                }),
                Request::CreateCron(wire::CreateCronMsg {
                    schedule: "* * * * * *".into(),
                    prompt: "once".into(),
                    once: true,
                    session: 1,
                    ..Default::default()
                }),
                Request::Compact(wire::CompactMsg { session: 1 }),
            ]
            .into_iter()
            .chain((0..).map(|n| {
                Request::SetActiveModel(wire::SetActiveModelMsg {
                    model: format!("mock-{}", n % 2 + 1),
                })
            }));
            scope.spawn(move || {
                hammer(
                    client,
                    || chores.next().unwrap(),
                    |response| {
                        if let Response::CronInfo(_) = response {
                            jobs.lock().unwrap().insert(life);
                        }
                    },
                );
            });
            std::thread::sleep(Duration::from_millis(random.u64(..700)));
            drop(daemon);
        });
    }

    let daemon = Daemon::start(&home);
    let Ok(Response::Stats(stats)) = daemon.ask(Request::GetStats(wire::GetStats {})) else {
        panic!()
    };
    assert_eq!(stats.warnings, [""; 0]);
    assert!(home.read("config.toml").contains("# mine"));
    daemon.ask(Request::DeleteCron(wire::DeleteCronMsg { id: 1 })).unwrap();
    crate::support::wait_until("the one-shots", || {
        home.run(&["cron", "list", "--json"]).json() == json!([])
    });
    let listed = home.run(&["session", "list", "--json"]).json();
    for conversation in listed.as_array().unwrap() {
        let session = conversation["session"].as_u64();
        daemon.begin(wire::StreamMsg { session, ..daemon.message("still there?") }).finish().ok();
    }
    daemon.stop();

    let files = home.path("sessions").read_dir().unwrap().map(|file| file.unwrap().path());
    let texts: Vec<_> = files
        .filter(|path| path.extension().is_some_and(|e| e == "jsonl"))
        .map(|path| home.read(path))
        .collect();
    let lines: Vec<Value> = texts
        .iter()
        .flat_map(|text| text.lines())
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let prompts: Vec<&str> = lines
        .iter()
        .filter(|line| line["role"] == "user")
        .map(|line| line["content"].as_str().unwrap())
        .collect();
    let (accepted, stored) = (
        accepted.into_inner().unwrap(),
        BTreeSet::from_iter(prompts.iter().map(|p| p.to_string())),
    );
    assert_eq!(accepted.difference(&stored).collect::<Vec<_>>(), [""; 0]);
    assert!(
        prompts.iter().filter(|prompt| **prompt == "once").count() >= jobs.lock().unwrap().len()
    );
    assert_eq!(texts.len(), listed.as_array().unwrap().len());
    assert!(!accepted.is_empty());
    let compactions = lines.iter().filter(|line| line.get("compact").is_some()).count();
    println!(
        "{kills} kills: {} accepted prompts in {} files, {compactions} compactions, none lost",
        accepted.len(),
        texts.len()
    );
}
