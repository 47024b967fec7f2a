"""The states of one variable: point masses first, then `order` Gauss points in each cell.

With Lagrange polynomials l_j that are zero outside their own cell, state j holds the mass ∫ l_j f.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from finebayes.engines.mesh.grid.coordinates import IDENTITY, Coordinate
from finebayes.engines.mesh.grid.gauss import (
    build_gauss_rule,
    build_gauss_rules,
    compute_powers,
    solve_jacobi_matrix,
)
from finebayes.engines.mesh.grid.pieces import index_groups

EMPTY = np.empty(0)
_POINTS_PER_BATCH = 2048
"""Small enough to stay in the cache, and for BLAS to use one thread."""
ATOM_TOLERANCE = 1e-12
"""Point masses within this relative distance are merged."""


class Mesh:
    """Cells are increasing and disjoint. Those of an integer mesh end at half-integers and represent sums.

    A Dirac state is a value that an exact observation may select. It acts as a point mass that holds the
    probability of a vanishingly narrow interval. An end state holds the mass beyond the resolution of
    float64.
    """

    def __init__(
        self,
        atoms: np.ndarray,
        low: np.ndarray = EMPTY,
        high: np.ndarray = EMPTY,
        order: int = 1,
        coordinate: Coordinate = IDENTITY,
        *,
        integer: bool = False,
        dirac_states: np.ndarray | None = None,
        importance: np.ndarray = EMPTY,
        end_values: Mapping[int, float] = frozendict(),
    ) -> None:
        self.atoms, self.low, self.high, self.order = atoms, low, high, order
        self.coordinate, self.integer = coordinate, integer
        self.dirac_states = dirac_states
        """(atom,): which atoms are Dirac states; None if none is."""
        self.importance = importance
        """(cell,): the weight of an error in each cell. The weights sum to about 1."""
        self.end_states = {side: int(np.abs(atoms - value).argmin()) for side, value in end_values.items()}
        """By side (0 is below), the index of the atom that holds all the mass beyond the cells."""
        self.cells = len(low)
        self.size = len(atoms) + self.cells * order
        self.points = atoms
        if not self.cells:
            return
        start = coordinate.to_u(low)
        self.width = coordinate.to_u(high) - start
        self._half = self.width / 2
        self._middle = start + self._half
        self.gauss = build_gauss_rules(order, self.width) if integer else build_gauss_rule(order)
        self.grid = coordinate.to_x(self._middle[:, None] + self._half[:, None] * self.gauss.nodes)
        """(cell, point)."""
        self.points = np.concatenate([atoms, self.grid.ravel()]) if len(atoms) else self.grid.ravel()

    @cached_property
    def lengths(self) -> np.ndarray:
        """(cell, point): the quadrature weights in x."""
        return self.width[:, None] * self.gauss.weights * self.coordinate.compute_slope(self.grid)

    @cached_property
    def boundaries(self) -> np.ndarray:
        """The values that separate one cell, or one integer, from the next."""
        if not self.integer:
            return np.concatenate([self.low, self.high[-1:]])
        return np.unique(np.concatenate([self.low, self.high, self.atoms - 0.5, self.atoms + 0.5]))

    def compute_cut_levels(self, parents: Iterable[Mesh]) -> np.ndarray:
        """Return the boundaries, subdivided in cells that span orders of magnitude unless the parents' cells
        do too.
        """
        if (
            not self.cells
            or self.coordinate == IDENTITY
            or all(mesh.coordinate.min_density for mesh in parents)
        ):
            return self.boundaries
        counts = np.minimum(self.width * (3 / max(self.order, 4)), 7).astype(int) + 1
        cell, rank = index_groups(counts)
        inner = self.coordinate.to_x(self._middle[cell] + self._half[cell] * (2 * rank / counts[cell] - 1))
        return np.append(np.where(rank, inner, self.low[cell]), self.high[-1])

    def broadcast_to_states(self, on_atoms: float, on_cells: np.ndarray) -> np.ndarray:
        """Expand one value for the atoms, and one for each cell, to shape (state,)."""
        return np.concatenate([np.full(len(self.atoms), on_atoms), on_cells.repeat(self.order)])

    def view_cells(self, masses: np.ndarray) -> np.ndarray:
        """Return the part of a table's last axis that lies in cells, as a view of shape (..., cell,
        point).
        """
        return masses[..., len(self.atoms) :].reshape(*masses.shape[:-1], self.cells, self.order)

    def enumerate_values(self, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return every value of a discrete mesh, and `masses` with its last axis over those values."""
        values, parts = [self.atoms], [masses[..., : len(self.atoms)]]
        for cell in range(self.cells):
            values.append(np.arange(self.low[cell] + 0.5, self.high[cell]))
            density = self.view_cells(masses)[..., cell, :] @ self.gauss.dual[cell].T / self.width[cell]
            parts.append(
                density @ compute_powers((values[-1] - self._middle[cell]) / self._half[cell], self.order)
            )
        return np.concatenate(values), np.concatenate(parts, axis=-1)

    def count_values(self) -> float:
        """Return the number of values that a discrete mesh represents."""
        return len(self.atoms) + (float(self.width.sum()) if self.cells else 0.0)

    def find_cells(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first cell that does not lie below each value, and whether the value is in it."""
        cell = self.high[:-1].searchsorted(x)
        return cell, (x >= self.low[cell]) & (x <= self.high[cell])

    def find_atoms(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest atom to each value, and whether the value equals it."""
        finite = np.minimum(np.maximum(self.atoms, -1e300), 1e300)
        atom = ((finite[1:] + finite[:-1]) / 2).searchsorted(x)
        nearest = self.atoms[atom]
        tolerance = 0.5 if self.integer else ATOM_TOLERANCE * np.abs(finite[atom])
        return atom, (np.abs(x - nearest) <= tolerance) | (x == nearest)

    def match_end_states(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the end state of each value, and whether the value lies beyond the cells on its side."""
        atom = np.full(len(x), -1)
        for side, index in self.end_states.items():
            end = self.coordinate.get_singular_ends()[side]
            atom[(x > self.high[-1]) & (x <= end) if side else (x < self.low[0]) & (x >= end)] = index
        return atom, atom >= 0

    def to_local(self, cell: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Map values of shape (piece, point) to their cells' local coordinate t in [-1, 1]."""
        return (self.coordinate.to_u(x) - self._middle.take(cell)[:, None]) / self._half.take(cell)[:, None]

    def build_quadrature(
        self, cell: np.ndarray, low: np.ndarray, high: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return Gauss points on intervals within cells: x, t and the fraction of the cell, each (piece,
        point).
        """
        start = self.coordinate.to_u(low)
        half = (self.coordinate.to_u(high) - start)[:, None] / 2
        if self.integer:
            sizes = np.maximum(high - low, 1)  # similar sizes share a rule, as their points hardly differ
            sizes = np.where(sizes < 64, np.round(sizes * 4) / 4, np.exp2(np.round(np.log2(sizes) * 64) / 64))
            sizes, which = np.unique(np.minimum(sizes, 1e6), return_inverse=True)
            nodes, vectors = solve_jacobi_matrix(sizes, count)
            nodes, weights = nodes[which], vectors[which, 0] ** 2
        else:
            nodes, weights = build_gauss_rule(count)[:2]
        u = half * (nodes + 1) + start[:, None]
        whole = self._half.take(cell)[:, None]
        return self.coordinate.to_x(u), (u - self._middle.take(cell)[:, None]) / whole, half / whole * weights

    def evaluate_basis(
        self,
        cell: np.ndarray,
        t: np.ndarray,
        scale: np.ndarray | None = None,
        *,
        dual: bool = False,
        rounding: bool = False,
    ) -> np.ndarray:
        """Return the Lagrange polynomials of each piece's cell at t, times `scale`: (piece, point, state).

        With `dual`, return the density of a unit mass in each state, per unit fraction of the cell. With
        `rounding`, return the polynomials for a real value that is rounded to the nearest integer.
        """
        matrix = self.gauss.dual if dual else self.gauss.rounding if rounding else self.gauss.basis
        if self.integer:
            return (
                compute_powers(t, self.order, 1.0 if scale is None else scale).transpose(1, 2, 0)
                @ matrix[cell]
            )
        flat_t, values = t.ravel(), np.empty((t.size, self.order))
        for start in range(0, t.size, _POINTS_PER_BATCH):
            part = slice(start, start + _POINTS_PER_BATCH)
            powers = compute_powers(flat_t[part], self.order, 1.0 if scale is None else scale.ravel()[part])
            np.matmul(powers.T, matrix, out=values[part])
        return values.reshape(*t.shape, self.order)
