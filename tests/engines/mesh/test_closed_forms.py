import pytest

import finebayes as fb
from tests.engines.mesh.closed_forms import CASES, compute_worst_error

SLOW_WITH_EVERY_NODE = {"sum observed far out", "walk very far out", "tiny shape", "tie"}


def run_inference(case, **options):
    return fb.Network(case.nodes).infer(case.evidence, tail=case.tail, seconds=300, **options)


@pytest.mark.parametrize("name", CASES)
def test_mesh_matches_closed_form(name):
    case = CASES[name]()
    posterior = run_inference(case, targets=list(case.expected_marginals), method="mesh", tol=1e-4)
    assert posterior.converged
    assert compute_worst_error(posterior, case)[0] <= 1e-4


@pytest.mark.parametrize("name", sorted(CASES.keys() - SLOW_WITH_EVERY_NODE))
def test_mesh_matches_closed_form_with_every_node_as_target(name):
    case = CASES[name]()
    posterior = run_inference(case, method="mesh", tol=1e-3)
    assert posterior.converged
    assert compute_worst_error(posterior, case)[0] <= 1e-3


@pytest.mark.parametrize(
    "name",
    [
        "two uniforms",
        "observed sum",
        "square",
        "thin ridge",
        "observed maximum",
        "needle modes",
        "large counts",
    ],
)
def test_flat_intervals_match_a_closed_form(name):
    case = CASES[name]()
    posterior = run_inference(case, targets=list(case.expected_marginals), method="flat", tol=1e-2)
    assert (posterior.method, posterior.converged) == ("flat", True)
    assert compute_worst_error(posterior, case)[0] <= 1e-2


@pytest.mark.parametrize("name", ["two uniforms", "observed sum", "moving edge", "two of three", "compound"])
def test_high_order_reaches_seven_digits(name):
    case = CASES[name]()
    posterior = run_inference(case, targets=list(case.expected_marginals), method="mesh", tol=1e-7)
    assert posterior.converged
    assert compute_worst_error(posterior, case)[0] <= 1e-7
