"""The mesh reports the queries that it cannot solve, with the reason."""

import math

import pytest

import finebayes as fb

LOOP = {"a": "Gamma(2, rate=1)", "b": "Weibull(2, 1)", "c": "a * b", "d": "Logistic(c, a)"}


def test_small_memory_budget_returns_the_best_solution():
    network = fb.Network({"x": "Normal(0, 1)", "y": "Normal(0, 1)", "z": "x * y"})
    with pytest.warns(fb.ConvergenceWarning, match="memory"):
        posterior = network.infer(targets=["z"], method="mesh", tol=1e-5, memory=3e7)
    assert not posterior.converged
    assert posterior["z"].std() == pytest.approx(1, abs=0.01)


def test_wide_network_is_rejected_before_allocation():
    causes = {f"x{i}": "Gumbel(0, 1)" for i in range(9)}
    pairs = {f"y{i}{j}": f"Logistic(x{i} * x{j}, 1)" for i in range(9) for j in range(i)}
    with pytest.raises(fb.UnsuitedError, match="sample"):
        fb.Network(causes | pairs).infer(dict.fromkeys(pairs, 0.5), targets=["x0"], method="mesh")


def test_ties_through_a_common_ancestor_are_rejected_and_sampled():
    rates = dict.fromkeys("pab", "Exponential(rate=1)")
    network = fb.Network(rates | {"x": "min(p, a)", "y": "min(p, b)", "tie": "x - y == 0"})
    with pytest.raises(fb.UnsuitedError, match="tied"):
        network.infer(targets=["tie"], method="mesh")
    posterior = network.infer(targets=["tie"], tol=1e-2)
    assert posterior.method == "sample"
    assert posterior["tie"].probs["true"] == pytest.approx(1 / 3, abs=1e-2)


@pytest.mark.parametrize(
    "evidence", [{"s": 3.5}, {"a": "<0.2", "s": ">2.5"}, {"a": "<0.1", "b": "<0.1", "s": 1.3}, {"s": "<0"}]
)
def test_impossible_evidence_names_its_nodes(evidence):
    network = fb.Network(dict.fromkeys("abc", "Uniform(0, 1)") | {"s": "a + b + c"})
    with pytest.raises(fb.ImpossibleEvidenceError, match="'s'"):
        network.infer(evidence, method="mesh")


def test_evidence_that_is_barely_possible_is_not_called_impossible():
    network = fb.Network(dict.fromkeys("abc", "Uniform(0, 1)") | {"s": "a + b + c"})
    posterior = network.infer({"s": ">2.999"}, method="mesh")
    assert posterior.log_evidence == pytest.approx(math.log(1e-9 / 6), abs=1e-2)


def test_the_report_has_the_states_of_each_node():
    report = fb.Network(LOOP).infer({"d": 2}, method="mesh").report
    assert set(report.states) == {"a", "b", "c"}
    assert report.rounds >= 2
    assert report.limiting_node in LOOP


def test_the_same_query_gives_the_same_digits():
    first, second = (fb.Network(LOOP).infer({"d": 2}, method="mesh")["c"].mean() for _ in range(2))
    assert first == second


@pytest.mark.parametrize(
    ("nodes", "evidence", "probability"),
    [
        ({"b": "Gamma(1e6, rate=1e6 / a)", "t": "b > 1.001 * a"}, {}, 0.1587),
        ({"b": "Logistic(0, 1)", "y": "Normal(a + b, 0.01)", "t": "a > 1.01 - b"}, {"y": 1}, 0.1587),
    ],
)
def test_comparison_finer_than_the_meshes_is_rejected_and_sampled(nodes, evidence, probability):
    network = fb.Network({"a": "Weibull(2, 1)"} | nodes)
    with pytest.raises(fb.UnsuitedError, match="sample"):
        network.infer(evidence, targets=["t"], method="mesh", tol=1e-2)
    assert network.infer(evidence, targets=["t"], tol=1e-2)["t"].probs["true"] == pytest.approx(
        probability, abs=1e-2
    )


@pytest.mark.parametrize(
    "life", ["if(Bernoulli(0.5) == 1, Exponential(rate=1), inf)", "Bernoulli(0.5) * Exponential(rate=1)"]
)
def test_two_of_three_lives_keep_their_point_masses(life):
    nodes = dict.fromkeys("abc", life) | {"t": "max(min(a, b), min(a, c), min(b, c))", "u": "min(t, 1)"}
    each = (1 - math.exp(-0.5)) / 2 + ("inf" not in life) / 2
    marginal = fb.Network(nodes).infer(targets=["u"], tol=1e-2)["u"]
    assert marginal.cdf(0.5) == pytest.approx(3 * each**2 - 2 * each**3, abs=1e-2)
