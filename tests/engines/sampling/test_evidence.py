import math

import numpy as np
import pytest
from scipy import integrate, stats

import finebayes as fb
from finebayes.errors import EvidenceError, ImpossibleEvidenceError

NORMAL = stats.norm()
LOG_EVIDENCE_TOL = 5e-2  # ten times the tol of the `sample` fixture


def test_evidence_far_in_a_tail(sample, assert_matches):
    posterior = sample({"x": "Normal(0, 1)", "y": "Normal(x, 1)"}, {"y": 120})
    assert_matches(posterior["x"], stats.norm(60, math.sqrt(0.5)))
    assert posterior.log_evidence == pytest.approx(
        stats.norm.logpdf(120, 0, math.sqrt(2)), abs=LOG_EVIDENCE_TOL
    )


def test_censored_data(sample, assert_matches):
    nodes = {
        "rate": "Gamma(2, rate=1)",
        "life": {"formula": "Exponential(rate=rate)", "data": [1, 2, 2, ">4"]},
    }
    assert_matches(sample(nodes, targets="rate")["rate"], stats.gamma(5, scale=0.1))


def test_range_on_a_draw_truncates_it(sample, assert_matches):
    posterior = sample({"x": "Normal(0, 1)", "y": "2 * x"}, {"x": "7..8"})
    assert_matches(posterior["y"], stats.truncnorm(7, 8, scale=2))
    assert posterior.log_evidence == pytest.approx(math.log(NORMAL.sf(7) - NORMAL.sf(8)))


def test_open_end_leaves_out_its_integer(sample):
    nodes = {"n": "Poisson(3)"}
    assert sample(nodes, {"n": ">2"}).log_evidence == pytest.approx(stats.poisson.logsf(2, 3))
    assert sample(nodes, {"n": ">=2"}).log_evidence == pytest.approx(stats.poisson.logsf(1, 3))


def test_rare_evidence_on_a_formula_is_found(sample):
    posterior = sample(dict.fromkeys("ab", "Normal(0, 1)") | {"total": "a + b"}, {"total": ">15"}, "a")
    threshold = 15 / math.sqrt(2)
    assert posterior.log_evidence == pytest.approx(NORMAL.logsf(threshold), abs=LOG_EVIDENCE_TOL)
    assert posterior["a"].mean() == pytest.approx(
        NORMAL.pdf(threshold) / NORMAL.sf(threshold) / math.sqrt(2), abs=4e-3
    )


def test_narrow_mode_keeps_its_weight(sample):
    nodes = {"exact": "Bernoulli(0.5) == 1", "x": "Normal(0, 1)", "y": "Normal(x, if(exact, 1e-5, 10))"}
    narrow, wide = NORMAL.pdf(1), stats.norm.pdf(1, 0, math.sqrt(101))
    assert sample(nodes, {"y": 1}, "exact")["exact"].probs["true"] == pytest.approx(
        narrow / (narrow + wide), abs=5e-3
    )


def test_evidence_can_reveal_a_very_rare_cause(sample):
    nodes = {"fault": "Bernoulli(1e-9) == 1", "x": "Normal(0, 1)", "y": "Normal(x + 20 * fault, 1)"}
    odds = 1e-9 * math.exp((12**2 - 8**2) / 4)
    assert sample(nodes, {"y": 12}, "fault")["fault"].probs["true"] == pytest.approx(
        odds / (1 + odds), abs=5e-3
    )


def test_evidence_on_tables_is_summed_out(sample):
    nodes = {
        "cause": {"states": ["no", "yes"], "table": [1 - 1e-9, 1e-9]},
        "sign": {"states": ["no", "yes"], "parents": ["cause"], "table": [[1 - 3e-9, 3e-9], [0, 1]]},
        "x": 'Normal(4 * (cause == "yes"), 1)',
    }
    posterior = sample(nodes, {"sign": "yes"})
    assert posterior.log_evidence == pytest.approx(math.log(4e-9))
    assert posterior["x"].mean() == pytest.approx(1, abs=1e-2)


def test_likelihood_weights_on_a_formula(sample):
    posterior = sample({"x": "Normal(0, 1)", "high": "x > 0"}, {"high": {"false": 0.1, "true": 0.3}})
    assert posterior["x"].cdf(0) == pytest.approx(0.25, abs=5e-3)
    assert posterior.log_evidence == pytest.approx(math.log(0.2), abs=LOG_EVIDENCE_TOL)


def integrate_density(density, low=-9, high=9):
    return integrate.quad(density, low, high, points=[0], limit=200)[0]


DENSITIES = {  # of a formula of standard normals, at 0.7
    "a + 2 * b": stats.norm.pdf(0.7, 0, math.sqrt(5)),
    "a ^ 2": stats.chi2.pdf(0.7, 1),
    "a ^ 2 + b ^ 2 + c ^ 2": stats.chi2.pdf(0.7, 3),
    "sqrt(a ^ 2 + b ^ 2)": stats.rayleigh.pdf(0.7),
    "a / b": stats.cauchy.pdf(0.7),
    "a / (a + b)": stats.cauchy.pdf(0.7, 0.5, 0.5),
    "abs(a - b)": 2 * stats.norm.pdf(0.7, 0, math.sqrt(2)),
    "max(a, b, c)": 3 * NORMAL.pdf(0.7) * NORMAL.cdf(0.7) ** 2,
    "max(min(a, b), min(a, c))": NORMAL.pdf(0.7)
    * (1 - NORMAL.cdf(0.7) ** 2 + 2 * NORMAL.sf(0.7) * NORMAL.cdf(0.7)),
    "if(a > 0, b, 2 * c)": (NORMAL.pdf(0.7) + NORMAL.pdf(0.35) / 2) / 2,
    "a + (c > 0) * b": (NORMAL.pdf(0.7) + stats.norm.pdf(0.7, 0, math.sqrt(2))) / 2,
    "a + Bernoulli(0.25) * b": 0.75 * NORMAL.pdf(0.7) + 0.25 * stats.norm.pdf(0.7, 0, math.sqrt(2)),
    "a + sin(2 * b)": integrate_density(lambda b: NORMAL.pdf(b) * NORMAL.pdf(0.7 - math.sin(2 * b))),
    "sin(a)": sum(
        NORMAL.pdf(x + k * math.tau) for x in (math.asin(0.7), math.pi - math.asin(0.7)) for k in (-1, 0, 1)
    )
    / math.sqrt(0.51),
    "compound(1 + Bernoulli(0.5), Logistic(0, 1e-3) + Normal(0, 1))": (
        NORMAL.pdf(0.7) + stats.norm.pdf(0.7, 0, math.sqrt(2))
    )
    / 2,
}


@pytest.mark.parametrize("formula", DENSITIES)
def test_exact_value_of_a_formula_counts_with_its_density(formula, sample):
    posterior = sample(dict.fromkeys("abc", "Normal(0, 1)") | {"y": formula}, {"y": 0.7}, "y", tol=2e-3)
    assert posterior.log_evidence == pytest.approx(math.log(DENSITIES[formula]), abs=2e-2)


def test_two_exact_formulas_share_their_draws(sample, assert_matches):
    nodes = dict.fromkeys("abc", "Normal(0, 1)") | {"s": "a + b + c", "d": "c - b"}
    posterior = sample(nodes, {"s": 3, "d": 1})
    assert_matches(posterior["c"], stats.norm(1.5, math.sqrt(1 / 6)))
    expected = stats.norm.logpdf(3, 0, math.sqrt(3)) + stats.norm.logpdf(1, 0, math.sqrt(2))
    assert posterior.log_evidence == pytest.approx(expected, abs=LOG_EVIDENCE_TOL)


def test_observed_maximum_leaves_a_point_mass(sample):
    marginal = sample(dict.fromkeys("ab", "Normal(0, 1)") | {"top": "max(a, b)"}, {"top": 1})["a"]
    assert marginal.sf(1 - 1e-9) == pytest.approx(0.5, abs=5e-3) and marginal.sf(1) == 0


@pytest.mark.parametrize(
    ("observed", "expected"), [(0, NORMAL.logcdf(0)), (1, NORMAL.logpdf(1)), (6, NORMAL.logsf(6))]
)
@pytest.mark.parametrize("inner", ["x", "Normal(0, 1)"])
def test_point_mass_counts_with_its_probability_however_rare(inner, observed, expected, sample):
    posterior = sample({"x": "Normal(0, 1)", "y": f"min(max({inner}, 0), 6)"}, {"y": observed})
    assert posterior.log_evidence == pytest.approx(expected, abs=LOG_EVIDENCE_TOL)


def test_point_mass_that_the_evidence_rules_out_leaves_the_density(sample):
    nodes = {"x": "Normal(0, 1)", "y": "if(x > 0, 1, Normal(0, 1))"}
    posterior = sample(nodes, {"x": "<-1", "y": 1})
    assert posterior.log_evidence == pytest.approx(NORMAL.logcdf(-1) + NORMAL.logpdf(1), abs=LOG_EVIDENCE_TOL)


def test_data_with_point_masses_and_densities(sample, assert_matches):
    nodes = {
        "p": "Beta(1, 1)",
        "y": {"formula": "if(Bernoulli(p) == 1, 0, Exponential(rate=1))", "data": [0, 0, 0, 1.5]},
    }
    posterior = sample(nodes, targets="p")
    assert_matches(posterior["p"], stats.beta(4, 2))
    assert posterior.log_evidence == pytest.approx(math.log(1 / 20) - 1.5, abs=LOG_EVIDENCE_TOL)


def test_data_on_a_formula_of_two_draws(sample, assert_matches):
    nodes = {"m": "Normal(0, 1)", "y": {"formula": "Normal(m, 0.6) + Normal(0, 0.8)", "data": [1, 2, 3]}}
    assert_matches(sample(nodes, targets="m", tol=1e-2)["m"], stats.norm(1.5, 0.5), tol=1e-2)


def test_thin_curved_ridge(sample):
    nodes = {"a": "LogNormal(0, 1)", "b": "LogNormal(0, 1)", "y": "Normal(a * b, 1e-5)"}
    points = np.exp(np.log(3) / 2 + np.array([-1, 0, 1]) * math.sqrt(0.5))
    assert sample(nodes, {"y": 3}, "a")["a"].cdf(points) == pytest.approx(NORMAL.cdf([-1, 0, 1]), abs=5e-3)


def test_narrow_range_on_a_formula(sample):
    nodes = {"a": "LogNormal(0, 1)", "b": "LogNormal(0, 1)", "y": "a * b"}
    posterior = sample(nodes, {"y": "3..3.00001"}, "a")
    assert posterior["a"].cdf(math.sqrt(3)) == pytest.approx(0.5, abs=5e-3)
    expected = stats.lognorm.logpdf(3, math.sqrt(2)) + math.log(1e-5)
    assert posterior.log_evidence == pytest.approx(expected, abs=LOG_EVIDENCE_TOL)


@pytest.mark.parametrize("evidence", [{"x": -1}, {"y": "<0"}, {"y": -2}, {"n": 2.5}, {"x": "<1", "y": 9}])
def test_impossible_evidence_names_its_nodes(evidence):
    network = fb.Network({"x": "Exponential(rate=1)", "y": "x ^ 2 + 1", "n": "Poisson(x)"})
    with pytest.raises(EvidenceError, match=next(iter(evidence))):
        network.infer(evidence, method="sample")


def test_evidence_that_is_not_found_is_not_called_impossible():
    network = fb.Network(
        {"n": "DiscreteUniform(1, 1e12)", "code": "mod(7919 * n, 1000000007) == mod(n, 999983)"}
    )
    with pytest.raises(EvidenceError, match="too unlikely to find") as failure:
        network.infer({"code": "true"}, targets="n", method="sample", seconds=0.05)
    assert not isinstance(failure.value, ImpossibleEvidenceError)


def test_hierarchy_with_informative_data(sample):
    observations = np.linspace(-3, 4, 15)
    nodes = {"spread": "Uniform(0.5, 6)"} | {f"effect{i}": "Normal(0, spread)" for i in range(15)}
    nodes |= {f"y{i}": f"Normal(effect{i}, 0.05)" for i in range(15)}
    posterior = sample(nodes, {f"y{i}": y for i, y in enumerate(observations)}, "spread")
    spreads = np.linspace(0.5, 6, 4001)
    density = stats.norm.pdf(observations[:, np.newaxis], 0, np.hypot(spreads, 0.05)).prod(axis=0)
    assert posterior["spread"].mean() == pytest.approx(np.average(spreads, weights=density), abs=2.5e-3)
    assert posterior.log_evidence == pytest.approx(math.log(density.mean()), abs=LOG_EVIDENCE_TOL)


def test_state_that_rules_out_an_observed_point_mass_is_impossible():
    nodes = {"c": "Bernoulli(0.19) == 1", "s": "Weibull(2, 3)", "y": "if(c, Gamma(2, scale=s), 1)"}
    posterior = fb.Network(nodes).infer({"y": 1}, method="sample", tol=1e-2)
    assert posterior.converged
    assert posterior["c"].probs["true"] == 0


def test_exact_remainder_is_refused_rather_than_solved_in_part():
    net = fb.Network({"x": "Exponential(rate=0.4)", "r": "mod(x, 1.9)"})
    with pytest.raises(fb.UnsuitedError, match="'r'"):
        net.infer({"r": 0.54}, method="sample")
