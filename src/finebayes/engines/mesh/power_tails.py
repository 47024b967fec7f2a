"""Extrapolate a tail that decays as a power of x, whose moments no finite mesh contains."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

E_FOLDS = 70.0
"""A tail is extrapolated from this many e-folds beyond the bulk: further than any cap in a real model."""
INDEX_RESOLUTION = 1e-3
"""A measured index within this of an integer k counts as k."""
SLOW_DECAY = 0.25
"""If the tail index exceeds a moment's order by less, the moment needs about 30 e-folds for 3 digits."""
_WINDOW = 5.0
"""The e-folds in each of the three intervals whose masses give the index and its drift."""
_MAX_DRIFT = 0.05
"""A tail whose index would change by more than this, as a lognormal's does, is not a power law."""


@dataclass(frozen=True)
class PowerTail:
    """P(|X - origin| > d) = mass * (d / start)^-index on one side, for d beyond `start`."""

    origin: float
    start: float
    mass: float
    index: float
    limit_index: float
    """The index at infinity, if its drift comes from a logarithmic factor."""

    def get_missing_order(self) -> float:
        """Return the lowest order, 1 or 2, whose moment is infinite, or inf."""
        highest = max(self.index, self.limit_index) - INDEX_RESOLUTION
        return 1.0 if highest <= 1 else 2.0 if highest <= 2 else math.inf

    def compute_moment(self, order: int) -> tuple[float, float]:
        """Return E[|X - origin|^order] over the tail, and the uncertainty that the drift causes."""
        if min(self.index, self.limit_index) <= order:
            return 0.0, math.inf
        at_start = self.mass * self.start**order
        fitted, limit = (at_start * index / (index - order) for index in (self.index, self.limit_index))
        return fitted, abs(limit - fitted)


def compute_required_weight(order: int) -> float:
    """Return 1 / the tail probability that a mesh must reach to fit any slowly converging moment."""
    return math.exp((order + SLOW_DECAY) * (E_FOLDS + _WINDOW))


def fit_power_tail(
    tail_probability: Callable[[np.ndarray], np.ndarray], origin: float, scale: float, extent: float
) -> PowerTail | None:
    """Fit one side, or return None if the mesh ends too early or the tail is no power law.

    Parameters
    ----------
    tail_probability
        The mass on the mesh beyond each distance from `origin`.
    scale, extent
        The width of the bulk, and the distance to the end of the mesh.
    """
    distances = scale * np.exp(E_FOLDS - _WINDOW * np.arange(3, -1, -1))
    if not 0 < distances[-1] <= extent:
        return None
    masses = -np.diff(tail_probability(distances))
    if not (masses > 0).all():
        return None
    inner, index = (-np.diff(np.log(masses)) / _WINDOW).tolist()
    # With a factor log(x)^m, the local index is limit - m / log(x).
    limit_index = index + (index - inner) * (E_FOLDS - 2 * _WINDOW) / _WINDOW
    if not (index > 0 and abs(limit_index - index) < _MAX_DRIFT):
        return None
    mass = float(masses[-1] / np.expm1(index * _WINDOW))
    return PowerTail(origin, float(distances[-1]), mass, index, limit_index)
