"""Derive an unknown's next size function from its marginal on the current mesh."""

import math
from typing import NamedTuple

import numpy as np

from finebayes.distributions.numerics import clip
from finebayes.engines.mesh.divergence import compute_divergence_bound
from finebayes.engines.mesh.grid.mesh import EMPTY
from finebayes.engines.mesh.program import Unknown
from finebayes.engines.mesh.refinement.error_indicators import WeightedMarginal, plan_refinement
from finebayes.engines.mesh.refinement.size_function import (
    MeshSizeFunction,
    Resolution,
    choose_coordinate,
    get_mesh_limits,
)

_EQUIDISTRIBUTION_POWER = 0.18
"""Cells equidistribute the density to this power: about 1 / order (de Boor 1973)."""
_MAX_GROWTH = 1.5
"""The e-folds of x by which one flat iteration may extend a logarithmic mesh."""
_E_FOLDS_PER_CELL = 11.0
"""The change of the log density that one flat cell may span."""
_EXTENSION_STEPS = np.linspace(0, 1, 7)


class Tail(NamedTuple):
    """An exponential fit, in u, to one end of a marginal: the mass beyond the mesh, and its decay rate."""

    beyond: float
    decay: float
    is_noisy: bool = False
    """Whether the last cell oscillates, so that extending the mesh would only widen an unresolved cell."""


class SlicedMarginal:
    """A marginal as slices in increasing order, one for each quadrature point."""

    def __init__(self, unknown: Unknown, size_function: MeshSizeFunction, marginal: WeightedMarginal) -> None:
        self.unknown, self.size_function, self.marginal = unknown, size_function, marginal
        mesh = marginal.mesh
        starts = EMPTY
        if mesh.cells:
            weights = mesh.gauss.weights
            inward = mesh.width[:, None] * (weights.cumsum(axis=-1) - weights)
            grid = mesh.coordinate.to_x(mesh.coordinate.to_u(mesh.low)[:, None] + inward)
            grid[:, 0] = mesh.low
            starts = grid.ravel()
        self.states: slice | np.ndarray = slice(len(mesh.atoms), None)
        if mesh.integer:
            starts = np.concatenate([mesh.atoms - 0.5, starts])
            self.states = starts.argsort()
            self.x = np.append(starts[self.states], mesh.boundaries[-1])
        else:
            self.x = np.concatenate([starts, mesh.high[-1:]])
        self.u = size_function.coordinate.to_u(self.x)
        self.weighted_masses = marginal.weighted_masses[self.states]
        half = 0.5 * mesh.integer
        low, high = size_function.coordinate.to_u(
            np.array([unknown.range.low - half, unknown.range.high + half])
        )
        rounding = 1e-13 * (abs(self.u[0]) + abs(self.u[-1]))
        block = mesh.order if mesh.cells else 1
        signed = np.copysign(self.weighted_masses, marginal.masses[self.states])
        self.tails = [
            _fit_tail(-self.u[::-1], signed[::-1], block) if self.u[0] > low + rounding else Tail(0.0, 1.0),
            _fit_tail(self.u, signed, block) if self.u[-1] < high - rounding else Tail(0.0, 1.0),
        ]
        for side, index in mesh.end_states.items():
            self.weighted_masses = self.weighted_masses.copy()
            self.weighted_masses[-side] += marginal.weighted_masses[index]
            self.tails[side] = Tail(0.0, 1.0)
        self.mass_outside = self.tails[0].beyond + self.tails[1].beyond
        """The weighted mass that lies beyond the ends of the mesh."""

    def build_size_function(
        self, resolution: Resolution, *, widening: bool = False, holding: bool = False
    ) -> MeshSizeFunction:
        """Trim or extend the range, and distribute the cells.

        No range shrinks while some unknown has mass beyond its mesh (`widening`) or is unstable (`holding`).
        """
        mesh, old, weighted_masses = self.marginal.mesh, self.size_function.coordinate, self.weighted_masses
        below = weighted_masses.cumsum()
        if not below[-1] > 1e-3 * resolution.cutoff:
            return self.size_function
        min_cells, fixed_edges = np.zeros(mesh.size), EMPTY
        if mesh.cells and mesh.order > 1:
            min_cells, fixed_edges = plan_refinement(self.marginal, resolution)
        posterior = np.abs(self.marginal.masses[self.states]).cumsum()
        quartiles = np.interp(
            posterior[-1] * np.array([0.25, 0.5, 0.75]), np.concatenate([[0], posterior]), self.u
        )
        x, min_cells = self.x, min_cells[self.states]
        if (
            not (widening or holding) and mesh.dirac_states is None
        ):  # Dirac states are searched for within the range
            (first, low), (dropped, high) = (
                self._trim_end(-1, resolution.cutoff),
                self._trim_end(1, resolution.cutoff),
            )
            kept = slice(first, len(weighted_masses) - dropped)
            x, weighted_masses, min_cells = (
                np.concatenate([[low], x[1:][kept][:-1], [high]]),
                weighted_masses[kept],
                min_cells[kept],
            )
        u = old.to_u(x)
        span = u[-1] - u[0]
        for side, tail in zip((-1, 1), self.tails, strict=True):
            end = 0 if side < 0 else -1
            if widening and abs(quartiles[1] - u[end]) < 0.15 * span:
                tail = Tail(max(tail.beyond, 1e-3), 1 / span)
            if tail.beyond > resolution.cutoff and (widening or not holding) and not tail.is_noisy:
                length = min(
                    math.log(30 * tail.beyond / resolution.cutoff) / tail.decay,
                    span if tail.beyond > 1e-4 else span / 2,
                )
                if mesh.order == 1 and old.compute_slope(old.to_x(u[end] + side)) > 1.5 * old.compute_slope(
                    x[end]
                ):
                    length = min(length, _MAX_GROWTH)
                added = clip(
                    old.to_x(u[end] + side * length * _EXTENSION_STEPS[1:]),
                    *get_mesh_limits(self.unknown, old),
                )
                left = tail.beyond * np.exp(-tail.decay * length * _EXTENSION_STEPS)
                x, weighted_masses, min_cells = (
                    np.concatenate([part, more] if side > 0 else [more[::-1], part])
                    for part, more in (
                        (x, added),
                        (weighted_masses, left[:-1] - left[1:]),
                        (min_cells, np.zeros(len(added))),
                    )
                )
        coordinate = choose_coordinate(self.unknown, x[0], x[-1], old.to_x(quartiles))
        if coordinate != old:
            x = clip(x, *get_mesh_limits(self.unknown, coordinate))
        u = coordinate.to_u(x)
        widths = u[1:] - u[:-1]
        if not (wide := widths > 0).all():
            if not wide.any():
                return self.size_function
            x, widths, weighted_masses, min_cells = (
                np.append(x[:-1][wide], x[-1]),
                widths[wide],
                weighted_masses[wide],
                min_cells[wide],
            )
        shares = (weighted_masses / widths + 1e-300) ** _EQUIDISTRIBUTION_POWER * widths
        if mesh.order == 1 and len(widths) > 1:  # every mode gets cells, however small its mass
            logs = np.log(weighted_masses / widths + 1e-300)
            logs = np.maximum(logs, logs.max() + math.log(resolution.cutoff * 100))
            steps = np.abs(logs[1:] - logs[:-1]) / (2 * _E_FOLDS_PER_CELL)
            min_cells = np.concatenate([steps[:1], steps[1:] + steps[:-1], steps[-1:]])
        return MeshSizeFunction(x, weighted_masses, shares / shares.sum(), coordinate, min_cells, fixed_edges)

    def bisect_intervals(self, size_function: MeshSizeFunction) -> MeshSizeFunction:
        """The published rule: keep the flat intervals, and bisect those with the largest divergence bound.

        That bound underestimates wide tails, so intervals with a large share of density^(1/3) are bisected
        too.
        """
        bound = compute_divergence_bound(self.u, self.weighted_masses)
        shares = np.cbrt(self.weighted_masses * (self.u[1:] - self.u[:-1]) ** 2)
        worst = (bound > np.quantile(bound, 0.6)) | (shares > shares.mean())
        middles = self.size_function.coordinate.to_x((self.u[1:] + self.u[:-1])[worst] / 2)
        return size_function._replace(min_cells=0.0, fixed_edges=np.union1d(self.x, middles))

    def trisect_intervals(self, size_function: MeshSizeFunction) -> MeshSizeFunction:
        """Keep the flat intervals, and trisect those that hold much of the mass."""
        is_heavy = self.weighted_masses > 0.1
        thirds = self.u[:-1][is_heavy] + (self.u[1:] - self.u[:-1])[is_heavy] * np.array([[1 / 3], [2 / 3]])
        fixed_edges = np.union1d(self.x, self.size_function.coordinate.to_x(thirds))
        return size_function._replace(
            shares=size_function.shares / 10, min_cells=0.0, fixed_edges=fixed_edges
        )

    def _trim_end(self, side: int, cutoff: float) -> tuple[int, float]:
        """Return the number of slices to drop at one end, and the new end of the mesh.

        Part of one slice stays as a margin. Beyond a jump to zero, a whole cell stays to show that it is one.
        """
        below, u, x = self.weighted_masses[::-side].cumsum(), self.u[::-side], self.x[::-side]
        count = int(below.searchsorted(min(cutoff / 30, below[-1] * 1e-3)))
        if not count:
            return 0, x[0]
        if x[count] in self.marginal.breaks or below[count - 1] == 0 < below[count] - 1e-5:
            count = max(count - self.marginal.mesh.order, 0)
            return count, x[count]
        margin = min(abs(u[count] - u[count - 1]), 1.5 * abs(u[count + 1] - u[count]))
        return count - 1, self.size_function.coordinate.to_x(u[count] + side * margin)


def _fit_tail(u: np.ndarray, masses: np.ndarray, block: int) -> Tail:
    """Fit the upper end from the last two blocks of slices. Masses that oscillate there are noise."""
    block = min(block, len(masses) // 2)
    span = float(u[-1] - u[0])
    if not block or not span > 0:
        return Tail(float(masses.sum()), 1 / (span or 1.0))
    edges, last = u[-2 * block - 1 :].tolist(), masses[-2 * block :].tolist()
    inner_width, outer_width = edges[block] - edges[0], edges[-1] - edges[block]
    inner, outer = abs(sum(last[:block])), abs(sum(last[block:]))
    if outer == 0 or outer_width <= 0 or inner_width <= 0:
        return Tail(0.0, 1.0)
    fall = math.log(inner * outer_width / inner_width + 1e-320) - math.log(outer)
    decay = max(2 * fall / (inner_width + outer_width), 1 / span)
    levels = [mass / max(b - a, 1e-300) for mass, a, b in zip(last, edges, edges[1:], strict=False)][block:]
    steady = min(levels) >= 0 and sorted(levels[-4:]) in (levels[-4:], levels[-4:][::-1])
    if block < 3 or not steady:
        beyond = outer / math.expm1(min(decay * outer_width, 700))
        return Tail(
            min(beyond, max(map(abs, levels[-2:])) / decay) if block > 1 else beyond,
            decay,
            block > 2 and min(levels) < 0,
        )
    before, level = levels[-2:]
    if before > level > 0:
        decay = max(decay, 2 * math.log(before / level) / (edges[-1] - edges[-3]))
    return Tail(level / decay, decay)
