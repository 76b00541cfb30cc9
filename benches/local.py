#!/usr/bin/env python3
"""Measures a local model through `crabtalk serve`, beside llama-bench on the same file.

usage: benches/local.py CRABTALK [--llama-bench PATH] [--model NAME] [--threads N]

Each round measures both programs back to back, so that both meet the same machine. The figures
and the ratios are medians over the rounds. The exit code is 1 if a ratio misses its target.
"""

import argparse
import http.client
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

PROMPT_TOKENS = 512
ANSWER_TOKENS = 128
PREFIX_TOKENS = 1000
FILLER = "the tide turns and a small crab walks over wet sand to find its next meal"


@dataclass(frozen=True)
class Timing:
    """One streamed request, as its client saw it."""

    first_token: float
    total: float
    prompt_tokens: int
    cached_tokens: int
    answer_tokens: int

    @property
    def prompt_speed(self) -> float:
        return (self.prompt_tokens - self.cached_tokens) / self.first_token

    @property
    def decode_speed(self) -> float:
        return (self.answer_tokens - 1) / (self.total - self.first_token)


@contextmanager
def serve(crabtalk: Path, model: Path, threads: int) -> Iterator[int]:
    """Runs a gateway with nothing in its cache, and gives its port."""
    with tempfile.TemporaryDirectory() as home:
        Path(home, "config.toml").write_text(
            '[providers.bench]\nkind = "llama_cpp"\nmodels = ["bench"]\n'
            f"model_path = {json.dumps(str(model))}\nn_threads = {threads}\n"
        )
        with subprocess.Popen(
            [crabtalk, "serve", "--bind", "127.0.0.1:0"],
            env={**os.environ, "CRABTALK_HOME": home},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        ) as server:
            try:
                assert server.stdout
                port = re.search(r"127\.0\.0\.1:(\d+)", server.stdout.readline())
                if not port:
                    sys.exit("crabtalk serve did not start")
                yield int(port[1])
            finally:
                server.terminate()


def ask(port: int, system: str, question: str, max_tokens: int) -> Timing:
    body = {
        "model": "bench",
        "messages": [{"role": "system", "content": system}, {"role": "user", "content": question}],
        "max_tokens": max_tokens,
        "seed": 1,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    connection = http.client.HTTPConnection("127.0.0.1", port)
    started = time.perf_counter()
    headers = {"content-type": "application/json"}
    connection.request("POST", "/v1/chat/completions", json.dumps(body), headers)
    response = connection.getresponse()
    if response.status != 200:
        sys.exit(f"the gateway answered {response.status}: {response.read().decode()}")
    first = None
    # The client shares the model's cores, so it does as little as it can while tokens come.
    while first is None and (line := response.readline()):
        if re.search(rb'"content":"[^"]|"finish_reason":"', line):
            first = time.perf_counter() - started
    rest = response.read()
    total = time.perf_counter() - started
    connection.close()
    usage = json.loads(re.findall(rb"data: (\{.*)", rest)[-1])["usage"]
    if usage["completion_tokens"] < max_tokens:
        sys.exit(f"the model stopped after {usage['completion_tokens']} of {max_tokens} tokens")
    cached = usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)
    return Timing(first or total, total, usage["prompt_tokens"], cached, max_tokens)


def words(count: int, first: str) -> str:
    """About `count` tokens that share no prefix with a text that has another `first` word."""
    return " ".join([first, *islice(cycle(FILLER.split()), count)])


def write(port: int, topic: str) -> Timing:
    return ask(port, "Be thorough.", f"Write a long essay on {topic}.", ANSWER_TOKENS)


def llama_bench(program: Path, model: Path, threads: int, test: list[str]) -> float:
    options = ["-m", str(model), "-t", str(threads), "-r", "1", "-o", "json", *test]
    report = subprocess.run([program, *options], capture_output=True, check=True).stdout
    return float(json.loads(report)[0]["avg_ts"])


def measure(crabtalk: Path, bench: Path | None, model: Path, threads: int) -> dict[str, float]:
    figures = {}
    with serve(crabtalk, model, threads) as port:
        ask(port, "Warm up.", "Hello.", 2)
        alone = write(port, "the history of Rome")
        figures["decode"] = alone.decode_speed
        if bench:
            # The same number of tokens lies in the cache when decoding starts.
            test = ["-p", "0", "-n", str(ANSWER_TOKENS), "-d", str(alone.prompt_tokens)]
            figures["their decode"] = llama_bench(bench, model, threads, test)

        started = time.perf_counter()
        with ThreadPoolExecutor(4) as pool:
            topics = [f"the history of {place}" for place in ("Egypt", "China", "India", "Peru")]
            list(pool.map(lambda topic: write(port, topic), topics))
        figures["four"] = 4 * ANSWER_TOKENS / (time.perf_counter() - started)
        figures["one"] = ANSWER_TOKENS / alone.total

    # llama-bench reads its prompt into an empty cache, and so does a new gateway.
    with serve(crabtalk, model, threads) as port:
        ask(port, "Warm up.", "Hello.", 2)
        read = ask(port, words(PROMPT_TOKENS - 20, "Alpha"), "Sum it up.", 1)
        figures["prompt"] = read.prompt_speed
        if bench:
            test = ["-p", str(read.prompt_tokens - read.cached_tokens), "-n", "0"]
            figures["their prompt"] = llama_bench(bench, model, threads, test)

        prefix = words(PREFIX_TOKENS, "Beta")
        figures["cold"] = 1000 * ask(port, prefix, "Who walks?", 1).first_token
        figures["warm"] = 1000 * ask(port, prefix, "What turns?", 1).first_token
    return figures


def pulled(crabtalk: Path, name: str) -> Path:
    subprocess.run([crabtalk, "model", "pull", name], stdout=subprocess.DEVNULL, check=True)
    models = json.loads(subprocess.check_output([crabtalk, "model", "list", "--json"]))
    return next(Path(model["path"]) for model in models if model["name"].lower() == name.lower())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("crabtalk", type=Path, help="the release binary")
    parser.add_argument("--llama-bench", type=Path, help="built with the same CPU flags")
    default = "HuggingFaceTB/SmolLM2-135M-Instruct"
    parser.add_argument("--model", default=default, help="a name to pull, or a GGUF file")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    crabtalk = args.crabtalk.resolve()
    bench = args.llama_bench and args.llama_bench.resolve()
    file = Path(args.model)
    model = file.resolve() if file.is_file() else pulled(crabtalk, args.model)

    rounds = [measure(crabtalk, bench, model, args.threads) for _ in range(args.rounds)]
    median = {key: statistics.median(figures[key] for figures in rounds) for key in rounds[0]}
    rows = [
        ("Prompt, tokens/s: CrabTalk, llama-bench", "prompt", "their prompt", 0.95),
        ("Decode, tokens/s: CrabTalk, llama-bench", "decode", "their decode", 0.95),
        ("Tokens/s: four requests at once, one", "four", "one", 1.5),
        ("First token, ms: new 1,000-token prefix, repeated", "cold", "warm", 10),
    ]
    print(f"{args.model}, {args.threads} threads, median of {args.rounds} rounds\n")
    print("| Measure | Figures | Ratio | Its quartiles | Target |\n| --- | --- | --- | --- | --- |")
    missed = False
    for title, first, second, target in rows:
        if second not in median:
            print(f"| {title} | {median[first]:.1f}, not run | | | |")
            continue
        low, ratio, high = statistics.quantiles(it[first] / it[second] for it in rounds)
        missed |= ratio < target
        figures = f"{median[first]:.1f}, {median[second]:.1f}"
        print(f"| {title} | {figures} | {ratio:.2f} | {low:.2f} to {high:.2f} | {target} |")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
