"""Keys, teams, budgets and spend."""

import json
import tomllib

from playwright.sync_api import expect
from sdk.scripted.script import Usage

from .steps import PRICE, button, fill, press, providers, region, says, submit, type_keys, visit


def secret(page):
    text = page.get_by_label("Secret", exact=True).inner_text()
    submit(page, "Done")
    return text


def test_a_key_is_made_shown_once_capped_and_revoked_by_keyboard(page, user, remote):
    page.goto(user.dash(providers(remote, "one") + PRICE))
    page.get_by_role("link", name="Keys", exact=True).press("Enter")
    button(page, "Create key").press("Enter")
    type_keys(page, "my app\t\t\t\t1\n")
    key = secret(page)
    assert key not in page.content()
    expect(button(page, "Create key")).to_be_focused()

    assert [user.chat("m"), user.chat("m", key), user.chat("m", key)] == [401, 200, 429]
    expect(region(page, "Budgets")).to_contain_text("$1.20 of $1.00")
    expect(region(page, "Keys")).to_contain_text("$1.20")
    button(page, "Revoke my app").press("Enter")
    expect(button(page, "Cancel")).to_be_focused()
    page.keyboard.press("Enter")
    expect(button(page, "Revoke my app")).to_be_focused()
    type_keys(page, "\n\t\n")
    expect(region(page, "Keys")).to_contain_text("every request is refused")
    expect(region(page, "Keys")).to_be_focused()
    assert user.chat("m", key) == 401


def test_on_a_phone_a_new_key_is_whole_beside_the_base_url_and_outlasts_escape(page, user, remote):
    page.goto(user.dash(providers(remote, "one")))
    visit(page, "Keys")
    page.set_viewport_size({"width": 390, "height": 740})
    press(page, "Create key")
    fill(page, name="app")
    press(page, "Create")
    shown = page.get_by_label("Secret", exact=True)
    expect(shown).to_be_in_viewport(ratio=1)
    for _ in range(3):
        page.keyboard.press("Escape")
    assert shown.evaluate("it => it.scrollWidth <= it.clientWidth")
    expect(page.get_by_label("Base URL", exact=True)).to_have_text(f"{user.url}/v1")
    assert user.chat("m", secret(page)) == 200


def test_a_key_gets_providers_from_a_list_and_works_through_its_last_local_day(page, user, remote):
    page.goto(user.dash(providers(remote, "one", "two")))
    expect(page.get_by_role("group", name="Spend")).to_contain_text("today (UTC)")
    visit(page, "Keys")
    press(page, "Create key")
    fill(page, name="app", expires="2099-01-31")
    expect(page.get_by_role("dialog")).to_contain_text("ends in America/Los_Angeles")
    page.get_by_role("checkbox", name="two").check()
    press(page, "Create")
    secret(page)
    expect(region(page, "Keys")).to_contain_text("Jan 31, 2099, 23:59 PST")
    [key] = json.loads(user.run("ctl", "keys", "list", "--json"))
    assert (key["expires_at"], key["providers"]) == ("2099-02-01T08:00:00Z", ["two"])
    press(page, "Edit app")
    expect(page.get_by_label("Last day")).to_have_value("2099-01-31")


def test_a_team_caps_its_key_which_can_be_rotated(page, user, remote):
    page.goto(user.dash(providers(remote, "one") + PRICE))
    visit(page, "Keys")
    press(page, "Create team")
    fill(page, name="search", budget="2")
    submit(page, "Create")
    expect(region(page, "Teams")).to_contain_text("$2.00 budget")
    press(page, "Create key")
    fill(page, name="app")
    page.get_by_label("Team", exact=True).select_option("search")
    press(page, "Create")
    old = secret(page)
    assert user.chat("m", old) == 200

    press(page, "Rotate app")
    page.get_by_label("The old secret works for").select_option("0")
    press(page, "Rotate")
    new = secret(page)
    assert [user.chat("m", key) for key in (old, new, new)] == [401, 200, 429]
    expect(region(page, "Budgets")).to_contain_text("$2.40 of $2.00")
    press(page, "Change the budget of team:search")
    fill(page, budget="9")
    submit(page)
    assert user.chat("m", new) == 200
    press(page, "Delete the team search")
    press(page, "Delete")
    expect(page.get_by_role("alert")).to_contain_text("still has the key app")


def test_an_agent_is_capped_from_a_list_shows_at_its_cap_and_is_freed_only_on_request(
    page, user, remote
):
    def caps():
        return tomllib.loads(user.config.read_text()).get("extensions", {}).get("budget", {})

    page.goto(user.dash(providers(remote, "one") + PRICE + '[system.crab]\nmodel = "m"\n'))
    user.daemon()
    visit(page, "Keys")
    press(page, "Cap an agent")
    expect(page.get_by_label("Agent", exact=True).get_by_role("option")).to_have_text(["crab"])
    fill(page, budget="0")
    submit(page)
    press(page, "Change the budget of agent:crab")
    fill(page, budget="")
    press(page, "Save")
    expect(page.locator("[name=budget]:invalid")).to_be_focused()
    press(page, "Cancel")
    assert caps() == {"keys": {"agent:crab": {"budget": 0, "reset": "monthly"}}}

    visit(page, "Agents")
    expect(region(page, "All agents")).to_contain_text("At its cap")
    visit(page, "Overview")
    expect(page.locator(".notice.bad")).to_contain_text("agent:crab has spent its budget")
    visit(page, "Keys")
    press(page, "Remove the cap of agent:crab")
    submit(page, "Remove")
    assert not caps().get("keys")


def test_spend_is_shown_by_key_team_model_user_and_tag_with_what_the_cache_saved(page, user, model):
    keys = '[[keys]]\nname = "a"\nkey = "sk-a"\nteam = "t"\n[[keys]]\nname = "b"\nkey = "sk-b"\n'
    page.goto(user.dash(model.config + "[teams.t]\n" + keys))
    model.say(says("Hi", usage=Usage(input=10_000, cache_read=30_000)))
    model.say(says("Hi", usage=Usage(input=20_000)))
    assert user.chat("m", "sk-a", tags="nightly", user="ben") == 200
    assert user.chat("m", "sk-b") == 200
    expect(page.get_by_role("group", name="Cache hit rate")).to_contain_text("50%$2.70 saved")
    visit(page, "Spend")
    for by, rows in {
        "Key": ["b$2.00", "a$1.30"],
        "Team": ["No team$2.00", "t$1.30"],
        "Model": ["m$3.30"],
        "End user": ["No end user$2.00", "ben$1.30"],
        "Tag": ["No tag$2.00", "nightly$1.30"],
    }.items():
        page.get_by_role("link", name=by, exact=True).click()
        expect(region(page, f"By {by.lower()}").locator("tbody tr")).to_contain_text(rows)
    expect(page.locator("tbody tr").last).to_contain_text("75%$2.70")
    page.get_by_role("combobox", name="Team").select_option("t")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.get_by_role("group", name="Spend")).to_contain_text("$1.30")
    page.get_by_label("To", exact=True).fill("2020-01-01")
    expect(region(page, "By tag")).to_contain_text("Nothing in these days")
