//! Frames, transports, refusals and the event feed.

use std::io::Write;
use std::net::TcpStream;

use crabtalk::protocol::wire::AgentEventKind;
use crabtalk::protocol::{Request, Response, wire};

use super::*;
use crate::support::{Answer, Client, assert_contains};

const PING: Request = Request::Ping(wire::Ping {});

#[test]
fn a_bad_frame_gets_an_error_and_the_daemon_lives() {
    let (_home, daemon) = start(&Provider::echo(), "");
    let mut client = daemon.client();
    for garbled in [&[0, 0, 0, 2, 0xff, 0xff][..], &[0, 0, 0, 0]] {
        client.0.write_all(garbled).unwrap();
        assert_eq!(client.receive().unwrap_err().code, 400);
    }
    client.0.write_all(&[&(17u32 << 20).to_be_bytes()[..], &vec![0; 1 << 20]].concat()).unwrap();
    assert_contains(client.receive().unwrap_err().message, "16 MiB");
    accepted(&daemon, PING);
}

#[test]
fn the_bytes_on_the_wire_are_those_of_0_0_18() {
    let (_home, daemon) = start(&Provider::echo(), "");
    let mut client = daemon.client();
    // Field 1, send: agent "crab", content "hi".
    client.0.write_all(b"\0\0\0\x0c\x0a\x0a\x0a\x04crab\x12\x02hi").unwrap();
    assert!(
        matches!(client.receive(), Ok(Response::Response(reply)) if reply.content == "You said: hi")
    );
    // Field 30, ping; and field 2, pong.
    client.0.write_all(b"\0\0\0\x03\xf2\x01\0").unwrap();
    let mut pong = [0; 6];
    std::io::Read::read_exact(&mut client.0, &mut pong).unwrap();
    assert_eq!(&pong, b"\0\0\0\x02\x12\0");
}

#[test]
fn what_does_not_exist_is_named_and_nothing_is_stored() {
    let (_home, daemon) = start(&Provider::echo(), "");
    let hi = || daemon.message("hi");
    let cases = [
        (wire::StreamMsg { agent: "nobody".into(), ..hi() }, 404, "no agent \"nobody\""),
        (wire::StreamMsg { session: Some(77), ..hi() }, 404, "no session 77"),
        (wire::StreamMsg { model: Some("gpt-none".into()), ..hi() }, 404, "gpt-none"),
        (wire::StreamMsg { resume_file: Some("gone.jsonl".into()), ..hi() }, 404, "gone.jsonl"),
        (wire::StreamMsg { cwd: Some("/no/such".into()), ..hi() }, 400, "/no/such"),
        (daemon.message(" "), 400, "empty"),
    ];
    for (message, code, cause) in cases {
        let refused = refusal(&daemon, Request::Stream(message));
        assert_eq!(refused.0, code);
        assert_contains(refused.1, cause);
    }
    assert_eq!(refusal(&daemon, Request::Kill(wire::KillMsg { session: 77 })).0, 404);
    assert_eq!(refusal(&daemon, Request::GetConfig(wire::GetConfig {})).0, 410);
    assert_eq!(conversations(&daemon), []);
}

#[test]
fn a_chat_user_cannot_reach_anothers_conversation_by_its_number() {
    let (_home, daemon) = start(&Provider::echo(), "");
    let session = Some(daemon.say("private").ok().session);
    let stranger = wire::StreamMsg { session, sender: Some("tg:1".into()), ..daemon.message("hi") };
    assert_eq!(refusal(&daemon, Request::Stream(stranger)).0, 404);
}

#[test]
fn tcp_is_off_by_default_and_otherwise_needs_the_token() {
    let (home, daemon) = start(&Provider::echo(), "");
    assert!(!home.path("run/crabtalk.port").exists());
    daemon.stop();
    let _daemon = Daemon::spawn(&home, home.command(&["daemon", "run", "--tcp", "-v"]));
    let first = |request| {
        let mut client = Client(
            TcpStream::connect(format!("127.0.0.1:{}", home.read("run/crabtalk.port"))).unwrap(),
        );
        client.send(request);
        (client.receive().map_err(|refusal| refusal.code), client)
    };
    let with = |token: &str| Request::Authenticate(wire::AuthenticateMsg { token: token.into() });
    for request in [PING, with(""), with("guess")] {
        let (reply, mut client) = first(request);
        assert_eq!((reply, client.try_receive()), (Err(401), None));
    }
    assert!(first(with(&home.read("run/crabtalk.token"))).0.is_ok());
    assert_contains(home.run(&["--tcp", "run", "hi"]).ok(), "You said: hi");
}

fn subscribe(daemon: &Daemon) -> Client {
    let mut client = daemon.client();
    client.send(Request::SubscribeEvents(wire::SubscribeEvents {}));
    // Requests on a connection start in order, so the subscription stands once this is answered.
    client.send(PING);
    client.receive().unwrap();
    client
}

pub fn events(daemon: &Daemon) -> impl Iterator<Item = wire::AgentEventMsg> + use<> {
    let mut client = subscribe(daemon);
    std::iter::from_fn(move || {
        if let Response::AgentEvent(event) = client.try_receive()? { Some(event) } else { None }
    })
}

#[test]
fn subscribers_see_what_is_said_and_done() {
    let (_home, daemon) = start(&Provider::echo(), "");
    let feed = events(&daemon);
    daemon.say(r#"!bash {"command": "echo pong"}"#).ok();
    let seen: Vec<_> = feed.take(5).collect();
    use AgentEventKind::*;
    assert_eq!(
        seen.iter().map(|event| event.kind()).collect::<Vec<_>>(),
        [ToolStart, ToolResult, ToolsComplete, TextDelta, Done]
    );
    assert_eq!((&*seen[0].content, &*seen[3].content), ("bash(echo pong)", "done"));
    assert_contains(&seen[1].content, "pong");
    assert_contains(&seen[4].content, "in / 14 out");
}

#[test]
fn a_subscriber_that_never_reads_holds_up_no_turn() {
    let provider = Provider::scripted([Answer::Text(vec!["x".repeat(500); 4000])]);
    let (_home, daemon) = start(&provider, "");
    let _stalled = subscribe(&daemon);
    assert_eq!(daemon.say("go").ok().text.len(), 2_000_000);
}
