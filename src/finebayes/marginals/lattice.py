"""A discrete distribution on equally spaced values that are too many to list."""

import numpy as np

from finebayes.errors import QueryError
from finebayes.expressions.decimals import remove_rounding
from finebayes.marginals.distribution import Distribution

MAX_LISTED_VALUES = 20_000_000
"""Keeps each array of `atoms` within 160 MB."""


class LatticeDistribution(Distribution):
    """Each value `offset + k * step` has the mass that `smooth` has within half a step of it."""

    def __init__(
        self, smooth: Distribution, mean: float, variance: float, step: float = 1.0, offset: float = 0.0
    ) -> None:
        self._smooth, self._mean, self._variance = smooth, mean, variance
        self._step, self._offset = step, offset

    def mean(self) -> float:
        return self._mean

    def var(self) -> float:
        return self._variance

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self._smooth.cdf(self._find_boundary(x))

    def sf(self, x: np.ndarray) -> np.ndarray:
        return self._smooth.sf(self._find_boundary(x))

    def pdf(self, x: np.ndarray) -> np.ndarray:
        return np.zeros(len(x))

    def ppf(self, q: np.ndarray) -> np.ndarray:
        index = (self._smooth.ppf(q) - self._offset) / self._step
        index = remove_rounding(index, np.abs(index) + 1)
        return self._get_value(np.where(q > 0, np.ceil(index - 0.5), np.floor(index + 0.5)))

    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        first, last = np.rint((self.ppf(np.array([0.0, 1.0])) - self._offset) / self._step)
        if last - first > MAX_LISTED_VALUES:
            raise QueryError(
                "The node has too many values to list. Ask for its cdf or its quantiles instead."
            )
        values = self._get_value(np.arange(first, last + 1))
        masses = np.diff(self.cdf(values), prepend=0.0)
        return values[masses > 0], masses[masses > 0]

    def partial_moments(self, x: np.ndarray, *, above: bool) -> np.ndarray:
        mass, first, second = self._smooth.partial_moments(self._find_boundary(x), above=above)
        return np.array([mass, first, second - mass * self._step**2 / 12])  # Sheppard's correction

    def _get_value(self, index: np.ndarray) -> np.ndarray:
        return remove_rounding(
            self._offset + index * self._step, abs(self._offset) + np.abs(index * self._step)
        )

    @np.errstate(invalid="ignore")
    def _find_boundary(self, x: np.ndarray) -> np.ndarray:
        """The point halfway from the greatest value that is at most x to the next one."""
        index = remove_rounding((x - self._offset) / self._step, (np.abs(x) + abs(self._offset)) / self._step)
        return self._offset + (np.floor(index) + 0.5) * self._step
