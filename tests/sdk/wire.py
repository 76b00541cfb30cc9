"""Requests without an SDK, for tests of exact bytes and of what an SDK would not send."""

import json
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage

from .clients import Sdks
from .scripted.script import Json

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
HI = [{"role": "user", "content": "Hi"}]
CLAUDE, GEMINI, BEDROCK = "claude-sonnet-4-5", "gemini-3-pro", "anthropic.claude-sonnet-4-5-v1:0"


@dataclass
class Response:
    status: int
    body: bytes
    headers: HTTPMessage

    @property
    def json(self) -> Json:
        return json.loads(self.body)

    @property
    def events(self) -> list[Json]:
        lines = [line[5:].strip() for line in self.body.splitlines() if line.startswith(b"data:")]
        return [line.decode() if line == b"[DONE]" else json.loads(line) for line in lines]

    @property
    def deltas(self) -> list[Json]:
        chunks = [event for event in self.events if event != "[DONE]"]
        return [choice["delta"] for chunk in chunks for choice in chunk.get("choices", [])]


def send(sdks: Sdks, path: str, body: bytes, headers: dict[str, str] | None = None) -> Response:
    connection = HTTPConnection(sdks.url.removeprefix("http://"), timeout=60)
    try:
        connection.request(
            "POST", path, body, {"content-type": "application/json", **(headers or {})}
        )
        response = connection.getresponse()
        return Response(response.status, response.read(), response.headers)
    finally:
        connection.close()


def post(sdks: Sdks, path: str, model: str, status: int = 200, **members: Json) -> Response:
    """Sends a short prompt with `members` over it, and expects `status`."""
    defaults: dict[str, Json] = {
        CHAT: {"messages": HI},
        MESSAGES: {"messages": HI, "max_tokens": 4000},
    }
    body = {"model": model, **defaults.get(path, {"input": "Hi"}), **members}
    response = send(sdks, path, json.dumps(body, indent=1).encode())
    assert response.status == status, response.body
    return response


def function(name: str) -> Json:
    return {"type": "function", "function": {"name": name, "description": ""}}


def tool_round(*ids: str, name: str = "clock", arguments: str = "{}") -> list[Json]:
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id in ids
    ]
    results = [
        {"role": "tool", "tool_call_id": id, "content": f"result {n}"} for n, id in enumerate(ids)
    ]
    return [{"role": "assistant", "content": "", "tool_calls": calls}, *results]
