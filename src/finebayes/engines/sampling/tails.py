"""Follow one tail of a target to small probabilities, by the cross-entropy method (Rubinstein 1999)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from finebayes.engines.sampling.adaptation import find_elite_level
from finebayes.engines.sampling.compiled import CompiledProgram
from finebayes.engines.sampling.context import Context, Task
from finebayes.engines.sampling.mixture_fit import compute_effective_size, get_min_fit_size, refit_mixture
from finebayes.engines.sampling.proposal import Gaussian, Proposal
from finebayes.engines.sampling.sample import (
    MAX_VALUE,
    Sample,
    compute_log_mean,
    draw_sample,
    normalize_weights,
)

_LOG_CONCLUSIVE_MASS = math.log(1e-40)
"""A power law must hold down to this probability before a moment is reported as infinite."""
_LOG_RUN_MASS = math.log(1e-6)
_LOG_MIN_MASS = math.log(1e-150)
_LOG_MAX_DISTANCE = math.log(1e250)
_INDEX_MARGIN = 1.03
"""A tail index is estimated to well within this factor."""
_MAX_ITERATIONS = 120
_MAX_STALLS = 5
_MIN_SAMPLE_SIZE = 1024
_MIN_LEVEL_SIZE = 10
"""The effective draws that a level's probability must rest on."""
_MAX_LEVEL_COMPONENTS = 3


class Region(NamedTuple):
    """The draws in a part of the posterior, and components that fit it."""

    components: list[Gaussian]
    scores: np.ndarray
    log_likelihood: np.ndarray
    masses: np.ndarray
    """The posterior probability that each draw stands for."""
    values: dict[str, np.ndarray]

    @staticmethod
    def from_sample(
        components: list[Gaussian], sample: Sample, rows: np.ndarray, log_evidence: float
    ) -> Region:
        masses = np.exp(sample.log_weights[rows] - log_evidence) / len(sample.log_weights)
        values = {name: x[rows] for name, x in sample.values.items()}
        return Region(components, sample.scores[:, rows], sample.log_likelihood[rows], masses, values)


@dataclass
class Tail:
    """Levels of a target on one side of its median, each with the posterior probability beyond it."""

    log_distances: list[float] = field(default_factory=list)
    log_masses: list[float] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    is_exhausted: bool = False
    """Whether no draw lies beyond the last level, as at the end of the support."""

    @property
    def log_mass(self) -> float:
        return self.log_masses[-1] if self.log_masses else 0.0

    @property
    def is_informative(self) -> bool:
        """Whether it reaches beyond the draws of a run, whose own error covers the nearer part."""
        return self.log_mass < _LOG_RUN_MASS or max(self.log_distances, default=0) > _LOG_MAX_DISTANCE

    def estimate_index(self, start: float = 0.75, end: float = 1.0) -> float:
        """The a in P(distance > x) ~ x ** -a, between two fractions of the last log probability."""
        if len(self.log_masses) < 2:
            return math.nan
        depths = -np.array(self.log_masses)
        levels = np.maximum(depths[-1] * np.array([start, end]), depths[0])
        return float(np.diff(levels)[0] / np.diff(np.interp(levels, depths, self.log_distances))[0])

    def bound_index(self) -> float:
        """An order from which the tail has no moments; infinite unless a power law holds far enough."""
        is_far = (
            self.log_mass < _LOG_CONCLUSIVE_MASS or max(self.log_distances, default=0) > _LOG_MAX_DISTANCE
        )
        index = self.estimate_index()
        is_steady = index < _INDEX_MARGIN * self.estimate_index(0.5, 0.75)
        return _INDEX_MARGIN * index if is_far and is_steady else math.inf

    def extrapolate_moment(self, order: int, scale: float) -> float:
        """The part of a moment, in units of `scale`, that lies beyond the last level; at most 1."""
        if self.is_exhausted or not order:
            return 0.0
        if not (index := self.estimate_index() / _INDEX_MARGIN) > order:
            return 1.0
        log_moment = self.log_mass + order * (self.log_distances[-1] - np.log(scale))
        return float(min(np.exp(log_moment) / (1 - order / index), 1.0))


def follow_tail(
    program: CompiledProgram,
    pilot: Sample,
    name: str,
    sign: int,
    is_done: Callable[[Tail], bool],
    context: Context,
) -> Task[Tail]:
    """Raise a level of `sign` times the target, refitting a proposal to the posterior beyond each."""
    program, slots = program.select([name]), program.get_slots([name])
    tail, sample, stall_count = Tail(), pilot, 0
    size = max(_MIN_SAMPLE_SIZE, 25 * get_min_fit_size(len(slots)))
    level = median = sign * pilot.sort_draws(name).median
    components: list[Gaussian] = []
    for _ in range(_MAX_ITERATIONS):
        x = sign * np.nan_to_num(sample.values[name]).clip(-MAX_VALUE, MAX_VALUE)
        weights = normalize_weights(np.where(x > level, sample.log_weights, -np.inf))
        if not weights.any():
            tail.is_exhausted = True
            break
        next_level = -find_elite_level(-x, weights, get_min_fit_size(len(slots)) / 2)
        is_beyond = (x >= next_level) & (x > level) & (sample.log_weights > -np.inf)
        log_weights = np.where(is_beyond, sample.log_weights, -np.inf)
        is_reliable = (
            compute_effective_size(elite_weights := normalize_weights(log_weights)) > _MIN_LEVEL_SIZE
        )
        weights = elite_weights if is_reliable else weights
        components = yield from refit_mixture(
            components, sample.scores, weights, slots, context, _MAX_LEVEL_COMPONENTS
        )
        stall_count = 0 if is_reliable else stall_count + 1
        if is_reliable:
            level = next_level
            tail.log_distances.append(math.log(level - median))
            tail.log_masses.append(
                min(compute_log_mean(log_weights) - pilot.log_evidence, tail.log_mass - 1e-9)
            )
            tail.regions.append(Region.from_sample(components, sample, is_beyond, pilot.log_evidence))
            if tail.log_mass < _LOG_MIN_MASS or tail.log_distances[-1] > _LOG_MAX_DISTANCE:
                break
        if is_done(tail) or stall_count > _MAX_STALLS:
            break
        proposal = Proposal.for_training(program.dimensions, components)
        sample = yield from draw_sample(program, proposal, size << min(stall_count, 3), context)
    return tail
