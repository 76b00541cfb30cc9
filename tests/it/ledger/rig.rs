//! A provider whose every answer costs a cent, servers to store in, and calls that carry a key.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

pub use crate::gateway::server::Gateway;
use crate::gateway::server::Response;
pub use crate::support::postgres::Postgres;
use crate::support::server::{Reply, Request, Server};
use crate::support::{Home, wait_until};

pub const ADMIN: &str = "the-admin-token";
pub const PROVIDER_KEY: &str = "provider-secret-0123456789";
pub const KEYS: &str = "[[keys]]\nname = 'a'\nkey = 'sk-a'\n[[keys]]\nname = 'b'\nkey = 'sk-b'\n";

/// Uses 100 prompt and 100 completion tokens. The prompts `stall`, `fail` and `silent` make it
/// stop mid-stream, answer 500, and leave out its usage.
pub fn provider() -> Server {
    Server::start(answer)
}

fn answer(request: &Request) -> Reply {
    if request.method == "GET" {
        return Reply::json(200, json!({"data": [{"id": "listed-1"}, {"id": "listed-2"}]}));
    }
    let body = request.json();
    let prompt = body["messages"][0]["content"].as_str().unwrap_or_default().to_owned();
    let usage = match prompt.as_str() {
        "fail" => {
            return Reply::json(
                500,
                json!({"error": {"message": format!("bad {}", request.header("authorization"))}}),
            );
        }
        "silent" => Value::Null,
        "cached" => {
            json!({"prompt_tokens": 100, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 80}})
        }
        _ => json!({"prompt_tokens": 100, "completion_tokens": 100, "total_tokens": 200}),
    };
    if body["stream"] != true {
        let choice = json!({"index": 0, "message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"});
        return Reply::json(
            200,
            json!({"id": "c", "object": "chat.completion", "choices": [choice], "usage": usage}),
        );
    }
    Reply::stream("text/event-stream", move |out| {
        let event = |choices: Value, usage: &Value| {
            format!("data: {}\n\n", json!({"id": "c", "choices": choices, "usage": usage}))
        };
        for word in ["one ", "two ", "last"] {
            out.send(event(json!([{"index": 0, "delta": {"content": word}}]), &Value::Null))?;
        }
        if prompt == "stall" {
            out.wait_for_hang_up();
        }
        out.send(event(json!([{"index": 0, "delta": {}, "finish_reason": "stop"}]), &Value::Null))?;
        out.send(event(json!([]), &usage) + "data: [DONE]\n\n")
    })
}

/// A home whose config has the admin token, the priced model `m` and the unpriced `other`, then `more`.
pub fn home(provider: &Server, more: &str) -> Home {
    let home = Home::new();
    let config = format!(
        "admin_token = '{ADMIN}'\n\
         [providers.main]\nbase_url = '{}/v1'\napi_key = '{PROVIDER_KEY}'\nmodels = ['m', 'other']\nmax_retries = 0\n\
         [pricing.m]\nprompt_cost_per_million = 20\ncompletion_cost_per_million = 80\ncache_read_cost_per_million = 5\n\
         {more}",
        provider.url()
    );
    home.write("config.toml", config);
    home
}

/// Runs a test with the `[storage]` table of each store.
pub fn on_every_store(test: impl Fn(&str)) {
    test("[storage]\nkind = 'memory'\n");
    test("[storage]\nkind = 'sqlite'\n");
    on_every_server(|server| test(&server.storage()));
}

/// A store that gateways can share. It keeps what it has acknowledged across a kill.
pub trait StoreServer {
    fn storage(&self) -> String;
    fn kill(&mut self);
    fn restart(&mut self);
}

pub fn on_every_server(test: impl Fn(&mut dyn StoreServer)) {
    test(&mut Redis::start());
    test(&mut Postgres::start());
}

impl StoreServer for Postgres {
    fn storage(&self) -> String {
        format!("[storage]\nkind = 'postgres'\nurl = '{}'\n", self.url())
    }

    fn kill(&mut self) {
        self.crash();
    }

    fn restart(&mut self) {
        self.launch();
    }
}

#[derive(Debug)]
pub struct Replied {
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Gateway {
    /// Sends a request with `token` as its bearer, unless that is empty, and leaves its reply unread.
    pub fn open(&self, method: &str, path: &str, token: &str, body: &str) -> TcpStream {
        let bearer = format!("Bearer {token}");
        let header = (!token.is_empty()).then_some(("authorization", bearer.as_str()));
        self.begin(&format!("{method} {path}"), header.as_slice(), body)
    }

    pub fn call(&self, method: &str, path: &str, token: &str, body: Value) -> Replied {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        Replied::read(self.open(method, path, token, &body))
    }

    pub fn admin(&self, method: &str, path: &str, body: Value) -> Replied {
        self.call(method, path, ADMIN, body)
    }

    #[track_caller]
    pub fn report(&self, path: &str) -> Value {
        self.admin("GET", path, Value::Null).expect(200).json()
    }

    /// Returns its secret.
    #[track_caller]
    pub fn create_key(&self, settings: Value) -> String {
        self.admin("POST", "/v1/admin/keys", settings).expect(201).json()["key"]
            .as_str()
            .unwrap()
            .into()
    }

    pub fn chat_as(&self, key: &str) -> Replied {
        self.chat_with(key, ask("m", "hello"))
    }

    pub fn chat_with(&self, key: &str, request: Value) -> Replied {
        self.call("POST", "/v1/chat/completions", key, request)
    }

    /// A stream that has begun and will not end until it is dropped.
    pub fn stall(&self, key: &str) -> Response {
        let request = json!({"model": "m", "stream": true, "messages": [{"role": "user", "content": "stall"}]});
        let mut stream =
            Response::read(self.open("POST", "/v1/chat/completions", key, &request.to_string()));
        stream.until("last");
        stream
    }
}

pub fn ask(model: &str, prompt: &str) -> Value {
    json!({"model": model, "messages": [{"role": "user", "content": prompt}]})
}

pub fn burst(gateways: &[&Gateway], key: &str) -> usize {
    burst_of(gateways, key, "/v1/chat/completions", &ask("m", "hello"))
}

/// Sends fifty requests, dealt among the gateways, before it reads any reply. Returns how many were served.
pub fn burst_of(gateways: &[&Gateway], key: &str, path: &str, body: &Value) -> usize {
    let open = |gateway: &&Gateway| gateway.open("POST", path, key, &body.to_string());
    let streams: Vec<_> = gateways.iter().cycle().take(50).map(open).collect();
    let statuses: Vec<_> = streams.into_iter().map(|stream| Replied::read(stream).status).collect();
    assert!(statuses.iter().all(|status| [200, 429].contains(status)), "{statuses:?}");
    statuses.iter().filter(|status| **status == 200).count()
}

impl Replied {
    pub fn read(stream: TcpStream) -> Self {
        let mut response = Response::read(stream);
        Self { body: response.text(), status: response.status, headers: response.headers }
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

pub struct Redis {
    process: Child,
    dir: tempfile::TempDir,
}

impl Redis {
    pub fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { process: Self::launch(&dir), dir }
    }

    fn launch(dir: &tempfile::TempDir) -> Child {
        let mut command = Command::new("redis-server");
        command.args([
            "--port",
            "0",
            "--unixsocket",
            "socket",
            "--save",
            "",
            "--appendonly",
            "yes",
            "--appendfsync",
            "no",
        ]);
        let process = command
            .current_dir(dir)
            .stdout(Stdio::null())
            .spawn()
            .expect("redis-server is on PATH");
        let ping = || {
            let (mut socket, mut reply) =
                (UnixStream::connect(dir.path().join("socket")).ok()?, [0; 5]);
            socket
                .write_all(b"PING\r\n")
                .and_then(|()| socket.read_exact(&mut reply))
                .ok()
                .map(|()| reply)
        };
        wait_until("Redis to answer", || ping() == Some(*b"+PONG"));
        process
    }

    pub fn command(&self, line: &str) {
        let mut socket = UnixStream::connect(self.dir.path().join("socket")).unwrap();
        let mut reply = [0];
        socket.write_all(format!("{line}\r\n").as_bytes()).unwrap();
        socket.read_exact(&mut reply).unwrap();
        assert_ne!(&reply, b"-", "Redis refused {line}");
    }
}

impl StoreServer for Redis {
    fn storage(&self) -> String {
        format!(
            "[storage]\nkind = 'redis'\npath = 'redis+unix://{}/socket'\n",
            self.dir.path().display()
        )
    }

    fn kill(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }

    fn restart(&mut self) {
        self.process = Self::launch(&self.dir);
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}
