"""Partially centred parameterisation of a hierarchy (Papaspiliopoulos, Roberts and Sköld 2007).

Where data identify a node well, its normal score must vary nonlinearly with its parents to keep its value.
A normal or lognormal node is then drawn given one noisy pseudo-observation, so it still follows a parent
that narrows it further. Any other is drawn from a fixed distribution. A weight corrects for the change.
"""

import math
from collections.abc import Mapping

import numpy as np
from scipy import special

from finebayes.distributions.family import Values
from finebayes.distributions.registry import FAMILIES
from finebayes.engines.sampling.program import Factor, Program
from finebayes.expressions.algebra import ZERO, build_sum, negate
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.facts import get_support
from finebayes.expressions.tree import Apply, Draw, Expr, Name, Number, call

type Centers = Mapping[str, tuple[float, float]]
"""For some names, a centre and a spread in their unbounded coordinate."""

_NORMAL = FAMILIES["Normal"]
_GAUSSIAN_FAMILIES = ("Normal", "LogNormal")
_MAX_NARROWED_SD = 0.85
"""A node whose score has a smaller posterior standard deviation is identified by the data."""
_NOISE_RATIOS = np.geomspace(0.25, 16, 13)
"""The noise levels tried for a pseudo-observation, in posterior standard deviations."""


def get_fixed_support(step: Expr) -> tuple[float, float] | None:
    """That of a step which can be centred: a continuous draw with parents."""
    if (
        not isinstance(step, Draw)
        or step.family.integer
        or not step.names
        or any(a.is_random for a in step.args)
    ):
        return None
    match get_support(step):
        case Number(low), Number(high) if math.isfinite(low) or math.isinf(high):
            return low, high
    return None


def propose_centers(
    hierarchy: Mapping[str, tuple[Draw, int]],
    scores: np.ndarray,
    values: Mapping[str, np.ndarray],
    weights: np.ndarray,
) -> list[Centers]:
    """Candidates from posterior draws: the nodes with a random scale, and then all the identified ones."""
    rows = np.flatnonzero(weights > 1e-3 / len(weights))
    values, weights = {name: x[rows] for name, x in values.items()}, weights[rows] / weights[rows].sum()
    funnels: dict[str, tuple[float, float]] = {}
    narrowed = dict(funnels)
    for name, (draw, slot) in hierarchy.items():
        mean, sd = _compute_moments(x := _to_unbounded(values[name], draw), weights)
        if not 0 < sd < math.inf:
            continue
        is_narrowed = _compute_moments(scores[slot, rows], weights)[1] < _MAX_NARROWED_SD
        if draw.family.name not in _GAUSSIAN_FAMILIES:
            if is_narrowed:
                narrowed[name] = mean, 1.3 * sd
        elif draw.args[1].names or is_narrowed:
            location, spread = (evaluate(arg, values) for arg in draw.args)
            _, observed, noise = min(
                _fit_pseudo_observation(x, location, spread, sd * size, weights) for size in _NOISE_RATIOS
            )
            if noise < sd * _NOISE_RATIOS[-1]:
                (funnels if draw.args[1].names else narrowed)[name] = observed, noise
    return [centers for centers, new in ((funnels, funnels), (funnels | narrowed, narrowed)) if new]


def _compute_moments(x: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    mean = float(x @ weights)
    return mean, math.sqrt(np.square(x - mean) @ weights)


def _to_unbounded(x: np.ndarray, draw: Draw) -> np.ndarray:
    low, high = get_fixed_support(draw) or (-math.inf, math.inf)
    if math.isinf(low):
        return x
    return np.log(x - low) if math.isinf(high) else special.logit((x - low) / (high - low))


def _fit_pseudo_observation(
    x: np.ndarray, mean: Values, sd: Values, noise: float, weights: np.ndarray
) -> tuple[float, float, float]:
    """The misfit to `x` of the best pseudo-observation with this noise, its value, and `noise`."""
    gain = np.broadcast_to(sd * sd / (sd * sd + noise * noise), len(x))
    spread = noise * np.sqrt(gain)
    rest, slope = (x - (1 - gain) * mean) / spread, gain / spread
    observed = (rest * slope) @ weights / (slope * slope @ weights)
    misfit = np.log(np.square(rest - observed * slope) @ weights) / 2 + np.log(spread) @ weights
    return float(np.nan_to_num(misfit, nan=math.inf)), float(observed), noise


def apply_centering(program: Program, centers: Centers) -> None:
    """Draw each name from its centred distribution, and weight it by the ratio of the densities."""
    for name, (mean, sd) in centers.items():
        draw, ends = program.steps[name], get_fixed_support(program.steps[name])
        assert isinstance(draw, Draw) and ends is not None
        low, high = ends
        moments: tuple[Expr, Expr] = Number(mean), Number(sd)
        if draw.family.name in _GAUSSIAN_FAMILIES:
            variance = call("mul", draw.args[1], draw.args[1])
            gain = program.add_helper(call("div", variance, build_sum(variance, Number(sd * sd))), name)
            shift = call("mul", gain, build_sum(Number(mean), negate(draw.args[0])))
            moments = (
                program.add_helper(build_sum(draw.args[0], shift), name),
                call("mul", sd, call("sqrt", gain)),
            )
        t = program.add_helper(Draw(_NORMAL, moments), name)
        x: Expr = t
        log_slope: Expr = ZERO
        if math.isfinite(high):
            x = build_sum(Number(low), call("mul", high - low, call("logistic", t)))
            sides = (Apply(special.log_expit, (side,)) for side in (t, negate(t)))
            log_slope = build_sum(Number(math.log(high - low)), *sides)
        elif math.isfinite(low):
            x, log_slope = build_sum(Number(low), call("exp", t)), t
        program.steps[name] = x
        log_prior, log_proposal = (
            Apply(draw.family.logpdf, (Name(name), *draw.args)),
            Apply(_NORMAL.logpdf, (t, *moments)),
        )
        program.factors.append(Factor(build_sum(log_prior, log_slope, negate(log_proposal))))
