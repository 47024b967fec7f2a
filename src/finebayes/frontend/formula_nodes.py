"""Nodes given by a formula: numbers, states, or intervals."""

from dataclasses import replace
from typing import Any

import numpy as np

from finebayes.expressions.algebra import ZERO
from finebayes.expressions.draws import check_constants
from finebayes.expressions.intervals import FALSE
from finebayes.expressions.tree import Call, Draw, Expr, Label, Name
from finebayes.frontend.indexed import get_parent_axis
from finebayes.frontend.intervals import Partition, build_interval_index, build_outside_event, build_partition
from finebayes.frontend.lowering import Lowering, Scope, iterate_outcomes
from finebayes.frontend.quadrature import Parent
from finebayes.frontend.spec import NodeSpec
from finebayes.frontend.states import compute_state_values, get_truth_values, parse_numeric_states
from finebayes.frontend.tabulate import tabulate_formula
from finebayes.ir.variable import FALSE_TRUE, Variable, build_event

_NEGLIGIBLE_OUTSIDE = 1e-6
"""The accuracy of the quadrature that finds the mass outside the intervals."""


def build_formula_variable(lowering: Lowering, node: NodeSpec, formula: Expr) -> Variable:
    name, states, values = lowering.node, node.states, compute_state_values(node)
    if states is None:
        states, values = _infer_states(lowering, formula)
    if states is None:
        return lowering.build_variable(name, lowering.lower_value(formula))
    if node.intervals is None or _is_copy(lowering.scope, node, formula):
        index = lowering.lower_state_index(formula, states, values or get_truth_values(states))
        return lowering.build_variable(name, index, states=states, values=values)
    partition = build_partition(node.intervals, node.integer)
    if node.integer:
        formula = _remove_rounding(formula)
    if variable := _build_tabulated_variable(lowering.scope, name, node, formula, partition):
        return variable

    def lower_interval(expr: Expr) -> Expr:
        if isinstance(expr, Call) and expr.op in ("if", "choose") and not expr.args[0].is_random:
            return lowering.lower_branches(expr, [lower_interval(branch) for branch in expr.args[1:]])
        if _yields_state(expr):
            return lowering.lower_state_index(expr, states, None)
        return build_interval_index(lowering.lower_value(expr), partition, len(states))

    def lower_outside_event(expr: Expr) -> Expr:
        if isinstance(expr, Call) and expr.op in ("if", "choose") and not expr.args[0].is_random:
            return lowering.lower_branches(expr, [lower_outside_event(branch) for branch in expr.args[1:]])
        return ZERO if _yields_state(expr) else build_outside_event(lowering.lower_value(expr), partition)

    index, event = lower_interval(formula), lower_outside_event(formula)
    variable = lowering.build_variable(name, index, states=states, values=values)
    if variable.sources or lowering.cover(event).bound(event) == FALSE:
        return variable
    return replace(variable, outside=build_event(name, event))


def _is_copy(scope: Scope, node: NodeSpec, formula: Expr) -> bool:
    """Whether the formula is another node with the same states and intervals, or its marginal."""
    match formula:
        case Name(name) | Call("marginal", (Name(name),)) if name in scope.nodes:
            other = scope.nodes[name]
            return _get_intervals(other) == _get_intervals(node) and (
                other.states == node.states or formula.depth > 0
            )
    return False


def _remove_rounding(formula: Expr) -> Expr:
    """Remove `round` from around a draw, since integer intervals already round it."""
    match formula:
        case Call("if" | "choose", (selector, *branches)):
            return formula.with_args((selector, *map(_remove_rounding, branches)))
        case Call("round", (Draw() as draw,)):
            return draw
    return formula


def _yields_state(formula: Expr) -> bool:
    return any(
        isinstance(outcome, Label) or (isinstance(outcome, Call) and outcome.op == "state")
        for outcome in iterate_outcomes(formula)
    )


def _infer_states(lowering: Lowering, formula: Expr) -> tuple[Any, Any]:
    """The states, and their values, of a formula that yields only comparisons, labels or labelled nodes."""
    all_states: dict[str, None] = {}
    for outcome in iterate_outcomes(formula):
        states = (outcome.text,) if isinstance(outcome, Label) else lowering.get_states(outcome)
        if states is None:
            return None, None
        if isinstance(outcome, Name) or (isinstance(outcome, Call) and outcome.op == "marginal"):
            source = lowering.scope.nodes[next(iter(outcome.names))]
            if source.intervals or compute_state_values(source):
                return None, None
        if get_truth_values(states) and all_states and all_states.keys() != {*states}:
            return None, None  # true and false in several spellings count as 1 and 0
        all_states |= dict.fromkeys(states)
    return tuple(all_states), parse_numeric_states(tuple(all_states))


def _build_tabulated_variable(
    scope: Scope, name: str, node: NodeSpec, formula: Expr, partition: Partition
) -> Variable | None:
    if _yields_state(formula):
        return None
    lowering = Lowering(scope, name)
    lowered = lowering.build_variable(name, lowering.lower_value(formula))
    assert lowered.formula is not None
    check_constants(lowered.formula)
    helpers = {
        parent: helper for parent, helper in lowering.interval_helpers.items() if helper in lowered.parents
    }
    names = sorted({*lowered.parents, *helpers} - {*helpers.values()})
    if lowered.sources or not all(scope.variables[parent].states for parent in names):
        return None
    parents = tuple(
        Parent(
            parent,
            len(get_parent_axis(scope, parent)[1]),
            helpers.get(parent, ""),
            *_get_intervals(scope.nodes[parent]),
        )
        for parent in names
    )
    tabulation = tabulate_formula(lowered.formula, parents, partition)
    if tabulation is None:
        return None
    variable = Variable(
        name,
        name,
        tuple(names),
        node.states,
        tabulation.table,
        values=compute_state_values(node),
        error=tabulation.error,
    )
    if (largest := tabulation.outside.max()) < _NEGLIGIBLE_OUTSIDE:
        return variable
    scope.notes.append(
        f"Node {name!r}: up to {100 * largest:.3g}% of a row's mass lies outside its intervals. "
        "The rest is rescaled; where none is left, the nearest interval takes it."
    )
    rows = np.stack([1 - tabulation.outside, tabulation.outside], axis=-1)
    return replace(variable, outside=Variable("", name, variable.parents, FALSE_TRUE, rows))


def _get_intervals(node: NodeSpec) -> tuple[tuple[tuple[float, float], ...], bool]:
    return tuple((low, high) for low, high in node.intervals or ()), node.integer
