"""Marginals in closed form, for the families that are closed under sums, products or conjugate updates."""

import math

import numpy as np

from finebayes.distributions.family import Family
from finebayes.distributions.registry import FAMILIES
from finebayes.marginals.distribution import Distribution

_MIN_RELATIVE_SD = 1e-3
"""Below this sd relative to the mean, central moments cancel when computed from raw ones."""


class ParametricDistribution(Distribution):
    def __init__(self, family: Family, parameters: tuple[float, ...], mean: float, variance: float) -> None:
        self.family, self.parameters, self._mean, self._variance = family, parameters, mean, variance

    def mean(self) -> float:
        return self._mean

    def var(self) -> float:
        return self._variance

    @np.errstate(all="ignore")
    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self.family.cdf(x, *self.parameters)

    @np.errstate(all="ignore")
    def sf(self, x: np.ndarray) -> np.ndarray:
        return self.family.sf(x, *self.parameters)

    @np.errstate(all="ignore")
    def pdf(self, x: np.ndarray) -> np.ndarray:
        return np.exp(self.family.logpdf(x, *self.parameters))

    @np.errstate(all="ignore")
    def ppf(self, q: np.ndarray) -> np.ndarray:
        return self.family.ppf(q, *self.parameters)

    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        return np.empty(0), np.empty(0)

    @np.errstate(all="ignore")
    def partial_moments(self, x: np.ndarray, *, above: bool) -> np.ndarray:
        tail, mean, variance = self.family.sf if above else self.family.cdf, self._mean, self._variance
        mass = tail(x, *self.parameters)
        if self.family.name == "Normal":
            first = variance * self.pdf(x) * (1 if above else -1)
            return np.array([mass, first, variance * mass + np.nan_to_num((x - mean) * first)])
        # Weighted by x or x^2, each of the other families gives another of its members.
        a, b = self.parameters
        step = b * b if self.family.name == "LogNormal" else 1.0
        first, second = mean * tail(x, a + step, b), (variance + mean**2) * tail(x, a + 2 * step, b)
        return np.array([mass, first - mean * mass, second - mean * (2 * first - mean * mass)])


def build_parametric(family: Family, parameters: tuple[float, ...]) -> ParametricDistribution | None:
    match family.name, parameters:
        case "Normal", (mean, sd) if sd > 0:
            return ParametricDistribution(family, parameters, mean, sd * sd)
        case "Exponential", (rate,):
            return build_parametric(FAMILIES["Gamma"], (1.0, rate))
        case "LogNormal", (mu, sigma) if 0 < sigma < 10 and abs(mu) < 100:
            mean = math.exp(mu + sigma**2 / 2)
            variance = mean**2 * math.expm1(sigma**2)
        case "Gamma", (shape, rate) if shape > 0 and rate > 0:
            mean, variance = shape / rate, shape / rate / rate
        case "Beta", (a, b) if a > 0 and b > 0:
            mean = a / (a + b)
            variance = mean * b / (a + b) / (a + b + 1)
        case _:
            return None
    return (
        ParametricDistribution(family, parameters, mean, variance)
        if (_MIN_RELATIVE_SD * mean) ** 2 < variance < math.inf
        else None
    )
