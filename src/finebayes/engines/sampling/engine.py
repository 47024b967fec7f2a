"""The sampling engine: it runs importance sampling or Gibbs sampling in steps of counted work."""

from collections.abc import Iterator

import numpy as np

from finebayes.engines.protocol import Step
from finebayes.engines.sampling.compiled import CompiledProgram
from finebayes.engines.sampling.context import MAX_STEP_WORK, Context, Task
from finebayes.engines.sampling.gibbs.sampler import solve_by_gibbs
from finebayes.engines.sampling.lowering import ObservationMeasure
from finebayes.engines.sampling.solve import solve_by_importance
from finebayes.engines.solution import Solution
from finebayes.ir.query import Query

_MIN_STEP_WORK = MAX_STEP_WORK / 4
"""Smaller pieces of work share a `Step`, which spares the scheduler's overhead."""


def iterate_sampling(query: Query) -> Iterator[Step]:
    """Only the last `Step` can have an error of at most `tol`."""
    context = Context(query, np.random.default_rng(query.seed))
    task, prepaid_work = _solve_query(context), 0.0
    while True:
        try:
            with np.errstate(all="ignore"):
                work = next(task)
        except StopIteration as stop:
            solution: Solution = stop.value
            break
        if work > prepaid_work:
            step_work = max(work, _MIN_STEP_WORK)
            get_solution = context.get_solution and np.errstate(all="ignore")(context.get_solution)
            yield Step(step_work, context.error, get_solution)
            prepaid_work += step_work
        prepaid_work -= work
        query.budget.check_deadline()
    yield Step(0.0, solution.error, lambda: solution)


def _solve_query(context: Context) -> Task[Solution]:
    yield from context.spend(_MIN_STEP_WORK)
    program = CompiledProgram(context.query, ObservationMeasure())
    if program.is_weighted and program.is_tabular:
        return (yield from solve_by_gibbs(context))
    return (yield from solve_by_importance(program, context))
