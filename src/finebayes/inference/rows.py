"""Solve together the rows of evidence that differ only in their observed numbers.

Such rows have one shape: the query is compiled once, and the observed values are its inputs.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from finebayes.analysis.support import get_supports
from finebayes.analysis.tails.indices import prove_tail_indices
from finebayes.engines.mesh.compiler.compile import compile_query
from finebayes.engines.mesh.compiler.inputs import RowInputError
from finebayes.engines.mesh.program import Program
from finebayes.engines.mesh.rows.solve import Accepted, compile_rows, iterate_rows
from finebayes.engines.protocol import ZeroLikelihoodError
from finebayes.errors import FinebayesError
from finebayes.inference.boundary import find_boundary_evidence
from finebayes.inference.driver import list_saturation_events
from finebayes.inference.undefined import needs_model_checks
from finebayes.ir.evidence import Exactly, Observation, Weighted, get_closed_bounds
from finebayes.ir.query import DeadlineError, Query
from finebayes.passes.pipeline import NORMALIZING_PASSES, apply_passes, list_optimizing_passes

type Evidence = Mapping[str, Observation]

MIN_SHARED_ROWS = 8
"""Fewer rows hardly repay the larger tables."""
_ROWS_PER_MESH = 256
"""Enough to make the interpreter's overhead negligible. More rows would need wider meshes."""
_CLOSED_FORM_WORK, _MESH_WORK, _WORK_PER_MESH = 3e5, 3e6, 2e6
"""About the overhead of solving a row separately. Shared meshes are abandoned once they cost more."""
_MIN_ITERATIONS = 3
"""A mesh needs at least this many, so one that would take a larger share of the work is not started."""


def solve_rows(query: Query, rows: Sequence[Evidence]) -> Accepted:
    """Solve `query` for each evidence in `rows`. The rows that the result omits must be solved separately."""
    shapes = defaultdict(list)
    for index, evidence in enumerate(rows):
        shapes[tuple((name, type(observation)) for name, observation in evidence.items())].append(index)
    accepted: Accepted = []
    for indices in shapes.values():
        if len(indices) >= MIN_SHARED_ROWS:
            with suppress(FinebayesError):
                inputs = _list_possible_inputs(replace(query, evidence=rows[indices[0]]))
                _solve_with_inputs(query, rows, indices, inputs, accepted)
    return accepted


def _list_possible_inputs(query: Query) -> list[str]:
    """List the observed formula nodes that are either leaves or exactly observed numbers."""
    used = {parent for variable in query.select_relevant().values() for parent in variable.parents}
    used.update(query.targets)
    return [
        name
        for name, observation in query.evidence.items()
        if query.variables[name].formula is not None
        and not isinstance(observation, Weighted)
        and (name not in used or (isinstance(observation, Exactly) and not query.variables[name].states))
    ]


def _solve_with_inputs(
    query: Query, rows: Sequence[Evidence], indices: list[int], inputs: list[str], accepted: Accepted
) -> None:
    """Group the rows by their other observations, and solve each group."""
    fixed = [name for name in rows[indices[0]] if name not in inputs]
    groups = defaultdict(list)
    for index in indices:
        groups[tuple([rows[index][name] for name in fixed])].append(index)
    for group in groups.values():
        if inputs and len(group) >= MIN_SHARED_ROWS:
            try:
                _solve_group(replace(query, evidence=rows[group[0]]), rows, np.array(group), inputs, accepted)
            except RowInputError as error:
                _solve_with_inputs(
                    query, rows, group, [name for name in inputs if name != error.name], accepted
                )


def _solve_group(
    query: Query, rows: Sequence[Evidence], indices: np.ndarray, inputs: list[str], accepted: Accepted
) -> None:
    normalized, _ = apply_passes(query, NORMALIZING_PASSES)
    if (
        normalized.evidence.keys() != query.evidence.keys()
        or needs_model_checks(query)
        or find_boundary_evidence(query)
        or list_saturation_events(normalized, normalized)
        or prove_tail_indices(normalized, normalized)
    ):
        return
    bounds = {name: np.array([get_closed_bounds(rows[i][name])[:2] for i in indices]).T for name in inputs}
    program = compile_rows(replace(normalized, budget=query.budget.renew()), bounds)
    work_per_row = _estimate_separate_work(normalized)
    order = np.lexsort([*np.concatenate(list(bounds.values()))][::-1])  # neighbours have similar posteriors
    order = order[_are_interior(query, bounds)[order]]
    for chunk in np.array_split(order, -(-len(order) // _ROWS_PER_MESH)) if len(order) else ():
        solved = _run_chunk(normalized, program, chunk, len(chunk) * work_per_row)
        accepted += ((indices[members], statistics) for members, statistics in solved)
        if 2 * sum(len(members) for members, _ in solved) < len(chunk):
            return


def _are_interior(query: Query, bounds: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return whether each row avoids the ends of continuous supports, where a density may be infinite."""
    supports = get_supports(query.variables).cover(*bounds)
    return ~np.any(
        [
            (low == high) & np.isin(low, supports.ranges[name][:2]) & (not supports.ranges[name].integer)
            for name, (low, high) in bounds.items()
        ],
        axis=0,
    )


def _estimate_separate_work(query: Query) -> float:
    optimized, _ = apply_passes(replace(query, budget=query.budget.renew()), list_optimizing_passes("auto"))
    mesh_count = len(compile_query(optimized, closed_forms=True).list_meshed())
    return _MESH_WORK + _WORK_PER_MESH * mesh_count if mesh_count else _CLOSED_FORM_WORK


def _run_chunk(query: Query, program: Program, chunk: np.ndarray, max_work: float) -> Accepted:
    accepted: Accepted = []
    work = 0.0
    budget = query.budget.renew(len(chunk))
    with suppress(FinebayesError, ZeroLikelihoodError, DeadlineError), np.errstate(all="ignore"):
        for step in iterate_rows(replace(query, budget=budget), program, chunk, accepted):
            work += step.next_work
            if max(work, _MIN_ITERATIONS * step.next_work) > max_work:
                break
    return accepted
