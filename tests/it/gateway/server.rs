//! A running `crabtalk serve`, and an HTTP client plain enough to stall and to hang up.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, ExitStatus, Stdio};

use serde_json::{Value, json};

use crate::support::{self, DEADLINE, Home};

pub struct Gateway {
    child: Child,
    log: tempfile::NamedTempFile,
    pub home: Home,
    pub address: String,
    pub banner: String,
}

impl Gateway {
    pub fn start(config: &str) -> Self {
        Self::start_in(Home::new(), config)
    }

    pub fn start_in(home: Home, config: &str) -> Self {
        home.write("config.toml", config);
        Self::on(&home)
    }

    /// Serves the config that `home` has. Several gateways may share one.
    pub fn on(home: &Home) -> Self {
        Self::run(home.clone(), &["serve", "--bind", "127.0.0.1:0"])
    }

    pub fn run(home: Home, args: &[&str]) -> Self {
        Self::spawn(&home, home.command(args))
    }

    pub fn spawn(home: &Home, mut command: Command) -> Self {
        let (home, log) = (home.clone(), tempfile::NamedTempFile::new().unwrap());
        let mut child =
            command.stdout(Stdio::piped()).stderr(log.reopen().unwrap()).spawn().unwrap();
        let mut banner = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut banner).unwrap();
        let address = banner.split(' ').nth(3).unwrap_or_default().replace("0.0.0.0", "127.0.0.1");
        let gateway = Self { child, log, home, address, banner };
        assert!(!gateway.address.is_empty(), "it did not start:\n{}", gateway.log());
        gateway
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: i32) {
        support::signal(self.child.id(), signal);
    }

    pub fn wait(&mut self) -> ExitStatus {
        support::wait_for("the gateway to exit", || self.child.try_wait().unwrap())
    }

    pub fn stop(mut self) {
        self.signal(libc::SIGTERM);
        assert!(self.wait().success(), "{}", self.log());
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream
    }

    /// Sends `line`, such as `POST /v1/messages`, and leaves the reply unread.
    pub fn begin(&self, line: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> TcpStream {
        let length = body.as_ref().len().to_string();
        let mut all =
            BTreeMap::from([("host", self.address.as_str()), ("content-length", &length)]);
        all.insert("content-type", "application/json");
        all.extend(headers.iter().copied());
        let head: String = all.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let mut stream = self.connect();
        stream
            .write_all(
                &[format!("{line} HTTP/1.1\r\n{head}\r\n").as_bytes(), body.as_ref()].concat(),
            )
            .unwrap();
        stream
    }

    pub fn send(&self, line: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Response {
        Response::read(self.begin(line, headers, body))
    }

    pub fn get(&self, path: &str) -> Response {
        self.send(&format!("GET {path}"), &[], "")
    }

    pub fn post(&self, path: &str, body: Value) -> Response {
        self.send(&format!("POST {path}"), &[], body.to_string())
    }

    pub fn chat(&self, model: &str) -> Response {
        self.post(CHAT, hello(model, false))
    }

    pub fn stream(&self, path: &str, model: &str) -> Response {
        let responses = json!({"model": model, "stream": true, "input": "Hello"});
        self.post(path, if path == RESPONSES { responses } else { hello(model, true) })
    }
}

impl Drop for Gateway {
    /// As `kill -9` does.
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub const CHAT: &str = "/v1/chat/completions";
pub const MESSAGES: &str = "/v1/messages";
pub const RESPONSES: &str = "/v1/responses";

/// A request that is valid as a chat completion and as a message.
pub fn hello(model: &str, stream: bool) -> Value {
    let messages = json!([{"role": "user", "content": "Hello"}]);
    json!({"model": model, "max_tokens": 50, "stream": stream, "messages": messages})
}

/// A reply whose head has come. Dropping it hangs up.
pub struct Response {
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    reader: BufReader<TcpStream>,
    ended: bool,
    /// Whether the connection closed in the middle of the body.
    pub cut: bool,
}

impl Response {
    pub fn read(stream: TcpStream) -> Self {
        let mut reader = BufReader::new(stream);
        let mut lines =
            reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let status = lines.next().expect("no reply").split(' ').nth(1).unwrap().parse().unwrap();
        let header =
            |line: String| line.split_once(": ").map(|(name, value)| (name.into(), value.into()));
        let headers = lines.filter_map(header).collect();
        Self { status, headers, reader, ended: false, cut: false }
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    /// The provider that answered, after a success.
    #[track_caller]
    pub fn provider(mut self) -> String {
        let body = self.text();
        assert_eq!(self.status, 200, "{body}");
        self.header("x-crabtalk-provider").to_owned()
    }

    /// The next chunk, or the whole of a body that has a length.
    pub fn piece(&mut self) -> Option<Vec<u8>> {
        if self.ended {
            return None;
        }
        let (length, framing) = if self.header("transfer-encoding") == "chunked" {
            let mut line = String::new();
            self.cut = self.reader.read_line(&mut line).unwrap() == 0;
            (usize::from_str_radix(line.trim(), 16).unwrap_or(0), if self.cut { 0 } else { 2 })
        } else {
            (self.header("content-length").parse().unwrap_or(0), 0)
        };
        self.ended = length == 0 || framing == 0;
        let mut piece = vec![0; length + framing];
        self.reader.read_exact(&mut piece).unwrap();
        piece.truncate(length);
        Some(piece)
    }

    /// Reads until `part` has come, and returns all that was read.
    #[track_caller]
    pub fn until(&mut self, part: &str) -> String {
        let mut text = String::new();
        while !text.contains(part) {
            let piece = self.piece().unwrap_or_else(|| panic!("{part:?} never came in:\n{text}"));
            text += &String::from_utf8(piece).unwrap();
        }
        text
    }

    pub fn bytes(&mut self) -> Vec<u8> {
        std::iter::from_fn(|| self.piece()).flatten().collect()
    }

    pub fn text(&mut self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }

    #[track_caller]
    pub fn json(&mut self) -> Value {
        let text = self.text();
        serde_json::from_str(&text).unwrap_or_else(|_| panic!("not JSON: {text}"))
    }

    /// The message of an error with this status.
    #[track_caller]
    pub fn error(&mut self, status: u16) -> String {
        let body = self.json();
        assert_eq!(self.status, status, "{body}");
        // Ollama's error is only its message.
        let message = body["error"].get("message").unwrap_or(&body["error"]);
        message.as_str().unwrap_or_else(|| panic!("no message: {body}")).to_owned()
    }

    pub fn into_connection(self) -> TcpStream {
        self.reader.into_inner()
    }
}
