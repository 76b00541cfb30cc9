//! A stream from its first event on: pace, keep-alives, hang-ups and early ends.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::server::{CHAT, Gateway, MESSAGES, RESPONSES, hello};
use super::upstream::{self, SSE, delta, ending, provider};
use crate::support::server::{Reply, Server};
use crate::support::{assert_contains, wait_until};

/// Checks that the last event is an error as the clients of `path` know one, and returns its message.
#[track_caller]
pub fn closing_error(path: &str, text: &str) -> String {
    let last = text.trim_end().rsplit("\n\n").next().unwrap();
    let data: Value = serde_json::from_str(last.split_once("data: ").unwrap().1).unwrap();
    let (opening, error) = match path {
        CHAT => ("data: ", &data["error"]),
        MESSAGES => ("event: error\n", &data["error"]),
        _ => ("event: response.failed\n", &data["response"]["error"]),
    };
    assert!(last.starts_with(opening), "{text}");
    error["message"].as_str().unwrap_or_else(|| panic!("no error in:\n{text}")).to_owned()
}

#[test]
fn an_event_reaches_the_client_before_the_next_is_written() {
    let (server, resume) = upstream::pausing();
    let gateway = Gateway::start(&provider("a", &server, ""));
    for path in [CHAT, MESSAGES, RESPONSES] {
        let mut response = gateway.stream(path, "m");
        assert_eq!(response.header("content-type"), SSE);
        response.until("first");
        resume.give();
        assert_contains(response.text(), "second");
    }
}

#[test]
fn a_forwarded_stream_keeps_its_bytes_whatever_extensions_are_on() {
    let events = "data: {\"choices\":[{\"delta\":{\"content\":\"那\"}}],  \"x_vendor\":1.50}\n\n"
        .to_owned()
        + &ending();
    let script = events.clone();
    let server = Server::start(move |_| {
        let script = script.clone();
        Reply::stream(SSE, move |out| script.bytes().try_for_each(|byte| out.send([byte])))
    });
    let extensions = "[extensions.usage]\n[extensions.cache]\n[extensions.rate_limit]\nrpm = 9";
    let gateway = Gateway::start(&(provider("a", &server, "") + extensions));
    let mut request = hello("m", true);
    request["stream_options"] = json!({"include_usage": true});
    assert_eq!(gateway.post(CHAT, request).text(), events);
}

#[test]
fn a_quiet_stream_is_kept_alive_and_outlives_the_providers_timeout() {
    let (server, resume) = upstream::pausing();
    let gateway = Gateway::start(
        &(provider("a", &server, "timeout = 2") + "[gateway]\nstream_keep_alive = 1"),
    );
    let mut chat = gateway.stream(CHAT, "m");
    let mut messages = gateway.stream(MESSAGES, "m");
    for _ in 0..3 {
        chat.until(": keep-alive\n\n");
    }
    messages.until("event: ping\n");
    resume.give();
    resume.give();
    assert!(chat.text().ends_with("data: [DONE]\n\n"));
    assert_contains(messages.text(), "event: message_stop");
}

#[test]
fn a_stream_that_stays_silent_ends_in_an_error_despite_the_keep_alives() {
    let (server, hung_up) = upstream::stalling(delta("first"));
    let config = format!(
        "stream_idle_timeout = 2\n[gateway]\nstream_keep_alive = 1\n{}",
        provider("a", &server, "")
    );
    let text = Gateway::start(&config).stream(CHAT, "m").text();
    assert_contains(closing_error(CHAT, &text), "stream_idle_timeout");
    hung_up.wait();
}

#[test]
fn a_stream_that_ends_early_ends_in_an_error_event_and_is_not_retried() {
    let failure = "data: {\"error\":{\"message\":\"the model fell over\"}}\n\n";
    for (tail, is_cut) in [("", true), ("", false), ("data: {\"cho", true), (failure, false)] {
        let server = Server::start(move |_| {
            Reply::stream(SSE, move |out| {
                out.send(delta("first") + tail)?;
                if is_cut { Err(ErrorKind::BrokenPipe.into()) } else { Ok(()) }
            })
        });
        let gateway = Gateway::start(&provider("a", &server, ""));
        for path in [CHAT, MESSAGES, RESPONSES] {
            let text = gateway.stream(path, "m").text();
            assert_contains(&text, "first");
            assert_eq!(closing_error(path, &text).contains("fell over"), tail == failure);
        }
        assert_eq!(server.requests().len(), 3);
    }
}

#[test]
fn a_stream_ends_with_its_last_event_though_the_provider_stays_on_the_line() {
    let (server, hung_up) = upstream::stalling(delta("Hi") + &ending());
    let gateway = Gateway::start(&provider("a", &server, ""));
    assert!(gateway.stream(CHAT, "m").text().ends_with("data: [DONE]\n\n"));
    hung_up.wait();
}

#[test]
fn a_hang_up_in_a_stream_cancels_the_providers_call() {
    let (server, hung_up) = upstream::stalling(delta("first"));
    let gateway = Gateway::start(&provider("a", &server, ""));
    for path in [CHAT, MESSAGES] {
        gateway.stream(path, "m").until("first");
        hung_up.wait();
    }
}

#[test]
fn a_hang_up_before_the_reply_cancels_the_providers_call() {
    let (server, hung_up) = upstream::stalling(" ".into());
    let gateway = Gateway::start(&provider("a", &server, "timeout = 600"));
    let client = gateway.begin("POST /v1/chat/completions", &[], hello("m", false).to_string());
    wait_until("the call to reach the provider", || !server.requests().is_empty());
    drop(client);
    hung_up.wait();
}

#[test]
fn a_client_that_does_not_read_holds_the_provider_back_and_is_dropped_in_the_end() {
    const EVENT_BYTES: usize = 1 << 16;
    // Far more than the sockets on the way can hold.
    const EVENTS: usize = 2048;
    let (written, done) = (Arc::new(AtomicUsize::new(0)), upstream::Cue::new());
    let (count, ended) = (written.clone(), done.clone());
    let server = Server::start(move |_| {
        let (count, ended) = (count.clone(), ended.clone());
        Reply::stream(SSE, move |out| {
            let event = delta("x").replace("data: ", &format!("data: {}", " ".repeat(EVENT_BYTES)));
            count.store(
                (0..EVENTS).take_while(|_| out.send(&event).is_ok()).count(),
                Ordering::SeqCst,
            );
            ended.give();
            Ok(())
        })
    });
    let gateway =
        Gateway::start(&format!("stream_idle_timeout = 2\n{}", provider("a", &server, "")));
    let _unread = gateway.stream(CHAT, "m");
    done.wait();
    assert!(written.load(Ordering::SeqCst) < EVENTS / 2, "{written:?} events were taken");
}
