"""`llm-comply` checks the replies that the gateway writes against each vendor's own description."""

import json
import subprocess
import sys

import pytest

from .clients import Sdks
from .scripted import Providers
from .scripted.script import Call, Reply, Seen, Text, Thinking, Usage

# Each goes to a provider of another format, so that the replies are the gateway's own work.
MODELS = {
    "openai-chat": "gpt-5.2",
    "open-responses": "gpt-5-mini",
    "anthropic": "anthropic.claude-sonnet-4-5-v1:0",
    "google-genai": "claude-sonnet-4-5",
}


def obliging(seen: Seen) -> Reply:
    calls = [Call("call_a", name, {"location": "San Francisco"}) for name in seen.tools]
    thoughts = [Thinking("Hm.")] if seen.thinks else []
    return Reply([*thoughts, *(calls or [Text("Hello there")])], Usage(reasoning=len(thoughts)))


@pytest.mark.parametrize("format", MODELS)
def test_no_check_fails(
    sdks: Sdks, providers: Providers, monkeypatch: pytest.MonkeyPatch, format: str
):
    monkeypatch.setattr(providers, "improvise", obliging)
    command = [sys.executable, "-m", "llm_comply.cli", "--json", "--format", format]
    command += ["--base-url", f"{sdks.url}/v1", "--api-key", "-", "--model", MODELS[format]]
    ran = subprocess.run(command, env={}, capture_output=True, text=True, timeout=120, check=False)
    results = json.loads(ran.stdout)["results"]
    assert {it["id"]: it.get("errors") for it in results if it["status"] != "passed"} == {}
    assert len(results) >= 9 and ran.returncode == 0
