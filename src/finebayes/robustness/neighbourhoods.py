"""Neighbourhoods of the network's joint distribution, and the upper bounds over each.

They follow Cozman (1997), "Robustness analysis of Bayesian networks with global neighborhoods". A
neighbourhood is defined before the evidence. A lower bound is an upper bound of the complement or the
negative.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from finebayes.analysis.value_set import ValueSet
from finebayes.distributions.family import Values
from finebayes.robustness.quantities import Quantity, compute_tail_expectation

_MAX_NEWTON_STEPS = 200
_NEWTON_TOLERANCE = 1e-10
"""Relative. Newton's method converges monotonically here, so the step limit is only a safeguard."""


class Neighbourhood(ABC):
    preserves_support: bool
    """Whether an event of probability 0 has probability 0 in every member."""
    error_amplification: float = 10.0
    """The approximate factor on the posterior's error, per unit of distance from the point estimate."""
    min_tail: float = 1.0
    """The smallest tail probability that the bounds are sensitive to."""

    @abstractmethod
    def compute_upper(self, p: Values, complement: Values) -> Values:
        """Return an event's upper probability. `complement` is 1 - p, computed without cancellation."""

    @abstractmethod
    def compute_lower(self, p: Values, complement: Values) -> Values:
        """The lower probability of an event."""

    @abstractmethod
    def invert_upper(self, q: np.ndarray) -> np.ndarray:
        """Return the p whose upper probability is `q`. It is negative if that of p = 0 exceeds `q`."""

    @abstractmethod
    def compute_upper_mean(self, quantity: Quantity, get_feasible: Callable[[], ValueSet]) -> np.ndarray:
        """Return the upper expectation. `get_feasible` is costly, and called only if it is needed."""


@dataclass(frozen=True)
class Ratio(Neighbourhood):
    """Densities within a factor k of the network's, up to scale, so `odds_factor` is k^2."""

    odds_factor: float
    preserves_support = True

    @property
    def error_amplification(self) -> float:  # type: ignore[override]
        return min(self.odds_factor - 1, 10.0)

    @property
    def min_tail(self) -> float:  # type: ignore[override]
        return 0.1 / self.odds_factor

    def compute_upper(self, p: Values, complement: Values) -> Values:
        return p / (p + complement / self.odds_factor)

    def compute_lower(self, p: Values, complement: Values) -> Values:
        return p / (p + complement * self.odds_factor)

    def invert_upper(self, q: np.ndarray) -> np.ndarray:
        return q / (q + (1 - q) * self.odds_factor)

    def compute_upper_mean(self, quantity: Quantity, get_feasible: Callable[[], ValueSet]) -> np.ndarray:
        """Find the expectile by Newton's method. Each step reweights the mass above the last iterate."""
        mean = expectile = quantity.mean()
        for _ in range(_MAX_NEWTON_STEPS):
            mass, excess = quantity.compute_excess(expectile)
            step = (mean - expectile + (self.odds_factor - 1) * excess) / (1 + (self.odds_factor - 1) * mass)
            expectile = expectile + np.maximum(step, 0)
            if not (step > _NEWTON_TOLERANCE * abs(expectile)).any():
                break
        return expectile


@dataclass(frozen=True)
class Bounded(Ratio):
    """Each density within a factor k of the network's, with no freedom of scale."""

    evidence_probability: float
    """Above 1 / (k + 1). Below that, the posterior class equals `Ratio`."""

    def compute_upper(self, p: Values, complement: Values) -> Values:
        max_mass = self._compute_max_mass(self.evidence_probability * p)
        return max_mass / (max_mass + self._compute_min_mass(self.evidence_probability * complement))

    def compute_lower(self, p: Values, complement: Values) -> Values:
        min_mass = self._compute_min_mass(self.evidence_probability * p)
        return min_mass / (min_mass + self._compute_max_mass(self.evidence_probability * complement))

    def invert_upper(self, q: np.ndarray) -> np.ndarray:
        # `compute_upper` is the minimum of four linear fractions, one for each pair of linear pieces.
        k, evidence_probability = self.odds_factor**0.5, self.evidence_probability
        solutions = [
            (q * (l0 + l1) - (1 - q) * u0) / ((1 - q) * u1 + q * l1)
            for u0, u1 in ((0, k * evidence_probability), (1 - 1 / k, evidence_probability / k))
            for l0, l1 in ((0, evidence_probability / k), (1 - k, k * evidence_probability))
        ]
        return np.max(solutions, axis=0)

    def compute_upper_mean(self, quantity: Quantity, get_feasible: Callable[[], ValueSet]) -> np.ndarray:
        k = self.odds_factor**0.5
        unconstrained_fraction, _ = quantity.compute_excess(
            super().compute_upper_mean(quantity, get_feasible)
        )
        fraction = np.clip(
            unconstrained_fraction,
            1 - k / ((k + 1) * self.evidence_probability),
            1 / ((k + 1) * self.evidence_probability),
        )
        return (quantity.mean() + (self.odds_factor - 1) * compute_tail_expectation(quantity, fraction)) / (
            1 + (self.odds_factor - 1) * fraction
        )

    def _compute_max_mass(self, mass: Values) -> Values:
        k = self.odds_factor**0.5
        return np.minimum(k * mass, 1 - (1 - mass) / k)

    def _compute_min_mass(self, mass: Values) -> Values:
        k = self.odds_factor**0.5
        return np.maximum(mass / k, 1 - k * (1 - mass))


@dataclass(frozen=True)
class Contamination(Neighbourhood):
    """The epsilon-contamination class: mixtures of the network with an arbitrary distribution."""

    fraction: float
    """The largest fraction of the posterior that the contamination can supply; positive."""
    preserves_support = False

    def compute_upper(self, p: Values, complement: Values) -> Values:
        return (1 - self.fraction) * p + self.fraction

    def compute_lower(self, p: Values, complement: Values) -> Values:
        return (1 - self.fraction) * p

    def invert_upper(self, q: np.ndarray) -> np.ndarray:
        return (q - self.fraction) / (1 - self.fraction) if self.fraction < 1 else np.full(len(q), -1.0)

    def compute_upper_mean(self, quantity: Quantity, get_feasible: Callable[[], ValueSet]) -> np.ndarray:
        return (1 - self.fraction) * quantity.mean() + self.fraction * quantity.compute_maximum(
            get_feasible()
        )


@dataclass(frozen=True)
class Variation(Neighbourhood):
    """The total variation class: a fraction of the network's mass may move anywhere."""

    fraction: float
    """The largest fraction of the posterior that can move; positive."""
    preserves_support = False

    def compute_upper(self, p: Values, complement: Values) -> Values:
        return np.minimum(p + self.fraction, 1.0)

    def compute_lower(self, p: Values, complement: Values) -> Values:
        return np.maximum(p - self.fraction, 0.0)

    def invert_upper(self, q: np.ndarray) -> np.ndarray:
        return q - self.fraction

    def compute_upper_mean(self, quantity: Quantity, get_feasible: Callable[[], ValueSet]) -> np.ndarray:
        retained = compute_tail_expectation(quantity, np.full_like(quantity.mean(), 1 - self.fraction))
        return retained + self.fraction * quantity.compute_maximum(get_feasible())


def build_neighbourhood(name: str, size: float, evidence_probability: float) -> Neighbourhood:
    """Return the posterior neighbourhood of the class `name`, after conditioning on the evidence."""
    if name == "k" or (name == "bounded" and evidence_probability <= 1 / (size + 1)):
        return Ratio(size * size)
    if name == "bounded":
        return Bounded(size * size, evidence_probability)
    if size == 0:
        return Ratio(1.0)
    if name == "contamination":
        return Contamination(size / (size + (1 - size) * evidence_probability))
    return Variation(size / evidence_probability if size < evidence_probability else 1.0)
