"""What a scripted provider is told to say, what it saw, and the rules that all providers share."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from email.message import Message
from typing import Any

Json = Any
PLAIN_NAME = r"[a-zA-Z0-9_-]{1,64}"


@dataclass
class Text:
    text: str


@dataclass
class Thinking:
    text: str


@dataclass
class Redacted:
    pass


@dataclass
class Call:
    id: str
    name: str
    arguments: Json


@dataclass
class Result:
    id: str
    text: str


@dataclass
class Media:
    mime: str
    data: str


Block = Text | Thinking | Redacted | Call | Result | Media


@dataclass
class Usage:
    """Five counts that do not overlap."""

    input: int = 10
    cache_read: int = 0
    cache_write: int = 0
    output: int = 5
    reasoning: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write

    @property
    def completion(self) -> int:
        return self.output + self.reasoning


@dataclass
class Reply:
    blocks: list[Block]
    usage: Usage = field(default_factory=Usage)
    stop: str = "end"
    """`end`, `length` or `filter`."""
    cut: bool = False
    """Whether a stream ends halfway."""

    @property
    def calls(self) -> list[Call]:
        return [block for block in self.blocks if isinstance(block, Call)]


@dataclass
class Raw:
    """An answer given byte for byte, each piece in a write of its own."""

    pieces: list[bytes]
    status: int = 200
    headers: dict[str, str] = field(default_factory=lambda: {"content-type": "text/event-stream"})


@dataclass
class Seen:
    """A request as it came, and what its provider read from it."""

    path: str
    headers: Message
    raw: bytes
    model: str = ""
    stream: bool = False
    system: list[str] = field(default_factory=list)
    turns: list[tuple[str, list[Block]]] = field(default_factory=list)
    tools: dict[str, Json] = field(default_factory=dict)
    tool_choice: str = "auto"
    schema: Json = None
    max_tokens: int | None = None
    thinks: bool = False
    signatures: int = 0

    @property
    def body(self) -> Json:
        return json.loads(self.raw)

    def blocks(self, *kinds: type) -> list[Any]:
        return [block for _, blocks in self.turns for block in blocks if isinstance(block, kinds)]

    def verify(self, signature: str, text: str = "") -> None:
        need(signature == sign(self.model, text), "Invalid `signature` in `thinking` block")
        self.signatures += 1


class Rejected(Exception):
    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def need(condition: object, message: str, status: int = 400) -> None:
    if not condition:
        raise Rejected(message, status)


def need_match(pattern: str, text: str, what: str) -> None:
    need(re.fullmatch(pattern, text), f"{what}: {text!r} should match pattern {pattern}")


def need_known(item: Json, keys: str) -> None:
    unknown = set(item) - set(keys.split())
    need(not unknown, f"Extra inputs are not permitted: {sorted(unknown)}")


def need_answered_calls(turns: list[tuple[str, list[Block]]]) -> None:
    """Each call has its result before anything else follows, and each result has its call."""
    waiting: list[str] = []
    for role, blocks in turns:
        for block in blocks:
            if isinstance(block, Result):
                need(block.id in waiting, f"the result {block.id!r} answers no call")
                waiting.remove(block.id)
            else:
                need(role == "assistant" or not waiting, f"no result directly after {waiting}")
            if isinstance(block, Call):
                waiting.append(block.id)
    need(not waiting, f"no result for {waiting}")


def sign(model: str, text: str = "") -> str:
    """A signature that holds for one model and one text only."""
    return base64.b64encode(hashlib.sha256(f"{model}\n{text}".encode()).digest()).decode()


def listed(content: Json) -> list[Json]:
    """Content as a list of parts, for which a string is short."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def halves(text: str) -> list[str]:
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def argument_pieces(call: Call) -> list[str]:
    """A call without parameters streams nothing at all."""
    return halves(json.dumps(call.arguments)) if call.arguments else []


def from_data_url(url: str) -> Media:
    match = re.fullmatch(r"data:(.+?);base64,(.+)", url)
    return Media(match[1], match[2]) if match else Media("url", url)


def sse(data: Json, name: str = "", end: str = "\n") -> bytes:
    head = f"event: {name}{end}" if name else ""
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    return f"{head}data: {text}{end}{end}".encode()


def named(kind: str, **members: Json) -> bytes:
    return sse({"type": kind, **members}, kind)
