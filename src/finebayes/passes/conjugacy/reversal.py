"""Arc reversal: p(x) p(y | x) becomes p(y) p(x | y), for each conjugate pair."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from finebayes.expressions.algebra import ONE, ZERO, split_linear
from finebayes.expressions.fold import fold_constants
from finebayes.expressions.tree import Draw, Expr, Number, call
from finebayes.passes.conjugacy.beta_binomial import BETA_BINOMIAL
from finebayes.passes.conjugacy.patterns import (
    MAX_MAGNITUDE,
    build_draw,
    combine_linear,
    match_affine,
    match_multiple,
)
from finebayes.passes.conjugacy.pooling import ObservedDraw, compute_log_base_measure, compute_log_binomial
from finebayes.passes.merge_draws import NORMAL

_MAX_SD_DEPTH = 4
_MAX_OFFSET_TERMS = 3
"""These two limits keep formulas from growing with each reversal along a chain."""

IsPositive = Callable[[Expr], bool]


class Reversal(NamedTuple):
    posterior: Draw
    marginal: ObservedDraw | None
    """The marginal likelihood, as an observation. It is None if the prior's parameters are constants."""
    log_constant: float
    absorbed: list[int]
    """The indices of the observations that `posterior` is conditioned on."""


@np.errstate(all="ignore")
def reverse_arcs(
    name: str, prior: Draw, observations: Sequence[ObservedDraw], is_positive: IsPositive
) -> Reversal | None:
    """Condition the prior of variable `name` on its conjugate observations. Return None if there are none."""
    if not all(abs(arg.value) < MAX_MAGNITUDE for arg in prior.args if isinstance(arg, Number)):
        return None
    if prior.family == NORMAL:
        return _update_normal(name, prior, observations, is_positive)
    update = {"Gamma": _update_gamma, "Beta": _update_beta}.get(prior.family.name)
    is_valid = all(isinstance(arg, Number) and is_positive(arg) for arg in prior.args if not arg.names)
    return update(name, prior, observations) if update and is_valid else None


def _build_reversal(
    posterior: Draw, marginal: ObservedDraw, log_scale: float, absorbed: list[int]
) -> Reversal:
    """Evaluate the marginal likelihood if its parameters are constants."""
    parameters = [arg.value for arg in marginal.draw.args if isinstance(arg, Number)]
    if len(parameters) < len(marginal.draw.args):
        return Reversal(posterior, marginal, log_scale, absorbed)
    log_likelihood = marginal.draw.family.logpdf(np.float64(marginal.value), *parameters)
    return Reversal(posterior, None, float(log_scale + log_likelihood), absorbed)


class _Measurement(NamedTuple):
    """An observation rescaled to Normal(x + offset, sd), with the log Jacobian of the rescaling."""

    value: float
    offset: Expr
    sd: Expr
    log_constant: float


def _match_measurement(name: str, observation: ObservedDraw) -> _Measurement | None:
    if observation.draw.family != NORMAL:
        return None
    mean, sd = observation.draw.args
    if name in sd.names or sd.depth > _MAX_SD_DEPTH or not (affine := match_affine(mean, name)):
        return None
    slope, offset = affine
    value, sd = observation.value, combine_linear((1 / abs(slope), sd))
    if isinstance(offset, Number):
        value, offset = value - offset.value, ZERO
    if abs(value / slope) > MAX_MAGNITUDE or len(split_linear(offset)[1]) > _MAX_OFFSET_TERMS:
        return None
    return _Measurement(value / slope, combine_linear((1 / slope, offset)), sd, -math.log(abs(slope)))


def _update_normal(
    name: str, prior: Draw, observations: Sequence[ObservedDraw], is_positive: IsPositive
) -> Reversal | None:
    # Squaring would hide an sd that is not positive.
    measurements = {
        i: m
        for i, each in enumerate(observations)
        if (m := _match_measurement(name, each)) and is_positive(m.sd)
    }
    direct = {i: m for i, m in measurements.items() if m.offset == ZERO and isinstance(m.sd, Number)}
    mean, sd = prior.args
    if not (direct or len(measurements) == len(observations) == 1) or not is_positive(sd):
        return None
    value, offset, noise_sd, log_constant = (
        _combine_measurements([*direct.values()]) if direct else measurements[0]
    )
    estimate = combine_linear((1, Number(value)), (-1, offset))
    marginal_sd: Expr
    if isinstance(sd, Number) and isinstance(noise_sd, Number):
        marginal_sd = Number(combined_sd := math.hypot(sd.value, noise_sd.value))
        weight, prior_weight = (sd.value / combined_sd) ** 2, (noise_sd.value / combined_sd) ** 2
        posterior_mean = combine_linear((prior_weight, mean), (weight, estimate))
        posterior = build_draw("Normal", posterior_mean, sd.value * noise_sd.value / combined_sd)
    else:
        variance = call("add", call("pow", sd, 2), call("pow", noise_sd, 2))
        terms = [call("mul", m, call("pow", s, 2)) for m, s in ((mean, noise_sd), (estimate, sd))]
        precision = call("add", call("pow", sd, -2), call("pow", noise_sd, -2))
        marginal_sd = fold_constants(call("sqrt", variance))
        posterior_mean = fold_constants(call("div", call("add", *terms), variance))
        posterior = build_draw("Normal", posterior_mean, fold_constants(call("pow", precision, -0.5)))
    marginal = build_draw("Normal", combine_linear((1, mean), (1, offset)), marginal_sd)
    absorbed = list(direct or measurements)
    return _build_reversal(posterior, ObservedDraw(marginal, value), log_constant, absorbed)


def _combine_measurements(measurements: list[_Measurement]) -> _Measurement:
    """Return the precision-weighted mean of measurements with constant sds and no offsets."""
    (sd, value), *others = sorted((m.sd.value, m.value) for m in measurements if isinstance(m.sd, Number))
    log_constant = math.fsum(measurement.log_constant for measurement in measurements)
    for other_sd, other_value in others:
        combined_sd = math.hypot(sd, other_sd)
        log_constant += NORMAL.logpdf(np.float64(other_value), value, combined_sd)
        value, sd = value + (other_value - value) * (sd / combined_sd) ** 2, sd * other_sd / combined_sd
    return _Measurement(value, ZERO, Number(sd), float(log_constant))


def _update_gamma(name: str, prior: Draw, observations: Sequence[ObservedDraw]) -> Reversal | None:
    """Update a gamma prior on x. The likelihood is x^count exp(-x exposure)."""
    count = exposure = log_constant = 0.0
    absorbed = []
    for index, (draw, value, _) in enumerate(observations):
        if (scale := match_multiple(draw.args[-1], name)) is None:
            continue
        match draw.family.name, draw.args[0]:
            case "Poisson", _:
                count, exposure = count + value, exposure + scale
                log_constant += value * math.log(scale) + compute_log_base_measure(draw, value)
            case "Gamma", Number(events):
                count, exposure = count + events, exposure + scale * value
                log_constant += events * math.log(scale) + compute_log_base_measure(draw, value)
            case "Exponential", _:  # censored
                exposure += scale * value
            case _:
                continue
        absorbed.append(index)
    if not absorbed:
        return None
    shape, rate = prior.args
    posterior = build_draw("Gamma", _add_constant(shape, count), _add_constant(rate, exposure))
    if isinstance(shape, Number) and isinstance(rate, Number):
        # `count` may be fractional. betaln gives log(Γ(shape + count) / Γ(shape)) without cancellation.
        log_constant += math.lgamma(count) - float(special.betaln(shape.value, count)) if count else 0.0
        log_constant -= count * math.log(rate.value + exposure)
        log_constant -= shape.value * math.log1p(exposure / rate.value)
        return Reversal(posterior, None, log_constant, absorbed)
    if not count.is_integer():
        return None
    probability = fold_constants(call("div", 1, call("add", 1, call("div", exposure, rate))))
    marginal = ObservedDraw(build_draw("NegativeBinomial", shape, probability), count)
    log_constant += math.lgamma(count + 1) - count * math.log(exposure)
    return Reversal(posterior, marginal, log_constant, absorbed)


def _update_beta(name: str, prior: Draw, observations: Sequence[ObservedDraw]) -> Reversal | None:
    """Update a beta prior on x. The likelihood is x^successes (1 - x)^failures."""
    successes = trials = log_constant = 0.0
    absorbed = []
    for index, (draw, value, _) in enumerate(observations):
        match draw.family.name, draw.args:
            case "Binomial", (Number(n), p) if (affine := match_affine(p, name)) in ((1, ZERO), (-1, ONE)):
                successes += value if affine == (1, ZERO) else n - value
                trials += n
                log_constant += compute_log_binomial(n, value)
                absorbed.append(index)
    if not absorbed:
        return None
    a, b = prior.args
    posterior = build_draw("Beta", _add_constant(a, successes), _add_constant(b, trials - successes))
    marginal = ObservedDraw(Draw(BETA_BINOMIAL, (Number(trials), a, b)), successes)
    return _build_reversal(
        posterior, marginal, log_constant - compute_log_binomial(trials, successes), absorbed
    )


def _add_constant(expr: Expr, number: float) -> Expr:
    return combine_linear((1, expr), (number, ONE))
