"""A node as the engines see it."""

from dataclasses import dataclass, replace

import numpy as np

from finebayes.expressions.intervals import Range
from finebayes.expressions.tree import Expr
from finebayes.ir.evidence import Observation

FALSE_TRUE = ("false", "true")


@dataclass(frozen=True, eq=False)
class Variable:
    """A node, or a hidden helper of one, given by either a table or a formula.

    A variable with states takes the index of its state as its value. Its formula holds no
    constants' names, labels, cases or shorthand: those are resolved when the model is built.
    """

    name: str
    node: str
    """The user's node, for messages. It differs from `name` for a hidden helper."""
    parents: tuple[str, ...]
    states: tuple[str, ...] | None = None
    table: np.ndarray | None = None
    """(*parents' states, own states); each row sums to 1."""
    formula: Expr | None = None
    data: tuple[Observation, ...] = ()
    """Observations of further independent draws of the table or the formula."""
    values: tuple[float, ...] | None = None
    """The number that each state stands for in an answer's mean or CDF, if there is one."""
    intervals: tuple[Range, ...] | None = None
    """The interval of each state, if the states are intervals."""
    sources: tuple[str, ...] = ()
    """The nodes whose posteriors the formula reads, through `LINKS`. They are not parents."""
    refusal: str = ""
    """If it has neither table nor formula: the error for a query that needs it."""
    error: float = 0.0
    """For a table worked out by quadrature: the estimated error of its entries."""
    outside: Variable | None = None
    """For a node with intervals: the event that its formula falls outside them, with the same parents."""

    def with_formula(self, formula: Expr) -> Variable:
        """The variable with another formula, and with the parents that this reads."""
        return replace(self, formula=formula, parents=tuple(sorted(formula.names)), sources=(), outside=None)


def build_event(node: str, condition: Expr) -> Variable:
    """A hidden variable that is true where a condition holds. `node` is the one to name in messages."""
    return Variable("", node, (), FALSE_TRUE).with_formula(condition)
