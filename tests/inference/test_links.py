import math

import pytest
from scipy import stats

import finebayes as fb
from finebayes.inference import links

# Given y = 2, x is normal with mean 1 and variance 1/2.
SOURCE = {"x": "Normal(0, 1)", "y": "Normal(x, 1)"}
POSTERIOR = stats.norm(1, math.sqrt(0.5))
LOG_EVIDENCE = stats.norm(0, math.sqrt(2)).logpdf(2)


@pytest.fixture(params=["copied", "solved"])
def source_strategy(request, monkeypatch):
    if request.param == "solved":
        monkeypatch.setattr(links, "_MAX_COPIED_VARIABLES", 0)


def assert_normal(marginal, mean, variance):
    sd = math.sqrt(variance)
    assert marginal.posterior.converged
    assert (marginal.mean(), marginal.std()) == pytest.approx((mean, sd), abs=1e-3 * sd)


def test_each_link_is_an_independent_copy_of_the_posterior(source_strategy):
    post = fb.Network({**SOURCE, "a": "marginal(x)", "b": "marginal(x)", "gap": "a - b"}).infer({"y": 2})
    assert_normal(post["a"], 1, 0.5)
    assert_normal(post["gap"], 0, 1)
    assert post.log_evidence == pytest.approx(LOG_EVIDENCE, abs=1e-2)


def test_evidence_does_not_propagate_back_and_each_observation_counts_once(source_strategy):
    net = fb.Network({**SOURCE, "a": "marginal(x)", "z": "Normal(a, sqrt(0.5))", "last": "marginal(a)"})
    post = net.infer({"y": 2, "z": 3})
    assert_normal(post["x"], 1, 0.5)
    assert_normal(post["a"], 2, 0.25)
    assert_normal(post["last"], 2, 0.25)
    expected = LOG_EVIDENCE + stats.norm(1, 1).logpdf(3)
    assert post.log_evidence == pytest.approx(expected, abs=1e-2)
    assert net.infer({"y": 2, "z": 3}, targets=["last"]).log_evidence == pytest.approx(expected, abs=1e-2)


def test_evidence_far_in_the_sources_tail():
    net = fb.Network({**SOURCE, "a": "marginal(x)", "z": "Normal(a, sqrt(0.5))"})
    assert_normal(net.infer({"y": 2, "z": 13}, targets=["a"])["a"], 7, 0.25)


def test_point_masses_cross_a_link(source_strategy):
    net = fb.Network(
        {**SOURCE, "part": "max(x, 1)", "n": "Poisson(3)", "a": "marginal(part)", "b": "marginal(n)"}
    )
    post = net.infer({"y": 2}, targets=["a", "b"])
    assert post["a"].cdf([0.99, 1, 2]) == pytest.approx([0, 0.5, POSTERIOR.cdf(2)], abs=1e-3)
    assert post["b"].cdf(2) == pytest.approx(stats.poisson(3).cdf(2), abs=1e-3)


def test_each_datum_draws_independently_from_the_source():
    observed = {"formula": "Normal(marginal(x) + shift, sqrt(0.5))", "data": [2, 4]}
    post = fb.Network({**SOURCE, "shift": "Normal(0, 1)", "seen": observed}).infer(
        {"y": 2}, targets=["shift"]
    )
    assert_normal(post["shift"], 4 / 3, 1 / 3)


def test_linked_tables_stay_exact():
    states = {"states": ["a", "b"]}
    child = {**states, "table": [[0.9, 0.1], [0.2, 0.8]]}
    nodes = {"s": {**states, "table": [0.5, 0.5]}, "t": {**child, "parents": ["s"]}}
    net = fb.Network({**nodes, "u": {**states, "formula": "marginal(s)"}, "v": {**child, "parents": ["u"]}})
    post = net.infer({"t": "a", "v": "a"})
    assert post.method == "exact"
    assert (post["s"].probs["a"], post["u"].probs["a"]) == pytest.approx((9 / 11, 81 / 85))
    assert post.log_evidence == pytest.approx(math.log(0.55 * 8.5 / 11))


def test_statistics_are_numbers():
    post = fb.Network(
        {**SOURCE, "z": "Normal(quantile_of(x, 0.9), sd_of(x))", "centred": "x - mean_of(x)"}
    ).infer({"y": 2})
    assert_normal(post["z"], POSTERIOR.ppf(0.9), 0.5)
    assert_normal(post["centred"], 0, 0.5)


def test_the_copy_count_is_bounded_along_a_chain(monkeypatch):
    monkeypatch.setattr(links, "_MAX_NESTED_COPIES", 2)  # smaller solves, for a quicker test
    monkeypatch.setattr("time.monotonic", lambda: 0.0)  # leaves counted work as the only limit
    nodes = {"x0": "Normal(0, 1)"}
    nodes |= {f"x{i + 1}": f"(marginal(x{i}) + marginal(x{i})) / sqrt(2)" for i in range(20)}
    assert_normal(fb.Network(nodes).infer(targets=["x20"])["x20"], 0, 1)


def test_an_unconverged_source_makes_the_result_unconverged(monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 0.0)  # leaves counted work as the only limit
    net = fb.Network({**SOURCE, "z": "mean_of(x)"})
    with pytest.warns(fb.ConvergenceWarning):
        assert not net.infer({"y": 2}, targets=["z"], method="sample", tol=1e-12, seconds=0.2).converged


def test_joint_draws_follow_links():
    post = fb.Network({**SOURCE, "a": "marginal(x)"}).infer({"y": 2})
    draws = post.sample(4000, seed=1)
    assert (draws["a"] - draws["x"]).std() == pytest.approx(1, abs=0.06)  # five standard errors


@pytest.mark.parametrize(
    ("nodes", "evidence", "message"),
    [
        ({"z": "Normal(x + mean_of(x), 1)"}, {"z": 1}, "'x' depends on a link that leads back"),
        ({"c": "Cauchy(0, 1)", "z": "mean_of(c)"}, {}, "'c'.*not finite"),
    ],
)
def test_invalid_links_are_rejected(nodes, evidence, message):
    with pytest.raises(fb.ModelError, match=message):
        fb.Network(SOURCE | nodes).infer(evidence)
