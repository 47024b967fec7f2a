"""Node and scenario construction that several readers share."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from finebayes.frontend.spec import Formula, NodeSpec
from finebayes.io.parsing.tables import parse_numbers


def set_numeric_states(name: str, node: NodeSpec, tokens: Sequence[str], *, are_edges: bool) -> NodeSpec:
    """Give `node` the values, or the interval edges, in `tokens`. Unnamed states are named after them."""
    numbers = parse_numbers(name, tokens).tolist()
    if not any(node.states or ()):
        node = replace(node, states=tuple(map(" - ".join, pairwise(tokens)) if are_edges else tokens))
    if are_edges:
        return replace(node, intervals=tuple(pairwise(numbers)))
    return replace(node, values=tuple(numbers))


def set_formulas(
    node: NodeSpec, parent_states: Mapping[str, Sequence[str]], formulas: Iterator[Formula]
) -> NodeSpec:
    """Give `node` one formula per combination of parent states. The first parent varies slowest."""

    def nest_cases(axes: list[Sequence[str]]) -> Any:
        return {state: nest_cases(axes[1:]) for state in axes[0]} if axes else next(formulas)

    if not parent_states:
        return replace(node, formula=next(formulas))
    return replace(node, parents=tuple(parent_states), cases=nest_cases(list(parent_states.values())))


def choose_scenario_name(name: str, position: str, used_names: Container[str]) -> str:
    """Return `name`, extended with its `position` in the file if it is empty or already used."""
    return name if name and name not in used_names else f"{name} ({position})".strip()
