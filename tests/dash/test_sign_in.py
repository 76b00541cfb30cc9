"""Who gets in, and to what."""

import os
import re

from playwright.sync_api import expect

from .steps import press, providers, region, visit

OWNERS = """GET chats, POST chats, GET chats/1, DELETE chats/1, POST chats/1/answer, POST chats/1/stop,
POST chats/1/undo, GET chats/1/diff, GET daemon, POST daemon, GET skills, PUT skills/a, GET mcp, PUT mcp/a,
GET jobs, POST jobs, GET jobs/1, DELETE jobs/1, GET people, GET memories, POST memories,
PUT memories/overview, GET memory, PUT memory, DELETE memory"""


def test_the_page_is_open_but_its_data_needs_the_token_and_a_link_works_once(page, user, remote):
    response = page.goto(user.dash(providers(remote, "hidden")))
    assert "default-src 'none'" in response.headers["content-security-policy"]
    visit(page, "Providers")
    link = user.link()
    with page.expect_response("**/sign-in"):
        page.goto(link)
    press(page, "Sign out")
    assert "ticket" not in page.url
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("has been used")

    page.get_by_label("Admin token").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("missing or wrong")
    page.get_by_label("Admin token").fill((user.home / "run/admin.token").read_text())
    press(page, "Sign in")
    visit(page, "Providers")
    expect(region(page, "All providers")).to_contain_text("hidden")
    visit(page, "Chat")
    expect(region(page, "For the owner")).to_contain_text("run crabtalk dash there")


def test_what_reaches_the_agents_needs_both_the_admin_token_and_the_owners_key(user):
    user.dash('admin_token = "shared"\n')
    user.daemon()
    key = (user.home / "run/gateway.key").read_text()
    assert (user.home / "run/gateway.key").stat().st_mode & 0o777 == 0o600
    admin = {"authorization": "Bearer shared"}
    for route in OWNERS.split(","):
        method, path = route.split()

        def status(method=method, path=path, **headers):
            return user.request(method, f"/dash/api/{path}", {}, **headers).status

        assert [status(), status(x_api_key=key), status(**admin)] == [401, 401, 403], route
        assert status(**admin, x_api_key=key, origin="http://example.invalid") == 403, route
    assert user.request("GET", "/dash/api/chats", **admin, x_api_key=key).status == 200
    assert user.request("POST", "/dash/api/reload", **admin).status == 403


def test_only_the_owner_may_name_a_variable_in_a_provider(user, remote):
    user.env["PRIVATE"] = "the-owners"
    user.dash('admin_token = "shared"\n' + providers(remote, "one"))
    admin, secret = {"authorization": "Bearer shared"}, {"api_key": "${PRIVATE}"}
    new = {"name": "two", "base_url": f"{remote.url}/v1", **secret}
    for method, path, body in [
        ("POST", "probe", new),
        ("POST", "providers", new),
        ("POST", "probe/one", secret),
        ("PATCH", "providers/one", {"models": ["${PRIVATE}"]}),
    ]:
        assert user.request(method, f"/dash/api/{path}", body, **admin).status == 403, path
    key = (user.home / "run/gateway.key").read_text()
    assert user.request("POST", "/dash/api/probe", new, x_api_key=key, **admin).status == 200
    assert remote.listed_with == ["Bearer the-owners"]


def test_a_gateway_with_a_config_file_of_its_own_reaches_no_agent(user):
    user.dash()
    key = (user.home / "run/gateway.key").read_text()
    file = user.project / "team.toml"
    file.write_text('admin_token = "shared"\n')
    gateway = user.spawn("serve", "--config", file, "--bind", "127.0.0.1:0")
    user.url = "http://" + re.search(r"listening on (\S+)", gateway.stdout.readline())[1]
    reply = user.request("GET", "/dash/api/chats", authorization="Bearer shared", x_api_key=key)
    assert reply.status == 403


def test_the_browser_gets_its_ticket_from_a_private_file_and_not_its_command_line(page, user):
    user.dash()
    pipe = user.project / "opened"
    os.mkfifo(pipe)
    user.env["BROWSER"] = f"sh -c 'printf %s $0 > {pipe}'"
    user.run("dash")
    opened = pipe.read_text()
    file = user.home / "run/dash.html"
    assert (opened, file.stat().st_mode & 0o777) == (file.as_uri(), 0o600)
    tab = page.context.browser.new_page()
    tab.goto(opened)
    visit(tab, "Memories")
    expect(region(tab, "Entries")).to_be_visible()
    tab.close()


def test_a_page_that_is_opened_while_the_gateway_is_down_recovers(page, user, remote):
    config = providers(remote, "one")
    page.goto(user.dash(config))
    expect(region(page, "Requests")).to_be_visible()
    user.gateway.terminate()
    user.gateway.wait()
    visit(page, "Providers")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    user.dash(config, listen=user.url.removeprefix("http://"))
    expect(region(page, "All providers")).to_contain_text("one")
    expect(page.get_by_role("alert")).to_have_count(0)
    visit(page, "Memories")
    expect(region(page, "For the owner")).to_be_visible()
