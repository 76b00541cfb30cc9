"""Anthropic's Messages."""

import json
from collections.abc import Iterator

from .rules import Rejected, need, need_answered_calls, need_known, need_match, offer, sign, verify
from .script import Block, Call, Json, Media, Redacted, Reply, Result, Seen, Text, Thinking
from .shapes import argument_pieces, halves, listed, named

KEYS = """model max_tokens system messages tools tool_choice temperature top_p top_k stop_sequences thinking
output_config stream metadata cache_control"""
TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp", "application/pdf")


def read(seen: Seen, key: str) -> None:
    body = seen.body
    need(seen.headers["x-api-key"] == key, "invalid x-api-key", 401)
    need(seen.headers["anthropic-version"], "anthropic-version header is required")
    need_known(body, KEYS + (" context_management" if seen.headers["anthropic-beta"] else ""))
    seen.model, seen.stream = body["model"], body.get("stream", False)
    seen.max_tokens = None if "count_tokens" in seen.path else body["max_tokens"]
    need(
        seen.raw.count(b'"cache_control"') <= 4,
        "A maximum of 4 blocks with cache_control may be provided",
    )
    seen.system = [
        block.text for block in read_blocks(seen, body.get("system", [])) if isinstance(block, Text)
    ]
    for message in body["messages"]:
        need(message["role"] != "system" or "opus-5" in seen.model, 'Unexpected role "system"')
        need(message["content"], "messages must have non-empty content")
        seen.turns.append((message["role"], read_blocks(seen, message["content"])))
    need(seen.turns, "at least one message is required")
    for tool in body.get("tools", []):
        need_known(tool, "name description input_schema cache_control strict")
        offer(seen, tool["name"], tool["input_schema"])
    choice = body.get("tool_choice", {"type": "auto"})
    seen.tool_choice = choice.get("name") or choice["type"].replace("any", "required")
    if output := body.get("output_config", {}).get("format"):
        need_known(output, "type schema")
        seen.schema = output["schema"]
    sampling = {name for name in ("temperature", "top_p", "top_k") if name in body}
    need(
        not sampling or seen.headers["anthropic-version"] == "2023-06-01",
        "sampling parameters were removed",
    )
    need(body.get("temperature", 1) <= 1, "temperature: range: 0..1")
    check_claude(seen, body.get("thinking", {}), sampling)
    need(
        seen.thinks or "clear_thinking" not in str(body.get("context_management")),
        "thinking can be cleared only while it is on",
    )


def check_claude(seen: Seen, thinking: Json, sampling: set[str]) -> None:
    """The model's own rules, which hold on Bedrock too."""
    need_answered_calls(seen.turns)
    ids = [call.id for call in seen.blocks(Call)]
    need(len(ids) == len(set(ids)), "tool_use ids must be unique")
    kind, newer = (
        thinking.get("type"),
        any(name in seen.model for name in ("4-7", "opus-5", "fable")),
    )
    seen.thinks = kind in ("enabled", "adaptive")
    need(not (sampling and (newer or seen.thinks)), "sampling parameters may not be set")
    need(not {"temperature", "top_p"} <= sampling, "temperature and top_p cannot both be specified")
    need(
        not (newer and seen.turns[-1][0] == "assistant"),
        "This model does not support assistant message prefill",
    )
    need(
        not (kind == "adaptive" and "4-5" in seen.model),
        "adaptive thinking is not supported on this model",
    )
    need(not (kind == "disabled" and "fable" in seen.model), "thinking cannot be disabled")
    if kind == "enabled":
        need(not newer, "thinking.type.enabled is not supported for this model")
        need(
            1024 <= thinking["budget_tokens"] < (seen.max_tokens or 1 << 20),
            "budget_tokens is out of range",
        )
        need(
            seen.tool_choice in ("auto", "none"),
            "Thinking may not be enabled when tool_choice forces tool use",
        )
        if isinstance(seen.turns[-1][1][0], Result):
            opening = seen.turns[-2][1][0]
            need(
                isinstance(opening, Thinking | Redacted),
                "Expected `thinking` or `redacted_thinking`",
            )
    if seen.schema:
        need(seen.schema.get("additionalProperties") is False, "additionalProperties must be false")
        need('"minimum"' not in json.dumps(seen.schema), "property 'minimum' is not supported")


def read_blocks(seen: Seen, content: Json) -> list[Block]:
    blocks: list[Block] = []
    attachments: list[Block] = []
    for block in listed(content):
        match block["type"]:
            case "text":
                need(block["text"].strip(), "text content blocks must be non-empty")
                blocks.append(Text(block["text"]))
            case "thinking":
                need_known(block, "type thinking signature")
                verify(seen, block["signature"], block["thinking"])
                blocks.append(Thinking(block["thinking"]))
            case "redacted_thinking":
                verify(seen, block["data"], "redacted")
                blocks.append(Redacted())
            case "tool_use":
                need_match(r"[a-zA-Z0-9_-]+", block["id"], "tool_use.id")
                need(
                    isinstance(block["input"], dict),
                    "tool_use.input: Input should be a valid dictionary",
                )
                blocks.append(Call(block["id"], block["name"], block["input"]))
            case "tool_result":
                inner = read_blocks(seen, block.get("content") or [])
                blocks.append(
                    Result(
                        block["tool_use_id"], "".join(b.text for b in inner if isinstance(b, Text))
                    )
                )
                attachments += [part for part in inner if isinstance(part, Media)]
            case "image" | "document":
                source = block["source"]
                need(
                    source["type"] == "url" or source["media_type"] in TYPES,
                    "unsupported media_type",
                )
                blocks.append(
                    Media(source.get("media_type", "url"), source.get("data") or source["url"])
                )
            case kind:
                raise Rejected(f"unknown block type {kind}")
    return blocks + attachments


def error(message: str) -> Json:
    return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}


def content_block(seen: Seen, block: Block) -> Json:
    match block:
        case Thinking(text):
            return {"type": "thinking", "thinking": text, "signature": sign(seen.model, text)}
        case Call(id, name, arguments):
            return {"type": "tool_use", "id": id, "name": name, "input": arguments}
        case Text(text):
            return {"type": "text", "text": text}
    return {"type": "redacted_thinking", "data": sign(seen.model, "redacted")}


def whole(seen: Seen, reply: Reply) -> Json:
    stop = {"end": "end_turn", "length": "max_tokens", "filter": "refusal"}[reply.stop]
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": seen.model,
        "content": [content_block(seen, block) for block in reply.blocks],
        "stop_reason": "tool_use" if reply.calls else stop,
        "stop_sequence": None,
        "usage": {
            "input_tokens": reply.usage.input,
            "cache_read_input_tokens": reply.usage.cache_read,
            "cache_creation_input_tokens": reply.usage.cache_write,
            "output_tokens": reply.usage.completion,
        },
    }


def stream(seen: Seen, reply: Reply) -> Iterator[bytes]:
    message = whole(seen, reply)
    opening = {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    yield named("message_start", message=message | opening)
    yield named("ping")
    for index, (block, start) in enumerate(zip(reply.blocks, message["content"], strict=True)):
        deltas: list[Json] = []
        match block:
            case Text(text):
                deltas = [{"type": "text_delta", "text": half} for half in halves(text)]
                start["text"] = ""
            case Thinking(text):
                deltas = [{"type": "thinking_delta", "thinking": half} for half in halves(text)]
                deltas.append({"type": "signature_delta", "signature": start["signature"]})
                start |= {"thinking": "", "signature": ""}
            case Call():
                deltas = [
                    {"type": "input_json_delta", "partial_json": p}
                    for p in ["", *argument_pieces(block)]
                ]
                start["input"] = {}
        yield named("content_block_start", index=index, content_block=start)
        yield from (named("content_block_delta", index=index, delta=delta) for delta in deltas)
        yield named("content_block_stop", index=index)
    stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield named("message_delta", delta=stop, usage={"output_tokens": reply.usage.completion})
    yield named("message_stop")
