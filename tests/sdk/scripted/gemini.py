"""Google's generateContent. The official SDK's types, which forbid unknown keys, check each request.

A rule with no other source is from those types, in google/genai/types.py.
"""

import re
from collections.abc import Iterator

from google.genai import types

from .images import check_images
from .rules import (
    is_model,
    need,
    need_absent,
    need_answered_calls,
    need_key,
    need_known,
    need_match,
    sign,
    verify,
)
from .script import Block, Call, Json, Media, Reply, Result, Seen, Text, Thinking
from .shapes import halves, sse

UNSIGNED = "skip_thought_signature_validator"


def read(seen: Seen, key: str) -> None:
    if "/publishers/" not in seen.path:
        need_key(seen, "x-goog-api-key", key, "API key not valid", 400)
    # ai.google.dev/gemini-api/docs/image-understanding, here and for the images below.
    need(len(seen.raw) <= 20 << 20, "Request payload size exceeds the limit")
    route = re.search(
        r"/models/(.+):(generateContent|streamGenerateContent\?alt=sse|countTokens)$",
        seen.path,
    )
    assert route, seen.path
    seen.model, seen.stream = route[1], "stream" in route[2]
    body = seen.body.get("generateContentRequest", seen.body)
    need_known(body, "model contents systemInstruction tools toolConfig generationConfig")
    seen.system = [part["text"] for part in body.get("systemInstruction", {}).get("parts", [])]
    need(
        body["contents"] and body["contents"][0]["role"] == "user",
        "contents must start with a user turn",
    )
    calls: list[Call] = []
    for content in body["contents"]:
        types.Content.model_validate(content)
        need(
            content["role"] in ("user", "model") and content["parts"],
            "Please use a valid role, and parts",
        )
        blocks = read_parts(seen, content["parts"], calls)
        calls = [block for block in blocks if isinstance(block, Call)]
        seen.turns.append(("assistant" if content["role"] == "model" else "user", blocks))
    need_answered_calls(seen.turns)
    check_images(seen, 3600, 20 << 20, ("image/png", "image/jpeg", "image/webp", "image/heic"))
    for tool in body.get("tools", []):
        types.Tool.model_validate(tool)
        for function in tool.get("functionDeclarations", []):
            need_match(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}", function["name"], "function name")
            need(
                not re.search(
                    "exclusiveMinimum|additionalProperties", str(function.get("parameters"))
                ),
                "Unknown name",
            )
            seen.tools[function["name"]] = (
                types.FunctionDeclaration.model_validate(function).parameters_json_schema
                or function["parameters"]
            )
    calling = types.ToolConfig.model_validate(body.get("toolConfig", {})).function_calling_config
    if calling and calling.mode:
        seen.tool_choice = (
            calling.allowed_function_names or [calling.mode.lower().replace("any", "required")]
        )[0]
    config = types.GenerationConfig.model_validate(body.get("generationConfig", {}))
    seen.max_tokens, seen.schema = config.max_output_tokens, config.response_json_schema
    need(
        not seen.schema or config.response_mime_type == "application/json",
        "a schema needs a JSON response type",
    )
    seen.thinks = bool(config.thinking_config and config.thinking_config.include_thoughts)
    seen.shows_thinking = seen.thinks
    check_model(seen, body.get("generationConfig", {}))


def check_model(seen: Seen, config: Json) -> None:
    # ai.google.dev/api/generate-content
    need(
        len(config.get("stopSequences", [])) <= 5, "The number of stop sequences must not exceed 5"
    )
    need(0 <= config.get("temperature", 1) <= 2, "temperature must be in the range [0.0, 2.0]")
    # ai.google.dev/gemini-api/docs/thinking; the levels of each model are from LiteLLM.
    thinking = config.get("thinkingConfig", {})
    budget, level = thinking.get("thinkingBudget"), thinking.get("thinkingLevel")
    need(budget is None or level is None, "You can only set one of thinking budget and level")
    need(budget != 0 or is_model(seen, r"2\.5-flash"), "This model only works in thinking mode")
    levels = (
        "" if is_model(seen, "gemini-2") else "LOW HIGH" + " MEDIUM" * (not is_model(seen, "3-pro"))
    )
    need(level is None or level in levels.split(), f"Thinking level {level} is not supported")
    # Users' reports, for these three.
    if is_model(seen, r"gemini-(2\.5|4)"):
        need_absent(config, "frequencyPenalty presencePenalty")
    if is_model(seen, "gemini-4"):
        need_absent(thinking, "thinkingBudget")
    if is_model(seen, r"gemini-(3\.[6-9]|4)"):
        need(seen.turns[-1][0] == "user", "Requests ending with a model turn are not supported")


def read_parts(seen: Seen, parts: list[Json], earlier: list[Call]) -> list[Block]:
    responses = [part["functionResponse"] for part in parts if "functionResponse" in part]
    need(  # microsoft/vscode#299295
        len(responses) == len(earlier),
        "the number of function response parts must equal that of the calls",
    )
    blocks: list[Block] = []
    for call, response in zip(earlier, responses, strict=True):
        need(response["name"] == call.name, "a function response must name its function")
        need(
            "parts" not in response or not is_model(seen, "gemini-2"),
            "Multimodal function responses are not supported",
        )
        blocks.append(Result(call.id, next(iter(response["response"].values()))))
    for part in parts + [part for response in responses for part in response.get("parts", [])]:
        if (signature := part.get("thoughtSignature")) not in (None, UNSIGNED):
            # protobuf.dev/programming-guides/json: bytes are read in either alphabet.
            verify(seen, signature.replace("-", "+").replace("_", "/"))
        if function := part.get("functionCall"):
            first = not any(isinstance(block, Call) for block in blocks)
            need(  # ai.google.dev/gemini-api/docs/thought-signatures
                signature or not first or is_model(seen, "gemini-2"),
                "Function call is missing a thought_signature",
            )
            blocks.append(
                Call(function.get("id", str(len(blocks))), function["name"], function["args"])
            )
        elif "text" in part:
            need(part["text"], "text must not be empty")
            blocks.append(Text(part["text"]))
        elif blob := part.get("inlineData"):
            blocks.append(Media(blob.get("mimeType") or blob["mime_type"], blob["data"]))
        elif file := part.get("fileData"):
            blocks.append(Media("url", file["fileUri"]))
    return blocks


def error(seen: Seen, message: str, status: int) -> Json:
    return {"error": {"code": status, "message": message, "status": "INVALID_ARGUMENT"}}


def parts_of(seen: Seen, reply: Reply) -> Iterator[Json]:
    """Calls have no ids, and only the first has a signature."""
    for block in reply.blocks:
        match block:
            case Text(text):
                yield from ({"text": half} for half in halves(text))
            case Thinking(text) if seen.shows_thinking:
                yield from ({"text": half, "thought": True} for half in halves(text))
            case Call(_, name, arguments):
                signed = {"thoughtSignature": sign(seen.model)} if block is reply.calls[0] else {}
                yield {"functionCall": {"name": name, "args": arguments}, **signed}


def ending(reply: Reply, candidate: Json) -> Json:
    counts = reply.usage
    reason = {"end": "STOP", "length": "MAX_TOKENS", "filter": "SAFETY"}[reply.stop]
    usage = {
        "promptTokenCount": counts.prompt,
        "cachedContentTokenCount": counts.cache_read,
        "candidatesTokenCount": counts.output,
        "thoughtsTokenCount": counts.reasoning,
    }
    return {"candidates": [candidate | {"finishReason": reason}], "usageMetadata": usage}


def whole(seen: Seen, reply: Reply) -> Json:
    return ending(reply, {"content": {"role": "model", "parts": list(parts_of(seen, reply))}})


def stream(seen: Seen, reply: Reply) -> Iterator[bytes]:
    """Lines end in CRLF, and the reason comes in a last chunk that has no parts."""
    for part in parts_of(seen, reply):
        yield sse({"candidates": [{"content": {"role": "model", "parts": [part]}}]}, end="\r\n")
    yield sse(ending(reply, {"content": {"role": "model"}}), end="\r\n")
