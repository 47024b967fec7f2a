"""A marginal distribution that is piecewise polynomial in the mesh coordinate, with point masses."""

import math
from functools import cached_property

import numpy as np

from finebayes.engines.mesh.grid.coordinates import IDENTITY
from finebayes.engines.mesh.grid.gauss import compute_powers
from finebayes.engines.mesh.grid.mesh import Mesh
from finebayes.engines.mesh.grid.pieces import find_roots
from finebayes.engines.mesh.power_tails import E_FOLDS, SLOW_DECAY, fit_power_tail
from finebayes.errors import QueryError
from finebayes.expressions.intervals import Range
from finebayes.marginals.distribution import Distribution

MIN_ATOM_MASS = 1e-35
"""A point mass below this is a Dirac state that no observation selected."""
_MAX_INTEGERS = 20_000_000
"""The longest list of values that `atoms` builds: 320 MB."""
_MIN_POWER_TAIL_E_FOLDS = 9.0
"""A shorter tail is too close to the bulk for its local index to mean anything."""


class MeshDistribution(Distribution):
    """`masses` has shape (state,). `tail_indices` is, for each side, the order below which moments exist."""

    def __init__(
        self, mesh: Mesh, masses: np.ndarray, tail_indices: tuple[float, float] = (math.inf, math.inf)
    ) -> None:
        if mesh.order == 1 and not mesh.integer:
            mesh, masses = _reconstruct_slopes(mesh, masses)
        self.mesh, self.masses, self.tail_indices = mesh, masses, tail_indices
        self._cells = mesh.view_cells(masses)
        count = len(mesh.atoms)
        self._values, self._probabilities = mesh.atoms, masses[:count]
        if count:
            kept = self._probabilities > MIN_ATOM_MASS
            self._values, self._probabilities = self._values[kept], self._probabilities[kept]
            self._points = np.concatenate([self._values, mesh.points[count:]])
            self._weights = np.concatenate([self._probabilities, masses[count:]])
        else:
            self._points, self._weights = mesh.points, masses
        origin = float(mesh.points[np.argmax(np.where(np.isfinite(mesh.points), masses, -1))])
        self.centre = origin + float(self._weights @ (self._points - origin))
        """The mean, if it exists."""
        self.spread = math.sqrt(max(float(self._weights @ (self._points - self.centre) ** 2), 0.0))
        self.trusted_range = [-math.inf, math.inf]
        """Beyond it, the moments come from fitted power tails instead of the mesh."""
        self.extrapolation_error = 0.0
        """The uncertainty of those moments, in units where `tol` is the limit."""
        self._remainders = np.zeros((2, 3, 1))
        """(side, power, 1): what the fitted tails add to the mesh's moments about `centre`."""

    def extrapolate_tails(self, support: Range) -> None:
        """Measure the index of each unbounded tail that the mesh has followed far enough.

        A moment is then infinite, or gains the tail's remainder.
        """
        mesh = self.mesh
        if mesh.coordinate == IDENTITY or mesh.width.sum() < E_FOLDS:
            return
        origin, scale = self._measure_bulk()
        tails = (
            fit_power_tail(lambda d: self.cdf(origin - d), origin, scale, origin - mesh.low[0]),
            fit_power_tail(lambda d: self.sf(origin + d), origin, scale, mesh.high[-1] - origin),
        )
        fitted = {side: tail for side, tail in enumerate(tails) if tail and math.isinf(support[side])}
        indices = list(self.tail_indices)
        for side, tail in fitted.items():
            indices[side] = min(indices[side], tail.get_missing_order())
        self.tail_indices = indices[0], indices[1]
        order = sum(min(indices) > k for k in (1, 2))
        uncertainty = 0.0
        for side, tail in fitted.items() if order else ():
            sign = 2 * side - 1
            end = self.trusted_range[side] = tail.origin + sign * tail.start
            on_mesh = self.partial_moments(np.array([end]), above=bool(side))[order]
            moment, tail_uncertainty = tail.compute_moment(order)
            self._remainders[side, order] = sign**order * moment - on_mesh
            uncertainty += tail_uncertainty
        if order == 2:
            self.spread = math.sqrt(max(self.spread**2 + self._remainders[:, 2].sum(), 0.0))
            self.extrapolation_error = uncertainty / (2 * self.spread**2) if self.spread else math.inf
        elif order == 1:
            self.centre += float(self._remainders[:, 1].sum())
            self.extrapolation_error = uncertainty / scale
        self.__dict__.pop("_cell_moments", None)

    def find_slow_moment(self, support: Range) -> int:
        """Return the order of a moment to which each e-fold of a long tail adds about as much as the last.

        The result is 0 if there is none, or if the tail has been extrapolated.
        """
        mesh, order = self.mesh, sum(min(self.tail_indices) > k for k in (1, 2))
        if mesh.coordinate == IDENTITY or not order or any(map(math.isfinite, self.trusted_range)):
            return 0
        origin, scale = self._measure_bulk()
        for sign, extent in ((-1, origin - mesh.low[0]), (1, mesh.high[-1] - origin)):
            if math.isinf(support[sign > 0]) and extent > scale * math.exp(_MIN_POWER_TAIL_E_FOLDS) > 0:
                distances = scale * (extent / scale) ** np.array([0.3, 0.45, 0.6])
                beyond = self.compute_profile(origin + sign * distances)[sign > 0]
                inner, outer = -np.diff(np.log(beyond)) / np.diff(np.log(distances))
                if outer < min(order + SLOW_DECAY, 1.1 * inner):
                    return order
        return 0

    def _measure_bulk(self) -> tuple[float, float]:
        """Return the median and the interquartile range of the mass in the cells."""
        below = np.abs(self._cells).cumsum()
        levels = below[-1] * np.array([0.25, 0.5, 0.75])
        first, median, third = np.interp(levels, below, self.mesh.grid.ravel()).tolist()
        return median, third - first

    def mean(self) -> float:
        below, above = (index <= 1 for index in self.tail_indices)
        return self.centre + (-math.inf if below else 0.0) + (math.inf if above else 0.0)

    def var(self) -> float:
        if min(self.tail_indices) > 2:
            return self.spread**2
        return math.inf if math.isfinite(self.mean()) else math.nan

    def cdf(self, x: np.ndarray) -> np.ndarray:
        return self.compute_profile(x)[0]

    def sf(self, x: np.ndarray) -> np.ndarray:
        return self.compute_profile(x)[1]

    def pdf(self, x: np.ndarray) -> np.ndarray:
        return self.compute_profile(x)[2]

    @np.errstate(all="ignore")
    def compute_profile(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the CDF, the survival function and the density."""
        mesh = self.mesh
        cell, at = self._locate_values(x)
        before, after = self._cumulative_masses
        if mesh.integer:
            below, density = self._integrate_pieces(cell, mesh.low[cell], at)[1].sum(axis=1), np.zeros(len(x))
            above = after[cell] - after[cell + 1] - below
        else:
            terms = compute_powers(mesh.to_local(cell, at[:, None])[:, 0], mesh.order + 1)
            below, above, density = np.einsum("kn,nqk->qn", terms, self._polynomials[cell])
            density = np.where(at == x, np.maximum(density, 0) / mesh.coordinate.compute_slope(at), 0.0)
        below = np.where(at > mesh.low[cell], below, 0.0) + before[cell]
        above = np.where(at < mesh.high[cell], above, 0.0) + after[cell + 1]
        if len(self._values):
            passed = self._values.searchsorted(x, side="right")
            from_below, from_above = _compute_cumulative_sums(self._probabilities)
            below, above = below + from_below[passed], above + from_above[passed]
        below, above = np.minimum(np.maximum(below, 0), 1), np.minimum(np.maximum(above, 0), 1)
        return np.where(above == 0, 1.0, below), np.where(below == 0, 1.0, above), density

    @np.errstate(all="ignore")
    def ppf(self, q: np.ndarray) -> np.ndarray:
        mesh = self.mesh
        grid = mesh.boundaries - 0.5 if mesh.integer else np.union1d(mesh.boundaries, self._values)
        reached = np.maximum.accumulate(self.cdf(grid))
        step = np.minimum(reached.searchsorted(np.maximum(q * (1 - 1e-13), 1e-300)), len(grid) - 1)
        low, high = grid[np.maximum(step - 1, 0)], grid[step]

        def compute_excess(x: np.ndarray) -> np.ndarray:
            below, above, _ = self.compute_profile(x)
            return np.where(q < 0.5, below - q, 1 - q - above)

        if mesh.integer:
            while (high - low > 1).any():
                middle = np.ceil((low + high) / 2)
                passed = compute_excess(middle) >= -1e-13
                low, high = np.where(passed, low, middle), np.where(passed, middle, high)
            return high
        inner = np.nextafter(high, -np.inf)
        at_low, at_inner = compute_excess(low), compute_excess(inner)
        within = (at_low < 0) & (at_inner > 0) & (low >= mesh.low[0]) & (high <= mesh.high[-1])
        quantiles = np.where(at_low >= 0, low, high)
        if within.any():
            to_u, to_x, q = mesh.coordinate.to_u, mesh.coordinate.to_x, q[within]
            ends = (to_u(low[within]), at_low[within]), (to_u(inner[within]), at_inner[within])
            quantiles[within] = to_x(find_roots(lambda u: compute_excess(to_x(u)), *ends))
        return quantiles

    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        mesh = self.mesh
        if not mesh.integer:
            return self._values, self._probabilities
        if mesh.count_values() > _MAX_INTEGERS:
            raise QueryError(
                "The node has too many values to list. Ask for its cdf or its quantiles instead."
            )
        values, probabilities = mesh.enumerate_values(self.masses)
        order = values.argsort()
        return values[order], np.maximum(probabilities[order], 0)

    @np.errstate(all="ignore")
    def partial_moments(self, x: np.ndarray, *, above: bool) -> np.ndarray:
        mesh = self.mesh
        cell, at = self._locate_values(x)
        points, masses = self._integrate_pieces(
            cell, *((at, mesh.high[cell]) if above else (mesh.low[cell], at))
        )
        moments = (compute_powers(points - self.centre, 3) * masses).sum(axis=-1)
        moments += self._cell_moments[above][:, cell + above]
        if len(self._values):
            on_atoms = _compute_cumulative_sums(
                compute_powers(self._values - self.centre, 3) * self._probabilities
            )
            moments += on_atoms[above][:, self._values.searchsorted(x, side="right")]
        return moments + self._remainders[int(above)]

    def edges(self) -> np.ndarray:
        return self.mesh.boundaries

    def _locate_values(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the cell at or after each value, and the value clipped to that cell."""
        mesh = self.mesh
        x = np.floor(x) + 0.5 if mesh.integer else x
        cell = mesh.high[:-1].searchsorted(x, side="right")
        return cell, np.minimum(np.maximum(x, mesh.low[cell]), mesh.high[cell])

    def _integrate_pieces(
        self, cell: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return quadrature points and masses, each (piece, point), for intervals within cells."""
        x, t, share = self.mesh.build_quadrature(cell, low, high, self.mesh.order)
        return x, np.einsum("knq,nk->nq", compute_powers(t, self.mesh.order), self._densities[cell]) * share

    @cached_property
    def _densities(self) -> np.ndarray:
        """(cell, power): the monomial coefficients of the density per unit fraction of each cell."""
        return (self.mesh.gauss.dual @ self._cells[..., None])[..., 0]

    @cached_property
    def _polynomials(self) -> np.ndarray:
        """(cell, 3, power): monomial coefficients of the cell's mass below t, its mass above t, and the
        density in u.
        """
        order = self.mesh.order
        coefficients = np.zeros((self.mesh.cells, 3, order + 1))
        integrated = self._densities / (2 * np.arange(1, order + 1))
        coefficients[:, 0, 1:], coefficients[:, 1, 1:] = integrated, -integrated
        coefficients[:, 0, 0], coefficients[:, 1, 0] = (
            integrated @ (-1.0) ** np.arange(order),
            integrated.sum(axis=1),
        )
        coefficients[:, 2, :-1] = self._densities / self.mesh.width[:, None]
        return coefficients

    @cached_property
    def _cumulative_masses(self) -> tuple[np.ndarray, np.ndarray]:
        return _compute_cumulative_sums(self._cells.sum(axis=1))

    @cached_property
    def _cell_moments(self) -> tuple[np.ndarray, np.ndarray]:
        return _compute_cumulative_sums(
            (compute_powers(self.mesh.grid - self.centre, 3) * self._cells).sum(axis=-1)
        )


def _compute_cumulative_sums(terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Along the last axis, return the sum of the terms before each index, and of those from it on."""
    before, after = np.zeros((2, *terms.shape[:-1], terms.shape[-1] + 1))
    before[..., 1:], after[..., -2::-1] = terms.cumsum(axis=-1), terms[..., ::-1].cumsum(axis=-1)
    return before, after


def _reconstruct_slopes(mesh: Mesh, masses: np.ndarray) -> tuple[Mesh, np.ndarray]:
    """Convert constant cells to linear ones of the same mass, with van Leer's slope limiter."""
    smooth = Mesh(mesh.atoms, mesh.low, mesh.high, 2, mesh.coordinate)
    flat = masses[len(mesh.atoms) :]
    density = flat / mesh.width
    slopes = np.diff(density) / ((mesh.width[1:] + mesh.width[:-1]) / 2)
    left, right = np.concatenate([slopes[:1], slopes]), np.concatenate([slopes, slopes[-1:]])
    slope = np.where(left * right > 0, 2 * left * right / (left + right), 0.0) if len(slopes) else 0.0
    tilt = np.clip(np.nan_to_num(slope * mesh.width / (2 * density)), -1, 1)
    tilted = flat[:, None] * (1 + tilt[:, None] * smooth.gauss.nodes) / 2
    return smooth, np.concatenate([masses[: len(mesh.atoms)], tilted.ravel()])
