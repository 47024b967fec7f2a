"""Decimal ties, degenerate parameters and the limits of float64, through every engine."""

import math

import numpy as np
import pytest
from scipy import stats

import finebayes as fb
from finebayes.inference.undefined import needs_model_checks
from finebayes.queries.infer import build_query

TOL = 3e-3
K = "Binomial(5, 0.5)"


@pytest.fixture(params=["auto", "sample"])
def infer(request):
    def run_inference(nodes, evidence=None, targets="y"):
        posterior = fb.Network(nodes).infer(evidence, targets=targets, tol=TOL, method=request.param)
        assert posterior.converged
        return posterior

    return run_inference


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ({"k": K, "y": "0.1 * k <= 0.3"}, 26 / 32),
        ({"k": K, "v": "1000.1 + 0.1 * k", "y": "v - 1000 < 0.4"}, 16 / 32),
        ({"k": K, "y": "floor(k * 0.1 / 0.1) == k"}, 1),
        ({"k": K, "y": "k / 3 + k / 7 >= 10 * k / 21"}, 1),
        ({"k": "Poisson(300)", "y": "0.07 * k <= 21"}, stats.poisson(300).cdf(300)),
        (
            {"x": "LogNormal(0, 1)", "paid": "max(x - 0.3, 0)", "kept": "x - paid", "y": "kept >= 0.3"},
            0.885700,
        ),
        ({"k": K, "y": "Binomial(k * 0.1 * 10, 1) == k"}, 1),
        ({"k": K, "y": "compound(k, 0.1 * Bernoulli(1)) == 0.3"}, 10 / 32),
        ({"x": "Normal(0, 100)", "y": "tanh(x) < 1 and 1 - exp(-x ^ 2) < 1"}, 1),
        ({"x": "Normal(0, 1000)", "odds": "exp(x)", "y": "Bernoulli(odds / (1 + odds)) == 1"}, 0.5),
        ({"k": "Bernoulli(0.3)", "y": "Normal(2, k) == 2"}, 0.7),
        ({"k": "Bernoulli(0.3)", "y": "PERT(k, 2 * k, 5 * k) + Uniform(k, 2 * k) == 0"}, 0.7),
        ({"y": "LogNormal(0, Bernoulli(0.3)) == 1"}, 0.7),
    ],
)
def test_the_probability_of_an_event(infer, nodes, expected):
    assert infer(nodes)["y"].mean() == pytest.approx(expected, abs=TOL)


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [(0.3, 10 / 32), (">0.3", 6 / 32), (">=0.3", 16 / 32), ("0.3..0.3", 10 / 32), ([0.3, 0.4], 15 / 32)],
)
def test_evidence_at_a_decimal_tie(infer, evidence, expected):
    posterior = infer({"k": K, "y": "0.1 * k"}, {"y": evidence}, "k")
    assert posterior.log_evidence == pytest.approx(math.log(expected), abs=10 * TOL)


def test_a_point_mass_has_its_decimal_value(infer):
    marginal = infer({"x": "LogNormal(0, 1)", "y": "x - max(x - 0.3, 0)"})["y"]
    assert marginal.pmf(0.3) == pytest.approx(0.885700, abs=TOL)


@pytest.mark.parametrize(
    ("x", "formula", "value", "density"),
    [
        ("Exponential(rate=1)", "2 * x", 0, 0.5),
        ("Exponential(rate=1)", "5 - x / 4", 5, 4),
        ("Normal(0, 1)", "log(1 + abs(x))", 0, 2 * stats.norm.pdf(0)),
    ],
)
def test_evidence_at_the_end_of_a_range_is_the_limit_from_inside(infer, x, formula, value, density):
    posterior = infer({"x": x, "y": formula, "z": "Normal(x, 1)"}, {"y": value}, ["x", "z"])
    assert posterior.log_evidence == pytest.approx(math.log(density), abs=10 * TOL)
    assert (posterior["x"].mean(), posterior["x"].std()) == (0, 0)
    assert posterior["z"].std() == pytest.approx(1, abs=TOL)


def test_evidence_at_the_end_of_one_branch_counts_for_that_branch(infer):
    nodes = {"b": "Bernoulli(0.5)", "x": "Exponential(rate=1)", "y": "if(b, 2 * x, Normal(0, 1))"}
    assert infer(nodes, {"y": 0}, "b")["b"].mean() == pytest.approx(0.5 / (0.5 + stats.norm.pdf(0)), abs=TOL)


def test_evidence_where_the_density_is_zero_is_refused():
    with pytest.raises(fb.EvidenceError, match="'y'"):
        fb.Network({"x": "Exponential(rate=1)", "y": "sqrt(x)"}).infer({"y": 0})


@pytest.mark.parametrize(
    "nodes",
    [
        {"a": "Gamma(0.001, rate=1)", "b": "Gamma(0.001, rate=1)", "y": "a > b"},
        {"a": "Normal(0, 100)", "b": "Normal(0, 100)", "y": "logistic(a) > logistic(b)"},
    ],
)
def test_a_tie_by_saturation_is_not_called_converged(nodes):
    with pytest.warns(fb.ConvergenceWarning, match="floating point"):
        assert not fb.Network(nodes).infer(targets="y", tol=1e-2).converged


def test_a_vague_prior_that_the_data_narrow_is_no_obstacle():
    nodes = dict.fromkeys("ab", "Gamma(0.001, rate=0.001)") | {
        "j": "Poisson(a)",
        "k": "Poisson(b)",
        "y": "a > b",
    }
    posterior = fb.Network(nodes).infer({"j": 3, "k": 5}, targets="y")
    assert posterior.converged
    assert posterior["y"].mean() == pytest.approx(stats.beta(3.001, 5.001).sf(0.5), abs=1e-3)


def test_the_mesh_does_not_converge_on_a_point_mass_that_stands_for_unrepresentable_values():
    network = fb.Network({"precision": "Gamma(1e-4, rate=1e-4)", "sd": "1 / sqrt(precision)"})
    with pytest.warns(fb.ConvergenceWarning):
        assert not network.infer(targets="sd", method="mesh", tol=1e-2).converged


@pytest.mark.parametrize("sd", [100, 300, 1000])
def test_moments_of_a_logistic_that_saturates_at_both_ends(sd):
    marginal = fb.Network({"x": f"Normal(0, {sd})", "p": "logistic(x)"}).infer(targets="p")["p"]
    x = np.linspace(-40, 40, 8001)  # p (1 - p) vanishes elsewhere
    variance = 0.25 - np.trapezoid(stats.logistic.pdf(x) * stats.norm(0, sd).pdf(x), x)
    assert (marginal.mean(), marginal.var()) == pytest.approx((0.5, variance), abs=1e-5)


def test_a_capped_growth_chain_is_proved_positive():
    nodes = {"depth0": "LogNormal(0, 1)", "reading": "LogNormal(log(depth3), 0.1)"}
    nodes |= {f"depth{i + 1}": f"min(depth{i} + LogNormal(0, 1) * depth{i} ^ 1.5, 25)" for i in range(3)}
    assert not needs_model_checks(build_query(fb.Network(nodes).model)[1])
    nodes["depth0"] = "max(Normal(1, 1), 0)"
    assert needs_model_checks(build_query(fb.Network(nodes).model)[1])


def test_a_formula_that_is_too_steep_to_project_is_sampled():
    network = fb.Network({"a": "Normal(0, 500)", "b": "Normal(0, 500)", "r": "exp(a) / (exp(a) + exp(b))"})
    posterior = network.infer(targets="r", tol=1e-2, seconds=10)
    assert posterior.converged
    assert (posterior["r"].mean(), posterior["r"].std()) == pytest.approx((0.5, 0.4994), abs=5e-3)


def test_a_bound_with_every_digit_of_a_float_is_compared_exactly():
    network = fb.Network({"on": "Bernoulli(0.5)", "x": "if(on, sin(1), Uniform(0, 2))"})
    atom = math.sin(1)
    for bound, atom_mass in ((math.nextafter(atom, 0), 0.5), (atom, 0.0)):
        probability = math.exp(network.infer({"x": f">{bound!r}"}, targets="on").log_evidence)
        assert probability == pytest.approx(atom_mass + (2 - atom) / 4, abs=1e-3)
