import numpy as np
import pytest
from scipy import stats

from finebayes.marginals.discrete import DiscreteDistribution


def test_values_are_sorted_merged_and_pruned():
    values, masses = DiscreteDistribution(np.array([3.0, 1, 3, 2]), np.array([1.0, 2, 1, 0])).atoms()
    assert values.tolist() == [1, 3]
    assert masses.tolist() == [0.5, 0.5]


def test_it_agrees_with_a_binomial_far_into_both_tails():
    expected, k = stats.binom(200, 0.3), np.arange(201.0)
    distribution = DiscreteDistribution(k, expected.pmf(k))
    assert (distribution.mean(), distribution.var()) == pytest.approx(expected.stats())
    np.testing.assert_allclose(distribution.cdf(k + 0.5), expected.cdf(k), rtol=1e-10)
    np.testing.assert_allclose(distribution.sf(k), expected.sf(k), rtol=1e-10)
    levels = np.array([1e-20, 0.01, 0.5, 0.77, 1 - 1e-10])
    np.testing.assert_array_equal(distribution.ppf(levels), expected.ppf(levels))


def test_a_level_on_a_step_is_not_lost_to_rounding():
    distribution = DiscreteDistribution(np.arange(4.0), np.array([0.1, 0.6, 0.2, 0.1]))
    assert distribution.ppf(np.array([0, 0.1, 0.7, 0.9, 0.900001, 1])).tolist() == [0, 0, 1, 2, 3, 3]


def test_partial_moments_split_the_central_moments():
    distribution = DiscreteDistribution(np.array([0.0, 1, 5]), np.array([0.5, 0.25, 0.25]))
    x = np.array([1.0])
    assert distribution.partial_moments(x, above=True).ravel() == pytest.approx([0.25, 0.875, 3.0625])
    assert distribution.partial_moments(x, above=False).ravel() == pytest.approx([0.75, -0.875, 1.1875])
