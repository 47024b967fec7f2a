import pytest
from playwright.sync_api import expect

from benchmarks.live_page import CHROMIUM_PATH, launch_chromium, start_server

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM_PATH is None:
        pytest.skip("Chromium is not on PATH")
    with launch_chromium() as instance:
        yield instance


@pytest.fixture
def page(browser):
    """A tab that fails the test if a script throws an exception or sends a request to another host."""
    context = browser.new_context(viewport={"width": 1400, "height": 900})
    tab, errors = context.new_page(), []
    tab.on("pageerror", lambda error: errors.append(str(error)))
    tab.on("request", lambda request: "//127.0.0.1:" in request.url or errors.append(request.url))
    tab.set_default_timeout(60_000)
    yield tab
    context.close()
    assert errors == []


@pytest.fixture(scope="module")
def url():
    with start_server("example:diagnosis") as (server_url, _):
        yield server_url


@pytest.fixture
def diagnosis_page(page, url):
    page.goto(url)
    expect(page.locator('.card[data-node="load"]')).to_contain_text("mean")
    return page
