import itertools
import math

import numpy as np
import pytest
from scipy import stats

import finebayes as fb
from tests.io.samples import HYBRID, make_discrete_node, make_equation, make_xdsl

COIN = make_discrete_node("s", "yes no", probabilities="0.25 0.75")


@pytest.mark.parametrize(
    ("text", "distribution", "assumed"),
    [
        ("Normal(1,2)", stats.norm(1, 2), False),
        ("2*Uniform(0,3)+1", stats.uniform(1, 6), False),
        ("TruncNormal(0,2,1)", stats.truncnorm(0.5, np.inf, scale=2), False),
        ("TruncNormal(0,2,-2,4)", stats.truncnorm(-1, 2, scale=2), False),
        ("Lognormal(1,0.5)", stats.lognorm(0.5, scale=math.e), False),
        ("Normal(0,3)+Normal(0,4)", stats.norm(0, 5), False),
        ("Triangular(0,1,4)", stats.triang(0.25, 0, 4), True),
        ("Gamma(3,2)", stats.gamma(3, scale=2), True),
        ("Weibull(5,2)", stats.weibull_min(2, scale=5), True),
        ("Exponential(4)", stats.expon(scale=0.25), True),
        ("Binomial(10,0.3)", stats.binom(10, 0.3), True),
    ],
)
def test_bounds_do_not_truncate_by_default(load, text, distribution, assumed):
    net = load("xdsl", make_xdsl(make_equation("x", text)))
    x = net.infer()["x"]
    assert (x.mean(), x.std()) == pytest.approx(
        (distribution.mean(), distribution.std()), abs=1e-3 * distribution.std()
    )
    assert bool(net.assumptions) == assumed


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("s", 1),
        ("10-a-2*3/4/2*a", 4.75),
        ("-a^2+2^-1+2^a^2-a^2", 64.5),
        ("Choose(s,5)+Choose(a,1,2)+Choose(a-2,1,2)+Choose(7,1,2)+Switch(a,1,5)", 2),
        ("Choose(s,5,7)", 7),
        ('If(s="no",1,2)+(s<>"no")', 1),
        ("a>5 ? 1 : a>=3 ? 2 : 3", 2),
        ("a>1", 1),
        ("If(a<0,Log10(-a),-4)", -4),
        ("And(a,Or(0,s))+Xor(a,s)", 1),
        ('Switch(a,1,10,3,30,99)+Switch(s,"yes",1,2)', 32),
        ("Trim(a,0,2)*Sign(-a)+Sum(1,2,a)", 4),
        ("Log2(Pow10(a))+Ln(Exp(1))+Cos(Pi())", math.log2(1000)),
    ],
)
def test_functions_and_operators(load, text, value):
    net = load("xdsl", make_xdsl(COIN, make_equation("a", "3"), make_equation("x", text, "s a")))
    assert net.infer({"s": "no"})["x"].mean() == pytest.approx(value)


def test_a_table_has_a_row_for_each_interval_of_an_equation(load):
    net = load("xdsl", HYBRID["xdsl"])
    # Values beyond the bounds count in the end intervals, so the edges are 0 and 2.
    interval_masses = np.diff([0, *stats.norm(0, 2).cdf([0, 2]), 1])
    assert net.infer({"s": "yes"})["t"].probs["u"] == pytest.approx(
        interval_masses @ [0.9, 0.7, 0.5], abs=1e-3
    )
    post = net.infer(scenario="seen")
    assert post["t"].probs["u"] == pytest.approx(0.5, abs=1e-3)
    assert post["d"].probs == pytest.approx({"u": 1, "v": 0})


def test_one_hot_table_classifies_equation(load):
    nodes = (
        make_equation("x", "Normal(0,1)", upper_edges=(-1, 0, 1)),
        make_discrete_node("t", "u v", "x", probabilities="0 1 1 0 0 1"),
    )
    assert load("xdsl", make_xdsl(*nodes)).infer()["t"].probs["u"] == pytest.approx(0.341345, abs=1e-3)


def test_noisy_max_takes_the_strongest_effect(load):
    rows = {"strong": [0.6, 0.3, 0.1], "weak": [0.1, 0.4, 0.5], "none": [0, 0, 1], "yes": [0.2, 0.2, 0.6]}
    leak = [0.01, 0.04, 0.95]
    parameters = " ".join(map(str, [*itertools.chain(*rows.values()), 0, 0, 1, *leak]))
    cause = make_discrete_node("c", "weak none strong", probabilities="0.2 0.3 0.5")
    effect = make_discrete_node(
        "m", "high low absent", "c s", "noisymax", strengths="2 0 1 0 1", parameters=parameters
    )
    net = load("xdsl", make_xdsl(COIN, cause, effect))
    for c, s in itertools.product(("weak", "none", "strong"), ("yes", "no")):
        cumulative = np.prod([np.cumsum(row[::-1]) for row in (rows[c], rows.get(s, rows["none"]), leak)], 0)
        expected = np.diff(cumulative, prepend=0)[::-1]
        assert list(net.infer({"c": c, "s": s})["m"].probs.values()) == pytest.approx(expected)


def test_display_names_use_declared_encoding(load):
    extensions = (
        '<extensions><genie><submodel><node id="s"><name>Größe</name></node></submodel></genie></extensions>'
    )
    text = make_xdsl(COIN, trailer=extensions).replace("?>", ' encoding="ISO-8859-1"?>')
    assert load("xdsl", text.encode("latin-1")).infer()["s"].label == "Größe"


@pytest.mark.parametrize(
    ("element", "message_pattern"),
    [
        (make_equation("x", "Steps(0,1,2,1,1)"), "Steps"),
        (make_equation("x", "Log(2)"), "Log"),
        (make_equation("x", "Normal(1)"), "Normal 1 argument"),
        (make_equation("x", "s+"), "'s'"),
        (make_equation("x", "Sign(Normal(0,1))"), "evaluates it twice"),
        (make_equation("x", "Uniform(3,1)"), "Uniform"),
        (make_equation("x", 's="maybe"', "s"), "maybe"),
        (make_equation("x", "(" * 500 + "1" + ")" * 500), "nests too deeply"),
        (make_equation("x", "Sinh(" * 40 + "s" + ")" * 40, "s"), "nests too deeply"),
        (make_discrete_node("x", "go stop", kind="decision"), "decision"),
        ('<utility id="x"><parents>s</parents><utilities>1 2</utilities></utility>', "utility"),
        (make_discrete_node("x", "u v", "s", "noisyadder"), "noisyadder"),
        (
            make_discrete_node("x", "u v", "s", "noisymax", strengths="0 1", parameters="1 0 0.1 0.9 0 1"),
            "inactive",
        ),
        (
            make_discrete_node("x", "u v", probabilities="1 0").replace("<cpt ", '<cpt dynamic="plate" '),
            "dynamic",
        ),
    ],
    ids=range(14),
)
def test_unsupported_node_is_refused_only_when_queried(load, element, message_pattern):
    net = load("xdsl", make_xdsl(COIN, element))
    assert net.infer(targets=["s"])["s"].probs["yes"] == 0.25
    with pytest.raises(fb.ModelError, match=f"'x'.*{message_pattern}"):
        net.infer()


def test_noisy_max_strengths_default_to_state_order(load):
    effect = make_discrete_node("m", "u v", "s", "noisymax", parameters="0.8 0.2 0 1 0.1 0.9")
    net = load("xdsl", make_xdsl(COIN, effect))
    assert net.infer({"s": "yes"})["m"].probs["v"] == pytest.approx(0.2 * 0.9)


@pytest.mark.parametrize(
    ("outcomes", "mean", "variance"),
    [
        ({"pointvalues": "10 30"}, 25, 75),
        ({"intervals": "0 10 30"}, 16.25, 0.25 * 100 / 3 + 0.75 * 1300 / 3 - 16.25**2),
        ({"intervals": "0 0 4"}, 1.5, 0.75 * 16 / 3 - 1.5**2),
    ],
)
def test_equation_reads_numeric_outcomes(load_and_round_trip, outcomes, mean, variance):
    parent = make_discrete_node("p", "low high", probabilities="0.25 0.75", **outcomes)
    children = make_equation("x", "2*p", "p"), make_equation("y", 'If(p="high",1,0)', "p")
    net = load_and_round_trip("xdsl", make_xdsl(parent, *children))
    post = net.infer()
    assert (post["p"].mean(), post["y"].mean()) == pytest.approx((mean, 0.75), abs=1e-3)
    assert (post["x"].mean(), post["x"].var()) == pytest.approx((2 * mean, 4 * variance), rel=2e-3)
    assert "numeric outcomes" in net.assumptions[1]


def test_numeric_states_without_ids_are_named_after_their_numbers(load_and_round_trip):
    parent = make_discrete_node("p", "", intervals="0 5 inf", probabilities="0.25 0.75")
    parent = parent.replace("<parents>", "<state/><state/><parents>")
    child = make_discrete_node("m", "u v", "p", "noisymax", parameters="0.8 0.2 0 1 0 1", pointvalues="10 0")
    net = load_and_round_trip("xdsl", make_xdsl(parent, child))
    assert net.states("p") == ("0 - 5", "5 - inf")
    assert net.infer({"p": 2})["m"].mean() == pytest.approx(8)


def test_choose_on_numeric_outcomes_is_refused(load):
    parent = make_discrete_node("p", "low high", probabilities="0.25 0.75", pointvalues="1 2")
    with pytest.raises(fb.ModelError, match=r"'x'.*Choose.*'p'"):
        load("xdsl", make_xdsl(parent, make_equation("x", "Choose(p,5,6,7)", "p"))).infer()


def test_soft_evidence_in_a_case_gives_likelihood_weights(load_and_round_trip):
    case = '<case name="soft"><description/><softevidence node="s">0.6 0.2</softevidence></case>'
    net = load_and_round_trip("xdsl", make_xdsl(COIN, trailer=f"<cases>{case}</cases>"))
    assert net.infer(scenario="soft")["s"].probs["yes"] == pytest.approx(0.5)


@pytest.mark.parametrize("tag", ["softevidence", "control"])
def test_case_that_cannot_be_read_in_full_is_not_a_scenario(load, tag):
    net = load(
        "xdsl", make_xdsl(COIN, trailer=f'<cases><case name="c"><{tag} node="s">1</{tag}></case></cases>')
    )
    assert not net.scenarios
    assert "'c'" in net.assumptions[0] and f"<{tag}>" in net.assumptions[0]
