"""Integer families that list their values."""

# ruff: noqa: RUF012
import numpy as np
from scipy import special

from finebayes.distributions.family import Family, Values
from finebayes.distributions.numerics import (
    ROUNDING,
    as_probability,
    clip,
    mask_invalid,
    mask_outside,
    multiply_log,
)

ROW_SLACK = 0.01 + 1e-9
"""Probabilities whose sum is this near to 1 are rescaled."""


class Bernoulli(Family):
    name = "Bernoulli"
    parameters = ("p",)
    integer = True
    support = ("0", "1")
    constraints = {"p": "p >= 0 and p <= 1"}
    repeated_sum = "Binomial(count, p)"

    def logpdf(self, x: Values, p: Values) -> Values:
        p, k = as_probability(p), clip(x, 0.0, 1.0)
        return (
            mask_outside(0.0, (x < 0) | (x > 1))
            + multiply_log(k, np.log(p))
            + multiply_log(1 - k, np.log1p(-p))
        )

    def cdf(self, x: Values, p: Values) -> Values:
        return (1 - as_probability(p) * (x < 1)) * np.heaviside(x, 1.0)

    def sf(self, x: Values, p: Values) -> Values:
        return np.maximum(as_probability(p) * np.heaviside(1 - x, 0.0), x < 0)

    def ppf(self, q: Values, p: Values) -> Values:
        return np.heaviside(q - (1 - as_probability(p)), p >= 1)

    def isf(self, q: Values, p: Values) -> Values:
        return np.heaviside(as_probability(p) - q, p >= 1)

    def approximate_quantile(self, z: Values, p: Values) -> Values:
        return clip(0.5 + z + special.ndtri(as_probability(p)), 0.0, 1.0)


def _count_values(low: Values, high: Values) -> Values:
    return mask_invalid(high - low + 1, high >= low)


class DiscreteUniform(Family):
    name = "DiscreteUniform"
    parameters = support = ("low", "high")
    integer = True
    constraints = {"low": "low == floor(low)", "high": "high >= low and high == floor(high)"}
    whole_parameters = ("low", "high")

    def logpdf(self, x: Values, low: Values, high: Values) -> Values:
        return mask_outside(0.0 * np.sign(x), (x < low) | (x > high)) - np.log(_count_values(low, high))

    def cdf(self, x: Values, low: Values, high: Values) -> Values:
        return clip((np.floor(x) - low + 1) / _count_values(low, high), 0.0, 1.0)

    def sf(self, x: Values, low: Values, high: Values) -> Values:
        return clip((high - np.floor(x)) / _count_values(low, high), 0.0, 1.0)

    def ppf(self, q: Values, low: Values, high: Values) -> Values:
        return clip(low + np.ceil(q * _count_values(low, high) * (1 - 4e-16)) - 1, low, high)

    def isf(self, q: Values, low: Values, high: Values) -> Values:
        return clip(high - np.floor(q * _count_values(low, high) * (1 + 4e-16)), low, high)

    def approximate_quantile(self, z: Values, low: Values, high: Values) -> Values:
        return clip(low - 0.5 + special.ndtr(z) * _count_values(low, high), low, high)


def _normalize_weights(weights: tuple[Values, ...]) -> list[Values]:
    weights = tuple(mask_invalid(np.maximum(weight, 0.0), weight >= -ROUNDING) for weight in weights)
    total = sum(weights)
    total = mask_invalid(total, abs(total - 1) <= ROW_SLACK)
    return [weight / total for weight in weights]


class Categorical(Family):
    """The index of a state, given the probability of each. It takes any number of parameters."""

    name = "Categorical"
    parameters = ()
    integer = True
    support = ("0", "inf")

    def logpdf(self, x: Values, *weights: Values) -> Values:
        return np.log(
            sum(probability * (x == index) for index, probability in enumerate(_normalize_weights(weights)))
        )

    def cdf(self, x: Values, *weights: Values) -> Values:
        return sum(
            probability * np.heaviside(x - index, 1.0)
            for index, probability in enumerate(_normalize_weights(weights))
        )

    def sf(self, x: Values, *weights: Values) -> Values:
        return sum(
            probability * np.heaviside(index - x, 0.0)
            for index, probability in enumerate(_normalize_weights(weights))
        )

    def ppf(self, q: Values, *weights: Values) -> Values:
        index, below = 0 * q, 0.0
        for state, probability in enumerate(_normalize_weights(weights)):
            index = np.where((probability > 0) & ((below < q) | (below == 0)), state, index)
            below = below + probability
        return index + 0 * (below + q)

    def isf(self, q: Values, *weights: Values) -> Values:
        index, above = 0 * q, 0.0
        for state, probability in reversed(list(enumerate(_normalize_weights(weights)))):
            index = np.where((probability > 0) & (above <= q), state, index)
            above = above + probability
        return index + 0 * (above + q)

    def approximate_quantile(self, z: Values, *weights: Values) -> Values:
        index, above = 0 * z, 0.0
        for probability in _normalize_weights(weights)[:0:-1]:
            above = np.minimum(above + probability, 1.0)
            index = index + clip(0.5 + z + special.ndtri(above), 0.0, 1.0)
        return index
