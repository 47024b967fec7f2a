"""Read the domain of an AgenaRisk node: its states, and their values or intervals."""

import re
from dataclasses import replace
from itertools import pairwise

from finebayes.errors import ModelError
from finebayes.expressions.intervals import ANYTHING, Range
from finebayes.frontend.spec import NodeSpec
from finebayes.io.agena.document import Node
from finebayes.io.parsing.assumptions import Assumptions

INTERVAL_TYPES = ("continuousinterval", "integerinterval")
_NUMBER = r"[-+]?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:e[-+]?[0-9]++)?|infinity)"
_INTERVAL = re.compile(rf"\s*+({_NUMBER})(?:\s*+-\s*+({_NUMBER}))?\s*+", re.IGNORECASE)


def get_node_type(node: Node) -> str:
    return node.configuration.get_keyword("type")


def read_domain(node: Node, assumptions: Assumptions) -> NodeSpec:
    """Return a `NodeSpec` with the node's domain and no distribution. A simulated node has no states."""
    states, node_type = node.configuration.get_texts("states"), get_node_type(node)
    if node_type in INTERVAL_TYPES and node.configuration.get_flag("simulated"):
        return NodeSpec()
    if node_type not in ("boolean", "labelled", "ranked", "discretereal", *INTERVAL_TYPES):
        raise ModelError(f"Its type, {node.configuration.get_text('type')!r}, is not supported.")
    if node_type == "boolean" and not states:
        assumptions.add("A Boolean node that lists no states has False and True.", node.name)
        states = ("False", "True")
    if not states or len(set(states)) < len(states):
        raise ModelError("It lists no states, or one state twice. List each once.")

    domain = NodeSpec(states=states)
    if node_type == "ranked":
        return replace(domain, intervals=tuple(pairwise(i / len(states) for i in range(len(states) + 1))))
    if node_type in ("boolean", "labelled"):
        return domain
    intervals = tuple(map(_parse_interval, states))
    if node_type == "discretereal":
        if any(low != high for low, high in intervals):
            raise ModelError("It is DiscreteReal, but has a range as a state. Give each state one number.")
        return replace(domain, values=tuple(low for low, _ in intervals))
    if node_type == "integerinterval" and any(a[0] < a[1] == b[0] for a, b in pairwise(intervals)):
        assumptions.add("Integer states that share an end are read as excluding their upper ends.", node.name)
        intervals = tuple((low, max(low, high - 1)) for low, high in intervals)
    return replace(domain, intervals=intervals, integer=node_type == "integerinterval")


def get_domain_range(domain: NodeSpec) -> Range:
    """Return the smallest range that contains a node's values or intervals."""
    if domain.intervals:
        return Range(min(domain.intervals)[0], max(high for _, high in domain.intervals), domain.integer)
    if domain.values:
        return Range(min(domain.values), max(domain.values), all(map(float.is_integer, domain.values)))
    return ANYTHING


def resolve_state(domain: NodeSpec, value: str) -> str:
    """Return the state that matches or contains an observed value, or the value itself if none does."""
    states = domain.states or ()
    if value in states:
        return value
    value = value.strip()
    matches = [state for state in states if state.strip().casefold() == value.casefold()]
    if not matches and re.fullmatch(_NUMBER, value, re.IGNORECASE):
        intervals = domain.intervals or [(x, x) for x in domain.values or ()]
        matches = [
            state
            for state, (low, high) in zip(states, intervals, strict=False)
            if low <= float(value) <= high
        ]
    return matches[-1] if matches else value


def _parse_interval(state: str) -> tuple[float, float]:
    if not (match := _INTERVAL.fullmatch(state)):
        raise ModelError(f"Its state {state!r} is neither a number nor a range such as '0.0 - 5.0'.")
    return float(match[1]), float(match[2] or match[1])
