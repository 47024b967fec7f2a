"""Parse the evidence on one node into an observation."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from finebayes.errors import EvidenceError
from finebayes.frontend.spec import NodeSpec
from finebayes.frontend.states import as_number, describe_unknown_state, find_state
from finebayes.ir.evidence import Between, Exactly, Observation, Weighted
from finebayes.ir.variable import FALSE_TRUE, Variable

_ONE_SIDED = re.compile(r"\s*([<>]=?|[≤≥])(.*)", re.DOTALL)
_COLLECTION_TYPES = (list, tuple, set, frozenset, range)


def parse_observation(variable: Variable, node: NodeSpec, evidence: Any) -> Observation:
    """Parse a value, a state, a range, a list of values or states, or a mapping of them to weights."""
    if isinstance(evidence, np.ndarray | np.generic):
        evidence = evidence.tolist()
    if isinstance(evidence, Mapping):
        return _parse_weights(variable, node, list(evidence.items()))
    if isinstance(evidence, _COLLECTION_TYPES):
        values = tuple(sorted({_parse_value(variable, node, item) for item in evidence}))
        if not values:
            raise EvidenceError(f"The list for {variable.node!r} is empty. Name at least one value.")
        return Exactly(values[0]) if len(values) == 1 else Weighted(values, (1.0,) * len(values))
    if isinstance(evidence, str) and find_state(variable.states or (), evidence) is None:
        interval = _parse_range(variable.node, evidence)
        if interval and variable.states is None:
            return Exactly(interval.low) if interval.low == interval.high else interval
        if interval and (variable.values or node.intervals):
            return _select_states_in_range(variable, node, interval, evidence)
    return Exactly(_parse_value(variable, node, evidence))


def _parse_value(variable: Variable, node: NodeSpec, evidence: Any) -> float:
    """Return a number, or the index of a state."""
    number = as_number(evidence)
    if variable.states is None:
        if isinstance(evidence, str) and evidence.strip().lower() in FALSE_TRUE:
            return float(FALSE_TRUE.index(evidence.strip().lower()))
        if number is None or math.isinf(number):
            raise EvidenceError(
                f"{variable.node!r} cannot be {repr(evidence)[:80]}. Give a finite number, with a decimal "
                'point and no unit, or a range such as ">200", "<=3" or "6..9".'
            )
        return number
    index = find_state(variable.states, evidence)
    if index is None and number is not None:
        intervals = node.intervals or [(value, value) for value in variable.values or ()]
        matches = [(low == high, low, i) for i, (low, high) in enumerate(intervals) if low <= number <= high]
        if matches and (node.intervals or len(matches) == 1):
            index = max(matches)[2]  # a shared end belongs to a single point, else to the upper interval
    if index is None:
        raise EvidenceError(describe_unknown_state(variable.node, variable.states, evidence))
    return float(index)


def _parse_weights(variable: Variable, node: NodeSpec, entries: list[tuple[Any, Any]]) -> Weighted:
    weights: dict[float, float] = {}
    for key, raw_weight in entries:
        value, weight = _parse_value(variable, node, key), as_number(raw_weight)
        if weight is None or not 0 <= weight < math.inf:
            raise EvidenceError(
                f"The weight of {key!r} for {variable.node!r} is {repr(raw_weight)[:80]}. "
                "Give a number, 0 or more."
            )
        if value in weights:
            raise EvidenceError(f"{variable.node!r} is given two weights for {key!r}. Keep one.")
        weights[value] = weight
    if not any(weights.values()):
        raise EvidenceError(f"No weight for {variable.node!r} is above 0. Give at least one that is.")
    values = tuple(sorted(weights))
    return Weighted(values, tuple(weights[value] for value in values))


def _parse_range(name: str, text: str) -> Between | None:
    if match := _ONE_SIDED.fullmatch(text):
        sign, bound = match[1], as_number(match[2])
        if bound is None:
            return None
        if sign[0] in "<≤":
            return Between(-math.inf, bound, includes_high=sign != "<")
        return Between(bound, math.inf, includes_low=sign != ">")
    first, separator, last = text.partition("..")
    low, high = as_number(first), as_number(last)
    if not separator or low is None or high is None or last.startswith("."):
        return None
    if low > high:
        raise EvidenceError(f"The range {text!r} for {name!r} is empty. Put the lower end first.")
    return Between(low, high)


def _select_states_in_range(variable: Variable, node: NodeSpec, interval: Between, text: str) -> Weighted:
    def contains(x: float) -> bool:
        above = x >= interval.low if interval.includes_low else x > interval.low
        return above and (x <= interval.high if interval.includes_high else x < interval.high)

    inside = []
    for index, (low, high) in enumerate(node.intervals or [(x, x) for x in variable.values or ()]):
        if low < high and not node.integer:
            low, high = math.nextafter(low, high), math.nextafter(high, low)
        if contains(low) and contains(high):
            inside.append(float(index))
        elif contains(low) or contains(high) or low < interval.low <= interval.high < high:
            raise EvidenceError(
                f"The range {text!r} covers only part of a state of {variable.node!r}, "
                f"from {low:g} to {high:g}. List the states that you mean."
            )
    if not inside:
        raise EvidenceError(f"No state of {variable.node!r} lies in the range {text!r}. Widen it.")
    return Weighted(tuple(inside), (1.0,) * len(inside))
