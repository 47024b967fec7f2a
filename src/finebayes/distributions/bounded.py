"""Continuous families on a bounded interval."""

# ruff: noqa: RUF012
import numpy as np
from scipy import special

from finebayes.distributions.family import Family, Values
from finebayes.distributions.half_line import approximate_gamma_quantile
from finebayes.distributions.numerics import (
    TINY,
    apply_piecewise,
    as_positive,
    beta_sf,
    clip,
    is_whole,
    mask_invalid,
    mask_outside,
)
from finebayes.distributions.saddlepoint import compute_log_binomial, is_large

_BELOW_ONE = np.nextafter(1.0, 0.0)
_ORDERED = {"high": "high > low", "mode": "mode >= low and mode <= high"}


class ExactQuantileFamily(Family):
    """A family whose exact quantiles are cheap enough for `approximate_quantile`."""

    def approximate_quantile(self, z: Values, *parameters: Values) -> Values:
        tail = special.ndtr(-np.abs(z))
        return np.where(z < 0, self.ppf(tail, *parameters), self.isf(tail, *parameters))

    def has_smooth_ends(self, *parameters: float | None) -> bool:
        return True


class Uniform(ExactQuantileFamily):
    name = "Uniform"
    parameters = support = ("low", "high")
    constraints = {"high": "high > low"}
    locations = ("low", "high")
    zero_spread = ("low == high", "low")

    def logpdf(self, x: Values, low: Values, high: Values) -> Values:
        return mask_outside(0.0 * np.sign(x), (x < low) | (x > high)) - np.log(as_positive(high - low))

    def cdf(self, x: Values, low: Values, high: Values) -> Values:
        return clip((x - low) / as_positive(high - low), 0.0, 1.0)

    def sf(self, x: Values, low: Values, high: Values) -> Values:
        return clip((high - x) / as_positive(high - low), 0.0, 1.0)

    def ppf(self, q: Values, low: Values, high: Values) -> Values:
        return np.minimum(low + q * as_positive(high - low), high)

    def isf(self, q: Values, low: Values, high: Values) -> Values:
        return np.maximum(high - q * as_positive(high - low), low)


def _compute_width(low: Values, mode: Values, high: Values) -> Values:
    return mask_invalid(high - low, (low < high) & (low <= mode) & (mode <= high))


class Triangular(ExactQuantileFamily):
    name = "Triangular"
    parameters = ("low", "mode", "high")
    support = ("low", "high")
    kinks = ("mode",)
    constraints = _ORDERED
    locations = ("low", "mode", "high")
    zero_spread = ("low == high and low == mode", "low")

    def logpdf(self, x: Values, low: Values, mode: Values, high: Values) -> Values:
        height = np.fmin(np.divide(x - low, mode - low), np.divide(high - x, high - mode))
        return np.log(np.maximum(height, 0.0) * (2 / _compute_width(low, mode, high)))

    def cdf(self, x: Values, low: Values, mode: Values, high: Values) -> Values:
        rising, falling = clip(x, low, mode) - low, clip(x, mode, high) - mode
        rise, fall = np.maximum(mode - low, TINY), np.maximum(high - mode, TINY)
        area = rising * (rising / rise) + falling * (2 - falling / fall)
        return np.minimum(area / _compute_width(low, mode, high), 1.0)

    def sf(self, x: Values, low: Values, mode: Values, high: Values) -> Values:
        return self.cdf(-x, -high, -mode, -low)

    def ppf(self, q: Values, low: Values, mode: Values, high: Values) -> Values:
        width = _compute_width(low, mode, high)
        rise, fall = (mode - low) / width, (high - mode) / width
        falling = (q + rise * (1 - q)) / (1 + np.sqrt((1 - q) * fall))
        return np.minimum(low + width * np.where(q < rise, np.sqrt(q * rise), falling), high)

    def isf(self, q: Values, low: Values, mode: Values, high: Values) -> Values:
        return -self.ppf(q, -high, -mode, -low)


def _compute_beta_quantile(q: Values, a: Values, b: Values) -> Values:
    """SciPy's inverse fails for some tiny quantiles, where the leading power is exact."""
    leading = np.exp((np.log(q * a) + special.betaln(a, b)) / a)
    return apply_piecewise(
        leading * (1 + b) < 1e-15,
        lambda x, *_: x,
        lambda _, *args: special.betaincinv(*args),
        leading,
        a,
        b,
        q,
    )


class Beta(Family):
    name = "Beta"
    parameters = ("a", "b")
    support = ("0", "1")
    constraints = {"a": "a > 0", "b": "b > 0"}

    def logpdf(self, x: Values, a: Values, b: Values) -> Values:
        if is_large(np.minimum(a, b)):
            log_mass = compute_log_binomial(as_positive(a) - 1, as_positive(b) - 1, x)
            return mask_outside(log_mass + np.log(a + b - 1), (x < 0) | (x > 1))
        if np.all((x > 0) & (x < 1)):
            kernel = (a - 1) * np.log(x) + (b - 1) * np.log1p(-x)
        else:
            kernel = mask_outside(special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x), (x < 0) | (x > 1))
        return kernel - special.betaln(as_positive(a), as_positive(b))

    def cdf(self, x: Values, a: Values, b: Values) -> Values:
        return special.betainc(as_positive(a), as_positive(b), clip(x, 0.0, 1.0))

    def sf(self, x: Values, a: Values, b: Values) -> Values:
        return beta_sf(as_positive(a), as_positive(b), clip(x, 0.0, 1.0))

    def ppf(self, q: Values, a: Values, b: Values) -> Values:
        return _compute_beta_quantile(q, as_positive(a), as_positive(b))

    def isf(self, q: Values, a: Values, b: Values) -> Values:
        a, b = as_positive(a), as_positive(b)
        x = 1 - _compute_beta_quantile(q, b, a)
        return apply_piecewise(
            x < 1e-4, lambda _, *args: special.betainccinv(*args), lambda x, *_: x, x, a, b, q
        )

    def approximate_quantile(self, z: Values, a: Values, b: Values) -> Values:
        # A ratio of two gammas, which share the score between them.
        odds_against = approximate_gamma_quantile(-0.88 * z, b) / approximate_gamma_quantile(0.88 * z, a)
        return clip(1 / (1 + odds_against), TINY, _BELOW_ONE)

    def has_smooth_ends(self, a: float | None, b: float | None) -> bool:
        return is_whole(a) and is_whole(b)


def _convert_pert_to_beta(low: Values, mode: Values, high: Values) -> tuple[Values, Values, Values]:
    """The width, and the two shapes of the beta that it stretches."""
    width = _compute_width(low, mode, high)
    return width, 1 + 4 * (mode - low) / width, 1 + 4 * (high - mode) / width


class Pert(Family):
    name = "PERT"
    parameters = ("low", "mode", "high")
    support = ("low", "high")
    constraints = _ORDERED
    locations = ("low", "mode", "high")
    zero_spread = ("low == high and low == mode", "low")
    _beta = Beta()

    def logpdf(self, x: Values, low: Values, mode: Values, high: Values) -> Values:
        width, a, b = _convert_pert_to_beta(low, mode, high)
        return self._beta.logpdf((x - low) / width, a, b) - np.log(width)

    def cdf(self, x: Values, low: Values, mode: Values, high: Values) -> Values:
        width, a, b = _convert_pert_to_beta(low, mode, high)
        return self._beta.cdf((x - low) / width, a, b)

    def sf(self, x: Values, low: Values, mode: Values, high: Values) -> Values:
        return self.cdf(-x, -high, -mode, -low)

    def ppf(self, q: Values, low: Values, mode: Values, high: Values) -> Values:
        width, a, b = _convert_pert_to_beta(low, mode, high)
        return np.minimum(low + width * self._beta.ppf(q, a, b), high)

    def isf(self, q: Values, low: Values, mode: Values, high: Values) -> Values:
        return -self.ppf(q, -high, -mode, -low)

    def approximate_quantile(self, z: Values, low: Values, mode: Values, high: Values) -> Values:
        width, a, b = _convert_pert_to_beta(low, mode, high)
        return np.minimum(low + width * self._beta.approximate_quantile(z, a, b), high)

    def has_smooth_ends(self, low: float | None, mode: float | None, high: float | None) -> bool:
        if low is None or mode is None or high is None or low >= high:
            return False
        return is_whole(4 * (mode - low) / (high - low))
