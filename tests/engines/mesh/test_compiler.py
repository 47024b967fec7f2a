import math

import numpy as np
import pytest

from finebayes.engines.mesh.compiler.curves import find_curves
from finebayes.engines.mesh.compiler.cuts import find_cuts
from finebayes.engines.mesh.program import COUNT, LOW, Kind
from finebayes.expressions.intervals import Range
from finebayes.expressions.parse import parse_formula
from finebayes.expressions.tree import Name
from finebayes.ir.evidence import Between, Exactly
from tests.engines.mesh.helpers import UNLIMITED, compile_nodes

REAL_LINE = {"x": Range(-math.inf, math.inf)}


def get_target(program, target):
    return program.unknowns[program.targets[target].id]


@pytest.mark.parametrize(
    ("formula", "kind"),
    [
        ("Binomial(10, 0.5)", Kind.FINITE),
        ("Poisson(3)", Kind.INTEGER),
        ("floor(Exponential(rate=1))", Kind.INTEGER),
        ("max(Normal(0, 1), 0)", Kind.REAL),
        ("Normal(0, 1) > 0", Kind.FINITE),
    ],
)
def test_kind_follows_from_the_support(formula, kind):
    assert get_target(compile_nodes({"y": formula}, ["y"]), "y").kind is kind


def test_long_sum_is_decomposed_into_tables_of_two_parents():
    nodes = {f"x{i}": f"Weibull({i + 1}, 1)" for i in range(6)}
    program = compile_nodes(nodes | {"y": " + ".join(nodes)}, ["y"])
    assert sorted(len(unknown.parents) for unknown in program.unknowns.values()) == [0] * 6 + [2] * 5


def test_sum_of_normals_is_merged_unless_a_term_is_a_target():
    nodes = {"a": "Normal(0, 3)", "b": "Normal(1, 4)", "y": "a + b"}
    assert len(compile_nodes(nodes, ["y"]).unknowns) == 1
    assert len(compile_nodes(nodes, ["a", "b", "y"]).unknowns) == 3
    program = compile_nodes(nodes, ["y"], closed_forms=True)
    assert not program.unknowns
    assert (program.closed["y"].mean(), program.closed["y"].var()) == pytest.approx((1, 25))


def test_data_share_one_likelihood_with_a_row_for_each_distinct_value():
    nodes = {"m": "Gumbel(0, 1)", "y": {"formula": "Logistic(m, 1)", "data": [1.5, 2.0, 1.5]}}
    (likelihood,) = compile_nodes(nodes, ["m"]).likelihoods
    assert dict(zip(likelihood.columns[LOW], likelihood.columns[COUNT], strict=True)) == {1.5: 2, 2.0: 1}


def test_only_ancestors_of_the_evidence_are_marked():
    nodes = {"a": "Gumbel(0, 1)", "b": "Logistic(a, 1)", "c": "Laplace(a, 1)"}
    program = compile_nodes(nodes, ["a", "c"], {"b": Exactly(1.0)})
    assert [get_target(program, name).is_evidence_ancestor for name in "ac"] == [True, False]


def test_interval_evidence_narrows_the_range():
    program = compile_nodes({"x": "Gumbel(0, 1)"}, ["x"], {"x": Between(1.0, 3.0)})
    assert get_target(program, "x").range[:2] == (1, 3)


def test_observed_formula_gets_a_dirac_state():
    program = compile_nodes({"x": "Gumbel(0, 1)", "y": "x ^ 3"}, ["x"], {"y": Exactly(8.0)})
    assert [unknown.dirac_value for unknown in program.unknowns.values() if unknown.observed] == [8]


def test_common_ancestor_is_inlined_and_cancels():
    nodes = {"a": "Gumbel(0, 1)", "b": "Weibull(2, 1)", "s": "a + b", "y": "s - a"}
    program = compile_nodes(nodes, ["b", "s", "y"])
    assert program.targets["y"] == program.targets["b"]
    assert isinstance(program.targets["y"], Name)


def test_inlining_stops_before_a_recurrence_grows_exponentially():
    steps = {f"x{i + 1}": f"x{i} + rate * Weibull(2, 1) * x{i} ^ 1.5" for i in range(25)}
    program = compile_nodes({"rate": "Weibull(2, 0.01)", "x0": "Weibull(2, 1)"} | steps, ["rate", *steps])
    assert max(len(unknown.parents) for unknown in program.unknowns.values()) <= 3


def test_compound_sum_shares_tables_between_halves():
    program = compile_nodes({"y": "compound(16, Weibull(2, 1))"}, ["y"])
    assert len(program.list_meshed()) == 5  # the term, and one sum for each doubling


@pytest.mark.parametrize(
    ("formula", "levels", "is_smooth"),
    [("max(x, 2)", [2], False), ("if(x > 1 and x < 4, x, 0)", [1, 4], False), ("(x - 3) ^ 2", [3], True)],
)
def test_cuts_lie_at_kinks_and_turning_points(formula, levels, is_smooth):
    (cut,) = find_cuts([parse_formula(formula)], {"x"}, REAL_LINE, UNLIMITED)
    assert (cut.expr, cut.levels.tolist(), cut.is_smooth) == (Name("x"), levels, is_smooth)


def test_cut_of_a_sine_is_periodic():
    (cut,) = find_cuts([parse_formula("sin(x)")], {"x"}, REAL_LINE, UNLIMITED)
    assert (cut.levels[0], cut.period) == (np.pi / 2, np.pi)


@pytest.mark.parametrize(
    ("formula", "count"), [("2 * x + 1", 0), ("exp(x / 2)", 0), ("logistic(x)", 1), ("exp(-x ^ 2)", 1)]
)
def test_only_turning_or_saturating_formulas_are_scanned(formula, count):
    assert len(find_curves([parse_formula(formula)], {"x"}, REAL_LINE, UNLIMITED)) == count
