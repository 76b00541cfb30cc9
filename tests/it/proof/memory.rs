//! Every route at its limits and just past them, in a gateway that may have 2 GB.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::sync::{Arc, RwLock};

use serde_json::json;

use super::sized;
use crate::gateway::server::{CHAT, Gateway, MESSAGES, RESPONSES, Response, hello};
use crate::ledger::rig::{ADMIN, Replied};
use crate::support::server::{Reply, Server};
use crate::support::{Home, assert_contains, wait_until};

const CAP: libc::rlim_t = 2 << 30;
const MAX_VALUES: usize = 500_000;

/// The gateway's `max_body_bytes`, whose default is the full size.
fn body_limit() -> usize {
    sized(3 << 19, 32 << 20)
}

/// A provider of each dialect, so that every format is both forwarded and translated.
const MODELS: [&str; 4] = ["openai", "anthropic", "google", "responses"];

const ROUTES: [&str; 14] = [
    CHAT,
    MESSAGES,
    RESPONSES,
    "/v1/messages/count_tokens",
    "/v1/embeddings",
    "/v1/images/generations",
    "/v1/audio/speech",
    "/v1/audio/transcriptions",
    "/v1/completions",
    "/v1/rerank",
    "/api/chat",
    "/api/generate",
    "/api/embed",
    GEMINI,
];
const GEMINI: &str = "/v1beta/models/{model}:generateContent";

fn capped(server: &Server, settings: &str) -> Gateway {
    let providers = MODELS.map(|name| {
        let kind = match name {
            "responses" => "api = 'responses'".to_owned(),
            kind => format!("kind = '{kind}'"),
        };
        let url = server.url();
        format!("[providers.{name}]\n{kind}\nbase_url = '{url}/v1'\napi_key = 'k'\nmodels = ['{name}']\n")
    });
    let (home, limit) = (Home::new(), body_limit());
    let gateway = format!(
        "[providers.mine]\nkind = 'llama_cpp'\nmodels = ['mine']\nmodel_path = 'none.gguf'\n[gateway]\nmax_body_bytes = {limit}\nclient_timeout = 600\n{settings}"
    );
    home.write("config.toml", format!("admin_token = '{ADMIN}'\n{}{gateway}", providers.concat()));
    let mut command = home.command(&["serve", "--bind", "127.0.0.1:0"]);
    let limit = libc::rlimit { rlim_cur: CAP, rlim_max: CAP };
    // SAFETY: `setrlimit` allocates nothing and takes no lock.
    unsafe {
        command.pre_exec(move || match libc::setrlimit(libc::RLIMIT_DATA, &limit) {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        });
    }
    Gateway::spawn(&home, command)
}

fn peak(gateway: &Gateway) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", gateway.pid())).unwrap();
    let kilobytes = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
    kilobytes.parse::<usize>().unwrap() << 10
}

/// It turns every request down once it has read it, so the gateway does all but relay a reply.
fn refusal() -> Reply {
    Reply::json(400, json!({"error": {"message": "it arrived"}}))
}

/// A body with `@` where its items go, an item, and how many values and containers that has.
struct Shape(&'static str, &'static str, &'static str, (usize, usize));

#[rustfmt::skip]
const SHAPES: [Shape; 11] = [
    Shape(CHAT, r#""messages":[@]"#, r#"{"role":"user","content":"a"}"#, (3, 1)),
    Shape(CHAT, r#""messages":[{"role":"user","content":"a"}],"tools":[{"type":"function","function":{"name":"f","parameters":{"type":"object","x":[@]}}}]"#, r#"{"a":0}"#, (2, 1)),
    Shape(CHAT, r#""messages":[{"role":"user","content":"a"}],"tools":[{"type":"function","function":{"name":"f","parameters":{"type":"object","enum":[@]}}}]"#, r#""a""#, (1, 0)),
    Shape(MESSAGES, r#""max_tokens":9,"messages":[{"role":"user","content":[@]}]"#, r#"{"type":"text","text":"a"}"#, (3, 1)),
    Shape(MESSAGES, r#""max_tokens":9,"messages":[{"role":"user","content":"a"}],"tools":[{"name":"f","input_schema":{"type":"object","x":[@]}}]"#, "[0]", (2, 1)),
    Shape("/v1/messages/count_tokens", r#""messages":[@]"#, r#"{"role":"user","content":"a"}"#, (3, 1)),
    Shape(RESPONSES, r#""input":[@]"#, "{}", (1, 1)),
    Shape(RESPONSES, r#""input":[@]"#, r#"{"role":"user","content":"a"}"#, (3, 1)),
    Shape("/api/chat", r#""messages":[@]"#, r#"{"role":"tool"}"#, (2, 1)),
    Shape("/api/embed", r#""input":[@]"#, r#""a""#, (1, 0)),
    Shape(GEMINI, r#""contents":{"parts":[@]}"#, r#"{"text":"a"}"#, (2, 1)),
];

impl Shape {
    /// The smallest body of at most `size` bytes that has as many items as such a body may, times `share`.
    fn body(&self, model: &str, size: usize, share: f64) -> String {
        let Self(_, frame, item, (values, containers)) = *self;
        let bytes_each = (values * 24).max(containers * 64).max(item.len() + 1);
        let allowed = (size / bytes_each).min(MAX_VALUES / values) - 50;
        let items = vec![item; (allowed as f64 * share) as usize].join(",");
        let body = format!(r#"{{"model":"{model}",{}}}"#, frame.replace('@', &items));
        let padding = ((allowed + 50) * bytes_each).saturating_sub(body.len());
        body + &" ".repeat(padding)
    }
}

/// A request of exactly `size` bytes, nearly all of which are one text.
fn text_body(path: &str, model: &str, size: usize) -> String {
    let frame = match path {
        "/v1/audio/transcriptions" => format!(
            "--b\r\ncontent-disposition: form-data; name=\"model\"\r\n\r\n{model}\r\n--b\r\n\
             content-disposition: form-data; name=\"file\"; filename=\"a.wav\"\r\n\r\n@\r\n--b--\r\n"
        ),
        GEMINI => json!({"model": model, "contents": {"parts": {"text": "@"}}}).to_string(),
        "/v1/rerank" => json!({"model": model, "query": "a", "documents": ["@"]}).to_string(),
        "/v1/images/generations" | "/v1/completions" | "/api/generate" => {
            json!({"model": model, "prompt": "@"}).to_string()
        }
        RESPONSES | "/v1/embeddings" | "/api/embed" | "/v1/audio/speech" => {
            json!({"model": model, "input": "@"}).to_string()
        }
        _ => {
            json!({"model": model, "max_tokens": 9, "messages": [{"role": "user", "content": "@"}]})
                .to_string()
        }
    };
    frame.replace('@', &"a".repeat(size + 1 - frame.len()))
}

fn post(gateway: &Gateway, path: &str, body: &str) -> Response {
    let form =
        body.starts_with("--").then_some(("content-type", "multipart/form-data; boundary=b"));
    let path = path.replace("{model}", body.split('"').nth(3).unwrap_or_default());
    gateway.send(&format!("POST {path}"), form.as_slice(), body)
}

/// Sends `body` to each model, and checks how far that raises the memory of a new gateway.
fn assert_bounded(path: &str, body: impl Fn(&str, usize) -> String) -> Gateway {
    let check = |model| {
        let server = Server::unchecked(|_| refusal());
        let gateway = capped(&server, "");
        // The program's own pages are read in by a small request of the same shape.
        post(&gateway, path, &body(model, 8000)).bytes();
        let (before, body) = (peak(&gateway), body(model, body_limit()));
        let mut reply = post(&gateway, path, &body);
        let text = reply.text();
        assert!([200, 400].contains(&reply.status) && !text.contains("JSON"), "{path}: {text}");
        let ratio = (peak(&gateway) - before) as f64 / body.len() as f64;
        println!("{ratio:4.1} times {} bytes: {path} {body:.160}", body.len());
        assert!(ratio <= 20.0, "{path} took {ratio:.1} times its body");
        gateway
    };
    let [.., last] = MODELS.map(check);
    last
}

#[test]
fn a_request_with_the_most_values_takes_at_most_20_times_its_body_and_one_with_more_is_refused() {
    for shape in &SHAPES {
        let gateway = assert_bounded(shape.0, |model, size| shape.body(model, size, 1.0));
        let past = shape.body("google", body_limit(), 1.05);
        let mut reply = post(&gateway, shape.0, &past);
        match past.len() > body_limit() {
            true => assert_contains(reply.error(413), "max_body_bytes"),
            false => assert_contains(reply.error(400), "one of its size may hold"),
        }
    }
}

#[test]
fn every_route_takes_the_largest_body_in_bounded_memory_and_refuses_a_byte_more() {
    for path in ROUTES {
        let gateway = assert_bounded(path, |model, size| text_body(path, model, size));
        let past = text_body(path, "openai", body_limit() + 1);
        assert_contains(post(&gateway, path, &past).error(413), "max_body_bytes");
    }
}

#[test]
fn routes_without_a_chat_take_little_memory_for_a_body_of_tiny_lists() {
    let server = Server::unchecked(|_| refusal());
    for (path, model, size, cause) in [
        ("/v1/embeddings", "openai", body_limit(), "it arrived"),
        ("/v1/embeddings", "mine", body_limit(), "2048 texts"),
        ("/v1/images/generations", "openai", body_limit(), "it arrived"),
        ("/v1/audio/speech", "openai", body_limit(), "expected a string"),
        ("/v1/admin/keys", "", 1 << 20, "one of its size may hold"),
        ("/v1/admin/providers", "", (1 << 20) + 100, "limit for admin requests"),
        ("/dash/api/sign-in", "", 1 << 20, "requests that need no key"),
    ] {
        let gateway = capped(&server, "");
        let send = |size: usize| {
            let lists = "[0],".repeat(size / 4 - 10);
            let body = format!(r#"{{"model":"{model}","input":[{lists}[0]]}}"#);
            Replied::read(gateway.open("POST", path, ADMIN, &body)).body
        };
        send(100);
        let before = peak(&gateway);
        assert_contains(send(size), cause);
        let ratio = (peak(&gateway) - before) as f64 / size as f64;
        assert!(ratio <= 20.0, "{path} took {ratio:.1} times its body");
    }
}

#[test]
fn idle_connections_without_a_key_keep_little_of_the_large_requests_that_they_brought() {
    let server = Server::unchecked(|_| refusal());
    let gateway = capped(&server, "[[keys]]\nname = 'a'\nkey = 'sk-a'");
    let (large, count) = ("a".repeat(250_000), sized(900, 3000));
    let start = "POST /v1/messages HTTP/1.1\r\nhost: h\r\n";
    let requests = [
        format!("{start}x-large: {large}\r\n\r\n"),
        format!("{start}content-length: 750000\r\n\r\n{}", large.repeat(3)),
    ];
    let before = peak(&gateway);
    let open = |request: &String| {
        let mut stream = gateway.connect();
        // One whose head finds no room is closed.
        let _ = stream.write_all(request.as_bytes()).and_then(|()| stream.peek(&mut [0]));
        stream
    };
    let _idle: Vec<_> = requests.iter().cycle().take(count).map(open).collect();
    let taken = peak(&gateway) - before;
    println!("{count} connections took {} MB", taken >> 20);
    assert!(taken <= (80 << 20) + count * (64 << 10));
    assert_contains(gateway.chat_with("sk-a", hello("openai", false)).body, "it arrived");
}

#[test]
fn requests_that_wait_for_a_provider_are_bounded_together_and_a_small_one_still_passes() {
    let gate = Arc::new(RwLock::new(()));
    let (closed, waits) = (gate.write().unwrap(), gate.clone());
    let server = Server::unchecked(move |request| {
        drop((request.body.len() > 60_000).then(|| waits.read()));
        refusal()
    });
    let gateway = capped(&server, &format!("max_buffered_bytes = {}", 8 * body_limit()));
    let in_flight = |count: usize| {
        let shown = format!("in_flight {count}");
        wait_until(&shown, || gateway.get("/metrics").text().contains(&shown));
    };
    let body = SHAPES[3].body("google", body_limit(), 1.0);
    let waiting: Vec<_> = (1..=8 * body_limit() / body.len())
        .map(|count| (gateway.begin("POST /v1/messages", &[], &body), in_flight(count)).0)
        .collect();
    assert_contains(post(&gateway, MESSAGES, &body).error(503), "max_buffered_bytes");
    assert_contains(gateway.chat("openai").error(400), "it arrived");
    let ordinary = SHAPES[3].body("google", 60_000, 1.0);
    assert_contains(post(&gateway, MESSAGES, &ordinary).error(400), "it arrived");

    drop(closed);
    for stream in waiting {
        assert_contains(Response::read(stream).error(400), "it arrived");
    }
    assert_contains(post(&gateway, MESSAGES, &body).error(400), "it arrived");
    println!("a peak of {} MB", peak(&gateway) >> 20);
}

#[test]
fn large_replies_that_nobody_reads_wait_their_turn_and_all_arrive() {
    let size = sized(17 << 20, 100 << 20);
    let reply = json!({"data": [], "padding": "a".repeat(size)}).to_string();
    let server = Server::unchecked(move |_| Reply::new(200, "application/json", reply.clone()));
    let (gateway, count) = (capped(&server, ""), sized(8, 24));
    let (before, ask) = (peak(&gateway), text_body("/v1/embeddings", "openai", 100));
    let streams: Vec<_> =
        (0..count).map(|_| gateway.begin("POST /v1/embeddings", &[], &ask)).collect();
    let has_begun = |stream: &&std::net::TcpStream| {
        stream.set_nonblocking(true).unwrap();
        (stream.peek(&mut [0]).is_ok(), stream.set_nonblocking(false).unwrap()).0
    };
    wait_until("two replies to begin", || streams.iter().filter(has_begun).count() >= 2);
    wait_until("all to be sent", || server.requests().len() == count);
    assert_eq!(streams.iter().filter(has_begun).count(), 2);
    std::thread::scope(|scope| {
        for stream in streams {
            scope.spawn(move || assert!(Response::read(stream).bytes().len() > size));
        }
    });
    println!("a peak of {} MB", (peak(&gateway) - before) >> 20);
}
