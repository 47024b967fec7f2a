"""A NumPy sweep for repeated runs on small tables, where call overhead exceeds the arithmetic.

Products that do not depend on the evidence are computed once. The others are grouped by their depth in the
dependency graph, and the small ones of each level run as one gather, one multiplication and one `bincount`
on a single buffer. `bincount` adds its terms in sequence, which gives the order of `ordered`.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from finebayes.contraction.ordered import renumber_by_rank
from finebayes.contraction.ordering import Scope
from finebayes.contraction.plan import Call, Plan, ProductBuilder
from finebayes.contraction.product import SMALL_TERM_COUNT, build_broadcast


class _Level(NamedTuple):
    """Products that do not depend on each other."""

    term_indices: tuple[np.ndarray, ...]
    """For each term of the small products: its two factors' offsets, and its index in `result_offsets`."""
    result_offsets: np.ndarray
    large_calls: list[Call]


class BatchedSweep:
    """A plan's sweep, in which only the inputs in `varying_slots` change between runs. Thread-safe."""

    def __init__(
        self,
        plan: Plan,
        build_product: ProductBuilder,
        inputs: Sequence[np.ndarray],
        varying_slots: Sequence[int],
    ) -> None:
        schedule = plan.schedule
        self._plan, self._varying_slots = plan, varying_slots
        self._shapes = list(map(plan.get_shape, range(len(schedule.slot_scopes))))
        self._starts = list(accumulate(map(math.prod, self._shapes), initial=0))
        self._template = np.ones(self._starts[-1])  # the unit slots keep this value
        for slot, table in enumerate(inputs):
            self._get_view(self._template, slot)[...] = table

        depths = dict.fromkeys(varying_slots, 0)
        calls_by_depth: dict[int, list[Call]] = defaultdict(list)
        for call in schedule.get_calls(build_product, schedule.output_slots):
            if call.first in depths or call.second in depths:
                depths[call.result] = 1 + max(depths.get(call.first, 0), depths.get(call.second, 0))
                calls_by_depth[depths[call.result]].append(call)
            else:
                self._run_call(self._template, call)
        self._levels = [self._build_level(calls_by_depth[depth]) for depth in sorted(calls_by_depth)]
        self._input_offsets = self._list_offsets(varying_slots)
        self._output_offsets = self._list_offsets(schedule.output_slots)
        self._free_buffers: list[np.ndarray] = []

    def run(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Return the total, followed by the targets' unnormalised marginals."""
        try:
            buffer = self._free_buffers.pop()
        except IndexError:  # the first run, or other threads hold every buffer
            buffer = self._template.copy()
        if self._varying_slots:
            buffer[self._input_offsets] = np.concatenate([inputs[s] for s in self._varying_slots], axis=None)
        for (first, second, destinations), result_offsets, large_calls in self._levels:
            if len(destinations):
                buffer[result_offsets] = np.bincount(destinations, buffer[first] * buffer[second])
            for call in large_calls:
                self._run_call(buffer, call)
        outputs = buffer[self._output_offsets]
        self._free_buffers.append(buffer)
        return outputs

    def _get_view(self, buffer: np.ndarray, slot: int) -> np.ndarray:
        return buffer[self._starts[slot] : self._starts[slot + 1]].reshape(self._shapes[slot])

    def _run_call(self, buffer: np.ndarray, call: Call) -> None:
        operands = self._get_view(buffer, call.first), self._get_view(buffer, call.second)
        self._get_view(buffer, call.result)[...] = call.multiply(*operands)

    def _list_offsets(self, slots: Sequence[int]) -> np.ndarray:
        return np.concatenate([np.arange(0), *(np.arange(*self._starts[slot : slot + 2]) for slot in slots)])

    def _build_level(self, calls: list[Call]) -> _Level:
        scopes, ranks = self._plan.schedule.slot_scopes, self._plan.schedule.tree.ranks
        term_indices, result_slots, large_calls, result_count = [np.empty((3, 0), np.intp)], [], [], 0
        for call in calls:
            signature = renumber_by_rank(
                ranks, scopes[call.first], scopes[call.second], scopes[call.result], self._plan.sizes
            )
            if math.prod(signature[-1]) > SMALL_TERM_COUNT:
                large_calls.append(call)
                continue
            starts = np.array([[self._starts[call.first]], [self._starts[call.second]], [result_count]])
            term_indices.append(_compute_term_indices(*signature) + starts)
            result_slots.append(call.result)
            result_count += math.prod(self._shapes[call.result])
        return _Level(tuple(np.hstack(term_indices)), self._list_offsets(result_slots), large_calls)


@lru_cache(maxsize=1024)
def _compute_term_indices(first: Scope, second: Scope, result: Scope, sizes: tuple[int, ...]) -> np.ndarray:
    """Return (3, term_count): the flat index of each term in the two operands and in the result."""
    indices = np.empty((3, *sizes), np.intp)
    for row, scope in enumerate((first, second, result)):
        shape = [sizes[variable] for variable in scope]
        indices[row] = build_broadcast(scope, range(len(sizes)))(np.arange(math.prod(shape)).reshape(shape))
    indices.flags.writeable = False
    return indices.reshape(3, -1)
