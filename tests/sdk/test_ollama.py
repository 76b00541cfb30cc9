"""Ollama's Python client against hosted models."""

import base64
import json
from collections.abc import Iterator

import ollama
import pytest

from .clients import WEATHER, Sdks
from .pictures import PNG
from .scripted import Providers, as_json
from .scripted.script import Call, Json, Media, Reply, Result, Text, Thinking, Usage
from .settings import MODELS
from .wire import CLAUDE, HI, send

TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": WEATHER}},
    {"type": "function", "function": {"name": "clock"}},
]
INSTRUCT, EMBEDDER = "gpt-3.5-turbo-instruct", "text-embedding-3-small"
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@pytest.fixture
def client(sdks: Sdks, providers: Providers) -> Iterator[ollama.Client]:
    with ollama.Client(sdks.url, trust_env=False) as client:
        yield client


def chat(client: ollama.Client, stream: bool, **request: Json) -> ollama.ChatResponse:
    """A stream is joined as Ollama's guide to streaming joins it."""
    if not stream:
        return client.chat(**request)
    *pieces, last = client.chat(**request, stream=True)
    assert last.done and not any(piece.done for piece in pieces)
    messages = [piece.message for piece in pieces]
    last.message.content = "".join(message.content for message in messages)
    last.message.thinking = "".join(message.thinking or "" for message in messages) or None
    last.message.tool_calls = [call for it in messages for call in it.tool_calls or []]
    return last


@streamed_or_not
@pytest.mark.parametrize("model", MODELS)
def test_a_tool_conversation_reaches_every_provider(
    client: ollama.Client, providers: Providers, model: str, stream: bool
):
    calls = [Call("call_a", "weather", {"city": '東京\n"x"'}), Call("call_b", "clock", {})]
    providers.say(
        Reply([Thinking("Two lookups."), Text("Checking…"), *calls]),
        Reply([Text("Sunny at noon.")], Usage(input=10, output=5)),
    )
    messages = [{"role": "system", "content": "Be brief."}, *HI]
    request = {"model": model, "messages": messages, "tools": TOOLS, "think": True}
    first = chat(client, stream, **request).message
    assert first.content == "Checking…" and list(providers.last.tools) == ["weather", "clock"]
    assert [(it.function.name, it.function.arguments) for it in first.tool_calls] == [
        (call.name, call.arguments) for call in calls
    ]

    # Out of order, and with no ids, as this client has none.
    messages += [
        first,
        {"role": "tool", "tool_name": "clock", "content": "noon"},
        {"role": "tool", "tool_name": "weather", "content": "sunny"},
    ]
    second = chat(client, stream, **request)
    assert [result.text for result in providers.last.blocks(Result)] == ["sunny", "noon"]
    assert (second.model, second.message.content) == (model, "Sunny at noon.")
    assert (second.done_reason, second.prompt_eval_count, second.eval_count) == ("stop", 10, 5)
    assert second.total_duration >= second.eval_duration > 0


@streamed_or_not
def test_thinking_and_a_cut_reply_are_reported(
    client: ollama.Client, providers: Providers, stream: bool
):
    providers.say(Reply([Thinking("Hm."), Text("Once")], stop="length"))
    reply = chat(client, stream, model=CLAUDE, messages=HI, think="high")
    assert (reply.message.thinking, reply.done_reason) == ("Hm.", "length")
    assert providers.last.thinks
    chat(client, stream, model=CLAUDE, messages=HI, think=False)
    assert not providers.last.thinks


def test_options_a_format_and_images_reach_the_provider(
    client: ollama.Client, providers: Providers
):
    options = {"num_predict": 64.0, "temperature": 0.5, "seed": 7, "stop": ["END"], "num_ctx": 9}
    message = {"role": "user", "content": "See", "images": [base64.b64decode(PNG.data)]}
    client.chat("gpt-4o", [message], options=options, format=WEATHER, keep_alive="1h30m")
    seen = providers.last
    assert (seen.max_tokens, seen.blocks(Media)) == (64, [PNG])
    assert [seen.body[key] for key in ("temperature", "seed", "stop")] == [0.5, 7, ["END"]]
    assert seen.schema["required"] == ["city"]

    client.chat("gpt-4o:latest", HI, options={"num_predict": -1, "seed": -1}, format="json")
    seen = providers.last
    assert (seen.model, seen.max_tokens, "seed" in seen.body) == ("gpt-4o", None, False)
    assert seen.body["response_format"] == {"type": "json_object"}


def test_the_schemas_that_ollamas_clients_write_are_made_standard(
    client: ollama.Client, sdks: Sdks, providers: Providers
):
    def find(place: int | str):
        return place

    client.chat("gpt-4o", HI, tools=[find])
    assert sorted(providers.last.tools["find"]["properties"]["place"]["type"]) == [
        "integer",
        "string",
    ]
    written = {"type": "object", "required": None, "properties": {"a": {"type": "", "enum": None}}}
    tools = [{"function": {"name": "go", "parameters": written}}]
    request = {"model": CLAUDE, "messages": HI, "tools": tools, "stream": False}
    assert send(sdks, "/api/chat", json.dumps(request).encode()).status == 200
    assert providers.last.tools["go"] == {"type": "object", "properties": {"a": {}}}


def test_generate_goes_on_from_its_context(client: ollama.Client, providers: Providers):
    providers.say(Reply([Text("Hello, Åsa 🦀")]), Reply([Text("Åsa")]))
    first = client.generate(CLAUDE, "I am Åsa", system="Be brief.")
    assert (first.response, providers.last.system) == ("Hello, Åsa 🦀", ["Be brief."])
    *pieces, last = client.generate(CLAUDE, "Who am I?", context=first.context, stream=True)
    assert "".join(piece.response for piece in pieces) == "Åsa"
    client.generate(CLAUDE, "Again", context=last.context)
    said = ["I am Åsa", "Hello, Åsa 🦀", "Who am I?", "Åsa", "Again"]
    assert providers.last.blocks(Text) == [Text(text) for text in said]
    with pytest.raises(ollama.ResponseError, match="context"):
        client.generate(CLAUDE, "Hi", context=[1, 2, 3])


def test_a_raw_prompt_or_a_suffix_goes_to_the_providers_completions(
    client: ollama.Client, providers: Providers
):
    providers.say(Reply([Text(" a + b")]), Reply([Text("<think>x")]))
    assert client.generate(INSTRUCT, "return", suffix="\n").response == " a + b"
    assert (providers.last.body["prompt"], providers.last.body["suffix"]) == ("return", "\n")
    pieces = list(client.generate(INSTRUCT, "Once", raw=True, stream=True))
    assert ("".join(it.response for it in pieces), pieces[-1].eval_count) == ("<think>x", 5)
    with pytest.raises(ollama.ResponseError, match="takes only chats"):
        client.generate(CLAUDE, "Once", raw=True)


def test_an_empty_request_loads_or_unloads_without_calling_a_hosted_model(
    client: ollama.Client, providers: Providers
):
    assert client.generate(CLAUDE).done_reason == "load"
    assert client.chat(CLAUDE, [], keep_alive=0).done_reason == "unload"
    assert client.embed(EMBEDDER, []).embeddings == []
    assert client.pull(CLAUDE).status == "success"
    assert not providers.seen


@pytest.mark.parametrize("model", [EMBEDDER, "gemini-embedding-001"])
def test_embeddings_come_in_order(client: ollama.Client, model: str):
    assert client.embed(model, ["a", "bcd"]).embeddings == [[1.5, 0.5], [3.5, 1.5]]
    assert client.embeddings(model, "ab").embedding == [2.5, 0.5]


def test_hosted_models_are_listed_and_shown(client: ollama.Client):
    listed = {model.model for model in client.list().models}
    assert {f"{CLAUDE}:latest", "fast:latest", "qwen3:8b"} <= listed
    shown = client.show("fast")
    assert shown.capabilities == ["completion", "tools", "vision", "thinking"]
    assert shown.modelinfo["anthropic.context_length"] == 200_000
    assert client.show(EMBEDDER).capabilities == ["embedding"]
    assert client.ps().models == []


def test_errors_are_ollamas(client: ollama.Client, providers: Providers):
    with pytest.raises(ollama.ResponseError, match="not found") as raised:
        client.show("nothing")
    assert raised.value.status_code == 404
    providers.say(as_json({"error": {"message": "too many texts"}}, 400))
    with pytest.raises(ollama.ResponseError) as raised:
        client.embed(EMBEDDER, "a")
    assert (raised.value.status_code, raised.value.error) == (400, "too many texts")
    providers.say(Reply([Text("Once upon a time")], cut=True))
    with pytest.raises(ollama.ResponseError, match="ended before the reply"):
        list(client.chat(CLAUDE, HI, stream=True))


@pytest.mark.parametrize(
    "member",
    [{"think": 3}, {"format": "xml"}, {"keep_alive": "soon"}, {"logprobs": True}, {"options": 1}],
    ids=lambda member: next(iter(member)),
)
def test_a_setting_that_cannot_be_met_is_named(sdks: Sdks, providers: Providers, member: Json):
    response = send(
        sdks, "/api/chat", json.dumps({"model": CLAUDE, "messages": HI} | member).encode()
    )
    assert response.status == 400 and next(iter(member)) in response.json["error"]
    assert not providers.seen
