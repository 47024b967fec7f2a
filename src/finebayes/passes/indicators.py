"""Add targets that measure the probability of events, to a given absolute accuracy."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from finebayes.ir.graph import FactorGraph
from finebayes.ir.variable import FALSE_TRUE, Variable


def add_indicators[G: FactorGraph](graph: G, events: Sequence[Variable], floor: float) -> G:
    """Append a target for each event, which is a variable with the states false and true.

    The target is also true with probability `floor`. Engines find a rare state to a share of itself, so
    the floor spares them the digits below it.
    """
    table = np.array([[1 - floor, floor], [0.0, 1.0]])
    added: dict[str, Variable] = {}
    for index, event in enumerate(events):
        name, target = f"\0event {index}", f"\0indicator {index}"
        added[name] = replace(event, name=name)
        added[target] = Variable(target, event.node, (name,), FALSE_TRUE, table)
    return replace(
        graph, variables={**graph.variables, **added}, targets=(*graph.targets, *list(added)[1::2])
    )


def read_indicator(probabilities: object, floor: float) -> float:
    """An event's probability, from the marginal of its target."""
    return max((float(np.asarray(probabilities)[1]) - floor) / (1 - floor), 0.0)
