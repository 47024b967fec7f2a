"""Weighted draws that are kept whole, to fit a proposal or to lay out accumulators."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import special

from finebayes.engines.sampling.compiled import CompiledProgram
from finebayes.engines.sampling.context import MAX_STEP_WORK, Context, Task
from finebayes.engines.sampling.mixture_fit import compute_effective_size
from finebayes.engines.sampling.proposal import Gaussian, Proposal, Stream

MAX_VALUE = 1e300
"""Values are clipped to this, so that their differences are finite."""
_MIN_PILOT_SIZE, _PILOT_SIZE, _MAX_PILOT_SIZE = 1 << 11, 1 << 14, 1 << 16
_PILOT_WORK = 2 * MAX_STEP_WORK
_PILOT_STRETCHED_SHARE = 1 / 4
_WORK_PER_SAMPLE = 5e5
"""The overhead of scrambling a new Sobol sequence."""
_SORT_WORK = 200
"""For each draw of each target, to sort it and to compute its influence."""


@dataclass(frozen=True, eq=False)
class Sample:
    scores: np.ndarray
    """(dimensions, n)."""
    log_ratio: np.ndarray
    """Of the prior's density over the proposal's."""
    log_likelihood: np.ndarray
    log_weights: np.ndarray
    """The sum of those two, or -inf where a target is undefined."""
    values: dict[str, np.ndarray]
    monitors: list[np.ndarray]
    """The values of the program's `monitors`."""
    violation: np.ndarray
    """0 where the likelihood is positive; only in a search."""
    _sorted: dict[str, SortedDraws] = field(default_factory=dict)

    @cached_property
    def weights(self) -> np.ndarray:
        return normalize_weights(self.log_weights)

    @cached_property
    def log_evidence(self) -> float:
        return compute_log_mean(self.log_weights)

    @cached_property
    def effective_size(self) -> float:
        return compute_effective_size(self.weights)

    def sort_draws(self, name: str) -> SortedDraws:
        if name not in self._sorted:
            rows = np.flatnonzero(self.weights > 0)
            rows = rows[self.values[name][rows].argsort()]
            values = self.values[name][rows].clip(-MAX_VALUE, MAX_VALUE)
            self._sorted[name] = SortedDraws(rows, values, self.weights[rows])
        return self._sorted[name]


@dataclass(frozen=True, eq=False)
class SortedDraws:
    """The draws of one target that have positive weight, in increasing order."""

    rows: np.ndarray
    """Their indices in the sample."""
    values: np.ndarray
    weights: np.ndarray

    @cached_property
    def cdf(self) -> np.ndarray:
        return self.weights.cumsum()[self.values.searchsorted(self.values, side="right") - 1]

    @cached_property
    def tail_mass(self) -> np.ndarray:
        """At each draw x, the lesser of P(X <= x) and P(X >= x)."""
        return np.minimum(self.cdf, self.weights[::-1].cumsum()[::-1][self.values.searchsorted(self.values)])

    def get_quantile(self, level: float) -> float:
        return float(self.values[min(int(self.cdf.searchsorted(level)), len(self.values) - 1)])

    @cached_property
    def median(self) -> float:
        return self.get_quantile(0.5)

    @cached_property
    def spread(self) -> float:
        """The root mean square about the median."""
        sizes = np.abs(self.values - self.median) * np.sqrt(self.weights)
        return float(sizes.max() and sizes.max() * np.linalg.norm(sizes / sizes.max()))

    @cached_property
    def robust_spread(self) -> float:
        """Half the width of the narrowest of some central intervals that is not a point."""
        widths = (self.get_quantile(1 - p) - self.get_quantile(p) for p in (0.16, 0.02, 1e-3, 1e-6))
        return next(filter(None, widths), 2.0) / 2


def draw_sample(
    program: CompiledProgram, proposal: Proposal, size: float, context: Context, *, is_search: bool = False
) -> Task[Sample]:
    """About `size` draws."""
    cost, size = program.cost + proposal.cost, program.get_batch_size(size)
    batch_size = min(size, program.get_batch_size(MAX_STEP_WORK / cost))
    yield from context.spend(_WORK_PER_SAMPLE)
    stream, batches = Stream(proposal, context.rng, batch_size), []
    for _ in range(max(round(size / stream.size), 1) if batch_size < size else 1):
        yield from context.spend(stream.size * cost + program.overhead)
        scores, log_ratio = stream.draw_batches()
        values, log_likelihood, monitors, violation = program.evaluate(
            scores, context.rng, is_search=is_search
        )
        vectors = [np.zeros(stream.size) if x is None else x for x in (log_ratio, log_likelihood, violation)]
        batches.append([scores, *vectors, *values.values(), *monitors])
    columns = batches[0] if len(batches) == 1 else [np.hstack(x) for x in zip(*batches, strict=True)]
    scores, log_ratio, log_likelihood, violation, *outputs = columns
    values, log_weights = dict(zip(program.targets, outputs, strict=False)), log_ratio + log_likelihood
    if (is_undefined := program.find_undefined(values)) is not None:
        log_weights[is_undefined] = -np.inf
    sample = Sample(scores, log_ratio, log_likelihood, log_weights, values, outputs[len(values) :], violation)
    if context.on_sample and program.targets == context.query.targets and program.is_posterior:
        context.on_sample(program, sample)
    return sample


def draw_pilot(program: CompiledProgram, components: Sequence[Gaussian], context: Context) -> Task[Sample]:
    """An overdispersed sample. It lays out the accumulators, and shows regions that a run has yet to draw."""
    proposal = replace(
        Proposal.for_training(program.dimensions, components),
        stretched_share=_PILOT_STRETCHED_SHARE,
        jointly_stretched_share=_PILOT_STRETCHED_SHARE,
    )
    affordable = max(_MIN_PILOT_SIZE, _PILOT_WORK / program.cost)
    size = min(max(_PILOT_SIZE, 4 / program.query.tol), _MAX_PILOT_SIZE, affordable)
    for _ in range(2):
        pilot = yield from draw_sample(program, proposal, size, context)
        is_nearly_constant = False
        for name in program.numeric_targets if pilot.weights.any() else ():
            yield from context.spend(_SORT_WORK * len(pilot.weights))
            draws, (low, high, _) = pilot.sort_draws(name), program.source.ranges[name]
            is_nearly_constant |= low < high and draws.get_quantile(1e-3) == draws.get_quantile(1 - 1e-3)
        # Then a small probability may hold all of a target's variance, so the pilot must be larger.
        if not is_nearly_constant or size >= (size := min(4 * _MAX_PILOT_SIZE, affordable)):
            break
    return pilot


def normalize_weights(log_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to 1, or are all 0."""
    if (peak := log_weights.max()) == -np.inf:
        return np.zeros(len(log_weights))
    weights = np.exp(log_weights - peak)
    return weights / weights.sum()


def compute_log_mean(logs: np.ndarray) -> float:
    return float(special.logsumexp(logs)) - math.log(len(logs))
