"""A distribution that consists of point masses."""

from functools import cached_property

import numpy as np

from finebayes.marginals.distribution import Distribution

_LEVEL_TOLERANCE = 1e-13
"""A level this close to a step of the CDF counts as on it: 0.7 + 0.2 must reach 0.9."""


class DiscreteDistribution(Distribution):
    """Values may come in any order and repeat. Probabilities are rescaled to sum to 1."""

    def __init__(self, values: np.ndarray, probabilities: np.ndarray) -> None:
        values, probabilities = np.asarray(values, float), np.asarray(probabilities, float)
        is_positive = probabilities > 0
        if not is_positive.all():
            values, probabilities = values[is_positive], probabilities[is_positive]
        if not (values[1:] > values[:-1]).all():
            values, indices = np.unique(values, return_inverse=True)
            probabilities = np.bincount(indices, probabilities)
        self.values, self.probabilities = values, probabilities / probabilities.sum()

    def mean(self) -> float:
        return self._mean

    def var(self) -> float:
        return float(self._terms[2].sum())

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self._lower_sums[0, self._count_at_most(x)]

    def sf(self, x: np.ndarray) -> np.ndarray:
        return self._upper_sums[0, self._count_at_most(x)]

    def pdf(self, x: np.ndarray) -> np.ndarray:
        return np.zeros(len(x))

    def ppf(self, q: np.ndarray) -> np.ndarray:
        low = np.searchsorted(self._lower_sums[0, 1:], q * (1 - _LEVEL_TOLERANCE))
        upper_tail = 1 - q + np.minimum(1e-3 * (1 - q), _LEVEL_TOLERANCE)
        high = len(self.values) - np.searchsorted(self._upper_sums[0, :0:-1], upper_tail, side="right")
        return self.values[np.minimum(np.where(q <= 0.5, low, high), len(self.values) - 1)]

    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        return self.values, self.probabilities

    def partial_moments(self, x: np.ndarray, *, above: bool) -> np.ndarray:
        return (self._upper_sums if above else self._lower_sums)[:, self._count_at_most(x)]

    def _count_at_most(self, x: np.ndarray) -> np.ndarray:
        return self.values.searchsorted(x, side="right")

    @cached_property
    def _mean(self) -> float:
        with np.errstate(invalid="ignore"):  # values may be infinite
            return float(self.values @ self.probabilities if len(self.values) > 1 else self.values[0])

    @cached_property
    def _terms(self) -> np.ndarray:
        """Shape (3, value_count): each value's term of the central moments of order 0, 1 and 2."""
        with np.errstate(invalid="ignore", over="ignore"):
            offsets = self.values - self._mean
            first = self.probabilities * offsets
            return np.array([self.probabilities, first, first * offsets])

    @cached_property
    def _lower_sums(self) -> np.ndarray:
        """Shape (3, value_count + 1): column j sums the terms of the j smallest values."""
        return _accumulate_terms(self._terms)

    @cached_property
    def _upper_sums(self) -> np.ndarray:
        """Shape (3, value_count + 1): column j sums the terms of all but the j smallest values."""
        return _accumulate_terms(self._terms[:, ::-1])[:, ::-1]


def _accumulate_terms(terms: np.ndarray) -> np.ndarray:
    sums = np.zeros((3, terms.shape[1] + 1))
    with np.errstate(invalid="ignore"):
        terms.cumsum(axis=1, out=sums[:, 1:])
    sums[0] /= sums[0, -1]
    return sums
