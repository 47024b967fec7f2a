"""Continuous families that are bounded below, and usually unbounded above."""

# ruff: noqa: RUF012
from abc import abstractmethod

import numpy as np
from scipy import special

from finebayes.distributions.family import Family, Values
from finebayes.distributions.numerics import (
    HUGE,
    LOG_ROOT_TWO_PI,
    TINY,
    apply_piecewise,
    as_positive,
    clip,
    gamma_cdf,
    is_whole,
    log1mexp,
    mask_invalid,
    mask_outside,
    multiply_log,
    normal_logsf,
)
from finebayes.distributions.saddlepoint import compute_log_poisson, is_large


class HazardFamily(Family):
    """A family with a closed form for the cumulative hazard, -log P(X > x), and for its inverse."""

    support = ("0", "inf")

    @abstractmethod
    def cumulative_hazard(self, x: Values, *parameters: Values) -> Values: ...

    @abstractmethod
    def invert_hazard(self, hazard: Values, *parameters: Values) -> Values: ...

    def cdf(self, x: Values, *parameters: Values) -> Values:
        return -np.expm1(-self.cumulative_hazard(x, *parameters))

    def sf(self, x: Values, *parameters: Values) -> Values:
        return np.exp(-self.cumulative_hazard(x, *parameters))

    def ppf(self, q: Values, *parameters: Values) -> Values:
        return self.invert_hazard(-np.log1p(-q), *parameters)

    def isf(self, q: Values, *parameters: Values) -> Values:
        return self.invert_hazard(0.0 - np.log(q), *parameters)

    def approximate_quantile(self, z: Values, *parameters: Values) -> Values:
        return np.minimum(self.invert_hazard(-normal_logsf(z), *parameters), HUGE)

    def has_smooth_ends(self, *parameters: Values) -> bool:
        return True


class Exponential(HazardFamily):
    name = "Exponential"
    parameters = ("rate",)
    reciprocal = "mean"
    constraints = {"rate": "rate > 0"}
    scales = ("rate",)
    repeated_sum = "Gamma(count, rate=rate)"

    def logpdf(self, x: Values, rate: Values) -> Values:
        return np.log(as_positive(rate)) - rate * np.where(x < 0, np.inf, x)

    def cumulative_hazard(self, x: Values, rate: Values) -> Values:
        return as_positive(rate) * np.maximum(x, 0.0)

    def invert_hazard(self, hazard: Values, rate: Values) -> Values:
        return hazard / as_positive(rate)


class Weibull(HazardFamily):
    name = "Weibull"
    parameters = ("shape", "scale")
    constraints = {"shape": "shape > 0", "scale": "scale > 0"}
    scales = ("scale",)

    def logpdf(self, x: Values, shape: Values, scale: Values) -> Values:
        log_z = np.log(np.maximum(x, 0.0) / scale)
        kernel = multiply_log(shape - 1, np.minimum(log_z, np.log(HUGE))) - np.exp(shape * log_z)
        return np.log(as_positive(shape) / as_positive(scale)) + mask_outside(kernel, x < 0)

    def cumulative_hazard(self, x: Values, shape: Values, scale: Values) -> Values:
        return (np.maximum(x, 0.0) / mask_invalid(scale, (scale > 0) & (shape > 0))) ** shape

    def invert_hazard(self, hazard: Values, shape: Values, scale: Values) -> Values:
        return mask_invalid(scale, (scale > 0) & (shape > 0)) * hazard ** (1 / as_positive(shape))

    def approximate_quantile(self, z: Values, *parameters: Values) -> Values:
        return np.maximum(super().approximate_quantile(z, *parameters), TINY)

    def has_smooth_ends(self, shape: float | None, scale: float | None) -> bool:
        return is_whole(shape)


class Pareto(HazardFamily):
    name = "Pareto"
    parameters = ("shape", "scale")
    support = ("scale", "inf")
    constraints = {"shape": "shape > 0", "scale": "scale > 0"}
    infimum = 0.0
    scales = ("scale",)
    has_power_tail = True

    def logpdf(self, x: Values, shape: Values, scale: Values) -> Values:
        kernel = -(shape + 1) * np.log(np.divide(x, scale))
        return np.log(as_positive(shape) / as_positive(scale)) + mask_outside(kernel, x < scale)

    def cumulative_hazard(self, x: Values, shape: Values, scale: Values) -> Values:
        return as_positive(shape) * np.log1p(np.maximum(x - scale, 0.0) / as_positive(scale))

    def invert_hazard(self, hazard: Values, shape: Values, scale: Values) -> Values:
        return as_positive(scale) * np.exp(hazard / as_positive(shape))


class GeneralizedPareto(HazardFamily):
    name = "GeneralizedPareto"
    parameters = ("shape", "loc", "scale")
    support = ("loc", "if(shape < 0, loc - scale / shape, inf)")
    constraints = {"scale": "scale > 0"}
    locations = ("loc",)
    scales = ("scale",)
    zero_spread = ("scale == 0", "loc")
    has_power_tail = True

    def logpdf(self, x: Values, shape: Values, loc: Values, scale: Values) -> Values:
        kernel = -(1 + shape) * np.minimum(self.cumulative_hazard(x, shape, loc, scale), np.finfo(float).max)
        return mask_outside(kernel, (x < loc) | (shape * (x - loc) < -scale)) - np.log(as_positive(scale))

    def cumulative_hazard(self, x: Values, shape: Values, loc: Values, scale: Values) -> Values:
        z = np.maximum(x - loc, 0.0) / as_positive(scale)
        return np.where(shape == 0, z, np.log1p(np.maximum(shape * z, -1.0)) / shape)

    def invert_hazard(self, hazard: Values, shape: Values, loc: Values, scale: Values) -> Values:
        return loc + as_positive(scale) * np.where(shape == 0, hazard, np.expm1(shape * hazard) / shape)

    def has_smooth_ends(self, shape: float | None, loc: float | None, scale: float | None) -> bool:
        return shape is not None and (shape >= 0 or is_whole(1 / shape))


class LogNormal(Family):
    name = "LogNormal"
    parameters = ("mu", "sigma")
    support = ("0", "inf")
    constraints = {"sigma": "sigma > 0"}
    zero_spread = ("sigma == 0", "exp(mu)")

    def logpdf(self, x: Values, mu: Values, sigma: Values) -> Values:
        sigma, log_x = as_positive(sigma), np.log(np.maximum(x, 0.0))
        distance = np.square((log_x - mu) * (np.sqrt(0.5) / sigma))
        return -(np.log(sigma) + LOG_ROOT_TWO_PI) - np.maximum(log_x, -HUGE) - distance

    def cdf(self, x: Values, mu: Values, sigma: Values) -> Values:
        return special.ndtr((np.log(np.maximum(x, 0.0)) - mu) / as_positive(sigma))

    def sf(self, x: Values, mu: Values, sigma: Values) -> Values:
        return special.ndtr((mu - np.log(np.maximum(x, 0.0))) / as_positive(sigma))

    def ppf(self, q: Values, mu: Values, sigma: Values) -> Values:
        return np.exp(mu + as_positive(sigma) * special.ndtri(q))

    def isf(self, q: Values, mu: Values, sigma: Values) -> Values:
        return np.exp(mu - as_positive(sigma) * special.ndtri(q))

    def approximate_quantile(self, z: Values, mu: Values, sigma: Values) -> Values:
        return np.exp(clip(mu + as_positive(sigma) * z, -690.0, 690.0))


def approximate_gamma_quantile(z: Values, shape: Values) -> Values:
    """Roughly the quantile of Gamma(shape, rate=1) at the normal score z."""

    def approximate_small_shape(z: Values, shape: Values) -> Values:
        # The CDF is near (1 - exp(-x / c))^shape, with c chosen to match it at 0.
        return -np.exp(special.gammaln(shape + 1) / shape) * log1mexp(normal_logsf(-z) / shape)

    def approximate_large_shape(z: Values, shape: Values) -> Values:
        # The signed root of the deviance is near normal.
        step = np.abs(z) / np.sqrt(shape)
        deviation = step * (1 + 0.4 * step)
        return shape * np.where(z > 0, 1 + deviation, np.exp(-deviation))

    def blend(z: Values, shape: Values) -> Values:
        weight = np.maximum(shape - 1, 0.0)
        return (1 - weight) * approximate_small_shape(z, shape) + weight * approximate_large_shape(z, shape)

    return np.maximum(apply_piecewise(shape < 2, blend, approximate_large_shape, z, as_positive(shape)), TINY)


class Gamma(Family):
    name = "Gamma"
    parameters = ("shape", "rate")
    reciprocal = "scale"
    support = ("0", "inf")
    constraints = {"shape": "shape > 0", "rate": "rate > 0"}
    scales = ("rate",)
    repeated_sum = "Gamma(count * shape, rate=rate)"

    def logpdf(self, x: Values, shape: Values, rate: Values) -> Values:
        if is_large(shape):
            return mask_outside(
                compute_log_poisson(as_positive(shape) - 1, as_positive(rate) * x) + np.log(rate), x < 0
            )
        # The logarithm is taken of x alone, which is much smaller than the grid as a rule.
        log_x = np.log(clip(x, 5e-324, HUGE))
        norm = as_positive(shape) * np.log(as_positive(rate)) - special.gammaln(shape)
        result = norm + (shape - 1) * log_x - rate * np.where(x < 0, np.inf, x)
        if np.count_nonzero(x == 0):
            return np.where(x == 0, norm + special.xlogy(shape - 1, 0.0), result)
        return result

    def cdf(self, x: Values, shape: Values, rate: Values) -> Values:
        return gamma_cdf(as_positive(shape), np.maximum(x, 0.0) * as_positive(rate))

    def sf(self, x: Values, shape: Values, rate: Values) -> Values:
        return special.gammaincc(as_positive(shape), np.maximum(x, 0.0) * as_positive(rate))

    def ppf(self, q: Values, shape: Values, rate: Values) -> Values:
        return special.gammaincinv(as_positive(shape), q) / as_positive(rate)

    def isf(self, q: Values, shape: Values, rate: Values) -> Values:
        return special.gammainccinv(as_positive(shape), q) / as_positive(rate)

    def approximate_quantile(self, z: Values, shape: Values, rate: Values) -> Values:
        return clip(approximate_gamma_quantile(z, shape) / as_positive(rate), TINY, HUGE)

    def has_smooth_ends(self, shape: float | None, rate: float | None) -> bool:
        return is_whole(shape)


class ChiSquared(Family):
    name = "ChiSquared"
    parameters = ("df",)
    support = ("0", "inf")
    constraints = {"df": "df > 0"}
    repeated_sum = "ChiSquared(count * df)"
    _gamma = Gamma()

    def logpdf(self, x: Values, df: Values) -> Values:
        return self._gamma.logpdf(x, df / 2, 0.5)

    def cdf(self, x: Values, df: Values) -> Values:
        return self._gamma.cdf(x, df / 2, 0.5)

    def sf(self, x: Values, df: Values) -> Values:
        return self._gamma.sf(x, df / 2, 0.5)

    def ppf(self, q: Values, df: Values) -> Values:
        return self._gamma.ppf(q, df / 2, 0.5)

    def isf(self, q: Values, df: Values) -> Values:
        return self._gamma.isf(q, df / 2, 0.5)

    def approximate_quantile(self, z: Values, df: Values) -> Values:
        return self._gamma.approximate_quantile(z, df / 2, 0.5)

    def has_smooth_ends(self, df: float | None) -> bool:
        return df is not None and is_whole(df / 2)


class InverseGamma(Family):
    name = "InverseGamma"
    parameters = ("shape", "scale")
    support = ("0", "inf")
    constraints = {"shape": "shape > 0", "scale": "scale > 0"}
    scales = ("scale",)
    has_power_tail = True

    def logpdf(self, x: Values, shape: Values, scale: Values) -> Values:
        kernel = -(shape + 1) * np.log(x) - np.divide(scale, x)
        return (
            as_positive(shape) * np.log(as_positive(scale))
            - special.gammaln(shape)
            + mask_outside(kernel, x <= 0)
        )

    def cdf(self, x: Values, shape: Values, scale: Values) -> Values:
        return special.gammaincc(as_positive(shape), as_positive(scale) / np.abs(np.maximum(x, 0.0)))

    def sf(self, x: Values, shape: Values, scale: Values) -> Values:
        return gamma_cdf(as_positive(shape), as_positive(scale) / np.abs(np.maximum(x, 0.0)))

    def ppf(self, q: Values, shape: Values, scale: Values) -> Values:
        return as_positive(scale) / special.gammainccinv(as_positive(shape), q)

    def isf(self, q: Values, shape: Values, scale: Values) -> Values:
        return as_positive(scale) / special.gammaincinv(as_positive(shape), q)

    def approximate_quantile(self, z: Values, shape: Values, scale: Values) -> Values:
        return np.minimum(as_positive(scale) / approximate_gamma_quantile(-z, shape), HUGE)
