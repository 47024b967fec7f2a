"""Regions that a run seldom draws, but that decide an answer."""

import math
import warnings

import numpy as np
import pytest
from scipy import integrate, stats

import finebayes as fb

TOL = 1e-2
NORMALS = dict.fromkeys("abcd", "Normal(0, 1)") | {"z": "Normal(0, 1)", "u": "Uniform(0, 1)"}
SF = stats.norm.sf


def infer_quietly(nodes, evidence=None, **options):
    with warnings.catch_warnings(action="ignore", category=fb.ConvergenceWarning):
        return fb.Network(nodes).infer(evidence, **{"tol": TOL, "method": "sample"} | options)


@pytest.mark.parametrize(
    ("term", "probability", "jump"),
    [
        ("if(min(a, b, c, d) > 2, 1e4, 0)", SF(2) ** 4, 1e4),
        ("if(a > 3, if(b > 3, if(c > 3, if(d > 3, 1e6, 0), 0), 0), 0)", SF(3) ** 4, 1e6),
        ("(a > 3) * (b > 3) * (c > 3) * (d > 3) * -1e6", SF(3) ** 4, 1e6),
        ("if(abs(u - 0.7) < 1e-8, 1e4, 0)", 2e-8, 1e4),
        ("if(a + b + c + d > 16, 1e8, 0)", SF(8), 1e8),
        ("if(Normal(0, 1) + Normal(0, 1) < -10, 1e6, 0)", SF(10 / math.sqrt(2)), 1e6),
        ("1e6 * Bernoulli(1e-3) * Bernoulli(1e-3) * Bernoulli(1e-3) * Bernoulli(1e-3)", 1e-12, 1e6),
        ("1e4 * exp(-(1e7 * (u - 0.2)) ^ 2)", math.sqrt(math.pi / 2) * 1e-7, 1e4),
        ("1e4 / (1 + (1e7 * (u - 0.2)) ^ 2)", math.pi / 2 * 1e-7, 1e4),
        ("1e7 * logistic(1e4 * (a + b - 10))", SF(10 / math.sqrt(2)), 1e7),
    ],
)
def test_rare_branch_counts_in_the_standard_deviation(term, probability, jump, sample):
    marginal = sample(NORMALS | {"y": f"z + {term}"}, targets="y", tol=TOL)["y"]
    assert marginal.std() == pytest.approx(math.sqrt(1 + probability * jump**2), rel=TOL)


def test_rare_branch_across_nodes_counts(sample):
    nodes = NORMALS | {"inner": "if(a > 3 and b > 3, 1e6, 0)", "y": "z + if(c > 3 and d > 3, inner, 0)"}
    expected = math.sqrt(1 + SF(3) ** 4 * 1e12)
    assert sample(nodes, targets="y", tol=TOL)["y"].std() == pytest.approx(expected, rel=TOL)


def test_branch_that_no_search_finds_counts_as_error():
    nodes = {
        "n": "DiscreteUniform(1, 1e12)",
        "y": "Normal(0, 1) + if(mod(7919 * n, 1000000007) == mod(n, 999983), 1e6, 0)",
    }
    assert not infer_quietly(nodes, targets="y").converged


def test_rare_branch_explains_the_evidence(sample):
    nodes = NORMALS | {"y": "Normal(if(min(a, b, c, d) > 2.5, 7, 0), 1)"}
    rare, common = SF(2.5) ** 4 * stats.norm.pdf(0), stats.norm.pdf(7)
    posterior = sample(nodes, {"y": 7}, "a", tol=TOL)
    assert posterior.log_evidence == pytest.approx(math.log(rare + common), abs=10 * TOL)


def test_rare_branch_inside_an_observed_range(sample):
    nodes = NORMALS | {"y": "z + if(abs(u - 0.4) < 1e-7, 100, 0)"}
    posterior = sample(nodes, {"y": ">5"}, "z", tol=TOL)
    assert posterior.log_evidence == pytest.approx(math.log(2e-7 + SF(5)), abs=10 * TOL)


def test_narrow_peak_of_a_likelihood_counts(sample):
    nodes = {"x": "Normal(0, 1)", "y": "Bernoulli(1e-6 + 0.9 * exp(-(1e6 * (x + 1.2)) ^ 2))"}
    peak = 0.9e-6 * math.sqrt(math.pi) * stats.norm.pdf(1.2)
    assert sample(nodes, {"y": 1}, "x", tol=TOL)["x"].mean() == pytest.approx(
        -1.2 * peak / (peak + 1e-6), abs=TOL
    )


def test_narrow_component_of_a_mixture_likelihood_counts(sample):
    nodes = {"x": "Normal(0, 1)", "y": "if(Bernoulli(0.5), Normal(x, 1e-7), Normal(0, 1))"}
    assert sample(nodes, {"y": 1}, "x", tol=TOL)["x"].mean() == pytest.approx(0.5, abs=TOL)


@pytest.mark.parametrize("noise", [0.04, 0.05, 0.06])
def test_ridge_to_a_vague_prior_counts_in_the_moments(noise):
    # A saturation curve. As `half` grows, the curve becomes a line whose slope alone is identified.
    doses = np.array([0.5, 1, 2, 4, 8])
    responses = doses / (2 + doses)
    nodes = {"top": "Normal(0, 1000)", "half": "Uniform(0, 1e4)"}
    nodes |= {f"y{i}": f"Normal(top * {dose} / (half + {dose}), {noise})" for i, dose in enumerate(doses)}
    posterior = infer_quietly(nodes, {f"y{i}": y for i, y in enumerate(responses)}, targets="top")

    half = np.geomspace(1e-3, 1e4, 200_001)  # `top` is conjugate given `half`
    design = doses / (half[:, np.newaxis] + doses) / noise
    precision = 1e-6 + (design**2).sum(axis=1)
    mean = design @ responses / noise / precision
    log_weights = mean**2 * precision / 2 - np.log(precision) / 2 + np.log(half)
    weights = np.exp(log_weights - log_weights.max())
    expected_mean = np.average(mean, weights=weights)
    expected_sd = math.sqrt(np.average((mean - expected_mean) ** 2 + 1 / precision, weights=weights))
    assert posterior.converged
    assert posterior["top"].mean() == pytest.approx(expected_mean, abs=TOL * expected_sd)
    assert posterior["top"].std() == pytest.approx(expected_sd, rel=TOL)


@pytest.mark.parametrize("shape", [1.005, 2.01])
def test_power_tail_near_a_border_does_not_claim_convergence(shape):
    assert not infer_quietly({"x": f"Pareto({shape}, 1)"}).converged


@pytest.mark.parametrize("cap", [1e6, 1e14, 1e22])
def test_soft_cap_gives_a_power_tail_a_variance(cap, sample):
    def compute_moment(order):
        def integrand(log_x):
            return (math.exp(log_x) / (1 + math.exp(log_x) / cap)) ** order * 1.5 * math.exp(-1.5 * log_x)

        return integrate.quad(integrand, 0, 100, points=[math.log(cap)], limit=200)[0]

    marginal = sample({"x": "Pareto(1.5, 1)", "y": f"x / (1 + x / {cap})"}, targets="y", tol=TOL)["y"]
    assert marginal.std() == pytest.approx(math.sqrt(compute_moment(2) - compute_moment(1) ** 2), rel=TOL)


def test_steady_power_tail_without_a_proof_has_no_variance(sample):
    nodes = {"x": "Normal(0, 1)", "y": "exp(x * x / 3)"}  # the tail index is 1.5
    marginal = sample(nodes, targets="y", tol=TOL)["y"]
    assert marginal.mean() == pytest.approx(math.sqrt(3), abs=TOL) and marginal.std() == math.inf


def test_wide_lognormal_is_not_taken_for_a_power_tail():
    posterior = infer_quietly({"x": "Normal(0, 8)", "y": "exp(x) + sin(x)"}, targets="y")
    assert posterior.converged and posterior["y"].std() == pytest.approx(math.exp(64), rel=TOL)


@pytest.mark.parametrize(
    ("formula", "distribution"),
    [("a + b + c + d", stats.norm(0, 2)), ("a ^ 2 + b ^ 2 + c ^ 2", stats.chi2(3))],
)
def test_both_tails_are_resolved_to_the_least_tail(formula, distribution, sample):
    marginal = sample(NORMALS | {"y": formula}, targets="y", tol=TOL, tail=1e-12)["y"]
    levels = np.geomspace(1e-12, 1e-2, 21)
    assert marginal.sf(distribution.isf(levels)) == pytest.approx(levels, rel=10 * TOL, abs=0)
    assert marginal.cdf(distribution.ppf(levels)) == pytest.approx(levels, rel=10 * TOL, abs=0)
    assert distribution.cdf(marginal.ppf(levels)) == pytest.approx(levels, rel=10 * TOL, abs=0)


def test_overflowed_target_counts_as_error():
    # The logarithm is exponential with mean 100, but a thousandth of the draws overflow before it.
    posterior = infer_quietly({"x": "Pareto(0.01, 1)", "y": "log(x + 1)"}, targets="y")
    assert not posterior.converged


def test_overflowed_likelihood_counts_as_error():
    nodes = dict.fromkeys("ab", "LogNormal(0, 500)") | {
        "w": "Normal(0, 1)",
        "y": "Normal(w + (a - b) / (a + b), 1)",
    }
    assert not infer_quietly(nodes, {"y": 0.5}, targets="w").converged


def test_overflow_with_no_likelihood_in_the_limit_is_no_error(sample):
    nodes = {
        "precision": "Gamma(0.001, rate=0.001)",
        "y": {"formula": "Normal(0, 1 / sqrt(precision))", "data": [1, -2, 0.5, 1.5]},
    }
    expected = stats.gamma(2.001, scale=1 / 3.751)
    marginal = sample(nodes, targets="precision", tol=TOL)["precision"]
    assert marginal.mean() == pytest.approx(expected.mean(), abs=TOL * expected.std())


@pytest.mark.parametrize("seed", range(6))
def test_tempering_keeps_every_root_of_a_cubic(seed):
    network = fb.Network({"x": "Normal(0.2, 3)", "y": "Normal(x ^ 3 - 7 * x, 0.005)"})
    posterior = network.infer({"y": 1}, targets="x", method="sample", tol=1e-2, seed=seed)
    roots = np.roots([1, 0, -7, -1]).real
    weights = np.exp(-((roots - 0.2) ** 2) / 18) / np.abs(3 * roots**2 - 7)
    assert posterior["x"].mean() == pytest.approx(np.average(roots, weights=weights), abs=0.017)


def test_many_isolated_modes_are_not_called_converged():
    network = fb.Network({"x": "Normal(0.2, 3)", "y": "Normal(sin(x), 1e-4)"})
    with pytest.warns(fb.ConvergenceWarning, match="many narrow modes"):
        assert not network.infer({"y": 0.4}, targets="x", method="sample", tol=1e-2).converged
