"""A query: a factor graph, with the accuracy to reach and the budget to spend."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from finebayes.ir.graph import FactorGraph

OPERATIONS_PER_SECOND = 1e9
"""The unit of counted work: one operation is about a nanosecond of one core."""


class DeadlineError(Exception):
    """The time budget ran out. The driver catches it and returns the best solution so far."""


@dataclass(slots=True)
class Budget:
    """What a run may spend. Decisions read `work` and `memory`; the deadline can only end a run."""

    deadline: float
    """On the clock of `time.monotonic`."""
    memory: float
    """In bytes."""
    work: float = math.inf
    """The counted operations that the whole time budget stands for."""

    @classmethod
    def from_seconds(cls, seconds: float, memory: float) -> Self:
        return cls(time.monotonic() + seconds, memory, seconds * OPERATIONS_PER_SECOND)

    def renew(self, multiple: float = 1) -> Self:
        """A budget of `multiple` times this size, which starts now."""
        return self.from_seconds(multiple * self.work / OPERATIONS_PER_SECOND, self.memory)

    def check_deadline(self) -> None:
        """Raise `DeadlineError` once the deadline has passed. It is an engine's only use of the clock."""
        if time.monotonic() > self.deadline:
            raise DeadlineError


@dataclass(slots=True, eq=False)
class Query(FactorGraph):
    tol: float
    tail: float
    budget: Budget
    seed: int = 0
    progress: Callable[[str, int, float], None] | None = None
    """Called after each iteration with the method, the number of the iteration and the error so far."""
