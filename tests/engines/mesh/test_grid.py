import numpy as np
import pytest
from scipy import stats

from finebayes.engines.mesh.distribution import MeshDistribution
from finebayes.engines.mesh.divergence import compute_divergence_bound
from finebayes.engines.mesh.grid.coordinates import IDENTITY, Log, Logit, Sinh
from finebayes.engines.mesh.grid.gauss import build_gauss_rules
from finebayes.engines.mesh.grid.mesh import EMPTY, Mesh
from finebayes.engines.mesh.grid.pieces import Axis, Cut, Pieces, apply_cuts, find_roots
from finebayes.expressions.parse import parse_formula


@pytest.mark.parametrize("count", [6, 7, 50, 10_000])
def test_a_gauss_rule_for_sums_is_exact_up_to_twice_its_order(count):
    rules, midpoints = build_gauss_rules(6, np.array([20.0, count])), (2 * np.arange(count) + 1) / count - 1
    nodes, weights = rules.nodes[1], rules.weights[1]
    for degree in range(12):
        assert weights @ nodes**degree == pytest.approx((midpoints**degree).mean(), abs=1e-13)


@pytest.mark.parametrize(
    "coordinate", [IDENTITY, Sinh(0.3, 0.1), Log(0.0, 1.0), Log(1.0, -1.0), Logit(0.0, 1.0)]
)
def test_coordinate_has_consistent_inverse_and_slope(coordinate):
    x = np.linspace(0.05, 0.95, 7)
    u = coordinate.to_u(x)
    assert coordinate.to_x(u) == pytest.approx(x)
    assert (coordinate.to_x(u + 1e-6) - coordinate.to_x(u - 1e-6)) / 2e-6 == pytest.approx(
        coordinate.compute_slope(x)
    )


def test_roots_are_found_beside_a_pole():
    levels = np.array([2.0, 1e6, 1e12])
    near, far = np.full(3, 1e-290), np.ones(3)
    with np.errstate(all="ignore"):
        roots = find_roots(lambda x: 1 / x - levels, (near, 1 / near - levels), (far, 1 - levels))
    assert roots == pytest.approx(1 / levels, rel=1e-9)


def test_pieces_are_cut_at_each_level_in_either_direction():
    pieces = Pieces(np.zeros(2), np.ones(2), {"b": np.array([4.0, -4.0])})
    cut = apply_cuts(
        pieces, Axis("a", IDENTITY, False), [Cut(parse_formula("a * b"), np.array([-3.0, -1, 2]))]
    )
    assert cut.high == pytest.approx([0.5, 1, 0.25, 0.75, 1])
    assert cut.columns["b"].tolist() == [4, 4, -4, -4, -4]


def test_distribution_with_point_mass_has_mixture_quantiles_and_moments():
    edges = np.linspace(-8, 8, 17)
    mesh = Mesh(np.array([1.0]), edges[:-1], edges[1:], 10)
    distribution = MeshDistribution(mesh, np.append(0.25, 0.75 * stats.norm.pdf(mesh.grid) * mesh.lengths))
    below = 0.75 * stats.norm.cdf(1)
    assert distribution.ppf(np.array([0.375, below + 0.1, 0.99])) == pytest.approx(
        [0, 1, stats.norm.isf(0.01 / 0.75)], abs=1e-8
    )
    assert (distribution.mean(), distribution.var()) == pytest.approx((0.25, 1 - 0.25**2))
    x = np.array([-1.3, 1.0, 2.2])
    whole = distribution.partial_moments(x, above=True) + distribution.partial_moments(x, above=False)
    assert whole == pytest.approx(np.array([[1], [0], [distribution.var()]]) + 0 * x, abs=1e-10)
    assert distribution.partial_moments(x, above=False)[0] == pytest.approx(
        0.75 * stats.norm.cdf(x) + 0.25 * (x >= 1)
    )


def test_integer_cells_reproduce_each_probability():
    edges, expected = np.arange(699.5, 1301, 60), stats.poisson(1000)
    mesh = Mesh(EMPTY, edges[:-1], edges[1:], 10, integer=True)
    smooth = stats.gamma.pdf(1000, mesh.grid + 1)  # the Poisson probability, between the integers too
    distribution = MeshDistribution(mesh, (smooth * mesh.lengths).ravel())
    values, probabilities = distribution.atoms()
    assert probabilities == pytest.approx(expected.pmf(values), abs=1e-8)
    assert distribution.ppf(np.array([0.1, 0.5, 0.9])).tolist() == expected.ppf([0.1, 0.5, 0.9]).tolist()


def test_the_divergence_bound_is_above_the_true_divergence_inside_the_range():
    edges = np.linspace(-4, 4, 25)
    masses = np.diff(stats.norm.cdf(edges))
    x = edges[:-1, None] + np.diff(edges)[:, None] * (np.arange(400) + 0.5) / 400
    flat = masses / np.diff(edges)
    true = (stats.norm.pdf(x) * np.log(stats.norm.pdf(x) / flat[:, None])).mean(axis=1) * np.diff(edges)
    assert (compute_divergence_bound(edges, masses) >= true)[1:-1].all()
