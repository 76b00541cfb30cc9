"""A gateway in a throwaway home, a scripted provider and model hub, and headless Chromium."""

import json
import os
import re
import shutil
import subprocess
import threading
import urllib.request
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from sdk.scripted import KEY, Providers
from sdk.scripted.script import Reply, Text

BINARY = Path(os.environ.get("CRABTALK_BIN") or Path(__file__).parents[2] / "target/debug/crabtalk")
DEADLINE_MS = 60_000
QUIET_CHROMIUM = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


class Remote(BaseHTTPRequestHandler):
    """An OpenAI-style provider, and a model hub whose one download stalls half-way."""

    def do_GET(self):
        path = self.path.split("?")[0]
        if path == "/v1/models":
            self.server.listed_with.append(self.headers["authorization"])
            self.server.may_list.wait()
            self.reply({"data": [{"id": name} for name in self.server.models]})
        elif path == "/api/models":
            self.reply([{"id": "acme/tiny-GGUF", "downloads": 1200, "likes": 3}])
        elif path == "/api/models/acme/tiny-GGUF/tree/main":
            self.reply([{"type": "file", "path": "tiny-Q4_K_M.gguf", "size": 4_000_000}])
        elif path.endswith("/tiny-Q4_K_M.gguf"):
            self.send_response(200)
            self.send_header("content-length", "4000000")
            self.end_headers()
            self.wfile.write(bytes(2_000_000))
            self.rfile.read(1)
            self.server.download_ended.set()
        else:
            self.send_error(404)

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.server.keys.append(self.headers["authorization"])
        self.server.paths.append(self.path)
        if self.path.startswith("/broken"):
            return self.send_error(500)
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": "Hi"},
            "finish_reason": "stop",
        }
        self.reply(
            {
                "id": "c",
                "choices": [choice],
                "usage": {"prompt_tokens": 1200, "completion_tokens": 34},
            }
        )

    def reply(self, value):
        body = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def remote():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Remote)
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.models, server.keys, server.download_ended = ["m"], [], threading.Event()
    server.paths, server.listed_with, server.may_list = [], [], threading.Event()
    server.may_list.set()
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield server
    server.may_list.set()
    server.shutdown()


class Model(Providers):
    """A strict provider for an agent. A reply may be a function, to hold the turn up."""

    def __init__(self):
        super().__init__()
        self.replies, self.turns = deque(), []
        self.improvise = self.next_reply
        self.config = (
            f'[providers.strict]\nbase_url = "{self.url}/groq/v1"\napi_key = "{KEY}"\n'
            'models = ["m"]\n[system.crab]\nmodel = "m"\n'
            "[pricing.m]\nprompt_cost_per_million = 100\ncompletion_cost_per_million = 0\n"
            "cache_read_cost_per_million = 10\n"
        )

    def next_reply(self, seen):
        if not seen.tools:
            return Reply([Text("A title")])
        self.turns.append(seen)
        reply = self.replies.popleft()
        return reply() if callable(reply) else reply


@pytest.fixture
def model():
    with Model() as server:
        yield server
        server.shutdown()
    assert not server.refused and not server.replies


class User:
    """Someone with a home folder of their own, who runs `crabtalk`."""

    def __init__(self, root, remote):
        self.home = root / "home"
        self.config = self.home / "config.toml"
        self.home.mkdir()
        self.project = root / "project"
        self.project.mkdir()
        self.processes = []
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(root),
            "USER": "ada",
            "CRABTALK_HOME": str(self.home),
            "HF_ENDPOINT": remote.url,
            "ALL_PROXY": "http://127.0.0.1:1",
        }

    def spawn(self, *args):
        process = subprocess.Popen([BINARY, *args], env=self.env, stdout=subprocess.PIPE, text=True)
        self.processes.append(process)
        return process

    def run(self, *args):
        return subprocess.run(
            [BINARY, *args],
            env=self.env,
            cwd=self.project,
            check=True,
            stdout=subprocess.PIPE,
            text=True,
        ).stdout

    def dash(self, config="", listen="127.0.0.1:0"):
        """Writes the config, has `crabtalk dash` serve it, and returns the link that it prints."""
        self.config.write_text(f'listen = "{listen}"\n{config}')
        self.gateway = self.spawn("dash", "--no-open")
        link = next(line.strip() for line in self.gateway.stdout if "#ticket=" in line)
        self.url = re.match("http://[^/]+", link)[0]
        return link

    def link(self):
        return self.run("dash", "--no-open").strip()

    def daemon(self):
        """Starts one beside the gateway of `dash`, and returns once it answers."""
        self.config.write_text(re.sub("^listen = .*\n", "", self.config.read_text()))
        command = [BINARY, "daemon"]
        daemon = subprocess.Popen(command, env=self.env, stderr=subprocess.PIPE, text=True)
        self.processes.append(daemon)
        next(line for line in daemon.stderr if "listening on" in line)
        threading.Thread(target=daemon.stderr.read, daemon=True).start()
        return daemon

    def request(self, method, path, body=None, **headers):
        """Returns the response, whatever its status."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        request.add_header("content-type", "application/json")
        try:
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as error:
            return error

    def chat(self, model, key="", tags="", **more):
        """Returns the status."""
        body = {"model": model, "messages": [{"role": "user", "content": "Hello"}], **more}
        headers = {"x_api_key": key, "x_crabtalk_tags": tags}
        return self.request("POST", "/v1/chat/completions", body, **headers).status


@pytest.fixture
def user(tmp_path_factory, remote):
    user = User(tmp_path_factory.mktemp("user"), remote)
    yield user
    for process in user.processes:
        process.terminate()
        process.wait()


@pytest.fixture(scope="session")
def chromium():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])))
    expect.set_options(timeout=DEADLINE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET_CHROMIUM)


@pytest.fixture
def page(chromium, user):
    """A tab. A script error, a breach of its policy or a request to another host fails the test."""
    page = chromium.new_page(locale="en-US", timezone_id="America/Los_Angeles")
    page.set_default_timeout(DEADLINE_MS)
    faults, urls = [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on(
        "console",
        lambda it: (
            it.type == "error" and "Failed to load" not in it.text and faults.append(it.text)
        ),
    )
    page.on("request", lambda request: urls.append(request.url))
    yield page
    page.close()
    assert faults == []
    assert all(url.startswith(user.url) for url in urls)
