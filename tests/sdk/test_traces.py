"""Traces of requests and of agents' turns, read with OpenTelemetry's own protobuf definitions."""

import json
import os
import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import anthropic
import ollama
import openai
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2

from .scripted import KEY, Providers, as_json
from .scripted.script import Call, Json, Reply, Seen, Text, Usage

BINARY = os.environ["CRABTALK_BIN"]
TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
PROMPT, ANSWER = "a private question", "a private answer"
ASK = [{"role": "user", "content": PROMPT}]
CONTENT = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"}
CONFIG = """
listen = "127.0.0.1:0"

[providers.openai]
base_url = "${URL}/openai/v1"
api_key = "${KEY}"
models = ["gpt-4o"]
max_retries = 1

[providers.anthropic]
base_url = "${URL}/anthropic/v1"
api_key = "${KEY}"
models = ["claude-haiku-4-5"]

[providers.ollama]
base_url = "${URL}/ollama/v1"
models = ["qwen3:8b"]
rules."*" = { context_window = 32768 }

[fallbacks]
gpt-4o = ["claude-haiku-4-5"]

[teams.search]

[[keys]]
name = "app"
key = "sk-app"
team = "search"
models = ["*", "agent/writer"]

[system.crab]
model = "gpt-4o"
members = ["writer"]

[agents.writer]

[agents.diary]
model = "qwen3:8b"
local_only = true
"""


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    kind: int
    failed: bool
    attributes: dict[str, Json]


def plain(attributes: Json) -> dict[str, Json]:
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in attributes}


class Collector(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Export)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spans: list[Span] = []
        self.resource: dict[str, Json] = {}
        self.raw, self.token, self.status = b"", "", 200
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def named(self, name: str) -> list[Span]:
        return [span for span in self.spans if span.name == name]

    def outline(self, span: Span) -> Json:
        children = [self.outline(it) for it in self.spans if it.parent == span.id]
        return {span.name: children} if children else span.name


class Export(BaseHTTPRequestHandler):
    server: Collector

    def do_POST(self) -> None:
        collector, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        assert (self.path, self.headers["content-type"]) == ("/v1/traces", "application/x-protobuf")
        collector.raw, collector.token = collector.raw + body, self.headers["x-token"]
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            collector.resource = plain(resource.resource.attributes)
            for span in (span for scope in resource.scope_spans for span in scope.spans):
                assert 0 < span.start_time_unix_nano <= span.end_time_unix_nano
                ids = span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()
                failed = span.status.code == trace_pb2.Status.STATUS_CODE_ERROR
                collector.spans.append(
                    Span(span.name, *ids, span.kind, failed, plain(span.attributes))
                )
        self.send_response(collector.status)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        return


@pytest.fixture
def collector() -> Iterator[Collector]:
    with Collector() as collector:
        yield collector
        collector.shutdown()


def until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Traced:
    """Runs the program until the block ends. Stopping it sends its last spans."""

    def __init__(self, home: Path, providers: Providers, collector: Collector) -> None:
        (home / ".crabtalk").mkdir()
        (home / ".crabtalk/config.toml").write_text(CONFIG)
        self.home, self.log = home, home / "log"
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "ALL_PROXY": "http://127.0.0.1:1",
            "URL": providers.url,
            "KEY": KEY,
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        }

    @contextmanager
    def process(self, *args: str, **variables: str) -> Iterator[subprocess.Popen[str]]:
        with (
            self.log.open("w") as log,
            subprocess.Popen(
                [BINARY, *args],
                env=self.env | variables,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            ) as process,
        ):
            try:
                yield process
            finally:
                process.terminate()

    @contextmanager
    def gateway(self, **variables: str) -> Iterator[openai.OpenAI]:
        with self.process("serve", "--bind", "127.0.0.1:0", **variables) as process:
            assert process.stdout
            (address,) = re.findall(r"listening on (\S+)", process.stdout.readline())
            self.url, self.pid = f"http://{address}", process.pid
            with openai.OpenAI(base_url=f"{self.url}/v1", api_key="sk-app", max_retries=0) as gpt:
                yield gpt

    def turn(self, agent: str, **variables: str) -> None:
        with self.process("daemon", "run", **variables):
            until((self.home / ".crabtalk/run/crabtalk.sock").exists)
            command = [BINARY, "run", "--agent", agent, PROMPT]
            subprocess.run(
                command, env=self.env, cwd=self.home, stdin=subprocess.DEVNULL, check=True
            )


@pytest.fixture
def traced(
    tmp_path_factory: pytest.TempPathFactory, providers: Providers, collector: Collector
) -> Traced:
    return Traced(tmp_path_factory.mktemp("traced"), providers, collector)


def test_each_attempt_is_a_span_under_the_callers_and_holds_no_text(traced, providers, collector):
    echo = as_json({"error": {"message": f"cannot answer {PROMPT}"}}, 500)
    providers.say(echo, echo, Reply([Text(ANSWER)], Usage(input=10, cache_read=30, output=5)))
    headers = {"traceparent": f"00-{TRACE}-{CALLER}-01", "x-litellm-tags": "nightly"}
    with traced.gateway(OTEL_EXPORTER_OTLP_HEADERS="x-token=a%20b") as gpt:
        stream = gpt.chat.completions.create(
            model="gpt-4o", messages=ASK, stream=True, user="ada", extra_headers=headers
        )
        request_id = stream.response.headers["x-request-id"]
        list(stream)

    *attempts, request = collector.spans
    assert collector.outline(request) == {
        "POST /v1/chat/completions": ["chat gpt-4o", "chat gpt-4o", "chat claude-haiku-4-5"]
    }
    assert {span.trace for span in collector.spans} == {TRACE} and request.parent == CALLER
    kinds = trace_pb2.Span.SPAN_KIND_CLIENT, trace_pb2.Span.SPAN_KIND_SERVER
    assert (attempts[0].kind, request.kind) == kinds
    assert [span.failed for span in collector.spans] == [True, True, False, False]
    sent = [seen.headers["traceparent"] for seen in providers.seen]
    assert sent == [f"00-{TRACE}-{span.id}-01" for span in attempts]
    assert request.attributes == {
        "http.request.method": "POST",
        "http.route": "/v1/chat/completions",
        "http.response.status_code": 200,
        "crabtalk.request_id": request_id,
        "crabtalk.model": "gpt-4o",
        "crabtalk.key": "app",
        "crabtalk.team": "search",
        "crabtalk.tags": "nightly",
        "user.id": "ada",
    }
    assert attempts[0].attributes["error.type"] == "500"
    assert attempts[2].attributes.pop("gen_ai.response.time_to_first_chunk") > 0
    assert attempts[2].attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": "claude-haiku-4-5",
        "gen_ai.usage.input_tokens": 40,
        "gen_ai.usage.cache_read.input_tokens": 30,
        "gen_ai.usage.output_tokens": 5,
        "server.address": "127.0.0.1",
        "server.port": providers.server_port,
        "crabtalk.provider": "anthropic",
        "crabtalk.cost_usd": 0.000038,
    }
    assert (collector.resource["service.name"], collector.token) == ("crabtalk", "a b")
    assert b"private" not in collector.raw and KEY.encode() not in collector.raw


def test_a_refusal_has_a_span_and_a_stranger_or_an_unsampled_call_has_none(traced, collector):
    with traced.gateway(OTEL_SERVICE_NAME="llm") as gpt:
        with pytest.raises(openai.NotFoundError):
            gpt.chat.completions.create(model="nothing", messages=ASK)
        with pytest.raises(openai.AuthenticationError):
            gpt.with_options(api_key="wrong").chat.completions.create(model="gpt-4o", messages=ASK)
        unsampled = {"traceparent": f"00-{TRACE}-{CALLER}-00"}
        gpt.chat.completions.create(model="gpt-4o", messages=ASK, extra_headers=unsampled)
    (span,) = collector.spans
    assert (span.failed, span.attributes["error.type"], span.parent) == (True, "404", "")
    assert collector.resource["service.name"] == "llm"


def test_prompts_and_replies_are_shown_when_asked_for(traced, providers, collector):
    providers.say(*[Reply([Text(ANSWER)])] * 6)
    with traced.gateway(**CONTENT) as gpt:
        gpt.chat.completions.create(model="gpt-4o", messages=ASK)
        with anthropic.Anthropic(base_url=traced.url, api_key="sk-app") as claude:
            list(claude.messages.create(model="gpt-4o", messages=ASK, max_tokens=99, stream=True))
        long = [{"role": role, "content": "é" * 9000} for role in ["user", "assistant"] * 9]
        gpt.responses.create(model="gpt-4o", input=long + ASK)
        with ollama.Client(traced.url, headers={"x-api-key": "sk-app"}, trust_env=False) as llama:
            list(llama.chat("gpt-4o", ASK, stream=True))
            llama.generate("gpt-4o", PROMPT)
        array = f"{traced.url}/v1beta/models/gpt-4o:streamGenerateContent"
        gpt.post(array, cast_to=object, body={"contents": {"parts": {"text": PROMPT}}})
    spans = collector.named("chat gpt-4o")
    assert len(spans) == 6
    for span in spans:
        assert len(span.attributes["gen_ai.input.messages"].encode()) < 48 << 10
        asked = json.loads(span.attributes["gen_ai.input.messages"])[-1]
        assert asked == {"role": "user", "parts": [{"type": "text", "content": PROMPT}]}
        parts = [{"type": "text", "content": ANSWER}]
        said = json.loads(span.attributes["gen_ai.output.messages"])
        assert said == [{"role": "assistant", "parts": parts, "finish_reason": "stop"}]


@pytest.mark.parametrize(
    "variables",
    [
        {"OTEL_EXPORTER_OTLP_ENDPOINT": ""},
        {"OTEL_SDK_DISABLED": "true"},
        {"OTEL_TRACES_EXPORTER": "none"},
        {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"},
    ],
)
def test_while_traces_are_off_nothing_runs(traced, providers, collector, variables):
    parent = f"00-{TRACE}-{CALLER}-01"
    with traced.gateway(**variables) as gpt:
        gpt.chat.completions.create(
            model="gpt-4o", messages=ASK, extra_headers={"traceparent": parent}
        )
        threads = [path.read_text() for path in Path(f"/proc/{traced.pid}/task").glob("*/comm")]
    assert not any("OpenTelemetry" in name for name in threads)
    assert (providers.last.headers["traceparent"], collector.raw) == (parent, b"")
    assert ("http/protobuf" in traced.log.read_text()) == ("grpc" in variables.values())


def test_a_collector_that_refuses_is_logged_once_and_fails_no_request(traced, collector):
    collector.status = 401
    with traced.gateway(OTEL_BSP_SCHEDULE_DELAY="10") as gpt:
        for count in [2, 4]:
            gpt.chat.completions.create(model="gpt-4o", messages=ASK)
            until(lambda count=count: len(collector.spans) == count)
    assert traced.log.read_text().count("the collector answered 401") == 1


def play(seen: Seen) -> Reply:
    """`crab` delegates, and whoever has no `delegate` reads a file that is not there."""
    if not seen.tools or len(seen.turns) > 1:
        return Reply([Text(ANSWER)])
    if "delegate" in seen.tools:
        return Reply([Call("c1", "delegate", {"tasks": [{"agent": "writer", "message": PROMPT}]})])
    return Reply([Call("c2", "read_file", {"path": "private.txt"})])


def test_a_turn_holds_its_calls_its_tools_and_its_delegates(
    traced, providers, collector, monkeypatch
):
    monkeypatch.setattr(providers, "improvise", play)
    traced.turn("crab")
    call = {"route gpt-4o": ["chat gpt-4o"]}
    writer = {"invoke_agent writer": [call, "execute_tool read_file", call]}
    (turn,), (read,) = map(collector.named, ["invoke_agent crab", "execute_tool read_file"])
    assert collector.outline(turn) == {
        "invoke_agent crab": [call, {"execute_tool delegate": [writer]}, call]
    }
    assert (turn.attributes["gen_ai.agent.name"], turn.failed) == ("crab", False)
    assert (read.attributes["gen_ai.tool.call.id"], read.failed) == ("c2", True)
    assert b"private" not in collector.raw


def test_an_agents_content_is_shown_unless_it_is_local_only(
    traced, providers, collector, monkeypatch
):
    monkeypatch.setattr(providers, "improvise", play)
    traced.turn("diary", **CONTENT)
    assert collector.named("execute_tool read_file") and b"private" not in collector.raw

    traced.turn("writer", **CONTENT)
    read = collector.named("execute_tool read_file")[-1]
    assert json.loads(read.attributes["gen_ai.tool.call.arguments"]) == {"path": "private.txt"}
    shown = [span.attributes for span in collector.named("chat gpt-4o")]
    (last,) = [it for it in shown if "tool_call_response" in it.get("gen_ai.input.messages", "")]
    assert ANSWER in last["gen_ai.output.messages"]


def test_an_agent_that_is_called_as_a_model_continues_the_callers_trace(traced, collector):
    address = traced.home / ".crabtalk/run/gateway.address"
    with traced.process("daemon", "run"):
        until(lambda: address.exists() and address.read_text())
        headers = {"traceparent": f"00-{TRACE}-{CALLER}-01"}
        with openai.OpenAI(base_url=f"http://{address.read_text()}/v1", api_key="sk-app") as gpt:
            gpt.chat.completions.create(model="agent/writer", messages=ASK, extra_headers=headers)
    (turn,) = collector.named("invoke_agent writer")
    assert (turn.trace, turn.parent) == (TRACE, CALLER)
