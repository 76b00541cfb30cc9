"""Agents, memories, jobs, skills, MCP servers and people."""

import json
import tomllib

from playwright.sync_api import expect

from .steps import MARKUP, button, fill, press, region, says, submit, visit


def test_the_daemon_is_started_from_the_page_and_a_job_shows_its_runs(page, user, model):
    page.goto(user.dash(model.config))
    visit(page, "Jobs")
    expect(region(page, "Daemon")).to_contain_text("the daemon is the gateway too")
    user.config.write_text(model.config)
    user.run("--reload")
    model.improvise = lambda _: says("The **ferns** need water.")
    try:
        press(page, "Start the daemon")
        press(page, "Add job")
        fill(page, prompt="Water the plants", schedule="every day")
        press(page, "Add")
        expect(page.get_by_role("alert")).to_contain_class("bad")
        fill(page, schedule="* * * * * *")
        submit(page, "Add")
        expect(region(page, "Scheduled jobs")).to_contain_text("ok")
        press(page, "Runs of job 1")
        expect(page.get_by_role("article").last).to_contain_text("okThe ferns need water.")
        submit(page, "Close")
        press(page, "Delete job 1")
        submit(page, "Delete")
        expect(region(page, "Scheduled jobs")).to_contain_text("None.")
        visit(page, "Agents")
        expect(region(page, "All agents")).to_contain_text("crab")
        visit(page, "Overview")
        expect(region(page, "Requests")).to_contain_text("agent:crab")
    finally:
        user.run("--stop")


def test_memories_are_added_searched_edited_and_forgotten_but_never_overwritten(page, user):
    page.goto(user.dash())
    user.run("memory", "add", "tea", MARKUP)
    user.run("memory", "add", "wifi", "On the fridge.", "--everyone")
    visit(page, "Memories")
    expect(region(page, "Entries")).to_contain_text(MARKUP)
    press(page, "Add memory")
    fill(page, name="Tea", content="Fire at 1240 degrees.")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("There is a memory named Tea")
    fill(page, name="kiln")
    submit(page)

    press(page, "Edit wifi")
    fill(page, content="Under the router.")
    submit(page)
    wifi = json.loads(user.run("memory", "show", "wifi", "--json"))
    assert (wifi["content"], "everyone" in wifi["path"]) == ("Under the router.", True)
    press(page, "Edit tea")
    fill(page, content="Green.")
    user.run("memory", "add", "tea", "Black.")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("changed since you opened it")
    press(page, "Cancel")
    press(page, "Edit the overview")
    fill(page, text="Ada is a **potter**.")
    submit(page)
    assert user.run("memory", "show").strip() == "Ada is a **potter**."

    page.get_by_label("Search memories").fill("degrees")
    expect(region(page, "Entries").locator("tbody tr")).to_have_count(1)
    press(page, "Forget kiln")
    submit(page, "Forget")
    assert [it["name"] for it in json.loads(user.run("memory", "--json"))] == ["tea", "wifi"]

    (user.home / "memory/MEMORY.md").write_text("Saving its start would lose the rest. " * 500)
    page.reload()
    expect(region(page, "In every prompt")).to_contain_text("too long")
    expect(button(page, "Edit the overview")).to_have_count(0)


def test_people_show_their_roles_and_budgets_and_lead_to_their_own_memories(page, user):
    page.goto(
        user.dash('[people.ada]\nowner = true\n[people.ben]\naccounts = ["tg:2"]\nbudget = 5')
    )
    user.run("memory", "add", "mine", "The owner's.")
    user.run("memory", "add", "bike", "It is blue.", "--of", "ben")
    visit(page, "People")
    rows = region(page, "Everyone").locator("tbody tr")
    expect(rows).to_contain_text(["adaOwner", "benGuesttg:2$0.00 of $5.00"])
    page.get_by_role("link", name="Memories of ben").click()
    expect(region(page, "Entries").locator("tbody tr")).to_contain_text(["It is blue."])
    expect(region(page, "Entries")).not_to_contain_text("mine")


def test_skills_and_mcp_servers_show_their_states_and_are_switched_off(page, user):
    skill = user.home / "local/skills/glaze/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: glaze\ndescription: Mix a glaze\n---\nWeigh it.\n")
    page.goto(user.dash('[mcps.absent]\ncommand = "/no/such/program"\n'))
    user.daemon()
    for name, card, shown, switch in [
        ("Skills", "All skills", "Mix a glaze", "Enable glaze"),
        ("MCP servers", "All servers", "/no/such/program", "Enable absent"),
    ]:
        visit(page, name)
        expect(region(page, card)).to_contain_text(shown)
        page.get_by_role("switch", name=switch, checked=True).press("Space")
        expect(page.get_by_role("switch", name=switch, checked=False)).to_be_focused()
    disabled = tomllib.loads(user.config.read_text())["disabled"]
    assert disabled == {"skills": ["glaze"], "mcps": ["absent"]}
