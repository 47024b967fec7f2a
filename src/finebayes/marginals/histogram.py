"""A distribution of point masses and uniform cells, such as a histogram of weighted draws."""

from functools import cached_property

import numpy as np

from finebayes.marginals.distribution import Distribution

_STEP_ROUNDING = 1e-15
"""A level this close to the start of a gap in the support does not cross it."""
_WINDOW_COUNT = 64
"""Single cells are noisy, so the density is averaged over 1 / `_WINDOW_COUNT` of them."""


class HistogramDistribution(Distribution):
    """Masses `points` (n,) at the finite, increasing `edges` (n,), and `between` (n - 1,) between them.

    `mean` and `var` are those of the draws, and are not finite if they do not exist.
    """

    def __init__(
        self,
        edges: np.ndarray,
        points: np.ndarray,
        between: np.ndarray,
        mean: float,
        var: float,
        *,
        is_noisy: bool = True,
    ) -> None:
        # Cell 2i is edge i, and cell 2i + 1 lies between it and the next.
        self._ends = np.repeat(edges, 2)
        self._masses = np.empty(2 * len(edges) - 1)
        self._masses[::2], self._masses[1::2] = points, between
        self._masses /= self._masses.sum()
        self._mean, self._var = float(mean), float(var)
        self._half_window = len(between) // (2 * _WINDOW_COUNT) if is_noisy else 0

    def mean(self) -> float:
        return self._mean

    def var(self) -> float:
        return self._var

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return np.minimum(self.partial_moments(x, above=False)[0], 1.0)

    def sf(self, x: np.ndarray) -> np.ndarray:
        return np.minimum(self.partial_moments(x, above=True)[0], 1.0)

    @np.errstate(over="ignore")
    def pdf(self, x: np.ndarray) -> np.ndarray:
        edges, between = self._ends[::2], self._masses[1::2]
        if not len(between):
            return np.zeros(len(x))
        cell = edges.searchsorted(x, side="right") - 1
        inside = (cell >= 0) & (cell < len(between))
        cell = cell.clip(0, len(between) - 1)
        half_window = np.minimum(self._half_window, np.minimum(cell, len(between) - 1 - cell))
        first, last = cell - half_window, cell + half_window + 1
        below, above = np.append(0, between.cumsum()), np.append(between[::-1].cumsum()[::-1], 0)
        mass = np.where(below[last] < above[first], below[last] - below[first], above[first] - above[last])
        return np.where(inside & (between[cell] > 0), mass / (edges[last] - edges[first]), 0.0)

    def ppf(self, q: np.ndarray) -> np.ndarray:
        nonempty = np.flatnonzero(self._masses)
        below = self._cumulative_moments[0][0]
        cell = nonempty[
            np.minimum(below[nonempty + 1].searchsorted(q * (1 - _STEP_ROUNDING)), len(nonempty) - 1)
        ]
        fraction = np.where(q < 1, (q - below[cell]) / self._masses[cell], 1.0).clip(0, 1)
        return self._ends[cell] + fraction * (self._ends[cell + 1] - self._ends[cell])

    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        nonempty = self._masses[::2] > 0
        return self._ends[::2][nonempty], self._masses[::2][nonempty]

    def partial_moments(self, x: np.ndarray, *, above: bool) -> np.ndarray:
        ends = self._ends
        cell = (ends.searchsorted(x, side="right") - 1).clip(0, len(ends) - 2)
        low, high = ends[cell], ends[cell + 1]
        cut = np.clip(x, low, high)
        with np.errstate(invalid="ignore", divide="ignore"):
            fraction = np.where(
                high > low, (high - cut if above else cut - low) / (high - low), (x < low) == above
            )
        part = self._compute_moments(self._masses[cell] * fraction, *((cut, high) if above else (low, cut)))
        return part + self._cumulative_moments[above][:, cell + above]

    def _compute_moments(self, mass: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore", over="ignore"):
            offset = (low + high) / 2 - self._mean
            return np.array([mass, mass * offset, mass * (offset**2 + (high - low) ** 2 / 12)])

    @cached_property
    def _cumulative_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Two arrays (3, cell_count + 1): the moments of the cells before each index, and from it onwards."""
        terms = self._compute_moments(self._masses, self._ends[:-1], self._ends[1:])
        with np.errstate(invalid="ignore"):
            below, above = terms.cumsum(axis=1), terms[:, ::-1].cumsum(axis=1)[:, ::-1]
        return np.pad(below, ((0, 0), (1, 0))), np.pad(above, ((0, 0), (0, 1)))
