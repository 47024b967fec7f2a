import math

import numpy as np
import pytest
from scipy import stats

import finebayes as fb

FAMILIES = {
    "Normal(1, 2)": stats.norm(1, 2),
    "LogNormal(1, 1.5)": stats.lognorm(1.5, scale=math.e),
    "Uniform(-1, 3)": stats.uniform(-1, 4),
    "Triangular(0, 1, 4)": stats.triang(0.25, 0, 4),
    "Beta(0.3, 0.4)": stats.beta(0.3, 0.4),
    "Gamma(0.2, rate=3)": stats.gamma(0.2, scale=1 / 3),
    "StudentT(3, 1, 2)": stats.t(3, 1, 2),
    "Pareto(2.5, 2)": stats.pareto(2.5, scale=2),
    "Poisson(4)": stats.poisson(4),
    "Binomial(100000, 0.3)": stats.binom(100000, 0.3),
    "DiscreteUniform(1, 10000000)": stats.randint(1, 10_000_001),
    "truncate(Normal(0, 1), 6, inf)": stats.truncnorm(6, np.inf),
    "compound(30, Weibull(1, 2))": stats.gamma(30, scale=2),
    "compound(3, Exponential(mean=2))": stats.gamma(3, scale=2),
}


@pytest.mark.parametrize("formula", FAMILIES)
def test_draw_follows_its_distribution(formula, sample, assert_matches):
    assert_matches(sample({"x": formula})["x"], FAMILIES[formula])


def test_far_tail_of_a_sum_has_relative_accuracy(sample, assert_matches):
    nodes = {f"x{i}": "Exponential(rate=1)" for i in range(6)}
    posterior = sample(nodes | {"total": " + ".join(nodes)}, targets="total", tail=1e-8)
    assert_matches(posterior["total"], stats.gamma(6), tail=1e-8)


def test_point_masses_stay_exact(sample):
    marginal = sample({"x": "Normal(0, 1)", "y": "min(max(x, 0), 1.5)"})["y"]
    assert marginal.cdf(-1e-300) == 0 and marginal.sf(1.5) == 0
    assert marginal.cdf(0) == pytest.approx(0.5, abs=5e-3)
    assert marginal.sf(1.5 - 1e-12) == pytest.approx(stats.norm.sf(1.5), abs=5e-3)


def test_rare_catastrophe_counts_in_the_moments(sample):
    nodes = {f"noise{i}": "Normal(0, 0.2)" for i in range(25)}
    nodes["loss"] = f"if(Bernoulli(1e-9) == 1, 1e5, 0) + {' + '.join(nodes)}"
    assert sample(nodes, targets="loss", tol=1e-2)["loss"].std() == pytest.approx(math.sqrt(11), rel=1e-2)


@pytest.mark.parametrize(
    ("formula", "mean"),
    [
        ("Cauchy(0, 1)", math.nan),
        ("Normal(1, 1) / Normal(3, 1)", math.nan),
        ("1 / Normal(6, 1)", math.nan),
        ("1 / Uniform(0, 1)", math.inf),
        ("-Pareto(0.7, 1)", -math.inf),
        ("exp(StudentT(5, 0, 1))", math.inf),
        ("Pareto(1.5, 1)", 3),
        ("StudentT(2, 4, 1)", 4),
    ],
)
def test_moment_that_does_not_exist_is_no_number(formula, mean, sample):
    marginal = sample({"x": formula})["x"]
    assert marginal.mean() == pytest.approx(mean, abs=5e-3, nan_ok=True)
    assert not math.isfinite(marginal.std())


@pytest.mark.parametrize(
    ("condition", "probability"),
    [
        ("a + b > 9", stats.norm.sf(9 / math.sqrt(2))),
        ("a > 6 or 1e6 * b < -6e6", 2 * stats.norm.sf(6)),
        ("(a > 3.5) + (b > 3.5) + (c > 3.5) >= 2", 3 * stats.norm.sf(3.5) ** 2),
        ("a > 3 and b > 3 and c > 3", stats.norm.sf(3) ** 3),
        ("max(a, b, c) > 6", 3 * stats.norm.sf(6)),
        ("abs(a - 1) < 1e-7", 2e-7 * stats.norm.pdf(1)),
        ("a > 1 and a < 0", 0),
        ("a ^ 2 + b ^ 2 < 2 * a * b - 1", 0),
    ],
)
def test_rare_state_has_relative_accuracy(condition, probability, sample):
    nodes = dict.fromkeys("abc", "Normal(0, 1)") | {"event": condition}
    assert sample(nodes, targets="event")["event"].probs["true"] == pytest.approx(
        probability, rel=5e-2, abs=1e-13
    )


def test_contradiction_among_discrete_nodes_has_probability_zero(sample):
    nodes = {
        "x": "Normal(0, 1)",
        "a": "x > 0",
        "b": "Poisson(exp(x)) > 1",
        "same": "(a and b) and not (a or b)",
    }
    assert sample(nodes, targets="same")["same"].probs["true"] == 0


def test_only_the_branch_taken_is_drawn(sample, assert_matches):
    states = [f"s{i}" for i in range(40)]
    cases = {
        state: f"Uniform({i}, {i + 1})" if i % 2 else f"{i} + Beta(1, 1)" for i, state in enumerate(states)
    }
    nodes = {"s": {"states": states, "table": [1 / 40] * 40}, "x": {"parents": ["s"], "cases": cases}}
    assert_matches(sample(nodes, targets="x")["x"], stats.uniform(0, 40))


def test_seed_determines_the_answer(sample):
    nodes = {"x": "Gamma(2, rate=1)", "y": "Normal(x, 0.3)"}
    first, again, other = (sample(nodes, {"y": 3}, seed=seed)["x"].mean() for seed in (1, 1, 2))
    assert first == again != other


def test_budget_that_is_too_small_gives_an_unconverged_answer():
    network = fb.Network({"a": "Normal(0, 1)", "b": "Normal(0, 1)", "c": "max(a, b)"})
    with pytest.warns(fb.ConvergenceWarning, match="seconds"):
        posterior = network.infer(targets="c", tol=1e-7, method="sample", seconds=2)
    assert not posterior.converged
    assert posterior["c"].mean() == pytest.approx(1 / math.sqrt(math.pi), abs=posterior.error)


@pytest.mark.parametrize("seed", range(5))
def test_two_rare_causes_together_count_in_the_moments(seed, sample):
    nodes = {"loss": "Bernoulli(0.02) + 50 * Bernoulli(0.001) * Bernoulli(0.002)"}
    expected = math.sqrt(0.02 * 0.98 + 2500 * 2e-6)
    assert sample(nodes, tol=1e-2, seed=seed)["loss"].std() == pytest.approx(expected, rel=1e-2)


def test_state_that_the_evidence_contradicts_has_probability_zero(sample):
    nodes = {
        "a": "Gamma(2, rate=1)",
        "loss": "if(Bernoulli(0.5) == 1, a * Normal(2, a), 3 * a)",
        "large": "loss > 5",
    }
    assert sample(nodes, {"loss": ">9"}, "large")["large"].probs == {"false": 0, "true": 1}


def test_jump_in_the_density_is_resolved(sample):
    marginal = sample({"x": "if(Bernoulli(0.5) == 1, Uniform(0, 1), Uniform(1e3, 1e3 + 1))"}, tol=3e-4)["x"]
    points = np.array([0.999, 1, 2, 999, 1000, 1000.001])
    assert marginal.cdf(points) == pytest.approx([0.4995, 0.5, 0.5, 0.5, 0.5, 0.5005], abs=3e-4)
