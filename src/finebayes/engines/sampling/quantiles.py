"""Transport maps: they turn normal scores into draws of a family or of a table, by inverse transform."""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial

import numpy as np
from scipy import special

from finebayes.distributions.family import Family, Values
from finebayes.distributions.numerics import apply_piecewise, as_positive, clip, clip_score, mask_invalid
from finebayes.expressions.algebra import ONE, ZERO
from finebayes.expressions.tree import Draw, Number

Transport = Callable[..., Values]
"""Maps normal scores, and the values of some arguments, to draws."""

_MAX_TABLE_SCORE = 8
"""Larger scores are rare enough to take the exact quantile function."""
_MAX_ROUGHNESS = 2e-4
"""Of a fourth difference over a first. A cubic's density is then right to about 1e-5 of itself."""
_SEARCHED_FAMILIES = {
    "Gamma",
    "InverseGamma",
    "ChiSquared",
    "StudentT",
    "Beta",
    "PERT",
    "Binomial",
    "NegativeBinomial",
    "Hypergeometric",
}
"""Those without a closed quantile function."""
_MAX_THRESHOLDS = 20_000
"""An integer family with more values is not tabulated."""
_MAX_LINEAR_SCAN = 24
"""Up to this many thresholds, comparing with each is faster than a search."""


def build_transport(draw: Draw) -> Transport:
    """The quantile function of a draw, on normal scores and all of the draw's arguments."""
    family = draw.family
    if family.name == "Normal":
        return lambda z, mean, sd: mean + as_positive(sd) * z
    if family.name == "LogNormal":
        return lambda z, mu, sigma: np.exp(mu + as_positive(sigma) * z)
    constants = [arg.value for arg in draw.args if isinstance(arg, Number)]
    if len(constants) == len(draw.args):
        table = _get_quantile_table(family, tuple(constants))
        return lambda z, *_: table(z)
    if family.name == "Uniform":
        unit = _get_quantile_table(family, (0.0, 1.0))
        return lambda z, low, high: low + as_positive(high - low) * unit(z)
    if family.name == "truncated Normal":
        return partial(_draw_truncated_normal, family)
    if family.name == "Poisson":
        return partial(_draw_poisson, family)
    if (standard := _standardize_parameters(draw)) is not None:
        return partial(_shift_and_scale, _get_quantile_table(family, standard))
    return partial(compute_quantile, family)


def estimate_quantile_cost(draw: Draw) -> float:
    """The counted operations of one draw: from a table, a closed form, or a search."""
    family = draw.family
    if family.name in ("Normal", "LogNormal"):
        return 5
    if all(isinstance(arg, Number) for arg in draw.args) or _standardize_parameters(draw) is not None:
        return 15
    return 1000 if family.name in _SEARCHED_FAMILIES else 100


def compute_quantile(family: Family, z: Values, *parameters: Values) -> Values:
    """Exact, and as precise in the upper tail as in the lower."""
    return apply_piecewise(z < 0, family.ppf, family.isf, special.ndtr(-np.abs(clip_score(z))), *parameters)


def _standardize_parameters(draw: Draw) -> tuple[float, ...] | None:
    """The parameters with location 0 and scale 1, if no other parameter varies."""
    family = draw.family
    if family.integer or len(family.scales) != 1 or len(family.locations) > 1:
        return None
    standard = dict.fromkeys(family.locations, ZERO) | dict.fromkeys(family.scales, ONE)
    args = [standard.get(name, arg) for name, arg in zip(family.parameters, draw.args, strict=True)]
    values = tuple(arg.value for arg in args if isinstance(arg, Number))
    return values if len(values) == len(args) else None


def _shift_and_scale(table: _QuantileTable, z: np.ndarray, *parameters: Values) -> Values:
    family = table.family
    given, (scale,) = dict(zip(family.parameters, parameters, strict=True)), family.scales
    x = table(z) / as_positive(given[scale]) if scale == "rate" else table(z) * as_positive(given[scale])
    return x + given[family.locations[0]] if family.locations else x


def _draw_truncated_normal(family: Family, z: np.ndarray, *parameters: Values) -> Values:
    """By the plain formula, on the side where the bounds leave it precise; else exactly."""
    mean, sd, low, high = parameters
    side = np.copysign(1.0, -z)  # mirrors the upper half
    first, second = (low - mean) / sd * side, (high - mean) / sd * side
    start, end = special.ndtr(np.minimum(first, second)), special.ndtr(np.maximum(first, second))
    level = start + special.ndtr(z * side) * (end - start)
    x = clip(mean + sd * side * special.ndtri(level), low, high)
    precise = (level - start > 1e-9 * start) & (level > 1e-290) & (sd > 0) & (low < high)
    if len(rows := np.flatnonzero(~precise)):
        x[rows] = compute_quantile(family, z[rows], *(p[rows] if np.ndim(p) else p for p in parameters))
    return x


def _draw_poisson(family: Family, z: np.ndarray, mean: Values) -> Values:
    def sum_masses(z: np.ndarray, mean: Values) -> Values:
        mass = np.broadcast_to(np.exp(-mean), z.shape).copy()
        left, count = special.ndtr(z) - mass, np.zeros(len(z), np.uint8)
        for k in range(1, 200):
            if not (beyond := left > 0).any():
                break
            count += beyond
            mass *= mean
            mass *= 1 / k
            left -= mass
        return count + 0.0

    return apply_piecewise(
        (np.abs(z) < 4) & (mean >= 0) & (mean < 40), sum_masses, partial(compute_quantile, family), z, mean
    )


@lru_cache(maxsize=1024)
def _get_quantile_table(family: Family, parameters: tuple[float, ...]) -> _QuantileTable:
    return (_ThresholdTable if family.integer else _CubicTable)(family, parameters)


class _QuantileTable:
    """A quantile function with constant parameters. What the table leaves as NaN is computed exactly."""

    def __init__(self, family: Family, parameters: tuple[float, ...]) -> None:
        self.family, self.parameters = family, parameters

    def compute_exact(self, z: Values) -> Values:
        return compute_quantile(self.family, z, *self.parameters)

    def look_up(self, z: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def __call__(self, z: np.ndarray) -> np.ndarray:
        x = self.look_up(z)
        if len(missed := np.flatnonzero(np.isnan(x))):
            x[missed] = self.compute_exact(z[missed])
        return x


class _CubicTable(_QuantileTable):
    """Interpolates in a coordinate that sends finite ends of the support to infinity."""

    @cached_property
    def support(self) -> tuple[float, float]:
        return float(self.family.ppf(0.0, *self.parameters)), float(self.family.isf(0.0, *self.parameters))

    @cached_property
    def coefficients(self) -> np.ndarray:
        """(4, cells), highest power first; the first and last cells are NaN."""
        for per_unit in (16, 48, 192):
            entries = self._fit_cubics(per_unit)
            masses = np.diff(
                special.ndtr(np.linspace(-_MAX_TABLE_SCORE, _MAX_TABLE_SCORE, entries.shape[1] + 1))
            )
            if masses @ np.isnan(entries[0]) < 2e-3:
                break
        return entries

    def _fit_cubics(self, per_unit: int) -> np.ndarray:
        low, high = self.support
        t = x = self.compute_exact(
            np.arange(-_MAX_TABLE_SCORE * per_unit - 1, _MAX_TABLE_SCORE * per_unit + 2) / per_unit
        )
        rounding = 0.0
        if np.isfinite(low):
            above, below = x - low, high - x if np.isfinite(high) else 1.0
            t = np.log(above / below).clip(-800, 40 if np.isfinite(high) else np.inf)
            rounding = np.nan_to_num(4e-15 * np.abs(x) / np.minimum(above, high - x), nan=np.inf)[1:-2]
        before, start, end = t[:-3], t[1:-2], t[2:-1]
        cubic, square = np.diff(t, 3) / 6, (before + end) / 2 - start
        fourth = np.abs(np.diff(t, 4))
        smooth = np.maximum(fourth[:-1], fourth[1:]) < (_MAX_ROUGHNESS * (end - start) + rounding)[1:-1]
        return mask_invalid(np.array([cubic, square, end - start - square - cubic, start]), np.pad(smooth, 1))

    def look_up(self, z: np.ndarray) -> np.ndarray:
        middle = self.coefficients.shape[1] / 2
        offset = z * (middle / _MAX_TABLE_SCORE)
        offset += middle
        cell = offset.astype(np.intp)
        offset -= cell
        first, *rest = self.coefficients
        t = first.take(cell, mode="clip")
        for row in rest:
            t *= offset
            t += row.take(cell, mode="clip")
        low, high = self.support
        if not np.isfinite(low):
            return t
        np.exp(t, out=t)
        if np.isfinite(high):
            t /= 1 + t
            return np.minimum(low + t * (high - low), high)
        return t + low if low else t


class _ThresholdTable(_QuantileTable):
    @cached_property
    def steps(self) -> tuple[float, np.ndarray | None]:
        """The least tabulated value, and the scores at which the value rises."""
        first, last = self.compute_exact(np.array([-_MAX_TABLE_SCORE, _MAX_TABLE_SCORE], float))
        if not last - first < _MAX_THRESHOLDS:
            return first, None
        values = np.arange(first, last)
        return first, _to_scores(
            *(tail(values, *self.parameters) for tail in (self.family.cdf, self.family.sf))
        )

    def look_up(self, z: np.ndarray) -> np.ndarray:
        first, thresholds = self.steps
        if thresholds is None:
            return self.compute_exact(z)
        x = first + _count_exceeded(z, thresholds)
        x[np.abs(z) > _MAX_TABLE_SCORE] = np.nan
        return x


def _to_scores(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """The normal scores that split the line into these two probabilities."""
    return special.ndtri(np.minimum(below, above)) * np.where(below < above, 1, -1)


def _count_exceeded(z: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    if len(thresholds) > _MAX_LINEAR_SCAN:
        return thresholds.searchsorted(z)
    count = np.zeros(len(z), np.uint8)
    for threshold in thresholds:
        count += z > threshold
    return count


def _get_flat_index(shape: tuple[int, ...], indices: tuple[Values, ...]) -> tuple[Values, Values]:
    """The flat index of float indices, and 0, or NaN where an index is undefined."""
    row = indices[0]
    for size, index in zip(shape[1:], indices[1:], strict=True):
        row = row * size + index
    undefined = row * 0.0 if np.isnan(np.sum(row)) else None
    return np.asarray(row).astype(np.intp), undefined


class TableLookup:
    """Reads an array at the values of some nodes with states."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    @cached_property
    def flat(self) -> np.ndarray:
        return self.array.ravel()

    def __call__(self, *indices: Values) -> Values:
        if not indices:
            return self.flat[0]
        row, undefined = _get_flat_index(self.array.shape, indices)
        entries = self.flat.take(row, mode="clip")
        return entries if undefined is None else entries + undefined


class TableDraw:
    """Draws a state from the row of `weights` (*parents' states, own states) that the parents select."""

    def __init__(self, weights: np.ndarray) -> None:
        self.weights = weights

    @cached_property
    def thresholds(self) -> np.ndarray:
        """(own states - 1, rows)."""
        columns = self.weights.reshape(-1, self.weights.shape[-1]).T
        columns = columns / columns.sum(axis=0)
        return _to_scores(columns[:-1].cumsum(axis=0), columns[:0:-1].cumsum(axis=0)[::-1])

    def __call__(self, z: np.ndarray, *parents: Values) -> np.ndarray:
        thresholds = self.thresholds
        if not parents:
            return _count_exceeded(z, thresholds[:, 0]) + 0.0
        row, undefined = _get_flat_index(self.weights.shape[:-1], parents)
        if len(thresholds) <= _MAX_LINEAR_SCAN:
            state = np.zeros(len(z), np.uint8)
            for threshold in thresholds:
                state += z > threshold.take(row, mode="clip")
        else:  # bisect every row at once
            state, last = np.zeros(len(z), np.intp), len(thresholds)
            for bit in reversed(range(last.bit_length())):
                candidate = np.minimum(state + (1 << bit), last)
                passed = z > thresholds.take((candidate - 1) * thresholds.shape[1] + row, mode="clip")
                state = np.where(passed, candidate, state)
        return state + (0.0 if undefined is None else undefined)
