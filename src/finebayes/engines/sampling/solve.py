"""Answer a query by importance sampling. Each rare state of a target gets a run of its own."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from finebayes.engines.protocol import ZeroLikelihoodError
from finebayes.engines.sampling.accumulators import StateAccumulator, create_accumulators
from finebayes.engines.sampling.adaptation import SearchError, adapt_proposal
from finebayes.engines.sampling.compiled import CompiledProgram
from finebayes.engines.sampling.context import (
    NEGLIGIBLE_PROBABILITY,
    RELATIVE_TOLERANCE_FACTOR,
    Context,
    Task,
)
from finebayes.engines.sampling.importance import Estimate, find_feasible_program, run_importance_sampling
from finebayes.engines.sampling.lowering import ObservationMeasure
from finebayes.engines.sampling.run import EVIDENCE
from finebayes.engines.sampling.sample import Sample
from finebayes.engines.solution import Solution
from finebayes.errors import EvidenceError
from finebayes.ir.evidence import Exactly, compute_state_likelihood
from finebayes.ir.query import Query

_LOG_NEGLIGIBLE = math.log(NEGLIGIBLE_PROBABILITY)
_UNKNOWN_ERROR = 1.0
"""The error of a quantity that has no estimate of its own."""
_STATE_NOT_FOUND = (
    "No draw was found in its state {!r}, so that is impossible or very rare. Use method='mesh'."
)
_STATE_TOO_SLOW = "Its state {!r} needs more draws. Raise `seconds`, or name fewer targets."


def solve_by_importance(program: CompiledProgram, context: Context) -> Task[Solution]:
    """Until it returns, `context` holds an unconverged solution from the draws so far."""
    query, best_size = context.query, 0.0

    def report_sample(program: CompiledProgram, sample: Sample) -> None:
        nonlocal best_size
        if sample.effective_size > best_size:
            best_size = sample.effective_size
            context.error = max(_UNKNOWN_ERROR, 2 * query.tol)
            context.get_solution = partial(_build_rough_solution, program, sample, context.error)

    def report_estimate(estimate: Estimate) -> None:
        context.on_sample, context.error = None, max(*estimate.errors.values(), 1.01 * query.tol)
        context.get_solution = lambda error=context.error: replace(_build_solution(estimate, {}), error=error)

    context.on_sample = report_sample
    program, components = yield from find_feasible_program(program, context)
    estimate = yield from run_importance_sampling(program, components, context, on_estimate=report_estimate)
    if not estimate.run.totals.any():
        raise ZeroLikelihoodError
    probabilities: dict[str, np.ndarray] = {}
    errors, obstacle = dict(estimate.errors), estimate.obstacle
    accumulators = {n: a for n, a in estimate.run.accumulators.items() if isinstance(a, StateAccumulator)}
    pending = {name: min(a.compute_errors().max(), _UNKNOWN_ERROR) for name, a in accumulators.items()}
    report_estimate(replace(estimate, errors=errors | {n: max(errors[n], e) for n, e in pending.items()}))
    for name, accumulator in accumulators.items():
        probabilities[name], error, cause = yield from _refine_states(estimate, name, accumulator, context)
        if error > max(errors.values()) and cause:
            obstacle = cause
        errors[name] = max(errors[name], error)
    return _build_solution(replace(estimate, errors=errors, obstacle=obstacle), probabilities)


def _build_solution(estimate: Estimate, probabilities: Mapping[str, np.ndarray]) -> Solution:
    """`probabilities` replaces the run's own marginals of some targets."""
    run, errors, query = estimate.run, estimate.errors, estimate.run.program.query
    worst = max(errors, key=errors.__getitem__)
    limiting = worst or next(iter((*query.evidence, *query.targets)), None)
    return Solution(
        {name: accumulator.build_marginal() for name, accumulator in run.accumulators.items()}
        | probabilities,  # type: ignore[operator]
        run.log_evidence if _has_evidence(query) else 0.0,
        errors[worst],
        "sample",
        run.program.measure.has_density,
        estimate.iteration_count,
        draws=run.draw_count,
        limiting_node=limiting and query.variables[limiting].node,
        obstacle=estimate.obstacle if errors[worst] > query.tol else "",
    )


def _build_rough_solution(program: CompiledProgram, sample: Sample, error: float) -> Solution:
    query, accumulators = program.query, create_accumulators(program, sample, {})
    for name, accumulator in accumulators.items():
        values = sample.values[name]
        accumulator.add(np.where(sample.weights > 0, values, values[sample.weights.argmax()]), sample.weights)
    return Solution(
        {name: accumulator.build_marginal() for name, accumulator in accumulators.items()},
        program.log_constant + sample.log_evidence if _has_evidence(query) else 0.0,
        error,
        "sample",
        program.measure.has_density,
        draws=len(sample.weights),
        limiting_node=next((query.variables[name].node for name in (*query.targets, *query.evidence)), None),
    )


def _has_evidence(query: Query) -> bool:
    return bool(query.evidence) or any(variable.data for variable in query.select_relevant().values())


def _refine_states(
    estimate: Estimate, name: str, accumulator: StateAccumulator, context: Context
) -> Task[tuple[np.ndarray, float, str]]:
    """The probabilities of a target's states, their error, and the obstacle if that exceeds `tol`."""
    query, obstacle = context.query, ""
    probabilities, errors = accumulator.build_marginal(), accumulator.compute_errors()
    is_rare = (errors > max(query.tol, estimate.errors[name])) | (probabilities == 0)
    for state in map(int, np.flatnonzero(is_rare)):
        probability, error = yield from _estimate_rare_state(estimate, name, state, context)
        if error < errors[state] or not probabilities[state]:
            # A state that is common after all shows that the main run missed part of the posterior.
            missed = abs(probability - probabilities[state]) / 2 * (probability > 10 * probabilities[state])
            probabilities[state], errors[state] = probability, max(error, missed)
        if errors[state] > query.tol:
            label = query.variables[name].states[state]  # type: ignore[index]
            obstacle = (_STATE_TOO_SLOW if probability else _STATE_NOT_FOUND).format(label)
    if is_rare.any() and not is_rare.all():
        probabilities[~is_rare] *= max(1 - probabilities[is_rare].sum(), 0.0) / probabilities[~is_rare].sum()
    return probabilities / probabilities.sum(), float(errors.max()), obstacle


def _estimate_rare_state(
    estimate: Estimate, name: str, state: int, context: Context
) -> Task[tuple[float, float]]:
    """Its probability and the error of that, as P(evidence, state) / P(evidence)."""
    run, query = estimate.run, context.query
    state_count = len(query.variables[name].states or ())
    weight = (
        compute_state_likelihood(query.evidence[name], state_count)[state] if name in query.evidence else 1.0
    )
    if not weight:
        return 0.0, 0.0
    tol = math.sqrt(query.tol**2 - min(run.evidence_error, 0.9 * query.tol) ** 2) * 0.999
    joint_query = replace(query, evidence={**query.evidence, name: Exactly(state)}, targets=(), tol=tol)
    yield from context.spend(run.program.compile_work)
    program = CompiledProgram(joint_query, ObservationMeasure(run.program.measure.as_density))
    if program.measure.densities - run.program.measure.densities:
        return 0.0, 0.0  # the state rules out an observed point mass
    log_floor = _LOG_NEGLIGIBLE + run.log_evidence
    # A region's prior probability bounds its posterior one, up to the greatest likelihood.
    log_prior_floor = _LOG_NEGLIGIBLE - 2 + min(0.0, run.log_scale - run.max_log_likelihood)
    try:
        if program.log_constant > -math.inf and not program.is_weighted:
            log_evidence, error = program.log_constant, 0.0
        else:
            program, components = yield from adapt_proposal(program, context, log_prior_floor)
            joint = yield from run_importance_sampling(program, components, context, log_floor=log_floor)
            log_evidence, error = joint.run.log_evidence, joint.errors[EVIDENCE]
    except SearchError as failure:
        return 0.0, 0.0 if failure.log_bound < _LOG_NEGLIGIBLE else 1 / RELATIVE_TOLERANCE_FACTOR
    except EvidenceError, ZeroLikelihoodError:
        return 0.0, 1 / RELATIVE_TOLERANCE_FACTOR
    probability = min(weight * np.exp(log_evidence - run.log_evidence), 1.0)
    return probability, 0.0 if log_evidence < log_floor - 3 else math.hypot(error, run.evidence_error)
