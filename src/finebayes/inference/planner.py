"""Choose the engines for a query, and the share of the counted work that each one gets."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from finebayes.analysis.tails.indices import TailIndices
from finebayes.engines.mesh.engine import iterate_mesh
from finebayes.engines.protocol import Engine, Step
from finebayes.errors import UnsuitedError
from finebayes.inference.scheduler import EngineState, iterate_parts, race_engines
from finebayes.ir.graph import find_components
from finebayes.ir.query import DeadlineError, Query
lazy from finebayes.engines.sampling.engine import iterate_sampling

METHODS = ("auto", "mesh", "flat", "sample")

_MESH_HEAD_START = 1e9
"""The operations that the mesh gets alone at `_REFERENCE_TOL`: about what sampling needs at the least."""
_REFERENCE_TOL = 1e-3
_HEAD_START_PER_VARIABLE = 8e6
"""A long model costs the mesh more for its length alone, and sampling too."""
_ITERATIONS_TO_CONVERGE = 4
"""Before its first solution, an engine is expected to need this many times its next step."""
_NEARLY_CONVERGED = 30
"""A high-order method within this many times `tol` is likely to converge in its next step."""
_SAMPLING_SHARE = 4
"""Beside sampling, the mesh gets one operation for this many that sampling is forecast to need."""
_SAMPLING_RATE = 0.6
"""The error of scrambled Sobol sampling falls about as this power of the work."""
_MAX_EXTRAPOLATION = 20
"""A forecast is at most this many times the work that it rests on."""
_MAX_COMPONENTS = 16
"""With more, sampling them together is cheaper than the overhead of each."""
_MAX_FORECAST_WORK = 1e8
"""A mesh's cost is known only once it has located the posterior. A forecast may spend this on that."""


class PartForecast(NamedTuple):
    """The engine that is expected to solve one part of a query."""

    engine: str
    targets: tuple[str, ...]
    operations: float
    note: str = ""


def plan_engine(method: str, tail_indices: TailIndices) -> Engine:
    """The engine for one of `METHODS`, on a query that is not solved exactly."""
    mesh = _configure_mesh(method, tail_indices)
    if method == "sample":
        return lambda query: race_engines([(_init_sampling(query), _estimate_work)])
    if method == "auto":
        return partial(_iterate_auto, mesh)
    return partial(_iterate_meshes, mesh, method)


def forecast_parts(query: Query, method: str, tail_indices: TailIndices) -> list[PartForecast]:
    """What `plan_engine` is expected to do, from the first steps of each engine."""
    note = ""
    if method != "sample":
        mesh = _probe_engine(_configure_mesh(method, tail_indices), query)
        work = _estimate_work(mesh)
        if mesh.failure and method != "auto":
            raise UnsuitedError(str(mesh.failure))
        if not mesh.failure and (method != "auto" or work <= _compute_head_start(query)):
            return [
                PartForecast(
                    mesh.get_result().method if mesh.has_result else method.replace("auto", "mesh"),
                    query.targets,
                    work,
                )
            ]
        if 1 < len(components := split_components(query)) <= _MAX_COMPONENTS:
            return [part for each in components for part in forecast_parts(each, method, tail_indices)]
        if not mesh.failure:
            return [PartForecast("mesh", query.targets, work, "Sampling runs in a race with the mesh.")]
        note = "The mesh cannot solve this part within the budget."
    return [
        PartForecast("sample", query.targets, _estimate_work(_probe_engine(iterate_sampling, query)), note)
    ]


def split_components(query: Query) -> list[Query]:
    """One query for each connected component, the smallest first."""
    variables = query.select_relevant()
    targets = set(query.targets)
    return [
        replace(
            query,
            variables={name: variables[name] for name in names},
            evidence={name: query.evidence[name] for name in names if name in query.evidence},
            targets=tuple(name for name in names if name in targets),
        )
        for names in sorted(find_components(variables), key=len)
    ]


def _configure_mesh(method: str, tail_indices: TailIndices) -> Engine:
    return partial(
        iterate_mesh, flat=method == "flat", closed_forms=method == "auto", tail_indices=tail_indices
    )


def _probe_engine(engine: Engine, query: Query) -> EngineState:
    """Run an engine up to its first solution, or to the step that would exceed `_MAX_FORECAST_WORK`."""
    state = EngineState.init_state(engine, query)
    with suppress(DeadlineError):
        while not (
            state.is_finished or state.has_result or state.work + state.step.next_work > _MAX_FORECAST_WORK
        ):
            state.run_step()
    return state


def _iterate_auto(mesh: Engine, query: Query) -> Iterator[Step]:
    """The mesh first. Then the components apart, or else sampling in a race with the mesh."""
    head_start = _compute_head_start(query)
    meshes = EngineState.init_state(partial(_iterate_meshes, mesh, "mesh"), query)

    def iterate_fallback(query: Query) -> Iterator[Step]:
        if 1 < len(components := split_components(query)) <= _MAX_COMPONENTS:
            meshes.is_finished = True
            yield from iterate_parts(components, partial(_iterate_auto, mesh), share_evidence=False)
        else:
            yield from race_engines([(_init_sampling(query), _estimate_work)])

    def get_fallback_priority(state: EngineState) -> float:
        excess = min(state.step.error / query.tol, _MAX_EXTRAPOLATION**_SAMPLING_RATE)
        forecast = state.work * excess ** (1 / _SAMPLING_RATE) if state.has_result else state.work
        return head_start + forecast / _SAMPLING_SHARE

    fallback = EngineState.init_state(iterate_fallback, query)
    return race_engines([(meshes, partial(_estimate_work, tol=query.tol)), (fallback, get_fallback_priority)])


def _iterate_meshes(mesh: Engine, method: str, query: Query) -> Iterator[Step]:
    """One mesh for all the targets, in a race with one for each half of them, which is often far narrower."""
    if len(query.targets) < 2:
        return race_engines([(EngineState.init_state(mesh, query, method), _estimate_work)])

    def iterate_halves(query: Query) -> Iterator[Step]:
        members = set(query.targets)
        targets = tuple(name for name in query.variables if name in members)
        halves = [
            replace(query, targets=half)
            for half in (targets[: len(targets) // 2], targets[len(targets) // 2 :])
        ]
        yield Step(head_start)  # compiling again costs work that no step counts
        yield from iterate_parts(halves, partial(_iterate_meshes, mesh, method), share_evidence=True)

    head_start = _compute_head_start(query)
    return race_engines(
        [
            (EngineState.init_state(mesh, query, method), partial(_estimate_work, tol=query.tol)),
            (EngineState.init_state(iterate_halves, query), lambda state: 4 * head_start + state.work),
        ]
    )


def _init_sampling(query: Query) -> EngineState:
    return EngineState.init_state(iterate_sampling, query, "sample")


def _compute_head_start(query: Query) -> float:
    """It grows as `tol` falls, which slows sampling far more than the mesh."""
    return _MESH_HEAD_START * (_REFERENCE_TOL / query.tol) ** 0.25 + _HEAD_START_PER_VARIABLE * len(
        query.variables
    )


def _estimate_work(state: EngineState, tol: float = 0.0) -> float:
    """The operations of an engine up to convergence, discounted if that is near."""
    if not state.has_result:
        return state.work + _ITERATIONS_TO_CONVERGE * state.step.next_work
    return (state.work + state.step.next_work) / (3 if state.step.error < _NEARLY_CONVERGED * tol else 1)
