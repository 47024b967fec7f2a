"""Log tail probabilities, accurate even where the probabilities underflow."""

from collections.abc import Callable

import numpy as np
from scipy import special

from finebayes.distributions.family import Family, Values
from finebayes.distributions.half_line import HazardFamily
from finebayes.distributions.numerics import apply_piecewise, as_positive, log1mexp
from finebayes.distributions.real_line import Normal

_MIN_DIRECT_LOG = -660.0
"""Below this log probability, a family's own `cdf` and `sf` approach underflow and lose digits."""
LOWER, UPPER = -1, 1


def compute_log_tail(family: Family, side: int, x: Values, *parameters: Values) -> Values:
    """log P(X <= x) on the LOWER side, log P(X > x) on the UPPER."""
    if isinstance(family, Normal):
        return special.log_ndtr((x - parameters[0]) * (-side / as_positive(parameters[1])))
    if isinstance(family, HazardFamily) and side == UPPER:
        return -family.cumulative_hazard(x, *parameters)

    def extend_tail(direct: Values, x: Values, *parameters: Values) -> Values:
        estimate = _approximate_far_tail(family, side, x, *parameters)
        return np.where(estimate < _MIN_DIRECT_LOG / 2, estimate, direct)

    direct = np.log((family.sf if side == UPPER else family.cdf)(x, *parameters))
    return apply_piecewise(
        (direct < _MIN_DIRECT_LOG) & np.isfinite(x), extend_tail, lambda log, *_: log, direct, x, *parameters
    )


def compute_log_mass(family: Family, low: Values, high: Values, *parameters: Values) -> Values:
    """log P(low <= X <= high), from the nearer tail."""
    before = np.ceil(low) - 1 if family.integer else low
    if np.all(low == -np.inf):
        return compute_log_tail(family, LOWER, high, *parameters)
    from_low = compute_log_tail(family, UPPER, before, *parameters)
    if np.all(high == np.inf):
        return from_low

    def subtract_upper(from_low: Values, _: Values, high: Values, *parameters: Values) -> Values:
        return from_low + log1mexp(compute_log_tail(family, UPPER, high, *parameters) - from_low)

    def subtract_lower(_: Values, before: Values, high: Values, *parameters: Values) -> Values:
        to_high = compute_log_tail(family, LOWER, high, *parameters)
        return to_high + log1mexp(compute_log_tail(family, LOWER, before, *parameters) - to_high)

    is_upper = from_low < np.log(0.5)
    return np.fmax(
        apply_piecewise(is_upper, subtract_upper, subtract_lower, from_low, before, high, *parameters),
        -np.inf,
    )


def _approximate_far_tail(family: Family, side: int, x: Values, *parameters: Values) -> Values:
    """Expand in the log density's slope and curvature. At a normal score of 36, the error is about 1e-6."""
    if family.integer:
        first = np.floor(x) + (side == UPPER)
        log_density, log_next, log_second = (
            family.logpdf(first + side * step, *parameters) for step in range(3)
        )
        odds = 1 / np.expm1(log_density - log_next)  # of one more step
        curvature = np.nan_to_num((2 * log_next - log_density - log_second) * odds * odds, posinf=0.0)
        return log_density + np.log1p(odds) - np.log1p(curvature)
    step = 1e-4 * np.abs(x - family.approximate_quantile(0.0, *parameters))
    if family.support[0] == "0":
        step = np.minimum(step, 1e-4 * x)
    inner, log_density, outer = (family.logpdf(x + side * sign * step, *parameters) for sign in (-1, 0, 1))
    decrease = (inner - outer) / 2
    return (
        log_density
        + np.log(step / decrease)
        - np.log1p((2 * log_density - inner - outer) / (decrease * decrease))
    )


def invert_log_tail(family: Family, side: int, log_q: Values, *parameters: Values) -> Values:
    """The inverse of `compute_log_tail`."""
    if isinstance(family, Normal):
        return parameters[0] - side * as_positive(parameters[1]) * special.ndtri_exp(log_q)
    if isinstance(family, HazardFamily) and side == UPPER:
        return family.invert_hazard(-log_q, *parameters)

    def direct(log_q: Values, *parameters: Values) -> Values:
        return (family.isf if side == UPPER else family.ppf)(np.exp(log_q), *parameters)

    def search_quantile(log_q: Values, *parameters: Values) -> Values:
        return _bisect_floats(lambda x: side * (log_q - compute_log_tail(family, side, x, *parameters)) >= 0)

    return apply_piecewise(
        (log_q < _MIN_DIRECT_LOG) & np.isfinite(log_q), search_quantile, direct, log_q, *parameters
    )


def _bisect_floats(is_reached: Callable[[Values], Values]) -> Values:
    """Return the smallest float that `is_reached`, by bisection on the ordered bit patterns."""

    def as_float(rank: Values) -> Values:
        return np.copysign(np.abs(rank).view(np.float64), rank)

    above = np.array(np.inf).view(np.int64)
    below = -above
    for _ in range(64):
        middle = (below >> 1) + (above >> 1) + ((below | above) & 1)
        is_above = is_reached(as_float(middle))
        below, above = np.where(is_above, below, middle), np.where(is_above, middle, above)
    return as_float(above)
