"""Move a proposal from the prior to the posterior.

The cross-entropy method (Rubinstein 1999) finds where the evidence can hold. Tempering then raises the
likelihood to its full power. Both refit a Gaussian mixture to each iteration's weighted draws.
"""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from finebayes.engines.sampling.branches import list_likelihood_branches
from finebayes.engines.sampling.centering import propose_centers
from finebayes.engines.sampling.compiled import CompiledProgram
from finebayes.engines.sampling.context import Context, Task
from finebayes.engines.sampling.mixture_fit import (
    compute_effective_size,
    get_min_fit_size,
    refit_mixture,
    truncate_weights,
)
from finebayes.engines.sampling.proposal import Gaussian, Proposal
from finebayes.engines.sampling.sample import Sample, compute_log_mean, draw_sample, normalize_weights

_WORK_SHARE = 0.6
"""Of the budget, for all of the adaptation."""
_SUFFICIENT_PRIOR_EFFICIENCY = 0.3
"""The prior is the proposal if this share of its draws is effective."""
_TEMPERING_EFFICIENCY = 0.3
"""The share of the effective draws that a step of tempering keeps."""
_MIN_TEMPERED_SIZE = 100
"""With fewer effective draws, a component that spans two modes cannot split, and collapses onto one."""
_ELITE_SHARE = 1 / 40
"""Of the draws, the least that the next level of a search rests on."""
_MAX_ITERATIONS = 400
_MAX_TRAINING_SIZE = 1 << 17
_MAX_BRANCH_FITS, _MAX_WIDE_BRANCH_FITS, _WIDE_SLOT_COUNT = 8, 3, 16
"""Each fit of a branch costs as much as the main one, so a wide model gets fewer."""
BRANCH_ITERATIONS = 50
"""The fit of one branch may cost about this many samples."""
FIT_COST = 1000
"""The counted operations that a fit adds to each draw."""


class SearchError(Exception):
    """No draw agreed with the evidence."""

    def __init__(self, log_bound: float) -> None:
        self.log_bound = log_bound
        """The log prior probability of the smallest region that was seen to contain it."""


def get_training_size(slots: np.ndarray) -> int:
    return max(2048, 25 * get_min_fit_size(len(slots)))


def adapt_proposal(
    program: CompiledProgram, context: Context, log_floor: float = -math.inf
) -> Task[tuple[CompiledProgram, list[Gaussian]]]:
    """The program or a centred form of it, and components that fit its posterior: none if the prior does.

    It raises `SearchError` once the evidence is seen to have a log prior probability below `log_floor`.
    """
    if program.log_constant == -math.inf:
        raise SearchError(-math.inf)
    if not program.is_weighted:
        return program, []
    work_limit = context.get_work_limit(_WORK_SHARE)
    components = yield from fit_posterior(program, context, log_floor, work_limit)
    components = yield from _add_hidden_modes(program, components, context, work_limit)
    if not components or not program.list_centerable_draws():
        return program, components
    return (yield from _choose_centering(program, components, context, work_limit))


def fit_posterior(
    program: CompiledProgram, context: Context, log_floor: float, work_limit: float
) -> Task[list[Gaussian]]:
    components, sample = yield from _search_support(program, context, log_floor, work_limit)
    prior_size = compute_effective_size(np.exp(sample.log_ratio))
    if not components and sample.effective_size > _SUFFICIENT_PRIOR_EFFICIENCY * prior_size:
        return []
    return (yield from _temper_likelihood(program, components, sample, context, work_limit))


def _choose_centering(
    program: CompiledProgram, components: list[Gaussian], context: Context, work_limit: float
) -> Task[tuple[CompiledProgram, list[Gaussian]]]:
    """The most efficient of the program and its forms in which the well-identified nodes are centred."""
    draws, size = program.list_centerable_draws(), 4 * get_training_size(program.get_slots())
    names = sorted(set(draws).union(*(draw.names for draw, _ in draws.values())))
    proposal = Proposal.for_estimation(program.dimensions, components)
    sample = yield from draw_sample(program.select(names), proposal, size, context)
    efficiency = sample.effective_size / len(sample.weights)
    if not efficiency or (efficiency > 0.5 and len(components) == 1):
        return program, components
    # A posterior that needs several components is curved, and the fit may have lost its ends.
    # The efficiency counts twice, since a low one is overestimated and also slows Sobol convergence.
    best, best_rate = (program, components), efficiency**2 / program.cost / len(components)
    for centers in propose_centers(
        draws, sample.scores, sample.values, truncate_weights(sample.weights, 100)
    ):
        if context.work > work_limit:
            break
        yield from context.spend(program.compile_work)
        centered = CompiledProgram(program.query, program.measure, centers)
        with suppress(SearchError):
            fitted = yield from fit_posterior(centered, context, -math.inf, work_limit)
            fitted = yield from _add_hidden_modes(centered, fitted, context, work_limit)
            trial = yield from draw_sample(
                centered, Proposal.for_estimation(centered.dimensions, fitted), size, context
            )
            has_lost_mass = sample.log_evidence - trial.log_evidence > 0.05 + 4 / math.sqrt(efficiency * size)
            rate = (trial.effective_size / len(trial.weights)) ** 2 / centered.cost / (len(fitted) or 1)
            if rate > best_rate and not has_lost_mass:
                best, best_rate = (centered, fitted), rate
    return best


def _add_hidden_modes(
    program: CompiledProgram, components: list[Gaussian], context: Context, work_limit: float
) -> Task[list[Gaussian]]:
    """Fit each rare branch of the likelihood alone: tempering loses a mode that gains its weight late."""
    if not (branches := list_likelihood_branches(program)):
        return components
    dimensions, slots = program.dimensions, program.get_slots()
    size, proposal = get_training_size(slots), Proposal.for_training(dimensions, components)
    sample = yield from draw_sample(program.select((), monitors=branches), proposal, size, context)
    is_probability = not program.measure.has_density
    if is_probability and sample.log_evidence > math.log(0.1):
        return components  # no weight is above 10, so no small region holds much
    rare = []
    for branch, is_taken in zip(branches, sample.monitors, strict=True):
        weights = sample.weights[is_taken == 1]
        # A probability is bounded, so a few draws show a branch's likelihood. A density may have a spike.
        is_known = np.count_nonzero(weights) >= 3 if is_probability else compute_effective_size(weights) >= 5
        if weights.sum() < 0.01 and not is_known:
            rare.append((branch, weights.sum()))
    log_floor = min(sample.log_evidence, 0) + (math.log(1e-7) if is_probability else -40)
    modes: list[Gaussian] = []
    max_fit_work = BRANCH_ITERATIONS * size * (program.cost + FIT_COST)
    for branch, seen_share in rare[
        : _MAX_BRANCH_FITS if len(slots) < _WIDE_SLOT_COUNT else _MAX_WIDE_BRANCH_FITS
    ]:
        if context.work > work_limit:
            break
        restricted = program.select((), condition=branch)
        with suppress(SearchError):
            fitted = yield from fit_posterior(
                restricted, context, log_floor, min(work_limit, context.work + max_fit_work)
            )
            trial = yield from draw_sample(
                restricted, Proposal.for_training(dimensions, fitted), size, context
            )
            log_share = trial.log_evidence - sample.log_evidence
            if log_share > math.log(max(3 * seen_share, 1e-7)):
                scale = math.exp(np.clip(log_share, -3, 3)) / (sum(g.share for g in fitted) or 1)
                modes += [replace(g, share=g.share * scale) for g in fitted]
    return (components or [Gaussian.create_standard(dimensions)]) + modes if modes else components


def find_elite_level(losses: np.ndarray, weights: np.ndarray, min_size: float) -> float:
    """The least loss such that the draws at or below it are enough to fit to; else the greatest."""
    order = losses.argsort()
    sizes = weights[order].cumsum() ** 2 / np.square(weights[order]).cumsum()
    is_enough = sizes > min(max(min_size, _ELITE_SHARE * len(losses)), np.nanmax(sizes, initial=0.0) / 2)
    return float(losses[order[is_enough.argmax() if is_enough.any() else -1]])


def _search_support(
    program: CompiledProgram, context: Context, log_floor: float, work_limit: float
) -> Task[tuple[list[Gaussian], Sample]]:
    """Lower the level of the conditions' violation to 0, and return the last proposal and its sample."""
    slots = program.get_slots()
    size, level, log_mass, stall_count = get_training_size(slots), math.inf, 0.0, 0
    components: list[Gaussian] = []
    for _ in range(_MAX_ITERATIONS):
        proposal = Proposal.for_training(program.dimensions, components)
        sample = yield from draw_sample(program, proposal, size, context, is_search=True)
        violation, is_over_budget = sample.violation, context.work > work_limit
        weights = normalize_weights(np.where(violation <= level, sample.log_ratio, -np.inf))
        next_level = find_elite_level(violation, weights, get_min_fit_size(len(slots)))
        if next_level >= min(level, violation.max()):  # a plateau: take whatever is better
            next_level = violation.max(where=violation < min(level, violation.max()), initial=-1.0)
        if level == math.inf and not stall_count and violation.all() and program.is_ruled_out():
            raise SearchError(-math.inf)
        if next_level == 0 or not violation.any() or (is_over_budget and not violation.all()):
            return components, sample
        log_weights = np.where(violation <= next_level, sample.log_ratio, -np.inf)
        if (log_level_mass := compute_log_mean(log_weights)) > -1e4:
            if level - next_level < 1e-7 * next_level and log_mass < -7:  # a smooth minimum above 0
                raise SearchError(-1e3)
            level, weights = next_level, normalize_weights(log_weights)
            if compute_effective_size(weights) > 10:
                log_mass = log_level_mass
            components = yield from refit_mixture(components, sample.scores, weights, slots, context)
        else:
            size, stall_count = min(4 * size, max(size, _MAX_TRAINING_SIZE)), stall_count + 1
        if (log_mass < log_floor and violation.all()) or stall_count > 4 or is_over_budget:
            break
    raise SearchError(log_mass)


def _temper_likelihood(
    program: CompiledProgram, components: list[Gaussian], sample: Sample, context: Context, work_limit: float
) -> Task[list[Gaussian]]:
    """Raise the likelihood's power to 1, and then refit until the effective sample size stops growing."""
    slots = program.get_slots()
    components = components or [Gaussian.create_standard(program.dimensions)]
    size, min_size = get_training_size(slots), get_min_fit_size(len(slots))
    kept_size = max(min_size, _MIN_TEMPERED_SIZE)
    power, best_efficiency, stall_count = 0.0, 0.0, 0
    for _ in range(_MAX_ITERATIONS):
        is_possible = sample.log_likelihood > -np.inf
        if is_possible.any():
            log_ratio = np.where(is_possible, sample.log_ratio, -np.inf)
            log_likelihood = np.where(is_possible, sample.log_likelihood - sample.log_likelihood.max(), 0.0)
            effective_size = compute_effective_size(normalize_weights(log_ratio + power * log_likelihood))
            if power == 1:
                efficiency = effective_size / len(log_ratio)
                stall_count = stall_count + 1 if efficiency < 1.1 * best_efficiency else 0
                best_efficiency = max(best_efficiency, efficiency)
                if effective_size > 6 * min_size and (stall_count or best_efficiency > 0.6):
                    break
            elif effective_size > 2 * kept_size or stall_count >= 2:
                goal = max(_TEMPERING_EFFICIENCY * effective_size, min(kept_size, effective_size / 2))
                power, stall_count = _choose_next_power(log_ratio, log_likelihood, power, goal), 0
            else:
                stall_count += 1
            if effective_size < (6 * min_size if power == 1 else 2 * kept_size) and stall_count:
                size = min(2 * size, max(size, _MAX_TRAINING_SIZE // 2))
            weights = normalize_weights(log_ratio + power * log_likelihood)
            components = yield from refit_mixture(components, sample.scores, weights, slots, context)
        if context.work > work_limit or stall_count > 5:
            break
        sample = yield from draw_sample(
            program, Proposal.for_training(program.dimensions, components), size, context
        )
    return components


def _choose_next_power(log_ratio: np.ndarray, log_likelihood: np.ndarray, power: float, size: float) -> float:
    """The greatest power of the likelihood, up to 1, that leaves `size` effective draws."""

    def keeps_size(log_power: float) -> bool:
        return (
            compute_effective_size(normalize_weights(log_ratio + math.exp(log_power) * log_likelihood))
            >= size
        )

    if keeps_size(0.0):
        return 1.0
    low, high = math.log(power or 1e-300), 0.0
    while high - low > 0.02:
        middle = (low + high) / 2
        low, high = (middle, high) if keeps_size(middle) else (low, middle)
    return math.exp(high)
