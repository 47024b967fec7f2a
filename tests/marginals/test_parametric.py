import numpy as np
import pytest
from scipy import stats

from finebayes.distributions.registry import FAMILIES
from finebayes.marginals.parametric import build_parametric

DISTRIBUTIONS = [
    ("Normal", (3.0, 2.0), stats.norm(3, 2)),
    ("LogNormal", (1.0, 0.6), stats.lognorm(0.6, scale=np.e)),
    ("Gamma", (2.5, 4.0), stats.gamma(2.5, scale=0.25)),
    ("Exponential", (2.0,), stats.expon(scale=0.5)),
    ("Beta", (2.0, 5.0), stats.beta(2, 5)),
]


@pytest.mark.parametrize(("family", "parameters", "reference"), DISTRIBUTIONS)
def test_moments_and_partial_moments_match_quadrature(family, parameters, reference):
    distribution, x = build_parametric(FAMILIES[family], parameters), reference.ppf(0.7)
    assert (distribution.mean(), distribution.var()) == pytest.approx((reference.mean(), reference.var()))
    for above, limits in ((True, {"lb": x}), (False, {"ub": x})):
        expected = [reference.expect(lambda t, k=k: (t - reference.mean()) ** k, **limits) for k in range(3)]
        assert distribution.partial_moments(np.array([x]), above=above)[:, 0] == pytest.approx(
            expected, rel=1e-6
        )


def test_a_distribution_whose_raw_moments_cancel_has_no_parametric_form():
    assert build_parametric(FAMILIES["Gamma"], (1e8, 1.0)) is None
