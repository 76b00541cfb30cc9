"""The rules that all scripted providers share."""

import base64
import hashlib
import re

from .script import Block, Call, Json, Result, Seen

PLAIN_NAME = r"[a-zA-Z0-9_-]{1,64}"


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


def verify(seen: Seen, signature: str, text: str = "") -> None:
    need(signature == sign(seen.model, text), "Invalid `signature` in `thinking` block")
    seen.signatures += 1


def offer(seen: Seen, name: str, schema: Json) -> None:
    need_match(PLAIN_NAME, name, "a tool's name")
    need(schema["type"] == "object", "a tool's schema must be of type object")
    need(name not in seen.tools, "tool names must be unique")
    seen.tools[name] = schema
