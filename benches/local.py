#!/usr/bin/env python3
"""Measures local models through HTTP, beside Ollama and llama-bench on the same files.

usage: benches/local.py CRABTALK FILE... --ollama PATH --llama-bench PATH

Ollama imports each file, and both servers then answer the same requests from its copy. A round
measures the programs back to back, and a ratio is the median of the rounds' own ratios. The exit
code is 1 if one misses its target.
"""

import argparse
import http.client
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from proxies import free_port, is_listening

PROMPT_TOKENS = 256
ANSWER_TOKENS = 64
LONG_TOKENS = 8000
WORDS = "the tide turns and a small crab walks over wet sand to find its next meal"
CODE = '''def load_prices(path):
    """Reads one price from each line."""
    prices = {}
    with open(path) as file:
        for line in file:
            name, cents = line.split(",")
            prices[name.strip()] = int(cents)
    return prices


def total(basket, prices):
    """Sums a basket, with a tenth off above 100 dollars."""
    cents = sum(prices[name] * count for name, count in basket.items())
    if cents > 10_000:
        cents -= cents // 10
    return cents


def receipt(basket, prices):
    lines = [f"{count} x {name}" for name, count in sorted(basket.items())]
    lines.append(f"Total: {total(basket, prices) / 100:.2f}")
    return "\\n".join(lines)
'''

# The title, two figures, and the least that the first may be over the second.
ROWS = [
    ("Prompt, tokens/s, beside Ollama", "our prompt", "their prompt", 1.0),
    ("Prompt, tokens/s, beside llama-bench", "our prompt", "native prompt", 0.95),
    ("Decoding, tokens/s, beside Ollama", "our decoding", "their decoding", 1.0),
    ("Decoding, tokens/s, beside llama-bench", "our decoding", "native decoding", 0.95),
    ("Four at once, tokens/s, beside Ollama", "our four", "their four", 1.2),
    ("Cold start, ms: Ollama's, beside ours", "their cold", "our cold", 2.0),
    ("Rewriting, tokens/s, beside no drafts", "drafted", "plain", 1.5),
    ("8,000 tokens after a restart, ms: Ollama's, beside ours", "their long", "our long", 10.0),
]


@dataclass(frozen=True)
class Answer:
    """One streamed request, as its client saw it."""

    text: str
    first_token: float
    total: float
    prompt_tokens: int
    tokens: int

    @property
    def decode_speed(self) -> float:
        return (self.tokens - 1) / (self.total - self.first_token)


@dataclass(frozen=True)
class Client:
    port: int
    threads: int

    def ask(self, prompt: str, tokens: int, **options: float) -> Answer:
        options = {"num_predict": tokens, "num_thread": self.threads, "seed": 1, **options}
        body = {"model": "bench", "prompt": prompt, "raw": True, "options": options}
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        started = time.perf_counter()
        headers = {"content-type": "application/json"}
        connection.request("POST", "/api/generate", json.dumps(body), headers)
        response = connection.getresponse()
        lines = [response.readline()]
        first = time.perf_counter() - started
        # The client shares the model's cores, so it does as little as it can while tokens come.
        lines += response.read().splitlines()
        total = time.perf_counter() - started
        if response.status != 200:
            sys.exit(f"the server answered {response.status}: {lines}")
        events = [json.loads(line) for line in lines if line.strip()]
        text, last = "".join(event["response"] for event in events), events[-1]
        return Answer(text, first, total, last["prompt_eval_count"], last["eval_count"])

    def essay(self, topic: str) -> Answer:
        return self.ask(chat(f"Write a long essay on the history of {topic}."), ANSWER_TOKENS)

    def four_at_once(self) -> float:
        self.ask(chat("Hello."), 2)
        started = time.perf_counter()
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(self.essay, ["Egypt", "China", "India", "Peru"]))
        return sum(answer.tokens for answer in answers) / (time.perf_counter() - started)


@dataclass(frozen=True)
class Bench:
    crabtalk: Path
    ollama: Path
    llama_bench: Path
    threads: int
    file: Path
    home: Path

    def environment(self, port: int) -> dict[str, str]:
        return {
            "HOME": str(self.home),
            "PATH": os.environ["PATH"],
            "HTTPS_PROXY": "http://127.0.0.1:1",
            "OLLAMA_HOST": f"127.0.0.1:{port}",
            "OLLAMA_NO_CLOUD": "1",
        }

    @contextmanager
    def serve(self, command: list[str | Path], port: int, **more: str) -> Iterator[Client]:
        env, quiet = {**self.environment(port), **more}, subprocess.DEVNULL
        with subprocess.Popen(command, env=env, stdout=quiet, stderr=quiet) as server:
            try:
                while not is_listening(port):
                    if server.poll() is not None:
                        sys.exit(f"{command[0]} did not start")
                    time.sleep(0.05)
                # Ollama answers once it has looked for GPUs, which is no part of a model's start.
                ready = http.client.HTTPConnection("127.0.0.1", port)
                ready.request("GET", "/api/tags")
                ready.getresponse().read()
                yield Client(port, self.threads)
            finally:
                server.terminate()

    @contextmanager
    def ours(self, draft: bool = False) -> Iterator[Client]:
        config, port = self.home / "config.toml", free_port()
        config.write_text(f"[local]\nn_threads = {self.threads}\ndraft = {json.dumps(draft)}\n")
        command: list[str | Path] = [self.crabtalk, "serve", "--bind", f"127.0.0.1:{port}"]
        with self.serve(command, port, CRABTALK_HOME=str(self.home)) as client:
            yield client

    @contextmanager
    def theirs(self, parallel: int = 1) -> Iterator[Client]:
        command: list[str | Path] = [self.ollama, "serve"]
        with self.serve(command, free_port(), OLLAMA_NUM_PARALLEL=str(parallel)) as client:
            yield client

    def set_up(self) -> None:
        (self.home / "Modelfile").write_text(f'FROM "{self.file}"\n')
        with self.theirs() as client:
            env, command = self.environment(client.port), [str(self.ollama), "create", "bench"]
            subprocess.run(command, cwd=self.home, env=env, check=True, capture_output=True)
            client.ask("Hi", 1)
        # The first load of a file includes its trial in a child process.
        with self.ours() as client:
            client.ask("Hi", 1)

    def native(self, *test: str | int) -> float:
        options = ["-m", self.file, "-t", self.threads, "-r", 1, "-o", "json", *test]
        command = [str(self.llama_bench), *map(str, options)]
        report = subprocess.run(command, capture_output=True, check=True).stdout
        return float(json.loads(report)[0]["avg_ts"])

    def round(self) -> dict[str, float]:
        figures = {}
        for whose, server in (("our", self.ours()), ("their", self.theirs())):
            with server as client:
                figures[f"{whose} cold"] = 1000 * client.ask("Hi", 1).first_token
                essay, read = client.essay("Rome"), client.ask(words(PROMPT_TOKENS), 1)
            figures[f"{whose} decoding"] = essay.decode_speed
            figures[f"{whose} prompt"] = read.prompt_tokens / read.first_token
        figures["native prompt"] = self.native("-p", read.prompt_tokens, "-n", 0)
        depth = essay.prompt_tokens
        figures["native decoding"] = self.native("-p", 0, "-n", ANSWER_TOKENS, "-d", depth)
        for whose, server in (("our", self.ours()), ("their", self.theirs(parallel=4))):
            with server as client:
                figures[f"{whose} four"] = client.four_at_once()
        return figures

    def rewriting(self) -> dict[str, float]:
        task = f"```python\n{CODE}```\nWrite this file again, with `total` renamed to `cost`."
        prompt, answers = chat(task) + "```python\n", {}
        for name, draft in (("drafted", True), ("plain", False)):
            with self.ours(draft) as client:
                answers[name] = client.ask(prompt, 180, temperature=0)
        if answers["drafted"].text != answers["plain"].text:
            print(f"{self.file.name}: the drafted answer differs from the plain one")
        return {name: answer.decode_speed for name, answer in answers.items()}

    def long_conversation(self) -> dict[str, float]:
        """Ollama keeps nothing over a restart, so its first reading stands for any other."""
        start, figures = chat(words(LONG_TOKENS)), {}
        with self.ours() as client:
            start += client.ask(start, 1).text + "<|im_end|>\n"
        for whose, server in (("our", self.ours()), ("their", self.theirs())):
            with server as client:
                answer = client.ask(start + chat("Who walks?"), 1, num_ctx=8192)
                figures[f"{whose} long"] = 1000 * answer.first_token
        return figures


def chat(question: str) -> str:
    return f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"


def words(count: int) -> str:
    return " ".join(random.Random(count).choices(WORDS.split(), k=count))


def report(name: str, rounds: list[dict[str, float]]) -> bool:
    """Prints a row for each measure that was taken, and says whether all met their targets."""
    all_met = True
    for title, first, second, target in ROWS:
        pairs = [(figures[first], figures[second]) for figures in rounds if first in figures]
        if pairs:
            ratio = statistics.median(a / b for a, b in pairs)
            a, b = (statistics.median(column) for column in zip(*pairs, strict=True))
            verdict = f"{target:g}x" + ("" if ratio >= target else ": **missed**")
            row = f"| {name} | {title} | {a:,.1f} | {b:,.1f} | {ratio:.2f}x | {verdict} |"
            print(row, flush=True)
            all_met &= ratio >= target
    return all_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("crabtalk", type=Path, help="the release binary")
    parser.add_argument("files", type=Path, nargs="+", help="GGUF files of ChatML models")
    parser.add_argument("--ollama", type=Path, required=True)
    parser.add_argument("--llama-bench", type=Path, required=True, help="built for this machine")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--long", action="store_true", help="also the 8,000-token conversation")
    args = parser.parse_args()
    programs = [path.absolute() for path in (args.crabtalk, args.ollama, args.llama_bench)]

    print("| File | Measure | First | Second | Ratio | Target |")
    print("| --- | --- | --: | --: | --: | --- |")
    all_met = True
    for file in args.files:
        with tempfile.TemporaryDirectory() as home:
            crabtalk, ollama, native = programs
            bench = Bench(crabtalk, ollama, native, args.threads, file.absolute(), Path(home))
            bench.set_up()
            parts: list[Callable[[], dict[str, float]]] = [bench.round] * args.rounds
            parts += [bench.rewriting] * (args.rounds > 0) + [bench.long_conversation] * args.long
            all_met &= report(file.stem, [part() for part in parts])
    return int(not all_met)


if __name__ == "__main__":
    sys.exit(main())
