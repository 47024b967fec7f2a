"""Interval arithmetic on floats (Moore 1966), with the decimal ties of `decimals`."""

import math
from collections.abc import Callable, Iterable
from functools import reduce
from typing import NamedTuple

from finebayes.expressions.decimals import RELATIVE_ERROR, remove_scalar_rounding

INF = math.inf
_MAX_EXPONENT = 709.0
"""The exponential of a larger number overflows."""


class Range(NamedTuple):
    """A closed interval; `integer` if it holds only whole numbers."""

    low: float
    high: float
    integer: bool = False


ANYTHING = Range(-INF, INF)
TRUE, FALSE, EITHER = Range(1.0, 1.0, True), Range(0.0, 0.0, True), Range(0.0, 1.0, True)


def compute_hull(ranges: Iterable[Range]) -> Range:
    if len(ranges := list(ranges)) < 2:
        return ranges[0] if ranges else ANYTHING
    lows, highs, integers = zip(*ranges, strict=True)
    return Range(min(lows), max(highs), all(integers))


def intersect_ranges(first: Range, second: Range) -> Range | None:
    """The common values, or None if there are none. Ends that differ by rounding alone touch."""
    low, high = max(first.low, second.low), min(first.high, second.high)
    if integer := first.integer or second.integer:
        low, high = round_up(low), round_down(high)
    return None if is_below(high, low) else Range(min(low, high), max(low, high), integer)


def is_below(x: float, y: float) -> bool:
    """Whether x < y by more than rounding."""
    return x < y - min(RELATIVE_ERROR * (abs(x) + abs(y)), 0.25)


def round_down(x: float) -> float:
    return float(math.floor(remove_scalar_rounding(x, abs(x)))) if math.isfinite(x) else x


def round_up(x: float) -> float:
    return 0.0 - round_down(-x)


def round_half_away(x: float) -> float:
    return math.copysign(round_down(abs(x) + 0.5), x)


def bound_increasing(
    function: Callable[[float], float], low: float = -INF, high: float = INF, *, integer: bool = False
) -> Callable[[Range], Range]:
    """The rule for a non-decreasing function whose domain is [low, high]."""
    return lambda x: Range(
        float(function(min(max(x.low, low), high))), float(function(max(min(x.high, high), low))), integer
    )


def bound_exponential(x: Range) -> Range:
    """Overflow and underflow widen the bounds, so that they still hold for a logarithm of the result."""
    high = INF if x.high > _MAX_EXPONENT else math.exp(max(x.high, -_MAX_EXPONENT))
    return Range(math.exp(min(x.low, _MAX_EXPONENT)), high)


def bound_sum(*terms: Range) -> Range:
    lows, highs, integers = zip(*terms, strict=True)
    low, high = (remove_scalar_rounding(sum(ends), sum(map(abs, ends))) for ends in (lows, highs))
    return Range(low, high, all(integers))


def bound_product(*factors: Range) -> Range:
    def multiply(x: Range, y: Range) -> Range:
        ends = [a * b if a and b else 0.0 for a in x[:2] for b in y[:2]]
        return _enclose(ends, x.integer and y.integer)

    return reduce(multiply, factors)


def bound_quotient(x: Range, y: Range) -> Range:
    if y.low < 0 < y.high or y.low == y.high == 0:
        return ANYTHING
    near_zero = INF if y.high > 0 else -INF
    ends = [a / b if b else a * near_zero if a else 0.0 for a in x[:2] for b in y[:2]]
    return _enclose([end for end in ends if not math.isnan(end)] or [-INF, INF], False)


def _enclose(values: list[float], integer: bool) -> Range:
    low, high = min(values), max(values)
    return Range(remove_scalar_rounding(low, abs(low)), remove_scalar_rounding(high, abs(high)), integer)


def bound_negation(x: Range) -> Range:
    return Range(0.0 - x.high, 0.0 - x.low, x.integer)


def bound_absolute(x: Range) -> Range:
    return Range(max(x.low, -x.high, 0.0), max(-x.low, x.high), x.integer)


def bound_power(base: Range, exponent: Range) -> Range:
    integer = base.integer and exponent.integer and exponent.low >= 0
    is_fixed = exponent.low == exponent.high
    parts = []
    if base.high >= 0:
        ends = [_raise_power(x, y) for x in (max(base.low, 0.0), base.high) for y in exponent[:2]]
        parts.append(_enclose(ends, integer))
    if base.low < 0 and (exponent.integer or not is_fixed):  # a negative base takes whole exponents only
        size = bound_power(Range(max(-base.high, 0.0), -base.low, base.integer), exponent)
        if not is_fixed or exponent.low % 2 == 0:
            parts.append(size)
        if not is_fixed or exponent.low % 2 == 1:
            parts.append(bound_negation(size))
    return compute_hull(parts)


def _raise_power(base: float, exponent: float) -> float:
    try:
        return math.pow(base, exponent)
    except OverflowError, ValueError:
        return INF


def bound_remainder(x: Range, y: Range) -> Range:
    integer = x.integer and y.integer
    if 0 < y.low == y.high < INF and x.high - x.low < y.low:
        quotient = round_down(x.low / y.low)
        if quotient == round_down(x.high / y.low):  # no jump inside the range
            return bound_sum(x, Range(-quotient * y.low, -quotient * y.low, integer))
    return Range(min(y.low + integer, 0.0), max(y.high - integer, 0.0), integer)


def bound_sine(x: Range, phase: float = 0.0) -> Range:
    """With `phase` pi / 2, the cosine."""
    if not x.high - x.low < math.tau:
        return Range(-1.0, 1.0)
    ends = [math.cos(end) if phase else math.sin(end) for end in x[:2]]
    peaks = [sign for sign in (-1, 1) if (sign * math.pi / 2 - phase - x.low) % math.tau <= x.high - x.low]
    return Range(float(min(*ends, *peaks)), float(max(*ends, *peaks)))


def bound_tangent(x: Range) -> Range:
    if not (math.pi / 2 - x.low) % math.pi > x.high - x.low:
        return ANYTHING
    return Range(math.tan(x.low), math.tan(x.high))


def bound_extreme(select: Callable[..., float], *args: Range) -> Range:
    """`select` is min or max."""
    lows, highs, integers = zip(*args, strict=True)
    return Range(select(lows), select(highs), all(integers))


def bound_truth(x: Range) -> Range:
    return _bound_condition(always=x.low > 0 or x.high < 0, never=x.low == x.high == 0)


def bound_not(x: Range) -> Range:
    return _bound_condition(always=x.low == x.high == 0, never=x.low > 0 or x.high < 0)


def bound_less(x: Range, y: Range) -> Range:
    return _bound_condition(always=is_below(x.high, y.low), never=not is_below(x.low, y.high))


def bound_equal(x: Range, y: Range) -> Range:
    always = not (is_below(x.low, y.high) or is_below(y.low, x.high))
    return _bound_condition(always=always, never=intersect_ranges(x, y) is None)


def _bound_condition(*, always: bool, never: bool) -> Range:
    return TRUE if always else FALSE if never else EITHER


def bound_bin(x: Range, *edges: Range) -> Range:
    return Range(float(sum(e.high <= x.low for e in edges)), float(sum(e.low <= x.high for e in edges)), True)
