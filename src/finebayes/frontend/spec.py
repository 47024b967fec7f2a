"""A model as its author wrote it: what readers produce and writers save. `build` validates it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from finebayes.expressions.tree import Expr

type Formula = str | float | Expr
type Table = np.ndarray | Sequence[Any]
"""Numbers of shape (*parents' states, own states), or lists nested the same way that hold formulas."""
type Cases = Mapping[str, Any]
"""By state of the first parent: a formula, or the cases of the remaining parents."""


@dataclass(frozen=True, eq=False)
class NodeSpec:
    """A node, given by one of `formula`, `cases`, `table`, `noisy_max` and `refusal`."""

    formula: Formula | None = None
    """With `states` it yields a label or an index; with `values` or `intervals`, a label or a number."""
    states: tuple[str, ...] | None = None
    parents: tuple[str, ...] = ()
    """The nodes that index the table, the cases or `noisy_max`. Formulas add further parents."""
    table: Table | None = None
    cases: Cases | None = None
    noisy_max: Sequence[Table] | None = None
    """For each parent, (its states, own states). The node takes the earliest-listed state drawn."""
    leak: Table | None = None
    """(own states,): one more draw for `noisy_max`."""
    values: tuple[float, ...] | None = None
    """The number that a formula reads for each state."""
    intervals: tuple[tuple[float, float], ...] | None = None
    """(low, high) for each state. Each child's formula reads one uniform draw from the interval."""
    integer: bool = False
    """Whether the intervals hold whole numbers, both ends included."""
    data: tuple[Any, ...] = ()
    """Further observed draws, each written as evidence is."""
    label: str = ""
    description: str = ""
    unit: str = ""
    refusal: str = ""
    """Why a reader could not represent the node. A query that needs the node raises this message."""
    line: int | None = None


@dataclass(frozen=True, eq=False)
class ModelSpec:
    nodes: Mapping[str, NodeSpec]
    constants: Mapping[str, Formula] = field(default_factory=dict)
    scenarios: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For each scenario: evidence by node, and new values by constant."""
    name: str = ""
    description: str = ""
    assumptions: tuple[str, ...] = ()
    """What a reader assumed about the file."""
    robust: tuple[str, float] | None = None
    """A declared class ("k", "contamination", "variation" or "bounded") and its size."""
    source: str = ""
    """The file, for messages."""


def format_location(source: str, line: int | None = None) -> str:
    """Return the prefix of an error message: the file and the line, if they are known."""
    known = [part for part in (source, line and f"line {line}") if part]
    return f"{', '.join(known)}: " if known else ""
