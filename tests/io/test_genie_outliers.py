"""GeNIe's rejectoutliers="true" conditions the network on every equation being within its bounds."""

import math

import pytest
from scipy import integrate, stats

import finebayes as fb
from tests.io.samples import make_discrete_node, make_equation, make_xdsl


def make_bounded_equation(name, text, bounds, parents=""):
    return make_equation(name, text, parents).replace('lower="0" upper="1"', bounds)


def make_rejecting_xdsl(*nodes, setting="true"):
    return make_xdsl(*nodes).replace("<smile ", f'<smile rejectoutliers="{setting}" ')


FLOW = (
    make_bounded_equation("x", "Normal(5,2)", 'lower="3" upper="9"'),
    make_bounded_equation("y", "x+Normal(0,1)", 'lower="-inf" upper="7"', "x"),
)


def test_bounds_of_a_child_change_its_parent(load_and_round_trip):
    def compute_density(x):
        return stats.norm.pdf(x, 5, 2) * stats.norm.cdf(7 - x)

    acceptance = integrate.quad(compute_density, 3, 9)[0]
    expected_mean = integrate.quad(lambda x: x * compute_density(x), 3, 9)[0] / acceptance
    net = load_and_round_trip("xdsl", make_rejecting_xdsl(*FLOW))
    post = net.infer(tol=1e-6)
    assert post["x"].mean() == pytest.approx(expected_mean, abs=1e-5)
    assert post["y"].sf(7) == 0
    assert post.log_evidence == pytest.approx(math.log(acceptance), abs=1e-5)
    assert "rejectoutliers" in net.assumptions[0]


def test_evidence_is_combined_with_the_bounds(load):
    net = load("xdsl", make_rejecting_xdsl(*FLOW))
    # Without bounds, x | y = 2 is normal with mean 2.6 and variance 0.8.
    sd = math.sqrt(0.8)
    expected = stats.truncnorm((3 - 2.6) / sd, (9 - 2.6) / sd, 2.6, sd)
    assert net.infer({"y": 2})["x"].mean() == pytest.approx(expected.mean(), abs=1e-3 * expected.std())
    assert net.infer({"y": ">6"})["y"].cdf([6, 7]) == pytest.approx([0, 1], abs=1e-3)
    with pytest.raises(fb.ImpossibleEvidenceError, match="y_in_bounds"):
        net.infer({"y": 8})


def test_bounds_change_a_discrete_parent(load):
    coin = make_discrete_node("s", "short long", probabilities="0.5 0.5")
    net = load("xdsl", make_rejecting_xdsl(coin, make_equation("x", "Uniform(0,1+3*s)", "s")))
    assert net.infer()["s"].probs["short"] == pytest.approx(1 / (1 + 1 / 4), abs=1e-3)


@pytest.mark.parametrize(("setting", "bounds"), [("false", 'lower="0" upper="1"'), ("true", "")])
def test_no_indicator_without_rejection_or_bounds(load, setting, bounds):
    net = load(
        "xdsl", make_rejecting_xdsl(make_bounded_equation("x", "Normal(5,2)", bounds), setting=setting)
    )
    assert net.nodes == ("x",)
    assert net.infer()["x"].mean() == pytest.approx(5, abs=2e-3)


def test_indicator_does_not_replace_a_node_of_the_same_name(load):
    net = load("xdsl", make_rejecting_xdsl(FLOW[0], make_bounded_equation("x_in_bounds", "42", "")))
    post = net.infer()
    assert (post["x_in_bounds"].mean(), post["x"].cdf(3)) == (42, 0)


@pytest.mark.parametrize("text", ["x+Steps(0,1,2,1,1)", "x+Uniform(3,1)"])
def test_refused_bounded_equation_stops_queries_on_its_parent(load_and_round_trip, text):
    net = load_and_round_trip("xdsl", make_rejecting_xdsl(FLOW[0], make_equation("y", text, "x")))
    with pytest.raises(fb.ModelError, match=r"'y'.*(Steps|Uniform)"):
        net.infer(targets=["x"])


@pytest.mark.parametrize(
    ("setting", "bounds", "message_pattern"),
    [("maybe", "", "rejectoutliers is 'maybe'"), ("true", 'lower="2" upper="1"', "'x' has lower=2")],
)
def test_invalid_setting_is_rejected(load, setting, bounds, message_pattern):
    with pytest.raises(fb.ModelError, match=message_pattern):
        load("xdsl", make_rejecting_xdsl(make_bounded_equation("x", "1", bounds), setting=setting))
