"""Any family, truncated to a closed interval."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from finebayes.distributions.family import Family, Values
from finebayes.distributions.numerics import HUGE, apply_piecewise, clip, log1mexp, mask_invalid, mask_outside
from finebayes.distributions.tails import LOWER, UPPER, compute_log_tail, invert_log_tail

_LOG_HALF = np.log(0.5)
_MIN_LINEAR_MASS = 1e-6
"""With more mass between the bounds, plain probabilities underflow hardly sooner than their ratio."""
_MIN_LINEAR_FRACTION = 0.85
"""If fewer entries are well conditioned, patching the rest costs more than logarithms for all of them."""


class _Window(NamedTuple):
    """The bounds, and the base family's log probabilities on each side of each bound and between them."""

    low: Values
    high: Values
    before: Values
    from_low: Values
    to_high: Values
    after: Values
    mass: Values


class Truncated(Family):
    """Its parameters are those of `base`, then the two bounds, which are included."""

    def __init__(self, base: Family) -> None:
        self.base, self.integer, self.kinks = base, base.integer, base.kinks
        self.infimum, self.has_power_tail = base.infimum, base.has_power_tail
        self.whole_parameters = base.whole_parameters
        self.name = f"truncated {base.name}"
        self.parameters = (*base.parameters, "lower", "upper")
        lower, upper = ("ceil(lower)", "floor(upper)") if base.integer else ("lower", "upper")
        low, high = base.support
        low = lower if low == "-inf" else f"max({low}, {lower})"
        high = upper if high == "inf" else f"min({high}, {upper})"
        self.support = (low, high)
        self.constraints = {**base.constraints, "upper": f"{high} {'>=' if base.integer else '>'} {low}"}

    def __reduce__(self) -> tuple[Any, ...]:
        return get_truncated, (self.base,)

    def _compute_window(self, *parameters: Values) -> _Window:
        *base_parameters, low, high = parameters
        if self.integer:
            low, high = np.ceil(low), np.floor(high)
        before, from_low, to_high, after = (
            compute_log_tail(self.base, side, x, *base_parameters)
            for x in (low - self.integer, high)
            for side in (LOWER, UPPER)
        )
        mass = np.where(
            before < _LOG_HALF, to_high + log1mexp(before - to_high), from_low + log1mexp(after - from_low)
        )
        return _Window(low, high, before, from_low, to_high, after, mask_invalid(mass, mass > -np.inf))

    def logpdf(self, x: Values, *parameters: Values) -> Values:
        window = self._compute_window(*parameters)
        return (
            mask_outside(self.base.logpdf(x, *parameters[:-2]), (x < window.low) | (x > window.high))
            - window.mass
        )

    def cdf(self, x: Values, *parameters: Values) -> Values:
        return self._compute_tail(LOWER, x, parameters)

    def sf(self, x: Values, *parameters: Values) -> Values:
        return self._compute_tail(UPPER, x, parameters)

    def _compute_tail(self, side: int, x: Values, parameters: tuple[Values, ...]) -> Values:
        """Use the base family's probabilities where they are well conditioned, and logarithms elsewhere."""
        *base_parameters, low, high = parameters
        if self.integer:
            low, high = np.ceil(low) - 1, np.floor(high)
        tail, start, end = (self.base.cdf, low, high) if side == LOWER else (self.base.sf, high, low)
        excluded = tail(start, *base_parameters)
        mass = tail(end, *base_parameters) - excluded
        is_accurate = (excluded < 0.5) & (mass > _MIN_LINEAR_MASS)
        fallback = self._compute_cdf_from_logs if side == LOWER else self._compute_sf_from_logs
        if np.count_nonzero(is_accurate) < _MIN_LINEAR_FRACTION * np.size(is_accurate):
            return fallback(x, *parameters)
        result = clip((tail(clip(x, low, high), *base_parameters) - excluded) / mass, 0.0, 1.0)
        if np.all(is_accurate):
            return result
        mask = np.broadcast_to(~is_accurate, result.shape)
        result[mask] = fallback(*(np.broadcast_to(arg, mask.shape)[mask] for arg in (x, *parameters)))
        return result

    def _compute_cdf_from_logs(self, x: Values, *parameters: Values) -> Values:
        window = self._compute_window(*parameters)
        fraction = self._compute_fraction(
            x, window, window.before < _LOG_HALF, window.before, window.from_low, parameters
        )
        return clip(np.where(x >= window.high, 1 + 0 * window.mass, fraction), 0.0, 1.0)

    def _compute_sf_from_logs(self, x: Values, *parameters: Values) -> Values:
        window = self._compute_window(*parameters)
        fraction = self._compute_fraction(
            x, window, window.after > _LOG_HALF, window.to_high, window.after, parameters
        )
        return clip(np.where(x < window.low, 1 + 0 * window.mass, -fraction), 0.0, 1.0) + 0.0

    def _compute_fraction(
        self, x: Values, window: _Window, lower: Values, below: Values, above: Values, parameters: Values
    ) -> Values:
        """The signed probability from a bound to `x`. `below` and `above` are the log tails at that bound."""

        def compute_from_tail(
            side: int, x: Values, mass: Values, below: Values, above: Values, *base_parameters: Values
        ) -> Values:
            at_x = compute_log_tail(self.base, side, x, *base_parameters)
            return side * (np.exp((above if side == UPPER else below) - mass) - np.exp(at_x - mass))

        x = clip(x, window.low - self.integer, window.high)
        args = x, window.mass, below, above, *parameters[:-2]
        return apply_piecewise(
            lower, partial(compute_from_tail, LOWER), partial(compute_from_tail, UPPER), *args
        )

    def ppf(self, q: Values, *parameters: Values) -> Values:
        return self._compute_quantile(np.log(q), np.log1p(-q), parameters)

    def isf(self, q: Values, *parameters: Values) -> Values:
        return self._compute_quantile(np.log1p(-q), np.log(q), parameters)

    def approximate_quantile(self, z: Values, *parameters: Values) -> Values:
        return clip(
            self._compute_quantile(special.log_ndtr(z), special.log_ndtr(-z), parameters), -HUGE, HUGE
        )

    def _compute_quantile(self, log_cdf: Values, log_sf: Values, parameters: tuple[Values, ...]) -> Values:
        def build_inverse(side: int) -> Callable[..., Values]:
            def invert_tail(mass: Values, *args: Values) -> Values:
                beyond, fraction = args[2:4] if side == UPPER else args[:2]
                return invert_log_tail(self.base, side, np.logaddexp(beyond, fraction + mass), *args[4:])

            return invert_tail

        window = self._compute_window(*parameters)
        lower = log_cdf + window.mass < np.log(0.5 - np.exp(window.before))
        args = window.mass, window.before, log_cdf, window.after, log_sf, *parameters[:-2]
        return clip(
            apply_piecewise(lower, build_inverse(LOWER), build_inverse(UPPER), *args), window.low, window.high
        )

    def has_smooth_ends(self, *parameters: float | None) -> bool:
        *base_parameters, lower, _ = parameters
        excludes_zero = self.base.support == ("0", "inf") and lower is not None and lower > 0
        return excludes_zero or self.base.has_smooth_ends(*base_parameters)


def get_truncated(base: Family) -> Truncated:
    """Return the unique truncation of `base`. The base family stores it, so both are freed together."""
    return vars(base).get("_truncated") or vars(base).setdefault("_truncated", Truncated(base))
