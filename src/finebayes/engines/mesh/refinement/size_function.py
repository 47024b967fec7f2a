"""Mesh size functions, which give a range, a coordinate and a cell density, and the meshes built from
them.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from finebayes.engines.mesh.grid.coordinates import IDENTITY, Coordinate, Log, Logit, Sinh
from finebayes.engines.mesh.grid.mesh import EMPTY, Mesh
from finebayes.engines.mesh.grid.pieces import index_groups
from finebayes.engines.mesh.program import Kind, Unknown
from finebayes.errors import UnsuitedError

_MAX_LISTED = 4_000_000
"""The longest list of integer states: 32 MB for each row of a table."""
_ALWAYS_LISTED = 100
"""A narrower range of integers has no fewer states when it is meshed."""
_MAX_CELLS = 1e6
"""A larger request comes from numerical noise."""


class Resolution(NamedTuple):
    """The parameters that one iteration applies to every mesh."""

    order: int
    cells: float
    """The cell count for a smooth, unimodal density."""
    accuracy: float
    """The error that one cell may cause."""
    cutoff: float
    """The mass that may lie beyond an end of a mesh."""
    kept: float = 0.0
    """The minimum number of cells that replace a cell with any measurable error."""


class MeshSizeFunction(NamedTuple):
    """A piecewise constant cell density over thin slices of one unknown's range."""

    x: np.ndarray
    """(slice + 1,): the increasing edges of the slices."""
    masses: np.ndarray
    """(slice,): the error-weighted masses."""
    shares: np.ndarray
    """(slice,): the shares of `Resolution.cells`, which sum to 1."""
    coordinate: Coordinate
    min_cells: np.ndarray | float = 0.0
    """(slice,): the cells that the error indicators require, where that is more."""
    fixed_edges: np.ndarray = EMPTY
    """Edges that the mesh must have."""

    def compute_quantiles(self, levels: np.ndarray) -> np.ndarray:
        """Return the quantiles of `masses` at these probabilities."""
        below = np.append(0, self.masses.cumsum())
        return np.asarray(np.interp(levels * below[-1], below, self.x))


def choose_coordinate(unknown: Unknown, low: float, high: float, quartiles: np.ndarray) -> Coordinate:
    """Choose a map that is logarithmic towards an end that may be singular, and in tails that reach far."""
    first, last, _ = unknown.range
    if unknown.kind is Kind.REAL:
        below = not unknown.smooth_ends[0] and low - first < 20 * (high - low)
        above = not unknown.smooth_ends[1] and last - high < 20 * (high - low)
        if below or above:
            return Logit(first, last) if below and above else Log(first, 1.0) if below else Log(last, -1.0)
    spread = max(float(quartiles[2] - quartiles[0]), float(unknown.kind is Kind.INTEGER))
    return Sinh(float(quartiles[1]), 1.5 * spread) if high - low > 14 * spread > 0 else IDENTITY


def get_mesh_limits(unknown: Unknown, coordinate: Coordinate) -> tuple[float, float]:
    """Return the widest range that a mesh can have."""
    low, high = coordinate.get_limits()
    if unknown.kind is Kind.INTEGER:
        return max(unknown.range.low, -1e15) - 0.5, min(unknown.range.high, 1e15) + 0.5
    return max(low, unknown.range.low), min(high, unknown.range.high)


def refine_uniformly(size_function: MeshSizeFunction, cells: float) -> MeshSizeFunction:
    """Add cells evenly in u, so that no cell stays wide."""
    widths = np.diff(size_function.coordinate.to_u(size_function.x))
    counts = np.maximum(size_function.shares * cells, size_function.min_cells)
    return size_function._replace(min_cells=counts + 0.7 * counts.sum() * widths / widths.sum())


def list_integer_values(unknown: Unknown, size_function: MeshSizeFunction) -> np.ndarray | None:
    """Return every integer in the range if each is to be a state, else None."""
    low, high = _get_integer_ends(size_function)
    if high - low > _ALWAYS_LISTED and not unknown.is_enumerated:
        return None
    if high - low > _MAX_LISTED:
        raise UnsuitedError(f"Node {unknown.node!r} has too many values to list. Use method='sample'.")
    return np.arange(low + 0.5, high)


def _get_integer_ends(size_function: MeshSizeFunction) -> tuple[float, float]:
    low = float(np.floor(size_function.x[0] + 0.5)) - 0.5
    return low, max(float(np.ceil(size_function.x[-1] - 0.5)) + 0.5, low + 1)


def build_mesh(
    unknown: Unknown,
    size_function: MeshSizeFunction,
    resolution: Resolution,
    breaks: np.ndarray,
    atoms: np.ndarray = EMPTY,
    dirac_states: np.ndarray | None = None,
    end_values: Mapping[int, float] = frozendict(),
) -> Mesh:
    """Build the mesh that equidistributes the size function, with an edge at each break."""
    order, coordinate = resolution.order, size_function.coordinate
    integer = unknown.kind is Kind.INTEGER
    if integer and (values := list_integer_values(unknown, size_function)) is not None:
        return Mesh(values, order=order, integer=True)
    u = coordinate.to_u(size_function.x)
    cell_counts = _grade_cells(
        u,
        np.fmax(size_function.shares * resolution.cells, size_function.min_cells),
        2.0 if order > 1 else 0.8,
    )
    reached = np.concatenate([[0.0], cell_counts.cumsum()])
    if not reached[-1] < _MAX_CELLS:
        raise UnsuitedError(f"Node {unknown.node!r} needs too many cells. Use method='sample'.")
    if isinstance(coordinate, Logit) and order > 1:
        breaks = np.union1d(breaks, coordinate.list_required_edges(*size_function.x[[0, -1]]))
    if len(size_function.fixed_edges):
        breaks = np.union1d(breaks, size_function.fixed_edges)
    if integer or not len(breaks):
        count = max(int(reached[-1] + 0.75), 1)
        edges = coordinate.to_x(np.interp(np.arange(count + 1.0) * (reached[-1] / count), reached, u))
        edges[0], edges[-1] = size_function.x[0], size_function.x[-1]
    else:
        fixed = np.concatenate(
            [
                size_function.x[:1],
                breaks[(breaks > size_function.x[0]) & (breaks < size_function.x[-1])],
                size_function.x[-1:],
            ]
        )
        at_fixed = np.interp(coordinate.to_u(fixed), u, reached)
        spans = at_fixed[1:] - at_fixed[:-1]
        counts = np.maximum(spans + 0.75, 1).astype(int)
        span, rank = index_groups(counts)
        edges = coordinate.to_x(np.interp(at_fixed[span] + rank * (spans / counts)[span], reached, u))
        edges = np.append(np.where(rank == 0, fixed[span], edges), fixed[-1])
    if integer:
        low, high = _get_integer_ends(size_function)
        beside = np.floor(breaks[:, None] + (-1e-7, 1e-7)).ravel() + 0.5
        edges = np.unique(np.clip(np.concatenate([[low, high], np.floor(edges) + 0.5, beside]), low, high))
    at_edges = coordinate.to_u(edges)
    apart = (edges[1:] - edges[:-1] > 4e-15 * np.abs(edges[1:])) & (
        at_edges[1:] - at_edges[:-1] > 1e-14 * np.abs(at_edges[1:])
    )
    if not integer and not apart.all():
        edges = (
            np.append(edges[:-1][apart], edges[-1])
            if apart.any()
            else edges[0] + np.array([0, 1e-13]) * abs(edges[0])
        )
        at_edges = coordinate.to_u(edges)
    below = np.interp(at_edges, u, np.concatenate([[0.0], size_function.masses.cumsum()]))
    starts, ends, importance = edges[:-1], edges[1:], below[1:] - below[:-1]
    if not integer:
        return Mesh(
            atoms,
            starts,
            ends,
            order,
            coordinate,
            dirac_states=dirac_states,
            importance=importance,
            end_values=end_values,
        )
    wide = ends - starts > order + (order > 1)
    cell, rank = index_groups(np.where(wide, 0, ends - starts).astype(int))
    return Mesh(
        starts[cell] + 0.5 + rank, starts[wide], ends[wide], order, integer=True, importance=importance[wide]
    )


def _grade_cells(u: np.ndarray, counts: np.ndarray, growth: float) -> np.ndarray:
    """Add cells until none is much wider than its neighbour, whose tail would fall between its points."""
    widths = u[1:] - u[:-1]
    distance = growth * (u[1:] + u[:-1]) / 2
    size = np.where(counts > 0, widths / counts, np.inf)
    size[widths <= 0] = np.inf
    rightward = np.minimum.accumulate(size - distance) + distance
    leftward = np.minimum.accumulate((size + distance)[::-1])[::-1] - distance
    return np.fmax(counts, widths / np.maximum(np.minimum(rightward, leftward), widths * growth / 2))
