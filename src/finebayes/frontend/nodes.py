"""Turn one node, as written, into its variables."""

from dataclasses import replace
from typing import Any

import numpy as np

from finebayes.errors import EvidenceError, ModelError
from finebayes.expressions.draws import check_constants
from finebayes.expressions.intervals import Range
from finebayes.frontend.formula_nodes import build_formula_variable
from finebayes.frontend.indexed import (
    build_noisy_max_variable,
    build_table_variable,
    get_parent,
    get_parent_axis,
    join_cases,
)
from finebayes.frontend.intervals import build_partition
from finebayes.frontend.lowering import Lowering, Scope
from finebayes.frontend.observations import parse_observation
from finebayes.frontend.spec import NodeSpec
from finebayes.frontend.states import compute_state_values
from finebayes.frontend.tables import normalize_table
from finebayes.ir.variable import Variable


def build_node_variables(scope: Scope, name: str, node: NodeSpec, body: Any) -> list[Variable]:
    """The node's hidden helpers, then itself. `body` is its definition, with the formulas parsed."""
    if node.table is not None and isinstance(body, np.ndarray) and not (node.data or node.intervals):
        axes = [get_parent_axis(scope, parent) for parent in node.parents]
        if node.states and all(scope.variables[parent].states for parent in node.parents):
            table = normalize_table(body, [*axes, (name, node.states)])
            return [Variable(name, name, node.parents, node.states, table, values=compute_state_values(node))]
    lowering = Lowering(scope, name)
    if node.intervals is not None:
        build_partition(node.intervals, node.integer)
    if node.table is not None:
        variable = build_table_variable(lowering, node, body)
    elif node.noisy_max is not None:
        variable = build_noisy_max_variable(lowering, node, body)
    elif node.cases is not None:
        variable = build_formula_variable(lowering, node, join_cases(scope, node.parents, body))
    else:
        for parent in node.parents:
            get_parent(scope, parent)
        variable = build_formula_variable(lowering, node, join_cases(scope, (), body))
    if variable.formula is not None:
        check_constants(variable.formula)
    if node.intervals is not None:
        variable = replace(variable, intervals=tuple(Range(*ends, node.integer) for ends in node.intervals))
    if node.data:
        variable = _attach_data(lowering, node, variable)
    return [*lowering.helpers.values(), variable]


def _attach_data(lowering: Lowering, node: NodeSpec, variable: Variable) -> Variable:
    if lowering.helpers:
        raise ModelError("`data` is not supported for this kind of node. Write an observed node per datum.")
    if variable.formula is not None and not variable.formula.is_random:
        raise ModelError(
            "It has `data`, but its formula contains no distribution to draw them from. "
            "Add one, or give the value as evidence."
        )
    try:
        return replace(
            variable, data=tuple([parse_observation(variable, node, datum) for datum in node.data])
        )
    except EvidenceError as error:
        raise ModelError(f"In its data: {error}") from None
