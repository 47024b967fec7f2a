"""Tables of interval nodes, against independent quadrature."""

import numpy as np
import pytest
from scipy import special

import finebayes as fb

EDGES = np.array([0, 1500, 6000, 6250, 30_000])


def build_variable(formula, low, high):
    parent = {"states": ["only"], "intervals": [[low, high]], "table": [1]}
    intervals = np.column_stack([EDGES[:-1], EDGES[1:]]).tolist()
    child = {"states": list("abcd"), "intervals": intervals, "formula": formula}
    return fb.Network({"x": parent, "y": child}).model.variables["y"]


def integrate_normal(mean, sd):
    """Average over a dense midpoint grid, from the survival function, and normalise."""
    masses = -np.diff(special.ndtr((mean[:, np.newaxis] - EDGES) / sd[:, np.newaxis]).mean(axis=0))
    return masses / masses.sum()


@pytest.mark.parametrize(
    ("slope", "low", "high"),
    [
        pytest.param(1, 5000, 1e6, id="mass inside only near one end of the parent's interval"),
        pytest.param(2, 700, 800, id="step at the midpoint"),
    ],
)
def test_row_matches_dense_quadrature(slope, low, high):
    variable = build_variable(f"Normal({slope} * x, sqrt(x / 10))", low, high)
    x = low + (high - low) * (np.arange(400_000) + 0.5) / 400_000
    # 5e-5 is just above the relaxed tolerance of the adaptive rule.
    np.testing.assert_allclose(variable.table[0], integrate_normal(slope * x, np.sqrt(x / 10)), atol=5e-5)
    assert variable.error < 5e-5


def test_row_whose_mass_is_almost_all_below_the_intervals():
    variable = build_variable("Normal(-x, 20000)", 140_000, 400_000)
    x = 140_000 + 260_000 * (np.arange(100_000) + 0.5) / 100_000
    np.testing.assert_allclose(variable.table[0], integrate_normal(-x, np.full_like(x, 20_000)), atol=1e-6)


def test_cached_table_is_read_only():
    with pytest.raises(ValueError, match="read-only"):
        build_variable("Normal(x, 1000)", 0, 100).table[0, 0] = 0
