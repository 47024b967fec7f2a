"""The page in a browser. The numbers that it shows are checked against the API."""

import csv
import json

import pytest
from playwright.sync_api import expect

import finebayes as fb
from benchmarks.live_page import start_server
from finebayes import examples


@pytest.fixture(scope="module")
def network():
    return fb.load(examples.path("diagnosis"))


def get_card(page, node):
    return page.locator(f".card[data-node={json.dumps(node)}]")


def wait_until_idle(page):
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def parse_probability(text):
    return float(text.removesuffix("%")) / 100 if text.endswith("%") else float(text)


def assert_cards_match(page, posterior, case=0):
    wait_until_idle(page)
    for node in ("bearing", "oil"):
        displayed = get_card(page, node).locator(f".figure.case-{case}").all_inner_texts()
        # Percentages have one decimal.
        assert list(map(parse_probability, displayed)) == pytest.approx(
            list(posterior[node].probs.values()), abs=6e-4
        )
    mean = get_card(page, "load").locator(f".case-{case} .mean").inner_text()
    assert float(mean) == pytest.approx(posterior["load"].mean(), abs=1e-4)


def enter_evidence(page, node, observation):
    get_card(page, node).locator("h2").click()
    page.get_by_label("Evidence", exact=True).fill(observation)
    page.keyboard.press("Enter")


def test_clicks_set_extend_and_clear_evidence(diagnosis_page, network):
    assert_cards_match(diagnosis_page, network.infer())
    diagnosis_page.click('[data-state="true"]')
    assert_cards_match(diagnosis_page, network.infer({"alarm": "true"}))
    diagnosis_page.click('[data-state="worn"]')
    diagnosis_page.click('[data-state="cracked"]', modifiers=["Shift"])
    assert_cards_match(diagnosis_page, network.infer({"alarm": "true", "bearing": ["worn", "cracked"]}))
    diagnosis_page.click('[data-state="true"]')
    diagnosis_page.get_by_label("Clear bearing").click()
    assert_cards_match(diagnosis_page, network.infer())


def test_values_ranges_and_weights_persist_across_a_reload(diagnosis_page, network):
    enter_evidence(diagnosis_page, "temperature", "82")
    enter_evidence(diagnosis_page, "vibration", ">4")
    get_card(diagnosis_page, "oil").locator("h2").click()
    diagnosis_page.get_by_label("Weight of low").fill("0.2")
    diagnosis_page.keyboard.press("Enter")
    expect(diagnosis_page.locator(".chip")).to_have_count(3)
    posterior = network.infer({"temperature": 82, "vibration": ">4", "oil": {"full": 1, "low": 0.2}})
    assert_cards_match(diagnosis_page, posterior)
    diagnosis_page.reload()
    expect(get_card(diagnosis_page, "load")).to_contain_text("mean")
    assert_cards_match(diagnosis_page, posterior)


def test_a_drag_on_the_density_observes_a_range(diagnosis_page, network):
    get_card(diagnosis_page, "temperature").locator("h2").click()
    chart = diagnosis_page.get_by_role("img", name="Density")
    chart.drag_to(chart, source_position={"x": 220, "y": 80}, target_position={"x": 300, "y": 80})
    name, _, observation = diagnosis_page.locator(".chip button").first.inner_text().split()
    assert name == "temperature" and ".." in observation
    assert_cards_match(diagnosis_page, network.infer({name: observation}))


def test_scenarios_can_be_compared_and_their_evidence_cleared(diagnosis_page, network):
    diagnosis_page.get_by_role("button", name="Compare").click()
    diagnosis_page.get_by_label("Scenario of case B").select_option("hot_and_shaking")
    expect(get_card(diagnosis_page, "oil").locator(".figure")).to_have_count(4)
    assert_cards_match(diagnosis_page, network.infer(), case=0)
    assert_cards_match(diagnosis_page, network.infer(scenario="hot_and_shaking"), case=1)
    diagnosis_page.get_by_label("Clear temperature").click()
    assert_cards_match(diagnosis_page, network.infer({"vibration": 5.5}), case=1)


def test_an_open_node_shows_quantiles_exceedance_bounds_and_a_tornado(diagnosis_page, network):
    temperature = network.infer()["temperature"]
    get_card(diagnosis_page, "temperature").locator("h2").click()
    expect(diagnosis_page.locator(".summary .figure")).to_have_count(7)
    displayed = diagnosis_page.locator(".summary .figure").all_inner_texts()
    expected = [temperature.mean(), temperature.std(), *temperature.ppf([0.05, 0.25, 0.5, 0.75, 0.95])]
    assert list(map(float, displayed)) == pytest.approx(expected, rel=1e-3)

    diagnosis_page.get_by_label("Probability of exceeding").fill("75")
    diagnosis_page.locator("#k").fill("2")
    low, high = diagnosis_page.locator(".exceedance small:not(:empty)").inner_text().split(" to ")
    assert (parse_probability(low), parse_probability(high)) == pytest.approx(
        temperature.bounds(k=2).sf(75), abs=2e-3
    )
    assert parse_probability(diagnosis_page.locator(".exceedance .figure").inner_text()) == pytest.approx(
        temperature.sf(75), abs=6e-4
    )
    expect(diagnosis_page.locator(".chart .band")).to_be_visible()
    expect(get_card(diagnosis_page, "oil").locator(".whisker")).to_have_count(2)

    diagnosis_page.get_by_text("What moves it most").click()
    expect(diagnosis_page.locator(".tornado li").first).to_contain_text(
        network.sensitivity("temperature", above=75).bars[0].name
    )


def test_table_and_csv_download_match_the_api(diagnosis_page, network):
    diagnosis_page.get_by_label("Scenario of case A").select_option("hot")
    diagnosis_page.get_by_role("button", name="Table").click()
    wait_until_idle(diagnosis_page)
    posterior = network.infer(scenario="hot")
    displayed = diagnosis_page.locator('#table [data-node="oil"] .figure').all_inner_texts()
    assert list(map(parse_probability, displayed)) == pytest.approx(
        list(posterior["oil"].probs.values()), abs=6e-4
    )
    values = {(row["node"], row["quantity"]): float(row["value"]) for row in download_rows(diagnosis_page)}
    assert values["bearing", "P(worn)"] == pytest.approx(posterior["bearing"].probs["worn"])
    assert values["vibration", "quantile 0.95"] == pytest.approx(posterior["vibration"].ppf(0.95))


def download_rows(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_keyboard_navigation_and_evidence_entry(diagnosis_page, network):
    keyboard = diagnosis_page.keyboard
    keyboard.type("/temp\n")
    keyboard.type("82\n")
    keyboard.press("Escape")
    expect(get_card(diagnosis_page, "temperature")).to_be_focused()
    keyboard.press("ArrowDown")
    expect(get_card(diagnosis_page, "alarm")).to_be_focused()
    keyboard.type("/bearing\n")
    keyboard.press("Escape")
    keyboard.press("2")
    assert_cards_match(diagnosis_page, network.infer({"temperature": 82, "bearing": "worn"}))
    keyboard.press("Delete")
    assert_cards_match(diagnosis_page, network.infer({"temperature": 82}))


def test_invalid_evidence_shows_an_error_and_no_stale_results(diagnosis_page, network):
    enter_evidence(diagnosis_page, "load", "7")
    expect(diagnosis_page.locator("#notices")).to_contain_text("load")
    assert get_card(diagnosis_page, "oil").locator(".figure").all_inner_texts() == ["", ""]
    diagnosis_page.get_by_label("Clear load").click()
    assert_cards_match(diagnosis_page, network.infer())
    expect(diagnosis_page.locator("#notices")).to_be_empty()


def test_non_convergence_is_reported(page):
    with start_server(
        "example:diagnosis", "--method", "flat", "--tol", "1e-9", "--memory", "1MB", "--seconds", "600"
    ) as (
        url,
        _,
    ):
        page.goto(url)
        expect(page.locator("#notices")).to_contain_text("Not converged")
        expect(page.locator("#cases")).to_contain_text("not converged")


def test_model_file_is_reloaded_and_names_are_escaped(page, tmp_path):
    markup, formula = "<img src=x onerror=alert(1)>", "=1+1"

    def write_model(p):
        node = {
            "states": [markup, "b"],
            "table": [p, 0.75],
            "label": markup,
            "description": markup,
            "unit": formula,
        }
        file.write_text(
            json.dumps({"nodes": {"constructor": node}, "scenarios": {markup: {"constructor": markup}}})
        )

    file = tmp_path / "model.yaml"
    write_model(0.25)
    with start_server(file) as (url, _):
        page.goto(url)
        expect(get_card(page, "constructor")).to_contain_text("25.0%")
        get_card(page, "constructor").locator("h2").click()
        expect(page.locator("#inspector h2")).to_contain_text(markup)
        assert page.locator("img").count() == 1  # the logo
        assert download_rows(page)[0]["unit"] == f"'{formula}"

        write_model(0.9)
        expect(page.locator("#notices")).to_contain_text("constructor")
        file.write_text("nodes:\n  constructor: {states: [a, b], table: [0.4, 0.6]}\n  x: Normal(3, 1)\n")
        expect(get_card(page, "constructor")).to_contain_text("40.0%")
        expect(get_card(page, "x").locator(".mean")).to_have_text("3")
        expect(page.locator("#notices")).to_be_empty()


def test_a_node_among_a_thousand_can_be_found_and_observed(page, tmp_path):
    table = [[0.9, 0.1], [0.2, 0.8]]
    nodes = {
        f"n{i}": {"states": ["a", "b"], "parents": [f"n{(i - 1) // 3}"], "table": table}
        for i in range(1, 1000)
    }
    file = tmp_path / "tree.yaml"
    file.write_text(json.dumps({"nodes": {"n0": {"states": ["a", "b"], "table": [0.5, 0.5]}, **nodes}}))
    with start_server(file) as (url, _):
        page.goto(url)
        expect(page.locator(".card")).to_have_count(1000)
        page.keyboard.type("/n300\n")
        get_card(page, "n300").locator('[data-state="b"]').click()
        assert page.locator(".card .state").count() < 400  # only the cards in the viewport are rendered
        page.get_by_role("button", name="Nearby only").click()
        expect(page.locator(".card")).to_have_count(8)
        expect(get_card(page, "n901").locator(".figure")).to_have_text(["20.0%", "80.0%"])


def test_one_network_of_a_file_can_be_shown_alone(page, tmp_path):
    file = tmp_path / "parts.yaml"
    file.write_text("nodes:\n  a.x: Normal(1, 1)\n  b.y: Normal(`a.x`, 1)\n  b.z: 2 * `b.y`\n")
    with start_server(file, "-e", "a.x=5") as (url, _):
        page.goto(url)
        page.get_by_label("Network to show").select_option("b")
        expect(page.locator(".card")).to_have_count(2)
        expect(get_card(page, "b.z").locator(".mean")).to_have_text("10")


def test_token_works_in_a_second_tab_and_beside_another_server(diagnosis_page, url):
    context, base_url = diagnosis_page.context, url.partition("?")[0]
    with start_server("example:project") as (other_url, _):
        other_page = context.new_page()
        other_page.goto(other_url)
        expect(get_card(other_page, "late")).to_contain_text("%")
        for tab_url in (url, base_url):
            tab = context.new_page()
            tab.goto(tab_url)
            expect(get_card(tab, "load")).to_contain_text("mean")
        other_page.reload()
        expect(get_card(other_page, "late")).to_contain_text("%")
    assert context.cookies() == []


@pytest.mark.parametrize("query", ["", "?token=wrong", "?token=%E2%82%AC"])
def test_page_without_the_token_shows_only_an_error(page, url, query):
    page.goto(url.partition("?")[0] + query)
    expect(page.locator("#notices")).to_contain_text("Open the full URL")
    expect(page.locator(".card")).to_have_count(0)


def test_token_is_not_sent_in_a_referer_header(page, url):
    requests = []
    page.on("request", lambda request: requests.append(request))
    page.goto(url)
    expect(get_card(page, "load")).to_contain_text("mean")
    referers = [request.all_headers().get("referer", "") for request in requests[:]]
    assert len(referers) > 3 and not any("token" in referer for referer in referers)
