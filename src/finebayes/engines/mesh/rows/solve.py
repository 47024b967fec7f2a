"""Refine shared meshes until each row has converged, or until solving the rest separately is cheaper.

The meshes follow the equal mixture of the rows' posteriors. A row is accepted on its own error estimate, and
then leaves the mixture.
"""

import math
from collections.abc import Generator, Mapping
from dataclasses import replace

import numpy as np

from finebayes.engines.mesh.compiler.compile import compile_query
from finebayes.engines.mesh.compiler.ridges import reject_parallel_ridges
from finebayes.engines.mesh.locate import locate_posterior
from finebayes.engines.mesh.program import COUNT, ROW, Kind, Program
from finebayes.engines.mesh.refinement.error_estimate import ErrorEstimate
from finebayes.engines.mesh.refinement.error_indicators import MAX_SPLITS, compute_indicators
from finebayes.engines.mesh.refinement.features import Features
from finebayes.engines.mesh.refinement.row_iteration import RowIteration
from finebayes.engines.mesh.refinement.schedule import ResolutionSchedule
from finebayes.engines.mesh.refinement.size_function import MeshSizeFunction, refine_uniformly
from finebayes.engines.mesh.remote_ridges import list_vague_inputs
from finebayes.engines.mesh.rows.statistics import (
    RowStatistics,
    compute_allowed_mass,
    compute_row_distances,
    compute_statistics,
    estimate_mass_outside,
)
from finebayes.engines.mesh.tables.tempering import MAX_CURVATURE, compute_peak_curvatures
from finebayes.engines.protocol import Step
from finebayes.errors import UnsuitedError
from finebayes.ir.query import Query

_MAX_ITERATIONS = 6
_MAX_TRUNCATION = 0.03
"""A row with a larger polynomial error in any cell is unresolved: two iterations may agree by chance."""
_MAX_SURPRISE, _SURPRISE_PER_DATUM = 20.0, 1.0
"""In a multimodal model, a row with this much less log evidence than the best may fit far better
beyond the meshes."""

type Accepted = list[tuple[np.ndarray, RowStatistics]]
"""Row indices, and the statistics of those rows."""


def compile_rows(query: Query, bounds: Mapping[str, np.ndarray]) -> Program:
    """`bounds` holds the closed intervals, of shape (2, row), of each observation that differs by row."""
    program = compile_query(query, row_bounds=bounds)
    reject_parallel_ridges(program)
    has_joint_target = any(len(formula.names) > 1 for formula in program.targets.values())
    if program.has_dirac_states or program.truncation_events or has_joint_target:
        raise UnsuitedError("The rows of this query cannot share a mesh.")
    return program


def iterate_rows(query: Query, program: Program, rows: np.ndarray, accepted: Accepted) -> Generator[Step]:
    """Append the rows that converge to `accepted`, and yield a `Step` before each iteration."""
    schedule = ResolutionSchedule(query.tol, len(program.unknowns), flat=False, starts_finer=False)
    program = _select_rows(program, rows)
    size_functions, _ = yield from locate_posterior(
        query, program, schedule.get_resolution(0).cutoff / len(rows)
    )
    previous: RowStatistics | None = None
    min_log_evidence, max_surprise = -math.inf, _get_max_surprise(program)
    for level in range(_MAX_ITERATIONS):
        features = Features(program, size_functions, query.budget, level % 2)
        features.check_resolved()
        current = RowIteration(
            program, size_functions, features, schedule.get_resolution(level), query.budget
        )
        current.check_memory()
        yield Step(current.work)
        current.run()
        if current.is_unstable():
            size_functions = {
                name: refine_uniformly(each, current.resolution.cells)
                for name, each in size_functions.items()
            }
            continue
        mixture = ErrorEstimate(query, current, None, {})
        if any(map(math.isfinite, np.ravel([*mixture.tail_indices.values()]))) or list_vague_inputs(current):
            return
        statistics = compute_statistics(query, current)
        truncations = _estimate_truncations(current)
        allowed_mass = compute_allowed_mass(query, statistics, current)
        is_pending = np.ones(len(rows), bool)
        best = np.fmax.reduce(statistics.log_evidence)
        min_log_evidence = max(min_log_evidence, best - max_surprise)
        if previous is not None or not size_functions:
            lost_mass = current.row_leaks + estimate_mass_outside(query, statistics, current, mixture.sliced)
            distances = compute_row_distances(query, previous or statistics, statistics)
            is_pending = ~(
                (distances <= query.tol) & (lost_mass <= allowed_mass) & _are_resolved(current, truncations)
            )
            is_pending |= statistics.log_evidence < min_log_evidence
            accepted.append((rows[~is_pending], statistics.select_rows(~is_pending)))
            is_pending &= statistics.log_evidence >= min_log_evidence
        if not is_pending.any() or not size_functions:
            return
        resolution = schedule.get_resolution(level + 1)
        cutoff = resolution.cutoff * allowed_mass[is_pending].min() / query.tol / len(rows)
        size_functions = mixture.build_size_functions(resolution._replace(cutoff=cutoff))
        for name, truncation in truncations.items():
            excess = np.fmax.reduce(truncation[is_pending]) / (math.sqrt(query.tol) / 10)
            size_functions[name] = _split_cells(size_functions[name], current, name, excess)
        rows, previous = rows[is_pending], statistics.select_rows(is_pending)
        program = _select_rows(program, rows)


def _select_rows(program: Program, rows: np.ndarray) -> Program:
    inputs = {
        name: replace(unknown, values=unknown.column[rows], table=np.ones(len(rows)))
        for name, unknown in program.unknowns.items()
        if unknown.column is not None
    }
    return replace(program, unknowns=program.unknowns | inputs)


def _estimate_truncations(current: RowIteration) -> dict[str, np.ndarray]:
    """Return errors of shape (row, cell). The mixture is smoother than its rows, so it does not show them."""
    return {
        name: compute_indicators(
            current.meshes[name], current.row_masses[name], current.breaks[name]
        ).estimate_truncation(0)
        for name in current.size_functions
        if current.meshes[name].cells
    }


def _are_resolved(current: RowIteration, truncations: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return, for each row, whether the meshes resolve its marginals and every peak of its likelihoods."""
    is_resolved = np.ones(len(current.row_leaks), bool)
    for truncation in truncations.values():
        is_resolved &= truncation.max(axis=1) <= _MAX_TRUNCATION
    for factor in current.row_factors:
        assert factor.logs is not None
        is_resolved &= compute_peak_curvatures(factor.scope, factor.logs, current.meshes) <= MAX_CURVATURE
    return is_resolved


def _get_max_surprise(program: Program) -> float:
    """It is finite if the evidence depends on a discrete unknown, or on a formula that turns or saturates."""
    ancestors = [
        each for each in program.select_evidence_ancestors().unknowns.values() if each.column is None
    ]
    if all(each.kind is Kind.FINITE for each in ancestors):
        return math.inf
    if any(each.curves for each in program.likelihoods) or any(
        each.kind is not Kind.REAL or any(part.curves for part in each.parts) for each in ancestors
    ):
        data_count = sum(len(each.columns[COUNT]) for each in program.likelihoods if ROW in each.scope)
        return _MAX_SURPRISE + _SURPRISE_PER_DATUM * data_count
    return math.inf


def _split_cells(
    size_function: MeshSizeFunction, current: RowIteration, name: str, excess: np.ndarray
) -> MeshSizeFunction:
    """Require enough cells to remove `excess`, each current cell's error relative to its limit.

    A Gauss rule has twice the order of its polynomial, so moments within `tol` allow an error near √tol.
    """
    mesh = current.meshes[name]
    counts = np.minimum(np.nan_to_num(excess) ** (1 / mesh.order), MAX_SPLITS)
    edges = size_function.coordinate.to_u(
        np.clip(np.append(mesh.low, mesh.high[-1]), *size_function.x[[0, -1]])
    )
    reached = np.interp(
        size_function.coordinate.to_u(size_function.x), edges, np.append(0.0, counts.cumsum())
    )
    return size_function._replace(min_cells=np.fmax(size_function.min_cells, np.diff(reached)))
