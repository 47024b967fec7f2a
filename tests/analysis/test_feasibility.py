import math

import numpy as np
import pytest

import finebayes as fb
from finebayes.analysis.feasibility import FeasibleSets
from finebayes.queries.infer import build_query

INF = math.inf
COIN = {"states": ["no", "yes"], "table": [1, 0]}


def compute_feasible_set(nodes, target, evidence=None):
    return FeasibleSets(build_query(fb.Network(nodes).model, evidence)[1]).compute(target)


@pytest.mark.parametrize(
    ("nodes", "evidence", "intervals"),
    [
        ({"p": "Beta(2, 3)", "x": "Binomial(2, p)"}, {}, [(0, 0), (1, 1), (2, 2)]),
        ({"a": COIN, "x": 'if(a == "yes", 7, 1)'}, {}, [(1, 1), (7, 7)]),
        ({"a": COIN, "x": 'if(a == "yes", Uniform(5, 6), 0)'}, {}, [(0, 0), (5, 6)]),
        ({"a": COIN, "x": 'if(a == "yes", Uniform(5, 6), 0)'}, {"a": "no"}, [(0, 0)]),
        ({"x": "Normal(0, 1)", "y": "Normal(x, 1)"}, {"y": 3}, [(-INF, INF)]),
        ({"x": "Normal(0, 1)", "big": "x > 2"}, {"big": True}, [(2, INF)]),
        ({"x": "Gamma(2, rate=1)", "y": "Gamma(2, rate=1)", "s": "x + y"}, {"s": 5}, [(0, 5)]),
        ({"x": "Uniform(0, 9)", "y": {"formula": "Uniform(0, x)", "data": [1, 4, 2]}}, {}, [(4, 9)]),
        ({"x": "Poisson(3)", "y": "Binomial(x, 0.5)"}, {"y": 4}, [(4, INF)]),
        ({"r": "Gamma(2, rate=1)", "x": "r > 0.7"}, {"r": ">0.7"}, [(1, 1)]),
        (
            {"x": "DiscreteUniform(1, 6)", "y": "DiscreteUniform(1, 6)", "s": "x * y"},
            {"s": 12},
            [(2, 2), (3, 3), (4, 4), (6, 6)],
        ),
    ],
)
def test_formulas_and_evidence_constrain_values_and_tables_do_not(nodes, evidence, intervals):
    actual = compute_feasible_set(nodes, "x", evidence)
    np.testing.assert_allclose(np.transpose([actual.lows, actual.highs]), intervals, rtol=1e-9)


def test_a_component_too_large_to_enumerate_is_bounded():
    nodes = {f"a{i}": "Bernoulli(0.1)" for i in range(40)}
    actual = compute_feasible_set(nodes | {"x": " + ".join(nodes)}, "x", {"a0": 1})
    assert (actual.low, actual.high) == (1, 40)
    assert actual.compute_distance(np.array([2.25])) == 0.25
