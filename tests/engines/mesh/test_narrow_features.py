"""Spikes and modes that lie between a mesh's points, against a dense trapezoid rule."""

import numpy as np
import pytest
from scipy import special, stats

import finebayes as fb

TOL = 1e-3
STANDARD = (
    "Normal(0, 1)",
    stats.norm.pdf,
    np.union1d(np.linspace(-9, 9, 20_001), np.linspace(0.2, 0.4, 400_001)),
)


def build_uniform(high):
    return f"Uniform(0, {high})", lambda x: np.ones_like(x) / high, np.linspace(0, high, 2_000_001)


def compute_spike(x):
    return np.exp(-((1e4 * (x - 0.3)) ** 2))


def compute_unknown_sd_likelihood(x):
    residuals = np.linspace(-1.5, 0.5, 40_001)
    points, weights = np.polynomial.legendre.leggauss(20)
    averaged = stats.norm.pdf(residuals[:, None], 0, 0.02 + 0.01 * points) @ weights / 2
    return np.interp(np.sin(x) - 0.5, residuals, averaged)


SPIKE = "exp(-(1e4 * (x - 0.3)) ^ 2)"
CASES = {
    "sine": (
        build_uniform(100),
        {"y": "Normal(sin(x), 0.01)"},
        0.5,
        lambda x: stats.norm.pdf(np.sin(x), 0.5, 0.01),
    ),
    "cosine over 160 periods": (
        build_uniform(1000),
        {"y": "Normal(cos(x), 0.02)"},
        -0.2,
        lambda x: stats.norm.pdf(np.cos(x), -0.2, 0.02),
    ),
    "sawtooth": (
        build_uniform(100),
        {"y": "Normal(x - 3 * floor(x / 3), 0.01)"},
        0.5,
        lambda x: stats.norm.pdf(x % 3, 0.5, 0.01),
    ),
    "heavy-tailed noise": (
        build_uniform(50),
        {"y": "Cauchy(sin(x), 0.002)"},
        0.5,
        lambda x: stats.cauchy.pdf(np.sin(x), 0.5, 0.002),
    ),
    "unknown sd": (
        build_uniform(100),
        {"s": "Uniform(0.01, 0.03)", "y": "Normal(sin(x), s)"},
        0.5,
        compute_unknown_sd_likelihood,
    ),
    "narrow intermediate node": (
        build_uniform(100),
        {"m": "Normal(sin(x), 0.006)", "y": "Normal(m, 0.008)"},
        0.5,
        lambda x: stats.norm.pdf(np.sin(x), 0.5, 0.01),
    ),
    "narrow offset": (
        build_uniform(40),
        {"b": "Normal(0, 0.006)", "y": "Normal(sin(x) + b, 0.008)"},
        0.5,
        lambda x: stats.norm.pdf(np.sin(x), 0.5, 0.01),
    ),
    "spike": (STANDARD, {"y": f"Bernoulli({SPIKE})"}, 1, compute_spike),
    "spike on a floor": (
        STANDARD,
        {"y": f"Bernoulli(1e-6 + 0.9 * {SPIKE})"},
        1,
        lambda x: 1e-6 + 0.9 * compute_spike(x),
    ),
    "spike in a conditional": (
        STANDARD,
        {"m": f"Bernoulli(1e-6 + 0.9 * {SPIKE})", "y": "Bernoulli(m / 2)"},
        1,
        lambda x: (1e-6 + 0.9 * compute_spike(x)) / 2,
    ),
    "spike in a mean": (
        STANDARD,
        {"m": f"Normal(5 * {SPIKE}, 0.6)", "y": "Normal(m, 0.8)"},
        5,
        lambda x: stats.norm.pdf(5 * compute_spike(x), 5),
    ),
    "Lorentzian": (
        STANDARD,
        {"y": "Bernoulli(1e-5 + 0.9 / (1 + (3e4 * (x - 0.3)) ^ 2))"},
        1,
        lambda x: 1e-5 + 0.9 / (1 + (3e4 * (x - 0.3)) ** 2),
    ),
    "window": (
        STANDARD,
        {"y": "Bernoulli(1e-5 + 0.9 * logistic(1e5 * (x - 0.3)) * logistic(1e5 * (0.3002 - x)))"},
        1,
        lambda x: 1e-5 + 0.9 * special.expit(1e5 * (x - 0.3)) * special.expit(1e5 * (0.3002 - x)),
    ),
    "steep step": (
        STANDARD,
        {"y": "Normal(tanh(1e4 * (x - 0.3)), 0.2)"},
        0,
        lambda x: stats.norm.pdf(np.tanh(1e4 * (x - 0.3)), 0, 0.2),
    ),
    "boundary layer": (
        build_uniform(1),
        {"y": "Bernoulli(1e-5 + 0.9 * exp(-2e4 * x))"},
        1,
        lambda x: 1e-5 + 0.9 * np.exp(-2e4 * x),
    ),
    "outlier mixture": (
        STANDARD,
        {"y": "if(Bernoulli(0.5) == 1, Normal(x, 1e-4), Normal(0, 3))"},
        0.3,
        lambda x: (stats.norm.pdf(x, 0.3, 1e-4) + stats.norm.pdf(0.3, 0, 3)) / 2,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_posterior_includes_every_narrow_mode(name):
    (prior, density, x), nodes, observed, likelihood = CASES[name]
    joint = density(x) * likelihood(x)
    evidence = np.trapezoid(joint, x)
    mean = np.trapezoid(joint * x, x) / evidence
    sd = np.sqrt(np.trapezoid(joint * (x - mean) ** 2, x) / evidence)
    targets = ["x", *(["m"] if "m" in nodes else [])]
    posterior = fb.Network({"x": prior} | nodes).infer(
        {"y": observed}, targets=targets, method="mesh", tol=TOL
    )
    assert posterior.converged
    assert (posterior["x"].mean(), posterior["x"].std()) == pytest.approx((mean, sd), abs=TOL * sd)
    assert posterior.log_evidence == pytest.approx(np.log(evidence), abs=10 * TOL)


def test_too_many_periods_are_rejected():
    network = fb.Network({"x": "Uniform(0, 1e6)", "y": "Normal(sin(x), 0.01)"})
    with pytest.raises(fb.UnsuitedError, match="periods"):
        network.infer({"y": 0.5}, targets=["x"], method="mesh")


def test_other_evidence_narrows_the_range_of_a_periodic_likelihood():
    nodes = {"x": "Uniform(0, 1e6)", "coarse": "Normal(x, 3)", "y": "Normal(sin(x), 0.05)"}
    posterior = fb.Network(nodes).infer({"coarse": 5000, "y": 0.5}, targets=["x"], method="mesh", tol=TOL)
    x = np.linspace(4970, 5030, 100_001)
    weights = stats.norm.pdf(x, 5000, 3) * stats.norm.pdf(np.sin(x), 0.5, 0.05)
    assert posterior.converged
    assert posterior["x"].mean() == pytest.approx(np.average(x, weights=weights), abs=3 * TOL)


@pytest.mark.parametrize(
    ("family", "noise", "jump"), [("Logistic", stats.logistic, 60), ("Cauchy", stats.cauchy, 1e4)]
)
def test_evidence_selects_a_rare_branch(family, noise, jump):
    nodes = {"x": "Normal(0, 1)", "m": f"Normal(if(x > 4, {jump}, 0), 1)", "y": f"{family}(m, 1)"}
    posterior = fb.Network(nodes).infer({"y": jump - 3}, targets=["x"], method="mesh", tol=TOL)
    m = np.linspace(-10, 10, 4001)
    taken, not_taken = (
        np.trapezoid(stats.norm.pdf(m) * noise.pdf(jump - 3 - mean - m), m) for mean in (jump, 0)
    )
    evidence = stats.norm.sf(4) * taken + stats.norm.cdf(4) * not_taken
    assert posterior.converged
    assert posterior["x"].sf(4) == pytest.approx(stats.norm.sf(4) * taken / evidence, abs=TOL)
    assert posterior.log_evidence == pytest.approx(np.log(evidence), abs=10 * TOL)
