"""Rewrites that keep float64's limited range and precision from changing an answer."""

import math
from collections.abc import Mapping
from dataclasses import replace

from finebayes.analysis.support import Supports, get_supports
from finebayes.expressions.algebra import build_difference
from finebayes.expressions.fold import fold_call
from finebayes.expressions.functions import COMPARISONS
from finebayes.expressions.log_space import is_exponential, needs_log_space
from finebayes.expressions.tree import Call, Expr, Number, substitute, walk
from finebayes.ir.evidence import Between
from finebayes.ir.graph import FactorGraph
from finebayes.ir.memo import memoize
from finebayes.ir.variable import Variable

_MAX_INLINED_DEPTH = 8
"""It keeps a recurrence from being unrolled into one formula."""


def inline_exponentials[G: FactorGraph](graph: G) -> G:
    """Write an exponential into the formula that reads it, if that can then be evaluated in log space.

    With odds = exp(x), `odds / (1 + odds)` is finite even where `odds` overflows.
    """
    variables = memoize(graph.variables, inline_exponentials, lambda: _inline_exponentials(graph.variables))
    # An observed formula would no longer stand for its observed value in the formulas that now repeat it.
    return (
        graph
        if variables is None or not variables[1].isdisjoint(graph.evidence)
        else replace(graph, variables=variables[0])
    )


def _inline_exponentials(variables: Mapping[str, Variable]) -> tuple[dict[str, Variable], set[str]] | None:
    """The new variables, and the names that were inlined; None if none was."""
    definitions: dict[str, Expr] = {}
    changed, inlined = {}, set[str]()
    for name, variable in variables.items():
        if (formula := variable.formula) is None or variable.sources:
            continue
        expanded = substitute(formula, definitions)
        if expanded is not formula and _count_log_space(expanded) > _count_log_space(formula):
            inlined |= formula.names & definitions.keys()
            changed[name] = variable.with_formula(expanded)
        if is_exponential(expanded) and not expanded.is_random and expanded.depth <= _MAX_INLINED_DEPTH:
            definitions[name] = expanded
    return ({**variables, **changed}, inlined) if changed else None


def _count_log_space(formula: Expr) -> int:
    return sum(isinstance(part, Call) and needs_log_space(part) for part in walk(formula))


def decide_edge_comparisons[G: FactorGraph](graph: G) -> G:
    """Decide the comparisons of a continuous value with an end of its range.

    `logistic(x) < 1` is true with probability 1, although the float is 1 for x above 37. The same goes for
    an end of observed interval.
    """
    variables = memoize(
        graph.variables, decide_edge_comparisons, lambda: _decide_in_formulas(graph.variables)
    )
    widened = {
        name: wider
        for name, observation in graph.evidence.items()
        if isinstance(observation, Between)
        and (wider := _widen(observation, name, get_supports(graph.variables).cover(name))) != observation
    }
    if variables is graph.variables and not widened:
        return graph
    evidence = {
        name: x for name, x in {**graph.evidence, **widened}.items() if x != Between(-math.inf, math.inf)
    }
    return replace(graph, variables=variables, evidence=evidence)


def _decide_in_formulas(variables: Mapping[str, Variable]) -> Mapping[str, Variable]:
    supports, changed = get_supports(variables), {}

    def decide(expr: Expr) -> Expr:
        args = tuple(map(decide, expr.args))
        if isinstance(expr, Call) and expr.op in COMPARISONS - {"eq", "ne"}:
            difference = build_difference(*args)
            low, high, _ = supports.cover(*difference.names).bound(difference)
            if (low == 0) != (high == 0) and not supports.may_have_atom(difference, 0.0):
                return Number((low == 0) == (expr.op in ("gt", "ge")))
        if args == expr.args:
            return expr
        return fold_call(expr.op, args) if isinstance(expr, Call) else expr.with_args(args)

    for name, variable in variables.items():
        if (
            (formula := variable.formula)
            and not variable.sources
            and (decided := decide(formula)) is not formula
        ):
            changed[name] = variable.with_formula(decided)
    return {**variables, **changed} if changed else variables


def _widen(interval: Between, name: str, supports: Supports) -> Between:
    low, high, _ = supports.ranges[name]
    if supports.atoms[name] is None and interval.low == low:
        interval = replace(interval, low=-math.inf, includes_low=True)
    if supports.atoms[name] is None and interval.high == high:
        interval = replace(interval, high=math.inf, includes_high=True)
    return interval
