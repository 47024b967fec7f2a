import finebayes as fb
from finebayes.expressions.parse import parse_formula
from finebayes.passes.float_range import decide_edge_comparisons, inline_exponentials
from finebayes.queries.infer import build_query

ODDS = {"x": "Normal(0, 1000)", "odds": "exp(x)", "p": "odds / (1 + odds)", "twice": "2 * odds"}


def build_graph(nodes, evidence=None):
    return build_query(fb.Network(nodes).model, evidence)[1]


def test_an_exponential_is_inlined_only_where_that_avoids_an_overflow():
    variables = inline_exponentials(build_graph(ODDS)).variables
    assert variables["p"].formula == parse_formula("exp(x) / (1 + exp(x))")
    assert variables["p"].parents == ("x",)
    assert variables["twice"].parents == ("odds",)


def test_an_observed_exponential_is_not_inlined():
    graph = build_graph(ODDS, {"odds": 2})
    assert inline_exponentials(graph) is graph


def test_a_comparison_with_the_end_of_a_range_is_decided_without_a_point_mass_there():
    nodes = {"x": "Normal(0, 100)", "p": "logistic(x)", "below": "p < 1", "positive": "max(x, 0) > 0"}
    graph = build_graph(nodes, {"p": ">0"})
    decided = decide_edge_comparisons(graph)
    assert decided.variables["below"].formula == parse_formula("1")
    assert decided.variables["positive"] is graph.variables["positive"]
    assert decided.evidence == {}
