"""A set of numbers that a node can take."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from finebayes.expressions.intervals import Range

_RELATIVE_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False)
class ValueSet:
    """A union of disjoint closed intervals, in increasing order."""

    lows: np.ndarray
    highs: np.ndarray
    integer: bool = False
    """Whether it holds only the whole numbers of the intervals."""

    @classmethod
    def from_points(cls, values: np.ndarray) -> ValueSet:
        values = np.unique(values).astype(float)
        return cls(values, values)

    @classmethod
    def from_ranges(cls, ranges: Iterable[Range]) -> ValueSet:
        lows, highs, integer = np.array(sorted(ranges)).T
        highs = np.maximum.accumulate(highs)
        gap = lows[1:] > highs[:-1]
        return cls(lows[np.append(True, gap)], highs[np.append(gap, True)], bool(integer.all()))

    @property
    def low(self) -> float:
        return float(self.lows[0])

    @property
    def high(self) -> float:
        return float(self.highs[-1])

    def compute_distance(self, x: np.ndarray) -> np.ndarray:
        """From each x to the nearest number of the set."""
        after = np.minimum(self.highs.searchsorted(x), len(self.highs) - 1)
        sides = np.array([np.maximum(after - 1, 0), after])
        nearest = np.clip(np.round(x) if self.integer else x, self.lows[sides], self.highs[sides])
        return abs(nearest - x).min(axis=0)

    def apply_to_bounds(self, ends: np.ndarray, x: np.ndarray) -> None:
        """Set `ends` (2, n), the bounds on P(X = x), to 1 for a forced value and to 0 for an excluded one."""
        if self.low == self.high:
            ends[:] = 1.0
        ends[:, self.compute_distance(x) > _RELATIVE_TOLERANCE * abs(x)] = 0.0
