"""Where a draw's mass lies for each state of its parents, and whether the quadrature points resolve it."""

from collections.abc import Mapping

import numpy as np

from finebayes.distributions.family import Values
from finebayes.engines.mesh.grid.mesh import Mesh
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.facts import get_kinks, get_support
from finebayes.expressions.tree import Draw

MIN_NARROW_SHARE = 0.3
"""If undersampled rows hold this share of the mass, the draw is narrow in the bulk and not only in tails."""
_SCORES = np.array([-1.0, 0.0, 1.0])


class DrawGeometry:
    """The centre and spread of a draw, relative to the meshes. Its arrays have an axis for each parent."""

    def __init__(
        self, draw: Draw, parameters: list[Values], parents: Mapping[str, Mesh], child: Mesh
    ) -> None:
        self.draw, self.parameters, self.parents, self.child = draw, parameters, parents, child
        marks = draw.family.approximate_quantile(_SCORES, *parameters) + np.zeros(
            [*(m.size for m in parents.values()), 1]
        )
        self.centre = centre = marks[..., 1]
        self.spread = spread = np.sqrt((centre - marks[..., 0]) * (marks[..., 2] - centre))
        if draw.family.integer:
            self.spread = spread = np.fmax(spread, 0.5)
        self.coarseness: Values = np.zeros(centre.shape)
        """The distance between neighbouring points, of the child or of a parent, in spreads of the draw."""
        self.importance: Values = 1.0
        if child.cells:
            near = np.fmin(np.fmax(centre, child.low[0]), child.high[-1])
            cell, within = child.find_cells(near)
            spacing = child.width[cell] * child.coordinate.compute_slope(near) / child.order
            self.coarseness = np.where(within, spacing / np.fmax(spread, np.abs(centre - near) / 3), 0.0)
            self.importance = np.where(within, child.importance[cell], 1.0)
        self.shifts: dict[int, np.ndarray] = {}
        """By the axis of each meshed parent: the draw's shift from one point to the next, in spreads."""
        first, last = (child.boundaries[0], child.boundaries[-1]) if child.cells else child.atoms[[0, -1]]
        clipped = np.minimum(np.maximum(centre, first - 2 * spread), last + 2 * spread)
        outside = np.sign(centre - clipped)
        for axis, mesh in enumerate(parents.values()):
            if mesh.cells and mesh.size > 1:
                at, wide, side = (array.swapaxes(0, axis) for array in (clipped, spread, outside))
                shift = np.empty(at.shape)
                both = wide[1:] + wide[:-1]
                shift[:-1] = (1.4 * np.abs(at[1:] - at[:-1]) + 0.8 * np.abs(wide[1:] - wide[:-1])) / both
                shift[:-1] *= side[1:] * side[:-1] < 1
                shift[-1] = 0
                shift[1:] = np.fmax(shift[1:], shift[:-1])
                shift[: len(mesh.atoms)] = 0
                self.shifts[axis] = shift.swapaxes(0, axis)
                self.coarseness = np.fmax(self.coarseness, self.shifts[axis])

    def find_undersampled_rows(self, grid: Mapping[str, np.ndarray], accuracy: float) -> np.ndarray:
        """Return the rows that would cause too large an error if they held the density at the child's
        points.
        """
        # A Gauss rule whose points lie one standard deviation apart errs by about 1e-3.
        error = np.fmin(np.fmin(self.coarseness, 1e4), 1e-3 * self.coarseness**12)
        for edge in (*get_support(self.draw), *get_kinks(self.draw)):
            if edge.names:
                end, spread = evaluate(edge, grid), self.spread[..., None]
                beside = end + 0.3 * np.sign(self.centre[..., None] - end) * spread
                error = np.fmax(
                    error, (np.exp(self.draw.family.logpdf(beside, *self.parameters)) * spread)[..., 0]
                )
        if not (inexact := np.asarray(error > accuracy)).any():
            return inexact
        if len(self.shifts) == 1 and self.compute_share(inexact) > MIN_NARROW_SHARE:
            return inexact
        return np.asarray(error * np.minimum(self._estimate_joint_importance(), self.importance) > accuracy)

    def compute_share(self, rows: np.ndarray) -> float:
        """Return the share of the parents' importance that these rows hold."""
        weights = self._estimate_joint_importance() + np.zeros(rows.shape)
        return float(weights[rows].sum() / weights.sum())

    def _estimate_joint_importance(self) -> Values:
        """Return the geometric mean of the values for independent and for perfectly correlated parents."""
        joint: Values = 1.0
        for axis, mesh in enumerate(self.parents.values()):
            if mesh.cells:
                own = mesh.broadcast_to_states(1.0 if not mesh.integer else 0.05, mesh.importance)
                own = own.reshape(-1, *[1] * (len(self.parents) - axis - 1))
                joint = np.minimum(joint, own) * np.sqrt(np.maximum(joint, own))
        return joint

    def find_dominant_parent(self, rows: np.ndarray) -> str | None:
        """Return the meshed parent that shifts these rows the most."""
        if not self.shifts:
            return None
        axis = max(self.shifts, key=lambda axis: np.fmin(self.shifts[axis][rows], 1e3).sum())
        return list(self.parents)[axis]
