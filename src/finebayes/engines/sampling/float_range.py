"""Estimate the error from the draws that float64 cannot represent."""

from collections.abc import Mapping

import numpy as np

from finebayes.engines.sampling.compiled import CompiledProgram
from finebayes.engines.sampling.context import Context, Task
from finebayes.engines.sampling.influence import Moments, compute_influence
from finebayes.engines.sampling.sample import Sample, normalize_weights
from finebayes.expressions.algebra import is_call
from finebayes.expressions.tree import Expr, Name, call, walk

_MAX_SCORE = 36
"""Near 37.5 the normal CDF underflows, and with it the quantile functions that read it."""
_NEAR_OVERFLOW = 1e100
_TOO_FAR = "The evidence is too far in a tail for sampling to follow. Check the evidence against the priors."
_OVERFLOW = (
    "Its values or its likelihood overflow in floating point. Model logarithms instead, or narrow the priors."
)


def estimate_float_errors(
    program: CompiledProgram, pilot: Sample, moments: Mapping[str, Moments], context: Context
) -> Task[list[tuple[str, float, str]]]:
    """Each error, with its target ('' for the evidence) and its obstacle."""
    is_far = np.abs(pilot.scores).max(axis=0, initial=0.0) > _MAX_SCORE
    if pilot.weights @ is_far > program.query.tol / 100:
        is_far = np.abs(pilot.scores[program.list_bounded_slots()]).max(axis=0, initial=0.0) > _MAX_SCORE
    lost_mass = yield from _estimate_lost_likelihood(program, pilot, context)
    errors = [("", float(pilot.weights @ is_far), _TOO_FAR), ("", lost_mass, _OVERFLOW)]
    for name in program.numeric_targets:
        is_overflow = np.isinf(pilot.values[name]) & (name in program.finite_targets)
        if is_overflow.any() or lost_mass:
            # The lost draws lie beyond the others, so they have at least the greatest influence of those.
            draws, weights = pilot.sort_draws(name), normalize_weights(pilot.log_ratio + pilot.log_likelihood)
            influence = compute_influence(draws, moments.get(name, Moments()), program.query.tail).max()
            errors.append((name, float(lost_mass + weights @ is_overflow) * influence, _OVERFLOW))
    return errors


def _estimate_lost_likelihood(program: CompiledProgram, pilot: Sample, context: Context) -> Task[float]:
    """The posterior mass of the draws that have no likelihood because a value has overflowed.

    They get the mean likelihood of the draws that nearly overflow, which is 0 if that is the limit.
    """
    source, is_dropped = program.source, pilot.log_likelihood == -np.inf
    if not is_dropped.any():
        return 0.0
    formulas = [*(source.steps[name] for name in program.likelihood_names), *(f.log for f in source.factors)]
    values: list[Expr] = [Name(name) for name in program.likelihood_names if name in program.query.variables]
    values += dict.fromkeys(
        part
        for formula in formulas
        for part in walk(formula)
        if is_call(part, "exp", "pow") and not part.is_random and part.names <= source.steps.keys()
    )
    monitored = program.select((), monitors=[call("abs", value) for value in values], is_prior=True)
    prior_weights, lost_mass = normalize_weights(pilot.log_ratio), 0.0
    for magnitude in (yield from monitored.evaluate_outputs(pilot.scores, context)):
        is_lost, is_near = (
            is_dropped & np.isinf(magnitude),
            (magnitude > _NEAR_OVERFLOW) & (magnitude < np.inf),
        )
        if is_lost.any() and (near_mass := prior_weights @ is_near):
            likelihood = pilot.weights @ is_near / near_mass
            lost_mass = max(lost_mass, float(likelihood * (prior_weights @ is_lost)))
    return lost_mass
