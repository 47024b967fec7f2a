"""Exact posteriors of a network of tables."""

import math
from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate, pairwise

import numpy as np

from finebayes.engines.exact.conflict import build_conflict_error
from finebayes.engines.exact.groups import partition_targets
from finebayes.engines.exact.layout import build_layout, check_memory
from finebayes.engines.solution import Solution
from finebayes.errors import UnsuitedError
from finebayes.ir.memo import memoize
from finebayes.ir.query import OPERATIONS_PER_SECOND, Query

_BLAS_SPEEDUP = 10
"""Products of large tables run at most this many times faster than counted work."""


def is_tabular(query: Query) -> bool:
    """Whether every variable that the query depends on is a table."""
    return memoize(
        query.variables,
        (is_tabular, query.targets, *query.evidence),
        lambda: all(variable.table is not None for variable in query.select_relevant().values()),
    )


def solve_exactly(query: Query) -> Solution:
    """Solve a query that `is_tabular`. Raises UnsuitedError if that would not fit the budget."""
    return get_prepared(PreparedQuery, query).solve(query)


def get_prepared[T](prepare: Callable[[Query], T], query: Query) -> T:
    """`prepare(query)`, shared by the queries that differ only in their observed values."""
    evidence, budget = query.evidence, query.budget
    key = (prepare, query.targets, budget.memory, budget.work, *evidence, *map(type, evidence.values()))
    return memoize(query.variables, key, lambda: prepare(query))


class PreparedQuery:
    """The circuits of a query, and each target's slice of their output."""

    def __init__(self, query: Query) -> None:
        self.layout = layout = build_layout(query.select_relevant(), query.evidence)
        self.state_counts = dict(zip(layout.variables, layout.sizes, strict=True))
        state_indices = {name: i for i, name in enumerate(layout.fixed)}
        self.fixed_targets = [
            (name, self.state_counts[name], state_indices[name])
            for name in query.targets
            if name in state_indices
        ]
        self.groups = []
        for circuit, names in partition_targets(
            layout, [n for n in query.targets if n not in state_indices], query.budget
        ):
            check_memory(circuit.memory, query.budget.memory)
            if circuit.operations > _BLAS_SPEEDUP * max(query.budget.work, OPERATIONS_PER_SECOND):
                raise UnsuitedError(
                    f"Exact inference needs {circuit.operations:.1e} operations, which exceeds the budget. "
                    "Raise `seconds`, name fewer targets, or use method='sample'."
                )
            offsets = accumulate(map(self.state_counts.__getitem__, names), initial=0)
            self.groups.append(
                (circuit, [(n, slice(*ends)) for n, ends in zip(names, pairwise(offsets), strict=True)])
            )

    def solve(self, query: Query) -> Solution:
        states, logs = self.layout.encode_evidence(query.evidence)
        marginals = {}
        for circuit, slices in self.groups:
            log_evidence, concatenated = circuit.run(states, logs)
            if log_evidence == -math.inf:
                raise build_conflict_error(query, query.budget.memory)
            for name, target_slice in slices:
                marginals[name] = concatenated[target_slice]
        for name, size, state_index in self.fixed_targets:
            marginals[name] = _build_one_hot(size, states[state_index])
        return Solution(
            marginals, log_evidence if states or logs else 0.0, 0.0, "exact", False, 1, self.state_counts
        )


@lru_cache(maxsize=256)
def _build_one_hot(size: int, state: int) -> np.ndarray:
    probabilities = np.zeros(size)
    probabilities[state] = 1.0
    probabilities.flags.writeable = False
    return probabilities
