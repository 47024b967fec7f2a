"""Models that float64 cannot represent directly are solved, or do not claim convergence."""

import math

import pytest
from scipy import stats

import finebayes as fb

TOL = 1e-3


def infer(nodes, evidence=None, *, target):
    return fb.Network(nodes).infer(evidence, targets=[target], method="mesh", tol=TOL)


@pytest.mark.parametrize(("a", "b"), [(0.01, 0.01), (0.001, 0.001), (0.002, 3), (2, 0.01)])
def test_beta_with_mass_at_its_ends_gives_the_beta_binomial(a, b):
    posterior = infer({"p": f"Beta({a}, {b})", "k": "Binomial(5, p)"}, target="k")
    assert posterior.converged
    assert posterior["k"].cdf(range(5)) == pytest.approx(stats.betabinom(5, a, b).cdf(range(5)), abs=TOL)


def test_vague_gamma_prior_keeps_its_mass_below_the_smallest_float():
    nodes = {
        "rate": "Gamma(0.001, rate=0.001)",
        "survived": "Bernoulli(exp(-50 * rate))",
        "event": "Poisson(50 * rate) > 0",
    }
    posterior = infer(nodes, {"survived": 1}, target="event")
    assert posterior.converged
    assert posterior["event"].probs["true"] == pytest.approx(1 - (50.001 / 100.001) ** 0.001, rel=10 * TOL)
    assert posterior.log_evidence == pytest.approx(0.001 * math.log(0.001 / 50.001), abs=TOL)


def test_saturated_formula_keeps_its_mass():
    posterior = infer({"x": "Normal(0, 100)", "y": "logistic(x)"}, target="y")
    assert posterior.converged
    assert posterior["y"].cdf(0.9) == pytest.approx(stats.norm.cdf(math.log(9) / 100), abs=TOL)
    assert posterior["y"].mean() == pytest.approx(0.5, abs=TOL / 2)


@pytest.mark.parametrize("condition", ["logistic(x) < 1", "0 < exp(-x ^ 2)", "tanh(x) != -1"])
def test_formula_never_reaches_its_asymptote(condition):
    assert infer({"x": "Normal(0, 100)", "event": condition}, target="event")["event"].probs["true"] == 1


def test_overflow_in_an_intermediate_value_is_avoided():
    posterior = infer({"x": "Normal(1000, 1)", "y": "log(1 + exp(x))"}, target="y")
    assert posterior.converged
    assert (posterior["y"].mean(), posterior["y"].std()) == pytest.approx((1000, 1), abs=TOL)


@pytest.mark.parametrize(
    "nodes",
    [
        {"a": "Gamma(0.001, rate=1)", "y": "log(a)"},
        {"a": "Gamma(0.001, rate=1)", "b": "Gamma(0.002, rate=1)", "y": "a > b"},
        {"a": "Beta(1, 0.01)", "b": "Beta(1, 0.02)", "y": "a > b"},
    ],
)
def test_result_that_depends_on_underflowed_values_does_not_converge(nodes):
    with pytest.warns(fb.ConvergenceWarning):
        assert not infer(nodes, target="y").converged


@pytest.mark.parametrize(
    "nodes",
    [
        {"x": "Normal(0, 1000)", "y": "Normal(sin(1 / (1 + exp(x))) * exp(x), 1)"},
        {"x": "Normal(0, 1)", "m": "Normal(if(x > 0, 1e200, 0), 1)", "y": "Bernoulli(logistic(m))"},
    ],
)
def test_overflow_that_truncates_the_posterior_is_rejected(nodes):
    with pytest.raises(fb.UnsuitedError, match="overflows"):
        infer(nodes, {"y": 1}, target="x")
