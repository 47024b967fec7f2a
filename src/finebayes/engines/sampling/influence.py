"""The influence of a draw on a target's answers, and the proposal that it makes optimal.

The variance of self-normalised importance sampling is least for a proposal that is proportional to the
posterior density times the absolute influence.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from finebayes.engines.sampling.compiled import CompiledProgram
from finebayes.engines.sampling.context import RELATIVE_TOLERANCE_FACTOR, Context, Task
from finebayes.engines.sampling.mixture_fit import (
    MAX_COMPONENTS,
    compute_effective_size,
    get_min_fit_size,
    refit_mixture,
)
from finebayes.engines.sampling.proposal import Gaussian, Proposal
from finebayes.engines.sampling.sample import Sample, SortedDraws, draw_sample

PINNED = "pinned"
"""The group of the components that a search has placed on a remote region. They guide a refit's draws."""
_MAX_BULK_INFLUENCE = 10.0
"""A draw with more influence than this is in a tail."""
_MAX_ITERATIONS = 30
_WORK_SHARE = 0.3
"""Of the budget, for one refit."""
_SUFFICIENT_EFFICIENCY = 0.65
"""The effective share of the draws at which a refit stops."""


class Moments(NamedTuple):
    order: int = 2
    """That of the highest moment, up to the second, that exists."""
    mean: float = math.nan
    """The reported mean if `order` is 0."""

    @staticmethod
    def from_tail_indices(below: float, above: float) -> Moments:
        """Given the order from which each side has no moments."""
        mean = (math.inf if above <= 1 else 0.0) - (math.inf if below <= 1 else 0.0)
        return Moments(sum(min(below, above) > order for order in (1, 2)), mean)

    def get_scale(self, draws: SortedDraws) -> float:
        """The unit of the error of the mean."""
        return draws.spread if self.order == 2 else draws.robust_spread


def compute_influence(
    draws: SortedDraws,
    moments: Moments,
    tail: float,
    at: tuple[np.ndarray, np.ndarray | float] | None = None,
) -> np.ndarray:
    """How far each draw moves the most sensitive of a target's answers, in units of its tolerance.

    `at` gives other values to evaluate, and their tail probabilities.
    """
    values, tail_mass = at or (draws.values, draws.tail_mass)
    influence = np.maximum(
        np.ones(len(values)), 1 / (RELATIVE_TOLERANCE_FACTOR * np.maximum(tail_mass, tail))
    )
    if not moments.order:
        return influence
    sizes = np.minimum(np.abs(values - draws.median) / (moments.get_scale(draws) or 1e-300), 1e150)
    return np.maximum(influence, sizes * np.maximum(sizes / 2, 1) if moments.order == 2 else sizes)


def refit_for_targets(
    program: CompiledProgram,
    components: list[Gaussian],
    focus: Mapping[str, Moments],
    size: int,
    context: Context,
) -> Task[list[Gaussian]]:
    """Fit the posterior times the influence on the `focus` targets. Each influential tail is a group."""
    slots, work_limit = program.get_slots(focus), context.get_work_limit(_WORK_SHARE)
    program = program.select(focus)
    groups: dict[object, list[Gaussian]] = defaultdict(list)
    for component in components:
        groups[component.group].append(component)
    best_efficiency, stall_count = 0.0, 0
    for _ in range(_MAX_ITERATIONS):
        proposal = Proposal.for_training(program.dimensions, components)
        sample = yield from draw_sample(program, proposal, size, context)
        if not sample.weights.any() or context.work > work_limit:
            break
        group_weights = _split_influence(sample, focus, program.query.tail)
        effective_size = compute_effective_size(np.sum(list(group_weights.values()), axis=0))
        stall_count = stall_count + 1 if effective_size / size < 1.1 * best_efficiency else 0
        best_efficiency = max(best_efficiency, effective_size / size)
        components, max_components = list(groups[PINNED]), MAX_COMPONENTS // len(group_weights) + 2
        for group, weights in group_weights.items():
            groups[group] = yield from refit_mixture(
                groups[group], sample.scores, weights, slots, context, max_components
            )
            components += [replace(g, share=g.share * weights.sum(), group=group) for g in groups[group]]
        max_stalls = 1 if effective_size > 4 * get_min_fit_size(len(slots)) else 8
        if stall_count > max_stalls or best_efficiency > _SUFFICIENT_EFFICIENCY:
            break
    return [component for component in components if component.group != PINNED]


def _split_influence(sample: Sample, focus: Mapping[str, Moments], tail: float) -> dict[object, np.ndarray]:
    """Weights on the draws: under None for the bulk, and under (target, is_upper) for each tail."""
    bulk = np.ones(len(sample.weights))
    tails: dict[object, np.ndarray] = {}
    for name, moments in focus.items():
        draws = sample.sort_draws(name)
        influence = compute_influence(draws, moments, tail)
        bulk[draws.rows] = np.maximum(bulk[draws.rows], np.minimum(influence, _MAX_BULK_INFLUENCE))
        excess = draws.weights * np.maximum(influence - _MAX_BULK_INFLUENCE, 0)
        for is_upper in (False, True):
            side = excess * ((draws.values > draws.median) == is_upper)
            if side.sum() > 0.02:
                tails[name, is_upper] = weights = np.zeros(len(bulk))
                weights[draws.rows] = side * max(1, 0.25 / side.sum())
    return {None: bulk * sample.weights, **tails}
