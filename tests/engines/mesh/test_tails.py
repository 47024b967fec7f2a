"""Moments that rare jumps or power tails dominate, and far tail probabilities."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

import finebayes as fb

TOL = 1e-3
NORMAL = "Normal(0, 1)"
sf, pdf = stats.norm.sf, stats.norm.pdf


def compute_jump_moments(probability, jump, covariance=0.0):
    """The mean and sd of a standard normal plus a jump; `covariance` is that with the jump's indicator."""
    return probability * jump, math.sqrt(
        1 + jump**2 * probability * (1 - probability) + 2 * jump * covariance
    )


def compute_hinge_moments(threshold, slope):
    """The mean and sd of x + slope * max(x - threshold, 0) for a standard normal x."""
    first, second = (
        integrate.quad(lambda t, k=k: t**k * pdf(threshold + t), 0, 9, epsabs=0)[0] for k in (1, 2)
    )
    return slope * first, math.sqrt(1 + 2 * slope * sf(threshold) + slope**2 * (second - first**2))


def compute_spike_moments(height):
    first, second = (pdf(0.3) * math.sqrt(math.pi / k) / 1e4 for k in (1, 2))
    return height * first, math.sqrt(1 + height**2 * (second - first**2))


JUMPS = {
    "interval": (
        {"x": "Uniform(0, 1)", "z": NORMAL, "y": "z + if(abs(x - 0.3) < 1e-5, 1e4, 0)"},
        compute_jump_moments(2e-5, 1e4),
    ),
    "small jump": (
        {"x": "Uniform(0, 1)", "z": NORMAL, "y": "z + if(abs(x - 0.3) < 1e-5, 30, 0)"},
        compute_jump_moments(2e-5, 30),
    ),
    "tail": ({"x": NORMAL, "y": "x + if(x > 7, 1e6, 0)"}, compute_jump_moments(sf(7), 1e6, pdf(7))),
    "far lower tail": ({"x": NORMAL, "y": "x - 1e12 * (x < -10)"}, compute_jump_moments(sf(10), -1e12)),
    "hinge": ({"x": NORMAL, "y": "x + 1e9 * max(x - 7, 0)"}, compute_hinge_moments(7, 1e9)),
    "far hinge": ({"x": NORMAL, "y": "x + 1e11 * max(x - 9, 0)"}, compute_hinge_moments(9, 1e11)),
    "child": (
        {"w": "Normal(0, 0.6)", "x": "Normal(w, 0.8)", "y": "x + if(x > 8, 1e8, 0)"},
        compute_jump_moments(sf(8), 1e8),
    ),
    "Bernoulli": ({"z": NORMAL, "y": "z + 1e6 * Bernoulli(1e-12)"}, compute_jump_moments(1e-12, 1e6)),
    "two Bernoullis": (
        {"z": NORMAL, "y": "z + 1e10 * Bernoulli(1e-10) * Bernoulli(1e-10)"},
        compute_jump_moments(1e-20, 1e10),
    ),
    "mixture": (
        {"y": "if(Bernoulli(1e-18) == 1, Normal(1e9, 1), Normal(0, 1))"},
        compute_jump_moments(1e-18, 1e9),
    ),
    "intermediate node": (
        {"x": NORMAL, "m": "if(x > 7.5, 1e7, 0)", "y": "Normal(m, 1)"},
        compute_jump_moments(sf(7.5), 1e7),
    ),
    "parameter": ({"x": NORMAL, "y": "Normal(if(x > 7.5, 1e7, 0), 1)"}, compute_jump_moments(sf(7.5), 1e7)),
    "indicator node": (
        {"x": NORMAL, "b": "x > 8", "z": NORMAL, "y": "z + 1e8 * b"},
        compute_jump_moments(sf(8), 1e8),
    ),
    "extreme count": (
        {"k": "Binomial(40, 0.5)", "z": NORMAL, "y": "z + 1e6 * (k == 40)"},
        compute_jump_moments(2**-40, 1e6),
    ),
    "far spike": (
        {"x": NORMAL, "y": "x + 1e8 * exp(-(100 * (x - 8)) ^ 2)"},
        (0, math.sqrt(1 + 1e14 * pdf(8) * math.sqrt(math.pi / 2) * math.exp(64 / 8e4))),
    ),
    "corner": (
        {"a": NORMAL, "b": NORMAL, "z": NORMAL, "y": "z + if(a > 4.5 and b > 4.5, 1e6, 0)"},
        compute_jump_moments(sf(4.5) ** 2, 1e6),
    ),
    "half plane": (
        {"a": NORMAL, "b": NORMAL, "z": NORMAL, "y": "z + if(a + b > 11, 1e7, 0)"},
        compute_jump_moments(sf(11 / 2**0.5), 1e7),
    ),
    "spike": (
        {"x": NORMAL, "z": NORMAL, "y": "z + 300 * exp(-(1e4 * (x - 0.3)) ^ 2)"},
        compute_spike_moments(300),
    ),
    "spike in a mean": (
        {"x": NORMAL, "y": "Normal(300 * exp(-(1e4 * (x - 0.3)) ^ 2), 1)"},
        compute_spike_moments(300),
    ),
}


def assert_moments(posterior, mean, sd):
    assert posterior.converged
    assert (posterior["y"].mean(), posterior["y"].std()) == pytest.approx((mean, sd), abs=TOL * sd)


@pytest.mark.parametrize("every_node", [False, True])
@pytest.mark.parametrize("name", JUMPS)
def test_moments_include_a_rare_jump(name, every_node):
    nodes, moments = JUMPS[name]
    assert_moments(
        fb.Network(nodes).infer(targets=None if every_node else ["y"], method="mesh", tol=TOL), *moments
    )


def test_posterior_moments_include_a_rare_jump():
    nodes = {"x": "Normal(0, 2 ^ 0.5)", "reading": "Normal(x ^ 1, 2 ^ 0.5)", "y": "x + if(x > 7, 1e6, 0)"}
    posterior = fb.Network(nodes).infer({"reading": 0}, targets=["y"], method="mesh", tol=TOL)
    assert_moments(posterior, *compute_jump_moments(sf(7), 1e6, pdf(7)))


def get_pareto_moments(shape):
    return stats.pareto.mean(shape), stats.pareto.std(shape)


POWER_TAILS = {
    "Pareto": ({"y": "Pareto(2.01, 1)"}, get_pareto_moments(2.01)),
    "faster Pareto": ({"y": "Pareto(2.1, 1)"}, get_pareto_moments(2.1)),
    "Student": ({"y": "StudentT(2.02, 3, 1)"}, (3, stats.t.std(2.02))),
    "affine map": (
        {"x": "Pareto(2.02, 1)", "y": "3 - 2 * x"},
        (3 - 2 * stats.pareto.mean(2.02), 2 * stats.pareto.std(2.02)),
    ),
    "exponential": ({"x": "Exponential(rate=2.01)", "y": "exp(x)"}, get_pareto_moments(2.01)),
    "sum": (
        {"x": "Pareto(2.02, 1)", "z": "Uniform(0, 12)", "y": "x + z"},
        (6 + stats.pareto.mean(2.02), math.sqrt(12 + stats.pareto.var(2.02))),
    ),
}


@pytest.mark.parametrize("name", POWER_TAILS)
def test_variance_includes_the_remainder_of_a_power_tail(name):
    nodes, moments = POWER_TAILS[name]
    assert_moments(fb.Network(nodes).infer(targets=["y"], method="mesh", tol=TOL), *moments)


def test_posterior_variance_includes_the_remainder_of_a_power_tail():
    network = fb.Network({"y": "Pareto(1.02, 1)", "hit": "Bernoulli(1 / y)"})
    assert_moments(
        network.infer({"hit": 1}, targets=["y"], method="mesh", tol=TOL), *get_pareto_moments(2.02)
    )


def test_mean_includes_the_remainder_of_a_power_tail():
    posterior = fb.Network({"y": "Pareto(1.005, 1)"}).infer(method="mesh", tol=TOL)
    assert posterior.converged
    assert posterior["y"].mean() == pytest.approx(201, abs=TOL)
    assert posterior["y"].var() == math.inf


def test_soft_cap_keeps_the_variance_finite():
    def compute_moment(order):
        return integrate.quad(
            lambda u: 1.5 * np.exp(-1.5 * u) / (np.exp(-u) + 1e-9) ** order, 0, 80, limit=200
        )[0]

    posterior = fb.Network({"x": "Pareto(1.5, 1)", "y": "x / (1 + x / 1e9)"}).infer(
        targets=["y"], method="mesh", tol=TOL
    )
    assert_moments(posterior, compute_moment(1), math.sqrt(compute_moment(2) - compute_moment(1) ** 2))


def test_measured_index_below_two_gives_an_infinite_variance():
    network = fb.Network({"x": "Uniform(0, 1)", "y": "1 / sin(x) ^ 0.7"})
    posterior = network.infer(targets=["y"], method="mesh", tol=TOL)
    assert posterior.converged
    assert posterior["y"].var() == math.inf
    assert posterior["y"].mean() == pytest.approx(
        integrate.quad(lambda x: np.sin(x) ** -0.7, 0, 1)[0], abs=TOL
    )


EXPONENTIALS = {"a": "Exponential(mean=1)", "b": "Exponential(mean=2)"}
FAR_TAILS = {
    "sum": (
        EXPONENTIALS | {"y": "a + b"},
        {},
        lambda x: np.expm1(-x / 2) ** 2,
        lambda x: 2 * np.exp(-x / 2) - np.exp(-x),
    ),
    "maximum": (
        EXPONENTIALS | {"y": "max(a, b)"},
        {},
        lambda x: np.expm1(-x) * np.expm1(-x / 2),
        lambda x: np.exp(-x) + np.exp(-x / 2) - np.exp(-1.5 * x),
    ),
    "product": (
        {"a": "LogNormal(0, 0.6)", "b": "LogNormal(0, 0.8)", "y": "a * b"},
        {},
        stats.lognorm(1).cdf,
        stats.lognorm(1).sf,
    ),
    "ratio": (EXPONENTIALS | {"y": "2 * a / b"}, {}, lambda x: x / (1 + x), lambda x: 1 / (1 + x)),
    "uniform sum": (
        {"a": "Uniform(0, 1)", "b": "Uniform(0, 1)", "y": "a + b"},
        {},
        stats.triang(0.5, 0, 2).cdf,
        stats.triang(0.5, 0, 2).sf,
    ),
    "chain": ({"a": "Normal(0, 0.6)", "b": "Normal(a, 0.48)", "y": "Normal(b, 0.64)"}, {}, special.ndtr, sf),
    "evidence": (
        {"a": "Gamma(2, rate=1)", "c": "Weibull(1, 1 / a)", "y": "Exponential(rate=a)"},
        {"c": 1},
        stats.lomax(3, 0, 2).cdf,
        stats.lomax(3, 0, 2).sf,
    ),
    "interval evidence": (
        EXPONENTIALS | {"y": "a + b"},
        {"a": ">3"},
        lambda x: np.expm1(-(x - 3) / 2) ** 2,
        lambda x: 2 * np.exp(-(x - 3) / 2) - np.exp(3 - x),
    ),
    "count": (
        {"a": "Gamma(40, rate=0.1)", "y": "Poisson(a)"},
        {},
        stats.nbinom(40, 1 / 11).cdf,
        stats.nbinom(40, 1 / 11).sf,
    ),
}


@pytest.mark.parametrize("name", FAR_TAILS)
def test_tail_probabilities_are_relatively_accurate_down_to_tail(name):
    nodes, evidence, expected_cdf, expected_sf = FAR_TAILS[name]
    posterior = fb.Network(nodes).infer(evidence, method="mesh", tol=TOL, tail=1e-12)
    levels = 10.0 ** -np.arange(2, 13)
    lower, upper = posterior["y"].ppf(levels), posterior["y"].ppf(1 - levels)
    assert posterior.converged
    assert posterior["y"].cdf(lower) == pytest.approx(expected_cdf(lower), rel=10 * TOL, abs=0)
    assert posterior["y"].sf(upper) == pytest.approx(expected_sf(upper), rel=10 * TOL, abs=0)
    if name != "count":
        assert expected_cdf(lower) == pytest.approx(levels, rel=10 * TOL, abs=0)
        assert expected_sf(upper) == pytest.approx(levels, rel=10 * TOL, abs=0)
