"""Locate the posterior with piecewise constant cells and tempered likelihoods.

High-order polynomials are unstable on cells much wider than the posterior, so they take over only once the
meshes cover it and no single cell holds most of it.
"""

import math
from collections.abc import Generator, Mapping
from dataclasses import replace

import numpy as np
from scipy import special

from finebayes.engines.mesh.grid.coordinates import IDENTITY
from finebayes.engines.mesh.overflow import check_overflow
from finebayes.engines.mesh.program import Kind, Program, Unknown
from finebayes.engines.mesh.refinement.error_indicators import WeightedMarginal
from finebayes.engines.mesh.refinement.features import Features
from finebayes.engines.mesh.refinement.iteration import Iteration
from finebayes.engines.mesh.refinement.pilot import ROOT_SCORE, Pilot
from finebayes.engines.mesh.refinement.remeshing import SlicedMarginal
from finebayes.engines.mesh.refinement.row_iteration import select_iteration_type
from finebayes.engines.mesh.refinement.size_function import MeshSizeFunction, Resolution
from finebayes.engines.mesh.tables.factors import list_scopes
from finebayes.engines.mesh.tables.tempering import Tempering
from finebayes.engines.protocol import Step, ZeroLikelihoodError
from finebayes.errors import UnsuitedError
from finebayes.ir.query import Budget, Query

_CELL_COUNTS = {1: (96, 3000), 2: (40, 200), 3: (24, 40), 4: (14, 16)}
"""The initial and the maximum cell count, by the largest number of meshed unknowns in one table."""
_MAX_ITERATIONS, _MAX_UNCHECKED_MESHES = 40, 4
"""The iteration limit, and the number of meshes below the evidence above which their cost is checked first.
"""
_FAR_SHARE = 0.1
"""The share of `tol` that mass beyond the first meshes may add to a variance."""
_MAX_PLAIN_WEIGHT = 1e3
"""That of a value 30 standard deviations from the mean, which ordinary cells resolve."""
_MAX_TAIL_CELL_WIDTH, _MAX_TAIL_CELL_DECAY = 2.5, 6.0
"""In e-folds of x and of the density."""
_MAX_MASS_OUTSIDE = 1e-2
"""While more mass than this lies beyond a mesh, every mesh only grows."""
_CUTOFF, _CUTOFF_FOR_STATES = 1e-9, 1e-14
"""Flat cells can misjudge a mode's mass by orders of magnitude, so they trim far less than `tol` allows."""
_MAX_CELL_SHARE = 0.3
"""A posterior that spans fewer than about four cells has not been located."""
_MAX_REMESHINGS, _MAX_UNSETTLED = 3, 9
"""The untempered iterations after which cells are only split, and after which the search ends."""
_ATTEMPTS = ((1.0, 1.0), (2.2, 0.1), (5.0, 1e-5))
"""For each attempt: the pilot's reach, and the exponent that flattens the densities over that range."""


def locate_posterior(
    query: Query, program: Program, cutoff: float, far_weight: float = 1.0
) -> Generator[Step, None, tuple[dict[str, MeshSizeFunction], int]]:
    """Return size functions that cover the posterior, and the number of iterations that this took.

    `cutoff` is the mass that may lie beyond an end of a mesh. `far_weight` is the weight that mass in the far
    tails has in a target's error, if that is known to exceed 1.
    """
    if not program.list_meshed():
        return {}, 0
    pilot = Pilot(program.unknowns, with_outliers=True)
    for unknown in program.list_meshed():
        for name in pilot.list_lattice_parents(unknown) if unknown.kind is Kind.REAL else ():
            program.unknowns[name].is_enumerated = True
    for name, value in program.targets.items():
        if value.names and not query.variables[name].states:
            far_weight = max(far_weight, pilot.compute_jump_weight(value))
    far_cutoff = max(_FAR_SHARE * query.tol / far_weight, 1e-300)
    reach = max(float(1 - special.ndtri(far_cutoff)) / ROOT_SCORE, 1.0)
    if reach > 1:
        pilot = Pilot(program.unknowns, reach, with_outliers=True)
    size_functions, count = yield from _cover_posterior(program, pilot, min(cutoff, far_cutoff), query.budget)
    if far_weight > _MAX_PLAIN_WEIGHT:
        size_functions = {
            name: _resolve_tails(size_function) for name, size_function in size_functions.items()
        }
    return size_functions, count


def _resolve_tails(size_function: MeshSizeFunction) -> MeshSizeFunction:
    """Give the tails as much weight as the bulk, and cells narrow enough to integrate x^2."""
    widths = np.diff(size_function.coordinate.to_u(size_function.x))
    min_cells = 0.0 if size_function.coordinate == IDENTITY else widths / _MAX_TAIL_CELL_WIDTH
    if len(widths) > 1 and widths.all():
        min_cells = np.fmax(
            min_cells,
            np.abs(np.gradient(np.log(size_function.masses / widths + 1e-300))) / _MAX_TAIL_CELL_DECAY,
        )
    return size_function._replace(
        masses=size_function.masses + widths / widths.sum(),
        min_cells=np.fmax(size_function.min_cells, min_cells),
    )


def _cover_posterior(
    program: Program, pilot: Pilot, cutoff: float, budget: Budget
) -> Generator[Step, None, tuple[dict[str, MeshSizeFunction], int]]:
    base_reach = pilot.reach
    ancestors = program.select_evidence_ancestors()
    if not ancestors.list_meshed():
        return _build_size_functions(pilot, program.list_meshed(), budget), 0
    below = [unknown for unknown in program.list_meshed() if not unknown.is_evidence_ancestor]
    if len(below) > _MAX_UNCHECKED_MESHES:  # reject early what the final iterations could not hold
        size_functions = _build_size_functions(pilot, program.list_meshed(), budget)
        coarsest = Iteration(
            program,
            size_functions,
            Features(program, size_functions, budget),
            Resolution(5, 5, 1.0, cutoff),
            budget,
        )
        coarsest.check_memory()
        yield Step(coarsest.work)
    finite_targets = any(
        program.unknowns[n].kind is Kind.FINITE for t in program.targets.values() for n in t.names
    )
    cutoff = min(cutoff, _CUTOFF_FOR_STATES if finite_targets else _CUTOFF)
    for reach, power in _ATTEMPTS:
        tempering = Tempering(power)
        pilot = pilot if reach == 1 else Pilot(program.unknowns, max(reach, base_reach), with_outliers=True)
        located = yield from _iterate_tempered(
            ancestors,
            _build_size_functions(pilot, ancestors.list_meshed(), budget),
            cutoff,
            budget,
            tempering,
        )
        if located is not None:
            break
    else:
        if tempering.power < 1e-2:
            raise ZeroLikelihoodError
        raise UnsuitedError(
            "The evidence is too far out in the tails for a mesh. Check it, or use method='sample'."
        )
    size_functions, final, iteration_count = located
    check_overflow(ancestors, final.meshes, final.masses)
    pilot = Pilot(program.unknowns, base_reach, with_outliers=True)
    for name, masses in final.masses.items() if below else ():
        pilot.draw_from_marginal(name, final.meshes[name].points, masses)
    return size_functions | _build_size_functions(pilot, below, budget), iteration_count


def _build_size_functions(
    pilot: Pilot, unknowns: list[Unknown], budget: Budget
) -> dict[str, MeshSizeFunction]:
    size_functions = {}
    for unknown in unknowns:
        budget.check_deadline()
        size_functions[unknown.name] = pilot.build_size_function(unknown)
    return size_functions


def _iterate_tempered(
    program: Program,
    size_functions: Mapping[str, MeshSizeFunction],
    cutoff: float,
    budget: Budget,
    tempering: Tempering,
) -> Generator[Step, None, tuple[dict[str, MeshSizeFunction], Iteration, int] | None]:
    """Return the size functions, the last iteration and the iteration count; None if no state is possible."""
    widest = max(sum(name in size_functions for name in scope) for scope in list_scopes(program))
    cells, max_cells = _CELL_COUNTS[min(widest, 4)]
    resolution = Resolution(1, cells, 0.1, cutoff)
    features, empty_count, unsettled_count = Features(program, size_functions, budget), 0, 0
    located = None
    for count in range(1, _MAX_ITERATIONS + 1):
        if not features.is_valid_for(size_functions):
            features = Features(program, size_functions, budget)
        current = select_iteration_type(program)(
            _omit_unresolved(program, features), size_functions, features, resolution, budget
        )
        current.check_memory()
        yield Step(current.work)
        current.run(tempering=tempering)
        current.release_tables()
        if math.isnan(current.log_total):
            raise UnsuitedError("The mesh met numbers that it cannot represent. Use method='sample'.")
        if math.isinf(current.log_total):
            empty_count += 1
            if located is None or empty_count > 2:
                return None
            size_functions, resolution = (
                located[1].size_functions,
                resolution._replace(cells=1.5 * resolution.cells),
            )
            continue
        marginals = {
            name: SlicedMarginal(
                program.unknowns[name],
                size_function,
                WeightedMarginal(current.meshes[name], current.breaks[name], masses, np.abs(masses)),
            )
            for name, size_function in size_functions.items()
            for masses in [current.masses[name]]
        }
        widening = any(marginal.mass_outside > _MAX_MASS_OUTSIDE for marginal in marginals.values())
        size_functions = {
            name: marginal.build_size_function(
                resolution, widening=widening, holding=unsettled_count > _MAX_REMESHINGS
            )
            for name, marginal in marginals.items()
        }
        located = dict(size_functions), current, count
        if tempering.is_finished() and not widening:
            if all(map(_is_spread_out, marginals.values())) or unsettled_count > _MAX_UNSETTLED:
                break
            unsettled_count += 1
        if (
            unsettled_count > _MAX_REMESHINGS
        ):  # wide flat cells attract the mass in turn, so stop creating new ones
            size_functions = {
                name: marginals[name].trisect_intervals(size_function)
                for name, size_function in size_functions.items()
            }
        if tempering.stalled:
            tempering.is_forced = resolution.cells >= max_cells
            resolution = resolution._replace(
                cells=min(resolution.cells * (3 if widest == 1 else 1.7), max_cells)
            )
        tempering.increase_power()
    return located


def _omit_unresolved(program: Program, features: Features) -> Program:
    """Omit the likelihoods that the meshes would alias, until other evidence has narrowed their ranges."""
    unresolved = features.list_unresolved()
    if not unresolved:
        return program
    parts = (part for unknown in program.unknowns.values() for part in unknown.parts)
    if any(curve.name in unresolved for part in parts for curve in part.curves):
        features.check_resolved()
    resolved = [each for each in program.likelihoods if all(c.name not in unresolved for c in each.curves)]
    return replace(program, likelihoods=resolved)


def _is_spread_out(sliced: SlicedMarginal) -> bool:
    """Whether no single cell holds much of the mass."""
    mesh, masses = sliced.marginal.mesh, sliced.marginal.masses
    cells = masses[len(mesh.atoms) :]
    total = masses.sum() if mesh.integer else cells.sum()
    return not mesh.cells or total < 1e-12 or cells.max() < _MAX_CELL_SHARE * total
