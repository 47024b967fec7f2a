"""Match the names of states, and find the numbers that they stand for."""

import math
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from finebayes.expressions.formatting import format_number
from finebayes.frontend.spec import NodeSpec
from finebayes.ir.variable import FALSE_TRUE
from finebayes.spelling import format_names, suggest_name

_BOOLEAN_PAIRS = {FALSE_TRUE, ("no", "yes"), ("off", "on"), ("absent", "present")}


def as_number(value: Any) -> float | None:
    """A number, from itself or from its text; None for anything else, NaN included."""
    try:
        if isinstance(value, str):
            number = math.nan if "_" in value else float(value.replace("\u2212", "-"))
        else:
            number = float(value) if np.ndim(value) == 0 and not np.iscomplexobj(value) else math.nan
    except TypeError, ValueError, OverflowError:
        return None
    return None if math.isnan(number) else number


def as_text(value: Any) -> str:
    """A name, which Python code may give as a number or a truth value."""
    if isinstance(value, bool | np.bool_):
        return FALSE_TRUE[bool(value)]
    return format_number(value) if isinstance(value, float) else str(value)


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip().casefold()


@lru_cache(maxsize=4096)
def parse_numeric_states(states: tuple[str, ...]) -> tuple[float, ...] | None:
    """Return the states as numbers, or None unless they are all distinct, finite numbers."""
    numbers = {}
    for state in states:
        number = as_number(state)
        if number is None or math.isinf(number) or number in numbers:
            return None
        numbers[number] = state
    return tuple(numbers)


def compute_state_values(node: NodeSpec) -> tuple[float, ...] | None:
    """Return the number that represents each state in a result: its value, or its interval's midpoint."""
    if node.intervals is not None:
        midpoints = tuple((low + high) / 2 for low, high in node.intervals)
        return midpoints if all(map(math.isfinite, midpoints)) else None
    return node.values or (parse_numeric_states(node.states) if node.states else None)


def get_truth_values(states: Sequence[str]) -> tuple[float, ...] | None:
    """0 and 1, in the states' order, for a pair such as yes and no."""
    pair = tuple(map(_normalize_text, states)) if len(states) == 2 else ()
    return (0.0, 1.0) if pair in _BOOLEAN_PAIRS else (1.0, 0.0) if pair[::-1] in _BOOLEAN_PAIRS else None


def find_state(states: Sequence[str], name: Any) -> int | None:
    """Return the index of an exact match, else of a unique match up to letter case or numeric value."""
    text = as_text(name)
    if text in states:
        return states.index(text)
    normalized, number = _normalize_text(text), as_number(name)
    matches = [index for index, state in enumerate(states) if _normalize_text(state) == normalized]
    if not matches and number is not None:
        matches = [index for index, state in enumerate(states) if as_number(state) == number]
    if not matches and (truths := get_truth_values(states)):
        number = FALSE_TRUE.index(normalized) if normalized in FALSE_TRUE else number
        matches = [index for index, truth in enumerate(truths) if truth == number]
    return matches[0] if len(matches) == 1 else None


def describe_unknown_state(node: str, states: Sequence[str], name: Any) -> str:
    text = as_text(name)[:200]
    return (
        f"{node!r} has no state {text!r}.{suggest_name(text, states)} Its states are {format_names(states)}."
    )
