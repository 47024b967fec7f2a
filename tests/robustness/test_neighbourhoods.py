"""Each class against closed forms, and against a linear programme over the joint before evidence."""

import math

import numpy as np
import pytest
from scipy import optimize, special, stats

from finebayes.analysis.value_set import ValueSet
from finebayes.marginals.discrete import DiscreteDistribution
from finebayes.marginals.distribution import Distribution
from finebayes.robustness import breakdown
from finebayes.robustness.expectation import compute_exact_bounds, estimate_bounds, solve_linear_programme
from finebayes.robustness.moments import compute_mean_bounds, compute_variance_bounds
from finebayes.robustness.neighbourhoods import Ratio, build_neighbourhood


class StandardNormal(Distribution):
    cdf, ppf, pdf = map(staticmethod, (special.ndtr, special.ndtri, stats.norm.pdf))

    def mean(self):
        return 0.0

    def var(self):
        return 1.0

    def sf(self, x):
        return special.ndtr(-x)

    def atoms(self):
        return np.empty(0), np.empty(0)

    def partial_moments(self, x, *, above):
        mass, first = (self.sf(x), self.pdf(x)) if above else (self.cdf(x), -self.pdf(x))
        return np.array([mass, first, mass + np.where(np.isfinite(x), x, 0) * first])


def get_real_line():
    return ValueSet(np.array([-np.inf]), np.array([np.inf]))


def solve_programme(name, size, p, z, u):
    """The greatest E[u | e], by Charnes and Cooper: y = t r, with one more cell for all outside e."""
    joint = np.append(z * p, 1 - z)
    n = len(joint)
    eye, zero, column = np.eye(n), np.zeros((n, n)), joint[:, np.newaxis]
    if name == "k":  # the second block of unknowns has the free scale
        scale = zero + column * eye[0]
        rows = [[eye, -size * scale, 0 * column], [-eye, scale / size, 0 * column]]
    elif name == "bounded":
        rows = [[eye, zero, -size * column], [-eye, zero, column / size]]
    elif name == "contamination":
        rows = [[-eye, zero, (1 - size) * column]]
    else:  # the second block has the mass that each cell gains
        rows = [[eye, -eye, -column], [np.zeros((1, n)), np.ones((1, n)), np.array([[-size]])]]
    inequalities = np.block(rows)
    equalities = [[*[1] * (n - 1), 0, *[0] * n, 0], [*[1] * n, *[0] * n, -1]]
    costs = np.concatenate([-u, np.zeros(n + 2)])
    return -optimize.linprog(costs, inequalities, np.zeros(len(inequalities)), equalities, [1, 0]).fun


def build_random_case(name, seed):
    rng = np.random.default_rng(seed)
    values, p = np.sort(rng.normal(size=6)) * 10, rng.dirichlet(np.ones(6)) * [1, 1, 0, 1, 1, seed % 2]
    size = rng.uniform(1.1, 4) if name in ("k", "bounded") else rng.uniform(0.01, 0.2)
    return values, p / p.sum(), size, rng.choice([1.0, 0.9, 0.6, 0.25])


CASES = [(name, seed) for name in ("k", "contamination", "variation", "bounded") for seed in range(6)]


@pytest.mark.parametrize(("name", "seed"), CASES)
def test_probabilities_and_means_match_the_programme(name, seed):
    values, p, size, z = build_random_case(name, seed)
    neighbourhood, event = build_neighbourhood(name, size, z), 1.0 * (np.arange(6) < 2)
    low, high = compute_mean_bounds(
        DiscreteDistribution(values, p), neighbourhood, lambda: ValueSet.from_points(values)
    )
    assert high == pytest.approx(solve_programme(name, size, p, z, values))
    assert low == pytest.approx(-solve_programme(name, size, p, z, -values))
    assert neighbourhood.compute_upper(p @ event, 1 - p @ event) == pytest.approx(
        solve_programme(name, size, p, z, event)
    )
    assert neighbourhood.compute_lower(p @ event, 1 - p @ event) == pytest.approx(
        -solve_programme(name, size, p, z, -event)
    )


@pytest.mark.parametrize(("name", "seed"), CASES[::3])
def test_variances_match_a_scan_of_programmes(name, seed):
    values, p, size, z = build_random_case(name, seed)
    neighbourhood = build_neighbourhood(name, size, z)
    low, high = compute_variance_bounds(
        DiscreteDistribution(values, p), neighbourhood, lambda: ValueSet.from_points(values)
    )
    centres = np.linspace(values[0], values[-1], 41)
    minimum = min(-solve_programme(name, size, p, z, -((values - m) ** 2)) for m in centres)
    maximum = optimize.minimize_scalar(
        lambda m: solve_programme(name, size, p, z, (values - m) ** 2), bounds=values[[0, -1]]
    ).fun
    # The scan passes within half a step of the best centre, and the function is a parabola there.
    assert minimum - (np.diff(centres)[0] / 2) ** 2 - 1e-6 <= low <= minimum + 1e-6
    assert high == pytest.approx(maximum, rel=1e-5)


@pytest.mark.parametrize(("name", "seed"), CASES)
def test_invert_upper_inverts_the_upper_probability(name, seed):
    _, _, size, z = build_random_case(name, seed)
    neighbourhood, q = build_neighbourhood(name, size, z), np.linspace(0.01, 0.99, 30)
    level = neighbourhood.invert_upper(q)
    reached = level > 0
    np.testing.assert_allclose(neighbourhood.compute_upper(level, 1 - level)[reached], q[reached])


def test_the_normal_has_its_known_bounds():
    assert compute_mean_bounds(StandardNormal(), Ratio(4), get_real_line) == pytest.approx(
        (-0.5491558211, 0.5491558211)
    )
    assert compute_variance_bounds(StandardNormal(), Ratio(4), get_real_line) == pytest.approx(
        (0.48533403, 1.8485857)
    )


def test_an_unbounded_node_has_unbounded_contamination():
    neighbourhood = build_neighbourhood("contamination", 0.1, 1.0)
    assert compute_mean_bounds(StandardNormal(), neighbourhood, get_real_line) == (-math.inf, math.inf)
    assert compute_variance_bounds(StandardNormal(), neighbourhood, get_real_line) == pytest.approx(
        (0.9, math.inf)
    )


@pytest.mark.parametrize("k", [1.5, 30, 1000])
def test_breakdown_inverts_the_bounds(k):
    neighbourhood = Ratio(k * k)
    assert breakdown.compute_mean_breakdown(
        StandardNormal(), compute_mean_bounds(StandardNormal(), neighbourhood, get_real_line)[0]
    ) == pytest.approx(k)
    assert breakdown.compute_probability_breakdown(
        0.3, 0.7, neighbourhood.compute_upper(0.3, 0.7)
    ) == pytest.approx(k)


@pytest.mark.parametrize("seed", range(10))
def test_the_closed_form_equals_the_published_programme(seed):
    rng = np.random.default_rng(seed)
    u, p, c = rng.integers(-4, 5, 15) * 1e3, rng.dirichlet(np.ones(15)), rng.uniform(1, 10) ** 2
    assert compute_exact_bounds(u, p, c) == pytest.approx(solve_linear_programme(u, p, c, 60))


def test_estimated_bounds_of_a_constant_have_zero_width():
    low, high = estimate_bounds(np.full((4, 5), 1e6), 100)
    assert (low.value, high.value) == pytest.approx((1e6, 1e6), rel=1e-14)


def test_the_standard_error_has_its_nominal_coverage():
    rng = np.random.default_rng(0)
    uppers = [estimate_bounds(rng.normal(size=(32, 64)), 4)[1] for _ in range(300)]
    covered = np.mean([abs(upper.value - 0.5491558) < 2.04 * upper.standard_error for upper in uppers])
    assert 0.91 < covered < 0.99  # three standard errors round 0.95
