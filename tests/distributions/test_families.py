import pickle

import numpy as np
import pytest
from scipy import special, stats

from finebayes.distributions.registry import FAMILIES
from finebayes.distributions.truncated import get_truncated

TABLE = [
    ("Normal", (1, 2), stats.norm(1, 2)),
    ("LogNormal", (1, 0.5), stats.lognorm(0.5, scale=np.e)),
    ("Uniform", (-1, 3), stats.uniform(-1, 4)),
    *[("Triangular", (1, m, 5), stats.triang((m - 1) / 4, 1, 4)) for m in (1, 2, 5)],
    *[("PERT", (2, m, 10), stats.beta(m / 2, 6 - m / 2, 2, 8)) for m in (2, 3)],
    *[("Beta", p, stats.beta(*p)) for p in [(2, 3), (0.5, 0.5), (1, 1), (0.05, 20), (1000, 2), (4e3, 9e3)]],
    *[("Gamma", (a, 2), stats.gamma(a, scale=0.5)) for a in (0.02, 0.3, 1, 1.5, 2, 30, 1e4)],
    ("Exponential", (4,), stats.expon(scale=0.25)),
    *[("Weibull", (k, 3), stats.weibull_min(k, scale=3)) for k in (0.5, 1, 4)],
    *[("StudentT", (df, 1, 2), stats.t(df, 1, 2)) for df in (0.5, 1, 3, 30, 1e4)],
    ("Cauchy", (1, 2), stats.cauchy(1, 2)),
    ("Logistic", (1, 2), stats.logistic(1, 2)),
    ("Laplace", (1, 2), stats.laplace(1, 2)),
    ("Gumbel", (1, 2), stats.gumbel_r(1, 2)),
    ("Pareto", (2.5, 3), stats.pareto(2.5, scale=3)),
    *[("GeneralizedPareto", (c, 1, 2), stats.genpareto(c, 1, 2)) for c in (-2, -0.3, 0, 0.5)],
    ("ChiSquared", (3,), stats.chi2(3)),
    ("InverseGamma", (3, 2), stats.invgamma(3, scale=2)),
    *[("Bernoulli", (p,), stats.bernoulli(p)) for p in (0.3, 1e-9)],
    *[
        ("Binomial", p, stats.binom(*p))
        for p in [(10, 0.3), (1, 0.5), (1000, 0.01), (50, 0.97), (10**7, 1e-6)]
    ],
    *[("Poisson", (mean,), stats.poisson(mean)) for mean in (1e-6, 0.1, 3, 50, 5000)],
    *[("NegativeBinomial", p, stats.nbinom(*p)) for p in [(3, 0.4), (0.2, 0.01), (1, 0.99), (500, 0.7)]],
    *[("Geometric", (p,), stats.geom(p, loc=-1)) for p in (0.003, 0.35)],
    *[("Hypergeometric", p, stats.hypergeom(*p)) for p in [(20, 7, 12), (20, 17, 12), (5000, 900, 2000)]],
    ("DiscreteUniform", (-2, 4), stats.randint(-2, 5)),
    ("Categorical", (0.2, 0.45, 0.35), stats.rv_discrete(values=([0, 1, 2], [0.2, 0.45, 0.35]))()),
]
LEVELS = np.array([1e-9, 1e-3, 0.11, 0.47, 0.83, 0.9991])
every_family = pytest.mark.parametrize(
    ("family", "args", "reference"),
    [
        pytest.param(FAMILIES[name], tuple(map(float, args)), reference, id=f"{name}{args}")
        for name, args, reference in TABLE
    ],
)
NORMAL, GAMMA, POISSON = FAMILIES["Normal"], FAMILIES["Gamma"], FAMILIES["Poisson"]


@pytest.fixture(autouse=True)
def _ignore_float_errors():
    with np.errstate(all="ignore"):
        yield


def assert_close(actual, expected, rtol=1e-8, atol=0.0):
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def test_the_table_has_every_family():
    assert {name for name, _, _ in TABLE} == set(FAMILIES)


@every_family
def test_agrees_with_scipy(family, args, reference):
    low, high = reference.support()
    x = reference.ppf(LEVELS)
    assert_close(family.ppf(LEVELS, *args), x, 1e-7)
    assert_close(family.isf(LEVELS * 0.99, *args), reference.isf(LEVELS * 0.99), 1e-6)
    x = np.append(x[(x > low) & (x < high) | family.integer], [low - 1, high + 1])
    logpdf = reference.logpmf if family.integer else reference.logpdf
    finite = x[np.isfinite(x)]
    assert_close(family.logpdf(finite, *args), logpdf(finite), atol=1e-7)
    for points in (x, x + 0.5):
        seen = np.floor(points) if family.integer else points
        assert_close(family.cdf(points, *args), reference.cdf(seen), 1e-6)
        assert_close(family.sf(points, *args), reference.sf(seen), 1e-6)


@every_family
def test_values_at_infinity(family, args, reference):
    line = np.array([-np.inf, np.inf, np.nan])
    assert_close(family.cdf(line, *args), [0, 1, np.nan])
    assert_close(family.sf(line, *args), [1, 0, np.nan])
    assert (family.logpdf(line[:2], *args) < -1e200).all()
    assert_close(family.ppf(np.array([0.0, 1.0]), *args), reference.support(), atol=1e-15)


@every_family
def test_scalars_and_grids_agree(family, args, reference):
    grid = [np.full((2, 1), arg) for arg in args]
    x = reference.ppf(LEVELS)
    for method, points in (
        ("logpdf", x),
        ("cdf", x),
        ("sf", x),
        ("ppf", LEVELS),
        ("approximate_quantile", LEVELS - 0.5),
    ):
        one_by_one = [float(getattr(family, method)(float(point), *args)) for point in points]
        assert_close(getattr(family, method)(points, *grid), [one_by_one] * 2, 1e-12)


@every_family
def test_far_quantiles_invert_the_tails(family, args, reference):
    low, high = reference.support()
    for q in (1e-30, 1e-100, 1e-300):
        x, y = family.ppf(q, *args), family.isf(q, *args)
        if family.integer:
            assert family.cdf(x - 1, *args) < q <= family.cdf(x, *args)
            assert family.sf(y, *args) <= q < family.sf(y - 1, *args)
            continue
        for tail, point, end in ((family.cdf, x, low), (family.sf, y, high)):
            if 1e-290 < abs(point) < 1e290 and abs(point - end) > 1e-6 * abs(point):
                assert_close(tail(point, *args), q, 1e-6)


@every_family
def test_approximate_quantiles_are_near_their_scores(family, args, reference):
    z = np.linspace(-37, 37, 297)
    x = family.approximate_quantile(z, *args)
    low, high = reference.support()
    assert np.isfinite(x).all() and (np.diff(x) >= 0).all() and low <= x[0] and x[-1] <= high

    def score(x):
        return np.where(
            family.cdf(x, *args) < 0.5,
            special.ndtri(family.cdf(x, *args)),
            -special.ndtri(family.sf(x, *args)),
        )

    # Each value stands for the scores from the float, or whole number, before it to the one after.
    tolerance = 4 * np.spacing(np.abs(x)) + 2e-299
    before, after = (np.round(x) - 1, np.round(x)) if family.integer else (x - tolerance, x + tolerance)
    score_error = np.maximum(np.minimum(score(before), 38) - z, z - np.maximum(score(after), -38))
    assert (score_error <= 1.1 + np.abs(z) / 3)[np.abs(x) < 1e299].all()


@every_family
def test_an_invalid_parameter_gives_nan(family, args, reference):
    for name in family.constraints:
        if name != "low":
            bad = [
                -50.0 if parameter == name else arg
                for parameter, arg in zip(family.parameters, args, strict=True)
            ]
            for method in (
                family.logpdf,
                family.cdf,
                family.sf,
                family.ppf,
                family.isf,
                family.approximate_quantile,
            ):
                assert np.isnan(method(0.5, *bad)), (name, method)


@pytest.mark.parametrize(
    ("name", "args", "value"),
    [
        ("Poisson", (0,), 0),
        ("Bernoulli", (0,), 0),
        ("Bernoulli", (1,), 1),
        ("Binomial", (0, 0.3), 0),
        ("Binomial", (4, 0), 0),
        ("Binomial", (4, 1), 4),
        ("Geometric", (1,), 0),
        ("NegativeBinomial", (2, 1), 0),
        ("Hypergeometric", (5, 5, 3), 3),
        ("Hypergeometric", (0, 0, 0), 0),
        ("DiscreteUniform", (3, 3), 3),
        ("Categorical", (0, 1, 0), 1),
    ],
)
def test_a_degenerate_count(name, args, value):
    family, x, args = FAMILIES[name], np.arange(-1.0, 6), tuple(map(float, args))
    assert_close(np.exp(family.logpdf(x, *args)), x == value)
    assert_close(family.cdf(x, *args), x >= value)
    assert_close(family.sf(x, *args), x < value)
    assert_close(family.ppf(LEVELS, *args), value)
    assert_close(family.isf(LEVELS, *args), value)
    assert_close(family.approximate_quantile(np.array([-9.0, 0, 9]), *args), value)


def test_many_integer_quantiles():
    rng = np.random.default_rng(2)
    q, mean = rng.random(3000), np.exp(rng.uniform(-5, 12, 3000))
    assert_close(POISSON.ppf(q, mean), stats.poisson.ppf(q, mean))
    assert_close(POISSON.ppf(q, 7.0), stats.poisson.ppf(q, 7))
    assert_close(POISSON.isf(q, 7.0), stats.poisson.isf(q, 7))


def test_a_categorical_row_is_rescaled_only_if_near_one():
    assert_close(FAMILIES["Categorical"].cdf(0.0, 0.33, 0.33, 0.33), 1 / 3)
    assert np.isnan(FAMILIES["Categorical"].cdf(0.0, 0.5, 0.4))


@pytest.mark.parametrize("bounds", [(-1, 2), (0, np.inf), (40, 41), (-np.inf, -40), (200, np.inf), (-30, 30)])
def test_truncated_normal(bounds):
    family, reference, args = get_truncated(NORMAL), stats.truncnorm(*bounds), (0.0, 1.0, *map(float, bounds))
    x = reference.ppf(LEVELS[1:])
    assert_close(family.ppf(LEVELS[1:], *args), x)
    assert_close(family.isf(1 - LEVELS[1:], *args), x)
    assert_close(family.approximate_quantile(special.ndtri(LEVELS[1:]), *args), x)
    assert_close(family.cdf(x, *args), reference.cdf(x), 1e-7)
    assert_close(family.sf(x, *args), reference.sf(x), 1e-7)
    assert_close(family.logpdf(x, *args), reference.logpdf(x), atol=1e-9)


@pytest.mark.parametrize(
    ("mean", "low", "high"),
    [(3, 1, np.inf), (3, 1.5, 6), (3, 400, np.inf), (1e4, 14500, 15000), (1e4, 0, 5000)],
)
def test_truncated_poisson_against_its_sum(mean, low, high):
    family, args = get_truncated(POISSON), (float(mean), float(low), float(high))
    k = np.arange(np.ceil(low), min(high, low + 6000) + 1)
    p = special.softmax(stats.poisson.logpmf(k, mean))
    assert_close(np.exp(family.logpdf(k, *args)), p, 1e-5, 1e-300)
    assert_close(family.cdf(k, *args), np.cumsum(p), 1e-5, 1e-12)
    assert_close(family.sf(k, *args), 1 - np.cumsum(p), 1e-5, 1e-12)
    assert_close(family.ppf(LEVELS, *args), k[np.searchsorted(np.cumsum(p), LEVELS)])


def test_truncated_gamma_past_underflow():
    # Gamma(2) has the survival function (1 + x) exp(-x).
    family, args, x = get_truncated(GAMMA), (2.0, 1.0, 1000.0, np.inf), np.array([1000.5, 1003, 1020])
    expected = (1 + x) / 1001 * np.exp(1000 - x)
    assert_close(family.sf(x, *args), expected, 1e-6)
    assert_close(family.isf(expected, *args), x)


def test_truncation_on_a_grid_of_parameters():
    mean, x = np.array([[-60.0], [0.3], [9.0]]), np.array([0.001, 0.5, 0.99])
    reference = stats.truncnorm(-mean, 1 - mean, loc=mean)
    assert_close(get_truncated(NORMAL).cdf(x, mean, 1.0, 0.0, 1.0), reference.cdf(x))
    assert_close(get_truncated(NORMAL).ppf(x, mean, 1.0, 0.0, 1.0), reference.ppf(x), 1e-6)
    assert np.isnan(get_truncated(GAMMA).cdf(1.0, 2.0, 1.0, -3.0, -1.0))


def test_families_survive_pickling():
    for family in (*FAMILIES.values(), get_truncated(NORMAL)):
        copy = pickle.loads(pickle.dumps(family))
        assert copy == family and hash(copy) == hash(family)
    assert get_truncated(NORMAL) != NORMAL


def test_the_upper_tail_of_a_very_large_count():
    k = 1e8 + 6e4  # six sds out; the sum of the probabilities carries rounding near 1e-6
    assert_close(POISSON.sf(k, 1e8), np.exp(POISSON.logpdf(k + np.arange(1.0, 6e4), 1e8)).sum(), 1e-5)


@every_family
def test_any_family_can_be_truncated(family, args, reference):
    low, high = reference.ppf([0.2, 0.9])
    if family.name != "Categorical":
        kept, args, x = get_truncated(family), (*args, low, high), reference.ppf([0.3, 0.6, 0.8])
        below = reference.cdf(low - family.integer)
        expected = (reference.cdf(x) - below) / (reference.cdf(high) - below)
        assert_close(kept.cdf(x, *args), expected, 1e-6)
        assert_close(kept.sf(x, *args), 1 - expected, 1e-6, 1e-12)
        assert_close(kept.ppf(expected - 1e-9 * family.integer, *args), x, 1e-5)
