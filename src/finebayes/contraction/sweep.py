"""Run a plan on real or complex tables of any sign, with a log scale beside each against underflow.

The log total is -inf if the total's real part is zero, and NaN if that is negative.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from finebayes.contraction.ordering import Scope
from finebayes.contraction.plan import Arithmetic, Plan
from finebayes.contraction.product import SMALL_TERM_COUNT, Product, build_product

type ScaledTable = tuple[np.ndarray, float]
"""An array, and the log of the factor that was divided out of it."""

_MAX_UNSCALED_NORM, _MAX_RELIABLE_NORM = 1e30, 1e120
"""A product whose squared norm is further than this factor from 1 is rescaled. Past the second limit, its
terms may have left the range of float64, so it is recomputed from rescaled operands."""


@np.errstate(all="ignore")
def compute_marginals(plan: Plan, tables: Sequence[np.ndarray]) -> tuple[float, list[np.ndarray]]:
    """Return the log total, and each target's marginal divided by the total's real part."""
    log_total, _, marginals = _run_sweep(plan, tables)
    return log_total, [marginal / marginal.sum().real for marginal, _ in marginals]


@np.errstate(all="ignore")
def compute_joint(plan: Plan, tables: Sequence[np.ndarray]) -> tuple[float, np.ndarray]:
    """Return the log total, and the joint distribution with one axis for each of the `kept` variables."""
    log_total, root, _ = _run_sweep(plan, tables)
    axes = list(map(plan.schedule.tree.scopes[-1].index, plan.schedule.kept))
    return log_total, root.transpose(axes) / root.sum().real


@np.errstate(all="ignore")
def compute_adjoints(
    plan: Plan, tables: Sequence[np.ndarray], count: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the log total at each state of the `kept` variables, and the last `count` tables' adjoints.

    Each adjoint has an arbitrary scale. That of a table of ones is the joint marginal of its scope.
    """
    schedule = plan.schedule
    end = len(schedule.tree.scopes) + len(tables)
    inputs = [(table, 0.0) for table in tables]
    (root, log_scale), *adjoints = plan.evaluate(
        _SCALED, inputs, (schedule.root_slot, *range(end - count, end))
    )
    return np.log(root) + log_scale, [adjoint for adjoint, _ in adjoints]


def _run_sweep(plan: Plan, tables: Sequence[np.ndarray]) -> tuple[float, np.ndarray, list[ScaledTable]]:
    inputs = [(np.asarray(table), 0.0) for table in tables]
    (root, log_scale), *marginals = plan.evaluate(_SCALED, inputs, plan.schedule.output_slots)
    total = root.sum().real
    log_total = math.log(total) if total > 0 else -math.inf if total == 0 else math.nan
    return log_total + log_scale, root, marginals


def _build_scaled_product(
    first: Scope, second: Scope, result: Scope, sizes: Sequence[int]
) -> Callable[[ScaledTable, ScaledTable], ScaledTable]:
    return partial(_multiply_scaled, build_product(first, second, result, sizes))


def _multiply_scaled(multiply: Product, first: ScaledTable, second: ScaledTable) -> ScaledTable:
    result = _multiply_mixed_types(multiply, first[0], second[0])
    entries = result.ravel("K")
    squared_norm = np.vdot(entries, entries).real
    if 1 / _MAX_UNSCALED_NORM < squared_norm < _MAX_UNSCALED_NORM:
        return result, first[1] + second[1]
    if not 1 / _MAX_RELIABLE_NORM < squared_norm < _MAX_RELIABLE_NORM:
        first, second = _rescale_table(*first), _rescale_table(*second)
        result = _multiply_mixed_types(multiply, first[0], second[0])
    return _rescale_table(result, first[1] + second[1])


def _multiply_mixed_types(multiply: Product, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Multiply a large real table by each part of a complex one, which avoids a complex copy of it."""
    if first.dtype is not second.dtype:
        is_first_complex, is_second_complex = first.dtype.kind == "c", second.dtype.kind == "c"
        if is_first_complex and not is_second_complex and second.size > SMALL_TERM_COUNT + first.size:
            return multiply(first.real.copy(), second) + 1j * multiply(first.imag.copy(), second)
        if is_second_complex and not is_first_complex and first.size > SMALL_TERM_COUNT + second.size:
            return multiply(first, second.real.copy()) + 1j * multiply(first, second.imag.copy())
    return multiply(first, second)


def _rescale_table(table: np.ndarray, log_scale: float) -> ScaledTable:
    maximum = np.abs(table).max()
    return (table / maximum, log_scale + math.log(maximum)) if 0 < maximum < math.inf else (table, log_scale)


_SCALED = Arithmetic(_build_scaled_product, lambda shape: (np.ones(shape), 0.0))
