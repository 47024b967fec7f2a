import pytest
from scipy import stats

from benchmarks.random_networks.generate import generate_case
from benchmarks.random_networks.reference import get_reference
from benchmarks.random_networks.simulate import Case
from benchmarks.random_networks.verdict import check_case


def test_generation_is_deterministic():
    assert generate_case(7) == generate_case(7) != generate_case(8)


def test_a_reference_is_within_its_margin_of_the_closed_form():
    case = Case({"x0": "Gamma(2, rate=1)", "x1": "Poisson(x0)"}, {"x1": 3.0}, ["x0"])
    posterior = stats.gamma(5, scale=0.5)
    for _, quantity, argument, value, margin in get_reference(case):
        exact = {
            "mean": posterior.mean(),
            "sd": posterior.std(),
            "log_evidence": stats.nbinom.logpmf(3, 2, 0.5),
        }
        expected = posterior.cdf(argument) if quantity == "cdf" else exact[quantity]
        assert value == pytest.approx(expected, abs=margin + 1e-5) and margin < 1e-3  # 1e-5 for its table


@pytest.mark.parametrize("method", ["auto", "sample"])
@pytest.mark.parametrize("seed", range(20, 35))
def test_a_random_network_is_solved_within_tol(seed, method):
    verdict = check_case(generate_case(seed), tol=1e-2, method=method)
    assert verdict.status == "pass", verdict
