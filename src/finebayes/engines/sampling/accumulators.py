"""Running sums of weighted draws for each replicate, and the errors that the replicates' spread shows."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from finebayes.engines.sampling.bins import Bins, choose_edges, normalize_edges
from finebayes.engines.sampling.compiled import CompiledProgram
from finebayes.engines.sampling.context import RELATIVE_TOLERANCE_FACTOR
from finebayes.engines.sampling.influence import Moments
from finebayes.engines.sampling.lattice import find_lattice
from finebayes.engines.sampling.sample import MAX_VALUE, Sample, SortedDraws
from finebayes.engines.sampling.sobol import REPLICATES
from finebayes.expressions.decimals import remove_rounding
from finebayes.expressions.tree import Name
from finebayes.marginals.discrete import DiscreteDistribution
from finebayes.marginals.distribution import Distribution
from finebayes.marginals.histogram import HistogramDistribution
from finebayes.marginals.lattice import LatticeDistribution

CONFIDENCE = 4.0
"""Standard errors in an error. With 16 replicates, chance exceeds it about once in a thousand times."""
_ROUNDING = 4e-15
"""A relative spread that rounding alone explains."""
_BYTES_PER_EDGE = 2500
_MIN_EDGES, _MAX_EDGES = 64, 16384
_SPLIT_COUNT = 8
"""A refinement splits a bin into this many."""


@lru_cache(maxsize=8)
def _get_replicate_indices(size: int) -> np.ndarray:
    return np.arange(size) % REPLICATES


def sum_by_replicate(x: np.ndarray) -> np.ndarray:
    row_size = min(len(x) & -len(x), 16 * REPLICATES)  # NumPy is slow over short rows
    return x.reshape(-1, row_size).sum(axis=0).reshape(-1, REPLICATES).sum(axis=0)


def compute_standard_errors(sums: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Of the ratios of `sums` (..., replicates) to `totals` (replicates,)."""
    residuals = sums - (sums @ np.ones(len(totals)))[..., np.newaxis] * (totals / totals.sum())
    squares = np.einsum("...i,...i", residuals, residuals)
    return np.sqrt(squares * len(totals) / (len(totals) - 1)) / totals.sum()


def create_accumulators(
    program: CompiledProgram, pilot: Sample, moments: Mapping[str, Moments]
) -> dict[str, StateAccumulator | ValueAccumulator]:
    variables = program.query.variables
    return {
        name: StateAccumulator(len(states))
        if (states := variables[name].states) is not None
        else ValueAccumulator(program, name, pilot.sort_draws(name), moments.get(name, Moments()))
        for name in program.targets
    }


class StateAccumulator:
    def __init__(self, state_count: int, replicate_count: int = REPLICATES) -> None:
        self.sums = np.zeros((state_count, replicate_count))

    def add(self, x: np.ndarray, weights: np.ndarray | None) -> None:
        indices = x.astype(np.intp) * REPLICATES + _get_replicate_indices(len(x))
        self.sums += np.bincount(indices, weights, self.sums.size).reshape(self.sums.shape)

    def build_marginal(self) -> np.ndarray:
        return self.sums.sum(axis=1) / self.sums.sum()

    def compute_errors(self, min_error: float = 0.0) -> np.ndarray:
        """For each state, on the scale of `tol`. No absolute error is below `min_error`."""
        errors = np.maximum(CONFIDENCE * compute_standard_errors(self.sums, self.sums.sum(axis=0)), min_error)
        probabilities = self.build_marginal()
        return np.where(
            probabilities > 0, errors / np.minimum(1, RELATIVE_TOLERANCE_FACTOR * probabilities), np.inf
        )

    def compute_error(self, min_probability: float, min_error: float = 0.0) -> float:
        """The greatest among the states of at least `min_probability`."""
        is_common = self.build_marginal() >= min(min_probability, 1 / len(self.sums))
        return float(self.compute_errors(min_error)[is_common].max(initial=0.0))


class ValueAccumulator:
    """The histogram and the first two moments of a numeric target.

    A target on a lattice is accumulated as its lattice index. Any other discrete target puts each bin's mass
    on a value that was drawn in it.
    """

    def __init__(self, program: CompiledProgram, name: str, pilot: SortedDraws, moments: Moments) -> None:
        query, source = program.query, program.source
        self.moments, self.tail = moments, query.tail
        self.min_atom = 0.0 if source.atoms[name] else query.tol / 1000
        """A smaller point mass is taken for rounding, and joins the bin beside it."""
        self.is_discrete = source.is_discrete(Name(name))
        self.lattice = find_lattice(source, Name(name)) if self.is_discrete else None
        self.is_integer = bool(self.lattice) or source.ranges[name].integer
        pilot = replace(pilot, values=self._to_index(pilot.values)) if self.lattice else pilot
        max_edges = np.clip(
            query.budget.memory / _BYTES_PER_EDGE / len(program.numeric_targets), _MIN_EDGES, _MAX_EDGES
        )
        self._set_edges(choose_edges(pilot, query.tol, query.tail, self.is_integer, int(max_edges)))
        self.center, self.scale = pilot.median, moments.get_scale(pilot) or 1.0
        self.is_constant = pilot.spread <= _ROUNDING * abs(pilot.median)
        self.power_sums, self.squared_weight_sum = np.zeros((2, REPLICATES)), 0.0
        self.min_value, self.max_value, self.last_batch = math.inf, -math.inf, np.empty(0)
        self._coarse: tuple[np.ndarray, np.ndarray] | None = None

    def _set_edges(self, edges: np.ndarray) -> None:
        self.bins = Bins(edges)
        self.masses = np.zeros((self.bins.count, REPLICATES))
        self.drawn_values = (
            np.full(self.bins.count, np.nan) if self.is_discrete and not self.lattice else None
        )

    def _to_index(self, x: np.ndarray) -> np.ndarray:
        return np.rint((x - self.lattice.offset) / self.lattice.step) if self.lattice else x

    def add(self, x: np.ndarray, weights: np.ndarray | None) -> None:
        x = self._to_index(x)
        if self.is_constant:
            x = np.where(np.abs(x - self.center) <= 100 * _ROUNDING * abs(self.center), self.center, x)
        low, high = x.min(), x.max()
        offsets = (x - self.center) * (1 / self.scale)
        if not max(high - self.center, self.center - low) < min(1e150 * self.scale, MAX_VALUE):
            x, offsets = x.clip(-MAX_VALUE, MAX_VALUE), offsets.clip(-1e150, 1e150)
        self.min_value, self.max_value, self.last_batch = (
            min(self.min_value, low),
            max(self.max_value, high),
            x,
        )
        self.squared_weight_sum += len(x) if weights is None else weights @ weights
        indices = self.bins.find_indices(x)
        if self.drawn_values is not None:
            self.drawn_values[indices] = x
        indices *= REPLICATES
        indices += _get_replicate_indices(len(x))
        np.add.at(self.masses.ravel(), indices, 1.0 if weights is None else weights)
        weighted = offsets if weights is None else offsets * weights
        self.power_sums += sum_by_replicate(weighted), sum_by_replicate(weighted * offsets)

    def compute_error(self) -> float:
        """The sampling error of the mean, the standard deviation and the CDF, tails included."""
        totals = self.masses.sum(axis=0)
        mean, square = self.power_sums.sum(axis=1) / totals.sum()
        mean_error, variance_error = compute_standard_errors(
            np.array([[1, 0], [-2 * mean, 1]]) @ self.power_sums, totals
        )
        variance = square - mean**2
        if self.moments.order < 2:
            moment_error = mean_error * self.moments.order
        else:
            moment_error = (
                max(mean_error / math.sqrt(variance), variance_error / variance / 2) if variance > 0 else 0
            )

        masses = self.masses[self.masses.any(axis=1)]
        middle = int((masses.sum(axis=1).cumsum() < totals.sum() / 2).sum())
        tails = np.vstack([masses[:middle].cumsum(axis=0), masses[:middle:-1].cumsum(axis=0)[::-1]])
        errors = compute_standard_errors(tails, totals) / self._get_tolerance(
            tails.sum(axis=1) / totals.sum()
        )
        # The greatest of many noisy estimates is biased upwards, so neighbours are pooled.
        window = max(1, len(errors) // 48)
        pooled = np.convolve(errors**2, np.full(window, 1 / window)) if len(errors) else errors
        cdf_error = max(1.1 * math.sqrt(pooled.max(initial=0.0)), 0.75 * errors.max(initial=0.0))
        return CONFIDENCE * max(moment_error, cdf_error)

    def _get_tolerance(self, tail_mass: np.ndarray) -> np.ndarray:
        """The error that each tail probability may have, over `tol`. It widens below the query's `tail`."""
        return np.minimum(
            1, RELATIVE_TOLERANCE_FACTOR * np.maximum(tail_mass, (0.9 * self.tail) ** 2 / tail_mass)
        )

    def compute_bin_errors(self) -> np.ndarray:
        """For each interval between two edges, the error of interpolating the CDF, on the scale of `tol`."""
        totals = self.masses.sum(axis=0)
        masses = self.masses.sum(axis=1) / totals.sum()
        widths = np.diff(self.bins.edges) - self.is_integer
        errors, intervals = np.zeros(len(widths)), np.flatnonzero(widths > 0)
        widths, rows = widths[intervals], 2 * intervals + 2
        noise = (
            compute_standard_errors(self.masses[rows], totals)
            + 2 * self.squared_weight_sum / totals.sum() ** 2
        )
        density, noise = masses[rows] / widths, noise / widths
        steps = np.abs(np.diff(density)) - 2 * (noise[1:] + noise[:-1])
        contrast = np.fmax(steps / (density[1:] + density[:-1]), 0.0)
        # A small contrast is a slope. A large one may be a jump, or a point mass that has no edge.
        share = widths[:-1] / (widths[1:] + widths[:-1])
        misplaced = np.zeros(len(intervals))
        misplaced[:-1] = (contrast * share + contrast**3) / 2
        misplaced[1:] = np.maximum(misplaced[1:], (contrast * (1 - share) + contrast**3) / 2)
        if self.drawn_values is not None:
            misplaced[:] = 1.0
        tail_mass = np.minimum(masses.cumsum(), masses[::-1].cumsum()[::-1])[rows]
        errors[intervals] = masses[rows] * misplaced / self._get_tolerance(tail_mass)
        return np.nan_to_num(errors)

    def refine_bins(self, max_error: float) -> None:
        """Split the bins whose error exceeds `max_error`. `redistribute_mass` moves their mass."""
        old, drawn_values = self.bins, self.drawn_values
        coarse = np.flatnonzero(self.compute_bin_errors() > max_error)
        even = np.linspace(old.edges[coarse], old.edges[coarse + 1], _SPLIT_COUNT + 1).ravel()
        # Drawn values may be point masses.
        drawn = np.unique(self.last_batch[np.isin(old.find_indices(self.last_batch), 2 * coarse + 2)])
        drawn = drawn[:: 1 + len(drawn) // (2 * _SPLIT_COUNT * len(coarse) + 1)]
        edges = normalize_edges(np.concatenate([old.edges, even, drawn]), self.is_integer)
        origins = np.repeat(old.find_indices(edges), 2)
        origins[::2] -= origins[::2] % 2
        self._coarse = self.masses, np.append(origins, old.count - 1)
        self._set_edges(edges)
        if drawn_values is not None and self.drawn_values is not None:
            drawn_values = drawn_values[~np.isnan(drawn_values)]
            self.drawn_values[self.bins.find_indices(drawn_values)] = drawn_values

    def redistribute_mass(self) -> None:
        """Share out the mass from before a refinement, in proportion to the later draws."""
        if self._coarse is not None:
            (coarse, origins), self._coarse = self._coarse, None
            is_fallback = (
                np.diff(origins, prepend=-1) > 0
                if self.drawn_values is None
                else ~np.isnan(self.drawn_values)
            )
            later = self.masses.sum(axis=1) + 1e-300 * is_fallback
            shares = np.nan_to_num(later / np.bincount(origins, later)[origins])
            self.masses += coarse[origins] * shares[:, np.newaxis]

    def build_marginal(self) -> Distribution:
        self.redistribute_mass()
        total, order = self.masses.sum(), self.moments.order
        masses = self.masses.sum(axis=1) / total
        mean, square = self.power_sums.sum(axis=1) / total
        step, offset = self.lattice or (1.0, 0.0)
        variance = (
            max(square - mean**2, 0.0) * self.scale * step * self.scale * step if order == 2 else math.inf
        )
        mean = offset + step * (self.center + mean * self.scale) if order else self.moments.mean
        variance = math.nan if math.isnan(mean) else variance
        if self.drawn_values is not None:
            edges, points = self.drawn_values[masses > 0], masses[masses > 0]
            if order == 2 and not masses[::2].any():
                return DiscreteDistribution(edges, points)
            return HistogramDistribution(edges, points, np.zeros(len(edges) - 1), mean, variance)

        masses = np.pad(masses, 1)  # with an edge at either end, bin 2i is edge i
        occupied = np.flatnonzero(masses)
        first, last = occupied[0] // 2, (occupied[-1] + 1) // 2
        edges = np.concatenate([[-MAX_VALUE], self.bins.edges, [MAX_VALUE]])[first : last + 1]
        edges = edges.clip(self.min_value - self.is_integer, self.max_value + self.is_integer)
        masses = masses[2 * first : 2 * last + 1]
        points, between = masses[::2], masses[1::2]
        if order == 2 and not between.any():
            values = (
                remove_rounding(offset + step * edges, abs(offset) + step * np.abs(edges))
                if self.lattice
                else edges
            )
            return DiscreteDistribution(values, points)
        if self.lattice:
            ends = offset + step * (edges[:, np.newaxis] + [-0.5, 0.5]).ravel()
            smooth = HistogramDistribution(ends, np.zeros(len(ends)), masses, mean, variance)
            return LatticeDistribution(smooth, mean, variance, step, offset)
        if len(between):
            spurious = np.flatnonzero(points < self.min_atom)
            np.add.at(between, np.minimum(spurious, len(between) - 1), points[spurious])
            points[spurious] = 0.0
        return HistogramDistribution(edges, points, between, mean, variance)
