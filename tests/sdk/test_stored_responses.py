"""`store` and `previous_response_id` on providers that keep nothing and all, through OpenAI's SDK."""

import openai
import pytest

from .household import until
from .scripted import KEY, as_json, storing
from .scripted.script import Call, Reply, Result, Text, Thinking

CLAUDE, GPT = "claude-haiku-4-5", "gpt-5.2"
TOOL = {"type": "function", "name": "tide", "parameters": {"type": "object"}, "strict": False}
KEYS = '{ name = "a", key = "a" }, { name = "b", key = "b" }'


@pytest.fixture
def account(monkeypatch):
    account = storing.Account()
    monkeypatch.setattr(storing.responses, "read", account.read)
    monkeypatch.setattr(storing.responses, "whole", account.whole)


@pytest.fixture
def serve(household, providers, monkeypatch):
    monkeypatch.setattr(providers, "improvise", lambda _: Reply([Text("ok")]))
    clients = []

    def serve(settings="", more="", keys=KEYS):
        household.stop()
        household.configure(f"""
keys = [{keys}]
extensions.cache = {{}}
extensions.responses = {{ {settings} }}
{more}
[providers.openai]
base_url = "{providers.url}/responses/v1"
api_key = "{KEY}"
api = "responses"
models = ["{GPT}"]
max_retries = 0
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


def test_a_provider_that_keeps_its_response_gets_only_the_id(serve, providers, account):
    responses = serve().responses
    providers.say(Reply([Thinking("Hm."), Call("call_1", "tide", {})]))
    with responses.stream(model=GPT, input="Tide?", tools=[TOOL]) as stream:
        first = stream.get_final_response()
    result = {"type": "function_call_output", "call_id": "call_1", "output": "3 m"}
    second = responses.create(
        model=GPT, input=[result], tools=[TOOL], previous_response_id=first.id
    )
    assert providers.last.body["input"] == [result] and providers.last.signatures == 1

    responses.create(model=CLAUDE, input="Sure?", tools=[TOOL], previous_response_id=second.id)
    assert texts(providers) == ["Tide?", "ok", "Sure?"]
    # The gateway's own copy is gone after a restart, and the provider's is still this key's.
    serve().responses.create(model=GPT, input="Again", previous_response_id=second.id)
    assert texts(providers) == ["Tide?", "ok", "Again"]


def test_a_conversation_at_a_provider_survives_its_outage_and_its_replacement(
    serve, providers, account
):
    responses = serve(more=f'fallbacks."{GPT}" = ["{CLAUDE}"]').responses
    id = responses.create(model=GPT, input="One").id
    providers.say(as_json({"error": {"message": "down"}}, 503))
    responses.create(model=GPT, input="Two", previous_response_id=id)
    assert (providers.last.model, texts(providers)) == (CLAUDE, ["One", "ok", "Two"])

    id = serve().responses.create(model=GPT, input="Three", store=True).id
    other = f"""pins."{GPT}" = "other"
[providers.other]
base_url = "{providers.url}/other/v1"
api_key = "{KEY}"
api = "responses"
models = ["{GPT}"]"""
    serve(more=other).responses.create(model=GPT, input="Four", previous_response_id=id)
    assert (providers.last.vendor, texts(providers)) == ("other", ["Three", "ok", "Four"])


@pytest.mark.parametrize("settings", ["", "max_megabytes = 0"])
def test_no_id_of_a_providers_lets_one_key_read_anothers_conversation(
    serve, providers, account, settings
):
    providers.say(Reply([Thinking("Hm."), Text("Secret")]))
    first = serve(settings).responses.create(model=GPT, input="Hi", conversation="conv_1")
    second = serve(settings).responses.create(model=GPT, input="Ho")
    client = serve(settings)
    own, other = client.responses, client.with_options(api_key="b").responses
    reasoning, message = (item.to_dict() for item in first.output)
    question = {"role": "user", "content": "And?"}
    for request in [
        {"input": "And?", "previous_response_id": first.id},
        {"input": "And?", "previous_response_id": second.id},
        {"input": "And?", "conversation": {"id": "conv_1"}},
        {"input": [{"type": "item_reference", "id": message["id"]}, question]},
        {"input": [{"id": message["id"]}, question], "store": False},
    ]:
        providers.seen.clear()
        with pytest.raises(openai.BadRequestError, match="key"):
            other.create(model=GPT, **request)
        assert not providers.seen
        own.create(model=GPT, **request)

    for responses, signatures in ((own, 1), (other, 0)):
        responses.create(model=GPT, input=[reasoning, message, question])
        assert (providers.last.signatures, texts(providers)) == (signatures, ["Secret", "And?"])


def test_a_deleted_response_stays_deleted_though_its_provider_has_it(serve, account):
    responses = serve().responses
    id = responses.create(model=GPT, input="Hi").id
    responses.delete(id)
    with pytest.raises(openai.BadRequestError, match="deleted"):
        serve().responses.create(model=GPT, input="And?", previous_response_id=id)


def test_an_id_from_elsewhere_passes_only_where_keys_need_not_be_kept_apart(
    serve, providers, account
):
    with openai.OpenAI(base_url=f"{providers.url}/responses/v1", api_key=KEY) as direct:
        id = direct.responses.create(model=GPT, input="Hi").id
    request = {"model": GPT, "input": "And?", "previous_response_id": id}
    with pytest.raises(openai.BadRequestError, match="share_provider_ids"):
        serve().responses.create(**request)
    assert serve("share_provider_ids = true").responses.create(**request)
    assert serve(keys='{ name = "a", key = "a" }').responses.create(**request)


def test_half_a_surrogate_pair_is_kept_and_sent_again(serve, providers):
    client = serve()
    first = client.post(
        "/responses",
        content=b'{"model": "%s", "input": "Cut \\ud83e"}' % GPT.encode(),
        cast_to=object,
    )
    client.responses.create(model=GPT, input="Go on", previous_response_id=first["id"])
    assert [text[:3] for text in texts(providers)] == ["Cut", "ok", "Go "]
