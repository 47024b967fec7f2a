"""Sweep many rows of evidence at once, as one more axis.

A table depends only on the observations in its subtree, which take few distinct patterns. So its last axis
runs over the patterns, and rows with equal patterns share the work.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from finebayes.contraction.ordering import Scope
from finebayes.contraction.plan import Arithmetic, Plan, ProductBuilder, Slots
from finebayes.contraction.product import (
    SMALL_TERM_COUNT,
    build_log_product,
    build_product,
    renumber_variables,
)

_MAX_KEY_SPARSITY = 16
"""With more possible keys for each row, sorting is faster than a lookup table."""
_MAX_PATTERN_FRACTION = 0.8
"""With more patterns for each row, sharing them saves less than the indirection costs."""


class RowTable(NamedTuple):
    """A table that differs between rows."""

    patterns: np.ndarray
    """Shape (*scope, pattern_count)."""
    pattern_indices: np.ndarray | None
    """The pattern of each row; None if each row has its own."""

    def expand_rows(self) -> np.ndarray:
        return (
            self.patterns
            if self.pattern_indices is None
            else _take_patterns(self.patterns, self.pattern_indices)
        )


type Table = np.ndarray | RowTable


def find_unique_keys(keys: np.ndarray, key_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted unique `keys`, which are in range(key_count), and each key's index among them."""
    if key_count > _MAX_KEY_SPARSITY * len(keys) + SMALL_TERM_COUNT:
        return np.unique(keys, return_inverse=True)
    is_present = np.zeros(key_count, bool)
    is_present[keys] = True
    unique_keys = is_present.nonzero()[0]
    indices = np.empty(key_count, np.intp)
    indices[unique_keys] = np.arange(len(unique_keys))
    return unique_keys, indices.take(keys)


def group_equal_rows(columns: Iterable[tuple[np.ndarray, int]], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row of each group of equal rows, in lexicographic order, and each row's group.

    Each column is the code of every row, and the number of codes.
    """
    keys, key_count = np.zeros(count, np.intp), 1
    for codes, code_count in columns:
        if key_count * code_count > 1 << 62:
            unique_keys, keys = find_unique_keys(keys, key_count)
            key_count = len(unique_keys)
        keys, key_count = keys * code_count + codes, key_count * code_count
    unique_keys, group_indices = find_unique_keys(keys, key_count)
    first = np.full(len(unique_keys), count)
    np.minimum.at(first, group_indices, np.arange(count))
    return first, group_indices


def estimate_bytes_per_row(plan: Plan) -> int:
    """Return the peak memory of `run_row_sweep` for each row, if no two rows share a pattern."""
    counts = [*plan.entry_counts * 2, *map(plan.sizes.__getitem__, plan.schedule.targets)]
    live_count, peak_count = 0, 1
    for first, second, result, released in plan.schedule.list_products(_get_output_slots(plan)):
        live_count += counts[result]
        copied_count = 2 * (counts[first] + counts[second])  # each operand may be copied twice
        peak_count = max(peak_count, live_count + copied_count)
        live_count -= sum(counts[slot] for slot in released if slot >= plan.schedule.tree.leaf_count)
    return 8 * peak_count


@np.errstate(divide="ignore", invalid="ignore", under="ignore")
def run_row_sweep(
    plan: Plan, tables: Sequence[Table], row_count: int, *, logs: bool = False
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return each row's total, and each target's marginal with shape (state_count, row_count).

    With `logs`, the tables and the totals are logarithms. As in `probabilities`, nothing is scaled.
    """
    masses = [
        table.expand_rows()
        if isinstance(table, RowTable)
        else np.repeat(table[..., np.newaxis], row_count, -1)
        for table in plan.evaluate(_LOGARITHMIC if logs else _LINEAR, tables, _get_output_slots(plan))
    ]
    if not plan.schedule.targets:
        return masses[0], []
    if logs:
        totals = np.logaddexp.reduce(masses[0], axis=0)
        return totals, [np.exp(np.minimum(mass - totals, 0.0)) for mass in masses]
    totals = masses[0].sum(axis=0)
    return totals, [np.minimum(mass / totals, 1.0) for mass in masses]


def _get_output_slots(plan: Plan) -> Slots:
    """Any marginal sums to the total, so the root is needed only if there is no target."""
    return plan.schedule.marginal_slots or plan.schedule.output_slots


def _build_row_product(
    build_base: ProductBuilder, first: Scope, second: Scope, result: Scope, sizes: Sequence[int]
) -> Callable[[Table, Table], Table]:
    """Extend `build_base` to a `RowTable`. The pattern axis is one more variable, of varying size."""
    first, second, result, sizes = renumber_variables(first, second, result, sizes)
    axis = len(sizes)

    def multiply(a: Table, b: Table) -> Table:
        if isinstance(a, RowTable) and isinstance(b, RowTable):
            left, right, pattern_indices = _align_patterns(a, b)
            scopes, count = ((*first, axis), (*second, axis)), left.shape[-1]
        elif isinstance(a, RowTable):
            assert not isinstance(b, RowTable)
            left, right, pattern_indices = a.patterns, b, a.pattern_indices
            scopes, count = ((*first, axis), second), left.shape[-1]
        elif isinstance(b, RowTable):
            left, right, pattern_indices = a, b.patterns, b.pattern_indices
            scopes, count = (first, (*second, axis)), right.shape[-1]
        else:
            return build_base(first, second, result, sizes)(a, b)
        return RowTable(build_base(*scopes, (*result, axis), [*sizes, count])(left, right), pattern_indices)

    return multiply


def _align_patterns(a: RowTable, b: RowTable) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return both tables over common patterns, and the pattern of each row."""
    if a.pattern_indices is b.pattern_indices:
        return a.patterns, b.patterns, a.pattern_indices
    if a.pattern_indices is not None and b.pattern_indices is not None:
        count_a, count_b = a.patterns.shape[-1], b.patterns.shape[-1]
        pairs, pattern_indices = find_unique_keys(
            a.pattern_indices * count_b + b.pattern_indices, count_a * count_b
        )
        if len(pairs) < _MAX_PATTERN_FRACTION * len(pattern_indices):
            from_a, from_b = np.divmod(pairs, count_b)
            return _take_patterns(a.patterns, from_a), _take_patterns(b.patterns, from_b), pattern_indices
    return a.expand_rows(), b.expand_rows(), None


def _take_patterns(patterns: np.ndarray, pattern_indices: np.ndarray) -> np.ndarray:
    if patterns.ndim > 1 and patterns.strides[-1] == max(patterns.strides):  # each pattern is one block
        return patterns[..., pattern_indices]
    return patterns.take(pattern_indices, axis=-1)


_LINEAR = Arithmetic(partial(_build_row_product, build_product))
_LOGARITHMIC = Arithmetic(partial(_build_row_product, build_log_product), np.zeros)
