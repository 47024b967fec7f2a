"""The cuts that divide a number into states. State i is above cut i - 1, up to and including cut i."""

import math

import numpy as np
from scipy import special

from finebayes.expressions.intervals import Range
from finebayes.ir.evidence import Between, Observation, Weighted, get_closed_bounds
from finebayes.marginals.distribution import Distribution
from finebayes.queries.discretize.marginals import NodeMarginals, is_discrete
from finebayes.queries.discretize.schemes import SCHEMES

LEVELS = special.ndtr(np.linspace(-6, 6, 401))
"""Quantile levels that resolve a distribution down to tails of 1e-9."""
_OUTER_MASS = 1e-3
"""The mass on each side that a scheme ignores, so that a long tail does not take the intervals."""
_MIN_ATOM_MASS = 0.01
"""A smaller point mass does not justify a state of its own."""
_RELATIVE_MARGIN = 1e-9


def select_cuts(distribution: Distribution, marginals: NodeMarginals, bins: int, scheme: str) -> np.ndarray:
    """Return cuts for `distribution`, which is the prior or the posterior of `marginals`."""
    if is_discrete(marginals.prior):
        return _cut_discrete(
            distribution, np.union1d(distribution.atoms()[0], marginals.prior.atoms()[0]), bins, scheme
        )
    cuts = _cut_continuous(distribution, marginals.support, bins, scheme)
    return np.unique(np.floor(cuts) + 0.5) if marginals.support.integer else cuts


def _cut_discrete(distribution: Distribution, all_values: np.ndarray, bins: int, scheme: str) -> np.ndarray:
    """Give each value a state if the central range has at most `bins` values; otherwise group them."""
    midpoints = (all_values[1:] + all_values[:-1]) / 2
    if len(all_values) <= bins:
        return midpoints
    values, masses = distribution.atoms()
    below = np.append(0.0, masses.cumsum())[values.searchsorted(midpoints)]
    first, last = below.searchsorted([_OUTER_MASS, 1 - _OUTER_MASS])
    if last - first < bins:
        start = min(max((first + last - bins + 2) // 2, 0), len(all_values) - bins)
        return midpoints[start : start + bins - 1]
    low, high = midpoints[max(first - 1, 0)], midpoints[min(last, len(below) - 1)]
    ideal_cuts = SCHEMES[scheme](midpoints, below, low, high, bins)
    return np.unique(midpoints[np.minimum(midpoints.searchsorted(ideal_cuts), len(midpoints) - 1)])


def _cut_continuous(distribution: Distribution, support: Range, bins: int, scheme: str) -> np.ndarray:
    """Intervals, and a state for each large point mass."""
    values, masses = distribution.atoms()
    large = np.sort(masses.argsort()[::-1][: min(bins // 4, np.count_nonzero(masses >= _MIN_ATOM_MASS))])
    atom_cuts = np.array(
        [cut for value in values[large] for cut in _bracket_value(value) if support.low < cut < support.high]
    )
    bins -= len(atom_cuts)
    x = np.unique(distribution.ppf(np.concatenate([LEVELS, np.arange(1, bins) / bins])))
    below = (
        distribution.cdf(x)
        - np.append(0.0, masses[large].cumsum())[values[large].searchsorted(x, side="right")]
    )
    below = np.maximum.accumulate(below) / (1 - masses[large].sum())
    low, high = np.interp([_OUTER_MASS, 1 - _OUTER_MASS], below, x)
    snap_distance = (high - low) / 4
    low, high = (
        end if abs(end - quantile) < snap_distance else quantile
        for end, quantile in ((support.low, low), (support.high, high))
    )
    return np.union1d(atom_cuts, SCHEMES[scheme](x, below, low, high, bins) if low < high else [])


def add_observation_cuts(
    cuts: np.ndarray, observation: Observation | None, marginals: NodeMarginals, width: float
) -> np.ndarray:
    """Add the cuts that make `observation` expressible as evidence on the states.

    An exact value that is not a point mass gets an interval of this `width`.
    """
    if observation is None:
        return cuts
    if marginals.support.integer:
        ranges = (
            [(x, x) for x in observation.values]
            if isinstance(observation, Weighted)
            else [get_closed_bounds(observation)[:2]]
        )
        ends = np.ravel([(np.ceil(low) - 0.5, np.floor(high) + 0.5) for low, high in ranges])
        return np.union1d(cuts, ends[np.isfinite(ends)])
    if isinstance(observation, Between):
        sides = (observation.low, not observation.includes_low), (observation.high, observation.includes_high)
        return np.union1d(cuts, [_bracket_value(end)[after] for end, after in sides if math.isfinite(end)])
    atoms = marginals.prior.atoms()[0]
    for value in observation.values if isinstance(observation, Weighted) else [observation.value]:
        low, high = _bracket_value(value)
        if not (is_discrete(marginals.prior) or ((atoms > low) & (atoms <= high)).any()):
            low, high = min(low, value - width / 2), max(high, value + width / 2)
        cuts = np.union1d(cuts[(cuts < low) | (cuts > high)], [low, high])
    return cuts


def _bracket_value(value: float) -> tuple[float, float]:
    """Return cuts on both sides of `value`, with a margin for rounding error."""
    margin = _RELATIVE_MARGIN * abs(value) or 1e-300
    return value - margin, value + margin
