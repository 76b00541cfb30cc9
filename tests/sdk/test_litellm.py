"""`crabtalk import litellm`: what it prints, what it says, and that the result serves the SDKs."""

import json
import os
import re
import subprocess
import tomllib
from collections.abc import Iterator
from pathlib import Path

import anthropic
import openai
import pytest
from google import genai

from .scripted import KEY, Providers, as_json
from .scripted.script import Json

BINARY = os.environ["CRABTALK_BIN"]
HELLO = [{"role": "user", "content": "Hello"}]
GPT = {"model": "openai/gpt-4o"}


def environment(home: Path, **more: str) -> dict[str, str]:
    return {"HOME": str(home), "ALL_PROXY": "http://127.0.0.1:1", **more}


def run(file: Path, *flags: str, **variables: str) -> subprocess.CompletedProcess[str]:
    command = [BINARY, "import", "litellm", str(file), *flags]
    env = environment(file.parent, **variables)
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def model(params: Json = GPT, name: str = "m", **more: Json) -> Json:
    return {"model_name": name, "litellm_params": params, **more}


def convert(folder: Path, *models: Json, **sections: Json) -> tuple[Json, dict[str, str]]:
    """The config, and the text of each list of notes. JSON is YAML too."""
    file = folder / "config.yaml"
    file.write_text(json.dumps({"model_list": list(models) or [model()], **sections}))
    done = run(file, "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    return tomllib.loads(result["config"]), {k: str(v) for k, v in result["notes"].items()}


@pytest.fixture
def url(providers: Providers, tmp_path: Path) -> Iterator[str]:
    (tmp_path / "gateway.toml").write_text(run(Path(__file__).with_name("litellm.yaml")).stdout)
    env = environment(
        tmp_path,
        KEY=KEY,
        GEMINI_API_KEY=KEY,
        MASTER_KEY="sk-master",
        OPENAI_URL=f"{providers.url}/openai/v1",
        ANTHROPIC_URL=f"{providers.url}/anthropic",
        GEMINI_URL=f"{providers.url}/google",
    )
    command = [BINARY, "serve", "--config", "gateway.toml", "--bind", "127.0.0.1:0"]
    with subprocess.Popen(command, env=env, cwd=tmp_path, stdout=subprocess.PIPE) as gateway:
        try:
            assert gateway.stdout
            (address,) = re.findall(r"listening on (\S+)", gateway.stdout.readline().decode())
            yield f"http://{address}"
        finally:
            gateway.kill()


def test_an_imported_config_serves_the_official_sdks_under_its_key_and_budget(url, providers):
    # LiteLLM's clients often leave out the /v1.
    gpt = openai.OpenAI(base_url=url, api_key="sk-master", max_retries=0)
    claude = anthropic.Anthropic(base_url=url, api_key="sk-master", max_retries=0)

    def ask(name: str) -> str:
        assert gpt.chat.completions.create(model=name, messages=HELLO).choices[0].message.content
        return providers.last.model

    assert {ask("smart") for _ in range(60)} == {"gpt-4o", "gpt-5-mini"}
    assert providers.last.headers["x-cost-center"] == "search"
    assert ask("gemini/gemini-2.5-flash") == "gemini-2.5-flash"
    options = {"base_url": url, "client_args": {"trust_env": False}}
    with genai.Client(vertexai=False, api_key="sk-master", http_options=options) as gemini:
        for name in ["smart", "gemini/gemini-2.5-flash"]:
            assert gemini.models.generate_content(model=name, contents="Hello").text == "ok"
    with pytest.raises(openai.AuthenticationError):
        gpt.with_options(api_key="guess").chat.completions.create(model="smart", messages=HELLO)

    providers.say(*[as_json({"error": {"message": "down"}}, 503)] * 2)
    assert ask("smart") == "claude-sonnet-5-5"
    for _ in range(2):
        assert claude.messages.create(model="best", messages=HELLO, max_tokens=9).content
    with pytest.raises(openai.RateLimitError, match="the team `everyone` has spent"):
        ask("smart")


def test_each_cloud_gets_its_own_settings_and_litellms_defaults(tmp_path):
    azure = {"api_base": "https://a.openai.azure.com", "api_version": "2024-10-21"}
    config, _ = convert(
        tmp_path,
        model({"model": "azure/prod", **azure}, "gpt-4o"),
        model({"model": "azure/mini", **azure}, "gpt-4o-mini"),
        model({"model": "bedrock/converse/amazon.nova-pro-v1:0", "aws_profile_name": "work"}, "n"),
        model({"model": "gemini-2.5-flash", "vertex_project": "os.environ/P", "timeout": 2.5}, "g"),
        environment_variables={"AZURE_API_KEY": "written"},
    )
    assert config["providers"] == {
        "azure": {
            "kind": "azure",
            "base_url": "https://a.openai.azure.com",
            "api_key": "written",
            "api_version": "2024-10-21",
            "upstream_names": {"gpt-4o": "prod", "gpt-4o-mini": "mini"},
        },
        "bedrock": {
            "kind": "bedrock",
            "region": "${AWS_REGION_NAME:-us-west-2}",
            "profile": "work",
            "upstream_names": {"n": "amazon.nova-pro-v1:0"},
        },
        "vertex": {
            "kind": "vertex",
            "project": "${P}",
            "region": "${VERTEXAI_LOCATION:-us-central1}",
            "timeout": 3,
            "upstream_names": {"g": "gemini-2.5-flash"},
        },
    }


def test_an_address_in_the_environment_still_applies_and_no_value_is_copied(tmp_path):
    convert(tmp_path)
    done = run(tmp_path / "config.yaml", OPENAI_API_BASE="http://private", OPENAI_API_KEY="private")
    config = tomllib.loads(done.stdout)
    assert config["providers"]["openai"]["base_url"].startswith("${OPENAI_API_BASE:-")
    assert config["keys"] == [{"name": "master", "key": "${LITELLM_MASTER_KEY}"}]
    assert "private" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ([{"weight": 0.9}, {"weight": 0.1}], [1000, 112]),
        ([{"rpm": 60, "tpm": 1}, {"rpm": 6, "tpm": 9}, {}], [60, 6, 0]),
        ([{"order": 2, "weight": 9}, {"order": 1}, {}], [0, 1, 0]),
        ([{"rpm": 60}], [1]),
    ],
)
def test_weights_follow_litellms_shuffle(tmp_path, settings, weights):
    config, _ = convert(tmp_path, *[model(GPT | own) for own in settings])
    assert [it.get("weight", 1) for it in config["providers"].values()] == weights


def test_a_price_never_spreads_to_another_deployment(tmp_path):
    free = {"input_cost_per_token": 0, "output_cost_per_token": 0}
    own = {"api_base": "http://gpu/v1", **free}
    config, notes = convert(
        tmp_path,
        model(GPT, "a"),
        model({"model": "openai/llama", **own}, "a"),
        model(GPT | own, "b"),
        model({"model": "azure/prod"}, "c", model_info={"base_model": "azure/gpt-4o"}),
    )
    prompts = {name: it["prompt_cost_per_million"] for name, it in config["pricing"].items()}
    assert prompts == {"llama": 0, "b": 0, "c": 2.5}
    config, notes = convert(tmp_path, model(GPT), model(GPT | own))
    assert "pricing" not in config and "its prices are left out" in notes["risks"]


@pytest.mark.parametrize(
    ("duration", "reset"),
    [("24h", "daily"), ("1h", "daily"), ("7d", "monthly"), ("1mo", "monthly"), ("90d", "never")],
)
def test_a_budget_never_resets_sooner(tmp_path, duration, reset):
    config, _ = convert(tmp_path, litellm_settings={"max_budget": 5, "budget_duration": duration})
    assert config["teams"] == {"everyone": {"budget": 5, "budget_reset": reset}}


def test_zero_means_what_it_does_in_litellm_and_a_fraction_is_no_secret(tmp_path):
    config, notes = convert(
        tmp_path,
        model(GPT | {"api_key": 189.0}),
        litellm_settings={"max_budget": 0, "default_key_generate_params": {"max_budget": 0}},
        general_settings={"max_request_size_mb": 0},
    )
    assert config["extensions"]["budget"]["default_budget"] == 0
    assert not {"teams", "gateway"} & set(config) and "api_key" in notes["risks"]


def test_whatever_guards_or_saves_and_is_lost_is_called_a_risk_without_its_value(tmp_path):
    params = {"max_tokens": 9, "aws_role_name": "SECRET", "tags": ["SECRET"], "rpm": 5}
    sections = {
        "guardrails": [{"api_key": "SECRET"}],
        "router_settings": {"routing_strategy": "cost-based-routing", "provider_budget_config": {}},
        "litellm_settings": {"callbacks": ["presidio"], "max_budget": "os.environ/SECRET"},
        "general_settings": {"allowed_ips": ["SECRET"], "a_setting_of_next_year": "SECRET"},
    }
    _, notes = convert(tmp_path, model(GPT | params), **sections)
    inner = [name for it in sections.values() if isinstance(it, dict) for name in it]
    assert [name for name in [*params, *inner, "guardrails"] if name not in notes["risks"]] == []
    said = run(tmp_path / "config.yaml").stderr
    assert said.startswith("May be less safe") and "guardrails" in said and "SECRET" not in said


def test_a_model_that_cannot_be_served_is_named_and_nothing_points_at_it(tmp_path):
    config, notes = convert(
        tmp_path,
        model(),
        model(GPT, "other"),
        model({"model": "sagemaker/x"}, "odd"),
        model({"model": "sagemaker/x"}, "other"),
        model({"model": "bedrock/amazon.titan-embed-text-v2:0"}, "vectors"),
        model(GPT | {"api_base": "my-endpoint"}, "typo"),
        litellm_settings={"default_fallbacks": ["odd", "other"]},
    )
    assert config["fallbacks"] == {"m": ["other"]}
    assert all(f"`{name}`" in notes["left_out"] for name in ["odd", "vectors", "typo"])
    assert "`other`" in notes["risks"] and "`odd`" not in notes["risks"]


def test_included_files_add_their_models_and_a_bad_file_prints_no_config(tmp_path):
    (tmp_path / "more.yaml").write_text(json.dumps({"model_list": [model(GPT, "more")]}))
    config, _ = convert(tmp_path, include=["more.yaml"])
    assert list(config["providers"]["openai"]["upstream_names"]) == ["m", "more"]
    for text, error in [
        ("include: [bad.yaml]", "in a circle"),
        ("model_list:\n  - api_key: SECRET\n b: [", "line 3"),
        ("[providers.openai]", "not a LiteLLM config"),
        ("general_settings: {}", "no `model_list`"),
    ]:
        (tmp_path / "bad.yaml").write_text(text)
        done = run(tmp_path / "bad.yaml")
        assert (done.returncode, done.stdout) == (1, "")
        assert error in done.stderr and "SECRET" not in done.stderr
