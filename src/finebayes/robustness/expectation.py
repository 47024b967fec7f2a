"""Bounds over the ratio class on the mean of a function of several nodes, in three ways."""

import math
from dataclasses import dataclass

import numpy as np
lazy from scipy import optimize, sparse

from finebayes.errors import QueryError

MAX_PROGRAMME_STATES = 500
"""The linear programme has n (n - 1) inequalities: a quarter of a million at this size."""


def compute_exact_bounds(values: np.ndarray, p: np.ndarray, odds_factor: float) -> tuple[float, float]:
    """Return the bounds on the mean of `values`, whose probabilities are `p`.

    The optimal weights are `odds_factor` on one side of a threshold and 1 on the other, so every threshold
    is tried.
    """
    order = values.argsort()
    mean = float(values @ p)
    p, terms = p[order], (p * (values - mean))[order]
    decreases = (odds_factor - 1) * terms.cumsum() / (1 + (odds_factor - 1) * p.cumsum())
    increases = (odds_factor - 1) * terms[::-1].cumsum() / (1 + (odds_factor - 1) * p[::-1].cumsum())
    return mean + min(float(decreases.min()), 0.0), mean + max(float(increases.max()), 0.0)


def solve_linear_programme(
    values: np.ndarray, p: np.ndarray, odds_factor: float, seconds: float
) -> tuple[float, float]:
    """Find the same bounds with HiGHS, over weights w with sum(w p) = 1 and w_i <= odds_factor w_j."""
    mean, n = float(values @ p), len(values)
    scale = float(abs(values - mean) @ p)
    if scale == 0:
        return mean, mean
    pairs = np.argwhere(~np.eye(n, dtype=bool))
    entries = np.tile([1.0, -odds_factor], len(pairs)), (np.arange(len(pairs)).repeat(2), pairs.ravel())
    inequalities = sparse.csr_array(entries, shape=(len(pairs), n))
    costs = p * (values - mean) / scale

    def optimize_mean(sign: int) -> float:
        options = {"time_limit": seconds / 2, "dual_feasibility_tolerance": 1e-10}
        result = optimize.linprog(
            sign * costs, inequalities, np.zeros(len(pairs)), p[np.newaxis], [1.0], options=options
        )
        if result.status != 0 or abs(result.x @ p - 1) > 1e-6:
            raise QueryError(
                f"HiGHS did not solve the linear programme at k={math.sqrt(odds_factor):g}: {result.message} "
                'Use method="exact", which gives the same bounds.'
            )
        return mean + scale * float(costs @ result.x)

    return optimize_mean(1), optimize_mean(-1)


@dataclass(frozen=True)
class Estimate:
    """A Monte Carlo estimate of one bound."""

    value: float
    standard_error: float
    beyond: int
    """The number of draws beyond the bound. If it is small, the bound is biased towards the mean."""


def estimate_bounds(values: np.ndarray, odds_factor: float) -> tuple[Estimate, Estimate]:
    """Estimate the bounds from `values` (batch_count, batch_length), whose batches are independent."""
    low, high = compute_exact_bounds(values.ravel(), np.full(values.size, 1 / values.size), odds_factor)

    def build_estimate(bound: float, beyond: np.ndarray) -> Estimate:
        weights = np.where(beyond, odds_factor, 1.0)
        influence = (weights * (values - bound)).mean(axis=1) / weights.mean()
        return Estimate(bound, float(influence.std(ddof=1)) / math.sqrt(len(values)), int(beyond.sum()))

    return build_estimate(low, values <= low), build_estimate(high, values >= high)
