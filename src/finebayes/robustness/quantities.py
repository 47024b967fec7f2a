"""What the bounds of a mean need to know about a function Y of one node."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from finebayes.analysis.value_set import ValueSet
from finebayes.marginals.distribution import Distribution

_BISECTION_STEPS = 44
"""Narrows a bracket to 6e-14 of its width."""


class Quantity(Protocol):
    """A batch of functions Y of one node X. Every array has one entry for each function."""

    def mean(self) -> np.ndarray: ...

    def compute_excess(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """P(Y > y) and E[max(Y - y, 0)]. A point mass at y may count in the first."""

    def find_threshold(self, fraction: np.ndarray) -> np.ndarray:
        """Return a y with this `fraction` of the mass above it."""

    def compute_maximum(self, feasible: ValueSet) -> np.ndarray:
        """Return the maximum of Y over the node's `feasible` values."""


@dataclass(frozen=True)
class Deviation:
    """Y = sign * (X - its mean)."""

    distribution: Distribution
    sign: int

    def mean(self) -> np.ndarray:
        return np.zeros(1)

    def compute_excess(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mass, first, _ = self.distribution.partial_moments(
            self.distribution.mean() + self.sign * y, above=self.sign > 0
        )
        return mass, self.sign * first - y * mass

    def find_threshold(self, fraction: np.ndarray) -> np.ndarray:
        return self.sign * (
            self.distribution.ppf(1 - fraction if self.sign > 0 else fraction) - self.distribution.mean()
        )

    def compute_maximum(self, feasible: ValueSet) -> np.ndarray:
        return np.array(
            [self.sign * ((feasible.high if self.sign > 0 else feasible.low) - self.distribution.mean())]
        )


@dataclass(frozen=True)
class Square:
    """Y = sign * (X - centre)^2, for each of some centres."""

    distribution: Distribution
    centres: np.ndarray
    sign: int

    def mean(self) -> np.ndarray:
        return self.sign * (self.distribution.var() + (self.distribution.mean() - self.centres) ** 2)

    def compute_excess(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        radius = np.sqrt(np.maximum(self.sign * y, 0))
        left, right = self.centres - radius, self.centres + radius
        if self.sign > 0:
            moments = self.distribution.partial_moments(
                left, above=False
            ) + self.distribution.partial_moments(right, above=True)
        else:
            ends = self.distribution.partial_moments(np.concatenate([left, right]), above=False)
            moments = ends[:, len(y) :] - ends[:, : len(y)]
        mass, first, second = moments
        offset = self.distribution.mean() - self.centres
        return mass, self.sign * (second + offset * (2 * first + offset * mass)) - y * mass

    def find_threshold(self, fraction: np.ndarray) -> np.ndarray:
        outside = fraction if self.sign > 0 else 1 - fraction
        near, far = np.zeros(len(self.centres)), np.sqrt(abs(self.mean()) / np.maximum(outside, 1e-12))
        for _ in range(_BISECTION_STEPS):  # Chebyshev's inequality gave the far end
            radius = (near + far) / 2
            wider = (
                self.distribution.cdf(self.centres - radius) + self.distribution.sf(self.centres + radius)
                > outside
            )
            near, far = np.where(wider, radius, near), np.where(wider, far, radius)
        return self.sign * far**2

    def compute_maximum(self, feasible: ValueSet) -> np.ndarray:
        if self.sign > 0:
            return np.maximum(self.centres - feasible.low, feasible.high - self.centres) ** 2
        return -(feasible.compute_distance(self.centres) ** 2)


def compute_tail_expectation(quantity: Quantity, fraction: np.ndarray) -> np.ndarray:
    """Return E[Y; Y in its top `fraction`], splitting a point mass at the threshold if necessary."""
    is_interior = (fraction > 0) & (fraction < 1)
    if not is_interior.any():
        return fraction * quantity.mean()
    y = quantity.find_threshold(np.where(is_interior, fraction, 0.5))
    return np.where(is_interior, fraction * y + quantity.compute_excess(y)[1], fraction * quantity.mean())
