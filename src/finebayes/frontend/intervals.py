"""Nodes whose states are intervals: which state a number falls in."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from finebayes.errors import ModelError
from finebayes.expressions.fold import fold_call, fold_constants
from finebayes.expressions.signatures import truncate
from finebayes.expressions.tree import Expr, Number, call
from finebayes.frontend.lowering import build_choice

OUTSIDE = -1
TRUNCATION_ASSUMPTION = (
    "An expression can fall outside the range of its node's states. Its distribution is truncated to that "
    "range and renormalised, and a value with no mass in the range counts in the nearest end state."
)


class Partition(NamedTuple):
    """The real line, cut at increasing edges. An edge belongs to the piece above it."""

    edges: tuple[float, ...]
    states: tuple[int, ...]
    """For each piece, the two unbounded ones included: its state, or OUTSIDE."""
    low: float
    high: float
    """The ends of all the intervals together."""


def build_partition(intervals: Sequence[tuple[float, float]], integer: bool) -> Partition:
    """A whole number k stands for [k - 0.5, k + 0.5)."""
    edges: list[float] = []
    states, last = [OUTSIDE], -math.inf
    spans = sorted((low - integer / 2, high + integer / 2, i) for i, (low, high) in enumerate(intervals))
    for index, (low, high, state) in enumerate(spans):
        has_valid_ends = not integer or all(math.isinf(end) or end % 1 == 0 for end in intervals[state])
        if not (intervals[state][0] <= intervals[state][1] and has_valid_ends) or math.isnan(high - low):
            raise ModelError(
                f"{list(intervals[state])} is no interval{' of whole numbers' * integer}. Give [low, high]."
            )
        if low < last or (index and spans[index - 1][:2] == (low, high)):
            raise ModelError(f"The interval {list(intervals[state])} overlaps another. Make them disjoint.")
        if not edges or low > edges[-1]:
            edges.append(low)
            states.append(OUTSIDE)
        touches_next = index + 1 < len(spans) and spans[index + 1][0] == high
        edges.append(high if integer or (touches_next and low < high) else math.nextafter(high, math.inf))
        states[-1:], last = [state, OUTSIDE], high
    return Partition(tuple(edges), tuple(states), spans[0][0], last)


def build_interval_index(value: Expr, partition: Partition, count: int) -> Expr:
    """Build the index of the interval that contains `value`.

    A draw is truncated to the intervals' total range. Any other value outside them is undefined.
    """
    edges, states = partition.edges, partition.states
    if value.is_random:
        try:
            truncated = fold_constants(truncate(value, Number(partition.low), Number(partition.high)))
        except ModelError:
            pass
        else:
            is_unbounded = math.isinf(partition.low) and math.isinf(partition.high)
            value = value if is_unbounded else truncated
            edges, states = edges[1:-1], states[1:-1]
    if edges and edges[0] == -math.inf:
        edges, states = edges[1:], states[1:]
    if edges and edges[-1] == math.inf:
        edges, states = edges[:-1], states[:-1]
    piece = fold_call("bin", call("bin", value, *edges).args)
    if states == tuple(range(count)):
        return piece
    return (
        build_choice(build_choice(piece, states), range(count))
        if OUTSIDE in states
        else build_choice(piece, states)
    )


def build_outside_event(value: Expr, partition: Partition) -> Expr:
    """The condition that a fresh draw of the value lies beyond the first or the last interval."""
    return fold_constants(call("ne", call("bin", value, partition.edges[0], partition.edges[-1]), 1))
