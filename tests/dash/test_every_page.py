"""What holds on every page: the keyboard, a phone's width, both themes, and axe-core's rules."""

import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from .steps import (
    button,
    calls,
    press,
    providers,
    pulled,
    region,
    reloaded,
    say,
    says,
    type_keys,
    visit,
)

CACHE = Path(os.environ.get("CRABTALK_TEST_CACHE") or Path.home() / ".cache/crabtalk-tests")
LONG = "x" * 60
# Each page's address, something that it shows last, and a button that opens a dialog.
PAGES = [
    ("overview", "agent:crab", None),
    ("spend", "agent:crab", None),
    ("providers", LONG, "Add provider"),
    ("models", "per million tokens", "Route m"),
    ("local", "acme/tiny-GGUF", "Remove acme/tiny-GGUF"),
    ("keys", "Resets (UTC)", "Create key"),
    ("playground", "System prompt", None),
    ("chat", "A title", None),
    ("chat/1", "Allow once", None),
    ("agents", "A title", None),
    ("memories", "1240 degrees", "Edit kiln"),
    ("jobs", "Water the plants", "Add job"),
    ("skills", "Mix a glaze", None),
    ("mcp", "/no/such/program", None),
    ("people", "tg:2", None),
]
SERIOUS = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
    .filter(({ impact }) => ["serious", "critical"].includes(impact))
    .map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`)"""
MOUSE_ONLY = """() => [...document.querySelectorAll("a, button, input, select, textarea, summary")]
    .filter((it) => it.checkVisibility() && it.tabIndex < 0).map((it) => it.outerHTML)"""


@pytest.fixture
def busy(page, user, remote, model):
    """A home with something on every page. Returns the id of a request."""
    skill = user.home / "local/skills/glaze/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: glaze\ndescription: Mix a glaze\n---\nWeigh it.\n")
    pulled(user)
    more = (
        '[permissions]\nmode = "ask"\n[mcps.absent]\ncommand = "/no/such/program"\n'
        '[people.ben]\naccounts = ["tg:2"]\nbudget = 5\n[teams.search]\nbudget = 0\n'
        '[[keys]]\nname = "app"\nkey = "sk-app"\n'
    )
    page.goto(user.dash(model.config + more + providers(remote, LONG) + "weight = 0\n"))
    user.daemon()
    user.run("memory", "add", "kiln", "Fire at 1240 degrees.")
    user.run("cron", "add", "0 9 1 1 *", "--prompt", "Water the plants")
    wide = f"# Hi\n\n| a |\n|---|\n| {LONG * 3} |\n\n```\n{LONG * 3}\n```\n[link]({model.url})"
    model.replies.extend([says(wide), calls("write_file", path="a.txt", content=LONG * 3)])
    visit(page, "Chat")
    say(page, LONG)
    expect(page.get_by_role("log")).to_contain_text("out")
    say(page, "Write it")
    expect(region(page, "Approval")).to_be_visible()
    body = {"model": "y" * 150, "messages": [{"role": "user", "content": "Hello"}]}
    return user.request("POST", "/v1/chat/completions", body, x_api_key="sk-app").headers[
        "x-request-id"
    ]


@pytest.mark.parametrize("width, theme", [(1280, "light"), (390, "dark")])
def test_no_page_or_dialog_is_too_wide_or_has_a_serious_finding(page, user, busy, width, theme):
    page.set_viewport_size({"width": width, "height": 800})
    page.evaluate((CACHE / "node_modules/axe-core/axe.min.js").read_text())
    other = {"light": "dark", "dark": "light"}[theme]

    def check(name):
        page.emulate_media(color_scheme=theme)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, name
        assert page.evaluate(MOUSE_ONLY) == [], name
        assert page.evaluate(SERIOUS) == [], name
        page.emulate_media(color_scheme=other)
        contrast = SERIOUS.replace("resultTypes", 'runOnly: ["color-contrast"], resultTypes')
        assert page.evaluate(contrast) == [], name

    for address, text, opener in [*PAGES, (f"request/{busy}", "No provider was called", None)]:
        page.goto(f"{user.url}/dash#{address}")
        expect(page.get_by_role("main")).to_contain_text(text)
        check(address)
        if opener:
            button(page, opener).press("Enter")
            expect(page.get_by_role("dialog")).to_be_visible()
            check(opener)
            page.keyboard.press("Escape")
            expect(button(page, opener)).to_be_focused()
    page.evaluate("sessionStorage.clear(); location.hash = 'keys'")
    expect(button(page, "Sign in")).to_be_visible()
    check("sign in")


def test_a_day_chosen_by_keyboard_stays_while_the_chart_changes(page, user, remote):
    page.goto(user.dash(providers(remote, "one")))
    plot = region(page, "Tokens").get_by_role("img")
    plot.press("ArrowLeft")
    plot.press("ArrowLeft")
    legend = region(page, "Tokens").locator("figcaption")
    expect(legend).to_have_attribute("aria-live", "polite")
    yesterday = legend.text_content()
    assert user.chat("m") == 200
    expect(page.get_by_role("group", name="Tokens")).to_contain_text("1.2K")
    reloaded(page, 1)
    expect(legend).to_have_text(yesterday)
    page.keyboard.press("ArrowRight")
    expect(legend).to_contain_text("Prompt 1.2K")


def test_a_phone_has_a_menu_and_the_theme_follows_the_system_until_one_is_chosen(page, user):
    page.set_viewport_size({"width": 390, "height": 740})
    page.emulate_media(color_scheme="dark")
    page.goto(user.dash())
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 20, 22)")
    button(page, "Menu").press("Enter")
    type_keys(page, "\t\t\n")
    expect(page).to_have_title("Spend · CrabTalk")
    expect(page.get_by_role("main")).to_be_focused()
    press(page, "Menu")
    press(page, "Light theme")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(247, 246, 244)")
