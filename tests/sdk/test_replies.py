"""Replies that gateways have got wrong on the way back to a client."""

import anthropic
import pytest

from .clients import FORMATS, TOOLS, Chat, Conversation, Messages, Sdks
from .scripted import KEY, Providers, as_json
from .scripted.converse import frame
from .scripted.rules import sign
from .scripted.script import Call, Json, Raw, Redacted, Reply, Text, Thinking, Usage
from .scripted.shapes import named, sse
from .wire import BEDROCK, CHAT, CLAUDE, GEMINI, MESSAGES, RESPONSES, post

DONE = sse("[DONE]")
COUNTS = {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7}
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def chunk(delta: Json, finish: str | None = None, **more: Json) -> bytes:
    return sse(
        {"id": "c", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **more}
    )


@pytest.mark.parametrize("model", [CLAUDE, BEDROCK])
def test_streamed_calls_count_from_zero_and_their_arguments_are_json_exactly_once(
    sdks: Sdks, providers: Providers, model: str
):
    providers.say(Reply([Text("Hi"), Call("a", "weather", {"a": 1}), Call("b", "clock", {})]))
    pieces = [
        call
        for delta in post(sdks, CHAT, model, stream=True).deltas
        for call in delta.get("tool_calls", [])
    ]
    assert [(p["index"], p["function"]["arguments"]) for p in pieces] == [
        (0, ""),
        (0, '{"a"'),
        (0, ": 1}"),
        (1, ""),
        (1, "{}"),
    ]


@streamed_or_not
@pytest.mark.parametrize("model", [CLAUDE, BEDROCK])
@pytest.mark.parametrize("format", FORMATS)
def test_redacted_and_textless_thinking_return_unchanged_and_in_order(
    sdks: Sdks, providers: Providers, format: type[Conversation], model: str, stream: bool
):
    blocks = [Redacted(), Thinking(""), Thinking("Hm."), Call("a", "clock", {})]
    providers.say(Reply([*blocks]))
    talk = format(sdks, model, stream, tools=TOOLS, think=True)
    talk.answer((talk.ask("Time?").calls[0], ["noon"]))
    assert providers.last.turns[1] == ("assistant", blocks)


def test_a_chat_client_gets_signatures_unchanged_where_other_gateways_put_them(
    sdks: Sdks, providers: Providers
):
    providers.say(Reply([Redacted()]), Reply([Call("", "clock", {})]))
    (detail,) = post(sdks, CHAT, CLAUDE).json["choices"][0]["message"]["reasoning_details"]
    assert (detail["type"], detail["data"]) == ("reasoning.encrypted", sign(CLAUDE, "redacted"))
    (call,) = post(sdks, CHAT, GEMINI).json["choices"][0]["message"]["tool_calls"]
    assert call["extra_content"]["google"]["thought_signature"] == sign(GEMINI)


def test_geminis_stop_after_a_call_is_tool_calls_on_the_last_chunk(
    sdks: Sdks, providers: Providers
):
    providers.say(Reply([Call("", "clock", {})]))
    *chunks, done = post(sdks, CHAT, GEMINI, stream=True).events
    assert [c["choices"][0]["finish_reason"] for c in chunks] == [None] * (len(chunks) - 1) + [
        "tool_calls"
    ]
    assert done == "[DONE]"


def test_a_prompt_that_gemini_blocks_is_filtered_and_a_malformed_call_is_an_error(
    sdks: Sdks, providers: Providers
):
    providers.say(
        as_json({"promptFeedback": {"blockReason": "SAFETY"}}),
        as_json({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}),
    )
    assert post(sdks, CHAT, GEMINI).json["choices"][0]["finish_reason"] == "content_filter"
    assert (
        "MALFORMED_FUNCTION_CALL" in post(sdks, CHAT, GEMINI, status=502).json["error"]["message"]
    )


def test_cached_tokens_are_inside_the_prompt_for_chat_and_beside_it_for_messages(
    sdks: Sdks, providers: Providers
):
    providers.say(
        *[Reply([Text("ok")], Usage(input=10, cache_read=1000, cache_write=200, output=5))] * 2
    )
    usage = post(sdks, CHAT, CLAUDE).json["usage"]
    assert (usage["prompt_tokens"], usage["total_tokens"]) == (1210, 1215)
    assert usage["prompt_tokens_details"] == {"cached_tokens": 1000, "cache_write_tokens": 200}
    usage = post(sdks, MESSAGES, "gpt-4o").json["usage"]
    assert {key: count for key, count in usage.items() if count is not None} == {
        "input_tokens": 10,
        "cache_read_input_tokens": 1000,
        "cache_creation_input_tokens": 200,
        "output_tokens": 5,
    }


@pytest.mark.parametrize("model", ["gpt-4o", CLAUDE])
def test_the_usage_chunk_has_no_choices_and_comes_only_when_asked_for(
    sdks: Sdks, providers: Providers, model: str
):
    *_, last, done = post(
        sdks, CHAT, model, stream=True, stream_options={"include_usage": True}
    ).events
    assert (last["choices"], last["usage"]["total_tokens"], done) == ([], 15, "[DONE]")
    assert b"usage" not in post(sdks, CHAT, model, stream=True).body


def test_usage_on_the_finishing_chunk_wins_over_early_zeros_and_hides_no_chunk(
    sdks: Sdks, providers: Providers
):
    pieces = [
        chunk({"content": "ok"}, usage=dict.fromkeys(COUNTS, 0)),
        chunk({}, "stop", usage=COUNTS),
        DONE,
    ]
    providers.say(Raw(pieces), Raw(pieces))
    answer = Messages(sdks, "gpt-4o", stream=True).ask("Hi")
    assert (answer.prompt_tokens, answer.completion_tokens) == (3, 4)
    assert post(sdks, CHAT, "gpt-4o", stream=True).body == b"".join(pieces)


def test_azures_filter_chunks_are_tolerated_first_midway_and_last(sdks: Sdks, providers: Providers):
    filtered = sse(
        {
            "id": "",
            "object": "",
            "model": "",
            "created": 0,
            "choices": [],
            "prompt_filter_results": [{}],
        }
    )
    midway = sse(
        {"id": "", "choices": [{"index": 0, "finish_reason": None, "content_filter_results": {}}]}
    )
    pieces = [
        filtered,
        chunk({"content": "o"}),
        midway,
        chunk({"content": "k"}, "stop"),
        midway,
        DONE,
    ]
    providers.say(Raw(pieces), Raw(pieces))
    assert Messages(sdks, "o4-mini", stream=True).ask("Hi").text == "ok"
    assert post(sdks, CHAT, "o4-mini", stream=True).body == b"".join(pieces)


def test_split_characters_crlf_and_comments_change_nothing(sdks: Sdks, providers: Providers):
    comment = b": OPENROUTER PROCESSING\n\n"
    stream = (comment + chunk({"content": "那"}) + comment + chunk({}, "stop") + DONE).replace(
        b"\n", b"\r\n"
    )
    providers.say(*[Raw([bytes([byte]) for byte in stream])] * 2)
    assert Messages(sdks, "gpt-4o", stream=True).ask("Hi").text == "那"
    assert post(sdks, CHAT, "gpt-4o", stream=True).deltas == [{"content": "那"}, {}]


@pytest.mark.parametrize(
    "indices", [(0, 1, 0, 1), (None, None, None, None)], ids=["indexed", "by id"]
)
def test_interleaved_calls_become_one_block_after_another(
    sdks: Sdks, providers: Providers, indices: tuple[Json, ...]
):
    steps = [
        ("a", "weather", '{"city":'),
        ("b", "clock", "{"),
        ("a", None, '"Oslo"}'),
        ("b", None, "}"),
    ]
    calls = [
        {"index": i, "id": id, "function": {"name": n, "arguments": a}}
        for i, (id, n, a) in zip(indices, steps, strict=True)
    ]
    providers.say(
        Raw([*(chunk({"tool_calls": [call]}) for call in calls), chunk({}, "stop"), DONE])
    )
    answer = Messages(sdks, "gpt-4o", stream=True).ask("Hi")
    assert (answer.calls, answer.stop) == (
        [Call("a", "weather", {"city": "Oslo"}), Call("b", "clock", {})],
        "tools",
    )


def test_a_server_that_cannot_stream_is_still_translated(sdks: Sdks, providers: Providers):
    providers.say(
        as_json(
            {
                "choices": [{"message": {"content": "whole"}, "finish_reason": "stop"}],
                "usage": COUNTS,
            }
        )
    )
    assert Messages(sdks, "gpt-4o", stream=True).ask("Hi").text == "whole"


def test_an_exception_inside_a_bedrock_stream_reaches_the_client_as_an_error(
    sdks: Sdks, providers: Providers
):
    opening = [
        frame("messageStart", role="assistant"),
        frame("contentBlockDelta", delta={"text": "So"}),
    ]
    providers.say(Raw([*opening, frame("throttlingException", "exception", message="Slow down")]))
    with pytest.raises(anthropic.APIError, match="Slow down") as raised:
        Messages(sdks, BEDROCK, stream=True).ask("Hi")
    assert "rate_limit_error" in str(raised.value.body)


def test_a_providers_error_event_is_forwarded_unchanged_or_translated(
    sdks: Sdks, providers: Providers
):
    failure = named(
        "error", error={"type": "overloaded_error", "message": "Overloaded"}, request_id="r"
    )
    providers.say(
        *[Raw([named("message_start", message={"usage": {"input_tokens": 1}}), failure])] * 3
    )
    assert post(sdks, MESSAGES, CLAUDE, stream=True).body.endswith(failure)
    assert "Overloaded" in post(sdks, CHAT, CLAUDE, stream=True).events[-1]["error"]["message"]
    assert post(sdks, RESPONSES, CLAUDE, stream=True).events[-1]["type"] == "response.failed"


@pytest.mark.parametrize("format", [Chat, Messages])
def test_a_key_that_the_provider_quotes_does_not_reach_the_client(
    sdks: Sdks, providers: Providers, format: type[Conversation]
):
    providers.say(as_json({"error": {"message": f"Bad request from {KEY}"}}, 400))
    with pytest.raises(Exception, match=r"Bad request from \*\*\*\*"):
        format(sdks, "gpt-4o").ask("Hi")
