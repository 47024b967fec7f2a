"""Robust bounds and breakdown points of one node."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from finebayes import arguments
from finebayes.analysis.value_set import ValueSet
from finebayes.errors import QueryError
from finebayes.marginals.distribution import Distribution
from finebayes.results.credal_set import CredalSet
from finebayes.results.display import Table, build_bounds_table
from finebayes.results.lookup import ValueMap, get_state_index
from finebayes.robustness.breakdown import (
    compute_balancing_factor,
    compute_mean_breakdown,
    compute_probability_breakdown,
)
from finebayes.robustness.moments import compute_mean_bounds, compute_variance_bounds

if TYPE_CHECKING:
    from finebayes.results.marginal import Marginal

type Pair = tuple[float, float]

_MAX_VARIANCE_SHIFT, _MAX_QUANTILE_GAIN = 10.0, 30.0
"""Limits on the extra accuracy that a bound may request: it would be infinite where the lower variance is
0, or for a quantile between two point masses."""


class Bounds:
    """The range of each result for one node over a class of models, as a pair (low, high)."""

    __slots__ = ("_credal_set", "marginal")

    def __init__(self, marginal: Marginal, credal_set: CredalSet) -> None:
        self.marginal = marginal
        self._credal_set = credal_set

    @property
    def note(self) -> str:
        """The reason why the bounds are vacuous, or an empty string."""
        return self._credal_set.note

    @property
    def probs(self) -> dict[Any, Pair]:
        """For each state, or each value of a discrete number."""
        variable = self.marginal.variable
        if variable.states is not None:
            return self._credal_set.bound_states(variable)
        values = np.array(keys := list(self.marginal.probs), float)
        low, high = self._bound_point_masses(values)

        def bound_value(x: float) -> Pair:
            low, high = self._bound_point_masses(np.array([x]))
            return float(low[0]), float(high[0])

        return ValueMap(zip(keys, zip(low.tolist(), high.tolist(), strict=True), strict=True), bound_value)

    def mean(self) -> Pair:
        def compute_bounds(bounds: Bounds, distribution: Distribution) -> tuple[Pair, float, float]:
            low, high = compute_mean_bounds(
                distribution,
                bounds._credal_set.neighbourhood,
                bounds._compute_feasible_values,
                bounds._credal_set.accuracy,
            )
            if bounds._credal_set.is_exact:
                return (low, high), 1, 1
            shift = _find_finite_max(high - distribution.mean(), distribution.mean() - low) / _compute_scale(
                distribution
            )
            return (
                (low, high),
                bounds._credal_set.estimate_gain(shift),
                bounds._credal_set.neighbourhood.min_tail,
            )

        return self._compute_with_refinement(compute_bounds)

    def var(self) -> Pair:
        def compute_bounds(bounds: Bounds, distribution: Distribution) -> tuple[Pair, float, float]:
            low, high = compute_variance_bounds(
                distribution, bounds._credal_set.neighbourhood, bounds._compute_feasible_values
            )
            # A variance may have an error of 10 tol; an error of tol in the sd gives it one of 2 tol.
            shift = _find_finite_max(
                high / _compute_scale(distribution) ** 2 - 1,
                _compute_scale(distribution) ** 2 / low - 1 if low else 0,
            )
            return (
                (low, high),
                bounds._credal_set.estimate_gain(min(shift, _MAX_VARIANCE_SHIFT)) / 5,
                bounds._credal_set.neighbourhood.min_tail,
            )

        return self._compute_with_refinement(compute_bounds)

    def std(self) -> Pair:
        low, high = self.var()
        return math.sqrt(low), math.sqrt(high)

    def cdf(self, x: ArrayLike) -> tuple[Any, Any]:
        """Bounds on P(X <= x)."""
        return _apply_bounds(lambda points: self._bound_tail(points, above=False), arguments.check_points(x))

    def sf(self, x: ArrayLike) -> tuple[Any, Any]:
        """Bounds on P(X > x)."""
        return _apply_bounds(lambda points: self._bound_tail(points, above=True), arguments.check_points(x))

    def ppf(self, q: ArrayLike) -> tuple[Any, Any]:
        """Bounds on the smallest x with P(X <= x) >= q."""
        return _apply_bounds(self._bound_quantiles, arguments.check_points(q, levels=True))

    def __repr__(self) -> str:
        return repr(self._build_table())

    def _repr_html_(self) -> str:
        return self._build_table()._repr_html_()

    def _build_table(self) -> Table:
        return build_bounds_table(
            self, f"{self._credal_set.name} = {self._credal_set.size:g}. {self.note}".strip()
        )

    def _compute_feasible_values(self) -> ValueSet:
        return self._credal_set.compute_feasible_values(self.marginal.variable)

    def _compute_with_refinement[T](
        self, compute_bounds: Callable[[Bounds, Distribution], tuple[T, float, float]]
    ) -> T:
        """Compute bounds, and recompute them on a refined posterior if this one is not accurate enough.

        `compute_bounds` also returns their gain on the posterior's error, and the smallest tail probability
        that they depend on.
        """
        result, gain, tail = compute_bounds(self, self.marginal.distribution)
        if (refined := self._credal_set.refine(gain, tail)) is self._credal_set:
            return result
        marginal = refined.posterior[self.marginal.name]
        return compute_bounds(Bounds(marginal, refined), marginal.distribution)[0]

    def _bound_tail(self, x: np.ndarray, *, above: bool) -> np.ndarray:
        def compute_bounds(bounds: Bounds, distribution: Distribution) -> tuple[np.ndarray, float, float]:
            below, beyond = distribution.cdf(x).clip(0, 1), distribution.sf(x).clip(0, 1)
            p, complement = (beyond, below) if above else (below, beyond)
            ends = bounds._credal_set.bound_probabilities(p, complement)
            if not bounds._credal_set.neighbourhood.preserves_support:
                ends[:, x < bounds._compute_feasible_values().low] = above
                ends[:, x >= bounds._compute_feasible_values().high] = not above
            # A bound on `sf` is itself a tail probability, and needs a small relative error.
            min_tail = bounds._credal_set.neighbourhood.min_tail * (
                10 * self.marginal.posterior.query.tail if above else 1
            )
            return (
                ends,
                bounds._credal_set.estimate_gain(abs(ends - p).max()),
                max(np.minimum(p, complement).min(), min_tail),
            )

        return self._compute_with_refinement(compute_bounds)

    def _bound_point_masses(self, x: np.ndarray) -> np.ndarray:
        def compute_bounds(bounds: Bounds, distribution: Distribution) -> tuple[np.ndarray, float, float]:
            p, masses = bounds.marginal.pmf(x), distribution.atoms()[1]
            ends = bounds._credal_set.bound_probabilities(
                p, np.where(p > 0.5, masses[masses <= 0.5].sum(), 1 - p)
            )
            if not bounds._credal_set.neighbourhood.preserves_support:
                bounds._compute_feasible_values().apply_to_bounds(ends, x)
            return (
                ends,
                bounds._credal_set.estimate_gain(abs(ends - p).max()),
                max(p.min(), bounds._credal_set.neighbourhood.min_tail),
            )

        return self._compute_with_refinement(compute_bounds)

    def _bound_quantiles(self, q: np.ndarray) -> np.ndarray:
        def compute_bounds(bounds: Bounds, distribution: Distribution) -> tuple[np.ndarray, float, float]:
            neighbourhood = bounds._credal_set.neighbourhood
            levels = np.array([neighbourhood.invert_upper(q), 1 - neighbourhood.invert_upper(1 - q)])
            ends = distribution.ppf(levels.clip(0, 1).ravel()).reshape(levels.shape)
            if not neighbourhood.preserves_support:
                ends[levels <= 0], ends[levels > 1 + 1e-13] = (
                    bounds._compute_feasible_values().low,
                    bounds._compute_feasible_values().high,
                )
            inner = levels[(levels > 0) & (levels < 1)]
            if bounds._credal_set.is_exact or not len(inner):
                return ends, 1, 1
            tails = np.minimum(inner, 1 - inner)
            return ends, _estimate_quantile_gain(distribution, inner, tails), float(tails.min())

        return self._compute_with_refinement(compute_bounds)


def compute_breakdown(
    marginal: Marginal, threshold: float | None, state: object, quantile: float | None
) -> float:
    """See `Marginal.breakdown`."""
    if state is not None and quantile is not None:
        raise QueryError("breakdown takes a state or a quantile, not both.")
    if threshold is None and quantile is None and marginal.kind not in ("continuous", "mixed"):
        p, others = _split_probabilities(marginal, state)
        return compute_balancing_factor(p, max(others, default=0.0))
    if state is not None:
        p, others = _split_probabilities(marginal, state)
        return compute_probability_breakdown(
            p, math.fsum(others), arguments.check_number("threshold", threshold, 0, 1)
        )
    x = arguments.check_number("threshold", threshold, -math.inf)
    level = None if quantile is None else arguments.check_number("quantile", quantile, 0, 1)
    unrefined = marginal.without_refinement()
    posterior = marginal.posterior.refine_for_bounds(1, min(unrefined.cdf(x), unrefined.sf(x)) or 1)
    refined = posterior[marginal.name].without_refinement()
    if level is None:
        return compute_mean_breakdown(refined.distribution, x)
    return compute_probability_breakdown(refined.cdf(x), refined.sf(x), level)


def _split_probabilities(marginal: Marginal, state: object) -> tuple[float, list[float]]:
    """Return the probability of `state` (by default the mode), and those of the other states."""
    probs = marginal.probs
    key: object
    if state is None:
        key = max(probs, key=probs.__getitem__)
    elif marginal.states is None:
        key = float(arguments.check_points(state))  # type: ignore[arg-type]
    else:
        key = marginal.states[get_state_index(marginal.variable, state)]
    return probs.pop(key, 0.0), list(probs.values())


def _estimate_quantile_gain(distribution: Distribution, levels: np.ndarray, tails: np.ndarray) -> float:
    """Estimate the quantiles' error, in units of 10 sds, for a unit `error` of the posterior."""
    before, after = distribution.ppf(np.concatenate([levels - tails / 20, levels + tails / 20])).reshape(
        2, -1
    )
    shifts = (after - before) / (tails / 10) * np.minimum(1, 10 * tails) / (10 * _compute_scale(distribution))
    return min(_find_finite_max(*shifts.tolist()), _MAX_QUANTILE_GAIN)


def _compute_scale(distribution: Distribution) -> float:
    """Return the standard deviation, or an interquantile range if that is zero or does not exist."""
    if 0 < (variance := distribution.var()) < math.inf:
        return math.sqrt(variance)
    low, high = distribution.ppf(np.array([0.05, 0.95]))
    return float(high - low) or 1.0


def _find_finite_max(*numbers: float) -> float:
    return max(filter(math.isfinite, numbers), default=0.0)


def _apply_bounds(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> tuple[Any, Any]:
    ends, is_number = np.full((2, x.size), np.nan), ~np.isnan(x.ravel())
    if is_number.any():
        ends[:, is_number] = function(x.ravel()[is_number])
    low, high = ends.reshape(2, *x.shape)
    return (low, high) if x.ndim else (float(low), float(high))
