import json
import math

import numpy as np
import pytest
from scipy import integrate, stats

import finebayes as fb
from tests.io.samples import HYBRID, make_cmpx, make_network, make_node, make_observation

COIN = make_node("s", type="Boolean", states=["No", "Yes"], rows=[[1], [3]])
LEVELS = ["High", "Low"]


def get_moments(marginal):
    return marginal.mean(), marginal.std()


def approx_moments(distribution):
    return pytest.approx((distribution.mean(), distribution.std()), abs=1e-3 * distribution.std())


@pytest.mark.parametrize(
    ("text", "distribution"),
    [
        ("Normal(1,4)", stats.norm(1, 2)),
        ("TNormal(0,4,-2,4.0E0)", stats.truncnorm(-1, 2, scale=2)),
        ("Triangle(0,4,1)", stats.triang(0.25, 0, 4)),
        ("Beta(2,3,10,30)", stats.beta(2, 3, 10, 20)),
        ("BetaPert(2,6,1,5)", stats.beta(2.5, 5.5, 1, 4)),
        ("Beta Pert(2,4,1,5)", stats.beta(2, 4, 1, 4)),
        ("Gamma(3,2)", stats.gamma(3, scale=2)),
        ("Weibull(2,5)", stats.weibull_min(2, scale=5)),
        ("exponential(4)", stats.expon(scale=0.25)),
        ("Logistic(1,2)", stats.logistic(1, 2)),
        ("Chi Squared(3)", stats.chi2(3)),
        ("Student(9)", stats.t(9)),
        ("Log Normal(0,.25)", stats.lognorm(0.25)),
        ("Geometric(0.25)", stats.nbinom(1, 0.25)),
        ("Negative Binomial(3,0.4)", stats.nbinom(3, 0.4)),
    ],
)
def test_distributions(load, text, distribution):
    assert get_moments(load("cmpx", make_cmpx(make_node("x", text))).infer()["x"]) == approx_moments(
        distribution
    )


def test_reversed_bounds_are_swapped_and_reported(load):
    net = load("cmpx", make_cmpx(make_node("x", "TNormal(0,4,4,-2)"), make_node("y", "TNormal(0,4,-2,4)")))
    assert get_moments(net.infer()["x"]) == approx_moments(stats.truncnorm(-1, 2, scale=2))
    assert net.assumptions[0].endswith("swapped. Node: 'x'.")


def test_lognormal_parameterisation_is_reported_and_configurable(load):
    text = make_cmpx(make_node("x", "LogNormal(0,0.25)"))
    assert "standard deviation" in load("json", text).assumptions[0]
    assert get_moments(load("json", text, lognormal="variance").infer()["x"]) == approx_moments(
        stats.lognorm(0.5)
    )
    with pytest.raises(fb.QueryError, match="'sd' or 'variance'"):
        load("json", text, lognormal="sigma")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("wmean(1,a,3,b)", 6.5),
        ("wmin(4,a,1,b,2,5)", 21 / 6),
        ("wmax(4,a,2,b,2,5)", 23 / 4),
        ("mixminmax(1,2,b,a,5)", 6),
        ("avg(a,b,5)+sum(a,b)-mod(b,3)*pow(a,3)", -1),
        ("if(a==2&&b!=8||a<b,-a^2,0)", -4),
    ],
)
def test_functions(load, text, value):
    constants = [{"name": "a", "value": 2}, {"name": "b", "value": "8"}]
    net = load("cmpx", make_cmpx(make_node("x", f"Arithmetic({text})", variables=constants)))
    assert net.infer()["x"].mean() == pytest.approx(value)


def test_partition_order_is_independent_of_link_order(load):
    size = make_node("n", type="DiscreteReal", states=["10.0", "20.0", "30.0"], rows=[[1], [1], [1]])
    expressions = [f"Arithmetic(n+{k})" for k in range(6)]
    net = load(
        "cmpx", make_cmpx(COIN, size, make_node("x", *expressions, parents=["s", "n"], partitions=["n", "s"]))
    )
    assert net.infer({"n": "20.0", "s": "Yes"})["x"].mean() == pytest.approx(23)


def make_ranked_model(rows):
    parent = make_node("p", type="Ranked", states=LEVELS, rows=[[1], [0]])
    child = make_node("c", "TNormal(p,0.04,0,1)", type="Ranked", states=LEVELS, parents=["p"], rows=rows)
    return make_cmpx(parent, child)


def test_ranked_tables_are_integrated_unless_stored_tables_is_set(load):
    def compute_first_state_probability(mean):
        return stats.truncnorm(-mean / 0.2, (1 - mean) / 0.2, mean, 0.2).cdf(0.5)

    exact = 2 * integrate.quad(compute_first_state_probability, 0, 0.5)[0]
    stored = make_ranked_model([[0.9, 0.1], [0.1, 0.9]])
    for text, stored_tables, expected in [
        (stored, False, exact),
        (stored, True, 0.9),
        (make_ranked_model([[1, 1], [1, 1]]), True, exact),
    ]:
        net = load("cmpx", text, stored_tables=stored_tables)
        assert net.infer()["c"].probs["High"] == pytest.approx(expected, abs=1e-3)
        assert "'c'" in net.assumptions[0]


def test_each_child_integrates_over_an_interval_separately(load):
    parent = make_node("p", states=["-3.0 - -1.0", "-1.0 - 1.0E1"], rows=[[1], [0]])
    children = [make_node(id, "Arithmetic(p)", parents=["p"]) for id in "ab"]
    post = load(
        "cmpx", make_cmpx(parent, *children, make_node("gap", "Arithmetic(a-b)", parents="ab"))
    ).infer()
    assert get_moments(post["a"]) == approx_moments(stats.uniform(-3, 2))
    assert get_moments(post["gap"]) == approx_moments(stats.triang(0.5, -2, 4))


def test_integer_nodes_round_and_count_their_bounds_in_full(load):
    masses = np.diff(stats.norm(1, 2).cdf([0.5, 1.5, 2.5, 3.5]))
    masses /= masses.sum()

    def infer_probabilities(states):
        net = load(
            "cmpx", make_cmpx(make_node("n", "TNormal(1,4,1,3)", type="IntegerInterval", states=states))
        )
        return list(net.infer()["n"].probs.values())

    assert infer_probabilities(None) == pytest.approx(masses, abs=1e-3)
    assert infer_probabilities(["1.0 - 1.0", "2.0 - 3.0"]) == pytest.approx(
        [masses[0], 1 - masses[0]], abs=1e-3
    )
    assert infer_probabilities(["1.0 - 2.0", "2.0 - 4.0"]) == pytest.approx(
        [masses[0], 1 - masses[0]], abs=1e-3
    )


def test_comparative_compares_and_yields_labels(load):
    text = 'Comparative(if(s=="Yes"&&x>0,"both",if(x>0,"one","none")))'
    result = make_node("r", text, type="Labelled", states=["none", "one", "both"], parents=["s", "x"])
    post = load("cmpx", make_cmpx(COIN, make_node("x", "Normal(0,1)"), result)).infer()
    assert list(post["r"].probs.values()) == pytest.approx([1 / 2, 1 / 8, 3 / 8], abs=1e-3)


def test_scenarios_set_evidence_and_local_constants(load):
    nodes = [
        make_node(id, "Normal(k,1)", variables=[{"name": "k", "value": k}]) for id, k in (("x", 1), ("y", 2))
    ]
    override = make_observation("y", "7.0", constantName="k")
    data_sets = [
        {
            "id": "soft",
            "active": True,
            "observations": [make_observation("s", ("No", 3), ("Yes", 1)), override],
        },
        {"id": "both", "observations": [override, make_observation("y", 2), make_observation("gone", "1")]},
    ]
    net = load("cmpx", make_cmpx(COIN, *nodes, dataSets=data_sets))
    assert net.infer()["y"].mean() == pytest.approx(2, abs=1e-3)
    post = net.infer(scenario="soft")
    assert (post["s"].probs["No"], post["x"].mean(), post["y"].mean()) == pytest.approx((0.5, 1, 7), abs=1e-3)
    assert net.infer(scenario="both").log_evidence == pytest.approx(stats.norm.logpdf(0), abs=1e-2)
    assert any("'gone'" in assumption for assumption in net.assumptions)


def test_marginals_link_propagates_in_one_direction(load):
    net = load("cmpx", HYBRID["cmpx"])
    unobserved = net.infer(scenario="seen")
    assert get_moments(unobserved["second.in"]) == approx_moments(unobserved["first net.x"])
    observed = net.infer({"second.big": "Y"}, scenario="seen")
    assert get_moments(observed["first net.x"]) == approx_moments(unobserved["first net.x"])
    assert observed["second.in"].cdf(1) == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(
    ("type", "states"),
    [
        ("Boolean", ["On", "Off"]),
        ("Ranked", LEVELS),
        ("DiscreteReal", ["5.0", "2.0"]),
        ("IntegerInterval", ["0 - 4", "5 - Infinity"]),
    ],
)
def test_a_discrete_link_passes_the_states_exactly(load, type, states):
    source = make_node("x", type=type, states=states, rows=[[1], [3]])
    target = make_node("y", "Normal(0,1000000)", type=type, states=["0 - 1"])
    link = {
        "sourceNetwork": "A",
        "sourceNode": "x",
        "targetNetwork": "B",
        "targetNode": "y",
        "type": "Marginals",
    }
    model = {"networks": [make_network("B", target), make_network("A", source)], "links": [link]}
    post = load("cmpx", json.dumps({"model": model})).infer()
    assert (post.method, post["B.y"].probs) == ("exact", dict(zip(states, [0.25, 0.75], strict=True)))


@pytest.mark.parametrize(
    ("source", "link", "value"),
    [
        ("x", {"type": "Mean"}, 6),
        ("x", {"type": "Median"}, stats.gamma(3, scale=2).median()),
        ("x", {"type": "Mode"}, 4),
        ("x", {"type": "Variance"}, 12),
        ("x", {"type": "StandardDeviation"}, math.sqrt(12)),
        ("x", {"type": "UpperPercentile"}, stats.gamma(3, scale=2).ppf(0.75)),
        ("x", {"type": "LowerPercentile", "percentile": 10}, stats.gamma(3, scale=2).ppf(0.1)),
        ("s", {"type": "State", "passState": "yes"}, 0.75),
    ],
)
def test_statistic_links(load, source, link, value):
    placeholder = [{"name": f"dynamic_{source}", "value": 0}]
    target = make_node("y", f"Arithmetic(2*dynamic_{source})", variables=placeholder)
    endpoints = {"sourceNetwork": "A", "sourceNode": source, "targetNetwork": "B", "targetNode": "y"}
    networks = [make_network("A", COIN, make_node("x", "Gamma(3,2)")), make_network("B", target)]
    net = load("cmpx", json.dumps({"model": {"networks": networks, "links": [endpoints | link]}}))
    assert net.infer()["B.y"].mean() == pytest.approx(2 * value, rel=1e-3)


@pytest.mark.parametrize(
    ("nodes", "message_pattern"),
    [
        ([make_node("x", "Extreme Value(1,2,3)")], "Extreme Value"),
        ([make_node("x", "Arithmetic(log(2))")], "log"),
        ([make_node("x", "Student(3,0,1)")], "Student"),
        ([make_node("x", "Normal(s,1)", parents=["s"])], "labels"),
        ([make_node("x", "Normal(0,1)", type="Labelled", states=["a", "b"])], "Comparative"),
        ([make_node("x", "Normal(0,1)", partitions=["s"])], "needs 2"),
        ([make_node("x", "Normal(0,-1)")], "sqrt|sd"),
        ([make_node("x", type="Fuzzy", states=["a"])], "Fuzzy"),
        ([make_node("x", type="Boolean", states=["a", "b"], parents=["s"], rows=[[1], [1]])], "2 columns"),
        (
            [
                make_node("p", states=["0 - Infinity"], rows=[[1]]),
                make_node("x", "Normal(p,1)", parents=["p"]),
            ],
            "'p'",
        ),
    ],
    ids=range(10),
)
def test_unsupported_node_is_refused_only_when_queried(load, nodes, message_pattern):
    net = load("cmpx", make_cmpx(COIN, *nodes))
    assert net.infer(targets=["s"])["s"].probs["No"] == 0.25
    with pytest.raises(fb.ModelError, match=f"'x'.*({message_pattern})"):
        net.infer()
