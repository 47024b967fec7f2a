"""Definitions that the states of parents index: tables, cases and noisy-max."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from finebayes.errors import ModelError
from finebayes.expressions.signatures import CATEGORICAL
from finebayes.expressions.tree import Draw, Expr, Name, Number, call
from finebayes.frontend.lowering import Lowering, Scope, build_choice
from finebayes.frontend.spec import NodeSpec
from finebayes.frontend.states import compute_state_values
from finebayes.frontend.tables import (
    Axis,
    build_noisy_max_table,
    format_condition,
    list_by_state,
    normalize_table,
)
from finebayes.ir.variable import Variable
from finebayes.spelling import suggest_name

_MAX_INTEGER_VALUES = 1000
"""An integer parent that indexes a table or cases needs an entry for each of its values."""
_MAX_NOISY_MAX_STATES = 200
"""Each table of the chain grows with the square of the state count."""


def get_parent(scope: Scope, parent: str) -> Variable:
    if parent not in scope.nodes:
        raise ModelError(f"Its parent {parent!r} is not a node.{suggest_name(parent, scope.nodes)}")
    return scope.variables[parent]


def get_parent_axis(scope: Scope, parent: str) -> Axis:
    """Return a parent's name and states. The states of a bounded integer parent are its values."""
    states = get_parent(scope, parent).states
    if states is not None:
        return parent, states
    low, high, integer = scope.supports.cover(parent).ranges[parent]
    if not (integer and high - low < _MAX_INTEGER_VALUES):
        raise ModelError(
            f"Its parent {parent!r} has no states, so it cannot index a table or cases. "
            "Take it out of `parents`, and name it in a formula."
        )
    return parent, tuple(map(str, range(int(low), int(high) + 1)))


def join_cases(scope: Scope, parents: tuple[str, ...], body: Any) -> Expr:
    """One formula, not yet lowered, that chooses among the cases. With no parents, the formula itself."""
    return _fold_levels(
        scope, parents, body, _check_case, lambda index, options: call("choose", index, *options)
    )


def _fold_levels(
    scope: Scope,
    parents: tuple[str, ...],
    body: Any,
    leaf: Callable[[Any, str], Any],
    join: Callable[[Expr, list[Any]], Any],
) -> Any:
    """Reduce `body`, which has a level for each parent. `join` takes a state index and the results."""
    axes = [get_parent_axis(scope, parent) for parent in parents]
    indices = [
        Name(name)
        if scope.variables[name].states or states[0] == "0"
        else call("add", Name(name), -int(states[0]))
        for name, states in axes
    ]

    def fold_level(entry: Any, assignment: tuple[tuple[str, str], ...]) -> Any:
        if len(assignment) == len(axes):
            return leaf(entry, format_condition(assignment))
        name, states = axes[len(assignment)]
        entries = zip(states, list_by_state(entry, (name, states), format_condition(assignment)), strict=True)
        return join(
            indices[len(assignment)],
            [fold_level(inner, (*assignment, (name, state))) for state, inner in entries],
        )

    return fold_level(body, ())


def _check_case(entry: Any, condition: str) -> Expr:
    if not isinstance(entry, Expr):
        raise ModelError(f"A formula is needed{condition}. Cases have one level for each node in `parents`.")
    return entry


def _lower_rows(lowering: Lowering, node: NodeSpec, parents: tuple[str, ...], body: Any) -> np.ndarray | Expr:
    """A table of numbers; or, if it holds formulas or a parent has no states, the draw of a state."""
    scope, node_axis = lowering.scope, (lowering.node, node.states or ())
    parents_have_states = all(get_parent(scope, parent).states for parent in parents)
    if isinstance(body, np.ndarray):
        table = normalize_table(body, [*(get_parent_axis(scope, parent) for parent in parents), node_axis])
        if parents_have_states:
            return table
        body = table.tolist()

    def lower_row(entries: Any, condition: str) -> np.ndarray | Expr:
        probabilities = [
            Number(entry)
            if isinstance(entry, float)
            else lowering.lower_value(_check_entry(entry, condition))
            for entry in list_by_state(entries, node_axis, condition)
        ]
        numbers = [probability.value for probability in probabilities if isinstance(probability, Number)]
        if len(numbers) == len(probabilities):
            return normalize_table(np.array(numbers), [node_axis], condition)
        return Draw(CATEGORICAL, tuple(probabilities))

    def convert_to_draw(rows: np.ndarray | Expr, names: tuple[str, ...]) -> Expr:
        if isinstance(rows, Expr):
            return rows
        if rows.ndim == 1:
            return Draw(CATEGORICAL, tuple(map(Number, rows)))
        index = lowering.lower_value(call("index", Name(names[1 - rows.ndim])))
        return build_choice(index, [convert_to_draw(inner, names) for inner in rows])

    def join(index: Expr, options: list[np.ndarray | Expr]) -> np.ndarray | Expr:
        if parents_have_states and not any(isinstance(option, Expr) for option in options):
            return np.array(options)
        return build_choice(
            lowering.lower_value(call("index", index)),
            [convert_to_draw(option, parents) for option in options],
        )

    return _fold_levels(scope, parents, body, lower_row, join)


def _check_entry(entry: Any, condition: str) -> Expr:
    if not isinstance(entry, Expr):
        raise ModelError(
            f"The row{condition} contains lists. A table has one level for each node in `parents`, then rows."
        )
    return entry


def build_table_variable(lowering: Lowering, node: NodeSpec, body: Any) -> Variable:
    name, rows = lowering.node, _lower_rows(lowering, node, node.parents, body)
    if isinstance(rows, Expr):
        return lowering.build_variable(name, rows, states=node.states, values=compute_state_values(node))
    return Variable(name, name, node.parents, node.states, rows, values=compute_state_values(node))


def build_noisy_max_variable(lowering: Lowering, node: NodeSpec, body: list[Any]) -> Variable:
    """A chain of small tables: each helper holds the earliest state drawn so far."""
    name, count = lowering.node, len(node.states or ())
    *effects, leak = body
    if len(effects) != len(node.parents) or count > _MAX_NOISY_MAX_STATES:
        raise ModelError(
            f"noisy_max needs one table for each parent, and at most {_MAX_NOISY_MAX_STATES} states."
        )

    def lower_numeric_rows(parents: tuple[str, ...], raw: Any) -> np.ndarray:
        rows = _lower_rows(lowering, node, parents, raw)
        if isinstance(rows, Expr):
            raise ModelError("noisy_max needs parents with states, and tables of numbers or constants.")
        return rows

    start = np.eye(count)[-1] if leak is None else lower_numeric_rows((), leak)
    variable = Variable(name, name, (), node.states, start)
    for parent, effect in zip(node.parents, effects, strict=True):
        table = build_noisy_max_table(lower_numeric_rows((parent,), effect))
        if variable.parents:
            helper = replace(variable, name=lowering.generate_name(variable.parents[-1]))
            lowering.helpers[helper.name] = helper
            variable = replace(variable, parents=(helper.name, parent), table=table)
        else:
            variable = replace(variable, parents=(parent,), table=np.tensordot(start, table, 1))
    return replace(variable, values=compute_state_values(node))
