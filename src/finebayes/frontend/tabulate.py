"""Compute, by adaptive quadrature, the table of an interval node whose parents are all discrete."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.functions import BOOLEAN
from finebayes.expressions.tree import Call, Draw, Expr, walk
from finebayes.frontend.intervals import OUTSIDE, Partition
from finebayes.frontend.quadrature import Grid, Parent, Rows, integrate_deterministic, integrate_draw

_DISCONTINUOUS_OPS = BOOLEAN | {"if", "choose", "bin", "floor", "ceil", "round", "mod"}
_MAX_ENTRIES, _MAX_PARENTS = 1_000_000, 30
"""A larger table costs more than the formula. A grid needs up to two array axes for each parent."""
_TOLERANCE, _RELAXED_TOLERANCE = 1e-6, 3e-5
"""A row has converged when its entries change by less than this between two orders. The relaxed value
applies when the next order would exceed `_MAX_WORK`. Both are far below the default `tol`."""
_MAX_ERROR = 1e-3
"""The default `tol`. With a larger error, the node stays a formula."""
_MAX_MASS_CHANGE = 0.1
"""If the mass inside the intervals changes by more than this fraction, the rule has not resolved it. The
normalised row can then be constant only because a single point of each rule contributes to it."""
_MAX_WORK = 1_000_000
"""CDF evaluations for one order. Rows above `_RELAXED_TOLERANCE` may use ten times as many."""
_CHUNK_WORK = 60_000
"""CDF evaluations for one call, few enough to stay in the processor's cache."""
_MIN_CDF_DIFFERENCE = 1e-10
"""A smaller upper tail has lost most of its digits if it is computed from the CDF."""


class Tabulation(NamedTuple):
    """The arrays are cached, and so read-only."""

    table: np.ndarray
    """Shape (*parent state counts, state_count)."""
    error: float
    outside: np.ndarray
    """Shape (*parent state counts): each row's mass outside the intervals, before normalisation."""


class _UnsupportedFormulaError(Exception):
    pass


@lru_cache(maxsize=256)
def tabulate_formula(formula: Expr, parents: tuple[Parent, ...], partition: Partition) -> Tabulation | None:
    """Return the normalised mass of `formula` in each interval, or None if quadrature does not suit it."""
    shape = tuple(parent.size for parent in parents)
    row_count = math.prod(shape)
    if row_count * len(partition.states) > _MAX_ENTRIES or len(shape) > _MAX_PARENTS:
        return None
    indices = np.indices(shape).reshape(len(shape), row_count)
    rows = {parent.name: index for parent, index in zip(parents, indices, strict=True)}
    try:
        with np.errstate(all="ignore"):
            masses, error = _compute_masses(formula, parents, rows, row_count, partition)
    except _UnsupportedFormulaError:
        return None
    if error > _MAX_ERROR or not np.isfinite(masses).all():
        return None
    states = np.array(partition.states)
    table = masses[:, np.argsort(states)[np.count_nonzero(states == OUTSIDE) :]]
    inside_mass = table.sum(axis=1)
    is_empty = inside_mass <= 0  # these rows put all their mass in the nearest interval
    table[is_empty, states[np.maximum(masses[is_empty].argmax(axis=1) - 1, 1)]] = 1.0
    table = (table / table.sum(axis=1, keepdims=True)).reshape(*shape, -1)
    outside = (1 - inside_mass).clip(0, 1).reshape(shape)
    table.flags.writeable = outside.flags.writeable = False
    return Tabulation(table, error, outside)


def _compute_masses(
    formula: Expr, parents: tuple[Parent, ...], rows: Rows, row_count: int, partition: Partition
) -> tuple[np.ndarray, float]:
    """Return masses (row_count, piece_count) and their error, by branch if the parents' states select one."""
    if isinstance(formula, Call) and formula.op in ("if", "choose"):
        selector, *branches = formula.args
        if not selector.is_random and selector.names <= rows.keys():
            masses, error = np.full((row_count, len(partition.states)), np.nan), 0.0
            selected = np.broadcast_to(evaluate(selector, rows), row_count)
            selected = 1 - np.abs(np.sign(selected)) if formula.op == "if" else selected
            for index, branch in enumerate(branches):
                if (subset := np.flatnonzero(selected == index)).size:
                    masses[subset], branch_error = _compute_masses(
                        branch, parents, _select_rows(rows, subset), subset.size, partition
                    )
                    error = max(error, branch_error)
            return masses, error
    axes = [parent for parent in parents if parent.helper in formula.names]
    continuous_names = {axis.helper for axis in axes if not axis.integer}
    for part in walk(formula):
        is_nested_draw = part.is_random and (part is not formula or not isinstance(part, Draw))
        op = part.op if isinstance(part, Call) else ""
        if is_nested_draw or op == "compound" or (op in _DISCONTINUOUS_OPS and part.names & continuous_names):
            raise _UnsupportedFormulaError
    return _integrate_adaptively(formula, axes, rows, row_count, partition)


def _integrate_adaptively(
    formula: Expr, axes: list[Parent], rows: Rows, row_count: int, partition: Partition
) -> tuple[np.ndarray, float]:
    """Raise the order of each row's rule until its normalised masses converge, or the budget is spent."""
    edges, is_inside = np.array(partition.edges), np.array(partition.states) != OUTSIDE
    is_draw = isinstance(formula, Draw)
    point_work = len(edges) if is_draw else 4

    def integrate(subset: np.ndarray, order: int, *, use_sf: bool = False) -> np.ndarray:
        chunk_count = min(subset.size * order ** len(axes) * point_work // _CHUNK_WORK + 1, subset.size)
        # All symmetric rules agree on an unresolved step at the midpoint, so every other rule is skewed.
        is_skewed = is_draw and len(axes) == 1 and order % 2 == 1
        results = []
        for chunk in np.array_split(subset, chunk_count):
            grid = Grid(axes, _select_rows(rows, chunk), chunk.size, order, is_skewed=is_skewed)
            if isinstance(formula, Draw):
                results.append(integrate_draw(formula, grid, edges, use_sf=use_sf))
            else:
                results.append(integrate_deterministic(formula, grid, edges))
        return np.concatenate(results)

    def update_masses(subset: np.ndarray, order: int) -> None:
        for use_sf in (False, True):
            if (part := subset[is_upper_tail[subset] == use_sf]).size:
                masses[part] = integrate(part, order, use_sf=use_sf)

    def normalize_masses(subset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inside = masses[subset][:, is_inside]
        # Only a draw's masses have a small relative error. Those of a formula have an absolute one.
        totals = np.maximum(inside.sum(axis=1), np.finfo(float).tiny if is_draw else _MIN_CDF_DIFFERENCE)
        return inside / totals[:, np.newaxis], totals

    order = 4
    if row_count * order ** len(axes) * point_work > 10 * _MAX_WORK:
        raise _UnsupportedFormulaError
    masses = integrate(np.arange(row_count), order)
    is_upper_tail = is_draw & (masses[:, 0] > 0.5)  # most of the mass is below the first interval
    update_masses(np.flatnonzero(is_upper_tail), order)
    changes, is_unresolved = np.full(row_count, np.inf if axes else 0.0), np.zeros(row_count, bool)
    while True:
        order += order // 2 | 1  # odd and even orders alternate: even ones agree on a step near the midpoint
        row_work = order ** len(axes) * point_work
        active = np.flatnonzero((changes > _TOLERANCE) | is_unresolved)
        if active.size * row_work > _MAX_WORK:
            active = np.flatnonzero((changes > _RELAXED_TOLERANCE) | is_unresolved)
        if active.size * row_work > 10 * _MAX_WORK:
            active = np.flatnonzero(changes > _RELAXED_TOLERANCE)
        if not active.size or active.size * row_work > 10 * _MAX_WORK or row_work > 2 * _MAX_WORK:
            break
        old_rows, old_totals = normalize_masses(active)
        update_masses(active, order)
        new_rows, new_totals = normalize_masses(active)
        changes[active] = np.abs(new_rows - old_rows).max(axis=1)
        is_unresolved[active] = np.abs(new_totals - old_totals) > _MAX_MASS_CHANGE * new_totals
    # Evidence may select a state in the far upper tail, so recompute that from the survival function.
    is_imprecise = np.cumsum(masses[:, ::-1], axis=1)[:, ::-1] < _MIN_CDF_DIFFERENCE
    if is_draw and (active := np.flatnonzero((is_imprecise & is_inside).any(axis=1) & ~is_upper_tail)).size:
        tails = integrate(active, 8 if len(axes) < 4 else 4, use_sf=True)
        masses[active] = np.where(is_imprecise[active], tails, masses[active])
    return masses, float(changes.max())


def _select_rows(rows: Rows, subset: np.ndarray) -> Rows:
    return {name: states[subset] for name, states in rows.items()}
