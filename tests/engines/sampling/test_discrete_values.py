import numpy as np
import pytest
from scipy import stats

TOL = 1e-2


@pytest.mark.parametrize(
    ("formula", "step", "offset"), [("2 * k", 2, 0), ("7 - 3 * k", -3, 7), ("0.25 * k + 0.125", 0.25, 0.125)]
)
def test_affine_form_stays_on_its_lattice(formula, step, offset, sample):
    posterior = sample({"k": "Poisson(1e8)", "y": formula}, targets="y", tol=TOL)
    marginal, counts = posterior["y"], stats.poisson(1e8)
    values, masses = marginal.atoms()
    for reported in (values, marginal.ppf(np.linspace(0.01, 0.99, 99)), posterior.sample(200, seed=1)["y"]):
        assert not ((reported - offset) % step).any()
    assert masses.sum() == pytest.approx(1)
    assert marginal.pmf(offset + step * 1e8) > 0 and marginal.pmf(offset + step * (1e8 + 0.5)) == 0
    k = counts.ppf([0.1, 0.5, 0.9])
    expected = counts.cdf(k) if step > 0 else counts.sf(k - 1)
    assert marginal.cdf(offset + step * k) == pytest.approx(expected, abs=TOL)


def test_square_has_mass_on_squares_alone(sample):
    marginal = sample({"k": "Poisson(1e7)", "y": "k ^ 2"}, targets="y", tol=TOL)["y"]
    values = np.concatenate([marginal.atoms()[0], marginal.ppf(np.linspace(0.01, 0.99, 99))])
    assert np.array_equal(np.sqrt(values).round() ** 2, values)
    k = stats.poisson.ppf(np.linspace(0.02, 0.98, 49), 1e7)
    assert marginal.cdf(k**2) == pytest.approx(stats.poisson.cdf(k, 1e7), abs=TOL)
    assert marginal.atoms()[1].sum() == pytest.approx(1)


def test_sum_of_two_lattices_leaves_its_gaps_empty(sample):
    nodes = {"k": "DiscreteUniform(0, 3)", "j": "DiscreteUniform(0, 1e6)", "y": "0.1 * k + j"}
    values, masses = sample(nodes, targets="y", tol=TOL)["y"].atoms()
    assert set((10 * values).round() % 10) == {0, 1, 2, 3}
    assert masses.sum() == pytest.approx(1)
