"""Solve an equation that has no inverse, for many draws at once, by bracketing every root."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from finebayes.distributions.family import Family, Values
from finebayes.errors import UnsuitedError
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.tree import Expr

_TAIL_SCORES = np.array([4.5, 5, 6, 7, 8.5, 11, 15, 22, 36])
_GRID_SCORES = np.concatenate([-_TAIL_SCORES[::-1], np.linspace(-4, 4, 25), _TAIL_SCORES])
_BISECTION_STEPS = 44
"""They narrow a grid interval to about 1e-13 of its width."""
_BLOCK_SIZE = 2048
EVALUATIONS_PER_ROOT = 2 * len(_GRID_SCORES) + 4 * _BISECTION_STEPS


@dataclass(frozen=True, eq=False)
class RootFinder:
    """Splits the unknown's range at quantiles, and again where the formula turns, jumps or is undefined."""

    residual: Expr
    slope: Expr
    unknown: str
    others: list[str]
    family: Family

    def __call__(self, score: np.ndarray, *args: Values) -> np.ndarray:
        """(2, n): a root, picked by the score, and the log of the number of roots.

        args: the values of `others`, then the parameters of the unknown's family.
        """
        blocks = (slice(start, start + _BLOCK_SIZE) for start in range(0, len(score), _BLOCK_SIZE))
        return np.hstack(
            [self._solve_block(score[rows], [_select_rows(x, rows) for x in args]) for rows in blocks]
        )

    def _solve_block(self, score: np.ndarray, args: list[Values]) -> np.ndarray:
        given = dict(zip(self.others, args, strict=False))
        grid = self.family.approximate_quantile(_GRID_SCORES[:, np.newaxis], *args[len(self.others) :])
        rows, low, high = self._find_brackets(given, grid, len(score))
        given = {name: _select_rows(value, rows) for name, value in given.items()}
        first, last = self._evaluate_residual(given, low), self._evaluate_residual(given, high)
        low, high = _bisect(low, high, lambda x: (self._evaluate_residual(given, x) > 0) == (first > 0))
        crosses = np.abs(
            self._evaluate_residual(given, high) - self._evaluate_residual(given, low)
        ) < 1e-6 * np.abs(last - first)
        order = np.flatnonzero(crosses)[np.lexsort((low[crosses], rows[crosses]))]  # a jump is no root
        counts = np.bincount(rows[order], minlength=len(score))
        picked = counts.cumsum() - counts + np.minimum(special.ndtr(score) * counts, counts - 1).astype(int)
        roots = np.append(low[order], np.nan)[np.where(counts, picked, -1)]
        return np.array([roots, np.log(counts)])

    def _find_brackets(self, given: Mapping[str, Values], grid: np.ndarray, n: int) -> list[np.ndarray]:
        """The draws and the ends of the intervals in which the residual changes its sign."""
        x, residual, rising = (
            np.broadcast_to(a, (len(grid), n)) for a in (grid, *self._evaluate_with_sign(given, grid))
        )
        is_smooth = _is_monotonic(residual[:-1], rising[:-1], residual[1:], rising[1:])
        cells, rows = np.nonzero(is_smooth & _has_sign_change(residual[:-1], residual[1:]))
        brackets = [(rows, x[cells, rows], x[cells + 1, rows])]

        cells, rows = np.nonzero(~is_smooth)
        given = {name: _select_rows(value, rows) for name, value in given.items()}
        start, end = (cells, rows), (cells + 1, rows)
        left, right = _bisect(
            x[start],
            x[end],
            lambda x: _is_monotonic(residual[start], rising[start], *self._evaluate_with_sign(given, x)),
        )
        past = right + 1e-5 * (x[end] - right)  # clear of the rounding at a turning point
        twice = ~_is_monotonic(*self._evaluate_with_sign(given, past), residual[end], rising[end])
        if np.count_nonzero(twice & (np.abs(_GRID_SCORES[cells]) < 4)) > 0.02 * n + 2:
            raise UnsuitedError(
                "An exactly observed formula turns too often for sampling to find all its solutions. "
                "Observe a narrow range, such as '4.9..5.1', or use method='mesh'."
            )
        for low, high in ((x[start], left), (right, x[end])):
            inside = _has_sign_change(
                self._evaluate_residual(given, low), self._evaluate_residual(given, high)
            )
            brackets.append((rows[inside], low[inside], high[inside]))
        return [np.concatenate(column) for column in zip(*brackets, strict=True)]

    def _evaluate_residual(self, given: Mapping[str, Values], x: np.ndarray) -> np.ndarray:
        return evaluate(self.residual, {**given, self.unknown: x})

    def _evaluate_with_sign(self, given: Mapping[str, Values], x: np.ndarray) -> tuple[np.ndarray, Values]:
        return self._evaluate_residual(given, x), evaluate(self.slope, {**given, self.unknown: x}) > 0


def _select_rows(value: Values, rows: np.ndarray | slice) -> Values:
    return value[rows] if np.ndim(value) else value


def _has_sign_change(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return ((first > 0) & (second <= 0)) | ((first <= 0) & (second > 0))


def _is_monotonic(
    residual: np.ndarray, rising: Values, next_residual: np.ndarray, next_rising: Values
) -> np.ndarray:
    """Whether two points can lie on one monotonic segment, or are both undefined."""
    is_consistent = (rising == next_rising) & (
        (next_residual == residual) | ((next_residual > residual) == rising)
    )
    return np.where(np.isnan(residual), np.isnan(next_residual), is_consistent & ~np.isnan(next_residual))


def _bisect(
    low: np.ndarray, high: np.ndarray, before: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    step = high - low
    for _ in range(_BISECTION_STEPS if len(low) else 0):
        step = step / 2
        low = low + step * before(low + step)
    return low, low + step
