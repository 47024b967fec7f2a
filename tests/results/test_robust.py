import math

import numpy as np
import pytest
from scipy import optimize, stats

import finebayes as fb

GAUGE = {"x": "Normal(0, 1)", "y": "Normal(x, 0.5)"}
SEAL = {
    "pressure": {"states": ["low", "high"], "table": [0.7, 0.3]},
    "seal": {
        "states": ["sound", "worn", "split"],
        "parents": ["pressure"],
        "table": [[0.9, 0.1, 0], [0.5, 0.3, 0.2]],
    },
}


def test_a_probability_has_its_odds_moved_by_k_squared():
    assert fb.Network(SEAL).infer()["pressure"].bounds(k=2).probs["high"] == pytest.approx((3 / 31, 12 / 19))


def test_a_nearly_certain_state_keeps_its_complement():
    post = fb.Network({"a": {"states": ["up", "down"], "table": [1, 1e-20]}}).infer()
    assert 1 - post["a"].bounds(k=1e6).probs["up"][0] == pytest.approx(1e-8, rel=1e-6)


def test_only_contamination_and_variation_can_fill_a_zero():
    post = fb.Network(SEAL).infer({"pressure": "low"})
    assert post["seal"].bounds(k=9).probs["split"] == (0, 0)
    assert post["seal"].bounds(variation=0.07).probs["split"] == pytest.approx((0, 0.1))
    assert post["pressure"].bounds(contamination=0.5).probs == {"low": (1, 1), "high": (0, 0)}


def test_the_scale_of_large_likelihood_weights_does_not_matter():
    net = fb.Network(SEAL)
    small, large = (net.infer({"pressure": {"low": w, "high": 4 * w}})["seal"] for w in (0.25, 25))
    assert small.bounds(variation=0.1).probs["worn"] == pytest.approx(
        large.bounds(variation=0.1).probs["worn"]
    )


@pytest.mark.parametrize(("method", "tol"), [("mesh", 1e-4), ("flat", 1e-2), ("sample", 1e-2)])
def test_the_normal_has_its_known_bounds_under_every_method(method, tol):
    bounds = fb.Network({"x": "Normal(0, 1)"}).infer(method=method, tol=tol)["x"].bounds(k=2)
    assert bounds.mean() == pytest.approx((-0.549156, 0.549156), abs=tol)
    assert bounds.var() == pytest.approx((0.485334, 1.848586), rel=10 * tol)
    assert bounds.cdf(0) == pytest.approx((0.2, 0.8), abs=tol)
    assert bounds.sf([0.0])[1] == pytest.approx([0.8], abs=tol)
    assert bounds.ppf(0.5) == pytest.approx(stats.norm.ppf([0.2, 0.8]), abs=10 * tol)


@pytest.mark.parametrize("k", [10, 1000])
def test_a_large_k_is_still_within_tol(k):
    expected, tol = stats.lognorm(2**0.5), 1e-3
    post = fb.Network({"a": "LogNormal(0, 1)", "x": "LogNormal(log(a), 1)"}).infer(tol=tol, targets="x")

    def compute_imbalance(m):
        excess = math.e * stats.norm.cdf((2 - math.log(m)) / 2**0.5) - m * expected.sf(m)
        return (k * k - 1) * excess - (m - math.e)

    bounds = post["x"].bounds(k=k)
    assert bounds.mean()[1] == pytest.approx(
        optimize.brentq(compute_imbalance, 1, 1e6), abs=tol * expected.std()
    )
    assert bounds.ppf(0.5)[1] == pytest.approx(expected.isf(1 / (1 + k * k)), abs=10 * tol * expected.std())


def test_an_integer_node_has_bounds_on_its_probabilities():
    n = fb.Network({"n": "Binomial(3, 0.5)"}).infer({"n": ">0"})["n"]
    assert n.bounds(k=2).probs[3] == pytest.approx((1 / 25, 4 / 10))
    assert n.bounds(variation=0.0875).probs[3] == pytest.approx((1 / 7 - 0.1, 1 / 7 + 0.1))
    assert n.bounds(variation=0.0875).probs[0] == (0, 0)


@pytest.mark.parametrize("name", ["contamination", "variation"])
def test_vacuous_bounds_report_the_cause(name):
    post = fb.Network(GAUGE).infer({"y": 1.5})
    with pytest.warns(fb.EmptyBoundsWarning, match="probability 0"):
        bounds = post["x"].bounds(**{name: 0.01})
    assert bounds.mean() == bounds.ppf(0.5) == (-math.inf, math.inf)
    assert (bounds.cdf(1), bounds.var()) == ((0, 1), (0, math.inf))
    assert post["y"].bounds(**{name: 0.01}).mean() == (1.5, 1.5)
    assert post["x"].bounds(**{name: 0}).mean() == pytest.approx((1.2, 1.2), abs=1e-3)


def test_a_mean_that_does_not_exist_has_no_bounds():
    bounds = fb.Network({"x": "Cauchy(0, 1)"}).infer()["x"].bounds(k=2)
    assert not np.isfinite([*bounds.mean(), *bounds.var()]).any()
    assert bounds.ppf(0.5) == pytest.approx(stats.cauchy.ppf([0.2, 0.8]), abs=0.02)


@pytest.mark.parametrize(
    "sizes",
    [
        {"k": 0.5},
        {"bounded": 0},
        {"k": math.nan},
        {"contamination": 1.1},
        {"variation": -0.1},
        {"k": 2, "bounded": 2},
        {},
    ],
)
def test_a_bad_class_is_refused(sizes):
    with pytest.raises(fb.QueryError, match=next(iter(sizes), "k=2")):
        fb.Network(SEAL).infer()["seal"].bounds(**sizes)


def test_a_file_can_declare_its_class(tmp_path):
    (path := tmp_path / "coin.bif").write_text(
        'network coin { property "credal-set total-variation 0.1"; }\n'
        "variable side { type discrete [2] { heads, tails }; }\nprobability (side) { table 0.5, 0.5; }"
    )
    side = fb.load(path).infer()["side"]
    assert side.bounds().probs["heads"] == pytest.approx((0.4, 0.6))
    assert side.bounds(k=2).probs["heads"] == pytest.approx((0.2, 0.8))


def test_breakdown_of_states():
    seal = fb.Network(SEAL).infer()["seal"]  # 0.78, 0.16, 0.06
    assert seal.breakdown() == pytest.approx(math.sqrt(0.78 / 0.16))
    assert seal.breakdown(state="split") == pytest.approx(math.sqrt(0.78 / 0.06))
    k = seal.breakdown(state="split", threshold=0.5)
    assert seal.bounds(k).probs["split"][1] == pytest.approx(0.5)
    assert fb.Network(SEAL).infer({"pressure": "low"})["seal"].breakdown(0.5, state="split") == math.inf
    with pytest.raises(fb.QueryError, match="Did you mean 'split'"):
        seal.breakdown(0.5, state="spilt")


def test_breakdown_of_a_mean_and_of_a_quantile():
    x = fb.Network(GAUGE).infer()["x"]
    assert x.breakdown(threshold=0.549156) == pytest.approx(2, rel=1e-2)
    assert x.breakdown(threshold=5, quantile=0.5) == pytest.approx(stats.norm.sf(5) ** -0.5, rel=1e-2)
    with pytest.raises(fb.QueryError, match="threshold"):
        x.breakdown()


def test_bounds_that_exceed_the_budget_emit_a_warning(monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 0.0)  # leaves counted work as the only limit
    post = fb.Network({"x": "Normal(0, 1) * Normal(0, 1)"}).infer(method="sample", tol=0.05, seconds=0.3)
    assert post.converged
    with pytest.warns(fb.ConvergenceWarning, match="robust bound or far tail may miss"):
        post["x"].bounds(k=1e5).mean()
