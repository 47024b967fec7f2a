"""Schemes that cut a range into intervals, given a piecewise linear CDF."""

from heapq import heappop, heappush

import numpy as np
from scipy import special

_SUBDIVISION = np.linspace(0, 1, 9)
"""The extreme densities of an interval are estimated from the masses of eight equal parts."""


def cut_equal_width(x: np.ndarray, cdf: np.ndarray, low: float, high: float, bins: int) -> np.ndarray:
    return np.linspace(low, high, bins + 1)[1:-1]


def cut_equal_mass(x: np.ndarray, cdf: np.ndarray, low: float, high: float, bins: int) -> np.ndarray:
    return np.interp(np.arange(1, bins) / bins, cdf, x)


def cut_by_divergence(x: np.ndarray, cdf: np.ndarray, low: float, high: float, bins: int) -> np.ndarray:
    """Halve the interval whose bound on the divergence is largest, until there are enough."""

    def build_heap_item(start: float, end: float) -> tuple[float, float, float, float]:
        masses = np.diff(np.interp(start + (end - start) * _SUBDIVISION, x, cdf))
        return -round(_bound_divergence(masses), 12), start - end, start, end  # ties go to the widest

    intervals = [build_heap_item(low, high)]
    while len(intervals) < bins:
        *_, start, end = heappop(intervals)
        heappush(intervals, build_heap_item(start, (start + end) / 2))
        heappush(intervals, build_heap_item((start + end) / 2, end))
    return np.sort([end for *_, end in intervals])[:-1]


def _bound_divergence(masses: np.ndarray) -> float:
    """Return the bound of Kozlov and Koller (1997) for one interval, from the masses of its equal parts.

    Extremes estimated from the neighbouring intervals would never split the interval of the mode.
    """
    min_mass, mean, max_mass = masses.min(), masses.mean(), masses.max()
    if min_mass == max_mass:
        return 0.0
    weight = (max_mass - mean) / (max_mass - min_mass)
    return len(masses) * float(
        weight * special.rel_entr(min_mass, mean) + (1 - weight) * special.rel_entr(max_mass, mean)
    )


SCHEMES = {"kl": cut_by_divergence, "equal_width": cut_equal_width, "equal_mass": cut_equal_mass}
"""Each gives the inner edges of `bins` intervals. The bulk of the mass lies between `low` and `high`."""
