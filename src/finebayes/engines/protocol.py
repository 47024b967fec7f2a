"""The protocol between the inference driver and an engine.

An engine is a generator function of a query. It yields a `Step` before each piece of work, so the driver
can suspend it, run another engine and resume it later. It returns when it cannot improve its solution.

An engine decides from counted operations alone, so that its digits do not depend on the machine's load.
Its one use of the clock is to call `query.budget.check_deadline()` at least every 0.2 seconds of work. It
raises `UnsuitedError` for a query that it cannot solve, and `ZeroLikelihoodError` if it finds no state
that agrees with the evidence.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from finebayes.engines.solution import Solution
from finebayes.ir.query import Query


class ZeroLikelihoodError(Exception):
    """An engine found no state with positive likelihood. That does not prove the evidence impossible."""


class Step(NamedTuple):
    """An engine's progress, and the cost of continuing."""

    next_work: float
    """The estimated operations until the next `Step`."""
    error: float = math.inf
    """That of the best solution so far."""
    get_solution: Callable[[], Solution] | None = None
    """Builds the best solution so far, if there is one. It stays valid if a later step raises."""


type Engine = Callable[[Query], Iterator[Step]]
