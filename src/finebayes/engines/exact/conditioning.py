"""Select variables that most rows observe exactly, so that those rows can use a smaller plan."""

from collections.abc import Mapping

import numpy as np

from finebayes.contraction.plan import Plan

_ENTRIES_PER_TABLE = 50_000
"""A new plan must save this many entries for each input table to repay its planning."""
_MAX_SCORED_TABLES = 200
"""Only the largest tables are scored, since they dominate the cost."""


def is_conditioning_useful(plan: Plan, row_count: int) -> bool:
    tree = plan.schedule.tree
    return row_count * sum(plan.entry_counts[tree.leaf_count :]) > 2 * _ENTRIES_PER_TABLE * tree.input_count


def select_conditioning_variables(
    plan: Plan, is_observed: Mapping[int, np.ndarray], row_count: int
) -> tuple[list[int], np.ndarray]:
    """Return the variables to fix (none if that saves too little), and the rows that observe them all.

    `is_observed` maps each candidate variable to a mask of the rows that give its state.
    """
    tree = plan.schedule.tree
    tables = sorted(range(tree.leaf_count, len(tree.scopes)), key=plan.entry_counts.__getitem__)[
        -_MAX_SCORED_TABLES:
    ]
    entry_counts = np.array([plan.entry_counts[table] for table in tables], float)
    candidates = is_observed.keys() & {variable for table in tables for variable in tree.scopes[table]}
    divisors = {
        v: np.array([plan.sizes[v] if v in tree.scopes[t] else 1 for t in tables]) for v in sorted(candidates)
    }
    chosen: list[int] = []
    total_count, row_mask, saving = entry_counts.sum(), np.ones(row_count, bool), 0.0
    while divisors:
        savings = {
            v: (row_mask & is_observed[v]).sum() * (total_count - (entry_counts / d).sum())
            for v, d in divisors.items()
        }
        best = max(savings, key=savings.__getitem__)
        if savings[best] <= saving:
            break
        chosen.append(best)
        entry_counts = entry_counts / divisors.pop(best)
        row_mask = row_mask & is_observed[best]
        saving = savings[best]
    is_useful = saving > max(_ENTRIES_PER_TABLE * tree.input_count, total_count * row_count / 4)
    return (chosen if is_useful else []), row_mask
