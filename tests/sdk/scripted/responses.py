"""OpenAI's Responses, on an account that stores nothing."""

import itertools
import json
from collections.abc import Iterator

from . import chat
from .rules import need, need_answered_calls, need_known, offer, sign, verify
from .script import Block, Call, Json, Reply, Result, Seen, Text, Thinking
from .shapes import argument_pieces, from_data_url, halves, named

KEYS = """model instructions input tools tool_choice parallel_tool_calls max_output_tokens temperature top_p
reasoning text include store stream previous_response_id"""

error = chat.error


def read(seen: Seen, key: str) -> None:
    body = seen.body
    need(seen.headers["authorization"] == f"Bearer {key}", "Incorrect API key", 401)
    need_known(body, KEYS)
    seen.model, seen.stream, seen.max_tokens = (
        body["model"],
        body.get("stream", False),
        body.get("max_output_tokens"),
    )
    need((seen.max_tokens or 16) >= 16, "max_output_tokens is below the minimum")
    seen.thinks = body.get("reasoning", {}).get("effort", "none") != "none"
    seen.system = [body["instructions"]] if body.get("instructions") else []
    items = body["input"]
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    media: list[Block] = []
    for item in items:
        need("crab" not in item.get("id", ""), "Item not found", 404)
        need(len(item.get("call_id", "")) <= 64, "call_id is too long")
        match item.get("type", "message"):
            case "message":
                seen.turns.append((item["role"], read_parts(item["content"], item["role"])))
            case "reasoning":
                need(
                    item.get("encrypted_content"),
                    "Items are not persisted when `store` is set to false",
                    404,
                )
                need(item["id"].startswith("rs_") and "summary" in item, "invalid reasoning item")
                verify(seen, item["encrypted_content"])
                seen.turns.append(
                    ("assistant", [Thinking("".join(part["text"] for part in item["summary"]))])
                )
            case "function_call":
                seen.turns.append(
                    (
                        "assistant",
                        [Call(item["call_id"], item["name"], json.loads(item["arguments"]))],
                    )
                )
            case _:
                parts = read_parts(item["output"], "user")
                text = "".join(part.text for part in parts if isinstance(part, Text))
                seen.turns.append(("user", [Result(item["call_id"], text)]))
                media += [part for part in parts if not isinstance(part, Text)]
    need_answered_calls(seen.turns)
    seen.turns.append(("user", media))
    for tool in body.get("tools", []):
        need_known(tool, "type name description parameters strict")
        offer(seen, tool["name"], tool["parameters"])
    choice = body.get("tool_choice", "auto")
    seen.tool_choice = choice if isinstance(choice, str) else choice["name"]
    seen.schema = body.get("text", {}).get("format", {}).get("schema")


def read_parts(content: Json, role: str) -> list[Block]:
    if isinstance(content, str):
        return [Text(content)]
    for part in content:
        need(
            part["type"].startswith("output_" if role == "assistant" else "input_"),
            f"Invalid value: {part['type']}",
        )
        need("file_data" not in part or "filename" in part, "Missing required parameter: filename")
    return [
        Text(p["text"]) if "text" in p else from_data_url(p.get("image_url") or p["file_data"])
        for p in content
    ]


def output_item(seen: Seen, index: int, block: Block) -> Json:
    match block:
        case Text(text):
            content = [{"type": "output_text", "text": text, "annotations": []}]
            return {
                "id": f"msg_{index}",
                "type": "message",
                "role": "assistant",
                "status": "completed",
                "content": content,
            }
        case Call(id, name, arguments):
            call = {"call_id": id, "name": name, "arguments": json.dumps(arguments)}
            return {"id": f"fc_{index}", "type": "function_call", **call}
    summary = (
        [{"type": "summary_text", "text": block.text}]
        if isinstance(block, Thinking) and block.text
        else []
    )
    item = {"id": f"rs_{index}", "type": "reasoning", "summary": summary}
    wanted = "reasoning.encrypted_content" in seen.body.get("include", [])
    return item | ({"encrypted_content": sign(seen.model)} if wanted else {})


def whole(seen: Seen, reply: Reply) -> Json:
    reason = {"length": "max_output_tokens", "filter": "content_filter"}.get(reply.stop)
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": seen.model,
        "status": "incomplete" if reason else "completed",
        "error": None,
        "incomplete_details": reason and {"reason": reason},
        "output": [output_item(seen, index, block) for index, block in enumerate(reply.blocks)],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": chat.usage(reply, "input", "output"),
    }


def stream(seen: Seen, reply: Reply) -> Iterator[bytes]:
    """It ends after `response.completed`, with no `[DONE]`."""
    numbers = itertools.count()

    def event(name: str, **members: Json) -> bytes:
        return named(f"response.{name}", sequence_number=next(numbers), **members)

    response = whole(seen, reply)
    yield event(
        "created", response=response | {"status": "in_progress", "output": [], "usage": None}
    )
    for index, (block, item) in enumerate(zip(reply.blocks, response["output"], strict=True)):
        at = {"item_id": item["id"], "output_index": index}
        emptied = {
            key: type(item[key])() for key in ("content", "summary", "arguments") if key in item
        }
        yield event("output_item.added", output_index=index, item=item | emptied)
        match block:
            case Text(text):
                yield event(
                    "content_part.added",
                    **at,
                    content_index=0,
                    part=item["content"][0] | {"text": ""},
                )
                for half in halves(text):
                    yield event("output_text.delta", **at, content_index=0, delta=half, logprobs=[])
            case Thinking(text):
                for half in halves(text):
                    yield event("reasoning_summary_text.delta", **at, summary_index=0, delta=half)
            case Call():
                yield from (
                    event("function_call_arguments.delta", **at, delta=p)
                    for p in argument_pieces(block)
                )
        yield event("output_item.done", output_index=index, item=item)
    yield event(response["status"], response=response)
