"""`store` and `previous_response_id` on providers that keep nothing, through OpenAI's SDK."""

import openai
import pytest

from .household import until
from .scripted import KEY, as_json
from .scripted.script import Call, Reply, Result, Text, Thinking

CLAUDE, GPT = "claude-haiku-4-5", "gpt-5.2"
TOOL = {"type": "function", "name": "tide", "parameters": {"type": "object"}, "strict": False}


@pytest.fixture
def serve(household, providers, monkeypatch):
    monkeypatch.setattr(providers, "improvise", lambda _: Reply([Text("ok")]))
    clients = []

    def serve(settings=""):
        household.stop()
        household.configure(f"""
keys = [{{ name = "a", key = "a" }}, {{ name = "b", key = "b" }}]
extensions.cache = {{}}
extensions.responses = {{ {settings} }}
[providers.openai]
base_url = "{providers.url}/responses/v1"
api_key = "{KEY}"
api = "responses"
models = ["{GPT}"]
""")
        household.start("serve", "--bind", "127.0.0.1:0")
        strict = {"max_retries": 0, "_strict_response_validation": True}
        clients.append(openai.OpenAI(base_url=f"{household.url}/v1", api_key="a", **strict))
        return clients[-1]

    yield serve
    for client in clients:
        client.close()


def texts(providers):
    return [block.text for block in providers.last.blocks(Text)]


def is_gone(responses, id):
    try:
        return not responses.retrieve(id)
    except openai.NotFoundError:
        return True


def test_a_conversation_goes_on_through_tools_streams_and_providers(serve, providers):
    responses = serve().responses
    providers.say(Reply([Thinking("Hm."), Call("call_1", "tide", {})]), Reply([Text("High.")]))
    settings = {"model": CLAUDE, "tools": [TOOL], "reasoning": {"effort": "low"}}
    first = responses.create(input="Tide?", instructions="Be brief.", **settings)
    result = {"type": "function_call_output", "call_id": "call_1", "output": "3 m"}
    with responses.stream(input=[result], previous_response_id=first.id, **settings) as stream:
        second = stream.get_final_response()
    assert (second.previous_response_id, second.output_text) == (first.id, "High.")
    assert providers.last.blocks(Result)[0].text == "3 m" and providers.last.signatures == 1
    assert providers.last.system == []

    providers.say(Reply([Thinking("So."), Text("Yes.")]))
    third = responses.create(model=GPT, input="Sure?", previous_response_id=second.id)
    assert third.previous_response_id == second.id
    for model in (GPT, CLAUDE):
        responses.create(model=model, input="Thanks", previous_response_id=third.id, store=False)
        assert texts(providers) == ["Tide?", "High.", "Sure?", "Yes.", "Thanks"]

    assert responses.retrieve(first.id) == first
    items = list(responses.input_items.list(second.id, order="asc", limit=3))
    assert [it.type for it in items] == [
        "message",
        "reasoning",
        "function_call",
        "function_call_output",
    ]
    assert items[0].content[0].text == "Tide?"


def test_a_response_is_one_keys_alone_until_it_is_deleted(serve, providers):
    client = serve()
    own, other = client.responses, client.with_options(api_key="b").responses

    def assert_unreachable(responses, model, id):
        for attempt in (responses.retrieve, responses.delete, responses.input_items.list):
            with pytest.raises(openai.NotFoundError):
                attempt(id)
        with pytest.raises(openai.BadRequestError, match="previous_response_id"):
            responses.create(model=model, input="And?", previous_response_id=id)

    for model, store in ((CLAUDE, True), (GPT, openai.omit)):
        id = own.create(model=model, input="Secret", store=store).id
        assert_unreachable(other, model, id)
        own.delete(id)
        assert_unreachable(own, model, id)
    assert len(providers.seen) == 2


def test_only_what_asks_for_it_reaches_the_disk_and_outlasts_a_restart(serve, household):
    responses = serve().responses
    ask = {"asked": True, "silent": openai.omit, "refused": False}
    made = {
        word: responses.create(model=CLAUDE, input=f"{word}-crab", store=store)
        for word, store in ask.items()
    }
    assert [it.store for it in made.values()] == [True, True, False]
    assert [is_gone(responses, it.id) for it in made.values()] == [False, False, True]
    household.run("ctl", "cache", "clear")

    responses = serve('by_default = "store"').responses
    assert [is_gone(responses, it.id) for it in made.values()] == [False, True, True]
    assert [f"{word}-crab".encode() in household.on_disk() for word in ask] == [True, False, False]
    id = responses.create(model=CLAUDE, input="Hi").id
    responses = serve('by_default = "off"').responses
    assert not is_gone(responses, id) and not responses.create(model=CLAUDE, input="Ho").store


def test_responses_expire_and_the_oldest_make_room(serve):
    responses = serve("max_megabytes = 1").responses
    ids = [responses.create(model=CLAUDE, input=f"{n} " * 110_000, store=True).id for n in range(5)]
    assert [is_gone(responses, id) for id in ids] == [True, False, False, False, False]
    assert not responses.create(model=CLAUDE, input="x " * 140_000, store=True).store

    responses = serve("ttl = 1").responses
    response = responses.create(model=CLAUDE, input="Hi", store=True)
    assert response.store and until(lambda: is_gone(responses, response.id))


def test_a_provider_that_keeps_its_response_gets_only_the_id(serve, providers, monkeypatch):
    responses, bodies = serve().responses, []
    first = responses.create(model=GPT, input="Hi").to_dict()

    def answer(seen):
        bodies.append(seen.body)
        return as_json(first | {"id": f"resp_kept{len(bodies)}", "store": True})

    monkeypatch.setattr(providers, "answer", answer)
    id = responses.create(model=GPT, input="One").id
    for previous in (id, "resp_from_before"):
        responses.create(model=GPT, input="Two", previous_response_id=previous)
        assert (bodies[-1]["previous_response_id"], bodies[-1]["input"]) == (previous, "Two")
