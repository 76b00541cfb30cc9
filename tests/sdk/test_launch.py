"""`crabtalk launch`, with stand-ins that read their settings as the programs do and use the SDKs."""

import json
import subprocess
import sys

import pytest

from .household import BINARY

# Each line of input is one call. It prints the outcome, and at the end exits with its last argument.
PROGRAM = """
import json, os, sys, tomllib
if sys.argv[0].endswith("claude"):
    import anthropic as sdk
    (file,) = [value for flag, value in zip(sys.argv, sys.argv[1:]) if flag.startswith("--settings")]
    env = json.load(open(file))["env"]
    print(env.get("MINE", ""), end="")
    assert all(os.environ[name] == value for name, value in env.items() if name != "MINE")
    key = env["ANTHROPIC_AUTH_TOKEN"]
    client = sdk.Anthropic(base_url=env["ANTHROPIC_BASE_URL"], auth_token=key, max_retries=8)
    hello = [{"role": "user", "content": "Hi"}]
    call = lambda: client.messages.create(model=env["ANTHROPIC_MODEL"], max_tokens=9, messages=hello)
else:
    import openai as sdk
    pairs = zip(sys.argv, sys.argv[1:])
    config = tomllib.loads("\\n".join(value for flag, value in pairs if flag == "-c"))
    provider = config["model_providers"][config["model_provider"]]
    key = os.environ[provider["env_key"]]
    client = sdk.OpenAI(base_url=provider["base_url"], api_key=key, max_retries=8)
    call = lambda: client.responses.create(model=config["model"], input="Hi")
assert key not in " ".join(sys.argv)
for _ in sys.stdin:
    try:
        print(call().model, flush=True)
    except sdk.APIStatusError as error:
        print(error.status_code, flush=True)
sys.exit(int(sys.argv[-1]))
"""


@pytest.fixture
def launch(household):
    folder = household.root / "bin"
    folder.mkdir()
    for name in ("claude", "codex"):
        (folder / name).write_text(f"#!{sys.executable}\n{PROGRAM}")
        (folder / name).chmod(0o755)
    env, pipe, started = {**household.env, "PATH": str(folder)}, subprocess.PIPE, []

    def launch(*args):
        command = [BINARY, "launch", *args]
        started.append(
            subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, stderr=pipe, text=True)
        )
        return started[-1]

    yield launch
    for process in started:
        process.terminate()
        process.communicate()


def call(program):
    print(file=program.stdin, flush=True)
    return program.stdout.readline().strip()


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_run_has_its_model_its_own_budget_and_its_exit_code(household, launch, name):
    household.configure('[[keys]]\nname = "other"\nkey = "sk-other"\n' if name == "codex" else "")
    for _ in range(2):
        program = launch(name, "--model", "claude-sonnet-5-5", "--budget", "0.000001", "--", "7")
        output, errors = program.communicate("\n\n", timeout=90)
        assert (output.split(), program.returncode) == (["claude-sonnet-5-5", "429"], 7), errors
        assert errors.startswith("Spent $0.000")
    (line,) = json.loads(household.run("usage", "--json"))
    assert (line["key"], len(household.providers.seen)) == (f"launch:{name}", 2)
    assert sorted(path.name for path in household.root.iterdir()) == [".crabtalk", "bin", "project"]


def test_the_users_own_settings_are_kept_and_do_not_lead_past_the_gateway(household, launch):
    household.configure()
    file = household.root / "mine.json"
    file.write_text(json.dumps({"env": {"MINE": "on ", "ANTHROPIC_MODEL": "other"}}))
    program = launch("claude", "--", "--settings", "{}", f"--settings={file}", "0")
    assert call(program) == "on claude-haiku-4-5"


def test_a_model_that_nobody_serves_starts_nothing(household, launch):
    household.configure()
    program = launch("claude", "--model", "nope", "--", "0")
    assert "no provider serves the model `nope`" in program.communicate(timeout=90)[1]
    assert program.returncode == 1


def test_a_run_outlasts_a_restart_of_the_gateway(household, launch):
    household.configure()
    household.start("serve", "--bind", "127.0.0.1:0")
    program, address = launch("claude", "--", "0"), household.url.removeprefix("http://")
    assert call(program) == "claude-haiku-4-5"
    household.stop()
    household.start("serve", "--bind", address)
    assert call(program) == "claude-haiku-4-5"
    assert {line["key"] for line in json.loads(household.run("ctl", "--json", "usage"))} == {
        "launch:claude"
    }


def test_the_first_run_keeps_its_gateway_up_for_a_second(household, launch):
    household.configure()
    first = launch("claude", "--", "0")
    assert call(first) == "claude-haiku-4-5"
    second = launch("codex", "--", "0")
    assert call(second) == "claude-haiku-4-5"
    first.stdin.close()
    first.stdin = None
    assert "Spent" in first.stderr.readline() and "waiting" in first.stderr.readline()
    assert second.communicate("\n", timeout=90)[0].strip() == "claude-haiku-4-5"
    assert first.wait(timeout=90) == 0
