import pytest

import finebayes as fb
from benchmarks import page
from benchmarks.hybrid_models import CASES
from benchmarks.measure import format_comparison


def test_a_section_replaces_only_itself_and_keeps_the_order(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "PAGE", tmp_path / "page.md")
    for name, order, body in [("late", 20, "kept"), ("early", 10, "stale"), ("early", 10, "fresh")]:
        page.write_section(name, order, name.title(), body)
    text = page.PAGE.read_text(encoding="utf-8")
    assert "stale" not in text and text.index("fresh") < text.index("kept")
    assert text.count("# Benchmarks") == 1


def test_a_slowdown_is_bold_and_a_lower_bound_is_marked():
    assert format_comparison(0.001, 0.004, reached=True).startswith("1.0 ms, **0.25")
    assert format_comparison(2.0, 0.004, reached=False).startswith("> 2.0 s, > 500")


@pytest.mark.parametrize("name", CASES)
def test_the_models_agree_with_their_references(name):
    case = CASES[name]
    reference, x = case.compute_reference(), fb.Network(case.nodes).infer(case.evidence, targets="x")["x"]
    assert reference.compute_error(x.mean(), x.std(), x.cdf(reference.points)) < 1e-3
