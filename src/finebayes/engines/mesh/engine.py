"""The outer loop of dynamic discretisation (Neil, Tailor and Marquez 2007): solve, estimate, refine."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from finebayes.engines.mesh.compiler.compile import compile_query
from finebayes.engines.mesh.compiler.ridges import reject_parallel_ridges
from finebayes.engines.mesh.locate import locate_posterior
from finebayes.engines.mesh.program import Program
from finebayes.engines.mesh.refinement.distance import MIN_RELATIVE_PROBABILITY
from finebayes.engines.mesh.refinement.error_estimate import ErrorEstimate
from finebayes.engines.mesh.refinement.features import Features
from finebayes.engines.mesh.refinement.iteration import DIRAC_WIDTHS, Iteration
from finebayes.engines.mesh.refinement.marginals import TailIndices
from finebayes.engines.mesh.refinement.schedule import ResolutionSchedule
from finebayes.engines.mesh.refinement.size_function import MeshSizeFunction, refine_uniformly
from finebayes.engines.mesh.remote_ridges import compute_plateau_weight, estimate_ridge_errors
from finebayes.engines.protocol import Step, ZeroLikelihoodError
from finebayes.engines.solution import Solution
from finebayes.errors import UnsuitedError
from finebayes.ir.query import Query

_MAX_ITERATIONS = 24
"""By then the schedule has multiplied the cell counts by 15."""
_OVERHEAD_WORK, _OVERHEAD_WORK_PER_TABLE = 5e6, 3e5
"""An iteration with fewer operations is mostly interpreter overhead, so a finer first mesh is free."""
_MAX_SHRINK_STEPS, _SHRINK_FACTOR = 3, 0.7
"""How often, and by what factor, the requested cell counts are reduced to fit the memory budget."""
_MIN_UNGRADED_TAIL = 1e-5
"""A polynomial at the end of a support has an absolute error, which a smaller `tail` would notice."""
_LEAK_WINDOW, _LEAK_RATIO = 6, 0.99
"""A leak is persistent if this many iterations agree on it to within this ratio."""
_UNREPRESENTABLE = "Some mass is at values that the mesh cannot represent. Rescale, or use method='sample'."
_OUT_OF_MEMORY = "A finer mesh would exceed the memory budget. Raise `memory` or `tol`."
_REMOTE_RIDGE = "A thin ridge runs out to the vague priors. Narrow them, or use method='sample'."
_STALLED = "Refinement no longer reduces the error. Raise `tol`, or use method='sample'."


def iterate_mesh(
    query: Query, *, flat: bool = False, closed_forms: bool = False, tail_indices: TailIndices | None = None
) -> Iterator[Step]:
    """Solve a query on adaptive meshes, yielding a `Step` before each iteration and a last one at the end.

    Parameters
    ----------
    flat
        Use piecewise constant densities, as the published method does.
    closed_forms
        Return a target that reduces to one parametric draw without a mesh.
    tail_indices
        The proven tail indices of the targets that lack moments.
    """
    steps = _compile_and_refine(query, flat, closed_forms, tail_indices or {})
    while True:
        with np.errstate(all="ignore"):  # must not stay in effect while the generator is suspended
            step = next(steps, None)
        if step is None:
            return
        yield step


def _compile_and_refine(
    query: Query, flat: bool, closed_forms: bool, tail_indices: TailIndices
) -> Iterator[Step]:
    program = compile_query(query, closed_forms=closed_forms)
    if program.closed and not (program.unknowns or program.likelihoods or program.factors or program.targets):
        yield Step(0.0, 0.0, partial(Solution, program.closed, 0.0, 0.0, "mesh"))
        return
    reject_parallel_ridges(program)
    if query.tail < _MIN_UNGRADED_TAIL:
        program.grade_finite_ends()
    schedule = ResolutionSchedule(query.tol, len(program.unknowns), flat)
    size_functions, iteration_count = yield from locate_posterior(
        query, program, schedule.get_resolution(0).cutoff
    )
    yield from _Refinement(query, program, schedule, size_functions, iteration_count).iterate(tail_indices)


def _has_persistent_leak(leaks: list[float], tol: float) -> bool:
    """Whether refinement has left a loss of mass unchanged, so that no mesh can hold that mass."""
    recent = leaks[-_LEAK_WINDOW:]
    return len(recent) == _LEAK_WINDOW and min(recent) > max(tol, _LEAK_RATIO * max(recent))


class _Refinement:
    """The mutable state of the refinement loop."""

    def __init__(
        self,
        query: Query,
        program: Program,
        schedule: ResolutionSchedule,
        size_functions: Mapping[str, MeshSizeFunction],
        iteration_count: int,
    ) -> None:
        self.query, self.program, self.schedule = query, program, schedule
        self.size_functions, self.iteration_count = size_functions, iteration_count
        self.method = "flat" if schedule.flat else "mesh"
        self.features = Features(program, size_functions, query.budget)
        has_states = any(query.variables[target].states for target in program.targets)
        self.negligible_leak = (
            1e-2 * query.tol * min(MIN_RELATIVE_PROBABILITY if has_states else query.tail, 1e-2) + 1e-15
        )

    def iterate(self, tail_indices: TailIndices) -> Iterator[Step]:
        query = self.query
        previous: ErrorEstimate | None = None
        best: ErrorEstimate | None = None
        obstacle, has_extended_tails = _STALLED, False
        leaks: list[float] = []
        for level in range(_MAX_ITERATIONS):
            parity = 0 if previous is None else 1 - previous.index % 2
            current = self._plan_iteration(level, parity, previous)
            if best is not None and current.memory > query.budget.memory:
                obstacle = _OUT_OF_MEMORY
                break
            current.check_memory()
            yield self._build_step(current.work, best)
            current.run(DIRAC_WIDTHS[parity])
            self.iteration_count += 1
            if current.is_unstable():
                self._refine_uniformly(current)
                continue
            if current.leak > self.negligible_leak:
                current.renormalize_rows()
            previous = ErrorEstimate(query, current, previous, tail_indices)
            best = previous if best is None or previous.error <= best.error else best
            if previous.error <= query.tol:
                for node, error in estimate_ridge_errors(current, query.tol):
                    previous.record_error(node, error)
                if previous.error <= query.tol:
                    obstacle = ""
                    break
                if has_extended_tails or (weight := compute_plateau_weight(current)) == 1:
                    obstacle = _REMOTE_RIDGE
                    break
                has_extended_tails = True
                yield from self._extend_tails(weight, best)
                continue
            leaks.append(current.leak)
            if _has_persistent_leak(leaks, query.tol):
                obstacle = _UNREPRESENTABLE
                break
            self.size_functions = previous.build_size_functions(self.schedule.get_resolution(level + 1))
            current.release_tables()
            if not has_extended_tails and (weight := previous.compute_power_tail_weight()) > 1:
                has_extended_tails = True
                yield from self._extend_tails(weight, best)
        if best is None:
            raise UnsuitedError("Every mesh gave a numerically unstable result. Use method='sample'.")
        yield self._build_step(0.0, best, obstacle)

    def _extend_tails(self, weight: float, best: ErrorEstimate) -> Iterator[Step]:
        """Restart from ranges that reach to where a power tail can be extrapolated.

        Refinement would take many iterations, as a child and its parent each limit the other's growth.
        """
        self.program.grade_poles()
        steps = locate_posterior(self.query, self.program, self.schedule.get_resolution(0).cutoff, weight)
        try:
            while True:
                yield self._build_step(next(steps).next_work, best)
        except StopIteration as stop:
            self.size_functions, iteration_count = stop.value
        self.iteration_count += iteration_count
        self.features = Features(self.program, self.size_functions, self.query.budget)

    def _build_step(self, next_work: float, best: ErrorEstimate | None, obstacle: str = "") -> Step:
        if best is None:
            return Step(next_work)
        is_discrete = not (self.size_functions or self.program.closed or best.observes_density())
        method = "exact" if is_discrete else self.method
        return Step(
            next_work, best.error, partial(best.build_solution, method, self.iteration_count, obstacle)
        )

    def _plan_iteration(self, level: int, parity: int, previous: ErrorEstimate | None) -> Iteration:
        if level and not self.features.is_valid_for(self.size_functions):
            self.features = Features(self.program, self.size_functions, self.query.budget, parity)
        self.features.check_resolved()
        planned = self._build_iteration(level)
        overhead = _OVERHEAD_WORK + _OVERHEAD_WORK_PER_TABLE * len(self.program.unknowns)
        if level == 0 and planned.work > overhead:
            self.schedule = replace(self.schedule, starts_finer=False)
            return self._build_iteration(level)
        for _ in range(_MAX_SHRINK_STEPS):
            fits = planned.memory <= self.query.budget.memory
            if fits or previous is None or planned.size <= 1.5 * previous.iteration.size:
                break
            self.size_functions = {
                name: each._replace(min_cells=_SHRINK_FACTOR * each.min_cells)
                for name, each in self.size_functions.items()
            }
            planned = self._build_iteration(level)
        return planned

    def _build_iteration(self, level: int) -> Iteration:
        return Iteration(
            self.program,
            self.size_functions,
            self.features,
            self.schedule.get_resolution(level),
            self.query.budget,
        )

    def _refine_uniformly(self, unstable: Iteration) -> None:
        """Add cells everywhere, since an unstable iteration has no usable error indicators."""
        if unstable.log_evidence == -math.inf and not any(
            each.is_evidence_ancestor for each in self.program.list_meshed()
        ):
            raise ZeroLikelihoodError
        cell_count = unstable.resolution.cells
        self.size_functions = {
            name: refine_uniformly(each, cell_count) for name, each in self.size_functions.items()
        }
