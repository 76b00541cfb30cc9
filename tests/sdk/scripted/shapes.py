"""The pieces of wire format that several scripted providers read or write."""

import json
import re

from .script import Call, Json, Media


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
