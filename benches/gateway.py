"""Measures the gateway beside nginx, crabllm and LiteLLM, with wrk at 32 connections.

CPU time is the proxy's own, user and system together. Added latency is over the same load sent
straight to the provider. The exit code is 1 if a target is missed.
"""

import argparse
import asyncio
import http.client
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import astuple, dataclass
from itertools import product
from pathlib import Path
from urllib.parse import urlsplit

import proxies
from proxies import KEY, Running, Server

CONNECTIONS = 32
ROUNDS = 5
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
    model: str
    stream: bool = False
    texts: tuple[str, ...] = ("Hello",)

    def body(self) -> str:
        roles = ["user", "assistant"]
        turns = [{"role": roles[n % 2], "content": text} for n, text in enumerate(self.texts)]
        return json.dumps({"model": self.model, "stream": self.stream, "messages": turns})


SMALL = Load("Small chat", "plain")
LARGE = Load("100 KB chat", "plain", texts=(PARAGRAPH,) * 97)
STREAM = Load("Stream of 200 events", "stream", stream=True)
CHUNKED = Load("The same, an HTTP chunk each", "chunked", stream=True)
TRANSLATED = Load("Translated chat", "claude")
TRANSLATED_STREAM = Load("Translated stream", "claude-stream", stream=True)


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


def wrk(server: Server, load: Load, seconds: int) -> Figures:
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        print(WRK_SCRIPT % (load.body(), KEY), file=script, flush=True)
        flags = f"-t1 -c{CONNECTIONS} -d{seconds}s --timeout 120s -s".split()
        before = server.cpu_seconds()
        output = subprocess.check_output(["wrk", *flags, script.name, server.url(load.model)])
        cpu = server.cpu_seconds() - before
    requests, micros, p50, p99, errors = map(float, output.splitlines()[-1].split())
    if errors or not requests:
        sys.exit(f"{load.title}: {errors:.0f} errors in {requests:.0f} requests")
    peak = server.kilobytes("VmHWM") / 1024
    return Figures(cpu * 1e6 / requests, requests * 1e6 / micros, p50 / 1e3, p99 / 1e3, peak)


def checked_call(server: Server, load: Load) -> float:
    """Makes one request, checks that its reply is whole, and returns the milliseconds it took."""
    began = time.monotonic()
    reply = call(server.url(load.model), load.body())
    if reply.count(" word") != (200 if load.stream else 1):
        sys.exit(f"{load.title}: a wrong reply from port {server.port}:\n{reply[-1000:]}")
    return (time.monotonic() - began) * 1e3


def batch(server: Server, load: Load, seconds: int) -> Figures:
    """For a slow proxy, which wrk would stop with much work begun and not yet counted."""
    requests = CONNECTIONS * seconds * (1 if load.stream else 4)
    before, began = server.cpu_seconds(), time.monotonic()
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        waits = sorted(pool.map(lambda _: checked_call(server, load), range(requests)))
    cpu, rate = server.cpu_seconds() - before, requests / (time.monotonic() - began)
    p50, p99 = waits[requests // 2], waits[requests * 99 // 100]
    return Figures(cpu * 1e6 / requests, rate, p50, p99, server.kilobytes("VmHWM") / 1024)


@dataclass
class Bench:
    crabtalk: Path
    peers: Path
    seconds: int
    provider: Server
    earlier_build: Path | None
    missed: bool = False

    def compare(
        self, loads: list[Load], rivals: dict[str, Running], rounds: int = ROUNDS
    ) -> dict[tuple[str, Load], Figures]:
        """Loads one proxy at a time, by turns so that all meet the same machine. Prints a table."""
        direct = {load: wrk(self.provider, load, self.seconds) for load in loads}
        runs: dict[tuple[str, Load], list[Figures]] = defaultdict(list)
        with ExitStack() as stack:
            servers = {name: stack.enter_context(running) for name, running in rivals.items()}
            for load, _, (name, server) in product(loads, range(rounds), servers.items()):
                checked_call(server, load)
                measure = batch if name == "LiteLLM" else wrk
                runs[name, load].append(measure(server, load, self.seconds))
        figures = {key: median(found) for key, found in runs.items()}
        print("| Load | Proxy | CPU µs | Requests/s | Added p50 ms | Added p99 ms | Peak MB |")
        print("| --- | --- | --: | --: | --: | --: | --: |")
        for load in loads:
            for name in rivals:
                it, base = figures[name, load], direct[load]
                added = f"{it.p50_ms - base.p50_ms:,.1f} | {it.p99_ms - base.p99_ms:,.1f}"
                print(
                    f"| {load.title} | {name} | {it.cpu_us:,.0f} | {it.per_second:,.0f} "
                    f"| {added} | {it.peak_mb:.0f} |"
                )
        print()
        return figures

    def judge(self, finding: str, holds: bool) -> None:
        print(f"- {finding}: {'met' if holds else 'MISSED'}")
        self.missed |= not holds

    def ours(self, storage: str = 'kind = "memory"') -> Running:
        return proxies.gateway(self.crabtalk, self.provider, storage)

    def gateway(self) -> None:
        targets = {SMALL: 0.4, LARGE: 0.4, STREAM: 0.1, CHUNKED: 0.1}
        rivals = {
            "nginx": proxies.nginx(self.provider),
            "CrabTalk": self.ours(),
            "crabllm": proxies.gateway(self.peers / "bin/crabllm", self.provider),
        }
        figures = self.compare(list(targets), rivals)
        for load, target in targets.items():
            floor, ours, theirs = (figures[name, load].cpu_us for name in rivals)
            ratios = f"{ours / floor:.1f}x nginx, {ours / theirs:.2f}x crabllm"
            self.judge(f"{load.title}, {ratios} (at most {target}x)", ours <= theirs * target)
        ours, theirs = (figures[name, CHUNKED].peak_mb for name in ["CrabTalk", "crabllm"])
        self.judge(f"Peak memory, {ours:.0f} MB (below crabllm's {theirs:.0f} MB)", ours < theirs)

    def earlier(self) -> None:
        if not self.earlier_build:
            sys.exit("name the build to compare with: --earlier PATH")
        loads = [SMALL, LARGE, STREAM, CHUNKED, TRANSLATED, TRANSLATED_STREAM]
        rivals = {
            "CrabTalk": self.ours(),
            "Earlier": proxies.gateway(self.earlier_build.resolve(), self.provider),
        }
        figures = self.compare(loads, rivals)
        for load in loads:
            ratio = figures["CrabTalk", load].cpu_us / figures["Earlier", load].cpu_us
            self.judge(f"{load.title}, {ratio:.2f}x the earlier build (at most 1x)", ratio <= 1)

    def translation(self) -> None:
        loads = [TRANSLATED, TRANSLATED_STREAM]
        litellm = proxies.litellm(self.peers / "litellm/bin/litellm", self.provider)
        figures = self.compare(loads, {"CrabTalk": self.ours(), "LiteLLM": litellm}, rounds=1)
        for load in loads:
            ratio = figures["LiteLLM", load].cpu_us / figures["CrabTalk", load].cpu_us
            self.judge(f"{load.title}, {ratio:,.0f}x cheaper (at least 200x)", ratio >= 200)

    def stores(self) -> None:
        with proxies.redis() as redis, proxies.postgres() as url, proxies.provider() as collector:
            traces = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.port}/traces"}
            stores = {
                "Memory": self.ours(),
                "SQLite": self.ours('kind = "sqlite"\npath = "bench.db"'),
                "PostgreSQL": self.ours(f'kind = "postgres"\nurl = "{url}"'),
                "Redis": self.ours(f'kind = "redis"\npath = "redis://127.0.0.1:{redis.port}"'),
                "Memory, traced": proxies.gateway(self.crabtalk, self.provider, variables=traces),
            }
            self.compare([SMALL], stores)
        print("The CPU time of PostgreSQL, Redis and the collector themselves is not counted.")

    def streams(self) -> None:
        with self.ours() as server:
            call(server.url(STREAM.model), STREAM.body())
            idle = server.kilobytes("VmRSS")
            whole = asyncio.run(asyncio.wait_for(self.hold_streams(server), 300))
            each = (server.kilobytes("VmHWM") - idle) / OPEN_STREAMS
        self.judge(f"{OPEN_STREAMS:,} open streams, {each:.0f} KB each (at most 64)", each <= 64)
        self.judge(f"{whole:,} of them ended without an error", whole == OPEN_STREAMS)

    async def hold_streams(self, server: Server) -> int:
        """Opens them all, has each get an event a second, and counts those that end well."""
        body = Load("Slow stream", "slow", stream=True).body()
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
            await asyncio.to_thread(call, self.provider.url("tick"))
            await asyncio.sleep(1)
        await asyncio.to_thread(call, self.provider.url("release"))
        rests = [await reader.read() for reader, _ in streams]
        return sum(rest.count(b" word") == self.seconds and b"[DONE]" in rest for rest in rests)


def main() -> int:
    parts: dict[str, Callable[[Bench], None]] = {
        "gateway": Bench.gateway,
        "earlier": Bench.earlier,
        "translation": Bench.translation,
        "stores": Bench.stores,
        "streams": Bench.streams,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crabtalk", type=Path)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--peers", type=Path, required=True)
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--earlier", type=Path)
    args = parser.parse_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 1 << 16), most_files))
    with proxies.provider() as provider:
        binary, peers = args.crabtalk.resolve(), args.peers.resolve()
        bench = Bench(binary, peers, args.seconds, provider, args.earlier)
        parts[args.part](bench)
    return int(bench.missed)


if __name__ == "__main__":
    sys.exit(main())
