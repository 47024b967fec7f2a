"""The interface of a posterior on the real line."""

from abc import ABC, abstractmethod

import numpy as np


class Distribution(ABC):
    """Point masses, a density, or both. Methods map a 1-D array to one of the same length."""

    @abstractmethod
    def mean(self) -> float:
        """NaN or infinite if it does not exist."""

    @abstractmethod
    def var(self) -> float:
        """NaN or infinite if it does not exist."""

    @abstractmethod
    def cdf(self, x: np.ndarray) -> np.ndarray:
        """P(X <= x)."""

    @abstractmethod
    def sf(self, x: np.ndarray) -> np.ndarray:
        """P(X > x), accurate in the upper tail."""

    @abstractmethod
    def pdf(self, x: np.ndarray) -> np.ndarray:
        """The density, point masses left out."""

    @abstractmethod
    def ppf(self, q: np.ndarray) -> np.ndarray:
        """The smallest x with P(X <= x) >= q."""

    @abstractmethod
    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        """The point masses: their values in increasing order, and their probabilities."""

    @abstractmethod
    def partial_moments(self, x: np.ndarray, *, above: bool) -> np.ndarray:
        """(3, n): E[(X - mean)^k; X <= x] for k = 0, 1, 2; or over X > x, accurate in the upper tail."""

    def edges(self) -> np.ndarray:
        """The edges of the mesh that it was computed on; empty if there was none."""
        return np.empty(0)


class DelegatingDistribution(Distribution):
    """Forwards every method to `base`, so that a subclass overrides only what it changes."""

    def __init__(self, base: Distribution) -> None:
        self.base = base

    def mean(self) -> float:
        return self.base.mean()

    def var(self) -> float:
        return self.base.var()

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self.base.cdf(x)

    def sf(self, x: np.ndarray) -> np.ndarray:
        return self.base.sf(x)

    def pdf(self, x: np.ndarray) -> np.ndarray:
        return self.base.pdf(x)

    def ppf(self, q: np.ndarray) -> np.ndarray:
        return self.base.ppf(q)

    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        return self.base.atoms()

    def partial_moments(self, x: np.ndarray, *, above: bool) -> np.ndarray:
        return self.base.partial_moments(x, above=above)

    def edges(self) -> np.ndarray:
        return self.base.edges()
