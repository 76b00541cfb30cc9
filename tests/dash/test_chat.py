"""Chat with the daemon's agent, from a gateway in another process."""

import json
import re
import threading

import pytest
from playwright.sync_api import expect
from sdk.pictures import picture
from sdk.scripted import chat as dialect
from sdk.scripted.script import Media, Raw, Reply, Result, Text, Thinking, Usage

from .steps import MARKUP, button, calls, press, region, say, says, submit, visit

UNTIL_GO = "until [ -e go ]; do sleep 0.05; done; echo went"


@pytest.fixture
def chat(page, user, model):
    """Opens a new conversation in the project's folder, and returns its messages."""

    def start(config=""):
        page.goto(user.dash(model.config + config))
        user.agent = user.daemon()
        visit(page, "Chat")
        page.get_by_label("Project folder").fill(str(user.project))
        return page.get_by_role("log", name="Messages")

    return start


def test_a_reply_shows_as_markdown_with_its_cost_and_can_neither_run_nor_fetch(page, model, chat):
    text = (
        f"# Plan\n\n**Bold** and `a < b` &amp; more\n\n- [x] one\n- two\n\n| a |\n|---|\n| 1 |\n\n"
        f"```sh\necho '<b>'\n```\n\n{MARKUP}\n\n<script>alert(1)</script>\n\n"
        f"![chart]({model.url}/leak) [site]({model.url}/page) [run](javascript:alert(1))"
    )
    model.replies.append(Reply([Thinking("Let me see"), Text(text)], Usage(input=1200, output=34)))
    log = chat()
    say(page, MARKUP)
    expect(log).to_contain_text("m · 1,200 in, 34 out · $0.1200")
    expect(log.get_by_role("heading")).to_have_text("Plan")
    expect(log.locator("strong")).to_have_text("Bold")
    expect(log.get_by_role("listitem")).to_have_text(["☑ one", "two"])
    expect(log.get_by_role("cell")).to_have_text("1")
    for shown in ["a < b & more", "echo '<b>'", MARKUP, "<script>alert(1)</script>", "Let me see"]:
        expect(log).to_contain_text(shown)
    expect(log.get_by_role("link")).to_have_text(["Image: chart", "site"])
    expect(log.locator("img, script, b")).to_have_count(0)


def test_turns_of_another_client_show_their_cost_and_to_do_list_until_it_undoes_them(
    page, user, model, chat
):
    model.replies.append(says("One.", usage=Usage(input=1000, cache_read=2000)))
    model.replies.extend([calls("todo", list="- [x] Wedge\n- [ ] Throw"), says("Two.")])
    log = chat()
    user.run("run", "First")
    user.run("run", "--continue", "Second")
    region(page, "Conversations").locator(".list a").click()
    expect(log).to_contain_text("One.m · 3,000 in, 5 out · $0.1200")
    expect(log).to_contain_text("1 of 2 done[x] Wedge [ ] Throw")
    expect(region(page, "Conversation")).to_contain_text("$0.1220 in all")
    token, key = ((user.home / "run" / it).read_text() for it in ("admin.token", "gateway.key"))
    undo, owner = {"redo": False, "apply": True}, {"authorization": f"Bearer {token}"}
    assert (
        user.request("POST", "/dash/api/chats/1/undo", undo, x_api_key=key, **owner).status == 200
    )
    expect(log).not_to_contain_text("Second")


def test_what_is_too_large_or_deep_to_draw_shows_as_text_and_the_chat_goes_on(page, model, chat):
    table = "|a" * 3000 + "\n" + "|-" * 3000 + "\n" + "a\n" * 3000
    floods = [table, ">" * 600 + " deep", "*" * 9000 + "a" + "*" * 9000, "a" + " " * 90_000 + "b"]
    log = chat()
    for number, flood in enumerate(floods):
        model.replies.append(says(f"{flood}\n\nEnd {number}"))
        say(page, "More")
        expect(log).to_contain_text(f"End {number}m ·")
    expect(log.locator("td, blockquote, strong")).to_have_count(0)


def test_a_folder_may_start_at_the_home_and_is_offered_again(page, user, model, chat):
    model.replies.append(says("Here."))
    log = chat()
    page.get_by_label("Project folder").fill("project")
    say(page, "Where?")
    expect(page.get_by_role("alert")).to_contain_text("There is no folder project")
    page.get_by_label("Project folder").fill("~/project")
    press(page, "Send")
    expect(log).to_contain_text("Where?Here.")
    page.get_by_role("link", name="New", exact=True).click()
    expect(page.locator("datalist option")).to_have_attribute("value", str(user.project))


def test_a_reply_shows_as_it_streams_and_a_flood_of_emphasis_marks_stays_text(page, model, chat):
    shown, flood = threading.Event(), "_a*" * 20_000

    def pieces():
        reply = Reply([Text("The **first** part.\n\n"), Text(f"{flood} **last**")])
        for index, piece in enumerate(dialect.stream(model.turns[0], reply)):
            assert index < 3 or shown.wait(60)
            yield piece

    model.replies.append(lambda: Raw(pieces()))
    log = chat()
    say(page, "Begin")
    expect(log.locator("strong")).to_have_text("first")
    expect(button(page, "Stop")).to_be_visible()
    shown.set()
    expect(log).to_contain_text("_a* **last**")


def test_a_conversation_that_0_1_0_stored_opens_and_goes_on(page, user, model, chat):
    function = {"name": "bash", "arguments": '{"command": "df"}'}
    lines = [
        {"version": 1, "id": 7, "agent": "crab", "created_by": "ada", "title": "Disk Space"}
        | {"created_at": "2026-01-05T09:00:00Z", "uptime_secs": 0},
        {"role": "user", "content": "Is the disk full?"},
        {
            "role": "assistant",
            "tool_calls": [{"id": "c", "type": "function", "function": function}],
        },
        {"role": "tool", "content": "40%", "tool_call_id": "c"},
        {"role": "assistant", "content": "No."},
    ]
    (user.home / "sessions").mkdir()
    text = "".join(json.dumps(line) + "\n" for line in lines)
    (user.home / "sessions/crab_ada_1_disk-space.jsonl").write_text(text)
    model.replies.append(says("Still not."))
    log = chat()
    page.get_by_role("link", name="Disk Space").click()
    expect(log).to_have_text("Is the disk full?✓bashdfNo.")
    say(page, "And now?")
    expect(log).to_contain_text("Still not.")
    page.reload()
    expect(log).to_contain_text("Is the disk full?✓bashdfNo.And now?Still not.")


def test_a_running_turn_is_rejoined_steered_and_stopped(page, user, model, chat):
    stopped = threading.Event()
    model.replies.append(calls("bash", text="I will wait.", command=UNTIL_GO))
    model.replies.append(says("Steered."))
    model.replies.append(lambda: stopped.wait() and says("Too late."))
    log = chat('[permissions]\nmode = "full"\n')
    say(page, "Begin")
    expect(log.get_by_role("img", name="running")).to_be_visible()
    page.reload()
    expect(log).to_contain_text("BeginI will wait.")
    say(page, "Go left")
    expect(log).to_contain_text("Waiting for the agent's next step")
    (user.project / "go").touch()
    expect(log).to_contain_text("Go leftSent while it workedSteered.")
    assert "Go left" in model.turns[1].blocks(Text)[-1].text
    log.locator("summary").click()
    expect(log).to_contain_text(re.compile("echo went.*echo went.*went", re.DOTALL))

    say(page, "Again")
    while len(model.turns) < 3:
        page.wait_for_timeout(20)
    press(page, "Stop")
    expect(log).to_contain_text("Stopped")
    expect(button(page, "Stop")).to_have_count(0)
    stopped.set()


def test_an_edit_is_approved_by_its_diff_and_then_undone_and_redone(page, user, model, chat):
    file = user.project / "notes.txt"
    file.write_text("one\ntwo\n")
    edit = calls("edit_file", path="notes.txt", old="two", new="three", all=True)
    model.replies.extend([calls("bash", "call_0", command="echo \u202eevil"), edit, says("Done.")])
    log = chat('[permissions]\nmode = "ask"\n')
    say(page, "Edit it")
    expect(region(page, "Approval")).to_contain_text("echo \\u{202e}evil")
    expect(region(page, "Conversations")).to_contain_text("Needs you")
    press(page, "Refuse")
    expect(region(page, "Approval").locator(".added")).to_have_text("+three")
    expect(region(page, "Approval")).to_contain_text("at every occurrence")
    button(page, "Refuse").evaluate("it => it.dispatchEvent(new MouseEvent('click', {detail: 2}))")
    assert file.read_text() == "one\ntwo\n"
    button(page, "Allow once").press("Enter")
    expect(log).to_contain_text("Done.")
    assert file.read_text() == "one\nthree\n"
    page.reload()
    expect(log.locator(".removed")).to_have_text("-two")
    expect(log.get_by_role("img", name="failed")).to_be_visible()

    press(page, "Changes")
    expect(page.get_by_role("dialog").locator(".added")).to_have_text("+three")
    submit(page, "Close")
    press(page, "Undo")
    expect(page.get_by_role("dialog")).to_contain_text("notes.txt is restored")
    submit(page, "Undo")
    expect(log).to_be_empty()
    assert file.read_text() == "one\ntwo\n"
    press(page, "Redo")
    submit(page, "Redo")
    expect(log).to_contain_text("Done.")
    assert file.read_text() == "one\nthree\n"


def test_attachments_and_answers_reach_the_model_from_a_phone(page, model, chat):
    options = [{"label": "Red"}, {"label": "Blue"}]
    model.replies.append(calls("ask_user", questions=[{"question": "Which?", "options": options}]))
    model.replies.append(says("Blue it is."))
    log = chat()
    page.set_viewport_size({"width": 390, "height": 740})
    page.get_by_role("link", name="New", exact=True).click()
    picker = page.locator("input[type=file]")
    picker.set_input_files({"name": "big", "mimeType": "", "buffer": bytes(14_000_001)})
    expect(page.get_by_role("alert")).to_contain_text("14 MB in all")
    picker.set_input_files(
        [
            {"name": "a.png", "mimeType": "image/png", "buffer": picture()},
            {"name": "b.txt", "mimeType": "text/plain", "buffer": "Grüße".encode()},
        ]
    )
    say(page, "Look")
    region(page, "Question").get_by_label("Blue").check()
    press(page, "Answer")
    expect(log).to_contain_text("Blue it is.")
    page.reload()
    expect(log).to_contain_text("LookAttached: a.png, b.txt")
    expect(button(page, "Send")).to_be_in_viewport(ratio=1)
    seen = model.turns[-1]
    assert "Grüße" in "".join(block.text for block in seen.blocks(Text))
    assert [block.mime for block in seen.blocks(Media)] == ["image/png"]
    assert "Blue" in seen.blocks(Result)[0].text


def test_conversations_are_searched_outlive_a_restart_and_are_deleted(page, user, model, chat):
    model.replies.extend([says("About 1240 degrees."), says("Tomorrow."), says("Still here.")])
    log = chat()
    user.run("run", "How hot is the kiln?")
    user.run("run", "When is the market?")
    listed = region(page, "Conversations").locator(".list a")
    expect(listed).to_have_count(2)
    page.get_by_label("Search conversations").fill("kiln")
    expect(listed).to_have_count(1)
    listed.click()
    expect(log).to_contain_text("About 1240 degrees.")

    page.get_by_role("textbox", name="Message").fill("Are you there?")
    user.agent.terminate()
    user.agent.wait()
    expect(region(page, "Conversation")).to_contain_text("Reconnecting")
    press(page, "Send")
    expect(page.locator(".composer")).to_contain_text("daemon is not running")
    user.daemon()
    press(page, "Send")
    expect(log).to_contain_text(
        re.compile("How hot is the kiln.*1240 degrees.*Are you there.Still here")
    )

    press(page, "Delete this conversation")
    submit(page, "Delete")
    expect(region(page, "Conversations")).to_contain_text("None matches")
