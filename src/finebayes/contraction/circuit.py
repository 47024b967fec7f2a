"""A Bayesian network's tables, prepared for repeated sweeps with new evidence.

The circuit's shape alone fixes the arithmetic, so a result never depends on earlier runs. A tiny circuit
enumerates its joint distribution, and one with large tables uses BLAS. Any other follows the summation
order of `ordered`, and moves to faster, bit-identical back ends as it is reused.
"""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache, partial
from operator import itemgetter

import numpy as np

from finebayes.contraction.batched import BatchedSweep
from finebayes.contraction.compiled import KERNEL_LOADER, CompiledSweep
from finebayes.contraction.ordered import build_ordered_product
from finebayes.contraction.ordering import Scope
from finebayes.contraction.plan import Arithmetic, Plan, build_schedule
from finebayes.contraction.probabilities import (
    LINEAR,
    LOGARITHMIC,
    MIN_SAFE_TOTAL,
    compute_marginals_from_logs,
    is_total_positive,
)

_MAX_ENUMERATED_TABLES, _MAX_ENUMERATED_ENTRIES = 10, 1024
"""Up to this size, building the joint distribution costs less than planning."""
_MIN_BLAS_OPERATIONS = 5e4
"""From this many operations per table, BLAS is about as fast as the compiled sweep."""
_RUNS_BEFORE_BATCHING, _MAX_BATCHED_BYTES = 3, 1e7
"""A `BatchedSweep` costs a few plain runs to build, and retains all of its memory."""
_MAX_LOG_DERIVATIVE = 600.0
"""Keeps the derivatives by zero entries finite, with a margin for the caller's sums."""
_EMPTY = np.empty(0)


class Circuit:
    """Conditional probability tables, with `fixed` variables whose states each run supplies. Thread-safe.

    `scopes` has those of `tables`, then those of the log likelihoods that each run supplies.
    `sweep_count` estimates the number of runs, and sets the planning effort.
    """

    def __init__(
        self,
        scopes: Sequence[Scope],
        sizes: Sequence[int],
        tables: Sequence[np.ndarray],
        fixed: Sequence[int],
        targets: Scope,
        sweep_count: float = 1,
    ) -> None:
        self.scopes, self.sizes, self.tables, self.fixed, self.targets = scopes, sizes, tables, fixed, targets
        self._marginal_length = sum(map(sizes.__getitem__, targets))
        self._sweep_count = sweep_count
        self._run_count = 0  # selects among bit-identical back ends, so a lost update has no effect
        self._batched_sweep: BatchedSweep | None = None
        self._enumeration = self._enumerate_joint() if len(scopes) == len(tables) else None

    @cached_property
    def plan(self) -> Plan:
        fixed = set(self.fixed)
        free = [s if fixed.isdisjoint(s) else tuple(v for v in s if v not in fixed) for s in self.scopes]
        return Plan(build_schedule(free, self.sizes, self.targets, (), self._sweep_count), self.sizes)

    @property
    def memory(self) -> float:
        return 0.0 if self._enumeration else self.plan.memory

    @property
    def operations(self) -> float:
        return 0.0 if self._enumeration else self.plan.operations

    @cached_property
    def entries(self) -> np.ndarray:
        """The entries of `tables`, concatenated."""
        return np.concatenate([_EMPTY, *self.tables], axis=None)

    def run(self, states: Sequence[int], logs: Sequence[np.ndarray] = ()) -> tuple[float, np.ndarray]:
        """Return the log total, and the targets' concatenated marginals (undefined if the total is 0).

        `states` has the state of each fixed variable, and `logs` the log likelihoods.
        """
        if self._enumeration:
            joint, summation_matrix = self._enumeration
            masses = joint[tuple(states)].dot(summation_matrix)
            if (total := masses[-1]) > MIN_SAFE_TOTAL:
                return math.log(total), masses / total
        else:
            log_scale, likelihoods = scale_likelihoods(logs) if logs else (0.0, [])
            total, marginals = self._run_sweep(states, likelihoods)
            if total > MIN_SAFE_TOTAL:
                return math.log(total) + log_scale, marginals
        if self._uses_blas and not self.is_possible(states, logs):  # avoids logarithms of large tables
            return -math.inf, _EMPTY
        return compute_marginals_from_logs(self.plan, self.build_log_inputs(states, logs))

    def is_possible(self, states: Sequence[int], logs: Sequence[np.ndarray]) -> bool:
        return is_total_positive(self.plan, self._slice_inputs(states, [(x > -np.inf) * 1.0 for x in logs]))

    def compute_derivatives(
        self, states: Sequence[int], logs: Sequence[np.ndarray], log_divisor: float
    ) -> np.ndarray:
        """Return the total's derivative by each of `entries`, divided by exp(`log_divisor`).

        `log_divisor` must be at least the log total. Underflow errors are negligible relative to it.
        """
        log_scale, likelihoods = scale_likelihoods(logs)
        is_linear = log_divisor - log_scale > math.log(MIN_SAFE_TOTAL)
        derivatives = np.zeros(len(self.entries))
        if is_linear and KERNEL_LOADER.kernel and not self._uses_blas:
            self._compiled_sweep.run(states, likelihoods, derivatives, _EMPTY)
            return derivatives * math.exp(log_scale - log_divisor)
        first_adjoint = self.plan.schedule.root_slot + 1
        slots = range(first_adjoint, first_adjoint + len(self.tables))
        with np.errstate(divide="ignore", invalid="ignore", under="ignore"):
            if is_linear:
                adjoints = self.plan.evaluate(
                    self._arithmetic, self._slice_inputs(states, likelihoods), slots
                )
                adjoints = [adjoint * math.exp(log_scale - log_divisor) for adjoint in adjoints]
            else:
                adjoints = self.plan.evaluate(LOGARITHMIC, self.build_log_inputs(states, logs), slots)
                adjoints = [np.exp(np.minimum(x - log_divisor, _MAX_LOG_DERIVATIVE)) for x in adjoints]
        start, indices = 0, (*states, slice(None))
        for slot, (table, adjoint) in enumerate(zip(self.tables, adjoints, strict=True)):
            index = self._slicers[slot](indices) if slot in self._slicers else ...
            derivatives[start : start + table.size].reshape(table.shape)[index] = adjoint
            start += table.size
        return derivatives

    @np.errstate(divide="ignore")
    def build_log_inputs(self, states: Sequence[int], logs: Sequence[np.ndarray]) -> list[np.ndarray]:
        inputs, count = self._slice_inputs(states, logs), len(self.tables)
        return [*map(np.log, inputs[:count]), *inputs[count:]]

    def _slice_inputs(self, states: Sequence[int], likelihoods: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the plan's inputs: every table, indexed by `states` on its fixed axes."""
        inputs, indices = [*self.tables, *likelihoods], (*states, slice(None))
        for slot, slicer in self._slicers.items():
            inputs[slot] = inputs[slot][slicer(indices)]
        return inputs

    def _run_sweep(self, states: Sequence[int], likelihoods: list[np.ndarray]) -> tuple[float, np.ndarray]:
        plan = self.plan
        if KERNEL_LOADER.kernel and not self._uses_blas:
            marginals = np.empty(self._marginal_length)
            return self._compiled_sweep.run(states, likelihoods, _EMPTY, marginals), marginals
        inputs = self._slice_inputs(states, likelihoods)
        self._run_count += 1
        if self._run_count > 1 and not self._uses_blas:  # a single run does not predict more
            KERNEL_LOADER.record_sweep(plan)
            if self._run_count == _RUNS_BEFORE_BATCHING and plan.memory < _MAX_BATCHED_BYTES:
                varying_slots = sorted({*self._slicers, *range(len(self.tables), len(self.scopes))})
                self._batched_sweep = BatchedSweep(
                    plan, self._arithmetic.build_product, inputs, varying_slots
                )
        if self._batched_sweep:
            outputs = self._batched_sweep.run(inputs)
        else:
            tables = plan.evaluate(self._arithmetic, inputs, plan.schedule.output_slots)
            outputs = np.concatenate(tables, axis=None)
        total = float(outputs[0])
        return total, np.minimum(outputs[1:] / max(total, MIN_SAFE_TOTAL), 1.0)

    @cached_property
    def _uses_blas(self) -> bool:
        return self.plan.operations >= _MIN_BLAS_OPERATIONS * len(self.scopes)

    @cached_property
    def _arithmetic(self) -> Arithmetic:
        if self._uses_blas:
            return LINEAR
        return Arithmetic(partial(build_ordered_product, self.plan.schedule.tree.ranks))

    @cached_property
    def _compiled_sweep(self) -> CompiledSweep:
        return CompiledSweep(self.plan, self.scopes, self.fixed, self.entries)

    @cached_property
    def _slicers(self) -> dict[int, itemgetter]:
        """For each input with a fixed axis, a function from (*states, slice(None)) to its index."""
        state_indices = {variable: index for index, variable in enumerate(self.fixed)}
        return {
            slot: itemgetter(*[state_indices.get(variable, -1) for variable in scope])
            for slot, scope in enumerate(self.scopes)
            if not state_indices.keys().isdisjoint(scope)
        }

    def _enumerate_joint(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return a tiny network's joint distribution, (*fixed, flattened rest), and its summation matrix."""
        sizes = self.sizes
        if not 0 < len(self.tables) == len(sizes) <= _MAX_ENUMERATED_TABLES:
            return None
        if math.prod(sizes) > _MAX_ENUMERATED_ENTRIES:
            return None
        free = [variable for variable in range(len(sizes)) if variable not in self.fixed]
        operands = [item for pair in zip(self.tables, self.scopes, strict=True) for item in pair]
        joint = np.einsum(*operands, [*self.fixed, *free], order="C")
        matrix = _build_summation_matrix(joint.shape[len(self.fixed) :], tuple(map(free.index, self.targets)))
        return joint.reshape(*joint.shape[: len(self.fixed)], -1), matrix


@lru_cache(maxsize=64)
def _build_summation_matrix(shape: tuple[int, ...], axes: tuple[int, ...]) -> np.ndarray:
    """Return (entry_count, state_count + 1), which maps a flat table to the marginals and the total."""
    count = math.prod(shape)
    states = np.indices(shape).reshape(len(shape), count, 1)
    matrix = np.hstack([*(states[axis] == np.arange(shape[axis]) for axis in axes), np.ones((count, 1))])
    matrix.flags.writeable = False
    return matrix


def scale_likelihoods(logs: Sequence[np.ndarray]) -> tuple[float, list[np.ndarray]]:
    """Return the log of a common factor, and the likelihoods divided by it, each with a maximum of 1."""
    maxima = [max(float(log.max()), -1e300) for log in logs]  # finite, so that -inf - maximum is not NaN
    return sum(maxima), [np.exp(log - maximum) for log, maximum in zip(logs, maxima, strict=True)]
