"""Breakdown points: the smallest k of the density ratio class at which a conclusion can change."""

import math

import numpy as np

from finebayes.marginals.distribution import Distribution
from finebayes.robustness.quantities import Deviation


def compute_probability_breakdown(p: float, complement: float, threshold: float) -> float:
    """Return the k at which a bound on `p` reaches `threshold`. `complement` is 1 - p."""
    return compute_balancing_factor(p * (1 - threshold), complement * threshold)


def compute_mean_breakdown(distribution: Distribution, threshold: float) -> float:
    """Return the k at which a bound on the mean reaches `threshold`, or NaN if there is no mean."""
    if not math.isfinite(offset := threshold - distribution.mean()):
        return math.nan
    above, below = (
        Deviation(distribution, sign).compute_excess(np.array([sign * offset]))[1][0] for sign in (1, -1)
    )
    return compute_balancing_factor(max(above, 0.0), max(below, 0.0))


def compute_balancing_factor(a: float, b: float) -> float:
    """Return the k at which the odds a : b can become even."""
    if a == b:
        return 1.0
    return math.sqrt(max(a, b)) / math.sqrt(min(a, b)) if min(a, b) > 0 else math.inf
