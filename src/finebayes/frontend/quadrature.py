"""Integrate a formula's mass between edges, over parents that are uniform in their intervals."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from finebayes.distributions.family import Values
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.ranges import compute_range
from finebayes.expressions.tree import Draw, Expr

type Rows = Mapping[str, np.ndarray]
"""For each parent, its state in each row of a table."""

_MAX_GAUSS_ORDER = 150
"""An integrand that needs a higher order has steps, for which the trapezoidal rule is better."""
_SKEW = 0.1
"""The substitution x + _SKEW x (1 - x) moves the middle point by 2.5 % of the interval, and barely lowers
the accuracy on smooth integrands."""


class Parent(NamedTuple):
    name: str
    size: int
    helper: str = ""
    """The name by which the formula reads a uniform draw from the parent's interval, if it does."""
    intervals: tuple[tuple[float, float], ...] = ()
    integer: bool = False


@lru_cache(maxsize=32)
def _build_lobatto_rule(order: int) -> tuple[np.ndarray, np.ndarray]:
    """Return points and weights on (0, 1). The outer points are next to the ends, to detect a step there."""
    inner = (
        special.roots_jacobi(order - 2, 1, 1)[0]
        if order <= _MAX_GAUSS_ORDER
        else np.linspace(-1, 1, order)[1:-1]
    )
    points = np.concatenate([[-1.0], inner, [1.0]])
    if order <= _MAX_GAUSS_ORDER:
        weights = 1 / special.eval_legendre(order - 1, points) ** 2
    else:
        weights = 1 - (np.abs(points) == 1) / 2
    return np.clip((points + 1) / 2, 1e-10, 1 - 1e-10), weights / weights.sum()


class Grid:
    """A Gauss-Lobatto product rule on the parents' intervals. A point's cell is as wide as its weight.

    Arrays broadcast to (row_count, order, ..., order), with one axis for each of `axes`.
    """

    def __init__(
        self, axes: list[Parent], rows: Rows, row_count: int, order: int, *, is_skewed: bool
    ) -> None:
        self.shape = (row_count, *[order] * len(axes))
        self.points = {name: index.reshape(-1, *[1] * len(axes)) * 1.0 for name, index in rows.items()}
        self.cells: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self.weights: Values = 1.0
        points, weights = _build_lobatto_rule(order)
        if is_skewed:
            weights = weights * (1 + _SKEW * (1 - 2 * points))
            points = points + _SKEW * points * (1 - points)
        ends, steps = np.append(0.0, np.cumsum(weights)), np.arange(order)
        for axis_index, axis in enumerate(axes):
            low, high = np.array(axis.intervals)[rows[axis.name]].T[..., np.newaxis]
            width = high - low + axis.integer
            is_enumerated = axis.integer & (width <= order)  # each integer gets its own point
            shape = (row_count, *(order if other == axis_index else 1 for other in range(len(axes))))
            self.points[axis.helper], start, end = (
                np.where(
                    is_enumerated, np.minimum(low + steps, high), low - axis.integer / 2 + width * x
                ).reshape(shape)
                for x in (points, ends[:-1], np.minimum(ends[1:], 1.0))
            )
            self.cells[axis.helper] = start, end
            self.weights = self.weights * np.where(is_enumerated, (steps < width) / width, weights).reshape(
                shape
            )


def integrate_draw(draw: Draw, grid: Grid, edges: np.ndarray, *, use_sf: bool = False) -> np.ndarray:
    """Return (row_count, edge_count + 1): the mass of `draw` between the edges, averaged over `grid`."""
    cuts = np.ceil(edges) - 1 if draw.family.integer else edges
    low, high, integer = compute_range(draw, {})
    first, last = np.searchsorted(cuts, low, "left" if integer else "right"), np.searchsorted(cuts, high)
    cuts = cuts[first:last]  # the other edges are outside the support
    parameters = [np.expand_dims(evaluate(arg, grid.points), -1) for arg in draw.args]
    tails = (draw.family.sf if use_sf else draw.family.cdf)(cuts, *parameters)
    weighted = np.broadcast_to(np.expand_dims(grid.weights, -1) * tails, (*grid.shape, len(cuts)))
    mean = weighted.sum(axis=tuple(range(1, len(grid.shape))))
    masses = -np.diff(mean, prepend=1.0, append=0.0) if use_sf else np.diff(mean, prepend=0.0, append=1.0)
    return np.pad(np.maximum(masses, 0.0), ((0, 0), (int(first), len(edges) - int(last))))


def integrate_deterministic(formula: Expr, grid: Grid, edges: np.ndarray) -> np.ndarray:
    """`integrate_draw` for a formula with no draw, linearised in each cell to a sum of uniform variables."""

    def flatten(x: Values) -> np.ndarray:
        return np.broadcast_to(x, grid.shape).ravel()

    midpoints = grid.points | {name: (start + end) / 2 for name, (start, end) in grid.cells.items()}
    middle = centre = evaluate(formula, midpoints)
    widths = [flatten(0.0), flatten(0.0)]
    for name, ends in grid.cells.items():
        start, end = (evaluate(formula, midpoints | {name: x}) for x in ends)
        centre = centre + (start + end - 2 * middle) / 6
        widths.append(flatten(np.abs(end - start)))
    # Keep the widest uniform, and replace the others by one of the same total variance.
    wide = np.maximum.reduce(widths)
    narrow = np.sqrt(np.maximum(sum(width * width for width in widths) - wide * wide, 0.0))
    centre, weights, piece_count = flatten(centre), flatten(grid.weights), len(edges) + 1
    if not np.isfinite(centre + wide).all():
        return np.full((grid.shape[0], piece_count), np.nan)
    half_width = (wide + narrow) * (0.5 - 1e-9)
    piece, last = (np.searchsorted(edges, centre + side * half_width, side="right") for side in (-1, 1))
    row_offsets = flatten(np.arange(grid.shape[0]).reshape(-1, *[1] * len(grid.cells))) * piece_count
    masses = np.bincount(row_offsets + piece, weights, grid.shape[0] * piece_count)
    cells = np.flatnonzero(piece < last)
    while cells.size:
        moved = weights[cells] * _compute_trapezoid_cdf(
            centre[cells] - edges[piece[cells]], wide[cells], narrow[cells]
        )
        masses -= np.bincount(row_offsets[cells] + piece[cells], moved, masses.size)
        piece[cells] += 1
        masses += np.bincount(row_offsets[cells] + piece[cells], moved, masses.size)
        cells = cells[piece[cells] < last[cells]]
    return np.maximum(masses, 0.0).reshape(-1, piece_count)


def _compute_trapezoid_cdf(x: np.ndarray, wide: np.ndarray, narrow: np.ndarray) -> np.ndarray:
    """The CDF of the sum of two centred uniforms of these widths."""
    distance = np.maximum((wide + narrow) / 2 - np.abs(x), 0.0)
    tail = np.where(distance < narrow, distance * distance / (2 * narrow), distance - narrow / 2) / wide
    return np.where(x < 0, tail, 1 - tail)
