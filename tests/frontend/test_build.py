import itertools

import numpy as np
import pytest
from scipy import integrate, stats

from finebayes.errors import ModelError, QueryError
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.parse import parse_formula
from finebayes.frontend.build import apply_scenario, build_model, lower_formula
from finebayes.frontend.schema import parse_model_spec
from finebayes.ir.evidence import Between, Exactly

WEATHER = {"states": ["calm", "stormy"], "table": [0.9, 0.1]}
RANKS = {"states": list("abcde"), "intervals": "ranked"}
RANKED = {**RANKS, "table": [0.2] * 5}


def build_test_model(lenient=False, constants=None, scenarios=None, **nodes):
    return build_model(
        parse_model_spec({"nodes": nodes, "constants": constants, "scenarios": scenarios}), lenient
    )


def build_binary_node(*states, **more):
    return {"states": states, "table": [1 / len(states)] * len(states), **more}


@pytest.mark.parametrize(
    ("parent", "source_text", "lowered"),
    [
        (WEATHER, 'Poisson(if(w == "stormy", 2 * c, pi - pi))', "Poisson(if(w == 1, 6, 0))"),
        (WEATHER, "Gamma(c, scale=4) + w", "Gamma(3, rate=0.25) + w"),
        (WEATHER, "Normal(w, c - 3)", "w"),
        (WEATHER, {"parents": ["w"], "cases": {"Stormy": 2, "calm": "c"}}, "choose(w, 3, 2)"),
        (WEATHER, "noisy_or(0.1, w, 0.5)", "Bernoulli(0.1) or Bernoulli(w * 0.5)"),
        (WEATHER, {"states": ["up", "down"], "formula": 'if(w, "up", "down")'}, "if(w, 0, 1)"),
        (WEATHER, {"states": ["stormy", "calm"], "formula": "w"}, "choose(w, 1, 0)"),
        (build_binary_node("yes", "no"), "5 * w", "5 * choose(w, 1, 0)"),
        (build_binary_node("yes", "no"), "5 * index(w)", "5 * w"),
        (build_binary_node("10", "20"), "w + 1", "choose(w, 10, 20) + 1"),
        (build_binary_node("s", "l", values=[2, 7]), 'w * (w == "l")', "choose(w, 2, 7) * (w == 1)"),
        (build_binary_node("lo", "mid", "hi"), 'w >= "mid"', "w >= 1"),
        ("Normal(0, 1) > 0", 'w == "true"', "w == 1"),
        ("DiscreteUniform(1, 2)", {"parents": ["w"], "cases": {1: 5, 2: 7}}, "choose(w - 1, 5, 7)"),
        ("Uniform(0, 1)", {"states": ["a", "b"], "table": ["w", "1 - w"]}, "Categorical(w, 1 - w)"),
        (
            "Bernoulli(0.5)",
            {"states": ["a", "b"], "parents": ["w"], "table": [[1, 0], [0.5, 0.5]]},
            "choose(w, Categorical(1, 0), Categorical(0.5, 0.5))",
        ),
    ],
)
def test_lowering(parent, source_text, lowered):
    model = build_test_model(y=source_text, w=parent, constants={"c": "d + 1", "d": 2})
    assert list(model.variables) == ["w", "y"] and model.nodes == ("y", "w")
    assert model.variables["y"].formula == parse_formula(lowered)
    assert model.variables["y"].parents == ("w",)


def test_states_are_implied():
    model = build_test_model(
        x="Normal(0, 1)", big="x > 1", way='if(x > 0, "up", "down")', copy="way", count="big + 1"
    )
    states = [variable.states for variable in model.variables.values()]
    assert states == [None, ("false", "true"), ("up", "down"), ("up", "down"), None]


def test_two_nodes_are_compared_by_label():
    same = (
        build_test_model(a=build_binary_node("x", "y", "z"), b=build_binary_node("z", "x"), same="a == b")
        .variables["same"]
        .formula
    )
    assert evaluate(same, {"a": np.arange(3.0)[:, None], "b": np.arange(2.0)}).tolist() == [
        [0, 1],
        [0, 0],
        [1, 0],
    ]


def test_a_number_picks_the_state_with_that_value():
    picked = (
        build_test_model(n="Poisson(2)", y={"values": [0.3, 0.1], "formula": "n * 0.1"})
        .variables["y"]
        .formula
    )
    np.testing.assert_equal(evaluate(picked, {"n": np.arange(4.0)}), [np.nan, 1, np.nan, 0])


def test_a_table_of_constants_is_a_plain_table():
    rows = {"stormy": ["p", "1 - p"], "calm": ["0.495", 0.495]}
    model = build_test_model(
        w=WEATHER, y={"states": ["a", "b"], "parents": ["w"], "table": rows}, constants={"p": 0.25}
    )
    assert model.variables["y"].table.tolist() == [[0.5, 0.5], [0.25, 0.75]]


def test_a_row_of_formulas_beside_rows_of_numbers():
    table = [[[1, 0], [0, 1]], [[0.5, 0.5], ["p", "1 - p"]]]
    model = build_test_model(
        u=WEATHER, v=WEATHER, p="Beta(1, 1)", y={"states": [0, 1], "parents": ["u", "v"], "table": table}
    )
    rows = "choose(v, Categorical(1, 0), Categorical(0, 1)), "
    rows += "choose(v, Categorical(.5, .5), Categorical(p, 1 - p))"
    assert model.variables["y"].formula == parse_formula(f"choose(u, {rows})")


def test_data():
    data = build_test_model(y={"formula": "Exponential(rate=1)", "data": [0.4, ">2"]}).variables["y"].data
    assert data == (Exactly(0.4), Between(2, np.inf, includes_low=False))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("y + 1", "'y' needs 'y'"),
        ("2 * W", "Did you mean 'w'"),
        ("w == stormy", '"stormy" in quotes'),
        ('w == "storm"', "Did you mean 'stormy'"),
        ('x == "high"', "'x' has no states"),
        ('x + "calm"', "is used as a number"),
        ("Normal(0, -1)", "sd of Normal"),
        ("Gamma(2, scale=0)", "scale"),
        ("Binomial(2.5, x)", "whole number"),
        ("Normal(inf, 1)", "infinite"),
        ("truncate(Poisson(1), 0.2, 0.8)", "truncate"),
        ("x + log(-1)", r"log\(-1\) is undefined"),
        ("noisy_or(0.1, w)", "pairs"),
        ("mean_of(x + 1)", "name of a node"),
        (None, "no definition"),
        ({"formula": "1", "table": [1]}, "both"),
        ({"formulas": "1"}, "Did you mean 'formula'"),
        ({"table": [0.5, 0.5]}, "no `states`"),
        (build_binary_node("a", "a"), "'a' is listed twice"),
        ({**build_binary_node("a", "b"), "table": [1.5, -0.5]}, "has -0.5"),
        ({**build_binary_node("a", "b"), "parents": ["w"]}, r"needs \(2, 2\)"),
        ({**build_binary_node("a", "b"), "parents": ["x"]}, "'x' has no states"),
        (
            {**build_binary_node("a", "b"), "parents": ["w"], "table": [[1, 0], [0.5, 0.4]]},
            "w = stormy sums to 0.9",
        ),
        (
            {**build_binary_node("a", "b"), "parents": ["w"], "table": [[1, 0], [1]]},
            "w = stormy has 1 entries",
        ),
        ({"parents": ["w"], "cases": {"calm": 1}}, "Nothing is given for w = stormy"),
        ({"formula": "x + 1", "data": [1]}, "no distribution"),
        ({"formula": "Normal(x, 1)", "data": ["tall"]}, "data.*'tall'"),
        ({"intervals": [[0, 2], [1, 3]], "formula": "x"}, "overlaps"),
    ],
)
def test_errors_name_the_node_and_the_cause(node, message):
    with pytest.raises(ModelError, match=f"Node 'y'.*{message}"):
        build_test_model(w=WEATHER, x="Uniform(0, 1)", y=node)


def test_a_long_chain_given_backwards():
    nodes = {f"x{i}": f"Normal(x{i - 1}, 1)" for i in range(3000, 0, -1)}
    model = build_test_model(**nodes, x0="Poisson(1)")
    assert list(model.variables) == [f"x{i}" for i in range(3001)]
    assert model.supports.cover("x3000").atoms["x3000"] is None


def test_a_refusal_stops_only_what_needs_it():
    model = build_test_model(
        a="Normal(0, 1)", b={"refusal": "It uses Steps."}, c="a + b", d="Normal(0, -1)", lenient=True
    )
    model.check_nodes_represented(["a"])
    for saved in (model, build_model(model.build_savable_spec())):
        for name, message in (("c", "'b': It uses Steps"), ("d", "sd of Normal")):
            with pytest.raises(ModelError, match=message):
                saved.check_nodes_represented([name])


def test_a_scenario_sets_constants():
    model = build_test_model(
        y="Normal(b, 1)", constants={"a": 1, "b": "2 * a"}, scenarios={"up": {"a": "5"}, "seen": {"y": 1}}
    )
    assert apply_scenario(model, "up").variables["y"].formula == parse_formula("Normal(10, 1)")
    assert apply_scenario(model, "seen") is model


def test_links_are_sources_and_not_parents():
    model = build_test_model(y="marginal(x) + z - mean_of(z)", x="Normal(0, 1)", z="Poisson(1)")
    assert (model.variables["y"].parents, model.variables["y"].sources, model.linked) == (
        ("z",),
        ("x", "z"),
        True,
    )


def test_a_formula_of_a_query():
    model = build_test_model(w=WEATHER, r=build_binary_node("a", "b", intervals="ranked"), constants={"c": 2})
    assert lower_formula(model, 'c * (w == "calm")') == (parse_formula("2 * (w == 0)"), {})
    formula, helpers = lower_formula(model, "r")
    assert helpers[formula.id].formula == parse_formula("choose(r, Uniform(0, 0.5), Uniform(0.5, 1))")
    with pytest.raises(QueryError, match="'q'"):
        lower_formula(model, "q")


def test_noisy_max_against_enumeration():
    rng = np.random.default_rng(0)
    effects, leak = rng.dirichlet([1, 1, 1], (3, 2)), np.array([0.1, 0.2, 0.7])
    node = {"states": list("xyz"), "parents": list("abc"), "noisy_max": list(effects), "leak": leak}
    *_, first, second, last = build_test_model(a=WEATHER, b=WEATHER, c=WEATHER, y=node).variables.values()
    expected = np.zeros((2, 2, 2, 3))
    for i, j, k, m in itertools.product(range(3), repeat=4):
        expected[..., min(i, j, k, m)] += leak[m] * np.einsum(
            "a,b,c", *(e[:, s] for e, s in zip(effects, (i, j, k), strict=True))
        )
    np.testing.assert_allclose(np.einsum("ai,ibj,jcy->abcy", first.table, second.table, last.table), expected)


def test_each_child_has_one_draw_from_an_interval():
    model = build_test_model(
        r=build_binary_node("a", "b", intervals=[[0, 0], [1, 4]], integer=True), y="r * r", z="r"
    )
    assert (
        model.variables["y/r"].formula
        == model.variables["z/r"].formula
        == parse_formula("choose(r, 0, DiscreteUniform(1, 4))")
    )
    assert model.variables["y"].formula == parse_formula("`y/r` * `y/r`")


def test_an_unbounded_interval_is_refused_when_read():
    model = build_test_model(r=build_binary_node("a", "b", intervals=[[0, 1], [1, "inf"]]), y="2 * r")
    with pytest.raises(ModelError, match="unbounded"):
        model.check_nodes_represented(["y"])


def test_a_link_between_equal_intervals_keeps_the_state():
    bands = {"intervals": [[0, 1], [1, "inf"]]}
    model = build_test_model(r={**bands, "table": [0.5, 0.5]}, y={**bands, "formula": "marginal(r)"})
    assert model.variables["y"].formula == parse_formula("marginal(r)")


def test_intervals_of_a_continuous_parent():
    node = {"intervals": [[2, 3], [0, 1]], "formula": "x"}
    model = build_test_model(
        x="Uniform(0, 3)", y=node, z={"intervals": [[0, 1], [1, 3]], "formula": "Normal(x, 1)"}
    )
    index = evaluate(model.variables["y"].formula, {"x": np.array([-1, 0, 1, 1.5, 3])})
    np.testing.assert_equal(index, [np.nan, 1, 1, np.nan, 0])
    assert model.variables["z"].formula == parse_formula("bin(truncate(Normal(x, 1), 0, 3), 1)")


def test_a_ranked_table_with_a_kink_against_adaptive_quadrature():
    formula = "truncate(Normal(min((3 * a + b) / 4, (a + 2 * b) / 3), sqrt(0.001)), 0, 1)"
    variable = build_test_model(a=RANKED, b=RANKED, y={**RANKS, "formula": formula}).variables["y"]

    def compute_fraction_below(a, b):
        mean, cdf = min((3 * a + b) / 4, (a + 2 * b) / 3), stats.norm._cdf
        low, middle, high = cdf((np.array([0, 0.2, 1]) - mean) / 0.001**0.5)
        return (middle - low) / (high - low)

    expected = integrate.dblquad(compute_fraction_below, 0.2, 0.4, 0.2, 0.4, epsabs=1e-8)[0] / 0.04
    assert variable.table[1, 1, 0] == pytest.approx(expected, abs=1e-5)
    assert 0 < variable.error < 1e-4
    assert 0 < variable.table[0, 0, 4] < 1e-70


def test_a_table_of_a_formula_without_draws():
    # P(a b < t) = t - t log t for uniforms on [0, 1].
    unit, t = build_binary_node("all", intervals=[[0, 1]]), np.array([0.1, 0.5])
    node = {"intervals": [[0, 0.1], [0.1, 0.5], [0.5, 1]], "formula": "a * b"}
    table = build_test_model(a=unit, b=unit, y=node).variables["y"].table
    np.testing.assert_allclose(np.cumsum(table)[:2], t - t * np.log(t), atol=1e-5)


def test_a_narrow_step_near_the_end_of_an_interval():
    node = {"intervals": [[-1, 0.01], [0.01, 2]], "formula": "Normal(a, 0.001)"}
    assert build_test_model(a=build_binary_node("all", intervals=[[0, 1]]), y=node).variables["y"].table[
        0, 0
    ] == pytest.approx(0.01, abs=1e-5)


def test_whole_intervals_are_rescaled_and_noted():
    whole = {"intervals": [[1, 1], [2, 4]], "integer": True}
    model = build_test_model(n={**whole, "table": [0.5, 0.5]}, y={**whole, "formula": "Poisson(n)"})
    mass = stats.poisson.pmf(np.arange(1, 5), np.arange(2, 5)[:, None]).mean(axis=0)
    assert model.variables["y"].table[1, 0] == pytest.approx(mass[0] / mass.sum())
    assert "'y'" in model.assumptions[0]
