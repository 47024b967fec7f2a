"""Products whose rounding is fully specified, so that every back end returns the same bits.

Each term is rounded, and the terms of an entry are added one at a time, in row-major order of the summed
variables sorted by elimination rank. BLAS, `einsum`, pairwise summation and fused multiply-add all round
differently. `batched.BatchedSweep` and `kernel.run_sweep` follow the same rule.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from finebayes.contraction.ordering import Scope
from finebayes.contraction.product import SMALL_TERM_COUNT, Product, build_broadcast, build_product

_MAX_BLOCK_TERMS = 1 << 15
"""The terms that are held at once, few enough to stay in the processor's cache."""


def build_ordered_product(
    ranks: Sequence[int], first: Scope, second: Scope, result: Scope, sizes: Sequence[int]
) -> Product:
    """`product.build_product` in the specified order. `ranks` has each variable's elimination rank."""
    return _build_product(*renumber_by_rank(ranks, first, second, result, sizes))


def renumber_by_rank(
    ranks: Sequence[int], first: Scope, second: Scope, result: Scope, sizes: Sequence[int]
) -> tuple[Scope, Scope, Scope, tuple[int, ...]]:
    """Number a product's variables from 0: the summed ones by rank, then those of `result`."""
    variables = [*sorted([v for v in first if v not in result], key=ranks.__getitem__), *result]
    get_index = variables.index
    return (
        tuple(map(get_index, first)),
        tuple(map(get_index, second)),
        tuple(map(get_index, result)),
        tuple(map(sizes.__getitem__, variables)),
    )


@lru_cache(maxsize=4096)
def _build_product(first: Scope, second: Scope, result: Scope, sizes: tuple[int, ...]) -> Product:
    if len(result) == len(sizes):  # nothing is summed, so every method rounds alike
        return build_product(first, second, result, sizes)
    if math.prod(sizes) > SMALL_TERM_COUNT:
        return _build_large_product(first, second, result, sizes)
    broadcast_first = build_broadcast(first, range(len(sizes)))
    broadcast_second = build_broadcast(second, range(len(sizes)))
    shape = (-1, *sizes[len(sizes) - len(result) :])
    return lambda a, b: _sum_rows(
        np.multiply(broadcast_first(a), broadcast_second(b), order="C").reshape(shape)
    )


def _build_large_product(first: Scope, second: Scope, result: Scope, sizes: tuple[int, ...]) -> Product:
    """Merge the axes into (summed, three groups), with the longest group last, for long inner loops."""

    def count_entries(variables: Sequence[int]) -> int:
        return math.prod(map(sizes.__getitem__, variables))

    groups = [[v for v in result if (v in first) - (v in second) == side] for side in (0, 1, -1)]
    groups.sort(key=count_entries)
    result_order = [variable for group in groups for variable in group]
    groups.insert(0, list(range(len(sizes) - len(result))))
    first_axes, second_axes = (
        [scope.index(v) for group in groups for v in group if v in scope] for scope in (first, second)
    )
    first_shape, second_shape = (
        [count_entries([v for v in group if v in scope]) for group in groups] for scope in (first, second)
    )
    result_shape, result_axes = [sizes[v] for v in result_order], list(map(result_order.index, result))
    block_length = max(1, _MAX_BLOCK_TERMS // count_entries(result))

    def multiply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a = np.ascontiguousarray(a.transpose(first_axes)).reshape(first_shape)
        b = np.ascontiguousarray(b.transpose(second_axes)).reshape(second_shape)
        total = None
        for start in range(0, len(a), block_length):
            terms = np.multiply(a[start : start + block_length], b[start : start + block_length], order="C")
            if total is not None:
                terms[0] += total
            total = _sum_rows(terms) if len(terms) > 1 else terms[0]
        return np.reshape(total, result_shape).transpose(result_axes)  # type: ignore[arg-type]

    return multiply


def _sum_rows(terms: np.ndarray) -> np.ndarray:
    """Sum a C-contiguous array over axis 0 in order. `reduce` would add a single column pairwise."""
    return np.add.reduce(terms) if terms.size > len(terms) else np.add.accumulate(terms)[-1]
