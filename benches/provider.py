"""An instant model provider on loopback.

The first segment of the path names the reply. Under /v1, the request's model does.

usage: benches/provider.py PORT
"""

import asyncio
import json
import re
import sys
from typing import cast

EVENTS = 200
# Real names, so that a gateway finds them in its own price list.
MODELS = {
    "plain": "gpt-4o-mini",
    "stream": "gpt-4o",
    "chunked": "gpt-4.1",
    "slow": "gpt-4.1-mini",
    "claude": "claude-haiku-4-5",
    "claude-stream": "claude-sonnet-4-6",
}
REPLY_NAMES = {model.encode(): name.encode() for name, model in MODELS.items()}
STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)
STREAM_END = b"0\r\n\r\n"
LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
MODEL = re.compile(rb'"model": ?"([^"]+)"')
NOT_FOUND = b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n"


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def plain(value: object) -> bytes:
    body = compact(value)
    head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
    return head % len(body) + body


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


def openai(kind: str, choices: list[dict[str, object]], **more: object) -> dict[str, object]:
    opening = {"id": "chatcmpl-1", "object": kind, "created": 1700000000, "model": "m"}
    return {**opening, "choices": [{"index": 0, **choice} for choice in choices], **more}


def openai_event(choices: list[dict[str, object]], **more: object) -> bytes:
    return b"data: %s\n\n" % compact(openai("chat.completion.chunk", choices, **more))


def claude_event(kind: str, **fields: object) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (kind.encode(), compact({"type": kind, **fields}))


def claude_message(content: list[object], stop: str | None) -> dict[str, object]:
    opening = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m"}
    usage = {"input_tokens": 10, "output_tokens": 1}
    return {**opening, "content": content, "stop_reason": stop, "usage": usage}


USAGE = {"prompt_tokens": 10, "completion_tokens": EVENTS, "total_tokens": 10 + EVENTS}
# They differ, because LiteLLM takes a run of equal events for a model that is stuck.
TEXTS = [f" word{n}" for n in range(EVENTS)]
WORDS = [openai_event([{"delta": {"content": text}, "finish_reason": None}]) for text in TEXTS]
ENDING = [
    openai_event([{"delta": {}, "finish_reason": "stop"}]),
    openai_event([], usage=USAGE),
    b"data: [DONE]\n\n",
]
OPENAI_STREAM = WORDS + ENDING
CLAUDE_STREAM = [
    claude_event("message_start", message=claude_message([], None)),
    claude_event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
    *(
        claude_event("content_block_delta", index=0, delta={"type": "text_delta", "text": text})
        for text in TEXTS
    ),
    claude_event("content_block_stop", index=0),
    claude_event("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 200}),
    claude_event("message_stop"),
]
MESSAGE = {"role": "assistant", "content": "A word"}
REPLIES = {
    b"plain": plain(
        openai("chat.completion", [{"message": MESSAGE, "finish_reason": "stop"}], usage=USAGE)
    ),
    # An OTLP collector that keeps nothing.
    b"traces": b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n",
    b"health": plain({"status": "ok"}),
    b"stream": STREAM_HEAD + chunk(b"".join(OPENAI_STREAM)) + STREAM_END,
    b"chunked": STREAM_HEAD + b"".join(map(chunk, OPENAI_STREAM)) + STREAM_END,
    b"claude": plain(claude_message([{"type": "text", "text": "A word"}], "end_turn")),
    b"claude-stream": STREAM_HEAD + chunk(b"".join(CLAUDE_STREAM)) + STREAM_END,
}
LISTING = plain({"data": [{"id": model, "object": "model"} for model in MODELS.values()]})

# Slow streams stay open. /tick gives each another event, and /release ends them.
held: list[asyncio.WriteTransport] = []


class Provider(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.WriteTransport, transport)
        self.request = b""

    def data_received(self, data: bytes) -> None:
        self.request += data
        end = self.request.find(b"\r\n\r\n") + 4
        if length := LENGTH.search(self.request, 0, end):
            is_whole = len(self.request) == end + int(length[1])
        elif self.request.startswith(b"POST"):
            is_whole = self.request.endswith(b"\r\n" + STREAM_END)
        else:
            is_whole = len(self.request) == end
        if is_whole:
            self.route(self.request[:end].split(b" ", 2)[1])
            self.request = b""

    def route(self, path: bytes) -> None:
        if path == b"/v1/models":
            self.transport.write(LISTING)
        elif path.startswith(b"/v1/") and (model := MODEL.search(self.request)):
            self.answer(REPLY_NAMES.get(model[1], b""))
        else:
            self.answer(path[1:].partition(b"/")[0])

    def answer(self, name: bytes) -> None:
        if name in REPLIES:
            self.transport.write(REPLIES[name])
        elif name == b"slow":
            self.transport.write(STREAM_HEAD + chunk(WORDS[0]))
            held.append(self.transport)
        elif name in (b"tick", b"release"):
            data = chunk(WORDS[0]) if name == b"tick" else chunk(b"".join(ENDING)) + STREAM_END
            for transport in held:
                transport.write(data)
            self.transport.write(plain(len(held)))
        else:
            self.transport.write(NOT_FOUND)


async def main() -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(Provider, "127.0.0.1", int(sys.argv[1]), backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
