"""Finding and pulling local models."""

from playwright.sync_api import expect

from .steps import button, press, region, submit, visit

NAME = "acme/tiny-GGUF"


def test_what_an_earlier_pull_left_is_listed_and_can_be_discarded(page, user):
    folder = user.home / "models/acme+tiny-gguf"
    folder.mkdir(parents=True)
    (folder / "tiny.gguf.part").write_bytes(bytes(3_000_000))
    page.goto(user.dash())
    visit(page, "Local models")
    expect(region(page, "Pulls")).to_contain_text("Unfinished3 MB are kept")
    press(page, f"Discard {NAME.lower()}")
    submit(page, "Remove")
    assert not folder.exists()


def test_a_pull_shows_its_progress_by_its_button_and_stays_listed_when_cancelled(
    page, user, remote
):
    page.goto(user.dash())
    visit(page, "Local models")
    page.get_by_label("Model search").fill("tiny")
    press(page, "Search")
    button(page, f"Pull {NAME}").press("Enter")
    expect(region(page, "Find a model")).to_contain_text("2 MB of 4 MB")
    expect(button(page, f"Cancel pulling {NAME}")).to_be_focused()
    page.reload()
    button(page, f"Cancel {NAME}").press("Enter")
    expect(button(page, f"Resume {NAME}")).to_be_focused()
    expect(region(page, "Pulls")).to_contain_text("Cancelled")
    assert remote.download_ended.wait(60)
    press(page, f"Discard {NAME}")
    submit(page, "Remove")
    expect(region(page, "Pulls")).to_have_count(0)
    assert not list((user.home / "models").glob("acme*"))
