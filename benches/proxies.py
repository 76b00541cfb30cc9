"""Starts each proxy in front of the instant provider, and reads what it costs from /proc."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from provider import MODELS

KEY = "sk-bench-0123456789"
START_SECONDS = 300
MEMORY = 'kind = "memory"'


class Failed(Exception):
    """A server did not start, or did not answer as it should."""


def family(pid: int) -> list[int]:
    """A process and all its descendants."""
    found = [pid]
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        # A thread may end meanwhile.
        with suppress(OSError):
            for child in listing.read_text().split():
                found += family(int(child))
    return found


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    path_prefix: str = ""
    model_prefix: str = ""

    @property
    def origin(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def url(self, route: str) -> str:
        return f"{self.origin}{self.path_prefix}/v1/{route}"

    def proc_files(self, name: str) -> list[str]:
        return [Path(f"/proc/{pid}/{name}").read_text() for pid in family(self.pid)]

    def cpu_seconds(self) -> float:
        rows = (stat.rpartition(")")[2].split() for stat in self.proc_files("stat"))
        return sum(int(row[11]) + int(row[12]) for row in rows) / os.sysconf("SC_CLK_TCK")

    def kilobytes(self, field: str) -> int:
        rests = (status.partition(f"{field}:")[2] for status in self.proc_files("status"))
        return sum(int(rest.split()[0]) for rest in rests if rest)


Running = AbstractContextManager[Server]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def launch(
    command: Sequence[str | Path],
    port: int | None,
    config: str = "",
    variables: dict[str, str] | None = None,
    config_name: str = "config",
) -> Iterator[Server]:
    """Runs `command` in an empty home that holds its config, with no way off loopback.

    Without a `port`, the server chooses one and writes it to the file `port`.
    """
    with (
        tempfile.TemporaryDirectory() as home,
        open(f"{home}/log", "w+") as log,
        socket.socket() as dead_end,
    ):
        Path(home, config_name).write_text(config)
        Path(home, "port").write_text(str(port or ""))
        # It never listens, so whatever is sent to this proxy is refused.
        dead_end.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{dead_end.getsockname()[1]}"
        env = {
            "HOME": home,
            "PATH": os.environ["PATH"],
            "HTTP_PROXY": proxy,
            "HTTPS_PROXY": proxy,
            "NO_PROXY": "127.0.0.1",
            **(variables or {}),
        }
        process = subprocess.Popen(
            command, cwd=home, env=env, stdout=log, stderr=log, start_new_session=True
        )
        try:
            deadline = time.monotonic() + START_SECONDS
            while not ((chosen := Path(home, "port").read_text()) and is_listening(int(chosen))):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise Failed(f"{command[0]} did not start:\n{Path(log.name).read_text()}")
                time.sleep(0.05)
            yield Server(process.pid, int(chosen))
        finally:
            if process.poll() is None:
                for pid in family(process.pid):
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                process.wait()


def provider() -> Running:
    port, script = free_port(), Path(__file__).resolve().with_name("provider.py")
    return launch([sys.executable, script, str(port)], port)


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
    return launch(["nginx", "-e", "stderr", "-p", ".", "-c", "config"], port, config)


def vendor(model: str) -> str:
    return "anthropic" if model.startswith("claude") else "openai"


def models_of(kind: str) -> list[str]:
    return [model for model in MODELS.values() if vendor(model) == kind]


def gateway(
    binary: Path,
    upstream: Server,
    storage: str = "",
    variables: dict[str, str] | None = None,
    has_catalogue: bool = True,
) -> Running:
    """CrabTalk or crabllm, on the same config: a key, a rate limit, usage, prices and a budget."""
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
        default_budget = 100000000.0"""
    if storage:
        config += f"\n[storage]\n{storage}"
    for kind in ["openai", "anthropic"]:
        config += f"""
            [providers.{kind}]
            kind = "{kind}"
            base_url = "{upstream.origin}/v1"
            api_key = "unused"
            models = {models_of(kind)}"""
    for model in [] if has_catalogue else MODELS.values():
        config += f"""
            [pricing."{model}"]
            prompt_cost_per_million = 1.0
            completion_cost_per_million = 2.0"""
    return launch([binary, "serve", "--config", "config"], port, config, variables)
