"""Blocks of variables that are drawn jointly, given the rest, in many chains at once."""

import heapq
import math
from collections.abc import Collection, Sequence
from functools import reduce
from itertools import count

import numpy as np

from finebayes.contraction.ordering import Scope, find_elimination_order
from finebayes.engines.sampling.context import Context, Task
from finebayes.engines.sampling.gibbs.tables import Tables, draw_categorical

_MAX_BLOCK_SIZE = 30
_ENTRIES_PER_STATE_PAIR = 24
"""What a block's elimination may cost a variable, in table entries for each pair of its states."""
_NEARLY_ZERO = 1e-3
"""A table with a smaller entry, relative to its greatest, counts as deterministic."""
_MAX_ENTRIES = 1 << 16
_WORK_PER_BLOCK = 2e6
"""The counted operations to choose a block and its elimination order."""


class Block:
    """Eliminates its variables one by one. Arrays have an axis for each, in that order, then the chains."""

    def __init__(self, tables: Tables, members: Collection[int]) -> None:
        self.tables, self.members = tables, frozenset(members)
        self.table_indices = sorted(
            {table for variable in members for table in tables.incident_tables[variable]}
        )
        inside = sorted(members)
        local = {variable: index for index, variable in enumerate(inside)}
        scopes = [tuple(local[v] for v in tables.scopes[table] if v in local) for table in self.table_indices]
        order = find_elimination_order(scopes, [tables.sizes[v] for v in inside], ()) or range(len(inside))
        self.rank = {inside[index]: rank for rank, index in enumerate(order)}
        gathered = {variable: {variable} for variable in self.rank}
        for table in self.table_indices:
            gathered[(scope := self._sort_members(tables.scopes[table]))[0]].update(scope)
        self.scopes: dict[int, Scope] = {}
        for variable in self.rank:
            self.scopes[variable] = scope = self._sort_members(gathered[variable])
            if len(scope) > 1:
                gathered[scope[1]].update(scope[1:])
        self.entries = sum(math.prod(tables.sizes[v] for v in scope) for scope in self.scopes.values())
        self.reported: Collection[int] = ()
        """The members whose probabilities it reports."""
        self._inputs: list[tuple[int, Scope, np.ndarray]] = []

    def _sort_members(self, variables: Collection[int]) -> Scope:
        return tuple(sorted(self.members.intersection(variables), key=self.rank.__getitem__))

    def _get_broadcast_shape(self, scope: Collection[int], variable: int) -> tuple[int, ...]:
        """The shape that broadcasts an array over `scope` against the variable's bucket."""
        return (*(self.tables.sizes[v] if v in scope else 1 for v in self.scopes[variable]), -1)

    def _align_table(self, table: int) -> tuple[int, Scope, np.ndarray]:
        scope = self.tables.scopes[table]
        inner, outer = self._sort_members(scope), tuple(v for v in scope if v not in self.members)
        array = self.tables.arrays[table].transpose([scope.index(v) for v in inner + outer])
        return (
            inner[0],
            outer,
            np.ascontiguousarray(array).reshape(self._get_broadcast_shape(inner, inner[0])),
        )

    def estimate_work(self, chain_count: int) -> float:
        """The counted operations of `update`."""
        return len(self.members) * (6e4 + 50 * chain_count) + 8 * self.entries * chain_count

    def update(self, states: np.ndarray, rng: np.random.Generator) -> dict[int, np.ndarray]:
        """Redraw the block in states (variables, chains).

        Returns the conditional probabilities (own states, chains) of the members in `reported`.
        """
        self._inputs = self._inputs or [self._align_table(table) for table in self.table_indices]
        chains = states.shape[1]
        buckets: dict[int, list[np.ndarray]] = {variable: [] for variable in self.scopes}
        for variable, outer, array in self._inputs:
            buckets[variable].append(
                array.take(self.tables.get_flat_index(outer, states), axis=-1) if outer else array
            )
        products, sums = {}, {}
        for variable, scope in self.scopes.items():
            products[variable] = product = reduce(np.multiply, sorted(buckets[variable], key=np.size))
            sums[variable] = total = product.sum(axis=0)
            if len(scope) > 1:
                buckets[scope[1]].append(total.reshape(self._get_broadcast_shape(scope, scope[1])))

        required = set(self.reported)
        for variable, scope in self.scopes.items():
            if variable in required:
                required.update(scope[1:2])
        joints: dict[int, np.ndarray] = {}
        results, columns = {}, np.arange(chains)
        for variable, scope in reversed(self.scopes.items()):
            product = products[variable]
            row = np.broadcast_to(self.tables.get_flat_index(scope[1:], states), chains)
            flat = row * chains + columns if product.shape[-1] > 1 else row
            states[variable] = draw_categorical(product.reshape(len(product), -1).take(flat, axis=1), rng)
            if variable in required:
                rest: np.ndarray | float = 1.0
                if len(scope) > 1:
                    axes = tuple(axis for axis, v in enumerate(self.scopes[scope[1]]) if v not in scope)
                    rest = joints[scope[1]].sum(axis=axes) if axes else joints[scope[1]]
                joints[variable] = joint = product * (rest / np.maximum(sums[variable], 1e-300))
                if variable in self.reported:
                    marginal = joint.reshape(len(joint), -1, joint.shape[-1]).sum(axis=1)
                    results[variable] = np.broadcast_to(marginal, (len(joint), chains))
        return results


def choose_blocks(
    tables: Tables, targets: Sequence[int], context: Context, *, cover_all: bool
) -> Task[list[Block]]:
    """Blocks with each target in their interior, where Rao-Blackwellisation removes most variance.

    Then blocks for the other variables, and for the whole scope of each table that could freeze a chain:
    everywhere if `cover_all`, else next to the first blocks.
    """
    is_deterministic = [array.min() < _NEARLY_ZERO for array in tables.arrays]
    block_indices: list[set[int]] = [set() for _ in tables.sizes]
    blocks: list[Block] = []

    def add_block(seed: Scope, avoided: list[set[int]] | None) -> Task[Block]:
        yield from context.spend(_WORK_PER_BLOCK)
        members = _find_neighborhood(tables, seed, is_deterministic, avoided)
        while not _is_cheap(block := Block(tables, members)) and len(members) > len(seed):
            members = members[: max(len(seed), len(members) * 3 // 4)]
        for variable in members:
            block_indices[variable].add(len(blocks))
        blocks.append(block)
        return block

    unreported = set(targets)
    for center in context.rng.permutation(targets).tolist():
        if center in unreported:
            block = yield from add_block((center,), None)
            boundary = {
                v
                for t in block.table_indices
                if not block.members.issuperset(tables.scopes[t])
                for v in tables.scopes[t]
            }
            block.reported = {center} | (block.members - boundary).intersection(
                targets if len(targets) > _MAX_BLOCK_SIZE else ()
            )
            unreported -= block.reported
    near = (
        range(len(is_deterministic))
        if cover_all
        else sorted({table for block in blocks for table in block.table_indices})
    )
    seeds = [tables.scopes[table] for table in near if is_deterministic[table]]
    for seed in seeds + [(variable,) for table in near for variable in tables.scopes[table]]:
        if not set.intersection(*(block_indices[variable] for variable in seed)):
            yield from add_block(seed, block_indices)
    return blocks[::-1]


def _is_cheap(block: Block) -> bool:
    pairs = sum(block.tables.sizes[variable] ** 2 for variable in block.members) / 4
    return block.entries <= min(_ENTRIES_PER_STATE_PAIR * pairs, _MAX_ENTRIES)


def _find_neighborhood(
    tables: Tables, seed: Scope, is_deterministic: list[bool], block_indices: list[set[int]] | None
) -> list[int]:
    """Nearest first, where a deterministic table is a short edge. Only those lead into other blocks."""
    counter = count()
    pending = [(0.0, next(counter), variable) for variable in seed]
    results: dict[int, None] = {}
    while pending and len(results) < max(_MAX_BLOCK_SIZE, len(seed)):
        distance, _, variable = heapq.heappop(pending)
        if variable in results:
            continue
        results[variable] = None
        for table in tables.incident_tables[variable]:
            for other in tables.scopes[table]:
                if other not in results and (
                    is_deterministic[table] or block_indices is None or not block_indices[other]
                ):
                    heapq.heappush(
                        pending, (distance + (0.2 if is_deterministic[table] else 1.0), next(counter), other)
                    )
    return list(results)
