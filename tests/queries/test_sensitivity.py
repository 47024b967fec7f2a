import json

import pytest
from scipy import stats

import finebayes as fb

TEST = {
    "ill": {"states": ["no", "yes"], "table": [0.99, 0.01]},
    "test": {"states": ["neg", "pos"], "parents": ["ill"], "table": [[0.95, 0.05], [0.1, 0.9]]},
}


def index_bars_by_name(result):
    return {bar.name: bar for bar in result.bars}


def test_entry_bars_match_bayes_rule():
    net = fb.Network(TEST)
    result = net.sensitivity("ill", {"test": "pos"}, state="yes", k=2)
    assert (result.quantity, result.baseline) == ("P(ill = yes)", pytest.approx(2 / 13))
    low, high = net.infer({"test": "pos"})["ill"].bounds(k=2).probs["yes"]
    assert sorted(result.bars[0].answers) == pytest.approx(
        [low, high]
    )  # the prior's odds are the posterior's
    assert len(result.bars) == 3
    assert [bar.swing for bar in result.bars] == sorted((bar.swing for bar in result.bars), reverse=True)


def test_fresh_inference_agrees_with_the_sweep():
    swept = fb.Network(TEST).sensitivity("ill", {"test": "pos"}, state="yes")
    hybrid = fb.Network(TEST | {"cost": 'Normal(if(ill == "yes", 1, 0), 1)'})
    fresh = hybrid.sensitivity("cost", {"test": "pos"}, kinds="entry", tol=1e-5)
    assert [bar.swing for bar in fresh.bars] == pytest.approx([bar.swing for bar in swept.bars], abs=1e-4)


def test_constants_and_inputs_of_a_linear_model():
    nodes = {"x": "Normal(3, 1)", "idle": "Normal(0, 1)", "y": "Normal(slope * x + shift, 1)"}
    net = fb.Network(nodes, constants={"slope": 2, "shift": 0, "unused": 5})
    result = net.sensitivity("y", tol=1e-4)
    assert [bar.name for bar in result.bars] == ["x", "slope"]
    assert index_bars_by_name(result)["x"].answers == pytest.approx(
        2 * stats.norm(3).ppf([0.1, 0.9]), abs=2e-3
    )
    assert index_bars_by_name(result)["slope"].answers == pytest.approx((5.4, 6.6), abs=1e-3)
    assert "'shift' is 0" in result.notes[0]
    assert json.loads(json.dumps(result.to_dict()))["bars"][1]["settings"] == ["1.8", "2.2"]
    exceedance = net.sensitivity("y", above=6, kinds="input")
    assert exceedance.bars[0].answers[1] == pytest.approx(stats.norm.cdf(2 * stats.norm.ppf(0.9)), abs=2e-3)


def test_constants_stay_valid():
    result = fb.Network({"hits": "Binomial(n, p)"}, constants={"n": 8, "p": 0.95}).sensitivity("hits")
    assert index_bars_by_name(result)["n"].settings == ("7", "9")
    assert index_bars_by_name(result)["p"].answers == pytest.approx((7.6, 8 * 0.855), abs=1e-3)
    assert "p cannot be 1.045" in result.notes[0]


def test_an_expired_deadline_is_reported():
    net = fb.Network(TEST)
    with pytest.warns(fb.ConvergenceWarning, match="incomplete"):
        assert "Time ran out" in net.sensitivity("test", seconds=1e-9).notes[0]


@pytest.mark.parametrize(
    "option", [{"k": 0.5}, {"change": 0}, {"kinds": ["entries"]}, {"state": "maybe"}, {"top": 0}]
)
def test_bad_options_are_refused(option):
    with pytest.raises(fb.QueryError):
        fb.Network(TEST).sensitivity("ill", **option)
