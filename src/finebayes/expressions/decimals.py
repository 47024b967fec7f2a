"""Decimal arithmetic on floats, so that a number means the decimal that the user typed.

A computed value carries a *magnitude*: the sum of the absolute values of its terms. Its rounding error is at
most `RELATIVE_ERROR` times that magnitude (a running error bound; Higham 2002, section 3.3). Values within
that bound of each other are equal, and a value within it of a much shorter decimal is that decimal.
"""

import math
from decimal import Decimal

import numpy as np

from finebayes.distributions.family import Values

RELATIVE_ERROR = 4 * np.finfo(float).eps
"""Covers the conversion of each operand from decimal, and a few operations."""
_MAX_TOLERANCE = 0.25
"""Distinct integers never compare equal, however large they are."""
_GRID_RATIO = 1e4
"""A decimal's last digit must be this many times the error, so that chance rarely puts a value on it."""
_MIN_EXPONENT = -1074
_GRID_SCALES = 10.0 ** np.clip(
    np.floor(-math.log10(_GRID_RATIO) - math.log10(2) * np.arange(_MIN_EXPONENT, 1025)), 0, 300
)
"""By the binary exponent of an error: the power of ten that makes the decimal grid the integers."""
_MAX_TYPED_DIGITS = 15


def compute_tolerance(magnitude: Values) -> Values:
    """The largest difference that rounding explains, between values whose magnitudes sum to `magnitude`."""
    return np.minimum(RELATIVE_ERROR * magnitude, _MAX_TOLERANCE)


def remove_rounding(value: Values, magnitude: Values) -> Values:
    """Replace each value with the short decimal that lies within its rounding error, if there is one."""
    tolerance = compute_tolerance(magnitude)
    scale = _GRID_SCALES.take(np.frexp(tolerance)[1] - _MIN_EXPONENT)
    rounded = np.rint(value * scale) / scale + 0.0
    return np.where(np.abs(rounded - value) <= tolerance, rounded, value)


def remove_scalar_rounding(value: float, magnitude: float) -> float:
    """`remove_rounding` for one float, without NumPy's overhead."""
    if not math.isfinite(magnitude) or float(value).is_integer():
        return value
    tolerance = min(RELATIVE_ERROR * magnitude, _MAX_TOLERANCE)
    scale = _GRID_SCALES.item(math.frexp(tolerance)[1] - _MIN_EXPONENT)
    rounded = round(value * scale) / scale
    return rounded if abs(rounded - value) <= tolerance else value


def parse_typed_decimals(values: list[float]) -> list[Decimal] | None:
    """The decimals that were typed to give these floats; None if one has too many digits for that."""
    decimals = [Decimal(repr(value)) for value in values]
    is_typed = all(x.is_finite() and len(x.as_tuple().digits) <= _MAX_TYPED_DIGITS for x in decimals)
    return decimals if is_typed else None
