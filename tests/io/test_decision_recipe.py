"""The documented way to solve an influence diagram gives the optimal policy."""

import pytest
import yaml

import finebayes as fb
from tests.io.samples import NET, XMLBIF, make_discrete_node, make_xdsl

UMBRELLA = make_xdsl(
    make_discrete_node("weather", "dry rain", probabilities="0.7 0.3"),
    make_discrete_node("forecast", "fair wet", "weather", probabilities="0.8 0.2 0.1 0.9"),
    make_discrete_node("umbrella", "leave take", "forecast", kind="decision"),
    '<utility id="comfort"><parents>weather umbrella</parents><utilities>100 60 0 70</utilities></utility>',
)


@pytest.fixture
def make_umbrella_network(load, tmp_path):
    """A function that converts the diagram to YAML, and gives the decision node a table."""
    load("xdsl", UMBRELLA).save(tmp_path / "umbrella.yaml")
    nodes = yaml.safe_load((tmp_path / "umbrella.yaml").read_text())["nodes"]
    utilities = {"dry": {"leave": 100, "take": 60}, "rain": {"leave": 0, "take": 70}}
    nodes["comfort"] = {"parents": ["weather", "umbrella"], "cases": utilities}

    def make_network(table):
        decision = {"states": ["leave", "take"], "parents": ["forecast"], "table": table}
        return fb.Network(nodes | {"umbrella": decision})

    return make_network


def test_uniform_table_gives_expected_utility_of_each_option(make_umbrella_network):
    # P(dry, fair) = 0.56, P(rain, fair) = 0.03, P(dry, wet) = 0.14 and P(rain, wet) = 0.27.
    expected = {
        ("fair", "leave"): 56 / 0.59,
        ("fair", "take"): (33.6 + 2.1) / 0.59,
        ("wet", "leave"): 14 / 0.41,
        ("wet", "take"): (8.4 + 18.9) / 0.41,
    }
    net = make_umbrella_network([[0.5, 0.5], [0.5, 0.5]])
    for (forecast, option), utility in expected.items():
        assert net.infer({"forecast": forecast, "umbrella": option})["comfort"].mean() == pytest.approx(
            utility
        )
    assert net.infer({"umbrella": "take"})["weather"].probs["rain"] == pytest.approx(0.3)


def test_policy_table_gives_expected_utility_of_the_policy(make_umbrella_network):
    # The best option that ignores the forecast has an expected utility of only 70.
    assert make_umbrella_network([[1, 0], [0, 1]]).infer()["comfort"].mean() == pytest.approx(56 + 27.3)


@pytest.mark.parametrize(
    ("extension", "text"),
    [
        ("xdsl", make_xdsl(make_discrete_node("c", "go stop", kind="decision"))),
        ("net", NET.replace("node c", "decision c")),
        ("xml", XMLBIF.replace('"nature"><NAME> c', '"decision"><NAME> c')),
    ],
    ids=["xdsl", "net", "xml"],
)
def test_refusal_gives_the_recipe(load, extension, text):
    with pytest.raises(fb.ModelError, match=r"'c'.*decision.*uniform.*each state of its parents.*policy"):
        load(extension, text).infer()
