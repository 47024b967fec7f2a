"""A moment is called missing only where a derivation by hand, or SciPy, agrees."""

import math

import numpy as np
import pytest
from scipy import stats

import finebayes as fb
from finebayes.analysis.tails.indices import prove_tail_indices
from finebayes.inference.driver import run_engine
from finebayes.inference.planner import plan_engine
from finebayes.marginals.heavy_tailed import apply_tail_indices
from finebayes.passes.conjugacy.reduce import apply_conjugacy
from finebayes.queries.infer import build_query

INF = math.inf
COIN = {"states": ["h", "t"], "table": [0.999, 0.001]}
LINE = {
    "a": "Normal(0, 10)",
    "b": "Normal(0, 10)",
    "s": "Gamma(2, rate=1)",
    "y1": "Normal(a + b, s)",
    "y2": "Normal(a + 2 * b, s)",
    "y3": "a + 3 * b + Normal(0, s)",
}
POINTS = {"y1": 5, "y2": 9, "y3": 13}
B = {"b": "Normal(10, 1)"}
C = {"c": "Cauchy(0, 1)"}


def solve(query, method="mesh"):
    return run_engine(plan_engine(method, {}), query)


def build_node_with_data(formula, values):
    return {"formula": formula, "data": values}


def build_test_query(formula, nodes=None, evidence=None):
    return build_query(fb.Network({**(nodes or {}), "x": formula}).model, evidence, ["x"])[1]


def prove_indices(*model):
    query = build_test_query(*model)
    return prove_tail_indices(query, apply_conjugacy(query)).get("x")


@pytest.mark.parametrize(
    ("expected", "model"),
    [
        ((1, 1), ("Normal(0, 1) / b", B)),
        ((1, 1), ("1 / (b - 3)", B)),
        ((INF, 0.5), ("b ^ -2", B)),
        ((INF, 2), ("1 / sqrt(abs(b))", B)),
        ((1, 1), ("1 / (Uniform(0, 1) - Uniform(0.5, 2))",)),
        ((1, 1), ("1 / log(Uniform(0.5, 2))",)),
        ((1, 1), ("tan(b)", B)),
        ((INF, 1), ("1 / (1 - Uniform(0, 1))",)),
        ((INF, 2), ("1 / Triangular(0, 1, 2)",)),
        ((INF, 1.5), ("1 / (1 - Beta(4, 1.5))",)),
        ((INF, 1), ("1 / truncate(Normal(5, 1), 0, inf)",)),
        ((1, 1), ("-a / b", LINE, POINTS)),
        ((1, 1), ("-a / b", {**LINE, "k": "Binomial(9, logistic(a + b))"}, {"k": 2})),
        ((1, 1), ("1 / b", {**B, "k": build_node_with_data("Poisson(exp(b))", [3, 4])})),
        ((INF, 0.8), ("Exponential(rate=r)", {"r": "Gamma(0.8, rate=1)"})),
        ((INF, 1.8), (build_node_with_data("Exponential(rate=r)", [2, ">3"]), {"r": "Gamma(0.8, rate=1)"})),
        ((INF, 2), ("Geometric(p)", {"p": "Beta(2, 5)"})),
        ((2, 2), ("z / sqrt(v / 2)", {"z": "Normal(0, 1)", "v": "ChiSquared(2)"})),
        ((2, 2), ("Normal(0, 1 / sqrt(p))", {"p": "Gamma(1, rate=1)"})),
        ((INF, 1), ("Pareto(k, 1)", {"k": "Uniform(1, 3)"})),
        ((INF, 1), (build_node_with_data("Pareto(k, 1)", [2, 3]), {"k": "Uniform(1, 3)"})),
        ((INF, 0), (build_node_with_data("Pareto(k, 1)", [2, 3]), {"k": "Gamma(9, rate=1)"})),
        ((2, 2), ("StudentT(2 + Exponential(rate=1), 0, 1)",)),
        ((INF, 2), ("GeneralizedPareto(k, 0, 1)", {"k": "Uniform(-0.2, 0.5)"})),
        ((INF, 0), ("GeneralizedPareto(k, 0, 1)", {"k": "Normal(0.1, 0.1)"})),
        ((1, 1), ("c + Normal(0, 1) * 3", C)),
        ((1, 1), ("Normal(c, 1)", C)),
        ((INF, 0.5), ("c * c", C)),
        ((INF, 0), ("LogNormal(c, 1)", C)),
        ((INF, 1), ("max(c - 5, 0)", C)),
        ((1, INF), ("min(c, b)", B | C)),
        ((INF, 1), ("c", C, {"c": ">3"})),
        ((INF, 1), ("truncate(Cauchy(0, 5), 0, inf)",)),
        ((INF, 1), ("Poisson(abs(c))", C)),
        ((1.5, 1.5), ("b * Pareto(1.5, 1)", B)),
        ((1.5, INF), ("7 - 2 * Pareto(1.5, 1)",)),
        ((INF, 1.5), ("compound(Poisson(3), Pareto(1.5, 1))",)),
        ((INF, 1.5), ("Bernoulli(0.01) * Pareto(1.5, 1)",)),
        ((1, 1), ('if(s == "t", c, 0)', {**C, "s": COIN})),
        ((1, 1), ('if(s == "t", c, 0)', {**C, "s": COIN}, {"s": "t"})),
        ((1, 1), ({"parents": ["s"], "cases": {"h": "Normal(0, 1)", "t": "Cauchy(0, 1)"}}, {"s": COIN})),
        ((1, 1), ("if(b < 0, c, 0)", B | C)),
        ((1, 1), ("Cauchy(b, 1)", {**B, "big": "b > 11"}, {"big": True})),
    ],
)
def test_tail_indices_are_proved(expected, model):
    assert prove_indices(*model) == pytest.approx(expected)


GAMMAS = {"u": "Exponential(rate=1)", "v": "Exponential(rate=1)"}
SHAPE = {"k": "Uniform(0.5, 5)"}


@pytest.mark.parametrize(
    "model",
    [
        ("b / b", B),
        ("d / b", {**B, "d": "2 * b"}),
        ("sin(b) / b", B),
        ("Normal(0, abs(b)) / b", B),
        ("u / (u + v)", GAMMAS),
        ("1 / (u + v + Exponential(rate=1))", GAMMAS),
        ("1 / (u + 1)", GAMMAS),
        ("Exponential(rate=u) * u", GAMMAS),
        ("min(1 / u, 1 / v, Pareto(1, 1))", GAMMAS),
        ("c - d", {**C, "d": "c + Normal(0, 1)"}),
        ("c / (1 + c ^ 2)", C),
        ("c * exp(-abs(c))", C),
        ("min(max(c, -5), 5)", C),
        ("log(abs(c))", C),
        ("abs(c) ^ 0.25", C),
        ("exp(-abs(c))", C),
        ("tanh(c)", C),
        ("truncate(Cauchy(0, 1), -9, 9)",),
        ("truncate(Normal(c, 1), -9, 9)", C),
        ("1 / truncate(Normal(5, 1), 1, inf)",),
        ("1 / max(b, 0.1)", B),
        ("1 / (b ^ 2 + 1)", B),
        ("1 / LogNormal(0, 1)",),
        ("1 / Gamma(2.5, rate=1)",),
        ("1 / PERT(0, 1, 2)",),
        ("tan(Uniform(-1, 1))",),
        ("if(abs(b) < 0.1, 0, 1 / b)", B),
        ("if(abs(c) < 9, c, 0)", C),
        ("if(b > 0, c, 0) * (b < 0)", B | C),
        ("if(b > 0, if(b < 0, c, 0), 0)", B | C),
        ("if(u < 0, c, 0)", GAMMAS | C),
        ("if(k > 3, Pareto(k, 1), 0)", SHAPE),
        ("b * c", B | C, {"b": 0}),
        ("c", C, {"c": 3}),
        ("c", C, {"c": "-3..3"}),
        ("c", {**C, "y": "Normal(c, 1)"}, {"y": 1}),
        ("c", {**C, "y": "abs(c) < 4"}, {"y": True}),
        ("c", {**C, "y": build_node_with_data("Normal(c, 1)", [1])}),
        ("1 / b", B, {"b": ">1"}),
        ("1 / b", B, {"x": "-1..1"}),
        ("1 / b", {**B, "y": "b > 1"}, {"y": True}),
        ("1 / b", {**B, "y": "Uniform(b - 1, b + 1)"}, {"y": 10}),
        ("1 / b", {**B, "y": "Normal(1 / b, 1)"}, {"y": 0}),
        ("1 / b", {**B, "y": "1 / b + Normal(0, 1)"}, {"y": 0}),
        ("1 / b", {**B, "y": "Normal(0, abs(b))"}, {"y": 1}),
        ("1 / b", {**B, "d": "b ^ 2", "y": "Poisson(d)"}, {"y": 5}),
        ("1 / b", {**B, "y": "b + Exponential(rate=1) - 30"}, {"y": -31, "b": "<-1"}),
        ("1 / u", {**GAMMAS, "y": "Poisson(u)"}, {"y": 5}),
        ("1 / (1 - p)", {"p": "Uniform(0, 1)", "y": "Binomial(9, p)"}, {"y": 2}),
        (build_node_with_data("Exponential(rate=u)", [1, 2]), GAMMAS),
        ("Pareto(k, 1)", SHAPE, {"k": ">3"}),
        ("Pareto(k, 1)", {**SHAPE, "y": "Uniform(0, k)"}, {"y": 3}),
        ("Pareto(max(k, 3), 1)", SHAPE),
        ("Pareto(2 + Gamma(2, rate=1), 1)",),
        ("Pareto(k, sqrt(k - 2))", {"k": "Uniform(2, 4)"}),
        ("StudentT(k, 0, sqrt((k - 2) / k))", {"k": "Uniform(2, 9)"}),
        ("GeneralizedPareto(k, 0, 1)", {"k": "Uniform(-2, 0.4)"}),
        ('if(s == "t", c, 0)', {**C, "s": COIN}, {"s": "h"}),
        ('if(s == "t", c, 0)', {**C, "s": {"states": ["h", "t"], "table": [1, 0]}}),
        ('if(s == "t", c, 0)', {**C, "s": COIN, "y": 's == "h"'}, {"y": True}),
        ("compound(n, Pareto(1, 1))", {"n": "Poisson(3)"}, {"n": 0}),
        ("compound(3, min(Pareto(1, 1), 50))",),
    ],
)
def test_existing_moments_are_not_denied(model):
    assert prove_indices(*model) is None


@pytest.mark.parametrize("shape", [0.5, 1, 1.5, 2, 2.5])
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("StudentT({}, 0, 1)", stats.t),
        ("Pareto({}, 1)", stats.pareto),
        ("InverseGamma({}, 1)", stats.invgamma),
        ("GeneralizedPareto(1 / {}, 0, 1)", lambda shape: stats.genpareto(1 / shape)),
        ("1 / Weibull({}, 1)", stats.invweibull),
        ("Exponential(rate=Gamma({}, rate=1))", stats.lomax),
    ],
)
def test_agrees_with_the_slope_of_scipys_tail(formula, family, shape):
    slope = math.log10(family(shape).sf(1e4) / family(shape).sf(1e5))
    tail_indices = prove_indices(formula.format(shape))
    assert tail_indices is None if shape > 2 else tail_indices[1] == pytest.approx(slope, abs=0.01)


def test_a_long_chain_needs_no_recursion():
    nodes = {"c0": "Cauchy(0, 1)"} | {f"c{i}": f"Normal(c{i - 1}, 1)" for i in range(1, 1500)}
    assert prove_indices("c1499", nodes) == (1, 1)


@pytest.mark.parametrize(
    ("tail_indices", "mean", "var"),
    [
        ((INF, INF), 10, 1),
        ((INF, 2), 10, INF),
        ((INF, 1), INF, math.nan),
        ((0.5, 1.5), -INF, math.nan),
        ((1, 1), math.nan, math.nan),
    ],
)
def test_only_the_moments_change(tail_indices, mean, var):
    distribution = solve(build_test_query("b", B)).marginals["x"]
    heavy_tailed, points = apply_tail_indices(distribution, tail_indices), np.array([0.2, 0.7])
    assert (heavy_tailed.mean(), heavy_tailed.var()) == pytest.approx((mean, var), rel=1e-3, nan_ok=True)
    assert heavy_tailed.cdf(heavy_tailed.ppf(points)) == pytest.approx(points)
