"""Replace independent observations of one distribution with observations of their sufficient statistics."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from finebayes.distributions.numerics import LOG_ROOT_TWO_PI
from finebayes.expressions.algebra import ONE
from finebayes.expressions.facts import instantiate_fact
from finebayes.expressions.tree import Draw, Number, call
from finebayes.ir.evidence import Between, Exactly, Observation
from finebayes.passes.conjugacy.patterns import (
    MAX_MAGNITUDE,
    build_draw,
    combine_linear,
    is_safe_count,
    is_safe_scale,
)


class ObservedDraw(NamedTuple):
    draw: Draw
    value: float
    is_censored: bool = False
    """Whether the draw is only known to exceed `value`."""

    @property
    def observation(self) -> Observation:
        return Between(self.value, math.inf, includes_low=False) if self.is_censored else Exactly(self.value)


class Statistics(NamedTuple):
    """Sufficient statistics, whose likelihood times exp(log_constant) is that of the observations."""

    primary: ObservedDraw
    """The sum of the observations, or their mean for a normal distribution."""
    log_constant: float
    sum_of_squares: ObservedDraw | None = None
    """For a normal distribution with an unknown sd."""


def can_pool(draw: Draw, observation: Observation) -> bool:
    """Whether `observation` lies in the support of `draw` and has a sufficient statistic."""
    family, first_parameter = draw.family.name, draw.args[0]
    if isinstance(observation, Between):
        is_censored = observation.high == math.inf and is_safe_scale(observation.low)
        return is_censored and family == "Gamma" and first_parameter == ONE
    if not isinstance(observation, Exactly):
        return False
    value = float(observation.value)
    match family, first_parameter:
        case "Normal", _:
            return abs(value) < MAX_MAGNITUDE
        case "LogNormal", _:
            return is_safe_scale(value)
        case "Poisson", _:
            return is_safe_count(value)
        case "Gamma", Number(shape):
            return is_safe_scale(value) and is_safe_scale(shape)
        case "Binomial", Number(trials):
            return is_safe_count(value) and is_safe_count(trials - value)
    return False


def pool_observations(draw: Draw, observations: Sequence[Observation]) -> Statistics | None:
    """Pool observations that satisfy `can_pool`. Return None if a statistic is degenerate or overflows."""
    family = draw.family
    values = [observation.value for observation in observations if isinstance(observation, Exactly)]
    if family.name == "Normal":
        return _pool_normal(draw, values, 0.0)
    if family.name == "LogNormal":
        logs = list(map(math.log, values))
        return _pool_normal(draw, logs, -math.fsum(logs))
    total = math.fsum(values + [each.low for each in observations if isinstance(each, Between)])
    if not values:
        return Statistics(
            ObservedDraw(build_draw("Exponential", draw.args[-1]), total, is_censored=True), 0.0
        )
    parameters = instantiate_fact(family.repeated_sum, draw, count=Number(len(values))).args
    sum_draw = Draw(family, tuple(combine_linear((1, parameter)) for parameter in parameters))
    log_constant = math.fsum(compute_log_base_measure(draw, value) for value in values)
    log_constant -= compute_log_base_measure(sum_draw, total)
    if family.name == "Poisson":  # the likelihood of the sum has (count * mean)^total for mean^total
        log_constant -= total * math.log(len(values))
    return Statistics(ObservedDraw(sum_draw, total), log_constant)


def compute_log_base_measure(draw: Draw, value: float) -> float:
    """Return the term of a gamma, binomial or Poisson log likelihood that is free of the last parameter."""
    match draw.family.name, draw.args[0]:
        case "Gamma", Number(shape):
            return (shape - 1) * math.log(value) - math.lgamma(shape)
        case "Binomial", Number(trials):
            return compute_log_binomial(trials, value)
    return -math.lgamma(value + 1)


def compute_log_binomial(n: float, k: float) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def _pool_normal(draw: Draw, values: list[float], log_constant: float) -> Statistics | None:
    """The sample mean is normal, and the sum of squared deviations is an independent gamma variable."""
    (mean, sd), count = draw.args, len(values)
    if count == 1:
        return Statistics(ObservedDraw(build_draw("Normal", mean, sd), values[0]), log_constant)
    # Differences from the first value are exact for nearby values; differences from the mean are not.
    shifted = [value - values[0] for value in values]
    shifted_mean = math.fsum(shifted) / count
    squares = math.fsum((value - shifted_mean) ** 2 for value in shifted)
    mean_draw = build_draw("Normal", mean, combine_linear((count**-0.5, sd)))
    sample_mean = ObservedDraw(mean_draw, values[0] + shifted_mean)
    log_constant -= math.log(count) / 2
    if isinstance(sd, Number):
        if not is_safe_scale(sd.value):
            return None
        log_constant -= (count - 1) * (math.log(sd.value) + LOG_ROOT_TWO_PI) + squares / (2 * sd.value**2)
        return Statistics(sample_mean, log_constant) if math.isfinite(log_constant) else None
    if not is_safe_scale(squares):
        return None
    shape = (count - 1) / 2
    squares_draw = build_draw("Gamma", shape, call("div", squares / 2, call("pow", sd, 2)))
    log_constant += math.lgamma(shape) - shape * math.log(math.pi * squares)
    return Statistics(sample_mean, log_constant, ObservedDraw(squares_draw, 1.0))
