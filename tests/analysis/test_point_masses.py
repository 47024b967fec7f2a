import pytest

import finebayes as fb
from finebayes.analysis.saturation import find_saturations
from finebayes.analysis.support import SupportAnalysis
from finebayes.expressions.tree import Name

INPUTS = {"x": "LogNormal(0, 1)", "z": "Normal(0, 1)", "k": "Poisson(2)", "payout": "max(x - 0.3, 0)"}


def build_variables(formula, **nodes):
    return fb.Network(INPUTS | nodes | {"y": formula}).model.variables


@pytest.mark.parametrize(
    ("formula", "value", "expected"),
    [
        ("x - payout", 0.3, True),
        ("x / max(x, 1)", 1, True),
        ("x - payout + z", 0.3, False),
        ("k * z", 0, True),
        ("k * z", 1, False),
        ("max(x, 0)", 0, False),
        ("0.7 * min(x, 3)", 2.1, True),
        ("Normal(1, k)", 1, True),
        ("k", 0.5, False),
    ],
)
def test_point_masses_are_found_across_nodes(formula, value, expected):
    supports = SupportAnalysis(build_variables(formula)).cover("y")
    assert supports.may_have_atom(Name("y"), value) is expected


@pytest.mark.parametrize(
    ("formula", "expected_count"),
    [
        ("tiny > other", 1),
        ("log(tiny)", 1),
        ("1 / (1 - edge)", 1),
        ("log(x) + 1 / x", 0),
        ("x > z", 0),
        ("2 * tiny", 0),
    ],
)
def test_saturation_is_found_only_at_jumps_and_poles(formula, expected_count):
    nodes = {"tiny": "Gamma(0.001, rate=1)", "other": "Gamma(0.001, rate=1)", "edge": "Beta(1, 0.01)"}
    assert len(find_saturations(build_variables(formula, **nodes))) == expected_count
