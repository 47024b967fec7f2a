"""A contraction as a binary tree, by bucket elimination (Dechter 1999).

Each step multiplies two tables and sums out the variables that no remaining table contains.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from finebayes.contraction.ordering import Scope

_MAX_EXHAUSTIVE_TABLES = 6
"""Up to this many tables in a bucket, the cost of every pair is compared."""


@dataclass(frozen=True, eq=False)
class Tree:
    """Tables are numbered: the inputs, then the units, then the result of each step. The last is the root."""

    scopes: list[Scope]
    """The variables of every table. Those of a result come in the order in which they are summed out."""
    ranks: list[int]
    """Each variable's index in that order."""
    input_count: int
    steps: list[tuple[int, int]]
    """The smaller and the larger operand."""
    readers: list[int]
    """For each target, the table from which its marginal is read."""
    needs_adjoint: list[bool]
    """For each table, whether it lies on a path from the root to a reader."""

    @property
    def leaf_count(self) -> int:
        """The number of inputs and units. A unit is a table of ones for a variable that occurs only once."""
        return len(self.scopes) - len(self.steps)


def build_tree(
    scopes: Sequence[Scope], sizes: Sequence[int], order: Sequence[int], targets: Scope, kept: Scope
) -> Tree:
    """Build the tree that sums out the variables in `order`, and whose root has the scope `kept`."""
    builder = _TreeBuilder(scopes, sizes, order, kept)
    for bucket in builder.buckets[:-1]:
        if bucket:
            builder.add_to_bucket(builder.join_tables(bucket))
    builder.join_tables(builder.buckets[-1] or [builder.add_table(())])
    return Tree(builder.scopes, builder.ranks, len(scopes), builder.steps, *builder.select_readers(targets))


class _TreeBuilder:
    def __init__(
        self, scopes: Sequence[Scope], sizes: Sequence[int], order: Sequence[int], kept: Scope
    ) -> None:
        self.get_size = sizes.__getitem__
        self.ranks = [0] * len(sizes)
        for rank, variable in enumerate((*order, *kept)):
            self.ranks[variable] = rank
        self.scopes: list[Scope] = []
        self.entry_counts: list[int] = []
        self.steps: list[tuple[int, int]] = []
        self.summed_from: dict[int, int] = {}
        self.buckets: list[list[int]] = [[] for _ in range(len(order) + 1)]
        self.reference_counts = [0] * len(sizes)
        """For each variable, the number of remaining tables that contain it."""
        for scope in scopes:
            self.add_to_bucket(self.add_table(scope))
            for variable in scope:
                self.reference_counts[variable] += 1
        for variable in kept:
            self.reference_counts[variable] += 1
        for variable in (*order, *kept):
            if self.reference_counts[variable] == 1:
                self.reference_counts[variable] = 2
                self.add_to_bucket(self.add_table((variable,)))

    def add_table(self, scope: Scope) -> int:
        self.scopes.append(scope)
        self.entry_counts.append(math.prod(map(self.get_size, scope)))
        return len(self.scopes) - 1

    def add_to_bucket(self, table: int) -> None:
        """Put a table in the bucket of its lowest-ranked variable."""
        last = len(self.buckets) - 1
        self.buckets[min(last, min(map(self.ranks.__getitem__, self.scopes[table]), default=last))].append(
            table
        )

    def join_pair(self, small: int, large: int) -> int:
        if self.entry_counts[small] > self.entry_counts[large]:
            small, large = large, small
        scope, reference_counts = list(self.scopes[large]), self.reference_counts
        for variable in self.scopes[small]:
            if variable not in scope:
                scope.append(variable)
                continue
            reference_counts[variable] -= 1
            if reference_counts[variable] == 1:
                scope.remove(variable)
                self.summed_from[variable] = small
        scope.sort(key=self.ranks.__getitem__)
        self.steps.append((small, large))
        return self.add_table(tuple(scope))

    def join_tables(self, tables: list[int]) -> int:
        """Join tables into one, the cheapest pairs first."""
        if len(tables) > _MAX_EXHAUSTIVE_TABLES:
            tables_by_scope: dict[frozenset[int], list[int]] = {}
            for table in tables:
                tables_by_scope.setdefault(frozenset(self.scopes[table]), []).append(table)
            tables = sorted(
                map(self.join_equal_scopes, tables_by_scope.values()),
                key=self.entry_counts.__getitem__,
                reverse=True,
            )
            while len(tables) > _MAX_EXHAUSTIVE_TABLES:
                tables.append(self.join_pair(tables.pop(), tables.pop()))
        while len(tables) > 2:
            pair = min(combinations(tables, 2), key=self.count_terms)
            tables = [table for table in tables if table not in pair]
            tables.append(self.join_pair(*pair))
        return self.join_pair(*tables) if len(tables) == 2 else tables[0]

    def count_terms(self, pair: tuple[int, int]) -> int:
        return math.prod(map(self.get_size, {*self.scopes[pair[0]], *self.scopes[pair[1]]}))

    def join_equal_scopes(self, tables: list[int]) -> int:
        """Join as a balanced tree, shuffled: a long run of equal likelihoods would underflow a state."""
        if len(tables) > 2 * _MAX_EXHAUSTIVE_TABLES:
            random.Random(0).shuffle(tables)
        for first in range(0, 2 * len(tables) - 2, 2):
            tables.append(self.join_pair(tables[first], tables[first + 1]))
        return tables[-1]

    def select_readers(self, targets: Scope) -> tuple[list[int], list[bool]]:
        """Read each target where it is summed out, or from a smaller table whose adjoint is computed."""
        reader = {variable: self.summed_from[variable] for variable in targets}
        needs_adjoint = self.mark_paths(list(reader.values()))
        entry_counts = self.entry_counts
        for table, scope in enumerate(self.scopes):
            if needs_adjoint[table]:
                for variable in scope:
                    if variable in reader and entry_counts[table] < entry_counts[reader[variable]]:
                        reader[variable] = table
        return [reader[variable] for variable in targets], needs_adjoint

    def mark_paths(self, tables: list[int]) -> list[bool]:
        needs_adjoint = [False] * len(self.scopes)
        for table in tables:
            needs_adjoint[table] = True
        for result, (small, large) in enumerate(self.steps, len(self.scopes) - len(self.steps)):
            if needs_adjoint[small] or needs_adjoint[large]:
                needs_adjoint[result] = True
        return needs_adjoint
