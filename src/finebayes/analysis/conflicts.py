"""Reduce impossible evidence to a minimal set of conflicting observations, and describe it."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace

from finebayes.ir.evidence import Between, Exactly
from finebayes.ir.graph import FactorGraph, select_ancestors

_MAX_NAMED = 30


def find_minimal_conflict(names: list[str], is_conflict: Callable[[list[str]], bool]) -> list[str]:
    """A conflicting subset from which no name can be dropped (QuickXplain; Junker 2004).

    All of `names` must conflict. `is_conflict` may miss a conflict; the result then still conflicts.
    """

    def reduce_suspects(assumed: list[str], suspects: list[str]) -> list[str]:
        if len(suspects) <= 1:
            return suspects
        first, second = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
        if is_conflict(assumed + first):
            return reduce_suspects(assumed, first)
        second = reduce_suspects(assumed + first, second)
        return second if is_conflict(assumed + second) else reduce_suspects(assumed + second, first) + second

    return reduce_suspects([], names)


def select_observations[G: FactorGraph](graph: G, names: Collection[str]) -> G:
    """The ancestors of the targets and of `names`, with the evidence and the data of `names` alone."""
    selected = set(names)
    variables = {
        name: replace(variable, data=()) if variable.data and name not in selected else variable
        for name, variable in select_ancestors(graph.variables, [*names, *graph.targets]).items()
    }
    evidence = {name: observation for name, observation in graph.evidence.items() if name in selected}
    return replace(graph, variables=variables, evidence=evidence)


def describe_conflict(graph: FactorGraph, names: list[str]) -> str:
    *others, last = dict.fromkeys(_describe_observation(graph, name) for name in names[:_MAX_NAMED])
    if not others:
        return (
            f"The evidence is impossible: {last} has probability 0 in this model. "
            "Change it, or the tables and formulas that rule it out."
        )
    more = f", with {len(names) - _MAX_NAMED} more observations," if len(names) > _MAX_NAMED else ""
    return (
        f"The evidence is impossible: {', '.join(others)} and {last}{more} cannot hold together. "
        "Drop or change one of them, or the tables and formulas that rule them out."
    )


def _describe_observation(graph: FactorGraph, name: str) -> str:
    variable, observation = graph.variables[name], graph.evidence.get(name)
    if observation is None:
        return f"the data of {variable.node!r}"
    data = " and its data" if variable.data else ""
    match observation:
        case Exactly(value) if name == variable.node:
            shown = repr(variable.states[int(value)]) if variable.states else f"{value:.15g}"
            return f"{variable.node!r} = {shown}{data}"
        case Between(low, high, includes_low, includes_high) if name == variable.node:
            above = [f"{'>=' if includes_low else '>'} {low:.15g}"] * math.isfinite(low)
            below = [f"{'<=' if includes_high else '<'} {high:.15g}"] * math.isfinite(high)
            return f"{variable.node!r} {' and '.join(above + below)}{data}"
    return f"the evidence on {variable.node!r}{data}"
