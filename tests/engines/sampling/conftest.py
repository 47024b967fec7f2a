import numpy as np
import pytest

import finebayes as fb

TOL = 5e-3


@pytest.fixture
def sample():
    """Infer by sampling, and assert that it converges."""

    def infer(nodes, evidence=None, targets=None, tol=TOL, **options):
        posterior = fb.Network(nodes).infer(evidence, targets=targets, tol=tol, method="sample", **options)
        assert posterior.converged and posterior.method == "sample"
        return posterior

    return infer


@pytest.fixture
def assert_matches():
    """Check a marginal against a frozen SciPy distribution, to all that `tol` promises."""

    def check(marginal, distribution, tol=TOL, tail=1e-2):
        assert marginal.mean() == pytest.approx(distribution.mean(), abs=tol * distribution.std())
        assert marginal.std() == pytest.approx(distribution.std(), rel=tol)
        points = distribution.ppf(np.linspace(0.001, 0.999, 300))
        assert marginal.cdf(points) == pytest.approx(distribution.cdf(points), abs=tol)
        points = distribution.isf(np.geomspace(0.1, 1.5 * tail, 20))
        points = points[distribution.sf(points) >= tail]
        assert marginal.sf(points) == pytest.approx(distribution.sf(points), rel=10 * tol)

    return check
