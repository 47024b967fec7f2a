"""List the events in which a formula takes another branch, or reaches a narrow peak.

A rare one can hold much of a posterior or of a moment, although no draw falls in it. Each event is a
condition without draws, so that the search for rare evidence can find it.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from finebayes.analysis.likelihood import build_log_indicator, build_log_sum
from finebayes.distributions.family import Family
from finebayes.engines.sampling.compiled import CompiledProgram
from finebayes.engines.sampling.program import Program
from finebayes.expressions.algebra import build_difference, flatten_operands, is_call, join_operands
from finebayes.expressions.branches import list_alternatives
from finebayes.expressions.functions import BOOLEAN, COMPARISONS
from finebayes.expressions.intervals import EITHER
from finebayes.expressions.tree import Apply, Call, Expr, Name, Number, call, walk

_MAX_BRANCHES = 256
"""Of those nearest to the formula. Each is evaluated on a whole sample."""
_MAX_VISITS = 4000
_MAX_GUARDS = 8
_CLIPPING = ("min", "max", "if", "choose")
"""The operations that give a continuous value a point mass."""
_MAX_SELECTOR_VALUES = 12
_PEAK_WIDTH = 2.0
"""A peak is where an exponent is within this of its upper bound, or a value within this many scales."""
_NARROW_RATIO = 100
"""Draws that fit one component of a mixture also meet another that is narrower by less."""


class Branch(NamedTuple):
    condition: Expr
    root: Expr
    jump: float
    """A bound on the branch's effect on `root`, by interval arithmetic."""

    @property
    def assignments(self) -> dict[str, float]:
        """The values that the condition requires of single names."""
        parts = flatten_operands("and", self.condition)
        equalities = [part.args for part in parts if is_call(part, "eq")]
        return {x.id: y.value for x, y in equalities if isinstance(x, Name) and isinstance(y, Number)}


def list_likelihood_branches(program: CompiledProgram) -> list[Expr]:
    """The values of each small integer node that the likelihood depends on, and then its other branches."""
    source = program.source
    ranges = {name: source.ranges[name] for name in reversed(program.likelihood_names)}
    selectors = [
        call("eq", Name(name), value)
        for name, (low, high, integer) in ranges.items()
        if integer and 0 < high - low < _MAX_SELECTOR_VALUES
        for value in range(int(low), int(high) + 1)
    ]
    roots = [factor.log for factor in source.factors]
    branches = [branch.condition for branch in list_branches(source, roots)]
    return list(dict.fromkeys(selectors + branches))[:_MAX_BRANCHES]


def list_branches(program: Program, roots: Iterable[Expr]) -> list[Branch]:
    """The branches that can be taken or not, nearest to `roots` first. Each has the guards on its path."""

    @cache
    def is_uncertain(event: Expr) -> bool:
        return not event.is_random and event.names <= program.steps.keys() and program.bound(event) == EITHER

    pending: list[tuple[Expr, tuple[Expr, ...], Expr, float]] = [(root, (), root, 1.0) for root in roots]
    visited, branches = set[object](), dict[Expr, Branch]()
    for expr, guards, root, slope in islice(pending, _MAX_VISITS):  # breadth first: the list grows
        if len(branches) >= _MAX_BRANCHES:
            break
        for event in filter(is_uncertain, _list_events(program, expr)):
            condition, (low, high, _) = (
                join_operands("and", dict.fromkeys((*guards, event))),
                program.bound(expr),
            )
            branches.setdefault(condition, Branch(condition, root, slope * (high - low)))
        for operand, conditions, factor in _list_operands(program, expr):
            if operand.args or operand.names:
                path = tuple(dict.fromkeys((*guards, *filter(is_uncertain, conditions))))[-_MAX_GUARDS:]
                if (operand, path) not in visited:
                    visited.add((operand, path))
                    pending.append((operand, path, root, slope * factor))
    return list(branches.values())


def _list_operands(program: Program, expr: Expr) -> Iterator[tuple[Expr, list[Expr], float]]:
    """Each operand, the conditions under which it has an effect, and a bound on the slope in it."""
    match expr:
        case Name(name) if name in program.steps:
            yield program.steps[name], [], 1.0
        case Call("if" | "choose", (selector, *options)) if not selector.is_random:
            for (guard, _), option in zip(list_alternatives(expr), options, strict=True):
                yield option, [guard], 1.0
        case Call("mul", factors):
            guards = _list_nonzero_conditions(program, factors)
            sizes = [max(map(abs, program.bound(factor)[:2])) for factor in factors]
            for index, factor in enumerate(factors):
                yield factor, guards, math.prod(sizes[:index] + sizes[index + 1 :])
        case Apply(_, (condition,)) if expr == build_log_indicator(condition):
            yield from _list_operands(program, call("not", condition))  # it holds in all of the posterior
        case Call("and" | "or" | "not", parts):  # a part acts through the value of the whole
            for part in parts:
                yield from (
                    _list_operands(program, part) if is_call(part, *BOOLEAN) else [(part, [], math.inf)]
                )
        case Call(op, operands) if op in COMPARISONS:
            for operand in operands:
                yield from _list_operands(program, call("not", operand))
        case _:
            slope = 1.0 if is_call(expr, "add", "neg", "min", "max", "abs") else math.inf
            yield from ((arg, [], slope) for arg in expr.args)


def _list_events(program: Program, expr: Expr) -> Iterator[Expr]:
    """For the outermost operation."""
    match expr:
        case Call("if" | "choose"):
            yield from (guard for guard, _ in list_alternatives(expr))
        case Call(op) if op in BOOLEAN:
            yield from (expr, call("not", expr))
        case Call("mul", factors) if len(conditions := _list_nonzero_conditions(program, factors)) > 1:
            yield join_operands("and", conditions)
        case Call("min" | "max" as op, (first, second)):
            yield from (
                call("lt" if op == "min" else "gt", *pair) for pair in ((first, second), (second, first))
            )
        case Call("exp", (exponent,)) if math.isfinite(high := program.bound(exponent).high):
            yield call("gt", exponent, high - _PEAK_WIDTH)
        case Call("logistic" | "tanh", (argument,)):
            yield from (call("gt", argument, 0), call("lt", argument, 0))
        case Call("div", (_, divisor)) if (low := program.bound(divisor).low) > 0:
            yield call("lt", divisor, _PEAK_WIDTH * low)
        case Apply(_, (_, _, *_) as terms) if expr == build_log_sum(list(terms)):
            yield from _list_narrow_components(program, expr)


def _list_narrow_components(program: Program, mixture: Expr) -> Iterator[Expr]:
    """For a mixture's log density: the observed value lies in a component that may be very narrow."""
    components = []
    for part in walk(mixture):
        match part:
            case Apply(object(__self__=Family(locations=(location,), scales=(scale,)) as family), (x, *args)):
                parameters = dict(zip(family.parameters, args, strict=True))
                components.append((build_difference(x, parameters[location]), parameters[scale]))
    widths = [program.bound(scale).high for _, scale in components]
    for (residual, width), max_width in zip(components, widths, strict=True):
        if _NARROW_RATIO * max_width < (max(widths) if len(widths) >= len(mixture.args) else math.inf):
            yield call("lt", call("abs", residual), call("mul", _PEAK_WIDTH, width))


def _list_nonzero_conditions(program: Program, factors: Iterable[Expr]) -> list[Expr]:
    """For the factors of a product that can be exactly 0."""
    conditions = []
    for factor in factors:
        if isinstance(factor, Call) and factor.op == "mul":
            conditions += _list_nonzero_conditions(program, factor.args)
        elif factor.is_random or not factor.names <= program.steps.keys():
            continue
        elif (
            not factor.args or is_call(factor, *_CLIPPING) or program.is_discrete(factor)
        ) and program.may_have_atom(factor, 0.0):
            conditions.append(call("gt" if program.bound(factor).low == 0 else "ne", factor, 0))
    return conditions
