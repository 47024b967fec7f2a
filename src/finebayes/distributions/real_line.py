"""Families on the whole real line. Each has a location and a scale as its last two parameters."""

# ruff: noqa: RUF012
from abc import abstractmethod
from collections.abc import Mapping

import numpy as np
from scipy import special

from finebayes.distributions.family import Family, Values
from finebayes.distributions.numerics import (
    HUGE,
    LOG_ROOT_TWO_PI,
    apply_piecewise,
    as_positive,
    clip,
    clip_score,
    normal_logsf,
)


class LocationScale(Family):
    """Subclasses give the standard member, as functions of a value and the shape parameters.

    The upper tail mirrors the lower unless a subclass says otherwise.
    """

    parameters: tuple[str, ...] = ("loc", "scale")
    constraints: Mapping[str, str] = {"scale": "scale > 0"}
    locations = ("loc",)
    scales = ("scale",)
    zero_spread = ("scale == 0", "loc")

    @abstractmethod
    def standard_logpdf(self, z: Values, *shape: Values) -> Values: ...

    @abstractmethod
    def standard_cdf(self, z: Values, *shape: Values) -> Values: ...

    @abstractmethod
    def standard_ppf(self, q: Values, *shape: Values) -> Values: ...

    def standard_sf(self, z: Values, *shape: Values) -> Values:
        return self.standard_cdf(-z, *shape)

    def standard_isf(self, q: Values, *shape: Values) -> Values:
        return -self.standard_ppf(q, *shape)

    def approximate_standard_quantile(self, z: Values, *shape: Values) -> Values:
        return -np.sign(z) * self.standard_ppf(special.ndtr(-np.abs(clip_score(z))), *shape)

    def logpdf(self, x: Values, *parameters: Values) -> Values:
        *shape, loc, scale = parameters
        scale = as_positive(scale)
        return self.standard_logpdf((x - loc) / scale, *shape) - np.log(scale)

    def cdf(self, x: Values, *parameters: Values) -> Values:
        *shape, loc, scale = parameters
        return self.standard_cdf((x - loc) / as_positive(scale), *shape)

    def sf(self, x: Values, *parameters: Values) -> Values:
        *shape, loc, scale = parameters
        return self.standard_sf((x - loc) / as_positive(scale), *shape)

    def ppf(self, q: Values, *parameters: Values) -> Values:
        *shape, loc, scale = parameters
        return loc + as_positive(scale) * self.standard_ppf(q, *shape)

    def isf(self, q: Values, *parameters: Values) -> Values:
        *shape, loc, scale = parameters
        return loc + as_positive(scale) * self.standard_isf(q, *shape)

    def approximate_quantile(self, z: Values, *parameters: Values) -> Values:
        *shape, loc, scale = parameters
        return clip(loc + as_positive(scale) * self.approximate_standard_quantile(z, *shape), -HUGE, HUGE)

    def has_smooth_ends(self, *parameters: float | None) -> bool:
        return True


class Normal(LocationScale):
    name = "Normal"
    parameters = ("mean", "sd")
    constraints = {"sd": "sd > 0"}
    locations = ("mean",)
    scales = ("sd",)
    zero_spread = ("sd == 0", "mean")
    repeated_sum = "Normal(count * mean, sqrt(count) * sd)"

    def logpdf(self, x: Values, mean: Values, sd: Values) -> Values:
        sd = as_positive(sd)
        return -(np.log(sd) + LOG_ROOT_TWO_PI) - np.square((x - mean) * (np.sqrt(0.5) / sd))

    def standard_logpdf(self, z: Values) -> Values:
        return self.logpdf(z, 0.0, 1.0)

    def standard_cdf(self, z: Values) -> Values:
        return special.ndtr(z)

    def standard_ppf(self, q: Values) -> Values:
        return special.ndtri(q)

    def approximate_quantile(self, z: Values, mean: Values, sd: Values) -> Values:
        return mean + as_positive(sd) * z


class Cauchy(LocationScale):
    name = "Cauchy"
    repeated_sum = "Cauchy(count * loc, count * scale)"
    has_power_tail = True

    def standard_logpdf(self, z: Values) -> Values:
        return -np.log(np.pi) - 2 * np.log(np.hypot(1.0, z))

    def standard_cdf(self, z: Values) -> Values:
        return np.arctan2(1.0, -z) / np.pi

    def standard_ppf(self, q: Values) -> Values:
        return np.sign(q - 0.5) / np.tan(np.pi * np.minimum(q, 1 - q))


class Logistic(LocationScale):
    name = "Logistic"

    def standard_logpdf(self, z: Values) -> Values:
        near = -np.abs(z)
        return near - 2 * np.log1p(np.exp(near))

    def standard_cdf(self, z: Values) -> Values:
        return special.expit(z)

    def standard_ppf(self, q: Values) -> Values:
        return special.logit(q)


class Laplace(LocationScale):
    name = "Laplace"
    kinks = ("loc",)

    def standard_logpdf(self, z: Values) -> Values:
        return -np.log(2) - np.abs(z)

    def standard_cdf(self, z: Values) -> Values:
        tail = np.exp(-np.abs(z)) / 2
        return np.where(z < 0, tail, 1 - tail)

    def standard_ppf(self, q: Values) -> Values:
        return np.sign(0.5 - q) * np.log(2 * np.minimum(q, 1 - q))


class Gumbel(LocationScale):
    """Of maxima."""

    name = "Gumbel"

    def standard_logpdf(self, z: Values) -> Values:
        return -np.maximum(z, -HUGE) - np.exp(-z)

    def standard_cdf(self, z: Values) -> Values:
        return np.exp(-np.exp(-z))

    def standard_sf(self, z: Values) -> Values:
        return -np.expm1(-np.exp(-z))

    def standard_ppf(self, q: Values) -> Values:
        return -np.log(-np.log(q))

    def standard_isf(self, q: Values) -> Values:
        return -np.log(-np.log1p(-q))

    def approximate_standard_quantile(self, z: Values) -> Values:
        return -np.log(-normal_logsf(-z))


class StudentT(LocationScale):
    name = "StudentT"
    parameters = ("df", "loc", "scale")
    constraints = {"df": "df > 0", "scale": "scale > 0"}
    has_power_tail = True

    def standard_logpdf(self, z: Values, df: Values) -> Values:
        df = as_positive(df)
        ratio = np.abs(z) / np.sqrt(df)
        spread = apply_piecewise(ratio < 1e100, lambda r: np.log1p(r * r), lambda r: 2 * np.log(r), ratio)
        return -(np.log(df) / 2 + special.betaln(df / 2, 0.5)) - (df + 1) / 2 * spread

    def standard_cdf(self, z: Values, df: Values) -> Values:
        def far_tail(z: Values, df: Values) -> Values:
            return np.exp(_compute_log_tail_coefficient(df) - df * np.log(-z))

        return apply_piecewise(z < -1e20, far_tail, lambda z, df: special.stdtr(df, z), z, as_positive(df))

    def standard_ppf(self, q: Values, df: Values) -> Values:
        df, tail = as_positive(df), np.minimum(q, 1 - q)
        far_tail = np.exp((_compute_log_tail_coefficient(df) - np.log(tail)) / df)
        size = apply_piecewise(
            far_tail > 1e20,
            lambda far_tail, *_: far_tail,
            lambda _, df, tail: -special.stdtrit(df, tail),
            far_tail,
            df,
            tail,
        )
        return np.sign(q - 0.5) * size

    def approximate_standard_quantile(self, z: Values, df: Values) -> Values:
        exponent = z * z / as_positive(df)
        return np.sign(z) * np.exp(exponent / 2) * np.sqrt(-df * np.expm1(-exponent))


def _compute_log_tail_coefficient(df: Values) -> Values:
    """log c, where the far tail of Student's t is c |t|^-df."""
    return (df / 2 - 1) * np.log(df) - special.betaln(df / 2, 0.5)
