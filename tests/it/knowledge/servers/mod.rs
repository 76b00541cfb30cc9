//! MCP servers for the tests, and ways to see what the daemon makes of them.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use crabtalk::protocol::{Request, Response, wire};
use serde_json::{Value, json};

use super::Rig;
use crate::support::{self, Home, is_alive, wait_for, wait_until};

pub fn script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/knowledge/servers").join(name)
}

/// The entry point of one of the official servers.
pub fn official(name: &str) -> PathBuf {
    let path =
        support::cache().join(format!("node_modules/@modelcontextprotocol/{name}/dist/index.js"));
    assert!(path.exists(), "{} is missing; tests/run installs it", path.display());
    path
}

/// `scripted.cjs` behind a shell that stays, as `npx` does.
pub struct Scripted(tempfile::TempDir);

impl Scripted {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A path for an option that waits on a file.
    pub fn flag(&self) -> PathBuf {
        self.0.path().join("flag")
    }

    /// Its table in a config, to which more keys can be added.
    pub fn table(&self, name: &str, mut options: Value) -> String {
        options["journal"] = json!(self.0.path().join("journal"));
        let args = json!([
            "-c",
            "node \"$@\"; exit $?",
            "sh",
            script("scripted.cjs"),
            options.to_string()
        ]);
        format!("\n[mcps.{name}]\ncommand = 'sh'\nargs = {args}\n")
    }

    pub fn journal(&self) -> String {
        std::fs::read_to_string(self.0.path().join("journal")).unwrap_or_default()
    }

    /// Of every start so far, with the children that each made.
    pub fn pids(&self) -> Vec<u32> {
        self.journal().lines().filter_map(|line| line.strip_prefix("pid ")?.parse().ok()).collect()
    }

    #[track_caller]
    pub fn wait_until_gone(&self) {
        assert!(!self.pids().is_empty());
        wait_until("the server's processes to end", || !self.pids().into_iter().any(is_alive));
    }
}

/// A Node server on loopback.
pub struct Listening {
    child: Child,
    pub port: u16,
}

impl Listening {
    /// Port 0 is any free one.
    pub fn start(program: &Path, args: &[&str], port: u16) -> Self {
        let mut node = Home::new().program("node");
        node.arg("--require").arg(script("loopback.cjs")).arg(program).args(args).current_dir("/");
        node.env("BIND_PORT", port.to_string())
            .env("NODE_PATH", support::cache().join("node_modules"));
        let mut child = node.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        let port = lines.find_map(|line| line.strip_prefix("port ")?.parse().ok());
        std::thread::spawn(|| lines.for_each(drop));
        Self { child, port: port.expect("the server ended before it listened") }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Rig {
    /// Waits until the daemon reports `status` for the server.
    #[track_caller]
    pub fn server(&self, name: &str, status: &str) -> wire::McpInfo {
        wait_for(&format!("{name} to be {status}"), || {
            let Ok(Response::McpList(list)) =
                self.daemon.ask(Request::ListMcps(Default::default()))
            else {
                panic!("no list of servers");
            };
            list.mcps.into_iter().find(|server| server.name == name && server.status == status)
        })
    }

    /// Replaces what follows the provider in the config, and reloads.
    pub fn reconfigure(&self, config: &str) {
        self.home.write("config.toml", format!("{}\n{config}", self.provider.config()));
        self.daemon.ask(Request::Reload(Default::default())).unwrap();
    }

    /// The names of the MCP tools that a new turn is offered, `mcp` included.
    pub fn offered(&self) -> Vec<String> {
        let request = self.request_for("hello");
        let names =
            request["tools"].as_array().unwrap().iter().map(|tool| &tool["function"]["name"]);
        let names = names.map(|name| name.as_str().unwrap().to_owned());
        names.filter(|name| name == "mcp" || name.contains("__")).collect()
    }
}
