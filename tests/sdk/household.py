"""A throwaway home whose daemon and gateway are served by the scripted providers."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from .scripted import KEY, Providers
from .scripted.script import Raw, Reply, Seen, Text

BINARY = os.environ["CRABTALK_BIN"]
T = TypeVar("T")
TITLE = "A short chat"


def until(found: Callable[[], T]) -> T:
    deadline = time.monotonic() + 60
    while not (value := found()):
        assert time.monotonic() < deadline, "it did not happen within a minute"
        time.sleep(0.02)
    return value


class Household:
    def __init__(self, root: Path, providers: Providers) -> None:
        self.root, self.home, self.project = root, root / ".crabtalk", root / "project"
        self.home.mkdir()
        self.project.mkdir()
        self.providers = providers
        self.process: subprocess.Popen[bytes] | None = None
        self.replies: list[Reply | Raw | Callable[[], Reply]] = []
        self.asked: list[Seen] = []
        """The requests of turns, without those for titles and summaries."""
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(root),
            "USER": "ada",
            "CRABTALK_HOME": str(self.home),
            "ALL_PROXY": "http://127.0.0.1:1",
            "NO_PROXY": "127.0.0.1",
        }

    def play(self, seen: Seen) -> Reply | Raw:
        if not seen.tools:
            return Reply([Text(TITLE)])
        self.asked.append(seen)
        if not self.replies:
            self.providers.refused.append("a turn made a call that was not expected")
            return Reply([Text("unexpected")])
        reply = self.replies.pop(0)
        return reply() if callable(reply) else reply

    def configure(self, config: str = "") -> None:
        (self.home / "config.toml").write_text(f"""{config}
[system.crab]
model = "claude-haiku-4-5"
thinking = true

[providers.anthropic]
base_url = "{self.providers.url}/anthropic"
api_key = "{KEY}"
models = ["claude-haiku-4-5", "claude-sonnet-5-5"]
max_retries = 0
""")

    def start(self, *command: str) -> None:
        command = command or ("daemon", "run", "-v")
        with (self.home / "test.log").open("ab") as log:
            self.process = subprocess.Popen([BINARY, *command], env=self.env, stderr=log)
        ready = "gateway.address" if command[0] == "serve" else "crabtalk.sock"
        until(lambda: (self.home / "run" / ready).exists() or self.process.poll() is not None)
        assert self.process.poll() is None, (self.home / "test.log").read_text()

    def stop(self) -> None:
        if self.process:
            self.process.terminate()
            self.process.wait()

    @property
    def url(self) -> str:
        return "http://" + until((self.home / "run/gateway.address").read_text)

    def run(self, *args: str, typed: str = "") -> str:
        done = subprocess.run(
            [BINARY, *args],
            env=self.env,
            cwd=self.project,
            input=typed,
            capture_output=True,
            text=True,
            timeout=90,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def heard(self) -> str:
        """All the text in the last request of a turn, apart from the system's."""
        return "\n".join(block.text for block in self.asked[-1].blocks(Text))

    def on_disk(self) -> bytes:
        return b"".join(path.read_bytes() for path in self.home.rglob("*") if path.is_file())
