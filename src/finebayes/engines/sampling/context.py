"""The state that all parts of one sampling run share: its random numbers and its counted work."""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass

import numpy as np

from finebayes.engines.solution import Solution
from finebayes.ir.query import OPERATIONS_PER_SECOND, Query

RELATIVE_TOLERANCE_FACTOR = 10
"""The relative error of a tail probability, a rare state or the evidence may be this many times `tol`."""
NEGLIGIBLE_PROBABILITY = 1e-12
"""Below this probability, a state needs no relative accuracy."""
MAX_STEP_WORK = 0.1 * OPERATIONS_PER_SECOND
"""Batches are sized to this many operations, so that a run can stop soon after its deadline."""
CONVERGENCE_RATE = 0.6
"""The error of scrambled Sobol sampling is forecast to fall as this power of the draw count."""
_WORK_MARGIN = 2
"""Counted work forecasts time roughly, so a run gives up only if it would pass the budget by this factor."""
_MIN_WORK_TO_GIVE_UP = 2 * OPERATIONS_PER_SECOND
"""Or an eighth of the budget, if that is less. Earlier forecasts are unreliable."""

type Task[T] = Generator[float, None, T]
"""A resumable computation. It yields the counted operations of each piece of work before it does that."""


@dataclass(eq=False)
class Context:
    query: Query
    rng: np.random.Generator
    work: float = 0.0
    """The counted operations so far."""
    error: float = math.inf
    get_solution: Callable[[], Solution] | None = None
    """Builds the best solution so far, whose error is `error`."""
    on_sample: Callable[..., None] | None = None
    """Receives the program and the sample after each `draw_sample` of the query's own targets."""

    def spend(self, work: float) -> Task[None]:
        self.work += work
        yield work

    def get_work_limit(self, share: float) -> float:
        """The value of `work` at which a phase that starts now has used `share` of the budget."""
        return self.work + share * self.query.budget.work

    def exceeds_budget(self, sampling_work: float, error_ratio: float) -> bool:
        """Whether the budget cannot reduce an error, which took `sampling_work`, by `error_ratio`."""
        budget = self.query.budget.work
        is_too_slow = self.work + forecast_work(sampling_work, error_ratio) > _WORK_MARGIN * budget
        return is_too_slow and self.work > min(budget / 8, _MIN_WORK_TO_GIVE_UP)


def forecast_work(sampling_work: float, error_ratio: float) -> float:
    """The further operations that divide an error by `error_ratio`, if it took `sampling_work`."""
    return sampling_work * (min(error_ratio, 1e9) ** (1 / CONVERGENCE_RATE) - 1)


def run_task[T](task: Task[T]) -> T:
    """Run a task to its end, without a deadline."""
    while True:
        try:
            next(task)
        except StopIteration as stop:
            return stop.value
