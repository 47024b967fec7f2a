"""The bins of a target's histogram, fine enough that its CDF is nearly linear in each."""

import math

import numpy as np

from finebayes.engines.sampling.sample import MAX_VALUE, SortedDraws

_MAX_INTEGER_EDGES = 8192
"""An integer target with a smaller range gets an edge at each value."""
_EXTRAPOLATION_STEPS = (1.3 ** np.arange(1, 40) - 1) / 8
"""Edges beyond the pilot's extremes, in units of the distance from its outer decile."""


class Bins:
    """Bin 2i lies below edge i, and bin 2i + 1 is the edge itself, which may hold a point mass."""

    def __init__(self, edges: np.ndarray) -> None:
        self.edges, self.count = edges, 2 * len(edges) + 1
        self._padded = np.append(edges, np.inf)
        # A lookup table on a uniform grid over the bulk finds most bins without a binary search.
        trim = len(edges) // 8
        self._low, self._slots = edges[trim], 1 << min(16, max(6, math.ceil(math.log2(24 * len(edges)))))
        self._scale = min(self._slots / 2 / (edges[-1 - trim] - self._low or 1.0), MAX_VALUE)
        counts = np.bincount(self._find_slots(edges), minlength=self._slots)
        self._table = np.where(counts, -1, 2 * counts.cumsum()).astype(np.int32)

    def _find_slots(self, x: np.ndarray) -> np.ndarray:
        position = x - self._low
        position *= self._scale
        position += self._slots // 4
        return np.minimum(np.maximum(position, 0, out=position), self._slots - 1, out=position).astype(
            np.intp
        )

    def find_indices(self, x: np.ndarray) -> np.ndarray:
        indices = self._table.take(self._find_slots(x), mode="wrap").astype(np.intp)
        rows = np.flatnonzero(indices < 0)
        near = x.take(rows)
        index = self.edges.searchsorted(near)
        indices[rows] = 2 * index + (self._padded.take(index) == near)
        return indices


def choose_edges(draws: SortedDraws, tol: float, tail: float, integer: bool, max_edges: int) -> np.ndarray:
    """A pilot's quantiles, denser in the tails; each value that it repeats; and edges beyond its range."""
    x, weights = draws.values, draws.weights
    if integer and x[-1] - x[0] < min(max_edges, _MAX_INTEGER_EDGES):
        edges = [np.arange(x[0] - 16, x[-1] + 17)]
    elif len(distinct := np.unique(x)) < min(len(x) / 4, max_edges):
        edges = [distinct]
    else:
        levels = _choose_levels(tol, tail, max_edges)
        lower = np.interp(levels, weights.cumsum() - weights / 2, x)
        upper = np.interp(levels, weights[::-1].cumsum() - weights[::-1] / 2, x[::-1])
        edges = [lower, upper[:-1], x[1:][x[1:] == x[:-1]]]
    edges.append(x[0] - (draws.get_quantile(0.1) - x[0] or draws.robust_spread) * _EXTRAPOLATION_STEPS)
    edges.append(x[-1] + (x[-1] - draws.get_quantile(0.9) or draws.robust_spread) * _EXTRAPOLATION_STEPS)
    return normalize_edges(np.concatenate([*edges, x[[0, -1]]]), integer)


def normalize_edges(edges: np.ndarray, integer: bool) -> np.ndarray:
    return np.unique(np.nan_to_num(edges.round() if integer else edges).clip(-MAX_VALUE, MAX_VALUE))


def _choose_levels(tol: float, tail: float, max_edges: int) -> np.ndarray:
    """Increasing probabilities up to 0.5: geometric in the tail, and then evenly spaced."""
    step = max(min(tol, 1 / 256), 1 / max_edges)
    growth = min(max(1.5 * math.sqrt(tol), 20 / max_edges), 0.2)
    turn = min(step / growth, 0.25)
    start = min(tail / 3, turn / 2)
    return np.concatenate(
        [
            np.geomspace(start * 1e-12, start, 80, endpoint=False),
            np.geomspace(start, turn, math.ceil(math.log(turn / start) / growth), endpoint=False),
            np.linspace(turn, 0.5, math.ceil((0.5 - turn) / step)),
        ]
    )
