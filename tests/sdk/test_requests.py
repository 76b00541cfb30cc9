"""Requests that gateways have got wrong on the way to a provider."""

import json

import pytest

from .clients import TOOLS, Chat, Messages, Sdks
from .pictures import PNG
from .scripted import KEY, Providers, as_json
from .scripted.script import Call, Json, Raw, Reply, Result, Text, Thinking
from .wire import (
    BEDROCK,
    CHAT,
    CLAUDE,
    GEMINI,
    HI,
    MESSAGES,
    RESPONSES,
    function,
    post,
    send,
    tool_round,
)

CLOCK = [function("clock")]
PROFILE = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/a1b2"
MARK = {"cache_control": {"type": "ephemeral"}}
HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
translated = pytest.mark.parametrize("model", [CLAUDE, GEMINI, BEDROCK, "gpt-5.2"])


def test_a_request_in_the_providers_own_format_is_forwarded_byte_for_byte(
    sdks: Sdks, providers: Providers
):
    body = b'{ "user":"\\u00e9", "messages": [{"content":"Hi","role":"user"}],\n"model":"gpt-4o", "top_p":1.00}'
    reply = (
        b'{"id":"x", "choices":[], "novel":1e0, "usage":{"prompt_tokens":1,"completion_tokens":1}}'
    )
    providers.say(Raw([reply], headers={"content-type": "application/json"}))
    assert send(sdks, CHAT, body).body == reply
    assert providers.last.raw == body


def test_anthropic_headers_and_beta_fields_pass_but_the_clients_key_does_not(
    sdks: Sdks, providers: Providers
):
    body = {"model": CLAUDE, "max_tokens": 9, "messages": HI, "context_management": {"edits": []}}
    headers = {
        "anthropic-beta": "context-management",
        "anthropic-version": "2026-10-21",
        "x-api-key": "mine",
    }
    assert send(sdks, f"{MESSAGES}?beta=true", json.dumps(body).encode(), headers).status == 200
    seen = providers.last
    assert (seen.body, seen.headers["anthropic-version"]) == (body, "2026-10-21")
    assert "mine" not in str(seen.headers)


@translated
def test_empty_text_is_dropped_empty_arguments_are_an_object_and_results_share_a_turn(
    sdks: Sdks, providers: Providers, model: str
):
    post(sdks, CHAT, model, messages=HI + tool_round("a", "b", arguments=""), tools=CLOCK)
    assert [call.arguments for call in providers.last.blocks(Call)] == [{}, {}]
    assert providers.last.blocks(Text) == [Text("Hi")]


@translated
def test_a_damaged_history_is_repaired(sdks: Sdks, providers: Providers, model: str):
    unanswered, orphan = tool_round("a", arguments='{"cut')[0], tool_round("gone")[1]
    opening = [{"role": "assistant", "content": "Hello."}, {"role": "user", "content": " "}]
    post(
        sdks,
        CHAT,
        model,
        messages=[*opening, unanswered, *HI, orphan, *tool_round("a")],
        tools=CLOCK,
    )
    assert len(providers.last.blocks(Result)) == 2
    assert "result 0" in str(providers.last.blocks(Text))


@pytest.mark.parametrize("model", [CLAUDE, BEDROCK, "gpt-4o", "gpt-5.2"])
def test_illegal_and_long_call_ids_are_rewritten_alike_in_call_and_result(
    sdks: Sdks, providers: Providers, model: str
):
    ids = ["functions.write_todos:0", "x" * 80 + "1", "x" * 80 + "2"]
    post(sdks, CHAT, model, messages=HI + tool_round(*ids), tools=CLOCK)
    assert len({result.id for result in providers.last.blocks(Result)}) == 3


def test_an_illegal_call_id_is_rewritten_in_a_forwarded_request_too(
    sdks: Sdks, providers: Providers
):
    providers.say(Reply([Call("functions.clock:0", "clock", {})]))
    talk = Messages(sdks, "gpt-4o", tools=TOOLS)
    (call,) = talk.ask("Time?").calls
    talk.model = CLAUDE
    assert talk.answer((call, ["noon"])).text == "ok"


@translated
def test_an_illegal_tool_name_gets_an_alias_that_the_client_never_sees(
    sdks: Sdks, providers: Providers, model: str
):
    name = "3d.calendar/updateEvent" + "x" * 60
    talk = Chat(sdks, model, tools={name: TOOLS["clock"]}, tool_choice=name)
    talk.ask("Hi")
    (alias,) = providers.last.tools
    providers.say(Reply([Call("call_a", alias, {})]))
    assert [call.name for call in talk.ask("Again").calls] == [name]
    assert providers.last.tool_choice == alias


@pytest.mark.parametrize("model", [CLAUDE, GEMINI, BEDROCK, "deepseek-reasoner"])
def test_a_developer_message_joins_the_system_prompt(sdks: Sdks, providers: Providers, model: str):
    post(sdks, CHAT, model, messages=[{"role": "developer", "content": "Be brief."}, *HI])
    assert providers.last.system == ["Be brief."]


@translated
def test_a_lone_system_message_becomes_the_prompt(sdks: Sdks, providers: Providers, model: str):
    post(sdks, CHAT, model, messages=[{"role": "system", "content": "Tell a joke."}])
    assert providers.last.turns[0] == ("user", [Text("Tell a joke.")])


@pytest.mark.parametrize("model", [CLAUDE, GEMINI, BEDROCK, "claude-opus-5"])
def test_a_system_turn_is_folded_into_the_system_prompt_where_unsupported(
    sdks: Sdks, providers: Providers, model: str
):
    system = [
        {"type": "text", "text": "attribution"},
        {"type": "text", "text": "Be brief.", **MARK},
    ]
    post(
        sdks,
        MESSAGES,
        model,
        system=system,
        messages=[*HI, {"role": "system", "content": "Plan first."}],
    )
    folded = [] if model == "claude-opus-5" else ["Plan first."]
    assert providers.last.system == ["attribution", "Be brief.", *folded]


def test_deepseek_gets_reasoning_content_on_every_tool_calling_turn(
    sdks: Sdks, providers: Providers
):
    first, second = tool_round("a"), tool_round("b")
    first[0]["reasoning_content"] = "Because."
    post(sdks, CHAT, "deepseek-reasoner", messages=HI + first + second, tools=CLOCK)
    assert [
        m["reasoning_content"] for m in providers.last.body["messages"] if "tool_calls" in m
    ] == ["Because.", ""]


def test_gemini_gets_a_placeholder_for_a_signature_that_the_client_dropped(
    sdks: Sdks, providers: Providers
):
    post(sdks, CHAT, GEMINI, messages=HI + tool_round("a", "b"), tools=CLOCK)
    parts = providers.last.body["contents"][1]["parts"]
    assert [part.get("thoughtSignature") for part in parts] == [
        "skip_thought_signature_validator",
        None,
    ]


def test_an_older_gemini_gets_a_tools_image_after_the_results(sdks: Sdks, providers: Providers):
    providers.say(Reply([Call("", "clock", {})]))
    talk = Messages(sdks, "gemini-2.5-flash", tools=TOOLS)
    talk.answer((talk.ask("Time?").calls[0], [PNG]))
    assert providers.last.turns[-1][1][-1] == PNG


def test_cache_marks_become_cache_points_in_system_messages_and_tools(
    sdks: Sdks, providers: Providers
):
    request: Json = {
        "system": [{"type": "text", "text": "Rules", **HOUR}],
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Hi", **MARK}]}],
        "tools": [{"name": "clock", "input_schema": TOOLS["clock"], **HOUR}],
    }
    post(sdks, MESSAGES, BEDROCK, **request)
    body, point = providers.last.body, {"cachePoint": {"type": "default"}}
    assert body["system"] == [{"text": "Rules"}, {"cachePoint": {"type": "default", "ttl": "1h"}}]
    assert body["messages"][0]["content"] == [{"text": "Hi"}, point]
    assert body["toolConfig"]["tools"][1] == body["system"][1]
    for uncached in ("meta.llama3-70b-instruct-v1:0", "gpt-4o", GEMINI):
        post(sdks, MESSAGES, uncached, **request)
        assert b"cache" not in providers.last.raw


def test_a_chat_clients_last_four_cache_marks_reach_anthropic(sdks: Sdks, providers: Providers):
    post(
        sdks,
        CHAT,
        CLAUDE,
        messages=[{"role": "user", "content": [{"type": "text", "text": "x", **MARK}] * 6}],
    )
    blocks = providers.last.body["messages"][0]["content"]
    assert ["cache_control" in block for block in blocks] == [False] * 2 + [True] * 4


@pytest.mark.parametrize(
    ("model", "sent", "expected"),
    [
        ("gpt-5-mini", "max_tokens", "max_completion_tokens"),
        ("llama3.2", "max_completion_tokens", "max_tokens"),
        ("old-deployment", "max_completion_tokens", "max_tokens"),
        ("gpt-4o", "max_tokens", "max_tokens"),
    ],
)
def test_the_token_cap_has_the_name_that_the_model_takes(
    sdks: Sdks, providers: Providers, model: str, sent: str, expected: str
):
    post(sdks, CHAT, model, stream=True, **{sent: 2000})
    assert {key: value for key, value in providers.last.body.items() if key.startswith("max_")} == {
        expected: 2000
    }


def test_the_config_overrides_a_models_rules_and_a_command_supplies_its_key(
    sdks: Sdks, providers: Providers
):
    post(sdks, MESSAGES, "house-model")
    assert providers.last.body["max_completion_tokens"] == 100


def test_a_schema_is_narrowed_for_claude_and_its_bounds_are_described(
    sdks: Sdks, providers: Providers
):
    schema = {"type": "object", "properties": {"n": {"oneOf": [{"type": "integer", "minimum": 1}]}}}
    post(
        sdks,
        CHAT,
        CLAUDE,
        response_format={"type": "json_schema", "json_schema": {"name": "x", "schema": schema}},
    )
    narrowed = {"n": {"anyOf": [{"type": "integer", "description": "(minimum: 1)"}]}}
    assert providers.last.body["output_config"] == {
        "format": {
            "type": "json_schema",
            "schema": {"type": "object", "properties": narrowed, "additionalProperties": False},
        }
    }


@pytest.mark.parametrize(
    ("model", "asked", "expected"),
    [
        (CLAUDE, {"temperature": 1.7, "top_p": 0.5}, {"temperature": 1.0, "top_p": None}),
        (
            CLAUDE,
            {"temperature": 0.2, "reasoning_effort": "high", "max_tokens": 2000},
            {"temperature": None},
        ),
        (CLAUDE, {"reasoning_effort": "high", "max_tokens": 500}, {"thinking": None}),
        (
            CLAUDE,
            {"reasoning_effort": "low", "tools": CLOCK, "tool_choice": "required"},
            {"thinking": None},
        ),
        (
            CLAUDE,
            {"tools": CLOCK, "parallel_tool_calls": False},
            {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
        ),
        (
            "claude-opus-5",
            {"temperature": 0, "reasoning_effort": "low"},
            {"output_config": {"effort": "low"}},
        ),
        (
            "claude-opus-5",
            {"messages": [*HI, {"role": "assistant", "content": "Well"}]},
            {"temperature": None},
        ),
        ("claude-fable-5", {"reasoning_effort": "none"}, {"output_config": {"effort": "low"}}),
        (
            "gpt-5.6",
            {"tools": CLOCK, "reasoning_effort": "high"},
            {"store": False, "messages": None},
        ),
        ("gpt-5.6-chat-only", {"tools": CLOCK}, {"reasoning_effort": "none"}),
    ],
)
def test_settings_are_fitted_to_the_model(
    sdks: Sdks, providers: Providers, model: str, asked: Json, expected: Json
):
    post(sdks, CHAT, model, **asked)
    assert {key: providers.last.body.get(key) for key in expected} == expected


STRICT = [{"type": "function", "function": {"name": "clock", "strict": True}}]
SEARCHING = [{"type": "function", "name": "clock"}, {"type": "web_search"}]


@pytest.mark.parametrize(
    ("path", "model", "asked", "named"),
    [
        (CHAT, CLAUDE, {"temperature": 0.5, "frequency_penalty": 0, "max_tokens": 9}, None),
        (CHAT, CLAUDE, {"temperature": 1.7, "top_p": 0.5, "seed": 1}, "temperature, top_p, seed"),
        (CHAT, CLAUDE, {"presence_penalty": 1, "min_p": 0.1}, "min_p, presence_penalty"),
        (CHAT, GEMINI, {"top_k": 5, "seed": 1, "presence_penalty": 1}, None),
        (CHAT, BEDROCK, {"tools": STRICT, "max_tokens": 99_999}, "max_tokens"),
        (CHAT, CLAUDE, {"reasoning_effort": "high", "max_tokens": 500}, "reasoning"),
        (CHAT, "claude-fable-5", {"reasoning_effort": "none"}, "reasoning"),
        (CHAT, "gpt-5-mini", {"temperature": 0}, "temperature"),
        (CHAT, "gpt-4o", {"temperature": 0}, None),
        (MESSAGES, "gpt-4o", {"top_k": 5, "stream": True}, "top_k"),
        (RESPONSES, CLAUDE, {"tools": SEARCHING}, "web_search"),
    ],
)
def test_a_header_names_the_settings_that_were_dropped_or_changed(
    sdks: Sdks, providers: Providers, path: str, model: str, asked: Json, named: str | None
):
    assert post(sdks, path, model, **asked).headers["x-crabtalk-adjusted"] == named


@pytest.mark.parametrize("model", [GEMINI, BEDROCK])
def test_one_call_at_a_time_is_an_instruction_where_the_api_has_no_setting_for_it(
    sdks: Sdks, providers: Providers, model: str
):
    post(sdks, CHAT, model, tools=CLOCK, parallel_tool_calls=False)
    assert providers.last.system == ["Make at most one tool call in each reply."]


def test_signatures_cross_neither_to_a_fallback_model_nor_from_it(sdks: Sdks, providers: Providers):
    overloaded = as_json(
        {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}, 529
    )
    thought = Reply([Thinking("Hm."), Call("call_a", "clock", {})])
    providers.say(thought, overloaded, Reply([Thinking("So."), Text("Noon.")]))
    talk = Messages(sdks, "claude-opus-4-7", tools=TOOLS, think=True)
    assert talk.answer((talk.ask("Time?").calls[0], ["noon"])).thinking == "So."
    assert (providers.last.model, providers.last.signatures) == ("claude-opus-5", 0)

    del talk.history[:2]
    talk.history[0] = HI[0]
    for model, kept in [("claude-fable-5", []), ("claude-opus-5", [Thinking("So.")])]:
        talk.model = model
        talk.ask("Thanks")
        assert providers.last.blocks(Thinking) == kept


def test_bedrock_is_told_of_past_tools_in_words_when_none_may_be_called(
    sdks: Sdks, providers: Providers
):
    post(sdks, CHAT, BEDROCK, messages=HI + tool_round("a"), tools=CLOCK, tool_choice="none")
    assert "result 0" in str(providers.last.blocks(Text))


def test_a_bedrock_arn_is_escaped_once_in_the_url_and_twice_in_the_signature(
    sdks: Sdks, providers: Providers
):
    post(sdks, CHAT, PROFILE)
    assert providers.last.path.endswith(
        "123456789012%3Aapplication-inference-profile%2Fa1b2/converse"
    )


def test_tokens_are_estimated_for_a_model_that_bedrock_does_not_count(
    sdks: Sdks, providers: Providers
):
    assert post(sdks, f"{MESSAGES}/count_tokens", PROFILE, messages=HI).json == {"input_tokens": 5}
    assert providers.last.path.endswith("/count-tokens")
    providers.refused.clear()


def test_bedrock_takes_a_bearer_key_in_place_of_a_signature(sdks: Sdks, providers: Providers):
    post(sdks, CHAT, "amazon.nova-pro-v1:0")
    assert providers.last.headers["authorization"] == f"Bearer {KEY}"
    assert "x-amz-security-token" not in providers.last.headers


def user(*parts: Json) -> list[Json]:
    return [{"role": "user", "content": list(parts)}]


PICTURE = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}


@pytest.mark.parametrize(
    ("path", "model", "asked", "named"),
    [
        (CHAT, CLAUDE, {"n": 2}, "`n`"),
        (CHAT, "llama3.2", {"n": 2}, "`n`"),
        (CHAT, GEMINI, {"logprobs": True}, "`logprobs`"),
        (CHAT, CLAUDE, {"messages": user({"type": "file", "file": {"file_id": "f"}})}, "`file_id`"),
        (
            CHAT,
            CLAUDE,
            {
                "messages": user(
                    {"type": "input_audio", "input_audio": {"data": "AA", "format": "wav"}}
                )
            },
            "audio/wav",
        ),
        (
            CHAT,
            CLAUDE,
            {"messages": user({"type": "text", "text": 5})},
            "messages[0].content[0].text",
        ),
        (CHAT, CLAUDE, {"tools": CLOCK, "tool_choice": function("other")}, "`other`"),
        (MESSAGES, BEDROCK, {"messages": user(PICTURE)}, "URL"),
        (MESSAGES, "llama3.2", {"messages": user(PICTURE)}, "URL"),
        (
            MESSAGES,
            "gpt-4o",
            {"tools": [{"type": "web_search_20250305", "name": "s"}]},
            "web_search_20250305",
        ),
        (MESSAGES, "gpt-4o", {"stop_sequences": [*map(str, range(69))]}, "stop sequences"),
        (MESSAGES, GEMINI, {"messages": [{"role": "user"}]}, "`content`"),
        (MESSAGES, GEMINI, {"compaction": {"type": "summarize"}}, "`compaction`"),
        (
            MESSAGES,
            GEMINI,
            {"thread": {"type": "continue", "previous_message_id": "m"}},
            "`thread`",
        ),
        (RESPONSES, CLAUDE, {"tools": [{"type": "web_search_preview"}]}, "`web_search`"),
        (RESPONSES, CLAUDE, {"previous_response_id": "resp_0"}, "`previous_response_id`"),
        (RESPONSES, CLAUDE, {"tools": [{"type": "file_search"}]}, "`file_search`"),
        (RESPONSES, CLAUDE, {"input": [{"type": "item_reference", "id": "x"}]}, "`item_reference`"),
    ],
)
def test_what_cannot_be_translated_is_a_400_that_names_it(
    sdks: Sdks, providers: Providers, path: str, model: str, asked: Json, named: str
):
    assert named in post(sdks, path, model, status=400, **asked).json["error"]["message"]
    assert not providers.seen
