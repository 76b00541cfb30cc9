"""OpenAI's SDK on `/v1/completions`."""

import openai
import pytest

from .clients import Sdks
from .scripted import Providers
from .scripted.script import Reply, Text
from .wire import CLAUDE, send

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
MODEL = "gpt-3.5-turbo-instruct"


def test_a_completion_is_forwarded_with_its_suffix(sdks: Sdks, providers: Providers):
    providers.say(Reply([Text(" a + b")]))
    reply = sdks.openai.completions.create(model=MODEL, prompt="return", suffix="\n", echo=False)
    assert (reply.choices[0].text, reply.usage.total_tokens) == (" a + b", 15)
    assert providers.last.body == {
        "model": MODEL,
        "prompt": "return",
        "suffix": "\n",
        "echo": False,
    }


def test_a_streams_usage_is_asked_for_and_shown_only_on_request(sdks: Sdks, providers: Providers):
    body = b'{"model": "%s", "prompt": "Once", "stream": true}' % MODEL.encode()
    *chunks, done = send(sdks, "/v1/completions", body).events
    assert ([chunk["choices"][0]["text"] for chunk in chunks], done) == (["o", "k", ""], "[DONE]")
    assert providers.last.body["stream_options"] == {"include_usage": True}


def test_a_provider_that_only_chats_is_named(sdks: Sdks, providers: Providers):
    with pytest.raises(openai.BadRequestError, match="`anthropic`, which takes only chats"):
        sdks.openai.completions.create(model=CLAUDE, prompt="Once")
