"""The product of two tables, summed down to a scope, by the NumPy call that suits their shapes."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from string import ascii_letters

import numpy as np

from finebayes.contraction.ordering import Scope

type Product = Callable[[np.ndarray, np.ndarray], np.ndarray]

SMALL_TERM_COUNT = 1500
"""Up to this many multiplications, the call costs more than the arithmetic."""
_MIN_MATRIX_TERMS = 24
"""For smaller matrices, `einsum` is faster than a stacked `matmul`."""
_MIN_ROW_LENGTH = 16
"""From this length, a table's trailing axes serve as matrix rows without a copy."""
_MAX_LOG_RANGE = 700
"""exp(-700) is still a normal float64."""


def build_product(first: Scope, second: Scope, result: Scope, sizes: Sequence[int]) -> Product:
    """Return a function of two tables with these scopes. `sizes` affect only its speed."""
    if direct := _find_direct_product(first, second, result):
        return direct
    subscripts = dict(zip({*first, *second}, ascii_letters, strict=False))
    if math.prod(map(sizes.__getitem__, subscripts)) > SMALL_TERM_COUNT:
        if len(result) == len(subscripts):
            broadcast_first = build_broadcast(first, result)
            broadcast_second = build_broadcast(second, result)
            return lambda a, b: broadcast_first(a) * broadcast_second(b)
        if matrix_product := _build_matrix_product(first, second, result, sizes):
            return matrix_product
    get_subscript = subscripts.__getitem__
    left, right, output = ["".join(map(get_subscript, scope)) for scope in (first, second, result)]
    return partial(np.einsum, f"{left},{right}->{output}")


def _find_direct_product(first: Scope, second: Scope, result: Scope) -> Product | None:
    """Return a call that needs no transposition, if there is one. It has a fifth of `einsum`'s overhead."""
    if result in (first, second):
        other = second if result == first else first
        if result[len(result) - len(other) :] == other:
            return np.multiply
    if len(first) > 2 or len(second) > 2 or not (first and second):
        return None
    if first[-1] == second[0] and first[:-1] + second[1:] == result:
        return np.ndarray.dot
    if second[-1] == first[0] and second[:-1] + first[1:] == result:
        return lambda a, b: b.dot(a)
    return None


def build_broadcast(scope: Scope, variables: Sequence[int]) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that views a table over `scope` with one axis for each of `variables`."""
    return _build_broadcast(
        tuple([scope.index(variable) if variable in scope else None for variable in variables])
    )


@lru_cache(maxsize=1024)
def _build_broadcast(source_axes: tuple[int | None, ...]) -> Callable[[np.ndarray], np.ndarray]:
    axes = [axis for axis in source_axes if axis is not None]
    index = tuple(None if axis is None else slice(None) for axis in source_axes)
    return lambda table: table.transpose(axes)[index]


def _build_matrix_product(first: Scope, second: Scope, result: Scope, sizes: Sequence[int]) -> Product | None:
    """(stack, rows, summed) @ (stack, summed, columns), so that the larger table is seldom copied."""

    def count_entries(scope: Sequence[int]) -> int:
        return math.prod(map(sizes.__getitem__, scope))

    swap = count_entries(first) > count_entries(second)
    small, large = (second, first) if swap else (first, second)
    summed = [variable for variable in large if variable not in result]
    rows = [variable for variable in small if variable not in large]
    columns = [variable for variable in large if variable not in small]
    last_shared = max(map(large.index, set(small) & set(large)))
    if count_entries(large[last_shared + 1 :]) >= _MIN_ROW_LENGTH:
        columns = list(large[last_shared + 1 :])
    stack = [variable for variable in large if variable in result and variable not in columns]
    term_count = count_entries(rows + summed + columns)
    if term_count < _MIN_MATRIX_TERMS or (
        large[-1] in stack and term_count < sizes[large[-1]] and term_count < SMALL_TERM_COUNT
    ):
        return None
    arrange_small = build_broadcast(small, stack + rows + summed)
    arrange_large = build_broadcast(large, stack + summed + columns)
    axes = list(map((stack + rows + columns).index, result))
    stack_end, rows_end, summed_end = len(stack), len(stack) + len(rows), len(stack) + len(summed)

    def multiply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, b = (arrange_small(b), arrange_large(a)) if swap else (arrange_small(a), arrange_large(b))
        inner = math.prod(b.shape[stack_end:summed_end])
        stacked = a.reshape(*a.shape[:stack_end], -1, inner) @ b.reshape(*b.shape[:stack_end], inner, -1)
        return stacked.reshape(
            b.shape[:stack_end] + a.shape[stack_end:rows_end] + b.shape[summed_end:]
        ).transpose(axes)

    return multiply


def build_log_product(first: Scope, second: Scope, result: Scope, sizes: Sequence[int]) -> Product:
    """`build_product` for tables of logarithms. No entry underflows, whatever the range of values."""
    return _build_log_product(*renumber_variables(first, second, result, sizes))


def renumber_variables(
    first: Scope, second: Scope, result: Scope, sizes: Sequence[int]
) -> tuple[Scope, Scope, Scope, tuple[int, ...]]:
    """Return the arguments with the variables numbered from 0, so that equal products share a cache key."""
    variables = list(dict.fromkeys(first + second))
    get_index, new_sizes = variables.index, tuple(map(sizes.__getitem__, variables))
    return tuple(range(len(first))), tuple(map(get_index, second)), tuple(map(get_index, result)), new_sizes


@lru_cache(maxsize=1024)  # the long chains that need logarithms repeat a few shapes
def _build_log_product(first: Scope, second: Scope, result: Scope, sizes: Sequence[int]) -> Product:
    summed = tuple(variable for variable in first if variable not in result)
    broadcast_first = build_broadcast(first, summed + result)
    broadcast_second = build_broadcast(second, summed + result)
    axes = tuple(range(len(summed)))
    if not summed:
        return lambda a, b: broadcast_first(a) + broadcast_second(b)
    if math.prod(map(sizes.__getitem__, summed + result)) <= SMALL_TERM_COUNT:
        return lambda a, b: np.logaddexp.reduce(broadcast_first(a) + broadcast_second(b), axes)
    multiply_linear = build_product(first, second, result, sizes)

    def multiply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        (low_a, high_a), (low_b, high_b) = _compute_finite_range(a), _compute_finite_range(b)
        if high_a - low_a + high_b - low_b < _MAX_LOG_RANGE:
            return np.log(multiply_linear(np.exp(a - high_a), np.exp(b - high_b))) + (high_a + high_b)
        a, b = broadcast_first(a), broadcast_second(b)
        total = np.array(-np.inf)
        for index in np.ndindex(a.shape[: len(summed)]):
            total = np.logaddexp(total, a[index] + b[index])
        return total

    return multiply


def _compute_finite_range(logs: np.ndarray) -> tuple[float, float]:
    high = logs.max()
    return (0.0, 0.0) if high == -np.inf else (logs.min(where=logs > -np.inf, initial=high), high)
