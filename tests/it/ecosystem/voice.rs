//! Voice notes and `send_file`, as any client of the protocol meets them.

use crabtalk::protocol::{Request, wire};
use serde_json::json;

use super::every_app::{VOICE, transcriber};
use crate::support::server::{Reply, Server};
use crate::support::{Daemon, Home, Provider, assert_contains};

const MODEL: &str = "[system]\ntranscription_model = 'whisper-1'\n";

fn voice_note(daemon: &Daemon, agent: &str) -> wire::StreamMsg {
    let note =
        wire::Attachment { name: "a.oga".into(), mime: "audio/ogg".into(), data: VOICE.into() };
    wire::StreamMsg { agent: agent.into(), attachments: vec![note], ..daemon.message("") }
}

#[test]
fn without_a_model_the_answer_says_how_to_set_one() {
    let home = Home::with(&Provider::scripted([]), "");
    let daemon = Daemon::start(&home);
    let refusal = daemon.ask(Request::Stream(voice_note(&daemon, "crab"))).unwrap_err();
    assert_contains(refusal.message, "set transcription_model");
}

#[test]
fn a_transcription_counts_against_the_agents_budget() {
    let (ears, config) = transcriber("ears", "Hello.");
    let prices = "[pricing.whisper-1]\ncost_per_minute = 0.6\n[pricing.mock-1]\nprompt_cost_per_million = 0\n\
                  completion_cost_per_million = 0\n[extensions.budget]\ndefault_budget = 0.5";
    let home = Home::with(&Provider::echo(), &format!("{config}{MODEL}{prices}"));
    let daemon = Daemon::start(&home);
    daemon.begin(voice_note(&daemon, "crab")).finish();
    let refusal = daemon.ask(Request::Stream(voice_note(&daemon, "crab"))).unwrap_err();
    assert_contains(refusal.message, "budget");
    assert_eq!(ears.requests().len(), 1);
}

#[test]
fn a_voice_note_that_is_sent_again_under_its_key_is_transcribed_once() {
    let (ears, config) = transcriber("ears", "Hello.");
    let home = Home::with(&Provider::echo(), &format!("{config}{MODEL}"));
    let daemon = Daemon::start(&home);
    for (key, transcriptions) in [("a", 1), ("a", 1), ("b", 2)] {
        let note = wire::StreamMsg { key: Some(key.into()), ..voice_note(&daemon, "crab") };
        daemon.begin(note).finish().ok();
        assert_eq!(ears.requests().len(), transcriptions);
    }
}

#[test]
fn a_local_only_agents_voice_note_goes_to_no_hosted_model() {
    let hosted = "[provider.openai]\napi_key = 'k'\nbase_url = 'http://ears.invalid/v1'\nmodels = ['whisper-1']\n";
    let proxy = Server::unchecked(|_| Reply::json(200, json!({"text": "Hello."})));
    let config = format!("{hosted}{MODEL}[agents.diary]\nlocal_only = true");
    let home = Home::with(&Provider::echo(), &config).env("ALL_PROXY", proxy.url());
    let daemon = Daemon::start(&home);
    let refusal = daemon.ask(Request::Stream(voice_note(&daemon, "diary"))).unwrap_err();
    assert_contains(refusal.message, "cannot transcribe");
    assert_eq!(proxy.requests().len(), 0);
    daemon.begin(voice_note(&daemon, "crab")).finish().ok();
    assert_eq!(proxy.requests().len(), 1);
}

#[test]
fn send_file_is_offered_only_where_a_client_delivers_files_and_sends_only_what_may_be_read() {
    let provider = Provider::echo();
    let home = Home::with(&provider, "");
    let daemon = Daemon::start(&home);
    assert_contains(daemon.call("send_file", json!({"path": "a"})).output, "takes no files");
    assert!(!provider.last_request()["tools"].to_string().contains("send_file"));

    let filter = wire::DrainOutboxMsg { sender: "user".into(), files: true, ..Default::default() };
    daemon.ask(Request::DrainOutbox(filter)).unwrap();
    drop(daemon);
    let daemon = Daemon::start(&home);
    home.write(home.project().join("large"), vec![1; (10 << 20) + 1]);
    let large = daemon.call("send_file", json!({"path": home.project().join("large")}));
    assert_contains(large.output, "over the limit of 10 MiB");
    assert!(daemon.call("send_file", json!({"path": home.path("config.toml")})).is_error);
    assert_eq!(home.run(&["cron", "results", "--json"]).json(), json!([]));
}
