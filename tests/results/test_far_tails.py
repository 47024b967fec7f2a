"""A query beyond `tail` refines the posterior."""

import math

import numpy as np
import pytest

import finebayes as fb

SUM = fb.Network({"a": "Exponential(mean=1)", "b": "Exponential(mean=2)", "total": "a + b"})


def compute_sf(x):
    return 2 * np.exp(-x / 2) - np.exp(-x)


@pytest.mark.parametrize(("method", "tol"), [("auto", 1e-3), ("sample", 1e-2)])
def test_far_tails_have_the_promised_relative_accuracy(method, tol):
    total = SUM.infer(targets="total", method=method, tol=tol)["total"]
    x = np.array([3.0, 14, 40, 50])
    assert total.sf(x) == pytest.approx(compute_sf(x), rel=10 * tol)
    assert compute_sf(total.ppf(1 - 1e-10)) == pytest.approx(1e-10, rel=10 * tol)
    assert total.cdf(1e-4) == pytest.approx(math.expm1(-1e-4 / 2) ** 2, rel=10 * tol)


def test_a_far_query_does_not_change_another():
    first, second = (SUM.infer(targets="total")["total"] for _ in range(2))
    second.sf(50), second.bounds(k=30).mean()
    assert [first.sf(20), first.sf(2), first.bounds(k=30).sf(9)] == [
        second.sf(20),
        second.sf(2),
        second.bounds(k=30).sf(9),
    ]


def test_a_query_outside_the_support_needs_no_refinement():
    steps = []
    posterior = SUM.infer(targets="total", progress=lambda *step: steps.append(step))
    steps.clear()
    assert posterior["total"].cdf(-1) == 0
    posterior.to_dict()
    assert steps == []
