"""Stream the draws of one proposal into accumulators, and estimate their error from the replicates."""

import math
from collections.abc import Mapping

import numpy as np

from finebayes.engines.sampling.accumulators import (
    CONFIDENCE,
    StateAccumulator,
    ValueAccumulator,
    create_accumulators,
    sum_by_replicate,
)
from finebayes.engines.sampling.compiled import CompiledProgram
from finebayes.engines.sampling.context import MAX_STEP_WORK, RELATIVE_TOLERANCE_FACTOR, Context, Task
from finebayes.engines.sampling.influence import Moments, compute_influence
from finebayes.engines.sampling.proposal import Gaussian, Proposal, Stream
from finebayes.engines.sampling.sample import Sample
from finebayes.engines.sampling.sobol import REPLICATES

EVIDENCE = ""
"""Stands for `log_evidence` among the names of the targets."""
_BATCH_SIZE = 4096
_MAX_BATCHES_AT_ONCE = 4
"""Larger arrays leave the processor's cache."""
_MAX_OVERHEAD_SHARE = 0.15
"""Unless the Python calls of a batch would take more than this share of its work."""
_MAX_LOG_WEIGHT = 150
"""The fourth power of a larger weight overflows."""
_MIN_RARE_LEVEL, _MAX_RARE_LEVEL, _MAX_RARE_STATES = 2e-3, 3e-2, 6
"""A few states between these probabilities get runs of their own, which is cheaper than more joint draws."""
_WORK_PER_BIN = 1500
"""Of one error estimate."""


class Run:
    """Importance sampling from one proposal. `moments` lists the targets with heavy tails."""

    def __init__(
        self,
        program: CompiledProgram,
        components: list[Gaussian],
        pilot: Sample,
        moments: Mapping[str, Moments],
        context: Context,
    ) -> None:
        self.program, self.components, self.moments, self.context = program, components, moments, context
        proposal = Proposal.for_estimation(program.dimensions, components)
        self.cost = program.cost + proposal.cost
        """The operations of one draw."""
        self.stream = Stream(
            proposal, context.rng, program.get_batch_size(min(_BATCH_SIZE, MAX_STEP_WORK / self.cost))
        )
        self.log_scale = pilot.log_evidence if program.is_weighted else 0.0
        """The weights are divided by the exponential of this."""
        self.max_log_likelihood = pilot.log_likelihood.max()
        self.accumulators = create_accumulators(program, pilot, moments)
        self.value_accumulators = {
            name: each for name, each in self.accumulators.items() if isinstance(each, ValueAccumulator)
        }
        self.totals = np.zeros(REPLICATES)
        """The sum of each replicate's weights."""
        self.refinement_count = 0
        self._rare_level = _choose_rare_level(
            pilot, [n for n in program.targets if n not in self.value_accumulators]
        )
        self._fill_values = {name: x[pilot.weights.argmax()] for name, x in pilot.values.items()}
        self._undefined_weight = 0.0
        self._weight_powers = np.zeros(2)
        """The sums of the weights' second and fourth powers."""
        self._previous_errors: dict[str, float] = {}
        self._pilot_effects: list[tuple[str, np.ndarray, np.ndarray]] = []
        self.add_pilot(pilot)

    @property
    def draw_count(self) -> int:
        return self.stream.batch_count * self.stream.size

    @property
    def work(self) -> float:
        return self.draw_count * self.cost

    @property
    def log_evidence(self) -> float:
        return self.program.log_constant + self.log_scale + float(np.log(self.totals.sum() / self.draw_count))

    @property
    def evidence_error(self) -> float:
        standard_error = self.totals.std(ddof=1) / self.totals.mean() / math.sqrt(REPLICATES)
        return CONFIDENCE * standard_error / RELATIVE_TOLERANCE_FACTOR

    @property
    def undefined_share(self) -> float:
        return self._undefined_weight / (self.totals.sum() + self._undefined_weight or 1)

    def add_pilot(self, pilot: Sample) -> None:
        """Record how far each of a pilot's draws would move an answer, if this run drew it once."""
        log_ratio = self.stream.compute_log_ratio(pilot.scores) if self.components else 0.0
        weights = np.exp(log_ratio + pilot.log_likelihood - pilot.log_evidence)

        def record_effects(name: str, rows: np.ndarray | slice, influence: np.ndarray | float) -> None:
            order = np.argsort(-(effects := weights[rows] * influence))
            self._pilot_effects.append(
                (name, effects[order], (pilot.weights[rows] * influence)[order].cumsum())
            )

        record_effects(EVIDENCE, slice(None), 1.0 if self.accumulators else 1 / RELATIVE_TOLERANCE_FACTOR)
        for name in self.value_accumulators:
            draws, moments = pilot.sort_draws(name), self.moments.get(name, Moments())
            record_effects(name, draws.rows, compute_influence(draws, moments, self.program.query.tail))

    def compute_variance_ratio(self, name: str) -> float:
        """A target's sampling variance over that under the optimal proposal, as the pilots estimate it."""
        return max(
            effects @ np.diff(masses, prepend=0) / masses[-1] ** 2
            for recorded, effects, masses in self._pilot_effects
            if recorded in (name, EVIDENCE)
        )

    def extend(self, draw_count: float) -> Task[None]:
        """Draw at least one batch, and until there are about `draw_count` draws."""
        stream = self.stream
        overhead = self.program.overhead
        size = max(
            _MAX_BATCHES_AT_ONCE * _BATCH_SIZE, min(overhead / _MAX_OVERHEAD_SHARE / self.cost, 1 << 17)
        )
        size = self.program.get_batch_size(min(size, MAX_STEP_WORK / self.cost))
        goal = max(stream.batch_count + 1, math.ceil(draw_count / stream.size - 0.01))
        while stream.batch_count < goal:
            remaining = 1 << (goal - stream.batch_count).bit_length() - 1
            count = min(size // _BATCH_SIZE or 1, remaining, stream.batch_count & -stream.batch_count or goal)
            yield from self.context.spend(count * stream.size * self.cost + overhead)
            self._add_draws(*stream.draw_batches(count))
        for accumulator in self.value_accumulators.values():
            accumulator.redistribute_mass()

    def _add_draws(self, scores: np.ndarray, log_ratio: np.ndarray | None) -> None:
        values, log_likelihood, *_ = self.program.evaluate(scores, self.context.rng)
        weights = None
        if logs := [log for log in (log_ratio, log_likelihood) if log is not None]:
            weights = np.exp(np.minimum(sum(logs, -self.log_scale), _MAX_LOG_WEIGHT))
        if (is_undefined := self.program.find_undefined(values)) is not None:
            weights = np.ones(scores.shape[1]) if weights is None else weights
            self._undefined_weight += float(weights @ is_undefined)
            weights[is_undefined] = 0.0
        self.totals += scores.shape[1] / REPLICATES if weights is None else sum_by_replicate(weights)
        if weights is not None:
            squares = weights * weights
            self._weight_powers += squares.sum(), squares @ squares
            if not weights.all():
                values = {name: np.where(weights, x, self._fill_values[name]) for name, x in values.items()}
        for name, accumulator in self.accumulators.items():
            accumulator.add(values[name], weights)

    def update_errors(self) -> Task[dict[str, float]]:
        """The sampling error of each target and of the evidence. It also rests on the previous call's."""
        if not self.totals.any():
            return {EVIDENCE: math.inf}
        errors = {EVIDENCE: self.evidence_error}
        for name, accumulator in self.accumulators.items():
            if isinstance(accumulator, StateAccumulator):
                errors[name] = accumulator.compute_error(self._rare_level)
            else:
                yield from self.context.spend(_WORK_PER_BIN * len(accumulator.bins.edges))
                errors[name] = accumulator.compute_error()
        # Where a few draws hold most of the variance, larger weights are still to come.
        second, fourth = self._weight_powers
        inflation = 1 + min(2, 20 * fourth / second**2) if second else 1
        errors = {name: inflation * error for name, error in errors.items()}
        # An error that falls much faster than the root of the draw count may be an underestimate.
        scale, previous = self.draw_count**0.7, self._previous_errors
        self._previous_errors = {name: error * scale for name, error in errors.items()}
        errors = {name: max(error, previous.get(name, 0.0) / scale) for name, error in errors.items()}
        # A pilot's region counts in full until the run can expect a few draws in it.
        for name, effects, masses in self._pilot_effects:
            errors[name] = max(errors[name], np.minimum(masses, CONFIDENCE * effects / self.draw_count).max())
        return {name: float(error) if error >= 0 else math.inf for name, error in errors.items()}

    def compute_bin_errors(self) -> dict[str, float]:
        """The discretisation error of each numeric target, which more draws do not reduce."""
        accumulators = self.value_accumulators if self.totals.any() else {}
        return {name: each.compute_bin_errors().max(initial=0.0) for name, each in accumulators.items()}

    def refine_bins(self) -> None:
        self.refinement_count += 1
        for accumulator in self.value_accumulators.values():
            accumulator.refine_bins(self.program.query.tol / 8)


def _choose_rare_level(pilot: Sample, names: list[str]) -> float:
    """The probability below which a state of these targets gets a run of its own."""
    rows = [np.bincount(np.nan_to_num(pilot.values[name]).astype(np.intp), pilot.weights) for name in names]
    candidates = [p for row in rows for p in row if _MIN_RARE_LEVEL < p < _MAX_RARE_LEVEL]
    return sorted([_MAX_RARE_LEVEL] * (_MAX_RARE_STATES + 1) + candidates)[_MAX_RARE_STATES]
