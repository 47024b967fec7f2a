"""The generator protocol between the mesh and the driver."""

import math

import numpy as np
import pytest

from finebayes.engines.mesh.engine import iterate_mesh
from finebayes.engines.protocol import ZeroLikelihoodError
from finebayes.ir.evidence import Exactly
from finebayes.ir.query import Budget, DeadlineError
from tests.engines.mesh.helpers import build_query

NODES = {"a": "Gumbel(0, 1)", "b": "Logistic(a, 1)"}


def test_steps_announce_their_work_and_end_with_a_converged_solution():
    *steps, final = iterate_mesh(build_query(NODES, ["a"], {"b": Exactly(1.0)}))
    assert all(step.next_work > 0 for step in steps)
    assert steps[0].get_solution is None
    assert final.get_solution().error == final.error <= 1e-3


def test_earlier_solution_stays_valid_after_the_deadline():
    budget = Budget(math.inf, 1e9)
    steps = iterate_mesh(build_query(NODES, ["b"], budget=budget))
    step = next(step for step in steps if step.get_solution)
    budget.deadline = -math.inf
    with pytest.raises(DeadlineError):
        next(steps)
    assert step.get_solution().marginals["b"].mean() == pytest.approx(np.euler_gamma, abs=1e-2)


def test_suspended_engine_leaves_the_floating_point_settings_unchanged():
    expected, steps = np.geterr(), iterate_mesh(build_query(NODES, ["b"]))
    next(steps)
    assert np.geterr() == expected


def test_evidence_of_zero_likelihood_is_left_to_the_driver():
    query = build_query({"a": "Uniform(0, 1)", "b": "Uniform(a, 2)"}, ["a"], {"b": Exactly(3.0)})
    with pytest.raises(ZeroLikelihoodError):
        list(iterate_mesh(query))
