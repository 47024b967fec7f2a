"""The rewrites keep the posterior and the probability of the evidence."""

import math

import numpy as np
import pytest
from scipy import stats

import finebayes as fb
from finebayes.errors import ImpossibleEvidenceError
from finebayes.inference.driver import run_engine
from finebayes.inference.planner import plan_engine
from finebayes.passes.conjugacy.beta_binomial import BETA_BINOMIAL
from finebayes.passes.conjugacy.reduce import apply_conjugacy
from finebayes.queries.infer import build_query

TOL = 1e-3


def solve_query(query, method="mesh"):
    return run_engine(plan_engine(method, {}), query)


def solve_by_sampling(query):
    return solve_query(query, "sample")


def compile_query(nodes, evidence=None, targets=None, tol=TOL):
    return build_query(fb.Network(nodes).model, evidence, targets, tol=tol)[1]


def build_data_node(formula, values):
    return {"formula": formula, "data": list(values)}


def count_observations(query):
    return len(query.evidence) + sum(len(variable.data) for variable in query.variables.values())


def get_parameters(result, name):
    return [arg.value for arg in result.variables[name].formula.args]


def assert_same_posterior(query, engine=solve_query):
    """Each result is within tol, and each log evidence within 10 tol, so they differ by twice that."""
    result = apply_conjugacy(query)
    assert result is not query
    visited = set()
    for name, variable in result.variables.items():
        assert visited.issuperset(variable.parents)
        visited.add(name)
    before, after = solve_query(query), engine(result)
    assert max(before.error, after.error) <= query.tol
    assert after.log_evidence + result.log_constant == pytest.approx(before.log_evidence, abs=20 * query.tol)
    assert (after.has_density or result.has_density) == before.has_density
    for name in query.targets:
        old, new = before.marginals[name], after.marginals[name]
        if isinstance(old, np.ndarray):
            assert new == pytest.approx(old, abs=2 * query.tol)
        else:
            points = old.ppf(np.array([0.05, 0.5, 0.95]))
            assert new.cdf(points) == pytest.approx(old.cdf(points), abs=2 * query.tol)
    return result


GAMMA, NORMAL, BETA = "Gamma(3, rate=2)", "Normal(1, 2)", "Beta(2, 3)"
SWITCH = {"states": ["a", "b"], "table": [0.3, 0.7]}
CONJUGATE = {
    "linear": ({"x": NORMAL, "y": "Normal(3 - 2 * x, 0.5)", "z": "Normal(x / 4, 1)"}, {"y": 1, "z": 2}),
    "added noise": ({"x": NORMAL, "m": "2 * x + 1", "y": "m - 3 * Normal(1, 0.2)"}, {"y": 1}),
    "lognormal": ({"x": NORMAL, "y": build_data_node("LogNormal(x, 0.5)", [1, 2, 7])}, {}),
    "observed with data": (
        {"x": NORMAL, "y": build_data_node("Normal(x, 1)", [1, 2]), "z": "Normal(y, 1)"},
        {"y": 4},
    ),
    "counts": (
        {"x": GAMMA, "k": build_data_node("Poisson(2.5 * x)", [0, 3, 9]), "j": "Poisson(x)"},
        {"j": 0},
    ),
    "like terms": ({"x": GAMMA, "k": "Poisson(0.5 * x + 2 * x)"}, {"k": 3}),
    "lifetimes": (
        {"x": "Exponential(mean=2)", "t": build_data_node("Exponential(mean=3 / x)", [1, 2, ">4"])},
        {},
    ),
    "only censored data": ({"x": GAMMA, "t": build_data_node("Exponential(rate=x)", [">1", ">=4"])}, {}),
    "censored target": ({"x": GAMMA, "t": "Exponential(rate=x)", "u": "t > 3"}, {"t": ">2"}),
    "comparison": ({"x": GAMMA, "t": "Exponential(rate=x)", "old": "t > 2"}, {"old": True}),
    "false comparison": ({"x": GAMMA, "t": "Exponential(rate=x)", "young": "2 >= t"}, {"young": False}),
    "inline comparison": ({"x": GAMMA, "old": "Exponential(rate=x) > 2"}, {"old": True}),
    "gamma data": ({"x": GAMMA, "t": build_data_node("Gamma(1.7, rate=2 * x)", [0.3, 1, 2])}, {}),
    "trials": (
        {"x": BETA, "k": build_data_node("Binomial(7, x)", [0, 3, 7]), "j": "Bernoulli(1 - x)"},
        {"j": 1},
    ),
    "table": ({"x": "Uniform(0, 1)", "s": {"states": ["a", "b"], "table": ["x", "1 - x"]}}, {"s": "a"}),
    "two observations of a sum": (
        {"a": NORMAL, "b": NORMAL, "y": build_data_node("Normal(a - 2 * b, 1)", [1, 2])},
        {},
    ),
}
PARTLY_CONJUGATE = {
    "other evidence": ({"x": NORMAL, "y": "Normal(x, 1)", "z": "Cauchy(x, 1)"}, {"y": 1, "z": 3, "x": ">0"}),
    "other data": ({"x": GAMMA, "t": build_data_node("Exponential(rate=x)", [1, "<2", "1..3"])}, {"t": 0.5}),
    "two comparisons": (
        {"x": GAMMA, "t": build_data_node("Exponential(rate=x)", [1, "<2"]), "a": "t > 1", "b": "t > 2"},
        {"a": True, "b": True},
    ),
    "censored prior": ({"x": GAMMA, "t": "Exponential(rate=x)", "k": "Poisson(t)"}, {"t": ">1", "k": 2}),
    "observed trials": ({"x": BETA, "n": "Poisson(5)", "k": "Binomial(n, x)"}, {"n": 6, "k": 2}),
    "random rate": ({"b": GAMMA, "x": "Gamma(2.5, scale=b)", "k": build_data_node("Poisson(x)", [1, 4])}, {}),
    "random shape": (
        {"a": GAMMA, "x": "Gamma(a + 1, rate=2)", "t": build_data_node("Exponential(rate=x)", [1, ">2"])},
        {},
    ),
    "random beta": ({"a": "Uniform(1, 9)", "x": "Beta(a, 10 - a)", "k": "Binomial(20, x)"}, {"k": 15}),
    "switched prior": ({"s": SWITCH, "x": 'Normal(if(s == "a", 0, 3), 1)', "y": "Normal(x, 1)"}, {"y": 1}),
    "switched beta": ({"s": SWITCH, "x": 'Beta(if(s == "a", 1, 6), 2)', "k": "Binomial(9, x)"}, {"k": 3}),
}


@pytest.mark.parametrize("name", CONJUGATE)
def test_conjugate_evidence_is_fully_absorbed(name):
    assert count_observations(assert_same_posterior(compile_query(*CONJUGATE[name]))) == 0


@pytest.mark.parametrize("name", PARTLY_CONJUGATE)
def test_non_conjugate_evidence_is_preserved(name):
    assert count_observations(assert_same_posterior(compile_query(*PARTLY_CONJUGATE[name]))) > 0


@pytest.mark.parametrize("name", ["random rate", "random beta", "comparison", "table"])
def test_the_sampler_accepts_a_rewritten_query(name):
    assert_same_posterior(compile_query(*(CONJUGATE | PARTLY_CONJUGATE)[name], tol=1e-2), solve_by_sampling)


@pytest.mark.parametrize("seed", range(6))
def test_groups_leave_one_observation_each(seed):
    rng = np.random.default_rng(seed)
    prior, likelihood, values = [
        ("Normal(a, b)", "Normal(2 * {} + 1, 1.5)", lambda: rng.normal(5, 2, 3)),
        ("Gamma(a, rate=b)", "Poisson(3 * {})", lambda: rng.poisson(4, 3)),
        ("Beta(a, b)", "Binomial(9, {})", lambda: rng.binomial(9, 0.4, 3)),
    ][seed % 3]
    nodes = {"a": "Uniform(1, 4)", "b": "Uniform(0.5, 3)"}
    for group in "xyz":
        nodes |= {group: prior, f"{group}s": build_data_node(likelihood.format(group), values().tolist())}
    result = assert_same_posterior(compile_query(nodes, targets=["a", "b"]))
    assert count_observations(result) == 3
    assert not result.select_relevant().keys() & {*"xyz"}


@pytest.mark.parametrize(
    ("formula", "simulate", "remaining_count"),
    [
        ("Normal(a, b)", lambda rng: rng.normal(2, 1, 40), 2),
        ("Normal(a * b, 2)", lambda rng: rng.normal(2, 1, 40), 1),
        ("LogNormal(a, b)", lambda rng: rng.lognormal(2, 1, 40), 2),
        ("Poisson(a + b)", lambda rng: rng.poisson(4, 40), 1),
        ("Exponential(mean=a)", lambda rng: rng.exponential(2, 40), 1),
        ("Gamma(2.5, rate=b)", lambda rng: rng.gamma(2.5, 1, 40), 1),
        ("Binomial(5, a / 5)", lambda rng: rng.binomial(5, 0.4, 40), 1),
    ],
)
def test_data_are_pooled_under_a_non_conjugate_prior(formula, simulate, remaining_count):
    observed = simulate(np.random.default_rng(1)).tolist()
    nodes = {"a": "Uniform(1, 4)", "b": "Uniform(0.5, 3)", "y": build_data_node(formula, observed)}
    assert (
        count_observations(assert_same_posterior(compile_query(nodes, targets=["a", "b"]))) == remaining_count
    )


@pytest.mark.parametrize("seed", range(10))
def test_a_gaussian_tree_matches_linear_algebra(seed):
    rng, size = np.random.default_rng(seed), 12
    slopes, shifts, sds = np.zeros((size, size)), rng.normal(size=size), rng.uniform(0.2, 2, size)
    nodes = {"x0": f"Normal({shifts[0]}, {sds[0]})"}
    for i in range(1, size):
        parent = rng.integers(i)
        slopes[i, parent] = rng.normal()
        nodes[f"x{i}"] = f"Normal({slopes[i, parent]} * x{parent} + {shifts[i]}, {sds[i]})"
    mixing = np.linalg.inv(np.eye(size) - slopes)
    mean, cov = mixing @ shifts, (mixing * sds**2) @ mixing.T
    observed, values = rng.choice(np.arange(1, size), 4, replace=False), rng.normal(size=4)
    result = apply_conjugacy(
        compile_query(nodes, {f"x{i}": value for i, value in zip(observed, values, strict=True)})
    )
    rest = solve_query(result)
    observed_cov = cov[np.ix_(observed, observed)]
    expected = stats.multivariate_normal(mean[observed], observed_cov).logpdf(values)
    assert result.log_constant + rest.log_evidence == pytest.approx(expected, abs=1e-9)
    posterior_means = mean + cov[:, observed] @ np.linalg.solve(observed_cov, values - mean[observed])
    for i, posterior_mean in enumerate(posterior_means):
        assert rest.marginals[f"x{i}"].mean() == pytest.approx(posterior_mean, abs=TOL * cov[i, i] ** 0.5)


@pytest.mark.parametrize("slope", [1, 0.5, 2])
def test_formula_depth_is_bounded_along_a_chain(slope):
    nodes = {"x0": "Normal(0, 1)"} | {f"x{i}": f"Normal({slope} * x{i - 1}, 1)" for i in range(1, 1500)}
    result = apply_conjugacy(compile_query(nodes, {"x1499": 3}))
    assert max(variable.formula.depth for variable in result.variables.values()) <= 3
    assert math.isfinite(result.log_constant)
    if slope == 1:
        assert result.log_constant == pytest.approx(stats.norm(0, 1500**0.5).logpdf(3))


def test_extreme_scales_do_not_cancel():
    values = 1000 + np.array([1e-7, -2e-7, 4e-7])
    result = apply_conjugacy(
        compile_query({"x": "Normal(0, 1e6)", "y": build_data_node("Normal(x, 1e-7)", values.tolist())})
    )
    mean, sd = get_parameters(result, "x")
    assert (mean - 1000, sd) == pytest.approx((1e-7, 1e-7 / 3**0.5), rel=1e-5)  # 1000 is spaced by 1e-13
    # By Bayes' rule at any one point.
    joint = stats.norm(0, 1e6).logpdf(mean) + stats.norm(mean, 1e-7).logpdf(values).sum()
    assert result.log_constant == pytest.approx(joint - stats.norm(mean, sd).logpdf(mean), abs=1e-5)


def test_closed_forms():
    result = apply_conjugacy(compile_query({"x": "Gamma(1e12, rate=1e12)", "k": "Poisson(3 * x)"}, {"k": 2}))
    assert result.log_constant == pytest.approx(stats.poisson(3).logpmf(2), abs=1e-9)
    result = apply_conjugacy(compile_query({"x": BETA, "k": "Binomial(10, x)"}, {"k": 1}))
    assert get_parameters(result, "x") == [3, 12]
    assert result.log_constant == pytest.approx(stats.betabinom(10, 2, 3).logpmf(1))
    assert not result.has_density
    result = apply_conjugacy(compile_query({"x": "Beta(1e18, 3e18)", "k": "Binomial(10, x)"}, {"k": 1}))
    assert result.log_constant == pytest.approx(stats.binom(10, 0.25).logpmf(1), abs=1e-9)


@pytest.mark.parametrize(
    ("prior", "formula", "value"),
    [
        (GAMMA, "Exponential(rate=x)", -1),
        (GAMMA, "Poisson(x)", 1.5),
        (GAMMA, "Poisson(x)", -1),
        (BETA, "Binomial(3, x)", 4),
        (BETA, "Bernoulli(x)", 0.5),
        (NORMAL, "LogNormal(x, 1)", -2),
    ],
)
def test_an_impossible_observation_is_rejected_by_name(prior, formula, value):
    query = compile_query({"x": prior, "y": formula, "z": formula}, {"y": value, "z": 1})
    with pytest.raises(ImpossibleEvidenceError, match="'y'"):
        solve_query(apply_conjugacy(query))


@pytest.mark.parametrize(
    "nodes",
    [
        {"s": "Normal(1, 1)", "x": "Normal(0, s)", "y": "Normal(x, 1)"},
        {"s": "Normal(1, 1)", "x": NORMAL, "y": "Normal(x, s)"},
        {"s": "Poisson(9)", "x": "Normal(0, s)", "y": "Normal(x, 1)"},
        {"s": GAMMA, "x": NORMAL, "y": "Normal(x * x, 1)"},
        {"s": GAMMA, "y": "Poisson(s + 1)"},
        {"s": GAMMA, "y": "Poisson(s * Gamma(2, rate=1))"},
        {"s": "Uniform(0, 0.5)", "y": "Binomial(3, s)"},
        {"s": BETA, "y": "Binomial(3, s / 2)"},
        {"s": GAMMA, "t": "Exponential(rate=s)", "y": "t < 2"},
    ],
)
def test_non_conjugate_or_possibly_invalid_models_are_unchanged(nodes):
    query = compile_query(nodes, {"y": 1}, ["s"])
    assert apply_conjugacy(query) is query


def test_data_with_zero_sum_of_squares_are_not_pooled():
    query = compile_query({"s": "Uniform(1, 2)", "y": build_data_node("Normal(0, s)", [3] * 20)})
    assert apply_conjugacy(query) is query


def test_beta_binomial_matches_scipy():
    k, expected = np.arange(-1.0, 12), stats.betabinom(10, 0.7, 3)
    assert BETA_BINOMIAL.logpdf(k, 10, 0.7, 3) == pytest.approx(expected.logpmf(k))
    assert BETA_BINOMIAL.cdf(k, 10, 0.7, 3) == pytest.approx(expected.cdf(k))
    assert BETA_BINOMIAL.sf(k, 10, 0.7, 3) == pytest.approx(expected.sf(k))
    assert BETA_BINOMIAL.logpdf(k, 10, 1e18, 3e18) == pytest.approx(stats.binom(10, 0.25).logpmf(k))
