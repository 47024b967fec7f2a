"""Partition the targets, where one circuit for all of them costs far more than several.

A target needs only its own ancestors and those of the evidence. The union of these sets over all targets
can have a much larger treewidth than any one of them.
"""

import math

from finebayes.contraction.circuit import Circuit
from finebayes.engines.exact.layout import Layout
from finebayes.ir.graph import select_ancestors
from finebayes.ir.query import Budget

type Group = tuple[Circuit, list[str]]

_MIN_PARTITION_COST = 3e7
"""Below this many operations, planning several circuits costs more than it can save."""
_OPERATIONS_PER_TABLE = 2e4
"""What a table costs to plan and to call, in operations."""
_OVERLAPS = (0.7, 1.0)
"""The `overlap` of each attempt: first a few large groups, then many groups of minimal treewidth."""
_MAX_CANDIDATE_GROUPS = 30
"""A target is compared with this many of the latest groups, which keeps the search linear."""


def partition_targets(layout: Layout, targets: list[str], budget: Budget) -> list[Group]:
    """Return one or more circuits, each with the targets whose marginals it computes."""
    single_circuit = layout.build_circuit(targets)
    best, cost = [(single_circuit, targets)], _estimate_cost(single_circuit, budget)
    if single_circuit.operations < _MIN_PARTITION_COST and cost < math.inf:
        return best
    evidence_ancestors = set(select_ancestors(layout.variables, layout.list_observed()))
    for overlap in _OVERLAPS:
        if cost < _MIN_PARTITION_COST:
            break
        groups, total, remaining = [], 0.0, set(targets)
        for members in _group_ancestors(layout, targets, evidence_ancestors, overlap):
            members |= evidence_ancestors
            names = sorted(members & remaining, key=layout.indices.__getitem__)
            remaining -= members
            groups.append((layout.build_circuit(names, members), names))
            total += _estimate_cost(groups[-1][0], budget)
            if total >= cost:
                break
        else:
            if groups:
                best, cost = groups, total
    return best


def _estimate_cost(circuit: Circuit, budget: Budget) -> float:
    if circuit.memory > budget.memory:
        return math.inf
    return circuit.operations + _OPERATIONS_PER_TABLE * len(circuit.scopes)


def _group_ancestors(
    layout: Layout, targets: list[str], evidence_ancestors: set[str], overlap: float
) -> list[set[str]]:
    """Cover the targets by sets that are ancestrally closed outside `evidence_ancestors`, largest first.

    A target joins a set that has the fraction `overlap` of its ancestors. A single set gives an empty list.
    """
    groups: list[set[str]] = []
    covered = set(evidence_ancestors)
    for target in sorted(targets, key=layout.indices.__getitem__, reverse=True):
        if target in covered:
            continue
        ancestors, pending = {target}, [target]
        for name in pending:
            new_parents = [
                parent
                for parent in layout.variables[name].parents
                if parent not in ancestors and parent not in evidence_ancestors
            ]
            ancestors.update(new_parents)
            pending += new_parents
        covered |= ancestors
        nearest = min(groups[-_MAX_CANDIDATE_GROUPS:], key=lambda group: len(ancestors - group), default=None)
        if nearest is not None and len(ancestors - nearest) <= max(
            overlap < 1, (1 - overlap) * len(ancestors)
        ):
            nearest |= ancestors
        else:
            groups.append(ancestors)
    return sorted(groups, key=len, reverse=True) if len(groups) > 1 else []
