"""Families of counts."""

# ruff: noqa: RUF012
from collections.abc import Callable

import numpy as np
from scipy import special

from finebayes.distributions.family import Family, Values
from finebayes.distributions.half_line import approximate_gamma_quantile
from finebayes.distributions.integer import IntegerFamily
from finebayes.distributions.numerics import (
    HUGE,
    TINY,
    as_positive,
    as_probability,
    beta_sf,
    clip,
    gamma_cdf,
    mask_invalid,
    mask_outside,
    multiply_log,
    normal_logsf,
)
from finebayes.distributions.saddlepoint import compute_log_binomial, compute_log_poisson, is_large

_PROBABILITY = "p >= 0 and p <= 1"
_POSITIVE_PROBABILITY = "p > 0 and p <= 1"


def _format_count_constraint(name: str) -> str:
    return f"{name} >= 0 and {name} == floor({name})"


def _compute_log_choose(n: Values, k: Values) -> Values:
    return -np.log1p(n) - special.betaln(k + 1, n - k + 1)


def _approximate_poisson_quantile(z: Values, mean: Values) -> Values:
    root = np.sqrt(np.maximum(mean, TINY))
    step = z / root
    above = z * root + z * z / (6 + 1.4 * np.log1p(step * step / 2))
    below = np.maximum(1 + np.minimum(step, 0.0) / np.sqrt(2), 0.0) ** np.sqrt(2)
    return np.where(z > 0, mean + np.sign(mean) * above, mean * below)


def _approximate_binomial_quantile(z: Values, n: Values, p: Values) -> Values:
    """The rarer of successes and failures is near a Poisson count, with the score scaled to its variance."""
    successes = np.minimum(_approximate_poisson_quantile(z * np.sqrt(1 - p), n * p), n)
    failures = np.minimum(_approximate_poisson_quantile(-z * np.sqrt(p), n * (1 - p)), n)
    weight = clip(5 * p - 2, 0.0, 1.0)
    return np.minimum((1 - weight) * successes + weight * (n - failures), n)


class Poisson(IntegerFamily):
    name = "Poisson"
    parameters = ("mean",)
    support = ("0", "inf")
    constraints = {"mean": "mean >= 0"}
    repeated_sum = "Poisson(count * mean)"

    def compute_support(self, mean: Values) -> tuple[Values, Values]:
        return 0.0, np.where(mean == 0, 0.0, np.inf)

    def logpdf(self, x: Values, mean: Values) -> Values:
        k = clip(x, 0.0, HUGE)
        if is_large(k):
            return mask_outside(compute_log_poisson(k, mask_invalid(mean, mean >= 0)), x < 0)
        return (
            multiply_log(k, np.log(mean))
            - mask_invalid(mean, mean >= 0)
            + mask_outside(-special.gammaln(k + 1), x < 0)
        )

    def cdf(self, x: Values, mean: Values) -> Values:
        return special.pdtr(clip(x, 0.0, HUGE), mean) * (x >= 0)

    def sf(self, x: Values, mean: Values) -> Values:
        return np.maximum(gamma_cdf(np.floor(clip(x, 0.0, HUGE)) + 1, mean), x < 0)

    def approximate_quantile(self, z: Values, mean: Values) -> Values:
        return _approximate_poisson_quantile(z, mask_invalid(mean, mean >= 0))


class Binomial(IntegerFamily):
    name = "Binomial"
    parameters = ("n", "p")
    support = ("0", "n")
    constraints = {"n": _format_count_constraint("n"), "p": _PROBABILITY}
    whole_parameters = ("n",)
    repeated_sum = "Binomial(count * n, p)"

    def compute_support(self, n: Values, p: Values) -> tuple[Values, Values]:
        return np.where(p >= 1, np.floor(n), 0.0), np.where(p <= 0, 0.0, np.floor(n))

    def logpdf(self, x: Values, n: Values, p: Values) -> Values:
        p, k = as_probability(p), clip(x, 0.0, mask_invalid(n, n >= 0))
        outside = (n >= 0) & ((x < 0) | (x > n))
        if is_large(n):
            return mask_outside(compute_log_binomial(k, n - k, p), outside)
        log_coefficient = mask_outside(_compute_log_choose(n, k), outside)
        return log_coefficient + multiply_log(k, np.log(p)) + multiply_log(n - k, np.log1p(-p))

    def cdf(self, x: Values, n: Values, p: Values) -> Values:
        p, k = as_probability(p), np.floor(x)
        inside = beta_sf(k + 1, n - k, p)
        return np.where(k < 0, 0.0, np.where(k >= n, 1.0, inside)) + 0 * mask_invalid(p, n >= 0)

    def sf(self, x: Values, n: Values, p: Values) -> Values:
        p, k = as_probability(p), np.floor(x)
        inside = special.betainc(k + 1, n - k, p)
        return np.where(k < 0, 1.0, np.where(k >= n, 0.0, inside)) + 0 * mask_invalid(p, n >= 0)

    def approximate_quantile(self, z: Values, n: Values, p: Values) -> Values:
        return _approximate_binomial_quantile(z, mask_invalid(n, n >= 0), as_probability(p))


class NegativeBinomial(IntegerFamily):
    """Failures before the n-th success; n need not be whole."""

    name = "NegativeBinomial"
    parameters = ("n", "p")
    support = ("0", "inf")
    constraints = {"n": "n > 0", "p": _POSITIVE_PROBABILITY}
    repeated_sum = "NegativeBinomial(count * n, p)"

    def compute_support(self, n: Values, p: Values) -> tuple[Values, Values]:
        return 0.0, np.where(p >= 1, 0.0, np.inf)

    def logpdf(self, x: Values, n: Values, p: Values) -> Values:
        n, p, k = as_positive(n), as_positive(as_probability(p)), clip(x, 0.0, HUGE)
        if is_large(n, k):
            return mask_outside(compute_log_binomial(n, k, p) - np.log1p(k / n), x < 0)
        log_coefficient = -np.log(n + k) - special.betaln(n, k + 1)
        return n * np.log(p) + mask_outside(log_coefficient, x < 0) + multiply_log(k, np.log1p(-p))

    def cdf(self, x: Values, n: Values, p: Values) -> Values:
        k = np.floor(clip(x, 0.0, HUGE))
        return special.betainc(as_positive(n), k + 1, as_positive(as_probability(p))) * (x >= 0)

    def sf(self, x: Values, n: Values, p: Values) -> Values:
        k = np.floor(clip(x, 0.0, HUGE))
        return np.maximum(beta_sf(as_positive(n), k + 1, as_positive(as_probability(p))), x < 0)

    def approximate_quantile(self, z: Values, n: Values, p: Values) -> Values:
        # A Poisson count with a gamma mean: the two share the score.
        p = as_positive(as_probability(p))
        mean = approximate_gamma_quantile(z * np.sqrt(1 - p), n) * ((1 - p) / p)
        return _approximate_poisson_quantile(z * np.sqrt(p), np.minimum(mean, HUGE))


def _compute_log_failure(p: Values) -> Values:
    return np.maximum(np.log1p(-as_positive(as_probability(p))), -HUGE)


class Geometric(Family):
    """Failures before the first success."""

    name = "Geometric"
    parameters = ("p",)
    integer = True
    support = ("0", "inf")
    constraints = {"p": _POSITIVE_PROBABILITY}
    repeated_sum = "NegativeBinomial(count, p)"

    def logpdf(self, x: Values, p: Values) -> Values:
        p = as_positive(as_probability(p))
        return np.log(p) + mask_outside(multiply_log(x, np.log1p(-p)), x < 0)

    def cdf(self, x: Values, p: Values) -> Values:
        return -np.expm1(np.maximum(np.floor(x) + 1, 0.0) * _compute_log_failure(p))

    def sf(self, x: Values, p: Values) -> Values:
        return np.exp(np.maximum(np.floor(x) + 1, 0.0) * _compute_log_failure(p))

    def ppf(self, q: Values, p: Values) -> Values:
        return np.maximum(np.ceil(np.log1p(-q) / _compute_log_failure(p) * (1 - 1e-15)) - 1, 0.0)

    def isf(self, q: Values, p: Values) -> Values:
        return np.maximum(np.ceil(np.log(q) / _compute_log_failure(p) * (1 - 1e-15)) - 1, 0.0)

    def approximate_quantile(self, z: Values, p: Values) -> Values:
        return clip(normal_logsf(z) / _compute_log_failure(p) - 0.5, 0.0, HUGE)


class Hypergeometric(IntegerFamily):
    name = "Hypergeometric"
    parameters = ("population", "successes", "draws")
    support = ("max(0, draws + successes - population)", "min(successes, draws)")
    constraints = {
        "population": _format_count_constraint("population"),
        "successes": _format_count_constraint("successes") + " and successes <= population",
        "draws": _format_count_constraint("draws") + " and draws <= population",
    }
    whole_parameters = ("population", "successes", "draws")

    def compute_support(self, population: Values, successes: Values, draws: Values) -> tuple[Values, Values]:
        high = np.minimum(successes, draws)
        is_valid = (high >= 0) & (np.maximum(successes, draws) <= population)
        return mask_invalid(np.maximum(draws + successes - population, 0.0), is_valid), mask_invalid(
            high, is_valid
        )

    def logpdf(self, x: Values, population: Values, successes: Values, draws: Values) -> Values:
        low, high = self.compute_support(population, successes, draws)
        k = clip(x, low, high)
        choose: Callable[[Values, Values], Values] = _compute_log_choose
        if is_large(population):  # the powers of any common probability cancel
            choose = lambda n, k: compute_log_binomial(k, n - k, draws / population)  # noqa: E731
        log_coefficient = choose(successes, k) + choose(population - successes, draws - k)
        return mask_outside(log_coefficient - choose(population, draws), (x < low) | (x > high))

    def cdf(self, x: Values, population: Values, successes: Values, draws: Values) -> Values:
        k = clip(np.floor(x), -1.0, draws)
        is_lower_tail = k * population < successes * draws
        # Sum the shorter tail. The upper tail of the successes is the lower tail of the failures.
        tail = self._sum_lower_tail(
            np.where(is_lower_tail, k, draws - k - 1),
            population,
            np.where(is_lower_tail, successes, population - successes),
            draws,
        )
        return np.where(k < 0, 0 * tail, np.where(is_lower_tail, tail, 1 - tail))

    def sf(self, x: Values, population: Values, successes: Values, draws: Values) -> Values:
        return self.cdf(draws - np.floor(x) - 1, population, population - successes, draws)

    def _sum_lower_tail(self, k: Values, population: Values, successes: Values, draws: Values) -> Values:
        total = term = np.exp(self.logpdf(k, population, successes, draws))
        while np.any(term > 1e-17 * total):
            ratio = k * (population - successes - draws + k) / ((successes - k + 1) * (draws - k + 1))
            term = term * np.fmax(np.where(term > 0, ratio, 0.0), 0.0)
            total, k = total + term, k - 1
        return total

    def approximate_quantile(self, z: Values, population: Values, successes: Values, draws: Values) -> Values:
        # A binomial with the same ends and mean, its score scaled to match the variance.
        low, high = self.compute_support(population, successes, draws)
        fraction = successes / np.maximum(population, 1.0)
        p = clip((draws * fraction - low) / np.maximum(high - low, TINY), 0.0, 1.0)
        variance = draws * fraction * (1 - fraction) * (population - draws) / np.maximum(population - 1, 1.0)
        ratio = np.sqrt(variance / np.maximum((high - low) * p * (1 - p), TINY))
        return low + _approximate_binomial_quantile(z * np.minimum(ratio, 1.0), high - low, p)
