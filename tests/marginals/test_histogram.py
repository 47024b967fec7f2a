import numpy as np
import pytest

from finebayes.marginals.histogram import HistogramDistribution

# A quarter at 0, a half spread over (0, 2), nothing in (2, 3), and a quarter at 3.
MEAN = 1.25
VARIANCE = 0.5 * 4 / 3 + 0.25 * 9 - MEAN**2
HISTOGRAM = HistogramDistribution(
    np.array([0.0, 2, 3]), np.array([1.0, 0, 1]), np.array([2.0, 0]), MEAN, VARIANCE
)
POINTS = np.array([-np.inf, -1e-9, 0, 1, 2, 2.5, 3, np.inf])


def test_the_cdf_jumps_at_point_masses():
    assert HISTOGRAM.cdf(POINTS) == pytest.approx([0, 0, 0.25, 0.5, 0.75, 0.75, 1, 1])
    assert HISTOGRAM.sf(POINTS) == pytest.approx(1 - HISTOGRAM.cdf(POINTS))
    assert np.array_equal(HISTOGRAM.atoms(), [[0, 3], [0.25, 0.25]])


def test_the_density_leaves_point_masses_out():
    assert HISTOGRAM.pdf(np.array([-1, 1, 2.5, 4])) == pytest.approx([0, 0.25, 0, 0])


def test_quantiles_skip_empty_cells():
    assert HISTOGRAM.ppf(np.array([0, 0.25, 0.5, 0.75, 0.76, 1])) == pytest.approx([0, 0, 1, 2, 3, 3])


def test_partial_moments_add_up_to_the_whole():
    below, above = (HISTOGRAM.partial_moments(POINTS, above=side) for side in (False, True))
    assert below + above == pytest.approx(np.outer([1, 0, VARIANCE], np.ones(len(POINTS))))
    assert below[1, 3] == pytest.approx(0.25 * (0 - MEAN) + 0.25 * (0.5 - MEAN))
