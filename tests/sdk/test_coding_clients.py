"""What Claude Code and Codex send, to models other than their makers'."""

import json

import pytest

from .clients import TOOLS, Sdks
from .scripted import Providers
from .scripted.script import Call, Json, Reply, Result, Text, Thinking
from .wire import BEDROCK, CLAUDE, GEMINI, HI, MESSAGES, RESPONSES, post, send

streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@pytest.mark.parametrize(
    "model", ["fast", "gpt-4o", "llama3.2", "gemini-2.5-flash", BEDROCK, "gpt-5.2"]
)
def test_what_claude_code_sends_to_an_unknown_model_is_accepted(
    sdks: Sdks, providers: Providers, model: str
):
    extras = {} if model == "fast" else {"context_management": {"edits": []}}
    tools = [
        {"name": "clock", "input_schema": TOOLS["clock"]}
        | ({} if model == "fast" else {"defer_loading": True})
    ]
    post(
        sdks,
        MESSAGES,
        model,
        thinking={"type": "adaptive"},
        output_config={"effort": "high"},
        tools=tools,
        **extras,
    )
    assert providers.last.thinks == (model not in ("gpt-4o", "llama3.2"))


@pytest.mark.parametrize("model", [CLAUDE, BEDROCK, GEMINI, "gpt-4o"])
def test_claude_codes_attribution_line_goes_to_anthropic_only(
    sdks: Sdks, providers: Providers, model: str
):
    lines = ["x-anthropic-billing-header: cc_version=1;", "Be brief."]
    post(sdks, MESSAGES, model, system=[{"type": "text", "text": line} for line in lines])
    assert providers.last.system == (lines if model == CLAUDE else lines[1:])


def tool(name: str) -> Json:
    return {"name": name, "input_schema": TOOLS["clock"]}


def change(kind: str, name: str) -> Json:
    return {"type": f"tool_{kind}", "tool": {"type": "tool_reference", "name": name}}


@pytest.mark.parametrize("model", [CLAUDE, BEDROCK, GEMINI, "gpt-4o"])
def test_tools_that_system_turns_add_or_withdraw_are_offered_accordingly(
    sdks: Sdks, providers: Providers, model: str
):
    defined = {
        "type": "tool_addition",
        "tool": {"type": "tool_definition", "definition": tool("d")},
    }
    changes = [change("removal", "a"), change("removal", "b"), change("addition", "b"), defined]
    tools = [tool("a"), tool("b"), tool("c") | {"defer_loading": True}]
    turn = {"role": "system", "content": [*changes, change("addition", "c")]}
    post(sdks, MESSAGES, model, tools=tools, messages=[*HI, turn])
    assert list(providers.last.tools) == ["b", "c", "d"]


def test_claude_keeps_its_signed_thinking_when_a_tool_is_added_in_the_middle_of_its_turn(
    sdks: Sdks, providers: Providers
):
    providers.say(Reply([Thinking("Hm."), Call("a", "clock", {})]))
    asked: Json = {"tools": [tool("clock")], "thinking": {"type": "adaptive"}}
    history = [
        *HI,
        {"role": "assistant", "content": post(sdks, MESSAGES, CLAUDE, **asked).json["content"]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a"}]},
        {"role": "system", "content": [change("addition", "clock")]},
    ]
    post(sdks, MESSAGES, CLAUDE, messages=history, **asked)
    assert (providers.last.thinks, providers.last.signatures) == (True, 1)


@pytest.mark.parametrize("kind", ["adaptive", "enabled"])
def test_claude_takes_over_another_models_turn_without_thinking_or_the_edit_that_clears_it(
    sdks: Sdks, providers: Providers, kind: str
):
    providers.say(Reply([Thinking("Hm."), Call("a", "clock", {})]))
    begun = post(sdks, MESSAGES, GEMINI, tools=[tool("clock")]).json["content"]
    result = {"type": "tool_result", "tool_use_id": begun[-1]["id"]}
    edits = [{"type": "clear_thinking_20251015"}, {"type": "clear_tool_uses_20250919"}]
    body = {
        "model": "fast",
        "max_tokens": 4000,
        "thinking": {"type": kind} | ({"budget_tokens": 2048} if kind == "enabled" else {}),
        "context_management": {"edits": edits},
        "messages": [
            *HI,
            {"role": "assistant", "content": begun},
            {"role": "user", "content": [result]},
        ],
    }
    response = send(sdks, MESSAGES, json.dumps(body).encode(), {"anthropic-beta": "context"})
    assert response.status == 200, response.body
    assert providers.last.body["context_management"] == {"edits": edits[1:]}


def test_a_system_turn_that_has_been_cleared_or_holds_only_settings_says_nothing(
    sdks: Sdks, providers: Providers
):
    old, new = ({"role": "system", "content": t, "clear_at": "next_user_message"} for t in "ab")
    settings = {"role": "system", "output_config": {"effort": "low"}}
    post(sdks, MESSAGES, GEMINI, messages=[*HI, old, settings, *HI, new])
    assert providers.last.system == ["b"]


@streamed_or_not
def test_codexs_custom_and_namespaced_tools_make_the_round_trip(
    sdks: Sdks, providers: Providers, stream: bool
):
    patch = '*** Begin Patch\n+"x"\n*** End Patch'
    grammar = {"type": "grammar", "syntax": "lark", "definition": 'start: "*** Begin Patch"'}
    clock = {"type": "function", "name": "clock", "parameters": TOOLS["clock"]}
    tools = [
        {"type": "custom", "name": "apply_patch", "format": grammar},
        {"type": "namespace", "name": "mcp__time", "description": "", "tools": [clock]},
        {"type": "web_search"},
    ]
    calls = [Call("a", "apply_patch", {"input": patch}), Call("b", "mcp__time__clock", {})]
    providers.say(Reply([*calls]))

    response = post(sdks, RESPONSES, "gpt-4o", tools=tools, stream=stream)
    assert list(providers.last.tools) == ["apply_patch", "mcp__time__clock"]
    assert "Begin Patch" in json.dumps(providers.last.tools)
    done = [
        event["item"] for event in response.events if event["type"] == "response.output_item.done"
    ]
    custom, namespaced = done if stream else response.json["output"]
    assert (custom["type"], custom["name"], custom["input"]) == (
        "custom_tool_call",
        "apply_patch",
        patch,
    )
    assert (namespaced["namespace"], namespaced["name"]) == ("mcp__time", "clock")

    outputs = [
        {"type": f"{item['type']}_output", "call_id": item["call_id"], "output": "done"}
        for item in (custom, namespaced)
    ]
    post(sdks, RESPONSES, "gpt-4o", tools=tools, input=[*HI, custom, namespaced, *outputs])
    assert providers.last.blocks(Call, Result) == [*calls, Result("a", "done"), Result("b", "done")]


@streamed_or_not
def test_codex_finds_its_deferred_tools_through_a_search_of_its_own(
    sdks: Sdks, providers: Providers, stream: bool
):
    search = {"type": "tool_search", "execution": "client", "parameters": TOOLS["weather"]}
    call = Call("a", "tool_search", {"city": "Oslo"})
    providers.say(Reply([call]))
    response = post(sdks, RESPONSES, CLAUDE, tools=[search], stream=stream)
    (item,) = (response.events[-1]["response"] if stream else response.json)["output"]
    assert (item["type"], item["execution"], item["arguments"]) == (
        "tool_search_call",
        "client",
        call.arguments,
    )

    clock = {"type": "function", "name": "clock", "defer_loading": True}
    found = {"type": "namespace", "name": "mcp__time", "tools": [clock]}
    output = {"type": "tool_search_output", "execution": "client", "call_id": "a", "tools": [found]}
    post(sdks, RESPONSES, CLAUDE, tools=[search], input=[*HI, item, output, item, output])
    assert list(providers.last.tools) == ["tool_search", "mcp__time__clock"]
    assert providers.last.blocks(Call, Result)[:2] == [
        call,
        Result("a", "These tools can now be called: mcp__time__clock."),
    ]


def test_a_message_between_codexs_agents_is_a_prompt_unless_openai_has_encrypted_it(
    sdks: Sdks, providers: Providers
):
    def task(payload: str) -> list[Json]:
        parts = [
            {"type": "input_text", "text": "Task:"},
            {"type": "encrypted_content", "encrypted_content": payload},
        ]
        return [{"type": "agent_message", "author": "/a", "recipient": "/b", "content": parts}]

    post(sdks, RESPONSES, CLAUDE, input=task("Count."))
    assert providers.last.turns == [("user", [Text("Task:"), Text("Count.")])]
    refusal = post(sdks, RESPONSES, CLAUDE, status=400, input=task("gAAAAABo"))
    assert "`encrypted_content`" in refusal.json["error"]["message"]


def test_the_headers_that_say_how_codex_wrote_its_request_are_forwarded_with_it(
    sdks: Sdks, providers: Providers
):
    headers = {"x-openai-internal-codex-responses-lite": "true", "x-codex-window-id": "w"}
    assert send(sdks, RESPONSES, b'{"model":"gpt-5.2","input":"Hi"}', headers).status == 200
    assert {name: providers.last.headers[name] for name in headers} == headers
