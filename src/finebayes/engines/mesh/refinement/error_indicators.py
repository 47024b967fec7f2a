"""Error indicators for each cell, from the decay of its Legendre coefficients (Mavriplis 1994)."""

import math
from typing import NamedTuple

import numpy as np

from finebayes.engines.mesh.grid.mesh import EMPTY, Mesh
from finebayes.engines.mesh.refinement.size_function import Resolution

MAX_SPLITS = 4.0
"""The most cells that replace one cell: the indicator of an unresolved cell supports no larger step."""
_MIN_TAIL_WEIGHT = 1e5
_E_FOLDS_PER_POINT = 0.5
"""How fast the density may decay in a cell whose error weight exceeds `_MIN_TAIL_WEIGHT`."""
_ROUGH_DECAY = 0.4
"""Coefficients that decay more slowly than this, from one degree to the next, indicate a jump or a spike."""


class WeightedMarginal(NamedTuple):
    """One unknown's result in an iteration. The masses have shape (state,)."""

    mesh: Mesh
    breaks: np.ndarray
    masses: np.ndarray
    weighted_masses: np.ndarray
    """The absolute masses, times their weights in the targets' error."""
    state_masses: np.ndarray | None = None
    """The masses weighted by the states of the targets, which show where those states change."""
    min_density: float | None = None
    """For a target: the density down to which a relative error counts."""


class ErrorIndicators(NamedTuple):
    """Each array has shape (cell,), or (row, cell) for a batch."""

    last: np.ndarray
    """The magnitude of the highest coefficients."""
    decay: np.ndarray
    step: np.ndarray
    """The mass that a jump could displace between a cell's outermost points and its neighbours'."""

    def estimate_truncation(self, more_points: int) -> np.ndarray:
        """Estimate the truncation error at an order that is higher by `more_points`."""
        return np.maximum(self.last * self.decay ** max(more_points + 1, 0), self.step)

    def is_rough(self) -> np.ndarray:
        return (self.decay > _ROUGH_DECAY) | (self.step > self.last)


def compute_indicators(mesh: Mesh, masses: np.ndarray, breaks: np.ndarray) -> ErrorIndicators:
    cells = mesh.view_cells(masses)
    before, last, left, right = _apply_diagnostics(mesh, cells)
    last = np.abs(last) + 0.3 * np.abs(before)
    decay = np.minimum(last / (np.abs(cells).sum(axis=-1) + 1e-300), 1) ** (1 / (mesh.order - 1))
    step = np.zeros(last.shape)
    if not mesh.integer:
        # An unconverged polynomial differs from its neighbour even where there is no jump.
        slack = 4 * last / mesh.width
        jumps = np.abs((right / mesh.width)[..., :-1] - (left / mesh.width)[..., 1:])
        jumps -= slack[..., :-1] + slack[..., 1:]
        if len(breaks):
            jumps[..., breaks[breaks.searchsorted(mesh.low[1:]) % len(breaks)] == mesh.low[1:]] = 0
        step[..., 1:] = jumps
        step[..., :-1] = np.maximum(step[..., :-1], jumps)
        step *= mesh.width * mesh.gauss.weights[0] / 2
    return ErrorIndicators(last, decay, step)


def _apply_diagnostics(mesh: Mesh, cells: np.ndarray) -> np.ndarray:
    """`cells` has shape (cell, point) or (row, cell, point). The diagnostics are the result's first axis."""
    if cells.ndim == 2:
        return (cells[:, None, :] @ mesh.gauss.diagnostics)[:, 0].T
    return (cells.swapaxes(0, 1) @ mesh.gauss.diagnostics).T


def estimate_unresolved_error(marginal: WeightedMarginal) -> float:
    """Return the error in the roughest cell, which a comparison of two iterations may not show."""
    mesh, breaks, masses, _, state_masses, min_density = marginal
    if not mesh.cells or mesh.order < 3:
        return 0.0
    checked = (masses if min_density is not None else None, state_masses)
    indicators = (compute_indicators(mesh, each, breaks) for each in checked if each is not None)
    return max(
        (float((each.estimate_truncation(0) * each.is_rough()).max()) / 2 for each in indicators), default=0.0
    )


def plan_refinement(marginal: WeightedMarginal, resolution: Resolution) -> tuple[np.ndarray, np.ndarray]:
    """Return the cells that each state's slice needs, and edges that are graded towards singular points."""
    mesh, breaks, masses, weighted_masses, state_masses, min_density = marginal
    cells, more_points = np.abs(mesh.view_cells(masses)), resolution.order - mesh.order
    sizes = cells.sum(axis=1) + 1e-300
    own = compute_indicators(mesh, masses, breaks)
    truncation, rough = own.estimate_truncation(more_points), own.is_rough()
    weighted = mesh.view_cells(weighted_masses).sum(axis=1)
    error = truncation * np.maximum(weighted / sizes, 1)
    if state_masses is not None:
        of_pattern = compute_indicators(mesh, state_masses, breaks)
        error, rough = (
            np.maximum(error, of_pattern.estimate_truncation(more_points)),
            rough | of_pattern.is_rough(),
        )
    if min_density is not None and not mesh.integer:
        min_masses = mesh.coordinate.min_density * mesh.width[:, None] * mesh.gauss.weights
        floor = np.maximum(min_density * mesh.lengths, min_masses)
        is_counted = (cells > floor).any(axis=1) & (sizes > resolution.accuracy / 10)
        lowest = (np.maximum(cells, floor) / mesh.gauss.weights).min(axis=1)
        error = np.maximum(error, is_counted * truncation / (4 * lowest))
    excess = error / resolution.accuracy
    rough &= excess > 1
    counts = np.minimum(excess ** np.where(rough, 0.35, 1 / (resolution.order + 1)), MAX_SPLITS)
    counts = np.maximum(counts, resolution.kept * (excess > 1e-3))
    # A polynomial's error is uniform over its cell, so a steep cell has none of the relative accuracy that
    # a heavily weighted tail needs.
    is_weighted = weighted > np.maximum(_MIN_TAIL_WEIGHT * sizes, resolution.accuracy / 100)
    if is_weighted.any():
        e_folds = np.abs(np.log((cells[:, 0] + 1e-300) / (cells[:, -1] + 1e-300)))
        splits = np.minimum(e_folds / (_E_FOLDS_PER_POINT * resolution.order), MAX_SPLITS)
        counts = np.maximum(counts, is_weighted * splits)
    min_cells = (counts[:, None] * mesh.gauss.weights).ravel()
    if len(mesh.atoms):
        min_cells = np.concatenate([np.full(len(mesh.atoms), 0.5 / mesh.order), min_cells])
    if mesh.integer or not rough.any():
        return min_cells, EMPTY
    return min_cells, _grade_towards_singularities(
        mesh, cells, np.where(rough, truncation / resolution.accuracy, 0), breaks
    )


def _grade_towards_singularities(
    mesh: Mesh, cells: np.ndarray, excess: np.ndarray, breaks: np.ndarray
) -> np.ndarray:
    """Return edges in geometric steps towards each break or end at which the density appears unbounded."""
    density, fixed_edges = cells / mesh.gauss.weights, [EMPTY]
    for cell in np.flatnonzero(excess > 1):
        for near, far, inward in (
            (mesh.low, mesh.high, density[cell]),
            (mesh.high, mesh.low, density[cell, ::-1]),
        ):
            marked = near[cell] in breaks or near[cell] in (mesh.low[0], mesh.high[-1])
            if marked and inward[0] > 1.15 * inward[1] > 1.15 * inward[2] > 0.05 * inward[0]:
                steps = np.arange(1, min(math.log2(excess[cell]) + 1, 12))
                fixed_edges.append(near[cell] + (far[cell] - near[cell]) * 0.2**steps)
    return np.concatenate(fixed_edges)
