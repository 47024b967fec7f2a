"""Find, from the formulas alone, the edges that a mesh needs for its points to sample every narrow feature.

A comparison of two iterations cannot detect a spike or a mode that lies between the points of both. So
each nonlinear subexpression is sampled at its turning points, which bound it, and cells are bisected
until it is resolved, as in Chebfun's splitting (Pachon, Platte and Trefethen 2010). A likelihood of such
subexpressions is then resolved in the same way round each of its local maxima.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np

from finebayes.distributions.numerics import replace_nan
from finebayes.engines.mesh.grid.coordinates import step_inside
from finebayes.engines.mesh.grid.pieces import Axis, Pieces, apply_cuts, take_rows
from finebayes.engines.mesh.program import Curve
from finebayes.engines.mesh.refinement.size_function import MeshSizeFunction
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.intervals import Range
from finebayes.expressions.ranges import compute_range
from finebayes.ir.query import Budget

type LogProfile = Callable[[np.ndarray], np.ndarray]
"""Maps values of the scanned variable, (point,), to log likelihoods, (row, point)."""

_CELL = "#cell"
_INITIAL_CELLS = 24
_SAMPLES = np.linspace(0, 1, 13)
_MAX_DEPTH = 40
"""After this many bisections a cell is near the resolution of float64."""
_MAX_CELLS = 16_000
"""At order 10 this many cells give a table of 160,000 rows, which takes about a second."""
_MAX_GAP_SHARE = 0.5
"""A piece is unresolved if one gap between samples holds more than this share of its variation."""
_NEGLIGIBLE_VARIATION = 1e-9
"""Relative to the subexpression's whole range."""
_NEGLIGIBLE_MASS = 1e-13
_MAX_LOG_STEP = 1.5
"""Beside a maximum. At a normal peak the samples are then at most one standard deviation apart."""
_NEGLIGIBLE_LOG_RATIO = 25.0
"""A local maximum this far below the highest holds about 1e-11 of its mass."""
_MAX_HELD_ROWS = 64


class Scan:
    """An adaptive partition of one variable's range, in its mesh coordinate u."""

    def __init__(
        self, name: str, size_function: MeshSizeFunction, bounds: np.ndarray, budget: Budget
    ) -> None:
        self.axis, self.size_function, self.budget = (
            Axis(name, size_function.coordinate, False),
            size_function,
            budget,
        )
        self.bounds = Range(float(bounds[0]), float(bounds[1]))
        start, end = size_function.coordinate.to_u(bounds)
        self.partition = np.linspace(start, end, _INITIAL_CELLS + 1)
        self.required = np.empty(0)
        """The edges, in u, of the cells that bisection has produced."""
        self.is_complete = True
        """False if the features need more than `_MAX_CELLS` cells."""

    def get_edges(self) -> np.ndarray:
        return np.asarray(self.axis.coordinate.to_x(self.required))

    def resolve_curve(self, curve: Curve, atoms: Mapping[str, np.ndarray], *, oscillations: bool) -> None:
        """Bisect until each term of the curve is resolved, for every value of its finite inputs.

        Parameters
        ----------
        oscillations
            Whether each period needs cells of its own. A projection integrates over them without.
        """
        name = self.axis.name
        exprs = (*curve.terms, *(cut.expr for cut in curve.cuts))
        others = sorted({other for expr in exprs for other in expr.names} - {name})
        ranges = {other: Range(atoms[other].min(), atoms[other].max()) for other in others}
        row_count = math.prod(len(atoms[other]) for other in others)
        rows = np.arange(0, row_count, 1 + row_count // _MAX_HELD_ROWS)
        states = np.unravel_index(rows, [len(atoms[other]) for other in others]) if others else ()
        held = {other: atoms[other][state] for other, state in zip(others, states, strict=True)}
        # A pole is singular on every scale. The mesh's own grading handles it.
        terms = [
            term
            for term in curve.terms
            if all(map(math.isfinite, compute_range(term, ranges | {name: self.bounds})[:2]))
        ]
        if not terms and not (oscillations and any(cut.period for cut in curve.cuts)):
            return
        magnitudes = np.zeros(len(terms))

        def is_unresolved(low: np.ndarray, high: np.ndarray) -> np.ndarray:
            to_u, to_x = self.axis.coordinate.to_u, self.axis.coordinate.to_x
            row, cell = np.divmod(np.arange(len(rows) * len(low)), len(low))
            pieces = Pieces(to_x(low)[cell], to_x(high)[cell], take_rows(held, row) | {_CELL: cell})
            flagged = np.zeros(len(low), bool)
            for cut in curve.cuts:
                if cut.period and oscillations:
                    ends = evaluate(cut.expr, pieces.columns | {name: np.stack(pieces[:2])})
                    flagged[pieces.columns[_CELL][np.abs(ends[1] - ends[0]) > cut.period / 2]] = True
                pieces = apply_cuts(pieces, self.axis, [cut])
            if flagged.any():
                flagged &= self._compute_masses(low, high) > _NEGLIGIBLE_MASS
            start, end = to_u(step_inside(pieces.low, 1)), to_u(step_inside(pieces.high, -1))
            at = pieces.columns | {name: to_x(start + (end - start) * _SAMPLES[:, None])}
            for index, term in enumerate(terms):
                gaps = replace_nan(np.abs(np.diff(evaluate(term, at), axis=0)))
                largest, variation = gaps.max(axis=0), gaps.sum(axis=0)
                magnitudes[index] = max(magnitudes[index], variation.max())
                is_steep = (largest > _MAX_GAP_SHARE * variation) & (end > start)
                is_steep &= largest > _NEGLIGIBLE_VARIATION * magnitudes[index]
                flagged[pieces.columns[_CELL][is_steep]] = True
            return flagged

        self._bisect(is_unresolved)

    def resolve_peaks(self, profile: LogProfile) -> None:
        """Bisect until the likelihood is resolved round each local maximum that may hold mass."""
        highest = np.array(-np.inf)

        def is_unresolved(low: np.ndarray, high: np.ndarray) -> np.ndarray:
            nonlocal highest
            x = self.axis.coordinate.to_x(low + (high - low) * _SAMPLES[:, None])
            logs = profile(x.ravel()).reshape(-1, *x.shape).swapaxes(0, 1)
            logs = np.fmax(logs, -np.inf, order="C")  # (sample, row, cell)
            tops = logs.max(axis=0)
            highest = np.maximum(highest, tops.max(axis=1, keepdims=True))
            is_maximum = np.zeros((len(_SAMPLES) + 2, *tops.shape), bool)  # padded at both ends
            is_maximum[1], is_maximum[2:-1] = True, logs[1:] >= logs[:-1]
            is_maximum[1:-2] &= logs[:-1] >= logs[1:]
            is_beside = is_maximum[:-1] | is_maximum[1:]
            steps = np.abs(logs[1:] - logs[:-1])
            steepest = np.where((is_beside[:-2] | is_beside[2:]) & (steps < np.inf), steps, 0).max(axis=0)
            may_hold_mass = tops + steepest > highest - _NEGLIGIBLE_LOG_RATIO
            flagged = ((steepest > _MAX_LOG_STEP) & may_hold_mass).any(axis=0)
            return np.asarray(flagged & (x[-1] > self.size_function.x[0]) & (x[0] < self.size_function.x[-1]))

        self._bisect(is_unresolved)

    def _bisect(self, is_unresolved: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> None:
        low, high = self.partition[:-1], self.partition[1:]
        added, cell_count = [self.required], len(low)
        for _ in range(_MAX_DEPTH):
            self.budget.check_deadline()
            flagged = is_unresolved(low, high)
            if not flagged.any():
                break
            low, high = low[flagged], high[flagged]
            cell_count += len(low)
            if cell_count > _MAX_CELLS:
                self.is_complete = False
                return
            middle = (low + high) / 2
            added += [low, middle, high]
            low, high = np.concatenate([low, middle]), np.concatenate([middle, high])
        if len(added) > 1:
            self.required = np.unique(np.concatenate(added))
            self.partition = np.union1d(self.partition, self.required)

    def _compute_masses(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        edges, below = (
            self.axis.coordinate.to_u(self.size_function.x),
            np.append(0, self.size_function.masses.cumsum()),
        )
        return np.asarray(np.interp(high, edges, below) - np.interp(low, edges, below))
