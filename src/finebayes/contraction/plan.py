"""Plan a contraction from shapes alone, so that its cost is known before anything is allocated.

Marginals come from reverse-mode differentiation of the contraction tree (Darwiche 2003). The *total* is
the sum, over all variables, of the product of the tables; a table's *adjoint* is the derivative of the
total by its entries. Every back end runs the same schedule, and differs only in its `Arithmetic`.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from finebayes.contraction.ordering import Scope, find_elimination_order
from finebayes.contraction.tree import Tree, build_tree
from finebayes.errors import UnsuitedError

type ProductBuilder = Callable[[Scope, Scope, Scope, Sequence[int]], Callable[[Any, Any], Any]]
type Slots = tuple[int, ...] | range


class Arithmetic(NamedTuple):
    """A representation of tables, such as plain arrays or logarithms, and its product."""

    build_product: ProductBuilder
    """Takes the scopes of the two operands and of the result, and each variable's state count."""
    build_ones: Callable[[list[int]], Any] = np.ones
    """Takes a shape, and returns the multiplicative identity."""


class Call(NamedTuple):
    """One product of a sweep, with the slots of its operands and of its result."""

    multiply: Callable[[Any, Any], Any]
    first: int
    second: int
    result: int
    released: list[int]
    """The operands that no later call reads."""


@dataclass(frozen=True, eq=False)
class Schedule:
    """The products of a sweep. Plans with equal scopes and similar sizes share one.

    Slots index the tables of a sweep: each value of the tree, then each adjoint, then each target's
    unnormalised marginal.
    """

    optional_tree: Tree | None
    """None if the treewidth is too large."""
    typical_sizes: Sequence[int]
    targets: Scope
    kept: Scope
    _calls: dict[tuple[ProductBuilder, Slots], list[Call]] = field(default_factory=dict)

    @property
    def tree(self) -> Tree:
        if self.optional_tree is None:
            raise UnsuitedError("The network's treewidth is too large to contract it. Use method='sample'.")
        return self.optional_tree

    @cached_property
    def slot_scopes(self) -> list[Scope]:
        return [*self.tree.scopes * 2, *((variable,) for variable in self.targets)]

    @cached_property
    def root_slot(self) -> int:
        return len(self.tree.scopes) - 1

    @cached_property
    def marginal_slots(self) -> range:
        return range(2 * len(self.tree.scopes), len(self.slot_scopes))

    @cached_property
    def output_slots(self) -> Slots:
        """The slot of the root, then those of the marginals."""
        return (self.root_slot, *self.marginal_slots)

    @cached_property
    def unit_slots(self) -> list[int]:
        """The slots that hold ones: the tree's unit tables, and the root's adjoint."""
        return [*range(self.tree.input_count, self.tree.leaf_count), 2 * self.root_slot + 1]

    def list_products(self, outputs: Slots) -> list[tuple[int, int, int, list[int]]]:
        """List the products that `outputs` depend on, in order, each as a `Call` without its function."""
        tree, offset = self.tree, len(self.tree.scopes)
        forward = [(*pair, result) for result, pair in enumerate(tree.steps, tree.leaf_count)]
        products = list(forward)
        for small, large, result in reversed(forward):
            products += (offset + result, large, offset + small), (offset + result, small, offset + large)
        products += [(offset + table, table, slot) for slot, table in enumerate(tree.readers, 2 * offset)]
        required, selected = set(outputs), []
        for first, second, result in reversed(products):
            if result in required:
                selected.append((first, second, result, [s for s in (first, second) if s not in required]))
                required.update((first, second))
        return selected[::-1]

    def get_calls(self, build_product: ProductBuilder, outputs: Slots) -> list[Call]:
        """Return the calls that compute `outputs`. Threads that race build equal lists."""
        if (calls := self._calls.get((build_product, outputs))) is None:
            scopes, sizes = self.slot_scopes, self.typical_sizes
            calls = self._calls[build_product, outputs] = [
                Call(build_product(scopes[a], scopes[b], scopes[result], sizes), a, b, result, released)
                for a, b, result, released in self.list_products(outputs)
            ]
        return calls


@dataclass(frozen=True, eq=False)
class Plan:
    """A schedule, and the state count of each variable."""

    schedule: Schedule
    sizes: Sequence[int]

    def evaluate(self, arithmetic: Arithmetic, inputs: Sequence[Any], outputs: Slots) -> list[Any]:
        """Run the sweep on `inputs`, and return the table in each slot of `outputs`."""
        schedule = self.schedule
        tables = [*inputs, *[None] * (len(schedule.slot_scopes) - len(inputs))]
        for slot in schedule.unit_slots:
            tables[slot] = arithmetic.build_ones(self.get_shape(slot))
        for multiply, first, second, result, released in schedule.get_calls(
            arithmetic.build_product, outputs
        ):
            tables[result] = multiply(tables[first], tables[second])
            for slot in released:
                tables[slot] = None
        return [tables[slot] for slot in outputs]

    def get_shape(self, slot: int) -> list[int]:
        return [self.sizes[variable] for variable in self.schedule.slot_scopes[slot]]

    @cached_property
    def entry_counts(self) -> list[int]:
        """The number of entries of each table of the tree."""
        get_size = self.sizes.__getitem__
        return [math.prod(map(get_size, scope)) for scope in self.schedule.tree.scopes]

    @cached_property
    def memory(self) -> float:
        """An upper bound on the bytes that a sweep allocates. Complex tables need twice as many."""
        tree = self.schedule.optional_tree
        if tree is None:
            return math.inf
        counts = self.entry_counts
        adjoints, copies = sum(compress(counts, tree.needs_adjoint)), 2 * max(counts)
        return 8.0 * (sum(counts[tree.input_count :]) + adjoints + copies)

    @cached_property
    def operations(self) -> float:
        """The number of multiplications in the forward and the reverse sweep."""
        tree = self.schedule.optional_tree
        if tree is None:
            return math.inf
        total = 0.0
        for small, large in tree.steps:
            term_count, scope = self.entry_counts[large], tree.scopes[large]
            for variable in tree.scopes[small]:
                if variable not in scope:
                    term_count *= self.sizes[variable]
            total += term_count * (1 + tree.needs_adjoint[small] + tree.needs_adjoint[large])
        return total


def build_plan(
    scopes: Iterable[Sequence[int]], sizes: Sequence[int], targets: Iterable[int], *, kept: Iterable[int] = ()
) -> Plan:
    """Plan the marginals of `targets`, or the joint distribution of `kept`.

    `scopes` lists the distinct variables on the axes of each table; variables are indices into `sizes`.
    Networks whose sizes round up to the same powers of two share a cached schedule.
    """
    rounded = tuple([1 << int(size - 1).bit_length() for size in sizes])
    schedule = _get_shared_schedule(tuple(map(tuple, scopes)), rounded, tuple(targets), tuple(kept))
    return Plan(schedule, tuple(sizes))


def build_schedule(
    scopes: Sequence[Scope], sizes: Sequence[int], targets: Scope, kept: Scope = (), sweep_count: float = 1
) -> Schedule:
    """Build an uncached schedule. A larger `sweep_count` justifies a longer search for an order."""
    order = find_elimination_order(scopes, sizes, kept, sweep_count)
    tree = None if order is None else build_tree(scopes, sizes, order, targets, kept)
    return Schedule(tree, sizes, targets, kept)


_get_shared_schedule = lru_cache(maxsize=256)(build_schedule)
