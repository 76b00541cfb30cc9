"""What a person does on any page, and pieces of configs."""

import json

from playwright.sync_api import expect
from sdk.scripted.script import Call, Reply, Text

MARKUP = "<img src=x onerror=alert(1)><b>m</b>"
PRICE = "[pricing.m]\nprompt_cost_per_million = 1000\ncompletion_cost_per_million = 0\n"


def providers(remote, *names, path="/v1", models=("m",)):
    table = f'base_url = "{remote.url}{path}"\nmodels = {json.dumps(models)}\n'
    return "".join(f"[providers.{name}]\n{table}" for name in names)


def pulled(user, name="acme/tiny-GGUF"):
    folder = user.home / "models" / name.lower().replace("/", "+")
    folder.mkdir(parents=True)
    (folder / "tiny.gguf").write_bytes(b"GGUF")
    manifest = {"version": 1, "name": name, "files": ["tiny.gguf"]}
    (folder / "model.json").write_text(json.dumps(manifest | {"pulled_at": "2027-01-01T00:00Z"}))
    return name


def says(text, **more):
    return Reply([Text(text)], **more)


def calls(tool, id="call_1", text="", **arguments):
    return Reply([Text(text)] * bool(text) + [Call(id, tool, arguments)])


def visit(page, name):
    page.get_by_role("navigation", name="Pages").get_by_role("link", name=name, exact=True).click()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def press(page, name):
    button(page, name).click()


def submit(page, name="Save"):
    press(page.get_by_role("dialog"), name)
    expect(page.get_by_role("dialog")).to_have_count(0)


def type_keys(page, text):
    for key in text:
        page.keyboard.press({"\t": "Tab", "\n": "Enter"}.get(key, key))


def fill(page, **values):
    for name, value in values.items():
        page.locator(f"dialog [name={name}]").fill(value)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def reloaded(page, times=2):
    """Waits until the page has loaded its data again, and so has been drawn again."""
    for _ in range(times):
        page.wait_for_event("response", lambda it: it.url.endswith("/dash/api/routing"))


def say(page, text):
    page.get_by_role("textbox", name="Message").fill(text)
    page.keyboard.press("Enter")
