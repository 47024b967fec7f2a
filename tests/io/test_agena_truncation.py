"""Mass outside the states of an AgenaRisk interval node is handled explicitly in its formula."""

import numpy as np
import pytest
from scipy import integrate, stats

from tests.io.samples import make_cmpx, make_node

pytestmark = pytest.mark.filterwarnings("ignore:.*outside their nodes")

STATES = ["0.0 - 1.0", "1.0 - 3.0"]


def assert_first_state_probability(net, expected, evidence=None):
    """Check the answer, and that the reader's formula leaves the model builder no mass to remove."""
    assert next(iter(net.infer(evidence, targets=["x"])["x"].probs.values())) == pytest.approx(
        expected, abs=1e-3
    )
    (assumption,) = net.assumptions
    assert "truncated" in assumption and "'x'" in assumption


@pytest.mark.parametrize(
    ("text", "distribution"),
    [
        ("Normal(1,4)", stats.norm(1, 2)),
        ("TNormal(1,4,-5,2)", stats.truncnorm(-3, 0.5, 1, 2)),
        ("Beta(2,3,-1,4)", stats.beta(2, 3, -1, 5)),
        ("Gamma(2,2)", stats.gamma(2, scale=2)),
    ],
)
def test_distribution_is_renormalised(load_and_round_trip, text, distribution):
    masses = np.diff(distribution.cdf([0, 1, 3]))
    net = load_and_round_trip("cmpx", make_cmpx(make_node("x", text, states=STATES)))
    assert_first_state_probability(net, masses[0] / masses.sum())


@pytest.mark.parametrize(
    ("text", "distribution"), [("Normal(2,9)", stats.norm(2, 3)), ("Poisson(4)", stats.poisson(4))]
)
def test_end_integers_keep_their_full_mass(load_and_round_trip, text, distribution):
    masses = np.diff(distribution.cdf([0.5, 2.5, 5.5]))
    node = make_node("x", text, type="IntegerInterval", states=["1 - 2", "3 - 5"])
    assert_first_state_probability(load_and_round_trip("cmpx", make_cmpx(node)), masses[0] / masses.sum())


@pytest.mark.parametrize("text", ["Arithmetic(p)", "Uniform(p,p+1)", "Beta(2,2,p,p+1)", "TNormal(0,1,p,p+1)"])
@pytest.mark.parametrize(("value", "expected"), [("-4.0", 1), ("0.0", 1), ("3.0", 0), ("9.0", 0)])
def test_value_with_no_mass_in_range_counts_in_nearest_state(load_and_round_trip, text, value, expected):
    parent = make_node("p", type="DiscreteReal", states=["-4.0", "0.0", "3.0", "9.0"], rows=[[1]] * 4)
    net = load_and_round_trip("cmpx", make_cmpx(parent, make_node("x", text, states=STATES, parents=["p"])))
    assert_first_state_probability(net, expected, {"p": value})


@pytest.mark.parametrize(("text", "expected"), [("Uniform(5,6)", 0), ("Arithmetic(-2)", 1)])
def test_constant_support_outside_range_counts_in_nearest_state(load_and_round_trip, text, expected):
    net = load_and_round_trip("cmpx", make_cmpx(make_node("x", text, states=STATES)))
    assert_first_state_probability(net, expected)


def test_function_of_simulated_parent_is_clamped(load_and_round_trip):
    nodes = make_node("p", "Normal(0,4)"), make_node("x", "Arithmetic(p)", states=STATES, parents=["p"])
    assert_first_state_probability(load_and_round_trip("cmpx", make_cmpx(*nodes)), stats.norm.cdf(0.5))


def test_distribution_is_truncated_at_each_value_of_an_interval_parent(load_and_round_trip):
    def compute_first_state_probability(mean):
        return stats.truncnorm(-mean, 3 - mean, mean).cdf(1)

    parent = make_node("p", states=["0.0 - 5.0"], rows=[[1]])
    net = load_and_round_trip(
        "cmpx", make_cmpx(parent, make_node("x", "Normal(p,1)", states=STATES, parents=["p"]))
    )
    assert_first_state_probability(net, integrate.quad(compute_first_state_probability, 0, 5)[0] / 5)


def test_function_of_interval_parent_is_renormalised_by_row(load):
    parent = make_node("p", states=["0.0 - 3.0"], rows=[[1]])
    net = load("cmpx", make_cmpx(parent, make_node("x", "Arithmetic(2*p)", states=STATES, parents=["p"])))
    assert net.infer()["x"].probs[STATES[0]] == pytest.approx(1 / 3, abs=1e-3)
    assert "'x'" in net.assumptions[0]


def test_renormalised_rows_are_reported_and_survive_saving(load_and_round_trip):
    parent = make_node("p", states=["0.0 - 3.0"], rows=[[1]])
    content = make_cmpx(parent, make_node("x", "Arithmetic(2*p)", states=STATES, parents=["p"]))
    with pytest.warns(UserWarning, match="outside their nodes' intervals"):
        net = load_and_round_trip("cmpx", content)
    assert net.infer()["x"].probs[STATES[0]] == pytest.approx(1 / 3, abs=1e-3)


def test_expression_within_range_is_not_reported(load):
    assert not load("cmpx", make_cmpx(make_node("x", "TNormal(1,4,0,3)", states=STATES))).assumptions
