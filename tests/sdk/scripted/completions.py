"""OpenAI's text completions. Its rules are from openai/types/completion_create_params.py."""

from collections.abc import Iterator

from openai.types.completion_create_params import CompletionCreateParamsStreaming as Params

from .chat import error, finish_reason, usage
from .rules import need, need_key, need_known
from .script import Json, Reply, Seen, Text
from .shapes import halves, listed, sse

__all__ = ["error", "read", "stream", "whole"]


def read(seen: Seen, key: str) -> None:
    body = seen.body
    seen.model, seen.stream = body["model"], body.get("stream", False)
    seen.max_tokens = body.get("max_tokens")
    if seen.vendor != "ollama":
        need_key(seen, "authorization", f"Bearer {key}", "Incorrect API key")
    need_known(body, Params.__annotations__)
    need(seen.stream or "stream_options" not in body, "stream_options is only allowed with stream")
    need(len(listed(body.get("stop"))) <= 4, "too many stops")
    need(isinstance(body["prompt"], str | list), "prompt must be a string or a list")


def envelope(seen: Seen, choices: list[Json], **more: Json) -> Json:
    head = {"id": "cmpl-1", "object": "text_completion", "created": 1, "model": seen.model}
    return head | {"choices": choices} | more


def choice(text: str, reason: str | None) -> Json:
    return {"index": 0, "text": text, "logprobs": None, "finish_reason": reason}


def text_of(reply: Reply) -> str:
    return "".join(block.text for block in reply.blocks if isinstance(block, Text))


def whole(seen: Seen, reply: Reply) -> Json:
    return envelope(seen, [choice(text_of(reply), finish_reason(reply))], usage=usage(reply))


def stream(seen: Seen, reply: Reply) -> Iterator[bytes]:
    yield from (sse(envelope(seen, [choice(half, None)])) for half in halves(text_of(reply)))
    yield sse(envelope(seen, [choice("", finish_reason(reply))]))
    if seen.body.get("stream_options", {}).get("include_usage"):
        yield sse(envelope(seen, [], usage=usage(reply)))
    yield sse("[DONE]")
