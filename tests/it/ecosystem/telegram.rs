//! `crabtalk-telegram` between a real daemon and a strict Bot API.

use base64::Engine;
use crabtalk::protocol::{Request, Response, wire};
use serde_json::json;

use super::bot_api::{BOT, BotApi, Fault, GROUP, TOKEN, message};
use super::pty::Pty;
use super::{Plugin, StopAtEnd, is_private};
use crate::support::PNG;
use crate::support::provider::last_prompt;
use crate::support::{Answer, Daemon, Home, Provider, assert_contains, wait_until};

const OWNER: i64 = 1;

/// The fields drop in this order, processes before their home.
struct Setup {
    plugin: Plugin,
    daemon: Daemon,
    api: BotApi,
    provider: Provider,
    home: Home,
}

fn setup(provider: Provider, config: &str) -> Setup {
    let (home, api) = (Home::with(&provider, config), BotApi::start());
    home.write("local/agents/poet.md", "You rhyme.");
    api.configure(&home, &[OWNER]);
    Setup {
        daemon: Daemon::start(&home),
        plugin: Plugin::run(&home, "telegram"),
        api,
        provider,
        home,
    }
}

fn prompts(provider: &Provider) -> Vec<String> {
    provider.requests().iter().map(last_prompt).collect()
}

#[test]
fn the_first_start_asks_for_a_token_and_only_the_code_makes_an_owner() {
    let (provider, api) = (Provider::echo(), BotApi::start());
    let home = Home::with(&provider, "");
    home.write(
        "config/telegram.toml",
        format!("\u{feff}# mine\r\napi_url = '{}'\r\n", api.server.url()),
    );
    let (_daemon, _cleanup) = (Daemon::start(&home), StopAtEnd(&home, "telegram"));
    assert_contains(
        home.run_with_input(&["telegram", "start"], "1:wrong\n").failed(),
        "does not know this token",
    );
    let mut terminal = Pty::spawn(home.command(&["telegram", "start"]));
    terminal.answer_secretly("Bot token", TOKEN);
    terminal.expect("telegram started");
    let screen = terminal.screen();
    let code = screen.split("Pairing code: ").nth(1).unwrap().split_whitespace().next().unwrap();
    assert!(!screen.contains(TOKEN) && is_private(home.path("config/telegram.toml")));

    api.say(2, "let me in");
    api.push([message(GROUP, 2, json!({"text": format!("@crab_bot {code}")}))]);
    api.expect("send the pairing code");
    api.say(OWNER, &format!("/start {}", code.to_lowercase()));
    api.expect("Paired");
    api.say(3, code);
    api.expect("add your id, 3,");
    api.say(OWNER, "hello");
    api.expect("You said: hello");
    let settings = home.read("config/telegram.toml");
    assert!(settings.starts_with("# mine\n") && !settings.contains(code), "{settings}");

    home.write("config/telegram.toml", settings.replace("[1]", "[1, 3]"));
    api.say(3, "me too");
    assert_eq!(api.expect("You said: me too").call["chat_id"], 3);
    assert_eq!(prompts(&provider), ["hello", "me too"]);
}

#[test]
fn a_long_formatted_reply_arrives_whole_in_pieces_that_fit() {
    let body = "🦀 **Ann** <ann@example.com> & 茶\n".repeat(400);
    let Setup { api, .. } =
        &setup(Provider::scripted([Answer::text(format!("{body}\nThe end"))]), "");
    api.say(OWNER, "write");
    api.expect("The end");
    let pieces = api.messages();
    assert!(pieces.len() > 2 && pieces.iter().all(|piece| piece.call["parse_mode"] == "HTML"));
    assert_contains(
        pieces[0].call["text"].as_str().unwrap(),
        "<b>Ann</b> &lt;ann@example.com&gt; &amp;",
    );
    assert_eq!(
        pieces.iter().map(|piece| piece.text.as_str()).collect::<String>(),
        body.replace("**", "") + "\nThe end"
    );
}

#[test]
fn a_reply_that_is_refused_or_rate_limited_is_still_delivered_once() {
    let Setup { api, .. } = &setup(Provider::echo(), "");
    api.fail("sendMessage", Fault::Status(400, "can't parse entities"));
    api.say(OWNER, "**one**");
    assert!(api.expect("You said: one").call["parse_mode"].is_null());

    api.fail("sendMessage", Fault::RetryAfter(1));
    api.fail("sendMessage", Fault::Status(502, "Bad Gateway"));
    api.say(OWNER, "two");
    api.expect("You said: two");
    assert_eq!((api.messages().len(), api.too_soon()), (2, 0));
}

#[test]
fn a_reply_shows_while_it_streams_and_stop_ends_it_and_what_waits() {
    let Setup { api, provider, .. } =
        &setup(Provider::scripted([Answer::Stall("So far".into()), Answer::ok()]), "");
    api.say(OWNER, "go");
    api.expect("So far");
    wait_until("typing", || !api.calls("sendChatAction").is_empty());
    api.say(OWNER, "queued");
    api.say(OWNER, "/stop");
    api.expect("Stopped.");
    api.say(OWNER, "again");
    api.find("the next answer", |sent| sent.text == "ok");
    assert_eq!(api.messages().len(), 3);
    assert!(!provider.last_request().to_string().contains("queued"));
}

#[test]
fn new_and_agent_choose_the_conversation_and_outlast_a_restart() {
    let Setup { plugin, api, provider, home, daemon: _daemon } = setup(Provider::echo(), "");
    for text in ["first", "/new", "second"] {
        api.say(OWNER, text);
    }
    // Sent any sooner, the next would steer this turn.
    api.expect("You said: second");
    api.say(OWNER, "third");
    api.expect("You said: third");
    let history = provider.last_request().to_string();
    assert!(
        history.contains("You said: second") && !history.contains("You said: first"),
        "{history}"
    );

    api.say(OWNER, "/agent nobody");
    assert_contains(api.expect("no agent named nobody").text, "• poet");
    api.say(OWNER, "/agent poet");
    api.expect("now talking to poet");
    plugin.stop();
    api.forget_offset();
    let _plugin = Plugin::run(&home, "telegram");
    api.say(OWNER, "fourth");
    api.expect("You said: fourth");
    assert_contains(provider.last_request().to_string(), "You rhyme.");
    assert_eq!(prompts(&provider), ["first", "second", "third", "fourth"]);

    let in_topic = json!({"text": "fifth", "is_topic_message": true, "message_thread_id": 7});
    api.push([message(OWNER, OWNER, in_topic)]);
    api.expect("You said: fifth");
    assert_contains(provider.last_request().to_string(), "You rhyme.");
}

#[test]
fn in_a_group_only_an_allowed_person_who_addresses_the_bot_is_heard() {
    let Setup { api, provider, home, .. } = &setup(Provider::echo(), "");
    api.configure(home, &[OWNER, 900]);
    let reply =
        json!({"text": "go on", "reply_to_message": {"from": {"id": BOT}, "text": "earlier"}});
    api.push([
        message(GROUP, OWNER, json!({"text": "chatter"})),
        message(GROUP, OWNER, json!({"text": "@crab_bot2 for another"})),
        message(GROUP, 2, json!({"text": "@crab_bot a stranger"})),
        message(GROUP, 900, json!({"text": "@crab_bot a listed bot"})),
        json!({"message": "of a shape that is not known"}),
        message(GROUP, OWNER, json!({"text": "@crab_bot dinner?"})),
    ]);
    api.expect("dinner?");
    api.push([message(GROUP, OWNER, reply)]);
    assert_eq!(api.expect("go on").call["chat_id"], GROUP);
    assert_eq!(prompts(provider), ["dinner?", "go on\n\nIn reply to:\n> earlier"]);
    assert_eq!(api.messages().len(), 2);

    api.push([message(
        GROUP,
        OWNER,
        json!({"text": "@crab_bot here", "is_topic_message": true, "message_thread_id": 7}),
    )]);
    assert_eq!(api.expect("here").call["message_thread_id"], 7);
    assert!(!provider.last_request().to_string().contains("dinner"));
}

#[test]
fn photos_and_files_reach_the_model_and_an_oversized_one_is_explained() {
    let Setup { api, provider, .. } = &setup(Provider::scripted([Answer::ok()]), "");
    let sizes = json!([{"file_id": "small", "width": 90}, {"file_id": "large", "width": 800}]);
    api.push([
        message(OWNER, OWNER, json!({"caption": "what is this?", "photo": sizes, "media_group_id": "a"})),
        message(OWNER, OWNER, json!({"document": {"file_id": "d", "file_name": "../tides.txt"}, "media_group_id": "a"})),
        message(OWNER, OWNER, json!({"document": {"file_id": "x", "file_name": "film.mkv", "file_size": 1 << 30}})),
    ]);
    assert_contains(api.expect("cannot take film.mkv").text, "15 MiB");
    let [request] = &provider.requests()[..] else { panic!("an album is one turn") };
    let picture =
        format!("data:image/png;base64,{}", base64::engine::general_purpose::STANDARD.encode(PNG));
    for part in ["what is this?", &picture, "tides.txt"] {
        assert_contains(request.to_string(), part);
    }
}

#[test]
fn questions_are_answered_with_buttons_or_in_words() {
    let options = json!([{"label": "Tea", "description": "green"}, {"label": "Milk", "description": ""}, {"label": "Rum", "description": ""}]);
    let questions = json!({"questions": [
        {"question": "Which *one*?", "header": "Drink", "options": options},
        {"question": "And later?", "header": "More", "options": options, "multi_select": true},
        {"question": "Where?", "header": "Place", "options": options},
    ]});
    let Setup { api, provider, .. } =
        &setup(Provider::scripted([Answer::call("ask_user", questions), Answer::ok()]), "");
    api.say(OWNER, "order");
    let first = api.expect("Which *one*?");
    api.press(2, &first, "Rum");
    api.press(OWNER, &first, "Milk");
    let second = api.expect("And later?");
    api.press(OWNER, &first, "Milk");
    for label in ["Tea", "Rum", "Done"] {
        api.press(OWNER, &second, label);
    }
    api.expect("Where?");
    api.say(OWNER, "on deck");
    api.find("the answer", |sent| sent.text == "ok");
    let result =
        provider.last_request()["messages"].as_array().unwrap().last().unwrap()["content"].clone();
    assert_contains(
        result.as_str().unwrap(),
        r#"{"Which *one*?":"Milk","And later?":"Tea, Rum","Where?":"on deck"}"#,
    );
    assert!(api.messages().iter().all(|sent| sent.call["reply_markup"].is_null()));
}

#[test]
fn a_command_runs_only_after_its_button_is_pressed() {
    let calls = [
        Answer::bash("echo refused-$((1 + 1))"),
        Answer::bash("echo allowed-$((1 + 1))"),
        Answer::ok(),
    ];
    let Setup { api, provider, .. } =
        &setup(Provider::scripted(calls), "[permissions]\nask = ['bash']");
    api.say(OWNER, "run them");
    api.press(OWNER, &api.expect("echo refused"), "No");
    api.press(OWNER, &api.expect("echo allowed"), "Once");
    api.find("the answer", |sent| sent.text == "ok");
    let history = provider.last_request().to_string();
    assert!(history.contains("allowed-2") && !history.contains("refused-2"), "{history}");
}

#[test]
fn in_a_group_another_persons_message_does_not_answer_an_approval_and_gets_its_own_turn() {
    let answers = [Answer::bash("echo ran-$((1 + 1))"), Answer::ok(), Answer::text("Sunny")];
    let Setup { api, provider, home, .. } =
        &setup(Provider::scripted(answers), "[permissions]\nask = ['bash']");
    api.configure(home, &[OWNER, 2]);
    let write = |user, text| {
        let to_bot = json!({"text": text, "reply_to_message": {"from": {"id": BOT}}});
        api.push([message(GROUP, user, to_bot)]);
    };
    write(OWNER, "run it");
    let question = api.expect("echo ran");
    write(2, "what is the weather");
    api.press(OWNER, &question, "Once");
    api.expect("Sunny");
    assert_contains(provider.last_request().to_string(), "ran-2");
}

#[test]
fn a_provider_error_is_told_to_the_user() {
    let Setup { api, .. } = &setup(Provider::scripted([Answer::error(400, "no <such> model")]), "");
    api.say(OWNER, "hello");
    api.expect("no <such> model");
}

#[test]
fn a_message_during_a_turn_steers_it() {
    let waits = Answer::bash("touch ../began; until [ -e go ]; do sleep 0.05; done");
    let Setup { api, provider, home, .. } = &setup(
        Provider::scripted([waits, Answer::text("In blue."), Answer::ok()]),
        "[permissions]\nmode = 'full'",
    );
    api.say(OWNER, "paint it");
    wait_until("the command", || home.path("began").exists());
    api.say(OWNER, "make it blue");
    wait_until("it to be stored", || {
        home.read("sessions/crab_tg-1_1.jsonl").contains("make it blue")
    });
    home.write("workspace/go", "");
    api.expect("In blue.");
    api.say(OWNER, "thanks");
    api.find("the next answer", |sent| sent.text == "ok");
    assert_eq!(prompts(provider), ["paint it", "make it blue", "thanks"]);
    assert_eq!(api.messages().len(), 2);
}

#[test]
fn all_that_the_user_sees_or_points_at_reaches_the_model() {
    let Setup { api, provider, .. } = &setup(Provider::echo(), "");
    let link = json!([{"type": "text_link", "offset": 3, "length": 4, "url": "https://a.example"}]);
    let cell = |text: &str| json!({"text": text, "align": "left", "valign": "top"});
    let blocks = json!([
        {"type": "heading", "size": 1, "text": ["Tides ", {"type": "url", "text": "here", "url": "https://b.example"}]},
        {"type": "list", "items": [{"label": "1.", "has_checkbox": true, "blocks": [{"type": "paragraph", "text": "Row"}]}]},
        {"type": "table", "cells": [[cell("low"), cell("noon")]]},
    ]);
    let cases = [
        (json!({"text": "🦀 this one", "entities": link}), "🦀 this (https://a.example) one"),
        (
            json!({"rich_message": {"blocks": blocks}}),
            "Tides here (https://b.example)\n[ ] 1. Row\n\nlow | noon",
        ),
        (json!({"location": {"latitude": 59.9, "longitude": 10.7}}), "[location: 59.9, 10.7]"),
        (
            json!({"poll": {"question": "Tea?", "options": [{"text": "Yes"}, {"text": "No"}]}}),
            "[poll: Tea?, Yes, No]",
        ),
        (
            json!({"text": "news", "forward_origin": {"chat": {"title": "Port"}}}),
            "[Forwarded from Port]\nnews",
        ),
        (
            json!({"text": "why", "quote": {"text": "b"}, "reply_to_message": {"from": {"id": BOT}, "text": "a b"}}),
            "why\n\nIn reply to:\n> b",
        ),
        (
            json!({"text": "thanks", "reply_to_message": {"from": {"id": BOT}, "document": {"file_id": "z", "file_name": "r.zip", "file_size": 1 << 30}}}),
            "thanks\n\nIn reply to a file that cannot be read: r.zip",
        ),
        (
            json!({"text": "in a topic", "is_topic_message": true, "message_thread_id": 7}),
            "in a topic",
        ),
    ];
    for (count, (fields, prompt)) in cases.into_iter().enumerate() {
        api.push([message(OWNER, OWNER, fields)]);
        wait_until(prompt, || api.messages().len() > count);
        assert_eq!(last_prompt(&provider.last_request()), prompt);
    }
    assert_eq!(api.expect("in a topic").call["message_thread_id"], 7);
}

#[test]
fn a_group_that_becomes_a_supergroup_keeps_its_conversation_and_is_still_reached() {
    let Setup { api, provider, .. } = &setup(Provider::echo(), "");
    api.push([message(GROUP, OWNER, json!({"text": "@crab_bot before"}))]);
    api.expect("You said: before");
    api.push([
        message(GROUP, 2, json!({"migrate_to_chat_id": -1001})),
        message(-1001, OWNER, json!({"text": "@crab_bot after"})),
    ]);
    assert_eq!(api.expect("You said: after").call["chat_id"], -1001);
    assert_contains(provider.last_request().to_string(), "You said: before");

    api.fail("sendMessage", Fault::MigratedTo(-1002));
    api.push([message(-200, OWNER, json!({"text": "@crab_bot unannounced"}))]);
    assert_eq!(api.expect("unannounced").call["chat_id"], -1002);
}

#[test]
fn a_message_that_the_first_release_had_stored_is_answered_by_its_chats_agent() {
    let (provider, api) = (Provider::echo(), BotApi::start());
    let home = Home::with(&provider, "");
    home.write("local/agents/poet.md", "You rhyme.");
    api.configure(&home, &[OWNER]);
    let waiting =
        json!({"4": {"text": "still there?", "author": null, "quote": null, "files": []}});
    let chat = json!({"user": "1", "reply_token": null, "agent": "poet", "fresh": false, "inbox": waiting});
    let state = json!({"version": 1, "account": "99", "cursor": null, "serial": 4, "chats": {"tg:1": chat}});
    home.write("run/telegram_state.json", state.to_string());
    let _running = (Daemon::start(&home), Plugin::run(&home, "telegram"));
    api.expect("You said: still there?");
    assert_contains(provider.last_request().to_string(), "You rhyme.");
}

#[test]
fn an_answer_outlasts_a_crash_of_the_daemon_and_a_restart_of_the_plugin() {
    let waits = Answer::bash("touch ../began; until [ -e go ]; do sleep 0.05; done");
    let answers = [Answer::Stall("Half".into()), Answer::text("Whole"), waits, Answer::ok()];
    let Setup { plugin, daemon, api, provider, home } =
        setup(Provider::scripted(answers), "[permissions]\nmode = 'full'");
    api.say(OWNER, "first");
    api.expect("Half");
    drop(daemon);
    let _daemon = Daemon::start(&home);
    api.expect("Whole");

    api.say(OWNER, "second");
    wait_until("the command", || home.path("began").exists());
    wait_until("the message to be taken", || api.is_read());
    drop(plugin);
    home.write("workspace/go", "");
    wait_until("the turn to go on", || provider.requests().len() == 4);
    let _plugin = Plugin::run(&home, "telegram");
    api.find("the answer", |sent| sent.text == "ok");
    assert_eq!(api.messages().iter().filter(|sent| sent.text == "Whole").count(), 1);
}

#[test]
fn a_conflict_is_explained_once_and_the_token_is_never_logged() {
    let (home, api) = (Home::new(), BotApi::start());
    api.configure(&home, &[OWNER]);
    (0..2).for_each(|_| {
        api.fail("getUpdates", Fault::Status(409, "terminated by other getUpdates request"))
    });
    api.fail("getUpdates", Fault::Drop);
    api.fail("getMe", Fault::Status(502, "no route to /bot99:secret-Bot_token/getMe"));
    let plugin = Plugin::run(&home, "telegram");
    api.say(OWNER, "/help");
    api.expect("/new starts");
    let log = plugin.log();
    assert_eq!(log.matches("another program").count(), 1, "{log}");
    assert!(log.contains("no route") && !log.contains("secret-Bot_token"), "{log}");
}

#[test]
fn a_jobs_result_waits_for_the_plugin_and_is_delivered_once() {
    let Setup { plugin, daemon, api, home, provider: _provider } = setup(Provider::echo(), "");
    drop(plugin);
    let session = daemon
        .begin(wire::StreamMsg { sender: Some("tg:1".into()), ..daemon.message("hi") })
        .finish()
        .session;
    let job = wire::CreateCronMsg {
        schedule: "* * * * * *".into(),
        prompt: "water the plants".into(),
        session,
        once: true,
        ..Default::default()
    };
    daemon.ask(Request::CreateCron(job)).unwrap();
    let waiting = || match daemon.ask(Request::DrainOutbox(wire::DrainOutboxMsg {
        sender: "tg:*".into(),
        ..Default::default()
    })) {
        Ok(Response::Outbox(outbox)) => outbox.items.len(),
        other => panic!("{other:?}"),
    };
    wait_until("the result", || waiting() == 1);

    let _plugin = Plugin::run(&home, "telegram");
    assert_eq!(api.expect("water the plants").call["chat_id"], OWNER);
    wait_until("the acknowledgement", || waiting() == 0);
    assert_eq!(api.messages().len(), 1);
}

#[cfg(target_os = "linux")]
#[test]
fn a_result_that_the_daemon_cannot_strike_off_is_not_sent_again() {
    let (home, api) = (Home::with(&Provider::echo(), ""), BotApi::start());
    api.configure(&home, &[OWNER]);
    for (id, content) in [(1, "first"), (2, "second")] {
        let result = json!({"version": 1, "session": 1, "agent": "crab", "sender": "tg:1",
            "content": content, "error": "", "timestamp": "2027-01-01T00:00:00Z"});
        home.write(format!("outbox/{id}-1.json"), result.to_string());
    }
    let disk = crate::support::disk::Disk::start(&home);
    disk.sh(r#"cd "$CRABTALK_HOME" && mount --bind -o ro outbox outbox"#).ok();
    let plugin = Plugin::run(&home, "telegram");
    wait_until("the refusal", || plugin.log().contains("Read-only"));
    disk.sh(r#"umount -l "$CRABTALK_HOME/outbox""#).ok();
    api.expect("second");
    assert_eq!(api.messages().len(), 2);
}
