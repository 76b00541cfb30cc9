"""Google's SDK as a client, against every provider."""

import base64
import json
from collections.abc import Iterator

import pydantic
import pytest
from google import genai
from google.genai import errors, types

from .clients import Sdks
from .pictures import picture
from .scripted import COUNTED, Providers, as_json
from .scripted.script import Call, Media, Reply, Result, Text, Thinking, Usage
from .settings import MODELS
from .wire import CLAUDE, GEMINI, send

WEATHER = types.FunctionDeclaration(
    name="weather",
    parameters=types.Schema(
        type="OBJECT",
        properties={
            "city": types.Schema(type="STRING", min_length=1),
            "days": types.Schema(type="INTEGER", nullable=True),
        },
        required=["city"],
    ),
)
CLOCK = types.FunctionDeclaration(name="clock", parameters_json_schema={"type": "object"})
TOOLS = [types.Tool(function_declarations=[WEATHER, CLOCK])]
HI = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@pytest.fixture(scope="module")
def sdk(sdks: Sdks) -> Iterator[genai.Client]:
    options = types.HttpOptions(base_url=sdks.url, client_args={"trust_env": False})
    with genai.Client(vertexai=False, api_key="-", http_options=options) as client:
        yield client


@pytest.fixture
def client(sdk: genai.Client, providers: Providers) -> genai.Client:
    return sdk


def ask(chat, message, stream: bool) -> tuple[list[types.Part], types.GenerateContentResponse]:
    chunks = list(chat.send_message_stream(message)) if stream else [chat.send_message(message)]
    return [part for chunk in chunks for part in chunk.parts or []], chunks[-1]


def text(parts: list[types.Part], thought: bool = False) -> str:
    return "".join(part.text or "" for part in parts if bool(part.thought) == thought)


def result(name: str, output: str) -> types.Part:
    return types.Part.from_function_response(name=name, response={"output": output})


@streamed_or_not
@pytest.mark.parametrize("model", [*MODELS, CLAUDE, "gpt-5.2"])
def test_a_tool_conversation_reaches_every_provider(
    client: genai.Client, providers: Providers, model: str, stream: bool
):
    calls = [Call("call_a", "weather", {"city": '東京\n"x"'}), Call("call_b", "clock", {})]
    providers.say(
        Reply([Thinking("Two lookups."), Text("Checking…"), *calls]),
        Reply([Text("Sunny at noon.")], Usage(input=10, output=5)),
    )
    config = types.GenerateContentConfig(
        system_instruction="Be brief.",
        tools=TOOLS,
        max_output_tokens=4000,
        thinking_config=types.ThinkingConfig(include_thoughts=True),
    )
    chat = client.chats.create(model=model, config=config)
    parts, _ = ask(chat, "Weather and time?", stream)
    assert (providers.last.system, providers.last.max_tokens) == (["Be brief."], 4000)
    assert text(parts) == "Checking…"
    made = [part.function_call for part in parts if part.function_call]
    assert [(it.name, it.args) for it in made] == [(it.name, it.arguments) for it in calls]

    if stream and providers.last.path.count("streamGenerateContent"):
        # The SDK keeps each chunk as a turn, and the script, unlike Google, gives each call its own.
        chat = client.chats.create(
            model=model,
            config=config,
            history=[types.UserContent("Weather and time?"), types.ModelContent(parts)],
        )
    parts, last = ask(chat, [result("weather", "sunny"), result("clock", "noon")], stream)
    seen = providers.last
    assert [it.text for it in seen.blocks(Result)] == ["sunny", "noon"]
    assert Text("Checking…") in seen.blocks(Text) or "gemini" in model
    if "claude" in model or model == "gpt-5.2":
        assert seen.signatures == 1
    assert (text(parts), last.candidates[0].finish_reason) == ("Sunny at noon.", "STOP")
    usage = last.usage_metadata
    assert (usage.prompt_token_count, usage.candidates_token_count) == (10, 5)


@streamed_or_not
@pytest.mark.parametrize("shown", [False, True])
def test_thoughts_are_shown_only_on_request_and_reach_the_model_again_either_way(
    client: genai.Client, providers: Providers, shown: bool, stream: bool
):
    providers.say(Reply([Thinking("Hm."), Call("call_a", "clock", {})]))
    thinking = types.ThinkingConfig(thinking_budget=2000, include_thoughts=shown)
    chat = client.chats.create(model=CLAUDE, config={"tools": TOOLS, "thinking_config": thinking})
    parts, _ = ask(chat, "Time?", stream)
    assert text(parts, thought=True) == ("Hm." if shown else "")
    ask(chat, result("clock", "noon"), stream)
    assert providers.last.thinks and providers.last.signatures == 1


@pytest.mark.parametrize(
    ("first", "second"), [(CLAUDE, GEMINI), ("gpt-4o", GEMINI), (GEMINI, CLAUDE)]
)
def test_a_conversation_moves_to_another_model_in_the_middle_of_a_tool_round(
    client: genai.Client, providers: Providers, first: str, second: str
):
    providers.say(Reply([Thinking("Hm."), Call("call_a", "clock", {})]))
    config = {"tools": TOOLS, "thinking_config": {"include_thoughts": True}}
    chat = client.chats.create(model=first, config=config)
    chat.send_message("Time?")
    chat = client.chats.create(model=second, config=config, history=chat.get_history())
    assert chat.send_message(result("clock", "noon")).text == "ok"
    assert providers.last.signatures == 0


def test_schemas_settings_and_images_are_translated(client: genai.Client, providers: Providers):
    class Place(pydantic.BaseModel):
        city: str
        river: str | None

    image = picture(noisy=True)
    providers.say(Reply([Text('{"city": "Oslo", "river": null}')]))
    reply = client.models.generate_content(
        model="gpt-4o",
        contents=["Where?", types.Part.from_bytes(data=image, mime_type="image/png")],
        config={
            "response_mime_type": "application/json",
            "response_schema": Place,
            "temperature": 0.5,
            "stop_sequences": ["END"],
            "tools": TOOLS,
            "tool_config": {
                "function_calling_config": {"mode": "ANY", "allowed_function_names": ["weather"]}
            },
        },
    )
    seen = providers.last
    assert reply.parsed == Place(city="Oslo", river=None)
    assert seen.blocks(Media) == [Media("image/png", base64.b64encode(image).decode())]
    assert (seen.tool_choice, seen.body["temperature"], seen.body["stop"]) == (
        "weather",
        0.5,
        ["END"],
    )
    assert seen.schema["properties"]["city"]["type"] == "string"
    assert seen.tools["weather"]["properties"] == {
        "city": {"type": "string", "minLength": 1},
        "days": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
    }


def test_googles_own_tools_are_forwarded_to_google_and_refused_elsewhere(
    client: genai.Client, providers: Providers
):
    config = {"tools": [{"google_search": {}}]}
    assert client.models.generate_content(model=GEMINI, contents="Hi", config=config).text == "ok"
    assert providers.last.body["tools"] == [{"googleSearch": {}}]
    with pytest.raises(errors.ClientError, match="googleSearch") as raised:
        client.models.generate_content(model=CLAUDE, contents="Hi", config=config)
    assert (raised.value.code, raised.value.status) == (400, "INVALID_ARGUMENT")


@pytest.mark.parametrize("model", [CLAUDE, GEMINI])
def test_a_stream_without_alt_is_one_json_array(sdks: Sdks, providers: Providers, model: str):
    path, body = f"/v1beta/models/{model}:streamGenerateContent", json.dumps(HI).encode()
    providers.say(Reply([Text("Hello")]), Reply([Text("Once upon a time")], cut=True))
    response = send(sdks, path, body)
    chunks = [types.GenerateContentResponse.model_validate(it) for it in response.json]
    assert response.headers["content-type"] == "application/json"
    assert [chunk.parts[0].text for chunk in chunks] == ["He", "llo", ""]
    assert chunks[-1].usage_metadata.total_token_count == 15
    assert send(sdks, path, body).json[-1]["error"]["code"] == 502


def test_the_short_forms_of_googles_examples_are_read(sdks: Sdks, providers: Providers):
    body = {
        "system_instruction": {"parts": {"text": "Be brief."}},
        "contents": {"parts": {"text": "Hi"}},
        "generation_config": {"max_output_tokens": 7},
    }
    for version in ("v1", "v1alpha", "v1beta"):
        path = f"/{version}/models/qwen3%3A8b:generateContent"
        assert send(sdks, path, json.dumps(body).encode()).json["candidates"][0]["content"] == {
            "role": "model",
            "parts": [{"text": "ok"}],
        }
        assert (providers.last.system, providers.last.max_tokens) == (["Be brief."], 7)


@pytest.mark.parametrize("model", [CLAUDE, GEMINI])
def test_errors_are_raised_by_the_sdk(client: genai.Client, providers: Providers, model: str):
    providers.say(Reply([Text("Once upon a time")], cut=True))
    with pytest.raises(errors.ServerError, match="ended before the reply"):
        list(client.models.generate_content_stream(model=model, contents="A story"))
    providers.say(as_json({"error": {"code": 400, "message": "not so"}}, 400))
    with pytest.raises(errors.ClientError, match="not so"):
        client.models.generate_content(model=model, contents="Hi")


def test_tokens_are_counted_by_google_or_else_estimated(client: genai.Client):
    prompt = "four score and seven " * 100
    assert client.models.count_tokens(model=GEMINI, contents=prompt).total_tokens == COUNTED
    assert 400 < client.models.count_tokens(model="gpt-4o", contents=prompt).total_tokens < 700


def test_embeddings_reach_either_kind_of_provider(client: genai.Client, providers: Providers):
    config = {"task_type": "RETRIEVAL_QUERY", "output_dimensionality": 2}
    for model in ("text-embedding-3-small", "gemini-embedding-001"):
        reply = client.models.embed_content(model=model, contents=["a", "bcd"], config=config)
        assert [it.values for it in reply.embeddings] == [[1.5, 0.5], [3.5, 1.5]]
    openais, googles = (seen.body for seen in providers.seen)
    assert (openais["dimensions"], googles["requests"][1]["taskType"]) == (2, "RETRIEVAL_QUERY")


def test_models_are_listed_and_described(client: genai.Client):
    assert {"models/fast", f"models/{CLAUDE}"} <= {model.name for model in client.models.list()}
    model = client.models.get(model="openai/gpt-oss-120b")
    assert "generateContent" in model.supported_actions
    assert client.models.get(model="fast").input_token_limit == 200_000
    with pytest.raises(errors.ClientError) as raised:
        client.models.get(model="nothing")
    assert raised.value.status == "NOT_FOUND"
