"""Array helpers that the families share."""

import sys
from collections.abc import Callable

import numpy as np
from scipy import special

from finebayes.distributions.family import Values

TINY = 1e-300
HUGE = 1e300
LOG_ROOT_TWO_PI = 0.9189385332046728
_MAX_SCORE = 37.4  # a normal tail beyond this underflows
ROUNDING = 1e-12
"""A probability may leave [0, 1] by this much, through rounding error in its formula."""

_MIN_COMPLEMENTED = 1e-4
"""For a smaller x, 1 - x has lost more than four of its digits."""


def mask_invalid(x: Values, condition: Values) -> Values:
    """x, with NaN where the condition fails. The result is a NumPy value, so it never raises."""
    if condition is True or condition is np.True_:
        return np.float64(x) if isinstance(x, float | int) else x
    return np.where(condition, x, np.nan)


def as_positive(x: Values) -> Values:
    return mask_invalid(x, x > 0)


def as_probability(p: Values) -> Values:
    """p, clipped to [0, 1] if it is within `ROUNDING` of that range, and NaN otherwise."""
    return mask_invalid(clip(p, 0.0, 1.0), (p >= -ROUNDING) & (p <= 1 + ROUNDING))


def clip(x: Values, low: Values, high: Values) -> Values:
    return np.minimum(np.maximum(x, low), high)


def broadcast(x: Values, shape: tuple[int, ...]) -> np.ndarray:
    """`np.broadcast_to`, without its overhead if x has that shape. Callers must not write to the result."""
    return x if isinstance(x, np.ndarray) and x.shape == shape else np.broadcast_to(x, shape)


def replace_nan(x: Values) -> Values:
    """`np.nan_to_num` for x >= 0, at a tenth of its overhead."""
    return np.minimum(np.fmax(x, 0.0), sys.float_info.max)


def mask_outside(log_density: Values, outside: Values) -> Values:
    """The log density, with -inf outside the support."""
    return np.where(outside, -np.inf, log_density)


def log1mexp(x: Values) -> Values:
    """log(1 - exp(x)), for x <= 0."""
    return np.where(x < -0.7, np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def clip_score(z: Values) -> Values:
    """Clip a normal score to the range where its tail probability does not underflow."""
    return clip(z, -_MAX_SCORE, _MAX_SCORE)


def normal_logsf(z: Values) -> Values:
    """log P(Z > z) for a standard normal Z; never 0."""
    return special.log_ndtr(-clip_score(z))


def multiply_log(count: Values, log_p: Values) -> Values:
    """count * log_p, with 0 * -inf = 0. Unlike xlogy, it takes no logarithm of the whole grid."""
    product = count * log_p
    return (
        np.where((count == 0) & (log_p < 0), 0.0, product) if np.count_nonzero(log_p == -np.inf) else product
    )


def beta_sf(a: Values, b: Values, x: Values) -> Values:
    """betaincc, which is slow, and so only called where 1 - x would lose the digits of x."""
    return apply_piecewise(
        x < _MIN_COMPLEMENTED, special.betaincc, lambda a, b, x: special.betainc(b, a, 1 - x), a, b, x
    )


def gamma_cdf(shape: Values, x: Values) -> Values:
    """gammainc, whose series stops too soon in the lower tail of a shape above a million."""

    def approximate_by_saddlepoint(shape: Values, x: Values) -> Values:
        step = x / shape - 1
        root = -np.sqrt(2 * shape * (step - np.log1p(step)))
        density = np.exp(-root * root / 2 - LOG_ROOT_TWO_PI)
        return np.maximum(special.ndtr(root) + density * (1 / root - 1 / (step * np.sqrt(shape))), 0.0)

    if not np.count_nonzero(shape > 1e6):
        return special.gammainc(shape, x)
    return apply_piecewise(
        (shape > 1e6) & (x < shape - 4 * np.sqrt(shape)),
        approximate_by_saddlepoint,
        special.gammainc,
        shape,
        x,
    )


def is_whole(x: float | None) -> bool:
    return x is not None and float(x).is_integer()


def apply_piecewise(
    condition: Values, first: Callable[..., Values], second: Callable[..., Values], *args: Values
) -> Values:
    """first(*args) where the condition holds and second(*args) elsewhere, each run only there."""
    true_count = np.count_nonzero(condition)
    if true_count in (0, np.size(condition)):
        return (first if true_count else second)(*args)
    shape = np.broadcast(condition, *args).shape
    mask, result = broadcast(condition, shape), np.empty(shape)
    args = tuple([broadcast(x, shape) if np.ndim(x) else x for x in args])
    for selection, function in ((mask, first), (~mask, second)):
        result[selection] = function(*[x[selection] if np.ndim(x) else x for x in args])
    return result
