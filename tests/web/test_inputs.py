"""The page's inputs, typed key by key. Request interception controls when each response arrives."""

import pytest
from playwright.sync_api import expect

from benchmarks.live_page import start_server


def open_node(page, node):
    page.locator(f'.card[data-node="{node}"] h2').click()


def hold_next_posterior(page, trigger):
    """Call `trigger`, hold the request that it causes, and return a function that delivers the response."""
    routes = []
    page.route("**/api/posterior", lambda route: routes.append(route), times=1)
    with page.expect_request("**/api/posterior"):
        trigger()
    while not routes:
        page.evaluate("0")  # lets Playwright dispatch the route event

    def deliver_response():
        expect(page.locator("body")).to_have_attribute("aria-busy", "true")
        routes[0].continue_()
        expect(page.locator("body")).to_have_attribute("aria-busy", "false")

    return deliver_response


def observe_alarm(page):
    return hold_next_posterior(page, lambda: page.click('[data-state="true"]'))


def submit_and_get_evidence(page):
    with page.expect_request("**/api/posterior") as request:
        page.keyboard.press("Enter")
    return request.value.post_data_json["evidence"]


@pytest.mark.parametrize("keys_before_response", range(5))
def test_response_does_not_disturb_a_weight_being_typed(diagnosis_page, keys_before_response):
    page = diagnosis_page
    open_node(page, "oil")
    page.get_by_label("Weight of full").click()
    page.keyboard.type("0.1")
    deliver_response = hold_next_posterior(page, page.get_by_label("Weight of low").click)
    page.keyboard.type("0.75"[:keys_before_response])
    deliver_response()
    page.keyboard.type("0.75"[keys_before_response:])
    expect(page.get_by_label("Weight of low")).to_have_value("0.75")
    assert submit_and_get_evidence(page) == {"oil": {"full": 0.1, "low": 0.75}}


@pytest.mark.parametrize("label", ["Evidence", "Probability of exceeding", "Find a node"])
def test_response_preserves_the_text_and_the_caret(diagnosis_page, label):
    page = diagnosis_page
    open_node(page, "temperature")
    deliver_response = observe_alarm(page)
    page.get_by_label(label, exact=True).click()
    page.keyboard.type("7.5")
    page.keyboard.press("ArrowLeft")
    deliver_response()
    page.keyboard.type("2")
    expect(page.get_by_label(label, exact=True)).to_have_value("7.25")


def test_model_reload_does_not_disturb_typing(page, tmp_path):
    (path := tmp_path / "model.yaml").write_text("nodes:\n  x: Normal(1, 1)\n")
    with start_server(path) as (url, _):
        page.goto(url)
        open_node(page, "x")
        page.get_by_label("Evidence", exact=True).click()
        page.keyboard.type("0.")
        path.write_text("nodes:\n  x: Normal(20, 1)\n")
        expect(page.locator(".card .mean")).to_have_text("20")
        page.keyboard.type("75")
        assert submit_and_get_evidence(page) == {"x": "0.75"}


def test_response_does_not_replace_the_scenario_list(diagnosis_page):
    deliver_response = observe_alarm(diagnosis_page)
    select = diagnosis_page.get_by_label("Scenario of case A").element_handle()
    deliver_response()
    assert select.evaluate("element => element.isConnected")


def test_response_during_a_click_does_not_cancel_it(diagnosis_page):
    page = diagnosis_page
    routes = []
    page.route("**/api/posterior", lambda route: routes.append(route), times=1)
    page.click('[data-state="true"]')
    page.hover('[data-state="worn"]')
    page.mouse.down()
    while not routes:
        page.evaluate("0")
    routes[0].continue_()
    page.evaluate("async () => { window.pageState = (await import('/static/state.js')).state; }")
    while page.evaluate("pageState.cases[0].isBusy"):
        pass
    page.mouse.up()
    expect(page.get_by_label("Clear bearing")).to_be_visible()


@pytest.mark.parametrize("text", ["0,5", "1.5m", "1 000", "0x10", "1e", "1e999", "1e-999", "1.2.3", "-1"])
def test_invalid_weight_is_rejected_with_a_message(diagnosis_page, text):
    page = diagnosis_page
    open_node(page, "oil")
    page.get_by_label("Weight of low").click()
    page.keyboard.type(f"{text}\n")
    expect(page.locator(".editor .error:visible")).to_contain_text(f'Weight of low was not applied: "{text}"')
    expect(page.locator(".chip")).to_have_count(0)
    page.keyboard.press("Control+A")
    page.keyboard.type("5e-1")
    assert submit_and_get_evidence(page) == {"oil": {"full": 1, "low": 0.5}}
    expect(page.locator(".editor .error:visible")).to_have_count(0)


@pytest.mark.parametrize("text", ["70,5", "1.5m"])
def test_invalid_threshold_and_value_are_rejected_with_a_message(diagnosis_page, text):
    page = diagnosis_page
    open_node(page, "temperature")
    page.get_by_label("Probability of exceeding").click()
    page.keyboard.type(text)
    expect(page.locator(".exceeding .error")).to_contain_text(f'"{text}" is not a number')
    expect(page.locator(".exceedance")).to_be_empty()
    page.get_by_label("Evidence", exact=True).click()
    page.keyboard.type(f"{text}\n")
    expect(page.locator("#notices")).to_contain_text(text)
    expect(page.locator("#cases .status")).to_have_text("no answer")


def test_editor_follows_evidence_that_is_changed_elsewhere(diagnosis_page):
    page = diagnosis_page
    open_node(page, "oil")
    page.get_by_label("Weight of low").click()
    page.keyboard.type("3\n")
    page.click('[data-state="full"]')
    expect(page.get_by_label("Weight of low")).to_have_value("")
    expect(page.get_by_role("checkbox", name="full")).to_be_checked()
    page.get_by_role("button", name="Clear", exact=True).click()
    expect(page.get_by_role("checkbox", name="full")).not_to_be_checked()
    expect(page.locator(".chip")).to_have_count(0)
