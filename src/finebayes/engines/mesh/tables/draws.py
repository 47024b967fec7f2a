"""The table of a draw: its density at the quadrature points, except where those undersample it."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from scipy import special

from finebayes.distributions.family import Values
from finebayes.engines.mesh.grid.mesh import Mesh
from finebayes.engines.mesh.grid.pieces import Pieces
from finebayes.engines.mesh.program import has_kinks
from finebayes.engines.mesh.tables.draw_geometry import MIN_NARROW_SHARE, DrawGeometry
from finebayes.engines.mesh.tables.narrow_draws import SHIFT, average_rows, integrate_rows
from finebayes.engines.mesh.tables.options import TabulationOptions
from finebayes.engines.mesh.tables.projection import CELL
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.signatures import CATEGORICAL
from finebayes.expressions.tree import Draw
from finebayes.passes.merge_draws import BERNOULLI

_MAX_FLAT_COARSENESS = 2.0
"""The spacing of points, in spreads of the draw, above which flat cells miss its mass."""
_MIN_ROW_SUM = 0.1
"""A row with a smaller sum has lost its mass between the child's points."""


def build_open_grid(meshes: Mapping[str, Mesh], trailing: int = 0) -> dict[str, np.ndarray]:
    """Return each mesh's points along an axis of its own, so that they broadcast to every combination."""
    last = len(meshes) + trailing - 1
    return {
        name: mesh.points.reshape(-1, *[1] * (last - axis))
        for axis, (name, mesh) in enumerate(meshes.items())
    }


def compute_state_lengths(mesh: Mesh, on_atoms: float, on_dirac_states: float) -> np.ndarray:
    """Return the quadrature weight in x of each state."""
    in_cells = mesh.lengths.ravel() if mesh.cells else np.empty(0)
    if not len(mesh.atoms):
        return in_cells
    first = (
        np.full(len(mesh.atoms), on_atoms)
        if mesh.dirac_states is None
        else np.where(mesh.dirac_states, on_dirac_states, on_atoms)
    )
    return np.concatenate([first, in_cells])


def tabulate_log_density(
    draw: Draw, parameters: list[Values], child: Mesh, options: TabulationOptions
) -> np.ndarray:
    """Return the log of the density times each state's quadrature weight, with shape (..., child's state)."""
    logs = draw.family.logpdf(child.points, *parameters)
    sizes = (
        compute_state_lengths(child, 1.0, 1.0)
        if draw.family.integer
        else compute_state_lengths(child, 0.0, options.dirac_width)
    )
    logs = (logs if options.power == 1 else logs * options.power) + np.log(sizes)
    for index, masses in _compute_end_masses(draw, parameters, child):
        logs[..., index : index + 1] = np.log(masses)
    return np.fmax(logs, -np.inf, out=logs)


def _compute_end_masses(draw: Draw, parameters: list[Values], child: Mesh) -> Iterator[tuple[int, Values]]:
    """Yield the index of each end state, and the draw's probability beyond the cells on its side."""
    for side, index in child.end_states.items():
        tail, edge = (draw.family.sf, child.high[-1]) if side else (draw.family.cdf, child.low[0])
        end = child.coordinate.get_singular_ends()[side]  # evidence may have cut the support there
        yield index, np.fmax(tail(edge, *parameters) - tail(end, *parameters), 0)


def tabulate_draw(
    draw: Draw, parents: Mapping[str, Mesh], child: Mesh, options: TabulationOptions
) -> np.ndarray:
    """Return a table of shape (*parents' states, child's state)."""
    grid = build_open_grid(parents, 1)
    parameters = [evaluate(arg, grid) for arg in draw.args]
    shape = [mesh.size for mesh in parents.values()]
    logs = tabulate_log_density(draw, parameters, child, options)
    table = np.exp(logs, out=logs)
    if table.size != math.prod(shape) * child.size:
        table = np.broadcast_to(table, (*shape, child.size)).copy()
    table = table.reshape(*shape, child.size)
    if draw.family in (BERNOULLI, CATEGORICAL) or not (
        child.cells or any(mesh.cells for mesh in parents.values())
    ):
        return table
    geometry = DrawGeometry(draw, parameters, parents, child)
    if options.widens_draws:
        # Widened rows cause numerical diffusion, so they are used only if much of the mass needs them.
        if (rows := geometry.coarseness > _MAX_FLAT_COARSENESS).any() and geometry.compute_share(
            rows
        ) > MIN_NARROW_SHARE:
            _widen_rows(table, rows, geometry, child, options.dirac_width)
            return table
        if geometry.shifts and len(geometry.shifts) == len(parents) and not has_kinks(draw):
            return table
        rows = rows & (table.sum(axis=-1) < _MIN_ROW_SUM)  # the target of a jump must not fall between points
    else:
        rows = geometry.find_undersampled_rows(grid, options.accuracy)
    if (
        not options.widens_draws
        and rows.any()
        and (moving := geometry.find_dominant_parent(rows)) is not None
    ):
        mesh, axis = parents[moving], list(parents).index(moving)
        *states, cell = np.nonzero(mesh.view_cells(np.moveaxis(rows, axis, -1)).any(axis=-1))
        others = [name for name in parents if name != moving]
        held = {name: parents[name].points[state] for name, state in zip(others, states, strict=True)}
        part = np.moveaxis(table, axis, -2)[..., len(mesh.atoms) :, :]
        part = part.reshape(*part.shape[:-2], mesh.cells, mesh.order, child.size)
        shifts = mesh.view_cells(np.moveaxis(geometry.shifts[axis], axis, -1))[(*states, cell)].max(axis=-1)
        blocks = Pieces(mesh.low[cell], mesh.high[cell], held | {CELL: cell, SHIFT: shifts})
        part[(*states, cell)] = average_rows(draw, moving, mesh, blocks, child, options)
        np.moveaxis(rows, axis, -1)[..., len(mesh.atoms) :] = False
    if rows.any() and child.cells:
        at = [np.broadcast_to(parameter, (*shape, 1))[rows, 0] for parameter in parameters]
        table[rows, len(child.atoms) :] = integrate_rows(draw, at, child)
    for index, masses in _compute_end_masses(draw, parameters, child):
        table[..., index : index + 1] = masses
    return table


def _widen_rows(
    table: np.ndarray, rows: np.ndarray, geometry: DrawGeometry, child: Mesh, dirac_width: float
) -> None:
    """Widen narrow rows to a normal that spans the parents' flat cells, so that no mass falls between
    points.
    """
    to_u, slope = child.coordinate.to_u, child.coordinate.compute_slope
    centres = np.clip(geometry.centre, *child.coordinate.get_limits())
    spread, centres_in_u = (geometry.spread / slope(centres))[rows], to_u(centres)
    for axis in geometry.shifts:
        spread = np.hypot(spread, np.nan_to_num(np.abs(np.gradient(centres_in_u, axis=axis)))[rows] / 2.5)
    low, high = child.low, child.high
    if child.integer:
        low, high = np.append(child.atoms - 0.5, low), np.append(child.atoms + 0.5, high)
    start, end = ((to_u(edge) - centres_in_u[rows][:, None]) / spread[:, None] for edge in (low, high))
    masses = special.ndtr(np.minimum(-start, end)) - special.ndtr(np.minimum(start, -end))
    first = child.size - len(low)
    table[rows, first:] = np.fmax(masses, np.minimum(table[rows, first:], 1e-3))
    if child.dirac_states is not None and child.cells:
        cell = child.find_cells(child.atoms)[0]
        table[rows, :first] = (
            table[rows, first:][:, cell] / child.lengths[cell, 0] * child.dirac_states * dirac_width
        )
