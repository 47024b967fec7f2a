import time

import pytest
from scipy import stats

from finebayes.errors import UndefinedValueError
from finebayes.frontend.build import build_model
from finebayes.frontend.evidence import parse_evidence
from finebayes.frontend.schema import parse_model_spec
from finebayes.inference.driver import _solve_defined as answer
from finebayes.inference.undefined import compute_model_error
from finebayes.ir.query import Budget, Query

INPUTS = {
    "x": "Normal(1, 1)",
    "g": "Gamma(2, rate=1)",
    "p": "Beta(2, 2)",
    "q": "Beta(2, 2)",
    "n": "Poisson(3)",
    "layer": "max(x, 0)",
}


def mass(nodes, evidence=None, targets=("y",), solve=lambda query: answer(query, "auto")):
    model = build_model(parse_model_spec({"nodes": INPUTS | nodes}))
    budget = Budget(time.monotonic() + 60, 1e9)
    return compute_model_error(
        Query(model.variables, parse_evidence(model, evidence), targets, 1e-2, 1e-2, budget), solve
    )


@pytest.mark.parametrize(
    "node",
    [
        "Normal(x, 1 / sqrt(g))",
        "Gamma(g, scale=g ^ 2)",
        "sqrt(x ^ 2) + 1 / x + log(abs(x)) + logit(p)",
        "if(layer > 0, log(layer / g), 0)",
        "if(x - g <= 0, 0, log(x - g))",
        "if(n == 0, 0, 1 / n)",
        "x > 0 and log(x) > 1",
        "Binomial(n, p * q + (1 - p) * 0.1)",
        "Uniform(x, x + 1) + Triangular(0.8 * g, g, 1.2 * g)",
        "compound(n, Exponential(mean=g))",
        "truncate(Normal(x, g), 0, inf)",
        {"states": ["no", "yes"], "table": ["logistic(2 * (x - 5))", "logistic(2 * (5 - x))"]},
        {"states": ["a", "b", "c"], "table": ["p / 2", "p / 2", "1 - p"]},
    ],
    ids=str,
)
def test_a_safe_formula_needs_no_solving(node):
    assert mass({"y": node}, solve=None) == 0


@pytest.mark.parametrize(
    ("node", "words"),
    [
        ("log(x)", "0.16.*log"),
        ("log(layer)", "log"),
        ("log(Normal(1, 1))", "log"),
        ("sqrt(log(g))", "0.26.*sqrt"),
        ("Normal(0, x)", "sd of Normal"),
        ("Gamma(2, scale=x)", "scale of Gamma"),
        ("Binomial(g, 0.5)", "n of Binomial"),
        ("Bernoulli(g)", "p of Bernoulli"),
        ("1 / n", "divisor"),
        ("x ^ 0.5", "negative"),
        ("choose(n, 1, 2)", "choose"),
        ("if(p > 0.5, Normal(0, -1), 0)", "0.5.*sd"),
        ({"states": ["a", "b"], "table": ["p", "q"]}, "probabilities"),
    ],
    ids=str,
)
def test_an_undefined_value_names_its_node_and_cause(node, words):
    with pytest.raises(UndefinedValueError, match=f"'y'.*{words}"):
        mass({"y": node})


def test_a_small_chance_is_returned():
    # The decision needs the chance only to a tenth of the limit, 1e-3.
    assert mass({"y": "log(x + 2.4)"}) == pytest.approx(stats.norm.sf(3.4), abs=1.5e-4)


def test_only_independent_findings_count():
    nodes = {"y": "Normal(0, x)", "gauge": "Normal(x, 0.1)"}
    assert mass(nodes, {"gauge": 2}) < 1e-6
    for evidence in ({"y": 1}, {"gauge": 0}):
        with pytest.raises(UndefinedValueError):
            mass(nodes, evidence)


def test_one_undefined_value_does_not_hide_another():
    for nodes in ({"u": "sqrt(x)", "y": "log(u + g - 1e-9)"}, {"y": "Normal(0, x)", "twin": "Normal(1, x)"}):
        with pytest.raises(UndefinedValueError, match=r"0\.16"):
            mass(nodes, {"twin": 1} if "twin" in nodes else {})


def test_a_node_that_is_not_needed_is_not_judged():
    assert mass({"y": "log(x)"}, targets=("x",), solve=None) == 0
