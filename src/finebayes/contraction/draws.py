"""Exact joint draws from a contraction of non-negative tables."""

import math
from collections.abc import Sequence

import numpy as np

from finebayes.contraction.plan import Plan
from finebayes.contraction.probabilities import compute_values
from finebayes.contraction.product import build_broadcast

_MAX_BLOCK_ENTRIES = 1 << 21
"""Limits the weights that are held at once to 16 MB."""


@np.errstate(divide="ignore", invalid="ignore", under="ignore")
def draw_states(
    plan: Plan, tables: Sequence[np.ndarray], count: int, rng: np.random.Generator, *, logs: bool = False
) -> tuple[float, dict[int, np.ndarray]]:
    """Return the log total, and `count` draws of each variable in a scope (none if the total is 0).

    With `logs`, the tables hold logarithms. States have the smallest unsigned type that holds them.
    """
    tree, sizes = plan.schedule.tree, plan.sizes
    values = compute_values(plan, tables if logs else [np.log(table) for table in tables], logs=True)
    states: dict[int, np.ndarray] = {}
    if not values[-1] > -np.inf:
        return -math.inf, states
    for result, pair in reversed(list(enumerate(tree.steps, tree.leaf_count))):
        given = tree.scopes[result]
        summed = tuple(variable for variable in tree.scopes[pair[0]] if variable not in given)
        if summed:
            shape = [sizes[variable] for variable in given + summed]
            operands = [
                np.broadcast_to(build_broadcast(tree.scopes[t], given + summed)(values[t]), shape)
                for t in pair
            ]
            choices = _draw_step(operands, [states[variable] for variable in given], count, rng)
            for variable, drawn in zip(summed, np.unravel_index(choices, shape[len(given) :]), strict=True):
                states[variable] = drawn.astype(np.min_scalar_type(sizes[variable]))
    return float(values[-1]), states


def _draw_step(
    operands: list[np.ndarray], given: list[np.ndarray], count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw the trailing axes of the sum of two log tables, as flat indices, given the leading ones."""
    first, second = (operand[np.newaxis] for operand in operands)
    shape = first.shape[: len(given) + 1]
    choice_count = first.size // math.prod(shape)
    row = np.ravel_multi_index([np.zeros(count, int), *given], shape)
    if first.size <= 4 * count:
        rows = np.arange(math.prod(shape))
    else:
        rows, row = np.unique(row, return_inverse=True)
    choices = np.empty(count, np.intp)
    block_length = max(1, _MAX_BLOCK_ENTRIES // choice_count)
    for start in range(0, len(rows), block_length):
        index = np.unravel_index(rows[start : start + block_length], shape)
        logs = (first[index] + second[index]).reshape(-1, choice_count)
        in_block = (row >= start) & (row < start + block_length) if len(rows) > block_length else slice(None)
        choices[in_block] = draw_categorical(
            np.exp(logs - logs.max(axis=1, keepdims=True)), row[in_block] - start, rng
        )
    return choices


def draw_categorical(weights: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each of `rows`, draw a column in proportion to that row of `weights` (row_count, choice_count)."""
    choice_count = weights.shape[1]
    cumulative = np.cumsum(weights, axis=1).ravel()
    low = rows * choice_count
    high = low + choice_count - 1
    threshold = (1 - rng.random(len(rows))) * cumulative[high]
    for _ in range((choice_count - 1).bit_length()):  # bisect every row at once
        middle = (low + high) >> 1
        is_above = cumulative[middle] < threshold
        low, high = np.where(is_above, middle + 1, low), np.where(is_above, high, middle)
    return low - rows * choice_count
