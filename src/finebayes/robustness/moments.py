"""Bounds on the mean and the variance of one node."""

import math
from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from finebayes.analysis.value_set import ValueSet
from finebayes.marginals.discrete import DiscreteDistribution
from finebayes.marginals.distribution import Distribution
from finebayes.robustness.expectation import compute_exact_bounds
from finebayes.robustness.neighbourhoods import Neighbourhood, Ratio
from finebayes.robustness.quantities import Deviation, Square

_CENTRE_GRID, _SHIFT_GRID = np.linspace(0, 1, 17), np.array([np.linspace(0, 1, 24)] * 2)
"""The points of one search step. A vectorised call on this many costs little more than a call on one."""
_MAX_CELLS = 64
"""Limits branch and bound on a flat function, where any cell is as good as another."""
_MAX_ITERATIONS = 14
"""Each iteration narrows a bracket at least eightfold, so this many pass `_TOLERANCE`."""
_TOLERANCE = 1e-9
"""Relative; far below any `tol`."""
_MAX_SUBTRACTED_ODDS = 1e6
"""Up to this odds factor, a lower tail is accurate enough as the total minus the upper tail."""


def compute_mean_bounds(
    distribution: Distribution,
    neighbourhood: Neighbourhood,
    get_feasible: Callable[[], ValueSet],
    accuracy: float = _TOLERANCE,
) -> tuple[float, float]:
    """Return bounds to `accuracy` standard deviations. A non-finite mean is returned as both bounds."""
    mean = float(distribution.mean())
    if not math.isfinite(mean):
        return mean, mean
    if type(neighbourhood) is Ratio and isinstance(distribution, DiscreteDistribution):
        return compute_exact_bounds(*distribution.atoms(), neighbourhood.odds_factor)
    if (
        type(neighbourhood) is Ratio
        and neighbourhood.odds_factor < _MAX_SUBTRACTED_ODDS
        and 0 < distribution.var() < math.inf
    ):
        decrease, increase = _compute_expectile_shifts(distribution, neighbourhood.odds_factor, accuracy)
    else:
        decrease, increase = (
            float(neighbourhood.compute_upper_mean(Deviation(distribution, sign), get_feasible)[0])
            for sign in (-1, 1)
        )
    return mean - decrease, mean + increase


def _compute_expectile_shifts(
    distribution: Distribution, odds_factor: float, accuracy: float
) -> tuple[float, float]:
    """Return the largest decrease and increase of the mean in the ratio class, usually in one iteration.

    Each is the root of the convex function (odds_factor - 1) E[max(Y - y, 0)] - y, so the roots of its
    tangents and chords bracket it.
    """
    sd = math.sqrt(distribution.var())
    y = _SHIFT_GRID * (
        sd * (odds_factor - 1) / (2 * math.sqrt(odds_factor)) * 1.001
    )  # an upper bound for any distribution with this sd
    shifts = [0.0, 0.0]
    for _ in range(_MAX_ITERATIONS):
        x = np.concatenate([-y[0], y[1], [-np.inf]]) + distribution.mean()
        moments = distribution.partial_moments(x, above=True)[:2]
        mass, first = moments[:, :-1].reshape(2, 2, -1)
        mass[0], first[0] = moments[0, -1] - mass[0], first[0] - moments[1, -1]
        gains, weights = (odds_factor - 1) * first, 1 + (odds_factor - 1) * mass
        brackets, gap = [], 0.0
        for side, (points, gain, weight) in enumerate(
            zip(y.tolist(), gains.tolist(), weights.tolist(), strict=True)
        ):
            j = bisect_left(range(len(points) - 1), True, 1, key=lambda i: gain[i] <= points[i] * weight[i])
            before, after = gain[j - 1] - points[j - 1] * weight[j - 1], gain[j] - points[j] * weight[j]
            min_root = max(gain[j - 1] / weight[j - 1], gain[j] / weight[j], 0.0)
            max_root = (
                points[j - 1] + (points[j] - points[j - 1]) * before / (before - after)
                if before > 0 > after
                else min_root
            )
            shifts[side], gap = (min_root + max_root) / 2, max(gap, max_root - min_root)
            brackets.append((min_root, max_root))
        if gap <= 2 * accuracy * sd:
            break
        y = np.array([np.linspace(*bracket, _SHIFT_GRID.shape[1]) for bracket in brackets])
    return shifts[0], shifts[1]


def compute_variance_bounds(
    distribution: Distribution, neighbourhood: Neighbourhood, get_feasible: Callable[[], ValueSet]
) -> tuple[float, float]:
    """Minimise, over centres m, the lower and the upper expectation of (X - m)^2."""
    variance = float(distribution.var())
    if not math.isfinite(variance):
        return variance, variance
    low, high = compute_mean_bounds(distribution, neighbourhood, get_feasible)

    def compute_upper(centres: np.ndarray) -> np.ndarray:
        return neighbourhood.compute_upper_mean(Square(distribution, centres, 1), get_feasible)

    def compute_lower(centres: np.ndarray) -> np.ndarray:
        return -neighbourhood.compute_upper_mean(Square(distribution, centres, -1), get_feasible)

    max_variance = _minimize_convex(compute_upper, low, high) if math.isfinite(high - low) else math.inf
    if not neighbourhood.preserves_support:  # moving mass outside the support cannot lower the variance
        first, last = distribution.ppf(np.array([1e-9, 1 - 1e-9]))
        low, high = max(low, first), min(high, last)
    min_variance = _minimize_globally(compute_lower, low, max(low, high))
    return min(max(min_variance, 0.0), variance), max(max_variance, variance)


def _minimize_convex(function: Callable[[np.ndarray], np.ndarray], low: float, high: float) -> float:
    for _ in range(_MAX_ITERATIONS):
        centres = low + (high - low) * _CENTRE_GRID
        values = function(centres)
        best = int(values.argmin())
        sides = [max(best - 1, 0), min(best + 1, len(centres) - 1)]
        if values[sides].max() - values[best] <= _TOLERANCE * values[best]:
            break
        low, high = centres[sides]
    return float(values[best])


def _minimize_globally(function: Callable[[np.ndarray], np.ndarray], low: float, high: float) -> float:
    """Minimise a lower envelope of parabolas (m - a)^2 + b by branch and bound.

    In a cell of width w, it is at most w^2 / 4 below the smaller of its end values.
    """
    starts, width, best = np.array([low]), high - low, math.inf
    for _ in range(_MAX_ITERATIONS):
        centres = starts[:, np.newaxis] + width * _CENTRE_GRID
        values = function(centres.ravel()).reshape(centres.shape)
        best, width = min(best, float(values.min())), width * _CENTRE_GRID[1]
        lower_bounds = np.minimum(values[:, :-1], values[:, 1:]).ravel() - width**2 / 4
        lowest = lower_bounds.argsort()[:_MAX_CELLS]
        starts = centres[:, :-1].ravel()[lowest[lower_bounds[lowest] < best * (1 - _TOLERANCE)]]
        if best <= 0 or not len(starts):
            break
    return best
