"""The distribution of the number that a node with states stands for."""

import numpy as np

from finebayes.ir.variable import FALSE_TRUE, Variable
from finebayes.marginals.discrete import DiscreteDistribution
from finebayes.marginals.distribution import Distribution
from finebayes.marginals.histogram import HistogramDistribution
from finebayes.marginals.lattice import LatticeDistribution


def get_state_values(variable: Variable) -> tuple[float, ...] | None:
    """The mean of the number in each state, if the states stand for numbers."""
    return variable.values or ((0.0, 1.0) if variable.states == FALSE_TRUE else None)


def compute_state_moments(variable: Variable, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance, for probabilities of shape (state_count, ...)."""
    values = np.array(get_state_values(variable))
    mean = values @ probabilities
    variance = (np.subtract.outer(values, mean) ** 2 * probabilities).sum(axis=0)
    if variable.intervals:
        low, high, integer = np.array(variable.intervals).T
        variance = variance + ((high - low + integer) ** 2 - integer) / 12 @ probabilities
    return mean, variance


def build_state_distribution(variable: Variable, probabilities: np.ndarray) -> Distribution:
    """A state with a value is a point mass, and one with an interval is uniform in it."""
    intervals = variable.intervals
    if not intervals or all(low == high for low, high, _ in intervals):
        return DiscreteDistribution(np.array(get_state_values(variable)), probabilities)
    low, high, integer = np.array(intervals).T
    low, high = low - integer / 2, high + integer / 2
    edges = np.union1d(low, high)
    starts, is_point = edges.searchsorted(low), low == high
    points = np.bincount(starts, probabilities * is_point, len(edges))
    between = np.bincount(starts, probabilities * ~is_point, len(edges))[:-1]
    mean, variance = map(float, compute_state_moments(variable, probabilities))
    histogram = HistogramDistribution(edges, points, between, mean, variance, is_noisy=False)
    return LatticeDistribution(histogram, mean, variance) if integer.any() else histogram
