"""The daemon beside CrabTalk 0.0.18: weight, start-up, the cost of a turn, and crowds.

usage: daemon.py BINARY --peer PEER_BINARY [--earlier]

Prints a Markdown table, and exits with 1 if a target is missed. Linux only: it reads /proc.
"""

import argparse
import asyncio
import json
import os
import random
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

PING, SESSIONS = b"\xf2\x01\x00", b"\x22\x00"
SEND_RESPONSE_TAG = 0x1A
TURNS = 40
ROUNDS = 20
WORDS = [f"{a}{b}{c}" for a in "bdfgklmnprst" for b in ("an", "el", "iv", "or") for c in "adekmoty"]


class Provider:
    """An OpenAI-style model on loopback that answers after `delay` seconds."""

    delay = 0.0

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                body = await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
                if self.delay:
                    await asyncio.sleep(self.delay)
                writer.write(self.reply(b'"stream":true' in body))
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    @staticmethod
    def reply(streamed: bool) -> bytes:
        said = {"delta" if streamed else "message": {"role": "assistant", "content": "Noted"}}
        usage = {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 11}
        choices = [{"index": 0, "finish_reason": "stop", **said}]
        about = {"id": "c", "object": "chat.completion", "created": 1, "model": "m"}
        body = json.dumps({**about, "choices": choices, "usage": usage})
        body = f"data: {body}\n\ndata: [DONE]\n\n" if streamed else body
        kind = "text/event-stream" if streamed else "application/json"
        head = f"HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ncontent-length: {len(body)}\r\n\r\n"
        return (head + body).encode()


def field(number: int, value: bytes) -> bytes:
    assert len(value) < 128
    return bytes([number << 3 | 2, len(value)]) + value


def phrase(rng: random.Random, length: int) -> str:
    return " ".join(rng.choices(WORDS, k=length))


def conversation(sender: str, lines: list[dict[str, str]]) -> str:
    header = {"agent": "crab", "created_by": sender, "created_at": "2026-01-01T00:00:00+00:00"}
    return "".join(json.dumps(line) + "\n" for line in [{**header, "title": "T"}, *lines])


def fill(home: Path, port: int, stored: int) -> None:
    """Writes a config, and that many memories and conversations, as 0.0.18 stores them."""
    rng = random.Random(1)
    for folder in ("sessions", "memory/entries"):
        (home / folder).mkdir(parents=True)
    (home / "config.toml").write_text(
        f'[provider.mock]\napi_key = "k"\nbase_url = "http://127.0.0.1:{port}/v1"\n'
        'models = ["m"]\n[system.crab]\nmodel = "m"\n'
    )
    for n in range(stored):
        entry = f"---\nname: note-{n}\ndescription: {phrase(rng, 8)}\n---\n\n{phrase(rng, 60)}\n"
        (home / f"memory/entries/note-{n}.md").write_text(entry)
        said = [{"role": role, "content": phrase(rng, 30)} for role in ("user", "assistant") * 3]
        (home / f"sessions/crab_s{n}_1_t.jsonl").write_text(conversation(f"s{n}", said))


@dataclass
class Daemon:
    pid: int
    socket: Path
    ready: float = 0.0

    async def request(self, payload: bytes) -> bytes:
        reader, writer = await asyncio.open_unix_connection(self.socket)
        try:
            writer.write(len(payload).to_bytes(4, "big") + payload)
            return await reader.readexactly(int.from_bytes(await reader.readexactly(4), "big"))
        finally:
            writer.close()

    async def turn(self, sender: str, text: str) -> float:
        """Seconds until the answer."""
        send = field(1, b"crab") + field(2, text.encode()) + field(4, sender.encode())
        started = time.perf_counter()
        reply = await asyncio.wait_for(self.request(field(1, send)), 120)
        if reply[0] != SEND_RESPONSE_TAG or b"Noted" not in reply:
            raise RuntimeError(f"the turn failed: {reply!r}")
        return time.perf_counter() - started

    def status(self, key: str, files: str = "status") -> int:
        lines = (line for f in Path(f"/proc/{self.pid}").glob(files) for line in f.open())
        return sum(int(line.split()[1]) for line in lines if line.startswith(key))

    def megabytes(self, kind: str = "VmRSS") -> float:
        return self.status(kind) * 1024 / 1e6

    def wake_ups(self) -> int:
        return self.status("voluntary_ctxt_switches", "task/*/status")


@asynccontextmanager
async def running(binary: Path, user: Path) -> AsyncIterator[Daemon]:
    env = {"HOME": str(user), "PATH": os.environ["PATH"], "RUST_LOG": "error"}
    quiet = asyncio.subprocess.DEVNULL
    started = time.perf_counter()
    process = await asyncio.create_subprocess_exec(
        binary, "--foreground", env=env, cwd=user, stdin=quiet, stdout=quiet, stderr=quiet
    )
    daemon = Daemon(process.pid, user / ".crabtalk/run/crabtalk.sock")
    try:
        while not daemon.ready:
            try:
                await daemon.request(PING)
                daemon.ready = time.perf_counter() - started
            except OSError:
                if process.returncode is not None or time.perf_counter() - started > 60:
                    raise
                await asyncio.sleep(0.0005)
        yield daemon
    finally:
        process.terminate()
        await process.wait()


async def median_ms(count: int, sample: Callable[[int], Awaitable[float]]) -> float:
    return 1000 * statistics.median([await sample(n) for n in range(count)])


async def crowd(daemon: Daemon, size: int) -> tuple[float, int]:
    """The median wait of senders who arrive within a second, and how many got an error."""

    async def arrive(n: int) -> float:
        await asyncio.sleep(n / size)
        return await daemon.turn(f"crowd{size}-{n}", "hello there")

    ends = await asyncio.gather(*map(arrive, range(size)), return_exceptions=True)
    waits = [end for end in ends if isinstance(end, float)]
    return statistics.median(waits or [float("inf")]), size - len(waits)


async def first_conversation(binary: Path, user: Path, stored: int) -> dict[str, float]:
    """Starts the daemon and talks to it, then deletes that conversation and the index of all."""
    rng = random.Random(2)
    async with running(binary, user) as daemon:
        found = {f"ready {stored}": 1000 * daemon.ready}
        found[f"first {stored}"] = 1000 * await daemon.turn("me", phrase(rng, 8))
        found[f"turn {stored}"] = await median_ms(
            TURNS, lambda _: daemon.turn("me", phrase(rng, 8))
        )
    sessions = user / ".crabtalk/sessions"
    for made in [*sessions.glob("crab_me_*"), *sessions.glob(".index")]:
        made.unlink()
    os.sync()
    return found


async def weight_and_crowds(binary: Path, user: Path, model: Provider) -> dict[str, float]:
    async with running(binary, user) as daemon:
        # Long enough for the threads that start-up used to have ended.
        await asyncio.sleep(12)
        before = daemon.wake_ups()
        await asyncio.sleep(5)
        found = {"idle": daemon.megabytes(), "wakes": float(daemon.wake_ups() - before)}
        found["idle anonymous"] = daemon.megabytes("RssAnon")
        model.delay = 1
        found["wait"], _ = await crowd(daemon, 200)
        await asyncio.sleep(2)
        _, found["errors"] = await crowd(daemon, 2000)
        model.delay = 0
        found["crowded"] = daemon.megabytes()
        await asyncio.sleep(75)
        found["after"] = daemon.megabytes()
        found["after anonymous"] = daemon.megabytes("RssAnon")
        found["loaded"] = (await daemon.request(SESSIONS)).count(b"crowd")
    return found


async def resuming(binary: Path, user: Path) -> dict[str, float]:
    """The first turn of two conversations that differ only before their last compaction."""
    old = [{"role": role, "content": "word " * 2000} for role in ("user", "assistant")]
    recent = [{"compact": "The gist."}, *old]
    for sender, copies in (("small", 1), ("large", 5000)):
        file = user / f".crabtalk/sessions/crab_{sender}_1_t.jsonl"
        file.write_text(conversation(sender, old * copies + recent))
    os.sync()

    async def resume(sender: str) -> float:
        async with running(binary, user) as daemon:
            await daemon.turn("me", "warm up")
            return await daemon.turn(sender, "go on")

    small = await median_ms(5, lambda _: resume("small"))
    return {"small": small, "large": await median_ms(5, lambda _: resume("large"))}


async def measure(binaries: list[Path]) -> list[dict[str, float]]:
    """In the short measurements they take turns, so that all meet the same machine."""
    model = Provider()
    server = await asyncio.start_server(model.serve, "127.0.0.1", 0, backlog=4096)
    figures: list[dict[str, float]] = [{} for _ in binaries]
    for stored in (0, 1000, 10000):
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            homes = [(binary, Path(folder, str(n))) for n, binary in enumerate(binaries)]
            for _, user in homes:
                fill(user / ".crabtalk", server.sockets[0].getsockname()[1], stored)
            os.sync()
            runs_by_home: dict[tuple[Path, Path], list[dict[str, float]]] = {it: [] for it in homes}
            for turn in range(ROUNDS):
                for home in homes[:: -1 if turn % 2 else 1]:
                    runs_by_home[home].append(await first_conversation(*home, stored))
            for found, (home, runs) in zip(figures, runs_by_home.items(), strict=True):
                found |= {key: statistics.median(run[key] for run in runs) for key in runs[0]}
                if stored == 0:
                    found |= await resuming(*home)
                    found |= await weight_and_crowds(*home, model)
    server.close()
    return figures


def report(ours: dict[str, float], peer: dict[str, float], is_earlier: bool) -> bool:
    shares: dict[str, float] = {"turn 10000": 0.1, "first 10000": 0.25}
    if is_earlier:
        shares = dict.fromkeys(["turn 0", "turn 1000", "turn 10000", "first 10000"], 1)

    def share(key: str) -> tuple[str, str, float | None]:
        if key not in shares:
            return key, "", None
        return key, f"at most {shares[key]:g}x", shares[key] * peer[key]

    rows: list[tuple[str, str, str, float | None]] = [
        ("Idle memory, resident, MB", "idle", "at most 25", 25),
        ("Idle memory, anonymous, MB", "idle anonymous", "at most 4", 4),
        ("Wake-ups in 5 idle seconds", "wakes", "none", 0),
        ("Ready with nothing stored, ms", "ready 0", "no later", peer["ready 0"]),
        ("Ready with 10,000 stored, ms", "ready 10000", "no later", peer["ready 10000"]),
        ("A turn with nothing stored, ms", *share("turn 0")),
        ("A turn with 1,000 stored, ms", *share("turn 1000")),
        ("A turn with 10,000 stored, ms", *share("turn 10000")),
        ("That turn over the one with 1,000", "growth", "at most 3", 3),
        ("The very first turn with 10,000 stored, ms", *share("first 10000")),
        ("Wait of 200 senders for a model of 1 s, s", "wait", "at most 1.15", 1.15),
        ("Errors among 2,000 senders", "errors", "none", 0),
        ("Memory after that crowd, resident, MB", "crowded", "", None),
        ("Memory 75 s later, resident, MB", "after", "", None),
        ("Memory 75 s later, anonymous, MB", "after anonymous", "", None),
        ("Sessions still loaded then", "loaded", "none", 0),
        ("Resuming 40 KB, ms", "small", "", None),
        ("Resuming 100 MB with the same end, ms", "large", "at most twice that", 2 * ours["small"]),
    ]
    for found in (ours, peer):
        found["growth"] = found["turn 10000"] / found["turn 1000"]
    print("| Daemon | CrabTalk | Peer | Ratio | Target |\n| --- | ---: | ---: | ---: | --- |")
    missed = [key for _, key, _, limit in rows if limit is not None and ours[key] > limit]
    for label, key, target, _ in rows:
        shown = [
            f"{v:,.0f}" if v >= 100 or v % 1 == 0 else f"{v:.3g}" for v in (ours[key], peer[key])
        ]
        ratio = f"{ours[key] / peer[key]:.2f}x" if peer[key] else ""
        verdict = f"{target}: **missed**" if key in missed else target
        print(f"| {label} | {' | '.join(shown)} | {ratio} | {verdict} |")
    return not missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--peer", type=Path, required=True)
    parser.add_argument("--earlier", action="store_true", help="the peer is a build of ours")
    args = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    ours, peer = asyncio.run(measure([args.binary.resolve(), args.peer.resolve()]))
    return 0 if report(ours, peer, args.earlier) else 1


if __name__ == "__main__":
    sys.exit(main())
