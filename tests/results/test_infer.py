"""The network, the posterior and its marginals, as a user meets them."""

import json
import math
import pickle

import numpy as np
import pytest
from scipy import stats

import finebayes as fb

WEATHER = {
    "sky": {"states": ["clear", "<b>grey</b>"], "table": [0.75, 0.25]},
    "drops": {"states": ["0", "10", "50"], "parents": ["sky"], "table": [[1, 0, 0], [0.2, 0.4, 0.4]]},
}
GAUGE = {"x": "Normal(0, 1)", "y": "Normal(x, 0.5)", "high": "x > 1", "n": "Poisson(3)", "paid": "max(x, 0)"}


def test_a_discrete_answer_is_exact():
    post = fb.Network(WEATHER).infer({"drops": "0"})
    assert post["sky"].probs == pytest.approx({"clear": 0.9375, "<b>grey</b>": 0.0625})
    assert (post.method, post.converged, post.error) == ("exact", True, 0)
    assert post.log_evidence == pytest.approx(math.log(0.8))
    assert post["drops"].observed
    assert post["drops"].probs == {"0": 1, "10": 0, "50": 0}


def test_states_that_are_numbers_have_moments():
    drops = fb.Network(WEATHER).infer()["drops"]
    assert (drops.mean(), drops.var(), drops.cdf(10), drops.ppf(0.95)) == pytest.approx((6, 224, 0.9, 50))
    with pytest.raises(fb.QueryError, match=r"'sky'.*not numbers"):
        fb.Network(WEATHER).infer()["sky"].mean()


def test_methods_keep_the_shape_of_their_argument():
    x, right = fb.Network(GAUGE).infer({"y": 1.5}, tol=1e-4)["x"], stats.norm(1.2, 0.2**0.5)
    grid = np.array([[0.5, 1.0], [np.nan, np.inf]])
    for name in ("cdf", "sf", "pdf"):
        np.testing.assert_allclose(getattr(x, name)(grid), getattr(right, name)(grid), atol=1e-3)
        assert type(getattr(x, name)(1)) is float
    assert x.interval(0.9) == pytest.approx(right.interval(0.9), abs=1e-3)
    with pytest.raises(fb.QueryError, match=r"0\.95"):
        x.ppf(95)


def test_each_kind_of_node_says_what_it_is():
    post = fb.Network(GAUGE).infer()
    kinds = {"x": "continuous", "y": "continuous", "high": "states", "n": "integer", "paid": "mixed"}
    assert {name: marginal.kind for name, marginal in post.items()} == kinds
    assert post["high"].mean() == pytest.approx(stats.norm.sf(1), abs=1e-3)
    assert post["n"].probs[2] == post["n"].probs["2"] == pytest.approx(stats.poisson.pmf(2, 3), abs=1e-3)
    assert post["n"].probs[-1] == post["n"].pmf(2.5) == 0
    assert post["paid"].pmf(0) == pytest.approx(0.5, abs=1e-3)
    with pytest.raises(fb.QueryError, match="density"):
        _ = post["x"].probs


def test_a_posterior_is_a_mapping_that_suggests_names():
    post = fb.Network(WEATHER).infer(targets="sky")
    assert list(post) == ["sky"]
    assert "drops" not in post
    assert post.get("drops") is None
    with pytest.raises(KeyError, match="Did you mean 'sky'"):
        post["skye"]
    with pytest.raises(fb.QueryError, match="not a target"):
        post["drops"]


@pytest.mark.parametrize(
    "option",
    [
        {"tol": 0},
        {"tol": "small"},
        {"tol": math.nan},
        {"tail": 2},
        {"method": "mcmc"},
        {"seconds": -1},
        {"memory": 2},
        {"seed": 1.5},
        {"progress": True},
        {"targets": 3},
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(fb.QueryError, match=next(iter(option))):
        fb.Network(WEATHER).infer(**option)


def test_an_unconverged_result_warns_at_the_callers_line(monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 0.0)  # leaves counted work as the only limit
    with pytest.warns(fb.ConvergenceWarning, match="Not converged.*'x'") as caught:
        post = fb.Network({"x": "Normal(0, 1) * Normal(0, 1)"}).infer(method="sample", tol=1e-9, seconds=0.05)
    assert not post.converged
    assert caught[0].filename == __file__
    assert post.report.limiting_node == "x"
    assert post.report.advice in str(post.summary())


def test_users_text_stays_text_in_a_notebook():
    net = fb.Network(WEATHER)
    post = net.infer()
    for shown in (net, post, post["sky"], post["sky"].bounds(k=2), net.sensitivity("drops")):
        assert "<b>" not in shown._repr_html_()
        assert "&lt;b&gt;grey" in shown._repr_html_()


def test_the_plain_view_is_strict_json():
    post = fb.Network(GAUGE | {"wild": "Cauchy(0, 1)"}).infer()
    view = json.loads(json.dumps(post.to_dict(contamination=0.1), allow_nan=False))
    nodes = view["nodes"]
    assert view["bounds"] == {"class": "contamination", "size": 0.1, "note": ""}
    assert not math.isfinite(float(nodes["wild"]["mean"]))
    assert nodes["x"]["bounds"]["mean"] == ["-Infinity", "Infinity"]
    assert np.ravel(nodes["paid"]["atoms"]) == pytest.approx([0, 0.5], abs=1e-3)
    assert sum(nodes["paid"]["histogram"]["masses"]) == pytest.approx(0.5, abs=0.005)
    assert sum(nodes["n"]["histogram"]["masses"]) == pytest.approx(1, abs=0.005)


def test_networks_and_posteriors_survive_pickling():
    net = fb.Network(GAUGE)
    post = net.infer({"y": 1})
    assert pickle.loads(pickle.dumps(net)).infer({"y": 1})["x"].mean() == post["x"].mean()
    assert pickle.loads(pickle.dumps(post))["x"].mean() == post["x"].mean()
    assert (net.parents("y"), net.states("high")) == (("x",), ("false", "true"))
