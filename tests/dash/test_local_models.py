"""Finding and pulling local models."""

from playwright.sync_api import expect

from .steps import button, press, region, submit, visit

NAME = "acme/tiny-GGUF"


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
