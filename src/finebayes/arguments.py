"""Check what a caller passed."""

import math
from collections.abc import Callable, Collection
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from finebayes.errors import QueryError
from finebayes.spelling import format_names, suggest_name


def check_number(
    name: str, value: object, low: float, high: float = math.inf, *, closed: bool = False
) -> float:
    """A number between the limits, which it may equal if `closed`."""
    if isinstance(value, Real) and not isinstance(value, bool):
        x = float(value)
        if low < x < high or (closed and x in (low, high)):
            return x
    if math.isinf(low):
        expected = "a finite number"
    elif math.isinf(high):
        expected = f"a finite number {'of at least' if closed else 'above'} {low:g}"
    else:
        expected = (
            f"a number {'from' if closed else 'between'} {low:g} {'to' if closed else 'and'} {high:,.0f}"
        )
    raise QueryError(f"{name} must be {expected}, not {value!r}.")


def check_count(name: str, value: object, least: int, most: float = math.inf) -> int:
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if whole and not isinstance(value, bool) and least <= (n := int(value)) <= most:  # type: ignore[call-overload]
        return int(n)
    limits = f"of at least {least}" if math.isinf(most) else f"from {least} to {most:,.0f}"
    raise QueryError(f"{name} must be a whole number {limits}, not {value!r}.")


def check_choice(name: str, value: object, known: Collection[str]) -> str:
    if isinstance(value, str) and value in known:
        return value
    raise QueryError(
        f"{name} must be one of {format_names(known)}, not {value!r}.{suggest_name(str(value), known)}"
    )


def check_points(x: ArrayLike, *, levels: bool = False) -> np.ndarray:
    """Numbers as an array of their own shape. Levels are probabilities."""
    try:
        array = np.asarray(x, float)
    except TypeError, ValueError:
        raise QueryError(f"Expected a number or an array of numbers, not {x!r}.") from None
    if levels and (outside := (array < 0) | (array > 1)).any():
        raise QueryError(f"A level must be from 0 to 1, not {array[outside][0]:g}. For 95 %, write 0.95.")
    return array


def apply_elementwise(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> float | np.ndarray:
    """Apply a function of 1-D arrays to an array of any shape. NaN gives NaN, and a scalar a float."""
    if not x.ndim:
        return math.nan if math.isnan(x) else float(function(x.reshape(1))[0])
    result, known = np.full(x.shape, np.nan), ~np.isnan(x)
    if known.any():
        result[known] = function(x[known])
    return result
