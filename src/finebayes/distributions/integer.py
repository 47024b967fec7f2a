"""What the integer families share: quantiles by search."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np
from scipy import special

from finebayes.distributions.family import Family, Values
from finebayes.distributions.numerics import clip, clip_score

_LEVEL_FACTOR = 1 - 8e-16  # a probability that equals a step of the CDF up to rounding counts as reaching it
_MIN_TABULATED_LEVELS = 256  # from this many, a table of the CDF is faster than a search


class IntegerFamily(Family):
    integer = True

    @abstractmethod
    def compute_support(self, *parameters: Values) -> tuple[Values, Values]:
        """The minimum and the maximum value."""

    def ppf(self, q: Values, *parameters: Values) -> Values:
        return self._compute_quantile(self.cdf, q * _LEVEL_FACTOR, special.ndtri(q), parameters)

    def isf(self, q: Values, *parameters: Values) -> Values:
        def function(x: Values, *parameters: Values) -> Values:
            return -self.sf(x, *parameters)

        return self._compute_quantile(function, -q / _LEVEL_FACTOR, -special.ndtri(q), parameters)

    def _compute_quantile(
        self, function: Callable[..., Values], level: Values, z: Values, parameters: tuple[Values, ...]
    ) -> Values:
        """Return the smallest x at which the increasing `function` reaches `level`, of normal score `z`."""
        if np.size(z) >= _MIN_TABULATED_LEVELS and not any(map(np.ndim, parameters)) and np.isfinite(z).all():
            extremes = np.array([level.min(), level.max()]), np.array([z.min(), z.max()])
            first, last = self._compute_quantile(function, *extremes, parameters)
            if last - first < z.size:
                return first + np.searchsorted(function(np.arange(first, last), *parameters), level)
        low, high = self.compute_support(*parameters)
        guess = np.floor(self.approximate_quantile(clip_score(z), *parameters) + 0.5)
        quantiles = _search_quantile(function, level, clip(guess, low, high), low, high, parameters)
        return np.where(np.isinf(z) & ~np.isnan(guess), np.where(z > 0, high, low), quantiles)


def _search_quantile(
    function: Callable[..., Values],
    level: Values,
    guess: Values,
    low: Values,
    high: Values,
    parameters: tuple[Values, ...],
) -> Values:
    """Bracket each quantile by doubling steps from `guess`, then bisect."""
    shape = np.shape(guess)
    candidate, level, below, above, *arrays = (
        np.broadcast_to(x, shape).astype(float).ravel() for x in (guess, level, low - 1, high, *parameters)
    )
    above[np.isnan(candidate)] = np.nan
    active = np.flatnonzero(above - below > 1)
    candidate, step = candidate[active], 1.0
    while active.size:
        reached = function(candidate, *(x[active] for x in arrays)) >= level[active]
        top = above[active] = np.where(reached, candidate, above[active])
        bottom = below[active] = np.where(reached, below[active], candidate)
        middle = np.floor((bottom + top) / 2)
        stride = np.maximum(step, np.spacing(candidate))
        candidate = np.where(
            reached, np.maximum(candidate - stride, middle), np.minimum(candidate + stride, middle)
        )
        is_open = (bottom < candidate) & (candidate < top)
        active, candidate, step = active[is_open], candidate[is_open], 2 * step
    return above.reshape(shape)
