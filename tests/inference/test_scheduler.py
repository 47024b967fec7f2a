"""The scheduler, on engines that only count."""

import math
from functools import partial

import pytest

import finebayes as fb
from finebayes.engines.protocol import Step
from finebayes.engines.solution import Solution
from finebayes.inference.driver import run_engine
from finebayes.inference.scheduler import EngineState, iterate_parts, race_engines
from finebayes.ir.query import Budget, DeadlineError, Query


def build_query(work=math.inf):
    return Query({}, {}, (), 1e-3, 1e-2, Budget(math.inf, 1e9, work))


def build_engine(name, errors, log, step_work=1.0, failure=None):
    def iterate(_):
        yield Step(step_work)
        for error in errors:
            log.append(name)
            yield Step(step_work, error, partial(Solution, {name: error}, -1.0, error, "mesh"))
        if failure:
            raise failure

    return iterate


def run_race(query, *engines):
    entries = [(EngineState.init_state(engine, query), lambda state: state.work) for engine in engines]
    return run_engine(lambda _: race_engines(entries), query)


def test_engines_resume_in_the_order_of_their_counted_work():
    log = []
    slow, quick = build_engine("a", [0.5, 0.4, 0.3], log, 2.5), build_engine("b", [0.9, 0.8, 0.7, 1e-4], log)
    assert run_race(build_query(), slow, quick).marginals == {"b": 1e-4}
    assert "".join(log) == "abbbab"


def test_the_deadline_returns_the_best_solution_so_far():
    solution = run_race(build_query(), build_engine("a", [0.5, 0.1], [], failure=DeadlineError))
    assert solution.error == 0.1
    assert "`seconds`" in solution.obstacle


def test_a_step_that_the_budget_cannot_pay_for_is_skipped():
    log = []
    with pytest.raises(fb.UnsuitedError, match="`seconds`"):
        run_race(build_query(work=1e9), build_engine("a", [1e-4], log, 1e12))
    assert log == []


def test_one_engine_may_fail_while_another_answers():
    failing = build_engine("a", [], [], failure=fb.UnsuitedError("too wide"))
    assert run_race(build_query(), failing, build_engine("b", [1e-4], [])).error == 1e-4


def test_independent_parts_multiply_their_evidence():
    engines = iter([build_engine("a", [0.1, 1e-4], []), build_engine("b", [2e-4], [])])
    parts = [build_query(), build_query()]
    solution = run_engine(
        lambda _: iterate_parts(parts, lambda q: next(engines)(q), share_evidence=False), parts[0]
    )
    assert (solution.marginals, solution.log_evidence, solution.error) == ({"a": 1e-4, "b": 2e-4}, -2.0, 2e-4)
