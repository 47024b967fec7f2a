"""Exact contraction before sampling: it sums out evidence on tables, and proves evidence impossible."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from finebayes.analysis.likelihood import build_log_indicator
from finebayes.contraction.plan import Plan, build_plan
from finebayes.contraction.probabilities import compute_values
from finebayes.contraction.product import build_broadcast
from finebayes.engines.sampling.custom_draw import CustomDraw
from finebayes.engines.sampling.program import Factor, Program
from finebayes.engines.sampling.quantiles import TableDraw, TableLookup
from finebayes.expressions.tree import Apply, Name, Number, call

MAX_OPERATIONS = 2e7
"""A contraction that costs more than a small sample is not worth it."""
_MAX_TABLE_SIZE = 1 << 18
_MAX_VALUES = 200

type Tabulate = Callable[[Factor, dict[str, np.ndarray]], np.ndarray]
"""A factor's logs at given values of its names."""


def absorb_table_evidence(program: Program, tabulate: Tabulate, memory: float) -> None:
    """Replace the factors on tables that have only table ancestors with a constant, if that is cheap.

    Those tables are then drawn from their posterior.
    """
    tables: dict[str, np.ndarray] = {}
    for name, step in program.steps.items():
        if (
            isinstance(step, CustomDraw)
            and isinstance(step.function, TableDraw)
            and step.names <= tables.keys()
        ):
            tables[name] = step.function.weights
    values = {name: np.arange(table.shape[-1], dtype=float) for name, table in tables.items()}
    factors = [factor for factor in program.factors if factor.names and _is_small(factor.names, values)]
    if not factors:
        return
    names = program.list_ancestors({name for factor in factors for name in factor.names})
    scopes = [[*(parent for arg in program.steps[name].args for parent in arg.names), name] for name in names]
    planned = _plan_contraction(scopes + [sorted(factor.names) for factor in factors], names, values)
    if planned.operations > min(MAX_OPERATIONS, memory / 40):
        return
    logs = [np.log(np.nan_to_num(tables[name] / tables[name].sum(axis=-1, keepdims=True))) for name in names]
    sums = compute_values(
        planned, logs + [_tabulate_on_grid(factor, values, tabulate) for factor in factors], logs=True
    )
    for variable, given, weights in _reverse_arcs(planned, sums):
        program.steps[names[variable]] = CustomDraw(TableDraw(weights), tuple(Name(names[v]) for v in given))
    absorbed = set(factors)
    program.factors = [factor for factor in program.factors if factor not in absorbed]
    program.factors.append(Factor(Number(float(sums[-1]))))


def is_ruled_out(program: Program, factors: list[Factor], tabulate: Tabulate) -> bool:
    """Whether the nodes that have few values can take none that every formula and factor allows."""
    values = {}
    for name in program.list_ancestors({name for factor in factors for name in factor.names}):
        low, high, integer = program.ranges[name]
        if (integer or low == high) and high - low < _MAX_VALUES:
            values[name] = low + np.arange(high - low + 1)
    factors = list(factors)
    for name in values:
        step = program.steps[name]
        if not step.is_random:
            factors.append(Factor(build_log_indicator(call("eq", step, Name(name)))))
        elif isinstance(step, CustomDraw) and isinstance(step.function, TableDraw):
            factors.append(
                Factor(
                    build_log_indicator(Apply(TableLookup(step.function.weights), (*step.args, Name(name))))
                )
            )
    factors = [factor for factor in factors if factor.names and _is_small(factor.names, values)]
    planned = _plan_contraction([sorted(factor.names) for factor in factors], list(values), values)
    if not factors or planned.operations > MAX_OPERATIONS:
        return False
    return bool(
        compute_values(planned, [_tabulate_on_grid(f, values, tabulate) for f in factors], logs=True)[-1]
        == -np.inf
    )


def _is_small(names: frozenset[str], values: Mapping[str, np.ndarray]) -> bool:
    return (
        all(name in values for name in names) and math.prod(len(values[n]) for n in names) <= _MAX_TABLE_SIZE
    )


def _plan_contraction(scopes: list[list[str]], names: list[str], values: Mapping[str, np.ndarray]) -> Plan:
    indices = {name: index for index, name in enumerate(names)}
    return build_plan(
        [[indices[name] for name in scope] for scope in scopes], [len(values[n]) for n in names], ()
    )


def _tabulate_on_grid(factor: Factor, values: Mapping[str, np.ndarray], tabulate: Tabulate) -> np.ndarray:
    """With an axis for each of its names, in sorted order."""
    names = sorted(factor.names)
    grids = np.meshgrid(*(values[name] for name in names), indexing="ij")
    logs = tabulate(factor, {name: grid.ravel() for name, grid in zip(names, grids, strict=True)})
    return np.fmax(logs, -np.inf).reshape(grids[0].shape)


def _reverse_arcs(planned: Plan, values: list[np.ndarray]) -> list[tuple[int, tuple[int, ...], np.ndarray]]:
    """Each variable's weights, given the variables that are summed out after it."""
    tree, conditionals = planned.schedule.tree, []
    for result, pair in enumerate(tree.steps, tree.leaf_count):
        given = tree.scopes[result]
        scope = given + tuple(variable for variable in tree.scopes[pair[0]] if variable not in given)
        if scope != given:
            logs = sum(build_broadcast(tree.scopes[table], scope)(values[table]) for table in pair)
            weights = np.exp(logs - np.max(logs, axis=tuple(range(len(given), len(scope))), keepdims=True))
            for last in reversed(range(len(given), len(scope))):
                conditionals.append((scope[last], scope[:last], weights))
                weights = weights.sum(axis=-1)
    return conditionals
