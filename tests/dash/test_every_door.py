"""One conversation through the terminal, the browser and an editor."""

import json
import subprocess

import pytest
from acp import schema
from playwright.sync_api import expect
from sdk.editor import open_editor, run
from sdk.household import BINARY, until
from sdk.scripted.script import Result, Text

from .steps import calls, region, say, says, visit


@pytest.fixture
def tmux(user):
    def tmux(*args):
        command = ["tmux", "-S", str(user.home.parent / "tmux"), *args]
        return subprocess.run(
            command, env=user.env, capture_output=True, text=True, check=False
        ).stdout

    yield tmux
    tmux("kill-server")


async def finish_in_an_editor(user):
    async with open_editor(user.env) as (editor, agent):
        editor.choices.append("allow_once")
        (listed,) = (await agent.list_sessions(cwd=str(user.project))).sessions
        await agent.load_session(cwd=listed.cwd, session_id=listed.session_id, mcp_servers=[])
        await editor.until(lambda: editor.text().endswith("Written."))
        thanks = [schema.TextContentBlock(type="text", text="Thanks")]
        reply = await agent.prompt(session_id=listed.session_id, prompt=thanks)
        assert reply.stop_reason == "end_turn"
        return editor


def test_begun_in_the_repl_steered_in_the_browser_and_finished_in_an_editor(
    page, user, model, tmux
):
    model.replies.append(
        calls("bash", text="I will wait.", command="until [ -e go ]; do sleep 0.05; done")
    )
    model.replies.append(calls("write_file", "call_2", path="menu.txt", content="kelp\n"))
    model.replies.extend([says("Written."), says("You are welcome.")])
    page.goto(user.dash(model.config + '[permissions]\nmode = "full"\nask = ["write_file"]\n'))
    user.daemon()

    def on_screen(text):
        until(lambda: text in tmux("capture-pane", "-p"))

    tmux("new-session", "-d", "-x", "120", "-y", "40", "-c", str(user.project), BINARY, "repl")
    on_screen("crab · m")
    tmux("send-keys", "Write a menu", "Enter")
    on_screen("I will wait.")

    visit(page, "Chat")
    region(page, "Conversations").locator(".list a").first.click()
    log = page.get_by_role("log", name="Messages")
    expect(log).to_contain_text("Write a menuI will wait.")
    say(page, "Only seaweed")
    expect(log).to_contain_text("Waiting for the agent's next step")
    (user.project / "go").touch()
    expect(region(page, "Approval")).to_contain_text("menu.txt")
    on_screen("Only seaweed")
    tmux("kill-server")

    editor = run(finish_in_an_editor(user))
    assert editor.text("user_message") == "Write a menuOnly seaweed"
    assert editor.text() == "I will wait.Written.You are welcome."
    assert (user.project / "menu.txt").read_text() == "kelp\n"
    expect(log).to_contain_text("ThanksYou are welcome.")
    expect(region(page, "Approval")).to_have_count(0)

    heard = "".join(block.text for block in model.turns[-1].blocks(Text))
    assert all(words in heard for words in ("Write a menu", "Only seaweed", "Thanks"))
    assert len(model.turns[-1].blocks(Result)) == 2
    assert len(json.loads(user.run("session", "list", "--json"))) == 1
