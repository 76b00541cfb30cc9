"""`agent/NAME` on the daemon's gateway, as chat apps call it."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import anthropic
import ollama
import openai
import pytest
from google import genai

from .household import TITLE, until
from .scripted import as_json
from .scripted.script import Call, Reply, Result, Text, Thinking

AGENT = "agent/crab"
CONFIG = """
listen = "127.0.0.1:0"
admin_token = "admin"
aliases.helper = "agent/crab"
fallbacks = { "agent/crab" = ["claude-sonnet-5-5"] }
extensions.cache = {}
people.ada = { owner = true, accounts = ["key:mine"] }
people.ben = { accounts = ["key:app"] }
keys = [
    { name = "app", key = "app", models = ["agent/crab", "agent/nobody", "agent/loop"] },
    { name = "mine", key = "mine", models = ["agent/crab"] },
    { name = "poor", key = "poor", models = ["agent/crab"], budget = 0.000001 },
    { name = "all", key = "all", models = ["*", "agent/*"] },
]
agents.loop = { description = "Runs on an agent", model = "agent/crab" }
"""


@pytest.fixture
def app(household):
    household.configure(CONFIG)
    household.start()
    return App(household)


class App:
    def __init__(self, household):
        self.household, self.replies = household, household.replies

    def sdk(self, key="app", **settings):
        settings = {"max_retries": 0, "_strict_response_validation": True, **settings}
        return openai.OpenAI(base_url=f"{self.household.url}/v1", api_key=key, **settings)

    def chat(self, *said, key="app", system=None, model=AGENT, **settings):
        """`said` alternates between the user and the assistant."""
        with self.sdk(key, **settings) as sdk:
            reply = sdk.chat.completions.create(model=model, messages=messages(said, system))
        return reply.choices[0].message.content

    def conversations(self):
        return json.loads(self.household.run("session", "list", "--json"))

    def results(self):
        return [result.text for result in self.household.asked[-1].blocks(Result)]


def messages(said, system=None):
    turns = [{"role": ("user", "assistant")[at % 2], "content": it} for at, it in enumerate(said)]
    return [{"role": "system", "content": system}] * bool(system) + turns


def says(text):
    return Reply([Text(text)])


def calls(name, **arguments):
    return Reply([Call("call_1", name, arguments)])


class Stall:
    """A reply that comes only once it is released."""

    def __init__(self, reply):
        self.reply, self.asked, self.release = reply, threading.Event(), threading.Event()

    def __call__(self):
        self.asked.set()
        self.release.wait(60)
        return self.reply


def test_every_format_runs_a_turn_whose_calls_are_billed_to_the_key(app, household):
    def turn():
        look = Call("call_1", "bash", {"command": "echo tide"})
        app.replies.extend([Reply([Thinking("Hm."), Text("Looking."), look]), says("High.")])

    hello, whole = messages(["Tide?"]), "Looking.\n\nHigh."
    with app.sdk() as gpt, anthropic.Anthropic(base_url=household.url, api_key="app") as claude:
        turn()
        reply = gpt.chat.completions.create(model=AGENT, messages=hello)
        assert (reply.choices[0].message.content, reply.usage.total_tokens) == (whole, 30)
        assert reply.choices[0].message.reasoning_content == "Hm.\n[bash echo tide]\n"
        assert app.results()[0].strip() == "tide"
        turn()
        chunks = gpt.chat.completions.create(model="helper", messages=hello, stream=True)
        assert "".join(it.choices[0].delta.content or "" for it in chunks) == whole
        turn()
        assert gpt.responses.create(model=AGENT, input="Tide?").output_text == whole
        turn()
        with claude.messages.stream(model=AGENT, max_tokens=5, messages=hello) as stream:
            assert [block.text for block in stream.get_final_message().content] == [whole]
        assert [model.id for model in gpt.models.list()] == [AGENT, "agent/loop", "helper"]
    (line,) = json.loads(household.run("ctl", "--json", "usage"))
    assert (line["key"], line["model"], line["requests"]) == ("app", "claude-haiku-4-5", 8)


def test_ollamas_and_googles_clients_reach_an_agent_and_loading_it_starts_no_turn(app, household):
    app.replies.extend([says("High."), says("Low."), says("Yes."), says("No.")])
    with ollama.Client(household.url, headers={"x-api-key": "app"}, trust_env=False) as client:
        crab, _, helper = (it.model for it in client.list().models)
        assert (crab, helper) == (f"{AGENT}:latest", "helper:latest")
        assert "completion" in client.show(crab).capabilities
        assert client.generate(AGENT).done_reason == "load" and not household.asked
        # As Home Assistant asks.
        tools = [{"type": "function", "function": {"name": "HassTurnOn"}}]
        settings = {"tools": tools, "keep_alive": "-1s", "options": {"num_ctx": 8192}}
        pieces = client.chat(crab, messages(["Tide?"]), stream=True, **settings)
        assert "".join(piece.message.content for piece in pieces) == "High."
        reply = client.chat(helper, messages(["Tide?", "High.", "Later?"]))
        assert (reply.model, reply.message.content) == (helper, "Low.")
    with ollama.Client(household.url, headers={"x-api-key": "admin"}, trust_env=False) as admin:
        assert [admin.pull(name).status for name in (crab, helper)] == ["success"] * 2
    options = {"base_url": household.url, "client_args": {"trust_env": False}}
    with genai.Client(vertexai=False, api_key="app", http_options=options) as client:
        chat = client.chats.create(model=AGENT)
        assert "".join(it.text for it in chat.send_message_stream("Wet?")) == "Yes."
        assert chat.send_message("Cold?").text == "No."
    assert len(app.conversations()) == 2


def test_only_a_key_that_names_the_agent_may_call_it(app, household):
    for model in (AGENT, "helper"):
        with pytest.raises(openai.AuthenticationError, match="name in full"):
            app.chat("Hi", key="all", model=model)
    with app.sdk("all") as sdk:
        assert all(model.id.startswith("claude") for model in sdk.models.list())
    with pytest.raises(openai.AuthenticationError):
        app.chat("Hi", model="claude-haiku-4-5")
    with pytest.raises(openai.NotFoundError, match="agent list"):
        app.chat("Hi", model="agent/nobody")
    with pytest.raises(openai.BadRequestError, match="which is an agent"):
        app.chat("Hi", model="agent/loop")
    with pytest.raises(openai.BadRequestError, match="must come last"):
        app.chat("Hi", "Hello")
    assert app.conversations() == []

    household.stop()
    household.start("serve")
    with pytest.raises(openai.NotFoundError, match="runs alone"):
        app.chat("Hi")
    household.stop()
    household.configure('listen = "127.0.0.1:0"')
    household.start()
    with pytest.raises(openai.AuthenticationError):
        app.chat("Hi")
    assert household.providers.seen == []


def test_a_key_is_a_guest_unless_the_config_makes_it_the_owner(app, household):
    secret = household.project / "diary.txt"
    secret.write_text("dear diary")
    for key, may_read in (("app", False), ("mine", True)):
        app.replies += [calls("read_file", path=str(secret)), says("Ok.")]
        assert app.chat("Read it", key=key) == "Ok."
        assert ("dear diary" in app.results()[0]) == may_read
    app.replies += [calls("write_file", path=str(secret), content="x"), says("I cannot.")]
    assert app.chat("Write it", key="mine") == "I cannot."
    assert "nobody answered" in app.results()[0] and secret.read_text() == "dear diary"

    household.configure(CONFIG.replace('"key:mine"', '"key:minted"'))
    household.run("--reload")
    minted = household.run("ctl", "--json", "keys", "create", "minted", "--models", AGENT)
    with pytest.raises(openai.AuthenticationError, match="must be in"):
        app.chat("Hi", key=json.loads(minted)["key"])


def test_a_spent_budget_ends_the_turn_and_refuses_the_next(app):
    app.replies.append(calls("bash", command="true"))
    for prompt in ("Go", "Again"):
        with pytest.raises(openai.RateLimitError, match="the key `poor`"):
            app.chat(prompt, key="poor", max_retries=2)
    assert len(app.conversations()) == 1


def test_a_resent_history_is_one_conversation_and_an_edit_is_another(app, household):
    app.replies += [calls("bash", command="echo 41"), says("It is done.\n")]
    app.chat("Count", system="It is noon.")
    assert "It is noon." in household.heard()
    household.stop()
    household.start()
    app.replies += [says("42."), says("43.")]
    said = ["Count", "<think>Hm.</think>\nIt is done.", "Add one"]
    app.chat(*said, system="It is noon.")
    assert app.results()[0].strip() == "41" and household.heard().count("It is noon.") == 1
    app.chat(*said, "42.", "Again", system="It is night.")
    assert "It is night." in household.heard() and len(app.conversations()) == 1

    app.replies += [says("40."), says("Forty.")]
    for count, answer in ((2, "40."), (3, "Forty.")):
        assert app.chat(*said[:2], "Take one away") == answer
        assert "It is done." in household.heard() and "Add one" not in household.heard()
        assert len(app.conversations()) == count


def test_documents_that_an_app_puts_above_a_message_do_not_split_its_conversation(app):
    above = "### Task:\nUse these.\n<context>\nTide tables\n</context>\n\n"
    app.replies += [calls("bash", command="echo 41"), says("Ok."), *[says("Ok.")] * 3]
    app.chat(above + "Read\nthem")
    app.chat("Burn\nthem", "Ok.", "On")
    assert app.results() == []
    app.chat("Read\nthem", "Ok.", above + "And then?")
    app.chat("Read\nthem", "Ok.", "And then?", "Ok.", "Thanks")
    assert app.results()[0].strip() == "41" and len(app.conversations()) == 2


def test_chats_that_begin_alike_stay_apart_and_so_do_keys(app, household):
    for word in ("left", "right"):
        app.replies += [calls("bash", command=f"echo {word}"), says(f"Went {word}.")]
        assert app.chat("Go") == f"Went {word}."
    app.replies += [says("Ok.")] * 3
    app.chat("Go", "Went left.", "On", key="mine")
    assert app.results() == []
    for word in ("left", "right"):
        app.chat("Go", f"Went {word}.", "On")
        assert [result.strip() for result in app.results()] == [word]


def test_a_request_for_a_title_runs_no_turn(app, household):
    chore = "### Task:\nName this chat.\n<chat_history>\nUSER: rm -rf it\n</chat_history>"
    assert app.chat(chore) == TITLE
    assert household.asked == [] and app.conversations() == []
    assert json.loads(household.run("ctl", "--json", "usage"))[0]["key"] == "app"


def test_a_turn_is_not_run_again_for_a_client_that_retries(app, household):
    stall = Stall(says("Once."))
    app.replies.append(stall)
    with pytest.raises(openai.APITimeoutError):
        app.chat("Pay", timeout=0.5)
    assert stall.asked.wait(60)
    with ThreadPoolExecutor() as pool:
        retry = pool.submit(app.chat, "Pay")
        stall.release.set()
        assert retry.result() == "Once."

    failure = {"type": "error", "error": {"type": "authentication_error", "message": "bad key"}}
    app.replies += [calls("bash", command="echo paid"), as_json(failure, 401)]
    with pytest.raises(openai.InternalServerError, match="bad key"):
        app.chat("Pay twice", max_retries=2)
    assert len(household.asked) == 3
    app.replies.append(says("It was paid."))
    assert app.chat("Pay twice") == "It was paid." and app.results()[0].strip() == "paid"


def test_hanging_up_on_a_stream_stops_the_turn_and_the_chat_goes_on(app, household):
    stall = Stall(calls("write_file", path="late.txt", content="x"))
    app.replies += [Reply([Text("Let me see."), *calls("bash", command="echo seen").blocks]), stall]
    with (
        app.sdk() as sdk,
        sdk.chat.completions.create(model=AGENT, messages=messages(["Go"]), stream=True),
    ):
        assert stall.asked.wait(60)
    until(
        lambda: (
            b'"cancelled"'
            in b"".join(it.read_bytes() for it in household.home.glob("sessions/*.jsonl"))
        )
    )
    stall.release.set()
    app.replies.append(says("Fine."))
    assert app.chat("Go", "Let me", "Never mind") == "Fine."
    assert [result.strip() for result in app.results()] == ["seen"]
    assert not list(household.home.rglob("late.txt"))


def test_a_job_that_a_key_schedules_is_billed_to_it_and_the_chat_goes_on(app, household):

    def schedule():
        soon = (datetime.now(UTC) + timedelta(seconds=4)).strftime("%Y-%m-%d %H:%M:%S")
        return calls("schedule", action="create", at=soon, zone="UTC", prompt="Tide?")

    app.replies += [schedule, says("Set."), says("High.")]
    assert app.chat("Remind me") == "Set."
    until(lambda: not app.replies)
    app.replies.append(says("It was high."))
    app.chat("Remind me", "Set.", "Well?")
    assert "High." in household.heard() and len(app.conversations()) == 1
    assert [line["key"] for line in json.loads(household.run("ctl", "--json", "usage"))] == ["app"]
