"""Choose the axis range of a numeric marginal and evaluate its density, for plots and the web page."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from finebayes.results.marginal import Marginal

POINT_COUNT = 200
BIN_COUNT = 50
MAX_STEMS = 120
"""More point masses than this are drawn as a density."""
MIN_MASS = 1e-9
LOG_AXIS_TAIL_RATIO = 25
"""A positive quantity gets a log axis when its far tail is this many times as long as its lower half."""


@dataclass(frozen=True, eq=False)
class Curve:
    """The plotting data of one numeric marginal on the axis range from `low` to `high`."""

    low: float
    high: float
    use_log_axis: bool
    is_integer: bool
    x: np.ndarray
    """An increasing grid from `low` to `high`, with a point on each side of every jump of the CDF."""
    density: np.ndarray
    """The density at `x`, or an empty array if the distribution consists of point masses."""
    atom_values: np.ndarray
    atom_masses: np.ndarray
    """The probabilities of the point masses between `low` and `high`."""

    def compute_heights(self, *, log: bool) -> np.ndarray:
        """Return the density at `x`. With `log`, it is per decade, so that area still equals probability."""
        return self.density * self.x * np.log(10) if log and self.density.size else self.density

    def compute_axis_limit(self, *, log: bool) -> float:
        """Return the upper limit of the density axis, which clips the peak of an unbounded density."""
        heights = self.compute_heights(log=log and self.low > 0)
        if not heights.any():
            return 1.0
        areas = heights * np.gradient(np.log10(self.x) if log and self.low > 0 else self.x)
        order = heights.argsort()
        typical_height = heights[order][areas[order].cumsum().searchsorted(0.7 * areas.sum())]
        return float(min(heights.max(), 3 * typical_height) or heights.max())


def compute_curve(marginal: Marginal) -> Curve:
    """Evaluate the density and the point masses of `marginal` on a range that holds most of its mass."""
    marginal = marginal.without_refinement()
    values, masses = marginal.atoms()
    remaining_mass = 1 - masses.sum()
    is_integer = marginal.kind == "integer"
    low, high, log = _choose_axis_range(marginal, is_integer)
    is_visible = (values >= low) & (values <= high) & (masses > MIN_MASS)
    values, masses = values[is_visible], masses[is_visible]
    has_many_atoms = len(values) > MAX_STEMS
    if has_many_atoms:
        is_prominent = masses > 0.01 + 4 * np.median(masses)
        values, masses = values[is_prominent], masses[is_prominent]
    make_grid = np.geomspace if log else np.linspace
    bins = make_grid(low, high, BIN_COUNT + 1)
    if low == high:
        low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
    elif not log and (values.size or is_integer):
        low, high = low - (high - low) / 30, high + (high - low) / 30
    x = np.concatenate([make_grid(low, high, POINT_COUNT), values, np.nextafter(values, -np.inf).clip(low)])
    if remaining_mass > MIN_MASS:  # a quantile grid, denser in the tails, resolves narrow peaks
        x = np.append(x, marginal.ppf(np.sin(np.linspace(0.03, 1.54, POINT_COUNT // 2)) ** 2).clip(low, high))
    x = np.unique(x)
    if has_many_atoms or (
        remaining_mass > MIN_MASS and marginal.posterior.method == "sample"
    ):  # binning reduces noise
        edges = np.unique(np.floor(bins) + 0.5 if is_integer else bins)
        bin_masses = np.diff(marginal.cdf(edges) - (values <= edges[:, np.newaxis]) @ masses)
        density = (
            _interpolate_histogram(np.log(x), np.log(edges), bin_masses) / x
            if log
            else _interpolate_histogram(x, edges, bin_masses)
        )
    else:
        density = np.nan_to_num(marginal.pdf(x), posinf=0.0) if remaining_mass > MIN_MASS else np.empty(0)
    return Curve(low, high, log, is_integer, x, density, values, masses)


def _choose_axis_range(marginal: Marginal, is_integer: bool) -> tuple[float, float, bool]:
    """Return the lower limit, the upper limit, and whether the axis should be logarithmic."""
    levels = np.array([0.001, 0.02, 0.25, 0.5, 0.75, 0.98, 0.999])
    far_low, near_low, lower, median, upper, near_high, far_high = np.clip(
        marginal.ppf(levels), -1e300, 1e300
    )
    if (
        far_low > 0
        and median > far_low
        and far_high - median > LOG_AXIS_TAIL_RATIO * median
        and not is_integer
    ):
        return float(max(far_low, near_low / 1e3)), float(min(far_high, 1e3 * float(near_high))), True
    # Truncate a heavy tail, which would otherwise compress the bulk of the distribution.
    max_distance = 8 * (upper - lower) or np.inf
    low, high = (
        max(far_low, min(near_low, median - max_distance)),
        min(far_high, max(near_high, median + max_distance)),
    )
    values, masses = marginal.atoms()
    if 1 < len(values) <= 12:  # with few point masses, include even the improbable ones
        values = values[(masses > MIN_MASS) & np.isfinite(values)]
        low, high = values.min(initial=low), values.max(initial=high)
    elif low == high and (remaining_mass := 1 - marginal.pmf(low)) > MIN_MASS:
        mass_below = marginal.cdf(np.nextafter(low, -np.inf))
        low, high = marginal.ppf(
            [
                mass_below / 50 or 0.5,
                1 - (remaining_mass - mass_below) / 50 if remaining_mass > mass_below + MIN_MASS else 0.5,
            ]
        )
    return float(low), float(high), False


def _interpolate_histogram(x: np.ndarray, edges: np.ndarray, bin_masses: np.ndarray) -> np.ndarray:
    """Interpolate the density at `x` linearly between the midpoints of the bins."""
    if not bin_masses.size:
        return np.empty(0)
    heights = np.interp(x, (edges[1:] + edges[:-1]) / 2, bin_masses.clip(0) / np.diff(edges))
    return heights * ((edges[0] <= x) & (x <= edges[-1]))
