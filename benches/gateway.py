"""Measures the gateway beside nginx and other gateways, with wrk at 32 connections.

CPU time is that of all the proxy's processes, user and system together. Added latency is over the
same load sent straight to the provider. The exit code is 1 if a target is missed.
"""

import argparse
import asyncio
import http.client
import json
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple, dataclass
from itertools import product
from pathlib import Path
from urllib.parse import urlsplit

import proxies
from peers import PEERS, Kind
from provider import MODELS
from proxies import KEY, MEMORY, Failed, Running, Server

CONNECTIONS = 32
LACKS = {"nginx": ("translated",)} | {peer.name: peer.lacks for peer in PEERS}
WARM_UP_SECONDS = 30
# A request that takes more CPU time than this is measured in a batch.
SLOW_SECONDS = 0.005
SLICE_SECONDS = 0.1
SQLITE = 'kind = "sqlite"\npath = "bench.db"'
OPEN_STREAMS = 5000
PARAGRAPH = 'The tide turns, and a crab says "hello" to the wet sand of the long grey beach.\n' * 12

WRK_SCRIPT = """
wrk.method = "POST"
wrk.body = [==[%s]==]
wrk.headers["Content-Type"] = "application/json"
wrk.headers["Authorization"] = "Bearer %s"
done = function(summary, latency)
  local e = summary.errors
  print(summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
    e.connect + e.read + e.write + e.status + e.timeout)
end
"""


@dataclass(frozen=True)
class Load:
    title: str
    reply: str
    stream: bool = False
    texts: tuple[str, ...] = ("Hello",)
    route: str = "chat/completions"

    @property
    def kind(self) -> Kind:
        if self.route == "messages":
            return "messages"
        return "translated" if "claude" in self.reply else "chat"

    def body(self, server: Server) -> str:
        roles = ["user", "assistant"]
        turns = [{"role": roles[n % 2], "content": text} for n, text in enumerate(self.texts)]
        model = server.model_prefix + MODELS[self.reply]
        cap = {"max_tokens": 1024} if self.kind == "messages" else {}
        return json.dumps({"model": model, "stream": self.stream, "messages": turns, **cap})


SMALL = Load("Small chat", "plain")
LARGE = Load("100 KB chat", "plain", texts=(PARAGRAPH,) * 97)
STREAM = Load("Stream of 200 events", "stream", stream=True)
CHUNKED = Load("The same, an HTTP chunk each", "chunked", stream=True)
TRANSLATED = Load("Translated chat", "claude")
TRANSLATED_STREAM = Load("Translated stream", "claude-stream", stream=True)
MESSAGES = Load("Small chat in Anthropic's format", "claude", route="messages")
MESSAGES_STREAM = Load("Stream in that format", "claude-stream", stream=True, route="messages")
LOADS = [SMALL, LARGE, STREAM, CHUNKED, MESSAGES, MESSAGES_STREAM, TRANSLATED, TRANSLATED_STREAM]


@dataclass(frozen=True)
class Figures:
    cpu_us: float
    per_second: float
    p50_ms: float
    p99_ms: float
    peak_mb: float


def median(runs: list[Figures]) -> Figures:
    return Figures(*map(statistics.median, zip(*map(astuple, runs), strict=True)))


def call(url: str, body: str = "") -> str:
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=120)
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}
    connection.request("POST", parts.path, body, headers)
    return connection.getresponse().read().decode()


@contextmanager
def loading(server: Server, load: Load, seconds: int) -> Iterator[subprocess.Popen[bytes]]:
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        print(WRK_SCRIPT % (load.body(server), KEY), file=script, flush=True)
        flags = f"-t1 -c{CONNECTIONS} -d{seconds}s --timeout 120s -s".split()
        command = ["wrk", *flags, script.name, server.url(load.route)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                yield process
            finally:
                process.kill()


def figures_of(process: subprocess.Popen[bytes], server: Server, cpu_before: float) -> Figures:
    output, _ = process.communicate()
    cpu = server.cpu_seconds() - cpu_before
    if process.returncode:
        raise Failed(f"wrk ended with {process.returncode}")
    requests, micros, p50, p99, errors = map(float, output.splitlines()[-1].split())
    if errors or not requests:
        raise Failed(f"{errors:.0f} errors in {requests:.0f} requests")
    peak = server.kilobytes("VmHWM") / 1024
    return Figures(cpu * 1e6 / requests, requests * 1e6 / micros, p50 / 1e3, p99 / 1e3, peak)


def wrk(server: Server, load: Load, seconds: int) -> Figures:
    before = server.cpu_seconds()
    with loading(server, load, seconds) as process:
        return figures_of(process, server, before)


def cpu_in_slices(servers: list[Server], load: Load, seconds: int) -> list[float]:
    """Microseconds a request, with all loads but one paused at any moment.

    A shared machine's speed drifts within a second, by more than two builds of ours differ.
    """
    with ExitStack() as stack:
        runs = []
        for server in servers:
            before = server.cpu_seconds()
            process = stack.enter_context(loading(server, load, seconds * len(servers)))
            process.send_signal(signal.SIGSTOP)
            runs.append((process, server, before))
        while running := [process for process, _, _ in runs if process.poll() is None]:
            for process in running:
                process.send_signal(signal.SIGCONT)
                time.sleep(SLICE_SECONDS)
                process.send_signal(signal.SIGSTOP)
        return [figures_of(*run).cpu_us for run in runs]


def checked_call(server: Server, load: Load) -> float:
    """Makes one request, checks that its reply is whole, and returns the milliseconds it took."""
    began = time.monotonic()
    reply = call(server.url(load.route), load.body(server))
    is_in_format = ('"choices"' in reply) != (load.kind == "messages")
    if reply.count(" word") != (200 if load.stream else 1) or not is_in_format:
        raise Failed(f"a wrong reply: {reply[-300:]!r}")
    return (time.monotonic() - began) * 1e3


def warm_up(server: Server) -> None:
    """Some open their port before they have found the provider."""
    deadline = time.monotonic() + WARM_UP_SECONDS
    while time.monotonic() < deadline:
        with suppress(Failed, OSError):
            checked_call(server, SMALL)
            return
        time.sleep(0.2)


def batch(server: Server, load: Load) -> Figures:
    """For a slow proxy, which wrk would stop with much work begun and not yet counted."""
    requests = CONNECTIONS * (1 if load.stream else 4)
    before, began = server.cpu_seconds(), time.monotonic()
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        waits = sorted(pool.map(lambda _: checked_call(server, load), range(requests)))
    cpu, rate = server.cpu_seconds() - before, requests / (time.monotonic() - began)
    p50, p99 = waits[requests // 2], waits[requests * 99 // 100]
    return Figures(cpu * 1e6 / requests, rate, p50, p99, server.kilobytes("VmHWM") / 1024)


def measure(server: Server, load: Load, seconds: int) -> Figures:
    checked_call(server, load)
    before = server.cpu_seconds()
    # Enough that a tick of the CPU clock does not decide.
    for _ in range(8):
        checked_call(server, load)
    is_slow = server.cpu_seconds() - before > 8 * SLOW_SECONDS
    return batch(server, load) if is_slow else wrk(server, load, seconds)


@dataclass
class Bench:
    crabtalk: Path
    peers: Path
    seconds: int
    rounds: int
    provider: Server
    earlier_build: Path | None
    missed: bool = False

    def compare(
        self, loads: list[Load], rivals: dict[str, Running]
    ) -> dict[tuple[str, Load], Figures]:
        """Loads one proxy at a time, by turns so that all meet the same machine. Prints a table.

        A proxy that fails a load misses the run's targets.
        """
        direct = {load: wrk(self.provider, load, self.seconds) for load in loads}
        runs: dict[tuple[str, Load], list[Figures]] = defaultdict(list)
        failures: dict[tuple[str, Load], Exception] = {}
        with ExitStack() as stack:
            servers = {name: stack.enter_context(running) for name, running in rivals.items()}
            for server in servers.values():
                warm_up(server)
            for load, _, (name, server) in product(loads, range(self.rounds), servers.items()):
                # One round is enough for a proxy that is far behind.
                is_slow = any(run.cpu_us > SLOW_SECONDS * 1e6 for run in runs.get((name, load), []))
                if is_slow or (name, load) in failures or load.kind in LACKS.get(name, ()):
                    continue
                try:
                    figures = measure(server, load, self.seconds)
                    runs[name, load].append(figures)
                except (Failed, OSError, http.client.HTTPException) as error:
                    if name == "CrabTalk":
                        raise
                    failures[name, load] = error
        medians = {key: median(found) for key, found in runs.items()}
        print("| Load | Proxy | CPU µs | Requests/s | Added p50 ms | Added p99 ms | Peak MB |")
        print("| --- | --- | --: | --: | --: | --: | --: |")
        for load in loads:
            for name in (name for name in rivals if (name, load) in medians):
                it, base = medians[name, load], direct[load]
                added = f"{it.p50_ms - base.p50_ms:,.1f} | {it.p99_ms - base.p99_ms:,.1f}"
                print(
                    f"| {load.title} | {name} | {it.cpu_us:,.0f} | {it.per_second:,.0f} "
                    f"| {added} | {it.peak_mb:.0f} |"
                )
        print()
        for (name, load), failure in failures.items():
            self.judge(f"{load.title} is served by {name} ({failure})", False)
        return medians

    def judge(self, finding: str, holds: bool) -> None:
        print(f"- {finding}: {'met' if holds else 'MISSED'}")
        self.missed |= not holds

    def ours(self, storage: str = "") -> Running:
        return proxies.gateway(self.crabtalk, self.provider, storage)

    def gateway(self) -> None:
        peers = [peer for peer in PEERS if (self.peers / peer.program).exists()]
        rivals = {"nginx": proxies.nginx(self.provider), "CrabTalk": self.ours()}
        rivals |= {it.name: it.start(self.peers / it.program, self.provider) for it in peers}
        figures = self.compare(LOADS, rivals)
        cpu = {key: found.cpu_us for key, found in figures.items()}
        for load in LOADS:
            if theirs := [(cpu[it.name, load], it.name) for it in peers if (it.name, load) in cpu]:
                least, name = min(theirs)
                ratio = cpu["CrabTalk", load] / least
                self.judge(f"{load.title}, {ratio:.2f}x the fastest peer, {name}", ratio < 1)
        for load, target in {SMALL: 1.8, LARGE: 1.4, STREAM: 2}.items():
            ratio = cpu["CrabTalk", load] / cpu["nginx", load]
            self.judge(f"{load.title}, {ratio:.1f}x nginx (at most {target}x)", ratio <= target)
        ratio = cpu["CrabTalk", TRANSLATED_STREAM] / cpu["CrabTalk", STREAM]
        self.judge(f"Translated stream, {ratio:.1f}x a forwarded one (at most 1.8x)", ratio <= 1.8)
        peak = max(figures["CrabTalk", load].peak_mb for load in LOADS)
        self.judge(f"Peak memory, {peak:.0f} MB (at most 30)", peak <= 30)

        print("\n| Proxy | What it had on |\n| --- | --- |")
        print("| CrabTalk | a key, a rate limit, usage, catalogue prices and a budget, in SQLite |")
        for peer in PEERS:
            features = peer.features if peer in peers else "left out, since it is not installed"
            print(f"| {peer.name} | {features} |")

    def earlier(self) -> None:
        if not self.earlier_build:
            sys.exit("name the build to compare with: --earlier PATH")
        build = self.earlier_build.resolve()
        earlier = proxies.gateway(build, self.provider, SQLITE, has_catalogue=False)
        with self.ours() as ours, earlier as theirs:
            servers, cpu = [ours, theirs], {}
            for load in LOADS:
                for server in servers:
                    warm_up(server)
                    checked_call(server, load)
                cpu[load] = cpu_in_slices(servers, load, self.seconds * self.rounds)
        print("| Load | CPU µs | Earlier |\n| --- | --: | --: |")
        for load, (now, then) in cpu.items():
            print(f"| {load.title} | {now:,.0f} | {then:,.0f} |")
        print()
        for load, (now, then) in cpu.items():
            self.judge(
                f"{load.title}, {now / then:.2f}x the earlier build (at most 1x)", now <= then
            )

    def stores(self) -> None:
        with proxies.redis() as redis, proxies.postgres() as url, proxies.provider() as collector:
            traces = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"{collector.origin}/traces"}
            stores = {
                "Memory": self.ours(MEMORY),
                "SQLite": self.ours(),
                "PostgreSQL": self.ours(f'kind = "postgres"\nurl = "{url}"'),
                "Redis": self.ours(f'kind = "redis"\npath = "redis://127.0.0.1:{redis.port}"'),
                "SQLite, traced": proxies.gateway(self.crabtalk, self.provider, variables=traces),
            }
            self.compare([SMALL], stores)
        print("The CPU time of PostgreSQL, Redis and the collector themselves is not counted.")

    def streams(self) -> None:
        with self.ours() as server:
            checked_call(server, STREAM)
            idle = server.kilobytes("VmRSS")
            whole = asyncio.run(asyncio.wait_for(self.hold_streams(server), 300))
            each = (server.kilobytes("VmHWM") - idle) / OPEN_STREAMS
        self.judge(f"{OPEN_STREAMS:,} open streams, {each:.0f} KB each (at most 64)", each <= 64)
        self.judge(f"{whole:,} of them ended without an error", whole == OPEN_STREAMS)

    async def hold_streams(self, server: Server) -> int:
        """Opens them all, has each get an event a second, and counts those that end well."""
        body = Load("Slow stream", "slow", stream=True).body(server)
        request = (
            f"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n"
            f"authorization: Bearer {KEY}\r\ncontent-length: {len(body)}\r\n\r\n{body}"
        )
        streams = []
        for _ in range(OPEN_STREAMS):
            reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
            writer.write(request.encode())
            await reader.readuntil(b" word")
            streams.append((reader, writer))
        for _ in range(self.seconds):
            await asyncio.to_thread(call, f"{self.provider.origin}/tick")
            await asyncio.sleep(1)
        await asyncio.to_thread(call, f"{self.provider.origin}/release")
        rests = [await reader.read() for reader, _ in streams]
        return sum(rest.count(b" word") == self.seconds and b"[DONE]" in rest for rest in rests)


def main() -> int:
    parts: dict[str, Callable[[Bench], None]] = {
        "gateway": Bench.gateway,
        "earlier": Bench.earlier,
        "stores": Bench.stores,
        "streams": Bench.streams,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crabtalk", type=Path)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--peers", type=Path, required=True)
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--earlier", type=Path)
    args = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 1 << 16), most_files))
    with proxies.provider() as provider:
        binary, peers = args.crabtalk.resolve(), args.peers.resolve()
        bench = Bench(binary, peers, args.seconds, args.rounds, provider, args.earlier)
        parts[args.part](bench)
    return int(bench.missed)


if __name__ == "__main__":
    sys.exit(main())
