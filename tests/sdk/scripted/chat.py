"""Chat completions, with the habits of OpenAI, Azure, Ollama and DeepSeek."""

import json
from collections.abc import Iterator
from urllib.parse import unquote

from .rules import PLAIN_NAME, need, need_answered_calls, need_known, need_match, offer
from .script import Block, Call, Json, Reply, Result, Seen, Text, Thinking
from .shapes import argument_pieces, from_data_url, halves, listed, sse

KEYS = """model messages tools tool_choice parallel_tool_calls max_tokens max_completion_tokens temperature
top_p frequency_penalty presence_penalty seed stop response_format reasoning_effort stream stream_options n user"""


def host(seen: Seen) -> str:
    return seen.path.split("/")[1]


def read(seen: Seen, key: str) -> None:
    body, vendor = seen.body, host(seen)
    seen.model, seen.stream = body["model"], body.get("stream", False)
    if vendor.startswith("azure"):
        need(seen.headers["api-key"] == key, "Access denied", 401)
        path, _, version = seen.path.partition("?api-version=")
        need(
            unquote(path).endswith(f"/openai/deployments/{seen.model}/chat/completions"),
            "no deployment",
            404,
        )
        if version < "2024-09-01":
            need(
                not {"stream_options", "max_completion_tokens"} & set(body),
                "Unrecognized request argument",
            )
    elif vendor != "ollama":
        need(seen.headers["authorization"] == f"Bearer {key}", "Incorrect API key", 401)
    need_known(body, KEYS)
    need(seen.stream or "stream_options" not in body, "stream_options is only allowed with stream")
    need(len(body.get("stop", [])) <= 4, "too many stops")
    seen.max_tokens = body.get("max_tokens")
    if vendor not in ("ollama", "deepseek"):
        seen.max_tokens = body.get("max_completion_tokens", seen.max_tokens)
    effort = body.get("reasoning_effort")
    seen.thinks = effort not in (None, "none")
    if seen.model.startswith("gpt-5"):
        need("max_tokens" not in body, "Unsupported parameter: 'max_tokens'")
        need(body.get("temperature", 1) == 1, "Unsupported value: 'temperature'")
    need(
        not (seen.model.startswith("gpt-5.6") and "tools" in body and effort != "none"),
        "use /v1/responses",
    )
    need(
        not (effort and seen.model.startswith(("gpt-4", "llama"))),
        "this model does not support thinking",
    )

    for message in body["messages"]:
        read_message(seen, message, vendor)
    need_answered_calls(seen.turns)
    need(body.get("tools") != [], "tools must not be empty")
    for tool in body.get("tools", []):
        function = tool["function"]
        offer(seen, function["name"], function.get("parameters", {"type": "object"}))
    need(
        seen.tools or not {"tool_choice", "parallel_tool_calls"} & set(body),
        "only allowed with tools",
    )
    choice = "auto" if vendor == "ollama" else body.get("tool_choice", "auto")
    seen.tool_choice = choice if isinstance(choice, str) else choice["function"]["name"]
    seen.schema = body.get("response_format", {}).get("json_schema", {}).get("schema")


def read_message(seen: Seen, message: Json, vendor: str) -> None:
    role, content = message["role"], message.get("content")
    need(role != "developer" or vendor != "deepseek", "unknown variant `developer`")
    need("reasoning_details" not in message, "unknown field `reasoning_details`")
    blocks: list[Block] = []
    for part in listed(content):
        need_known(part, "type text image_url file")
        if part["type"] == "text":
            blocks.append(Text(part["text"]))
            continue
        need(role == "user", "only user messages may hold media")
        need(
            part["type"] == "image_url" or vendor not in ("ollama", "deepseek"),
            "invalid message format",
        )
        media = from_data_url(
            part["image_url"]["url"] if "image_url" in part else part["file"]["file_data"]
        )
        need(media.mime != "url" or vendor != "ollama", "image URLs are not currently supported")
        blocks.append(media)
    text = "".join(block.text for block in blocks if isinstance(block, Text))
    if role in ("system", "developer"):
        seen.system.append(text)
        return
    if role == "tool":
        blocks = [Result(message["tool_call_id"], text)]
    if vendor == "deepseek" and message.get("tool_calls"):
        need(
            message.get("reasoning_content") is not None,
            "reasoning_content must be passed back to the API",
        )
    if thinking := message.get("reasoning" if vendor == "ollama" else "reasoning_content"):
        blocks.insert(0, Thinking(thinking))
    for call in message.get("tool_calls") or []:
        need(len(call["id"]) <= 40, "tool_calls.id is too long")
        need("extra_content" not in call, "unknown field `extra_content`")
        need_match(PLAIN_NAME, call["function"]["name"], "tool_calls.function.name")
        blocks.append(
            Call(call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))
        )
    seen.turns.append((role, blocks))


def error(message: str) -> Json:
    return {
        "error": {"message": message, "type": "invalid_request_error", "param": None, "code": None}
    }


def envelope(seen: Seen, kind: str, choices: list[Json], **more: Json) -> Json:
    return {
        "id": "chatcmpl-1",
        "object": kind,
        "created": 1,
        "model": seen.model,
        "choices": choices,
        **more,
    }


def usage(reply: Reply, prompt: str = "prompt", completion: str = "completion") -> Json:
    """Responses has the same counts under other names."""
    counts = reply.usage
    return {
        f"{prompt}_tokens": counts.prompt,
        f"{completion}_tokens": counts.completion,
        "total_tokens": counts.prompt + counts.completion,
        f"{prompt}_tokens_details": {
            "cached_tokens": counts.cache_read,
            "cache_write_tokens": counts.cache_write,
        },
        f"{completion}_tokens_details": {"reasoning_tokens": counts.reasoning},
    }


def finish_reason(reply: Reply) -> str:
    return (
        "tool_calls"
        if reply.calls
        else {"end": "stop", "length": "length", "filter": "content_filter"}[reply.stop]
    )


def reasoning_key(seen: Seen) -> str | None:
    return {"ollama": "reasoning", "deepseek": "reasoning_content"}.get(host(seen))


def tool_call(call: Call, arguments: str) -> Json:
    return {
        "id": call.id,
        "type": "function",
        "function": {"name": call.name, "arguments": arguments},
    }


def whole(seen: Seen, reply: Reply) -> Json:
    message: Json = {"role": "assistant", "content": None}
    for block in reply.blocks:
        if isinstance(block, Text):
            message["content"] = block.text
        elif isinstance(block, Thinking) and (key := reasoning_key(seen)):
            message[key] = block.text
    if reply.calls:
        message["tool_calls"] = [
            tool_call(call, json.dumps(call.arguments)) for call in reply.calls
        ]
    choice = {"index": 0, "message": message, "finish_reason": finish_reason(reply)}
    return envelope(seen, "chat.completion", [choice], usage=usage(reply))


def stream(seen: Seen, reply: Reply) -> Iterator[bytes]:
    def chunk(delta: Json, finish: str | None = None) -> bytes:
        return sse(
            envelope(
                seen,
                "chat.completion.chunk",
                [{"index": 0, "delta": delta, "finish_reason": finish}],
            )
        )

    yield chunk({"role": "assistant", "content": ""})
    for block in reply.blocks:
        if isinstance(block, Text):
            yield from (chunk({"content": half}) for half in halves(block.text))
        elif isinstance(block, Thinking) and (key := reasoning_key(seen)):
            yield from (chunk({key: half}) for half in halves(block.text))
    for index, call in enumerate(reply.calls):
        yield chunk({"tool_calls": [{"index": index, **tool_call(call, "")}]})
        for piece in argument_pieces(call) or ["{}"]:
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, finish_reason(reply))
    if seen.body.get("stream_options", {}).get("include_usage"):
        yield sse(envelope(seen, "chat.completion.chunk", [], usage=usage(reply)))
    yield sse("[DONE]")
