"""Split many intervals at once, each where a formula crosses given levels."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from finebayes.engines.mesh.grid.coordinates import Coordinate, step_inside
from finebayes.expressions.calculus import invert
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.tree import Expr, Name

_LEVEL = "#level"
_SCAN_STEPS = 12
"""The steps in which a piece is searched for the roots of a formula that may not be monotonic."""
_MAX_PERIODS = 24
"""A piece with more periods is left whole, until refinement has narrowed it."""


@dataclass(frozen=True, eq=False)
class Cut:
    """The level sets of a formula, which is monotonic once the preceding cuts are made."""

    expr: Expr
    levels: np.ndarray
    """Increasing."""
    period: float = 0.0
    """If not 0, the single level repeats with this period."""
    scan: bool = False
    """Whether the formula may not be monotonic, so that it has to be searched in short steps."""
    is_smooth: bool = False
    """Whether it marks only a turning point, and no jump or kink."""


class Pieces(NamedTuple):
    """Intervals of one variable. Each column has shape (piece,), and holds another variable or a label."""

    low: np.ndarray
    high: np.ndarray
    columns: dict[str, np.ndarray]

    def take(self, which: np.ndarray | slice) -> Pieces:
        return Pieces(self.low[which], self.high[which], take_rows(self.columns, which))


class Axis(NamedTuple):
    """The variable along which pieces are split."""

    name: str
    coordinate: Coordinate
    integer: bool


def take_rows(columns: dict[str, np.ndarray], which: np.ndarray | slice) -> dict[str, np.ndarray]:
    return {name: column[which] for name, column in columns.items()}


def index_groups(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For consecutive groups of these sizes, return each member's group and its rank in the group."""
    group = np.arange(len(counts)).repeat(counts)
    return group, np.arange(len(group)) - (counts.cumsum() - counts)[group]


def apply_cuts(pieces: Pieces, axis: Axis, cuts: Iterable[Cut]) -> Pieces:
    for cut in cuts:
        if axis.name in cut.expr.names:
            owner, roots, _ = find_crossings(pieces, axis, cut)
            pieces = split_pieces(pieces, owner, roots, integer=axis.integer)
    return pieces


def split_pieces(pieces: Pieces, owner: np.ndarray, at: np.ndarray, *, integer: bool = False) -> Pieces:
    """Split pieces at points sorted by piece and then by value. An integer point becomes a piece of its
    own.
    """
    if not len(at):
        return pieces
    if integer:
        owner, at = owner.repeat(2), np.floor(at[:, None] + (-1e-7, 1e-7)).ravel() + 0.5
        at = np.clip(at, pieces.low[owner], pieces.high[owner])
        at = at[np.lexsort((at, owner))]
    parent = np.arange(len(pieces.low)).repeat(np.bincount(owner, minlength=len(pieces.low)) + 1)
    low, high = pieces.low[parent], pieces.high[parent]
    ending = owner + np.arange(len(owner))
    high[ending] = low[ending + 1] = at
    kept = high > low
    if not kept.all():
        low, high, parent = low[kept], high[kept], parent[kept]
    return Pieces(low, high, take_rows(pieces.columns, parent))


def find_crossings(pieces: Pieces, axis: Axis, cut: Cut) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each crossing's piece index, position and level index, sorted by piece and then by position."""
    expr, name = cut.expr, axis.name
    columns = {key: pieces.columns[key] for key in expr.names if key != name}
    low, high = step_inside(pieces.low, 1), step_inside(pieces.high, -1)
    if cut.scan:
        start, end = axis.coordinate.to_u(low)[:, None], axis.coordinate.to_u(high)[:, None]
        steps = axis.coordinate.to_x(start + (end - start) * np.linspace(0, 1, _SCAN_STEPS + 1))
        low, high = steps[:, :-1].ravel(), steps[:, 1:].ravel()
        columns = {key: column.repeat(_SCAN_STEPS) for key, column in columns.items()}
    first, last = evaluate(expr, {**columns, name: low}), evaluate(expr, {**columns, name: high})
    minimum, maximum = np.minimum(first, last), np.maximum(first, last)
    if cut.period:
        begin = np.floor((minimum - cut.levels[0]) / cut.period) + 1
        counts = np.ceil((maximum - cut.levels[0]) / cut.period) - begin
        counts = np.where(counts <= _MAX_PERIODS, counts, 0)  # see `_MAX_PERIODS`
    else:
        begin = cut.levels.searchsorted(minimum, side="right")
        counts = cut.levels.searchsorted(maximum, side="right" if cut.scan else "left") - begin
    counts = np.maximum(counts, 0).astype(np.intp, copy=False)
    owner, rank = index_groups(counts)
    if not len(owner):
        return owner, np.empty(0), owner
    number = begin[owner] + np.where((last > first)[owner], rank, counts[owner] - 1 - rank)
    levels = cut.levels[0] + cut.period * number if cut.period else cut.levels[number]
    low, high, columns = low[owner], high[owner], take_rows(columns, owner)
    if (inverse := _invert_cached(expr, name)) is not None:
        roots = evaluate(inverse, {**columns, name: low / 2 + high / 2, _LEVEL: levels})
    else:
        to_u, to_x = axis.coordinate.to_u, axis.coordinate.to_x
        roots = to_x(
            find_roots(
                lambda u: evaluate(expr, {**columns, name: to_x(u)}) - levels,
                (to_u(low), first[owner] - levels),
                (to_u(high), last[owner] - levels),
            )
        )
    return owner // _SCAN_STEPS if cut.scan else owner, np.fmin(np.fmax(roots, low), high), number


def find_roots(
    function: Callable[[np.ndarray], np.ndarray],
    one_end: tuple[np.ndarray, np.ndarray],
    other_end: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    """Chandrupatla's method (1997). Each end is a pair (x, function(x)), and the two values differ in
    sign.
    """
    (a, at_a), (b, at_b) = one_end, other_end
    span, small = np.abs(b - a), 1e-13 * np.minimum(np.abs(at_a), np.abs(at_b))
    step = np.clip(np.nan_to_num(at_a / (at_a - at_b), nan=0.5), 0.01, 0.99)
    for _ in range(120):
        x = a + step * (b - a)
        at_x = function(x)
        same = (at_x > 0) == (at_a > 0)
        c, at_c = np.where(same, a, b), np.where(same, at_a, at_b)
        a, at_a, b, at_b = x, at_x, np.where(same, b, a), np.where(same, at_b, at_a)
        margin = (4e-16 * np.abs(a) + 1e-22 * span) / np.abs(b - a)
        done = ~(margin < 0.5) | ~(np.minimum(np.abs(at_a), np.abs(at_b)) > small)
        if done.all():
            break
        position, rise = (a - b) / (c - b), (at_a - at_b) / (at_c - at_b)
        fitted = at_a / (at_b - at_a) * at_c / (at_b - at_c)
        fitted += (c - a) / (b - a) * at_a / (at_c - at_a) * at_b / (at_c - at_b)
        step = np.where((rise * rise < position) & ((1 - rise) ** 2 < 1 - position), fitted, 0.5)
        step = np.where(done, 0.0, np.minimum(np.maximum(step, margin), 1 - margin))
    return np.where(np.abs(at_b) < np.abs(at_a), b, a)


@lru_cache(maxsize=4096)
def _invert_cached(expr: Expr, name: str) -> Expr | None:
    return invert(expr, name, Name(_LEVEL), near=True)
