"""Runs `crabtalk serve` in front of the scripted providers."""

import os
import re
import subprocess
from collections.abc import Iterator

import anthropic
import openai
import pytest

from .clients import Sdks
from .clouds import Clouds
from .household import Household
from .scripted import Providers
from .settings import CONFIG, environment


@pytest.fixture(scope="session")
def server() -> Iterator[Providers]:
    with Providers() as server:
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def clouds(server: Providers) -> Iterator[Clouds]:
    with Clouds(server) as clouds:
        clouds.google_token()
        yield clouds
        clouds.shutdown()


@pytest.fixture
def providers(server: Providers) -> Iterator[Providers]:
    server.script.clear()
    server.seen.clear()
    server.refused.clear()
    yield server
    assert not server.refused


@pytest.fixture(scope="session")
def sdks(clouds: Clouds, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Sdks]:
    """The SDKs check every reply against their own types, and never retry."""
    env = environment(clouds, tmp_path_factory.mktemp("home"))
    command = [
        os.environ["CRABTALK_BIN"],
        "serve",
        "--config",
        str(CONFIG),
        "--bind",
        "127.0.0.1:0",
    ]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as gateway:
        try:
            assert gateway.stdout
            url = "http://" + re.findall(r"listening on (\S+)", gateway.stdout.readline())[0]
            with (
                openai.OpenAI(
                    base_url=f"{url}/v1",
                    api_key="-",
                    max_retries=0,
                    _strict_response_validation=True,
                ) as gpt,
                anthropic.Anthropic(
                    base_url=url, api_key="-", max_retries=0, _strict_response_validation=True
                ) as claude,
            ):
                yield Sdks(url, gpt, claude)
        finally:
            gateway.kill()


@pytest.fixture
def household(
    providers: Providers, tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Household]:
    household = Household(tmp_path_factory.mktemp("user"), providers)
    monkeypatch.setattr(providers, "improvise", household.play)
    yield household
    household.stop()
    assert not household.replies
