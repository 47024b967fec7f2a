"""Run engines step by step, and combine them. Every choice is made from counted operations."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

from finebayes.engines.protocol import Engine, Step, ZeroLikelihoodError
from finebayes.engines.solution import Solution, merge_solutions
from finebayes.errors import EvidenceError, ImpossibleEvidenceError, UnsuitedError
from finebayes.inference.conflicts import prove_impossible
from finebayes.ir.query import OPERATIONS_PER_SECOND, Query

_WORK_MARGIN = 3
"""Counted work forecasts time roughly, so a step is skipped only if it passes the budget by this factor."""
_OUT_OF_TIME = "The time budget is spent. Raise `seconds` or `tol`, or name fewer targets."
TOO_SLOW = "No method can give a first answer within the time budget. Raise `seconds`, or name fewer targets."


class EngineState:
    """A suspended run of one engine."""

    def __init__(self, steps: Iterator[Step], query: Query, method: str) -> None:
        self._steps, self._query, self._method = steps, query, method
        self.step = Step(0.0)
        self.work = 0.0
        """The counted operations of the steps so far."""
        self.is_finished = False
        self.failure: Exception | None = None
        """Why the engine stopped, if it raised."""
        self._step_count = 0

    @classmethod
    def init_state(cls, engine: Engine, query: Query, method: str = "") -> Self:
        """An engine with a `method` reports its progress under that name."""
        return cls(engine(query), query, method)

    @property
    def has_result(self) -> bool:
        return self.step.get_solution is not None

    @property
    def is_converged(self) -> bool:
        return self.step.error <= self._query.tol

    def run_step(self) -> None:
        """Advance to the next `Step`. Only `DeadlineError` and a proof of impossible evidence propagate."""
        query = self._query
        self.work += self.step.next_work
        try:
            self.step = next(self._steps)
        except StopIteration:
            self.is_finished = True
            return
        except ImpossibleEvidenceError:
            raise
        except (UnsuitedError, EvidenceError, ZeroLikelihoodError) as failure:
            if (
                self._method
                and isinstance(failure, ZeroLikelihoodError)
                and (proof := prove_impossible(query))
            ):
                raise proof from None
            self.is_finished, self.failure = True, failure
            return
        self._step_count += 1
        if query.progress is not None and self._method and self.has_result:
            query.progress(self._method, self._step_count, self.step.error)
        allowed = _WORK_MARGIN * query.budget.work + OPERATIONS_PER_SECOND * (not self.has_result)
        if self.work + self.step.next_work > allowed and not self.is_converged:
            self.is_finished, self.failure = True, UnsuitedError(TOO_SLOW)
        self.is_finished |= self.is_converged

    def get_result(self) -> Solution:
        """The best solution so far. Without one, it raises the engine's failure."""
        if self.step.get_solution is None:
            raise self.failure or UnsuitedError(TOO_SLOW)
        solution = self.step.get_solution()
        if solution.error <= self._query.tol or solution.obstacle:
            return solution
        return replace(solution, obstacle=_OUT_OF_TIME)


type Priority = Callable[[EngineState], float]
"""The engine with the least value runs next."""


def race_engines(entries: Sequence[tuple[EngineState, Priority]]) -> Iterator[Step]:
    """Interleave engines on one query until one converges or all have finished."""
    states = [state for state, _ in entries]
    while True:
        best = min((state for state in states if state.has_result), key=_get_error, default=None)
        running = [
            (get_priority(state), i)
            for i, (state, get_priority) in enumerate(entries)
            if not state.is_finished
        ]
        state = states[min(running)[1]] if running and not (best and best.is_converged) else None
        next_work = state.step.next_work if state else 0.0
        yield Step(next_work, best.step.error, best.get_result) if best else Step(next_work)
        if state is None:
            break
        state.run_step()
    if best is None:
        raise max((state.failure for state in states if state.failure), key=_rank_failure)


def iterate_parts(parts: Sequence[Query], engine: Engine, *, share_evidence: bool) -> Iterator[Step]:
    """Solve several queries as one: each to a first solution, and then always the least accurate.

    With `share_evidence` the parts differ in their targets. Otherwise they are independent.
    """
    states = [EngineState.init_state(engine, part) for part in parts]
    get_solution = partial(_merge_results, states, share_evidence)
    while True:
        if failed := [state for state in states if state.is_finished and not state.has_result]:
            raise failed[0].failure or UnsuitedError(TOO_SLOW)
        running = [state for state in states if not state.is_finished]
        state = max(running, key=lambda state: (not state.has_result, state.step.error), default=None)
        next_work = state.step.next_work if state else 0.0
        if all(state.has_result for state in states):
            yield Step(next_work, max(map(_get_error, states)), get_solution)
        else:
            yield Step(next_work)
        if state is None:
            return
        state.run_step()


def _merge_results(states: Sequence[EngineState], share_evidence: bool) -> Solution:
    solutions = [state.get_result() for state in states]
    if share_evidence:
        return merge_solutions(solutions, min(solutions, key=lambda solution: solution.error).log_evidence)
    return merge_solutions(solutions, math.fsum(solution.log_evidence for solution in solutions))


def _get_error(state: EngineState) -> float:
    return state.step.error


def _rank_failure(failure: Exception) -> int:
    """A fault in the evidence tells the user more than a limit of one method does."""
    return 2 if isinstance(failure, EvidenceError) else int(isinstance(failure, ZeroLikelihoodError))
