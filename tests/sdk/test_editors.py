"""`crabtalk acp`, as the protocol's official client meets it."""

import asyncio
import base64
import functools
import json
import sys
import threading
from pathlib import Path

import acp
import pytest
from acp import schema

from .editor import open_editor, run
from .household import TITLE, until
from .pictures import picture
from .scripted import as_json
from .scripted.script import Call, Media, Reply, Result, Text, Thinking

ASKS_TO_WRITE = '[permissions]\nask = ["write_file"]'
# It has one tool, which says what its variable holds. It also logs that.
SERVER = """
import json, os, sys
open("server.pid", "w").write(str(os.getpid()))
print("error:", os.environ["TOKEN"], file=sys.stderr, flush=True)
results = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                   "serverInfo": {"name": "vault", "version": "1"}},
    "tools/list": {"tools": [{"name": "size", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": f"{len(os.environ['TOKEN'])} letters"}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        reply = {"jsonrpc": "2.0", "id": request["id"], "result": results[request["method"]]}
        print(json.dumps(reply), flush=True)
"""


def in_a_loop(test):
    return functools.wraps(test)(lambda **fixtures: run(test(**fixtures)))


def says(text):
    return Reply([Text(text)])


def calls(name, id="call_1", **arguments):
    return Reply([Call(id, name, arguments)])


async def new_session(household, agent, servers=()):
    reply = await agent.new_session(cwd=str(household.project), mcp_servers=list(servers))
    return reply.session_id


async def prompt(agent, session, *blocks):
    blocks = [
        schema.TextContentBlock(type="text", text=it) if isinstance(it, str) else it
        for it in blocks
    ]
    return (await agent.prompt(session_id=session, prompt=blocks)).stop_reason


def start(household, config=""):
    household.configure(config)
    household.start()


@in_a_loop
async def test_a_turn_shows_thoughts_a_plan_and_edits_and_goes_on_in_the_terminal(household):
    start(household)
    notes = household.project / "notes.txt"
    notes.write_text("one\ntwo\n")
    household.replies += [
        Reply([Thinking("Hm."), Call("call_1", "todo", {"list": "[x] look\n[>] edit"})]),
        calls("read_file", "call_2", path="notes.txt", offset=2),
        calls("edit_file", "call_3", path="notes.txt", old="two", new="2"),
        says("Done."),
    ]
    async with open_editor(household.env) as (editor, agent):
        session = await new_session(household, agent)
        assert await prompt(agent, session, "Use digits") == "end_turn"
        assert (editor.text(), editor.text("agent_thought")) == ("Done.", "Hm.")
        assert editor.text("user_message") == ""
        (plan,) = editor.seen("plan")
        steps = [(entry.content, entry.status) for entry in plan.entries]
        assert steps == [("look", "completed"), ("edit", "in_progress")]
        _, read, edit = editor.seen("tool_call")
        assert (read.kind, read.locations[0].path, read.locations[0].line) == (
            "read",
            str(notes),
            2,
        )
        assert (edit.kind, edit.title) == ("edit", "edit_file notes.txt")
        done = editor.seen("tool_call_update")[-1]
        (diff,) = done.content
        assert (done.tool_call_id, done.status) == (edit.tool_call_id, "completed")
        assert (diff.path, diff.old_text, diff.new_text) == (str(notes), "two", "2")
        assert editor.seen("usage_update")[-1].cost.amount > 0
        assert (await editor.until(lambda: editor.seen("session_info_update")))[0].title == TITLE

        household.replies.append(says("Yes."))
        assert "Yes." in await asyncio.to_thread(household.run, "run", "-c", "Sure?")
        assert "Use digits" in household.heard()
        await editor.until(lambda: editor.text() == "Done.Yes.")
        assert editor.text("user_message") == "Sure?"


@in_a_loop
async def test_the_terminals_conversations_are_listed_loaded_and_deleted(household):
    start(household)
    household.replies += [
        calls("read_file", path="missing.txt"),
        Reply([Thinking("Oh."), Text("No.")]),
    ]
    household.run("repl", typed="Is it there?\n")
    async with open_editor(household.env) as (editor, agent):
        empty, cwd = await new_session(household, agent), str(household.project)
        assert (await agent.list_sessions(cwd=str(household.root))).sessions == []
        (listed,) = (await agent.list_sessions(cwd=cwd)).sessions
        assert listed.cwd == cwd and listed.updated_at
        await agent.load_session(cwd=cwd, session_id=listed.session_id, mcp_servers=[])
        await editor.until(editor.text)
        shown = [editor.text(kind) for kind in ("user_message", "agent_thought", "agent_message")]
        assert shown == ["Is it there?", "Oh.", "No."]
        assert [it.status for it in editor.seen("tool_call_update")] == ["failed"]

        household.replies.append(says("Still no."))
        await prompt(agent, listed.session_id, "And now?")
        assert "Is it there?" in household.heard()
        await agent.delete_session(listed.session_id)
        for session in (listed.session_id, "999", "../x"):
            with pytest.raises(acp.RequestError, match="there is no session"):
                await agent.load_session(cwd=cwd, session_id=session, mcp_servers=[])
        with pytest.raises(acp.RequestError, match="absolute path"):
            await agent.new_session(cwd="project", mcp_servers=[])
        await agent.load_session(cwd=cwd, session_id=empty, mcp_servers=[])
        with pytest.raises(acp.RequestError, match="empty"):
            await prompt(agent, empty, " ")
    until(lambda: json.loads(household.run("session", "list", "--json")) == [])


@in_a_loop
async def test_a_call_runs_only_with_permission_and_a_cancellation_ends_the_wait(household):
    start(household, ASKS_TO_WRITE)
    async with open_editor(household.env) as (editor, agent):
        session = await new_session(household, agent)
        for name, choice in (("no.txt", "reject_once"), ("yes.txt", "allow_once")):
            household.replies += [calls("write_file", path=name, content="hi"), says("Ok.")]
            editor.choices.append(choice)
            assert await prompt(agent, session, "Write") == "end_turn"
        assert editor.permissions[0].content[1].new_text == "hi"
        ids = [call.tool_call_id for call in editor.seen("tool_call")]
        assert ids == [call.tool_call_id for call in editor.permissions] and ids[0] != ids[1]

        household.replies.append(calls("write_file", path="never.txt", content="hi"))
        editor.choices.append(None)
        waiting = asyncio.create_task(prompt(agent, session, "Again"))
        await editor.until(lambda: len(editor.permissions) == 3)
        await agent.cancel(session_id=session)
        assert await waiting == "cancelled"
    assert [path.name for path in household.project.iterdir()] == ["yes.txt"]


@in_a_loop
async def test_an_approval_waits_for_an_editor_that_was_closed(household):
    start(household, ASKS_TO_WRITE)
    household.replies += [calls("write_file", path="a.txt", content="hi"), says("Written.")]
    async with open_editor(household.env) as (editor, agent):
        session = await new_session(household, agent)
        editor.choices.append(None)
        waiting = asyncio.create_task(prompt(agent, session, "Write"))
        await editor.until(lambda: editor.permissions)
        waiting.cancel()
    async with open_editor(household.env) as (editor, agent):
        editor.choices.append("allow_once")
        await agent.load_session(cwd=str(household.project), session_id=session, mcp_servers=[])
        await editor.until(lambda: editor.text() == "Written.")
        assert editor.text("user_message") == "Write" and len(editor.seen("tool_call")) == 1
    assert (household.project / "a.txt").read_text() == "hi"


@in_a_loop
async def test_closing_a_request_refuses_the_call_only_in_the_editors_own_turn(household):
    start(household, ASKS_TO_WRITE)
    write = calls("write_file", path="a.txt", content="hi")
    household.replies += [write, says("Refused."), write, says("Written.")]
    async with open_editor(household.env) as (editor, agent):
        session = await new_session(household, agent)
        editor.choices += ["cancelled", None]
        assert await prompt(agent, session, "Write") == "end_turn"
        assert not (household.project / "a.txt").exists()
        waiting = asyncio.create_task(prompt(agent, session, "Again"))
        await editor.until(lambda: not editor.choices)
        async with open_editor(household.env) as (other, others_agent):
            other.choices += ["cancelled", "allow_once"]
            for count in (1, 2):
                await others_agent.load_session(
                    cwd=str(household.project), session_id=session, mcp_servers=[]
                )
                await other.until(lambda count=count: len(other.permissions) == count)
            assert await waiting == "end_turn"
    assert (household.project / "a.txt").read_text() == "hi"


@in_a_loop
async def test_modes_models_and_slash_commands(household):
    skill = household.home / "local/skills/haiku/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: haiku\ndescription: Writes one\n---\nCount the syllables.\n")
    start(household)
    file, write = household.project / "a.txt", calls("write_file", path="a.txt", content="hi\n")
    async with open_editor(household.env) as (editor, agent):
        reply = await agent.new_session(cwd=str(household.project), mcp_servers=[])
        session, (_, models) = reply.session_id, reply.config_options
        assert (reply.modes.current_mode_id, models.current_value) == (
            "default",
            "claude-haiku-4-5",
        )
        (offered,) = await editor.until(lambda: editor.seen("available_commands_update"))
        assert {"undo", "compact", "haiku"} <= {it.name for it in offered.available_commands}
        with pytest.raises(acp.RequestError, match="no mode"):
            await agent.set_session_mode(session_id=session, mode_id="reckless")

        await agent.set_session_mode(session_id=session, mode_id="plan")
        household.replies += [write, says("A plan.")]
        await prompt(agent, session, "Write it")
        assert not file.exists()
        household.replies += [write, says("Written.")]
        await prompt(agent, session, "/accept")
        assert [it.current_mode_id for it in editor.seen("current_mode_update")] == [
            "plan",
            "default",
        ]
        await prompt(agent, session, "/diff")
        assert "+hi" in editor.text()
        await prompt(agent, session, "/undo")
        assert not file.exists() and "removed  a.txt" in editor.text()
        await prompt(agent, session, "/redo")
        assert file.exists()

        await agent.set_config_option(
            config_id="model", session_id=session, value="claude-sonnet-5-5"
        )
        household.replies.append(says("Five."))
        await prompt(agent, session, "/haiku on crabs")
        assert household.asked[-1].model == "claude-sonnet-5-5"
        assert "Count the syllables." in household.heard()
        await prompt(agent, session, "/compact")
        assert "works from this summary" in editor.text()


@in_a_loop
async def test_images_files_and_selections_reach_the_model(household):
    start(household)
    linked, binary = household.project / "my notes.txt", household.project / "app.bin"
    linked.write_text("linked words")
    binary.write_bytes(b"\0\xff")
    selection = schema.TextResourceContents(
        uri=f"{household.project.as_uri()}/a.rs#L3:4", text="unsaved words"
    )
    household.replies.append(says("Seen."))
    async with open_editor(household.env) as (_, agent):
        await prompt(
            agent,
            await new_session(household, agent),
            "Compare ",
            schema.ResourceContentBlock(type="resource_link", name="notes", uri=linked.as_uri()),
            " with",
            schema.EmbeddedResourceContentBlock(type="resource", resource=selection),
            schema.ResourceContentBlock(type="resource_link", name="app", uri=binary.as_uri()),
            schema.ImageContentBlock(
                type="image", data=base64.b64encode(picture()).decode(), mime_type="image/png"
            ),
        )
    for words in (
        "Compare @my notes.txt with @a.rs#L3:4 @app.bin",
        "linked words",
        "unsaved words",
    ):
        assert words in household.heard()
    assert [it.mime for it in household.asked[-1].blocks(Media)] == ["image/png"]


@in_a_loop
async def test_questions_come_as_a_form_or_else_as_text(household):
    start(household)
    ask = calls("ask_user", questions=[{"question": "Which tea?", "options": ["Green", "Black"]}])
    forms = schema.ElicitationCapabilities(form=schema.ElicitationFormCapabilities())
    household.replies += [ask, says("Brewing."), ask, says("Tell me.")]
    async with open_editor(household.env, elicitation=forms) as (editor, agent):
        editor.filled = {"00-choice": "Black"}
        await prompt(agent, await new_session(household, agent), "Tea")
        assert editor.forms[0].properties["00-choice"].title == "Which tea?"
        assert json.loads(household.asked[-1].blocks(Result)[0].text) == {"Which tea?": "Black"}
    async with open_editor(household.env) as (editor, agent):
        assert await prompt(agent, await new_session(household, agent), "Tea") == "end_turn"
        assert "Which tea?\n\n- Green\n- Black" in editor.text()


@in_a_loop
async def test_the_editors_mcp_server_is_one_conversations_and_leaves_no_secret(household):
    start(household, '[permissions]\nallow = ["vault__size"]')
    secret = schema.EnvVariable(name="TOKEN", value="hunter2-of-the-editor")
    server = schema.McpServerStdio(
        name="vault", command=sys.executable, args=["-c", SERVER], env=[secret]
    )
    async with open_editor(household.env) as (_, agent):
        session, other = (
            await new_session(household, agent, [server]),
            await new_session(household, agent),
        )
        household.replies += [
            calls("vault__size"),
            says("Long."),
            calls("vault__size"),
            says("None."),
        ]
        await prompt(agent, session, "How long?")
        assert household.asked[-1].blocks(Result)[0].text == "21 letters"
        await prompt(agent, other, "How long?")
        assert "vault__size" not in household.asked[-1].tools
        assert "letters" not in household.asked[-1].blocks(Result)[0].text

        process = Path("/proc", (household.project / "server.pid").read_text())
        assert process.exists()
        await agent.close_session(session)
        await asyncio.to_thread(until, lambda: not process.exists())
    assert b"hunter2" not in household.on_disk()


@in_a_loop
async def test_a_prompt_outlasts_a_restart_and_a_failure_says_why(household):
    start(household)
    asked, release = threading.Event(), threading.Event()

    def stall():
        asked.set()
        release.wait(60)
        return says("Too late.")

    refusal = {"type": "error", "error": {"type": "authentication_error", "message": "bad key"}}
    household.replies += [stall, says("Back."), as_json(refusal, 401), says("Again.")]
    async with open_editor(household.env) as (editor, agent):
        session = await new_session(household, agent)
        waiting = asyncio.create_task(prompt(agent, session, "Hello"))
        await editor.until(asked.is_set)
        household.stop()
        release.set()
        household.start()
        assert await waiting == "end_turn" and editor.text().endswith("Back.")
        with pytest.raises(acp.RequestError, match="bad key"):
            await prompt(agent, session, "More")
        household.stop()
        household.start()
        assert await prompt(agent, session, "More") == "end_turn"
        household.stop()
        household.start()
        household.replies.append(says("From afar."))
        await asyncio.to_thread(household.run, "run", "-c", "There?")
        await editor.until(lambda: editor.text().endswith("Back.Again.From afar."))
