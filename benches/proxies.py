"""Starts each proxy in front of the instant provider, and reads what it costs from /proc."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

KEY = "sk-bench-0123456789"
# Each model has a provider of its own, whose path tells provider.py how to reply.
MODELS = ["plain", "stream", "chunked", "slow", "claude", "claude-stream"]
START_SECONDS = 300


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    # A server that does not read the body needs the model in the path.
    routes_by_path: bool

    def url(self, model: str) -> str:
        prefix = f"/{model}" if self.routes_by_path else ""
        return f"http://127.0.0.1:{self.port}{prefix}/v1/chat/completions"

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def kilobytes(self, field: str) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0])


Running = AbstractContextManager[Server]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def launch(
    command: list[str | Path],
    port: int,
    config: str = "",
    routes_by_path: bool = False,
    variables: dict[str, str] | None = None,
) -> Iterator[Server]:
    """Runs `command` in an empty home that holds the file `config`, with no way off loopback."""
    with tempfile.TemporaryDirectory() as home, open(f"{home}/log", "w+") as log:
        Path(home, "config").write_text(config)
        env = {
            "HOME": home,
            "PATH": os.environ["PATH"],
            "HTTPS_PROXY": "http://127.0.0.1:1",
            "NO_PROXY": "127.0.0.1",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
            "LITELLM_LOG": "ERROR",
            **(variables or {}),
        }
        process = subprocess.Popen(
            command, cwd=home, env=env, stdout=log, stderr=log, start_new_session=True
        )
        try:
            deadline = time.monotonic() + START_SECONDS
            while not is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{command[0]} did not start:\n{Path(log.name).read_text()}")
                time.sleep(0.05)
            yield Server(process.pid, port, routes_by_path)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def provider() -> Running:
    port, script = free_port(), Path(__file__).resolve().with_name("provider.py")
    return launch([sys.executable, script, str(port)], port, routes_by_path=True)


def redis() -> Running:
    port = free_port()
    return launch(["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""], port)


@contextmanager
def postgres() -> Iterator[str]:
    """Yields its URL. It syncs each commit to the disk, as it does by default."""
    port, user = free_port(), "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as home:
        if user:
            shutil.chown(home, user)

        def run(*command: str) -> None:
            subprocess.run(command, cwd=home, user=user, stdout=subprocess.DEVNULL, check=True)

        run("initdb", "--no-sync", "--no-locale", "-E", "UTF8", "-A", "trust", "-U", "bench", "db")
        options = f"-h 127.0.0.1 -p {port} -k {home}"
        run("pg_ctl", "start", "-D", "db", "-l", "log", "-o", options)
        try:
            yield f"postgres://bench@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-D", "db", "-m", "immediate")


def nginx(upstream: Server) -> Running:
    port, kinds = free_port(), ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    config = f"""
        daemon off; master_process off; pid pid; events {{}}
        http {{
            access_log off; keepalive_requests 100000000; client_body_buffer_size 1m;
            {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
            upstream provider {{
                server 127.0.0.1:{upstream.port}; keepalive 64; keepalive_requests 100000000;
            }}
            server {{
                listen 127.0.0.1:{port};
                location / {{
                    proxy_pass http://provider; proxy_http_version 1.1;
                    proxy_set_header Connection ""; proxy_buffering off; proxy_buffer_size 64k;
                    proxy_buffers 4 64k;
                }}
            }}
        }}"""
    command: list[str | Path] = ["nginx", "-e", "stderr", "-p", ".", "-c", "config"]
    return launch(command, port, config, routes_by_path=True)


def gateway(
    binary: Path,
    upstream: Server,
    storage: str = 'kind = "memory"',
    variables: dict[str, str] | None = None,
) -> Running:
    """CrabTalk or crabllm, on the same config: a key, a rate limit, usage and a budget."""
    port = free_port()
    config = f"""
        listen = "127.0.0.1:{port}"
        [[keys]]
        name = "bench"
        key = "{KEY}"
        models = ["*"]
        [extensions.rate_limit]
        requests_per_minute = 1000000000
        [extensions.usage]
        [extensions.budget]
        default_budget = 100000000.0
        [storage]
        {storage}"""
    for model in MODELS:
        config += f"""
            [providers.{model}]
            kind = "{"anthropic" if "claude" in model else "openai"}"
            base_url = "http://127.0.0.1:{upstream.port}/{model}/v1"
            api_key = "unused"
            models = ["{model}"]
            [pricing.{model}]
            prompt_cost_per_million = 1.0
            completion_cost_per_million = 2.0"""
    return launch([binary, "serve", "--config", "config"], port, config, variables=variables)


def litellm(binary: Path, upstream: Server) -> Running:
    """With a master key only, since its limits and budgets need PostgreSQL."""
    port = free_port()
    models = [
        {
            "model_name": model,
            "litellm_params": {
                "model": "anthropic/claude-sonnet-4-5",
                "api_base": f"http://127.0.0.1:{upstream.port}/{model}",
                "api_key": "unused",
            },
        }
        for model in MODELS
        if "claude" in model
    ]
    config = {
        "model_list": models,
        "litellm_settings": {"telemetry": False},
        "general_settings": {"master_key": KEY},
    }
    command: list[str | Path] = [binary, "--config", "config", "--host", "127.0.0.1"]
    return launch([*command, "--port", str(port)], port, json.dumps(config))
