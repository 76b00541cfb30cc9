"""Providers, and their models' weights, pins and prices."""

import re
import tomllib

from playwright.sync_api import expect

from .steps import (
    MARKUP,
    PRICE,
    button,
    fill,
    press,
    providers,
    pulled,
    region,
    reloaded,
    submit,
    type_keys,
    visit,
)


def saved(user):
    return tomllib.loads(user.config.read_text())


def test_a_provider_is_added_and_its_request_shows_in_the_tail_with_markup_as_text(
    page, user, remote
):
    remote.models = [MARKUP]
    price = f"[pricing.'{MARKUP}']\nprompt_cost_per_million = 100\n"
    page.goto(user.dash(f"# Mine.\n{price}"))
    visit(page, "Providers")
    press(page, "Add provider")
    fill(page, name="acme", base_url=f"{remote.url}/v1", api_key="sk-typed-into-the-page")
    press(page, "Test")
    expect(page.get_by_role("dialog")).to_contain_text("lists 1 model")
    submit(page)
    expect(region(page, "All providers")).to_contain_text(MARKUP)
    assert "# Mine." in user.config.read_text()
    assert "sk-typed-into-the-page" not in page.content()

    visit(page, "Overview")
    expect(region(page, "Requests")).to_contain_text("No requests yet")
    assert user.chat(MARKUP) == 200
    assert remote.keys == ["Bearer sk-typed-into-the-page"]
    row = region(page, "Requests").locator("tbody tr")
    for text in ["200", "anonymous", MARKUP, "acme", "1,200 / 34", "$0.12"]:
        expect(row).to_contain_text(text)
    expect(region(page, "Spend")).to_contain_text(f"{MARKUP} $0.12")
    expect(page.locator("main img")).to_have_count(0)
    visit(page, "Providers")
    expect(region(page, "All providers")).to_contain_text("Healthy")


def test_typed_weights_and_a_pin_chosen_by_arrows_are_saved_once_and_as_typed(page, user, remote):
    page.goto(user.dash(providers(remote, "one", "two", models=["m", "other"])))
    writes = []
    page.on("request", lambda it: it.method in ("PUT", "PATCH") and writes.append(it.post_data))
    visit(page, "Models")
    button(page, "Route m").press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Also its weight for other")
    page.keyboard.press("Control+a")
    type_keys(page, "70\t3")
    reloaded(page)
    type_keys(page, "0\n")
    expect(region(page, "All models")).to_contain_text("one 70%two 30%")
    expect(button(page, "Route m")).to_be_focused()

    page.keyboard.press("Enter")
    page.get_by_label("Pin", exact=True).focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    submit(page)
    expect(region(page, "All models")).to_contain_text("two Pinned")
    assert writes == ['{"weight":70}', '{"weight":30}', '{"provider":"two"}']


def test_an_edit_changes_only_its_own_lines_and_keeps_what_was_changed_by_hand(page, user, remote):
    user.env["KEY"] = "from-the-environment"
    pins = '[pins]\n# For the cache.\nm = "two"\n\n'
    two = providers(remote, "two", models=["m", "old"]) + 'api_key = "${KEY}" # Work.\n'
    page.goto(user.dash(pins + providers(remote, "one") + two))
    visit(page, "Providers")
    press(page, "Edit two")
    before = user.config.read_text()
    user.config.write_text(before.replace('"old"', '"old", "by-hand"'))
    fill(page, timeout="90", models="m, new")
    submit(page)
    after = before.replace('"old"', '"by-hand", "new"') + "timeout = 90\n"
    assert user.config.read_text() == after
    assert user.chat("m") == 200
    assert remote.keys == ["Bearer from-the-environment"]

    visit(page, "Models")
    press(page, "Route m")
    page.get_by_label("Pin", exact=True).select_option("")
    submit(page)
    assert user.config.read_text() == after.replace('m = "two"\n', "")


def test_a_pin_goes_with_its_model_or_its_provider_and_the_page_says_so(page, user, remote):
    local = pulled(user)
    models = ["m", "n", local]
    pins = f'[pins]\nm = "two"\nn = "two"\n"{local}" = "local"\n'
    page.goto(user.dash(providers(remote, "one", "two", models=models) + pins))
    visit(page, "Providers")
    press(page, "Edit two")
    fill(page, models="n")
    submit(page)
    expect(page.locator("#toast")).to_contain_text("m is no longer pinned")
    press(page, "Remove two")
    submit(page, "Remove")
    expect(page.locator("#toast")).to_contain_text("n is no longer pinned")
    visit(page, "Local models")
    press(page, f"Remove {local}")
    submit(page, "Remove")
    expect(page.locator("#toast")).to_contain_text(f"{local} is no longer pinned")
    assert [user.chat(model) for model in models] == [200] * 3


def test_a_pulled_model_that_a_provider_also_lists_can_be_pinned_to_this_machine(
    page, user, remote
):
    name = pulled(user)
    page.goto(user.dash(providers(remote, "cloud", models=[name])))
    visit(page, "Models")
    press(page, f"Route {name}")
    page.get_by_label("Pin", exact=True).select_option("local")
    submit(page)
    expect(region(page, "All models")).to_contain_text("local PinnedFree")
    user.chat(name)
    assert remote.keys == []


def test_a_failure_shows_by_itself_and_a_new_provider_of_that_name_does_not_inherit_it(
    page, user, remote
):
    broken = providers(remote, "one", path="/broken") + "max_retries = 0\n"
    page.goto(user.dash(broken + providers(remote, "two") + '[pins]\nm = "one"\n'))
    visit(page, "Providers")
    button(page, "Edit one").focus()
    assert user.chat("m") == 500
    expect(region(page, "All providers")).to_contain_text("Failing")
    expect(button(page, "Edit one")).to_be_focused()

    press(page, "Remove one")
    submit(page, "Remove")
    press(page, "Add provider")
    fill(page, name="one", base_url=f"{remote.url}/v1")
    submit(page)
    expect(page.get_by_text("Not used yet")).to_have_count(2)


def test_the_path_of_a_url_with_a_masked_part_can_be_changed_but_not_its_host(page, user, remote):
    user.env["SIGNATURE"] = "hidden"
    page.goto(user.dash(providers(remote, "one", path="/old/v1?sig=${SIGNATURE}")))
    visit(page, "Providers")
    press(page, "Edit one")
    shown = page.get_by_label("Base URL").input_value()
    assert shown.endswith("?sig=****")
    fill(page, base_url=shown.replace("127.0.0.1", "localhost"))
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("type the whole address")
    fill(page, base_url=shown.replace("/old", "/new"))
    submit(page)
    assert saved(user)["providers"]["one"]["base_url"] == remote.url + "/new/v1?sig=${SIGNATURE}"
    assert user.chat("m") == 200
    assert remote.paths == ["/new/v1/chat/completions?sig=hidden"]


def test_empty_models_are_asked_for_and_cancelling_meanwhile_saves_nothing(page, user, remote):
    remote.models = ["a", "b"]
    page.goto(user.dash(providers(remote, "one")))
    before = user.config.read_text()
    visit(page, "Providers")
    remote.may_list.clear()
    press(page, "Edit one")
    fill(page, models="", timeout="5")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_have_text("Working…")
    submit(page, "Cancel")
    remote.may_list.set()
    reloaded(page)
    assert user.config.read_text() == before

    press(page, "Edit one")
    fill(page, models="")
    submit(page)
    assert saved(user)["providers"]["one"]["models"] == ["a", "b"]


def test_a_test_sends_no_saved_key_to_another_host_and_fails_no_kind_for_having_no_list(
    page, user, remote
):
    page.goto(user.dash(providers(remote, "one") + 'api_key = "sk-saved"\n'))
    elsewhere = remote.url.replace("127.0.0.1", "localhost") + "/v1"
    visit(page, "Providers")
    press(page, "Edit one")
    fill(page, base_url=elsewhere)
    press(page, "Test")
    expect(page.get_by_role("alert")).to_contain_text("no saved secret to another host")
    press(page, "Cancel")
    press(page, "Add provider")
    fill(page, name="one", base_url=elsewhere)
    press(page, "Test")
    expect(page.get_by_role("alert")).to_contain_text("already exists")
    assert remote.listed_with == []

    fill(page, name="another")
    for kind in ["azure", "llama_cpp"]:
        page.get_by_label("Kind").select_option(kind)
        with page.expect_response(lambda it: "/probe" in it.url):
            press(page, "Test")
        expect(page.get_by_role("alert")).to_contain_text("Not tested")
        expect(page.get_by_role("alert")).not_to_contain_class("bad")


def test_changing_the_kind_or_the_url_of_a_preset_leaves_the_other_as_it_was(page, user, remote):
    tables = "[provider.claude]\nmodels = ['a']\n[provider.deepseek]\nmodels = ['b']\n"
    page.goto(user.dash(tables + "standard = 'openai'\n"))
    visit(page, "Providers")
    press(page, "Edit claude")
    fill(page, base_url=remote.url)
    submit(page)
    press(page, "Edit deepseek")
    page.get_by_label("Kind").select_option("anthropic")
    submit(page)
    deepseek = "https://api.deepseek.com/v1"
    assert saved(user)["provider"] == {
        "claude": {"models": ["a"], "kind": "anthropic", "base_url": remote.url},
        "deepseek": {"models": ["b"], "kind": "anthropic", "base_url": deepseek},
    }

    press(page, "Add provider")
    page.get_by_label("Preset").select_option("cloudflare")
    expect(page.locator("[name=base_url]:invalid")).to_have_count(1)
    expect(page.get_by_placeholder("dash.cloudflare.com")).to_be_visible()


def test_a_model_without_a_price_says_so_and_is_found_among_300_to_get_one(page, user, remote):
    models = [f"model-{number}" for number in range(300)]
    page.goto(user.dash(providers(remote, "one", models=models) + "[pricing.model-299]\n"))
    assert user.chat("model-299") == 200
    expect(page.locator(".notice.warn")).to_contain_text("Spend leaves out model-299")
    region(page, "Requests").get_by_role("link", name="No price").click()
    expect(region(page, "All models").locator("tbody tr")).to_have_count(1)
    press(page, "Set price of model-299")
    fill(page, prompt="100", completion="0.5")
    submit(page)
    expect(region(page, "All models")).to_contain_text("$100.00 / $0.50")
    page.get_by_label("Find a model").fill("model-17 ")
    expect(region(page, "All models").locator("tbody tr")).to_have_count(11)


def test_a_price_under_a_misspelt_key_is_refused_with_the_key_that_was_meant(user, capfd):
    for typed, meant in [("input", "prompt"), ("output", "completion")]:
        user.config.write_text(f"[pricing.m]\n{typed}_cost_per_million = 3\n")
        assert user.spawn("dash", "--no-open").wait(60) != 0
        assert f"did you mean `{meant}_cost_per_million`" in capfd.readouterr().err


def test_a_model_that_a_pattern_serves_can_be_given_a_price(page, user, remote):
    page.goto(user.dash(providers(remote, "one", models=["acme-*"])))
    assert user.chat("acme-7") == 200
    expect(page.locator(".notice.warn")).to_contain_text("Spend leaves out acme-7")
    region(page, "Requests").get_by_role("link", name="No price").click()
    press(page, "Set a price for acme-7")
    fill(page, prompt="100", completion="0")
    submit(page)
    assert user.chat("acme-7") == 200
    visit(page, "Overview")
    expect(region(page, "Requests")).to_contain_text("$0.1200")


def test_a_gateway_with_a_file_of_its_own_gets_dynamic_providers(page, user, remote):
    file, text = user.project / "team.toml", 'admin_token = "shared"\n' + providers(remote, "fixed")
    file.write_text(text)
    gateway = user.spawn("serve", "--config", file, "--bind", "127.0.0.1:0")
    user.url = "http://" + re.search(r"listening on (\S+)", gateway.stdout.readline())[1]
    page.goto(f"{user.url}/dash#providers")
    page.get_by_label("Admin token").fill("shared")
    press(page, "Sign in")
    expect(region(page, "All providers")).to_contain_text("Set in the config file")
    press(page, "Add provider")
    fill(page, name="added", base_url=f"{remote.url}/old/v1?sig=hidden", models="n")
    submit(page)
    press(page, "Edit added")
    fill(page, base_url=f"{remote.url}/new/v1?sig=****", models="n, o")
    submit(page)
    assert user.chat("o") == 200
    assert remote.paths == ["/new/v1/chat/completions?sig=hidden"]
    press(page, "Remove added")
    submit(page, "Remove")
    assert (user.chat("o"), file.read_text()) == (404, text)


def test_reload_reaches_a_gateway_that_is_not_the_daemons(page, user, remote):
    page.goto(user.dash(providers(remote, "one") + PRICE))
    visit(page, "Models")
    for price in ["7", "8"]:
        user.config.write_text(providers(remote, "one") + PRICE.replace("1000", price))
        assert "reloaded" in user.run("--reload")
        expect(region(page, "All models")).to_contain_text(f"${price}.00 /")
        if price == "7":
            user.daemon()


def test_a_retired_model_is_named_on_the_overview_and_among_the_providers(page, user, remote):
    page.goto(user.dash(providers(remote, "openai", models=["gpt-5-mini", "m"])))
    for name in ["Providers", "Overview"]:
        visit(page, name)
        expect(page.locator(".notice.warn")).to_contain_text(
            "gpt-5-mini at openai was retired on 2026-12-11"
        )


def test_the_example_in_the_api_reference_names_a_model_that_is_served(page, user, remote):
    user.dash(providers(remote, "one", models=["an-embedder", "m"]))
    page.goto(f"{user.url}/docs")
    example = page.locator("#post-v1-chat-completions")
    page.wait_for_load_state("networkidle")
    assert '"model": "m"' in example.get_by_label("Body").input_value()
    press(example, "Send")
    expect(example.get_by_role("status")).to_contain_text("200")
