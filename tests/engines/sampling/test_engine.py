"""The engine's protocol: resumable steps, counted work, and no hidden state."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

import finebayes as fb
from finebayes.engines.sampling.context import MAX_STEP_WORK
from finebayes.engines.sampling.engine import iterate_sampling
from finebayes.ir.query import Budget, DeadlineError

NODES = {"x": "Gamma(2, rate=1)", "y": "StudentT(4, x, 0.3)", "is_large": "x > 20"}


def build_query(nodes, evidence, tol=1e-2):
    query = fb.Network(nodes).infer(evidence, tol=0.1, method="sample").query
    return replace(query, tol=tol, budget=Budget(math.inf, 1e9, 3e10))


def test_only_the_last_step_claims_convergence():
    query = build_query(NODES, {"y": 3})
    *steps, last = iterate_sampling(query)
    assert last.error <= query.tol < min(step.error for step in steps)
    assert last.get_solution().marginals["is_large"][1] > 0


def test_early_step_has_a_rough_solution():
    query = build_query({"x": "Normal(0, 1)", "y": "Normal(x, 1)"}, {"y": 2}, tol=1e-7)
    step = next(step for step in islice(iterate_sampling(query), 3) if step.get_solution)
    solution = step.get_solution()
    assert solution.error == step.error > query.tol
    assert solution.marginals["x"].mean() == pytest.approx(1, abs=0.1)


def test_steps_are_short_and_leave_the_error_state_alone():
    query = replace(build_query({"x": "compound(Poisson(300), Weibull(2, 1))"}, {}), tol=1e-5)
    expected = np.geterr()
    for step in islice(iterate_sampling(query), 8):
        assert step.next_work <= 3 * MAX_STEP_WORK and np.geterr() == expected


def test_deadline_interrupts_a_run():
    query = build_query(NODES, {"y": 3}, tol=1e-7)
    steps = iterate_sampling(query)
    next(steps)
    query.budget.deadline = -math.inf
    with pytest.raises(DeadlineError):
        next(steps)


def test_interleaved_runs_give_the_same_digits():
    query = build_query(NODES, {"y": 3})
    *_, alone = iterate_sampling(query)
    *_, (first, second) = zip(iterate_sampling(query), iterate_sampling(query), strict=True)
    assert (
        alone.get_solution().log_evidence
        == first.get_solution().log_evidence
        == second.get_solution().log_evidence
    )


def test_threads_and_earlier_queries_change_no_digit():
    network = fb.Network({"x": "truncate(Gamma(2.7, rate=1), 1, 9)", "y": "Normal(x, 0.5)"})

    def compute_mean(value):
        return network.infer({"y": value}, targets="x", tol=1e-2, method="sample")["x"].mean()

    with ThreadPoolExecutor(3) as executor:
        threaded = list(executor.map(compute_mean, [2, 4, 6]))
    assert threaded[::-1] == [compute_mean(value) for value in (6, 4, 2)]
