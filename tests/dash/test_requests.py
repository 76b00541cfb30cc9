"""A request's page, and the playground."""

import os
import subprocess
import sys

from playwright.sync_api import expect
from sdk.scripted import as_json
from sdk.scripted.script import Text, Usage

from .steps import MARKUP, press, providers, region, says, visit


def test_a_request_shows_its_attempts_what_was_adjusted_and_its_cache_hits(
    page, user, remote, model
):
    broken = providers(remote, "broken", path="/broken", models=["big"]) + "max_retries = 1\n"
    page.goto(user.dash(model.config + broken + '[fallbacks]\nbig = ["m"]\n'))
    refusal = {"message": "Unsupported parameter: 'top_p' is not supported with this model."}
    model.say(as_json({"error": refusal}, 400), says("Hi", usage=Usage(2500, cache_read=7500)))
    body = {"model": "big", "messages": [{"role": "user", "content": "Hello"}], "top_p": 0.5}
    reply = user.request("POST", "/v1/chat/completions", body)
    assert reply.status == 200
    page.goto(f"{user.url}/dash#request/{reply.headers['x-request-id']}")
    rows = region(page, "Attempts").locator("tbody tr")
    expect(rows).to_contain_text(["1500brokenbig", "2500brokenbig", "3200strictm"])
    expect(region(page, "Call")).to_contain_text("Adjustedtop_p")
    expect(region(page, "Cache")).to_contain_text("7,500 tokens (75% of the prompt)")
    page.goto(f"{user.url}/dash#request/req_0")
    expect(page.get_by_role("alert")).to_contain_text("no such request")


def test_an_agents_call_says_which_part_of_its_prompt_changed(page, user, model):
    page.goto(user.dash(model.config))
    user.daemon()

    def check(change, tokens):
        model.replies.append(says("Yes.", usage=Usage(input=tokens)))
        user.run("run", "--continue", "Hello")
        visit(page, "Overview")
        page.get_by_role("row").filter(has_text=f"{tokens} / 5").get_by_role("link").click()
        expect(region(page, "Cache")).to_contain_text(change)

    check("There was none", 901)
    check("Nothing changed", 902)
    (user.home / "memory").mkdir(exist_ok=True)
    (user.home / "memory/MEMORY.md").write_text("Ada is a potter.")
    check("The memory overview (MEMORY.md) changed", 903)
    (user.project / "AGENTS.md").write_text("Be brief.")
    check("The project's guide", 904)


def test_the_playground_compares_two_models_and_its_code_makes_the_same_call(page, user, model):
    config = model.config.replace('["m"]', '["m", "n"]')
    page.goto(user.dash(config + '[[keys]]\nname = "app"\nkey = "sk-app"\n'))
    model.improvise = lambda seen: says(f"**{seen.model}** here", usage=Usage(input=1200))
    prompt = f'It\'s $HOME, `pwd` and "{MARKUP}"\\n\n蟹'
    visit(page, "Playground")
    page.get_by_label("Second model").fill("n")
    page.get_by_label("Prompt", exact=True).fill(prompt)
    page.get_by_label("Temperature").fill("0.5")
    page.set_viewport_size({"width": 390, "height": 600})
    press(page, "Run")
    expect(region(page, "m")).to_be_in_viewport(ratio=0.3)
    expect(region(page, "m")).to_contain_text("1,200 / 5Cost$0.1200m here")
    expect(region(page, "n")).to_contain_text("No pricen here")

    env = {"PATH": os.environ["PATH"], "CRABTALK_API_KEY": "sk-app"}
    for language, program in [("curl", "sh"), ("Python", sys.executable)]:
        page.get_by_label("Language").select_option(language)
        expect(region(page, "As code").locator("small").first).to_have_text(language)
        code = region(page, "As code").locator("pre").first.text_content()
        ran = subprocess.run([program, "-c", code], env=env, capture_output=True, check=True)
        assert b"**m** here" in ran.stdout
    sent = [(it.blocks(Text)[0].text, it.body["temperature"]) for it in model.seen]
    assert sent == [(prompt, 0.5)] * 4
    for file in ["admin.token", "gateway.key"]:
        assert (user.home / "run" / file).read_text() not in str(model.seen[0].headers)

    page.get_by_label("Second model").fill("")
    model.say(as_json({"error": {"message": "Incorrect API key"}}, 401))
    press(page, "Run")
    expect(region(page, "m").get_by_role("alert")).to_be_visible()
    page.get_by_role("link", name="Details").click()
    expect(region(page, "Call")).to_contain_text("dashboard:playground")
