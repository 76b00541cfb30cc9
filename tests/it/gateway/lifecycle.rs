//! Reloading and shutting down with requests under way.

use std::net::TcpStream;

use super::server::{CHAT, Gateway, MESSAGES};
use super::streams::closing_error;
use super::upstream::{self, healthy, provider};
use crate::support::{assert_contains, wait_until};

#[test]
fn a_reload_serves_new_requests_anew_and_lets_running_ones_finish() {
    let ((old, resume), new) = (upstream::pausing(), healthy());
    let gateway = Gateway::start(&provider("old", &old, ""));
    let mut running = gateway.stream(CHAT, "m");
    gateway.home.write("config.toml", provider("new", &new, ""));
    gateway.signal(libc::SIGHUP);
    wait_until("the reload", || gateway.log().contains("reloaded"));
    assert_eq!(gateway.chat("m").provider(), "new");
    resume.give();
    assert!(running.until("[DONE]").contains("second"));
}

#[test]
fn no_request_fails_during_reloads() {
    let server = healthy();
    let gateway = Gateway::start(&provider("a", &server, ""));
    for _ in 0..40 {
        gateway.signal(libc::SIGHUP);
        assert_eq!(gateway.chat("m").provider(), "a");
    }
}

#[test]
fn a_failed_reload_keeps_the_old_config() {
    let server = healthy();
    let gateway = Gateway::start(&provider("a", &server, ""));
    gateway.home.write("config.toml", "\n[providers.a");
    gateway.signal(libc::SIGHUP);
    wait_until("the complaint", || gateway.log().contains("config.toml:2"));
    assert_eq!(gateway.chat("m").provider(), "a");
}

#[test]
fn shutdown_refuses_new_connections_and_waits_for_running_requests_only() {
    let (server, resume) = upstream::pausing();
    let mut gateway =
        Gateway::start(&format!("shutdown_timeout = 600\n{}", provider("a", &server, "")));
    let (_unused, _idle) = (gateway.connect(), gateway.get("/health"));
    let mut running = gateway.stream(CHAT, "m");
    gateway.signal(libc::SIGTERM);
    wait_until("the port to close", || TcpStream::connect(&gateway.address).is_err());
    resume.give();
    assert!(running.text().ends_with("data: [DONE]\n\n"));
    assert!(gateway.wait().success());
}

#[test]
fn a_stream_that_outlasts_shutdown_timeout_ends_in_an_error_event() {
    let (server, _hung_up) = upstream::stalling(upstream::delta("first"));
    let mut gateway =
        Gateway::start(&format!("shutdown_timeout = 0\n{}", provider("a", &server, "")));
    let mut running = gateway.stream(MESSAGES, "m");
    gateway.signal(libc::SIGTERM);
    assert_contains(closing_error(MESSAGES, &running.text()), "shutting down");
    assert!(gateway.wait().success());
}

#[test]
fn a_second_signal_does_not_wait() {
    let (server, _hung_up) = upstream::stalling(upstream::delta("first"));
    let mut gateway =
        Gateway::start(&format!("shutdown_timeout = 600\n{}", provider("a", &server, "")));
    let _running = gateway.stream(CHAT, "m");
    gateway.signal(libc::SIGINT);
    wait_until("the first signal to be seen", || gateway.log().contains("second signal"));
    gateway.signal(libc::SIGINT);
    assert!(gateway.wait().success());
}
