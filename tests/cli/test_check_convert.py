import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import finebayes as fb
from finebayes.cli.main import main
from tests.io.samples import BIF, HYBRID, make_cmpx, make_node

COIN = make_node("s", type="Boolean", states=["No", "Yes"], rows=[[1], [3]])
RESULTS = [
    {"network": "net", "node": "x", "summaryStatistics": {"mean": 1.5, "standardDeviation": 2.54}},
    {"network": "net", "node": "s", "resultValues": [{"label": "No", "value": 0.26}]},
]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.bif").write_text(BIF)
    Path("hybrid.net").write_text(HYBRID["net"])
    stored = make_cmpx(COIN, make_node("x", "Normal(1,4)"), dataSets=[{"id": "base", "results": RESULTS}])
    Path("stored.cmpx").write_text(stored)


def run_cli(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_check_describes_a_model():
    result = run_cli("check", "model.bif")
    assert result.exit_code == 0
    assert "model.bif is a valid model" in result.stdout
    report = json.loads(run_cli("check", "model.bif", "--json").stdout)
    assert (report["nodes"], report["arcs"], report["table_entries"]) == (3, 2, 17)


def test_check_fails_on_an_invalid_model():
    Path("model.bif").write_text(BIF.replace("0.55", "0.75"))
    result = run_cli("check", "model.bif")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "'c'" in result.stderr


def test_check_lists_assumptions_and_refusals():
    Path("odd.cmpx").write_text(
        make_cmpx(make_node("x", "LogNormal(0,1)"), make_node("y", "NoisyOR(x,0.5)", parents="x"))
    )
    result = run_cli("check", "odd.cmpx")
    assumed, refused = result.stdout.split("Assumed:")[1].split("Refused:")
    assert result.exit_code == 1
    assert "standard deviation" in assumed and "'x'" in assumed
    assert "NoisyOR" in refused and "'y'" in refused
    assert "read as the variance" in run_cli("check", "odd.cmpx", "--lognormal", "variance").stdout


def test_check_compares_stored_results_with_ours():
    (scenario,) = json.loads(run_cli("check", "stored.cmpx", "--json").stdout)["comparison"]
    assert [(row["node"], row["quantity"]) for row in scenario["rows"]] == [
        ("x", "sd"),
        ("x", "mean"),
        ("s", "P(No)"),
    ]
    assert [row["difference"] for row in scenario["rows"]] == pytest.approx([0.27, 0.25, 0.01], abs=3e-3)
    assert "+27.0 %" in run_cli("check", "stored.cmpx").stdout
    assert "Stored results" not in run_cli("check", "stored.cmpx", "--no-compare").stdout


def test_convert_writes_the_format_that_the_name_gives():
    assert run_cli("convert", "model.bif", "copy.xdsl").exit_code == 0
    assert fb.load("copy.xdsl").infer()["c"].probs == pytest.approx(fb.load("model.bif").infer()["c"].probs)


def test_convert_discretises_only_when_asked():
    refused = run_cli("convert", "hybrid.net", "copy.bif")
    assert refused.exit_code == 1 and "--bins" in refused.stderr
    assert run_cli("convert", "hybrid.net", "copy.bif", "-e", "s=a").exit_code == 2
    assert (
        run_cli("convert", "hybrid.net", "copy.bif", "--bins", "6", "--scheme", "equal_mass").exit_code == 0
    )
    assert list(fb.load("copy.bif").infer()["x"].probs.values()) == pytest.approx([1 / 6] * 6, abs=0.01)


def test_convert_never_overwrites_its_input():
    assert run_cli("convert", "model.bif", "./model.bif").exit_code == 1
    assert Path("model.bif").read_text() == BIF
