"""An input that matters is never left out of the tornado."""

import pytest

import finebayes as fb


@pytest.mark.parametrize(
    ("distribution", "formula"),
    [
        ("LogNormal(8, 1.2)", "max(x - 20000, 0)"),
        ("Normal(0, 1)", "x ^ 2"),
        ("Normal(0, 1)", "1e6 * (x > 5)"),
        ("Poisson(0.001)", "1000 * x"),
        ("Uniform(0, 1)", "100 * (abs(x - 0.33) < 0.01)"),
    ],
)
def test_an_input_that_acts_only_on_part_of_its_range_has_a_bar(distribution, formula):
    net = fb.Network({"x": distribution, "unrelated": "Normal(0, 1)", "y": formula})
    (bar,) = net.sensitivity("y").bars
    assert bar.name == "x"
    assert bar.swing >= 0.99 * net.infer()["y"].mean()
