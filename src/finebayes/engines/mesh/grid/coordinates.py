"""Coordinate maps u(x) that make a density smooth. Cells are polynomial in u, not in x."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from finebayes.distributions.family import Values

LARGEST = 1e150
"""No mesh extends further, so that squares stay finite."""
_MAX_UNGRADED_LOGITS, _STEP_EDGES = 80.0, np.array([-16.0, -5.0, 0.0, 5.0, 16.0])


def step_inside(end: Values, direction: float) -> Values:
    """Return the nearest value that rounding cannot confuse with `end`, on the side of `direction`."""
    return end + (direction * 1e-14 * abs(end) + direction * 1e-290)


@dataclass(frozen=True)
class Coordinate:
    """The identity, u = x, and the base class of the other maps."""

    min_density: ClassVar[float] = 0.0
    """A density in u below this is so near an end that it counts as at a jump, where no accuracy is promised.
    """

    def to_u(self, x: Values) -> Values:
        return x

    def to_x(self, u: Values) -> Values:
        return u

    def compute_slope(self, x: Values) -> Values:
        """Return dx / du."""
        return 1.0

    def get_limits(self) -> tuple[float, float]:
        """Return the interval of x that the map resolves in float64."""
        return -LARGEST, LARGEST

    def get_singular_ends(self) -> dict[int, float]:
        """Return the values of x at which u is infinite, by side (0 is below)."""
        return {}


@dataclass(frozen=True)
class Sinh(Coordinate):
    """Linear near the centre and logarithmic far from it, for heavy tails."""

    centre: float
    scale: float

    def to_u(self, x: Values) -> Values:
        return np.arcsinh((x - self.centre) / self.scale)

    def to_x(self, u: Values) -> Values:
        return self.centre + self.scale * np.sinh(u)

    def compute_slope(self, x: Values) -> Values:
        return np.hypot(x - self.centre, self.scale)


@dataclass(frozen=True)
class Log(Coordinate):
    """For values above (side 1) or below (side -1) an end at which the density may be singular."""

    min_density = 1e-3
    end: float
    side: float

    def to_u(self, x: Values) -> Values:
        return self.side * np.log(np.abs(x - self.end))

    def to_x(self, u: Values) -> Values:
        return self.end + self.side * np.exp(self.side * u)

    def compute_slope(self, x: Values) -> Values:
        return np.abs(x - self.end)

    def get_limits(self) -> tuple[float, float]:
        nearest = step_inside(self.end, self.side)
        return (nearest, LARGEST) if self.side > 0 else (-LARGEST, nearest)

    def get_singular_ends(self) -> dict[int, float]:
        return {int(self.side < 0): self.end}


@dataclass(frozen=True)
class Logit(Coordinate):
    """For values between two ends at which the density may be singular."""

    min_density = 1e-3
    low: float
    high: float

    def to_u(self, x: Values) -> Values:
        return np.log((x - self.low) / (self.high - x))

    def to_x(self, u: Values) -> Values:
        odds = np.exp(u)
        return (self.low + self.high * odds) / (1 + odds)

    def compute_slope(self, x: Values) -> Values:
        return (x - self.low) * (self.high - x) / (self.high - self.low)

    def get_limits(self) -> tuple[float, float]:
        return step_inside(self.low, 1), step_inside(self.high, -1)

    def get_singular_ends(self) -> dict[int, float]:
        return {0: self.low, 1: self.high}

    def list_required_edges(self, low: float, high: float) -> np.ndarray:
        """x is a step function of u on a long range, so a cell across the step would misplace the moments."""
        is_long = self.to_u(high) - self.to_u(low) > _MAX_UNGRADED_LOGITS
        return self.to_x(_STEP_EDGES) if is_long else np.empty(0)


IDENTITY = Coordinate()
