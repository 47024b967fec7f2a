"""Models with known posteriors, each of a kind that is difficult for a mesh."""

import math
from typing import NamedTuple

import numpy as np
from scipy import integrate, optimize, special, stats


class Case(NamedTuple):
    nodes: dict
    expected_marginals: dict
    """For each target: its state probabilities, or something with a cdf, a mean and a std."""
    evidence: dict | None = None
    log_evidence: float | None = None
    tail: float = 1e-2


class Reference:
    """A distribution given by its CDF, and by its moments if they are known."""

    def __init__(self, cdf, low, high, mean=None, std=None):
        self.cdf, self.low, self.high = np.vectorize(cdf, otypes=[float]), low, high
        self.mean, self.std = lambda: mean, lambda: std

    def ppf(self, levels):
        return np.array(
            [optimize.brentq(lambda x, q=q: self.cdf(x) - q, self.low, self.high) for q in levels]
        )


def integrate_function(function, low, high, points=None):
    return integrate.quad(function, low, high, points=points, epsabs=0, epsrel=1e-9, limit=400)[0]


def build_from_density(density, low, high, points=None):
    total = integrate_function(density, low, high, points)
    mean = integrate_function(lambda x: x * density(x), low, high, points) / total
    variance = integrate_function(lambda x: (x - mean) ** 2 * density(x), low, high, points) / total

    def cdf(x):
        return (
            integrate_function(density, low, x, [p for p in points or () if p < x] or None) / total
            if x > low
            else 0.0
        )

    return Reference(cdf, low, high, mean, math.sqrt(variance))


def build_boolean(p):
    return {"false": 1 - p, "true": p}


def normal_pdf(x):
    return math.exp(-x * x / 2) / math.sqrt(2 * math.pi)


N, U, E = "Normal(0, 1)", "Uniform(0, 1)", "Exponential(rate=1)"
normal_cdf = special.ndtr


def _build_uniform_sum(n):
    return Case(
        {**{f"u{i}": U for i in range(n)}, "s": " + ".join(f"u{i}" for i in range(n))},
        {"s": stats.irwinhall(n)},
    )


def _build_gamma_sum(n, observed):
    nodes = {**{f"e{i}": E for i in range(n)}, "s": " + ".join(f"e{i}" for i in range(n))}
    return Case(
        nodes, {"e0": stats.beta(1, n - 1, scale=observed)}, {"s": observed}, stats.gamma(n).logpdf(observed)
    )


def _build_walk(n, observed):
    nodes = {"x1": N} | {f"x{i}": f"Normal(x{i - 1}, 1)" for i in range(2, n + 1)}
    distribution = stats.norm(observed / n, math.sqrt(1 - 1 / n))
    return Case(
        nodes, {"x1": distribution}, {f"x{n}": observed}, stats.norm(0, math.sqrt(n)).logpdf(observed)
    )


def _compute_two_of_three_cdf(x):
    p = 1 - math.exp(-x)
    return 3 * p * p - 2 * p**3


def _compute_bridge_cdf(x):
    p = math.exp(-x)
    return 1 - (2 * p**2 + 2 * p**3 - 5 * p**4 + 2 * p**5)


def _build_rare_load(margin):
    p = normal_cdf(-margin / math.sqrt(2))
    nodes = {"load": N, "strength": f"Normal({margin}, 1)", "fails": "load > strength"}
    distribution = build_from_density(
        lambda x: normal_pdf(x) * normal_cdf(x - margin) / p, margin / 2 - 8, margin / 2 + 8
    )
    return Case(nodes, {"fails": build_boolean(p)} if p > 1e-12 else {"load": stats.norm()}), Case(
        nodes, {"load": distribution}, {"fails": "true"}, math.log(p)
    )


def _build_floored(formula, inverse):
    """The formula is 0 for half of a, whatever b is. `inverse` gives a elsewhere."""

    def cdf(y):
        return integrate.quad(lambda b: special.ndtr(inverse(y, b)), 1, 2)[0]

    return Case(
        {"a": N, "b": "Uniform(1, 2)", "y": formula, "nothing": "y == 0"},
        {"nothing": {"true": 0.5 / cdf(0.7)}},
        {"y": "<0.7"},
        math.log(cdf(0.7)),
    )


def _build_regression():
    years = np.arange(1995.0, 2015)
    observed, design = np.round(0.3 * (years - 1990) + np.sin(years), 2), np.stack([years**0, years], axis=1)
    covariance = np.linalg.inv(design.T @ design + np.diag([1e-6, 1.0]))
    mean = covariance @ design.T @ observed
    nodes = {"a": "Normal(0, 1000)", "b": N, "later": "a + 2030 * b"}
    nodes |= {f"y{year:.0f}": f"Normal(a + b * {year}, 1)" for year in years}
    rows = {"a": np.array([1, 0]), "b": np.array([0, 1]), "later": np.array([1, 2030])}
    expected_marginals = {
        node: stats.norm(row @ mean, math.sqrt(row @ covariance @ row)) for node, row in rows.items()
    }
    return Case(
        nodes, expected_marginals, {f"y{year:.0f}": y for year, y in zip(years, observed, strict=True)}
    )


def _compute_weibull_log_likelihood(shape):
    return (math.log(shape) + (shape - 1) * np.log(_LIVES) - _LIVES**shape).sum()


def _compute_compound_cdf(x, rate=4.0):
    counts = np.arange(1, 60)
    return math.exp(-rate) + stats.poisson(rate).pmf(counts) @ special.gammainc(counts, x) if x >= 0 else 0.0


CASES = {
    "two uniforms": lambda: _build_uniform_sum(2),
    "six uniforms": lambda: _build_uniform_sum(6),
    "observed sum": lambda: _build_gamma_sum(2, 3.0),
    "observed long sum": lambda: _build_gamma_sum(8, 20.0),
    "sum observed far out": lambda: _build_gamma_sum(4, 90.0),
    "sum observed near zero": lambda: _build_gamma_sum(4, 1e-4),
    "walk far out": lambda: _build_walk(8, 40.0),
    "walk very far out": lambda: _build_walk(4, 120.0),
    "rare failure": lambda: _build_rare_load(9.5)[0],
    "rare diagnosis": lambda: _build_rare_load(9.5)[1],
    "very rare diagnosis": lambda: _build_rare_load(16)[1],
    "rare sum": lambda: Case(
        {"a": E, "b": E, "c": E, "f": "a + b + c > 28"}, {"f": build_boolean(stats.gamma(3).sf(28))}
    ),
    "diagnosis from a rare sum": lambda: Case(
        {"a": N, "b": N, "c": N, "s": "a + b + c"},
        {"a": build_from_density(lambda x: normal_pdf(x) * normal_cdf((x - 11) / 2**0.5) * 1e9, -3, 11)},
        {"s": ">11"},
        special.log_ndtr(-11 / 3**0.5),
    ),
    "far tail": lambda: Case({"a": E, "b": E, "c": E, "s": "a + b + c"}, {"s": stats.gamma(3)}, tail=1e-9),
    "square": lambda: Case({"x": N, "y": "x ^ 2"}, {"y": stats.chi2(1)}),
    "sum of squares": lambda: Case({"a": N, "b": N, "y": "a * a + b ^ 2"}, {"y": stats.chi2(2)}),
    "radius": lambda: Case({"a": N, "b": N, "c": N, "r": "sqrt(a^2 + b^2 + c^2)"}, {"r": stats.chi(3)}),
    "product of normals": lambda: Case(
        {"a": N, "b": N, "y": "a * b"},
        {
            "y": Reference(
                lambda x: 0.5 + math.copysign(special.iti0k0(abs(x))[1], x) / math.pi, -30, 30, 0, 1
            )
        },
    ),
    "parabola": lambda: Case({"x": U, "y": "x * (1 - x)"}, {"y": stats.beta(1, 0.5, scale=0.25)}),
    "sine": lambda: Case({"x": "Uniform(0, 6 * pi)", "y": "sin(x)"}, {"y": stats.arcsine(-1, 2)}),
    "wave": lambda: Case({"u": U, "v": U, "z": "sqrt(-2 * log(u)) * cos(2 * pi * v)"}, {"z": stats.norm()}),
    "share": lambda: Case(
        {"a": "Gamma(2, rate=1)", "b": "Gamma(0.7, rate=1)", "c": E, "t": "a + b + c", "s": "a / t"},
        {"s": stats.beta(2, 1.7), "t": stats.gamma(3.7)},
    ),
    "ratio without a mean": lambda: Case({"a": N, "b": N, "r": "a / b"}, {"r": stats.cauchy()}),
    "ratio without a variance": lambda: Case(
        {"z": N, "v": "ChiSquared(2)", "t": "z / sqrt(v / 2)"}, {"t": stats.t(2)}
    ),
    "heavy but finite": lambda: Case(
        {"w": "Gamma(1.5, rate=1.5)", "t": "Normal(0, 1 / sqrt(w))"}, {"t": stats.t(3)}
    ),
    "pareto": lambda: Case({"x": "Pareto(1.5, 2)"}, {"x": stats.pareto(1.5, scale=2)}),
    "lomax": lambda: Case({"r": "Gamma(0.8, rate=1)", "x": "Exponential(rate=r)"}, {"x": stats.lomax(0.8)}),
    "wide lognormal": lambda: Case(
        {"m": "Normal(0, 2)", "x": "LogNormal(m, 2)"}, {"x": stats.lognorm(8**0.5)}
    ),
    "tiny shape": lambda: Case(
        {"a": "Gamma(0.05, rate=1)", "b": "Gamma(0.1, rate=1)", "s": "a + b"}, {"s": stats.gamma(0.15)}
    ),
    "two of three": lambda: Case(
        {"a": E, "b": E, "c": E, "t": "max(min(a, b), min(a, c), min(b, c))"},
        {"t": Reference(_compute_two_of_three_cdf, 0, 40, 5 / 6, 13**0.5 / 6)},
    ),
    "observed two of three": lambda: Case(
        {"a": E, "b": E, "c": E, "t": "max(min(a, b), min(a, c), min(b, c))", "first": "a < 0.999"},
        {"first": build_boolean(-math.expm1(-0.999) / -math.expm1(-1) / 3)},
        {"t": 1.0},
        math.log(6 * -math.expm1(-1)) - 2,
    ),
    "bridge": lambda: Case(
        {
            **dict.fromkeys("abcde", E),
            "t": "max(min(a, d), min(b, e), min(a, c, e), min(b, c, d))",
            "f": "t < 0.1",
        },
        {"t": Reference(_compute_bridge_cdf, 0, 40, 49 / 60), "f": build_boolean(_compute_bridge_cdf(0.1))},
    ),
    "tie": lambda: Case(
        {
            "p": E,
            "a": "Exponential(rate=2)",
            "b": "Exponential(rate=3)",
            "x": "min(p, a)",
            "y": "min(p, b)",
            "tie": "x == y",
        },
        {"tie": build_boolean(1 / 6)},
    ),
    "observed maximum": lambda: Case(
        {"a": U, "b": U, "m": "max(a, b)"},
        {"a": Reference(lambda x: x / 1.2 if x < 0.6 else 1.0, 0, 1, 0.45, math.sqrt(0.24 - 0.45**2))},
        {"m": 0.6},
        math.log(1.2),
    ),
    "observed shared cause": lambda: Case(
        {"p": E, "a": E, "b": E, "x": "min(p, a)", "y": "min(p, b)", "early": "p < 1.01"},
        {"early": build_boolean(1.0)},
        {"x": 1.0, "y": 1.0},
        -3.0,
    ),
    "observed square": lambda: Case(
        {"x": "Normal(1, 1)", "y": "x ^ 2", "up": "x > 0"},
        {"up": build_boolean(normal_pdf(1) / (normal_pdf(1) + normal_pdf(3)))},
        {"y": 4},
        math.log((normal_pdf(1) + normal_pdf(3)) / 4),
    ),
    "observed radius": lambda: Case(
        {"a": N, "b": N, "r": "a ^ 2 + b ^ 2"}, {"a": stats.arcsine(-2, 4)}, {"r": 4}, stats.chi2(2).logpdf(4)
    ),
    "observed ratio": lambda: Case(
        {"a": E, "b": E, "r": "a / b"}, {"b": stats.gamma(2, scale=1 / 4)}, {"r": 3}, -2 * math.log(4)
    ),
    "observed point mass": lambda: Case(
        {"c": "Bernoulli(0.3) == 1", "x": "if(c, Exponential(rate=1), max(Normal(0, 1), 0))"},
        {"c": build_boolean(0.0)},
        {"x": 0},
        math.log(0.35),
    ),
    "observed beside a point mass": lambda: Case(
        {"c": "Bernoulli(0.3) == 1", "x": "if(c, Exponential(rate=1), max(Normal(0, 1), 0))"},
        {"c": build_boolean(0.3 / math.e / (0.3 / math.e + 0.7 * normal_pdf(1)))},
        {"x": 1},
        math.log(0.3 / math.e + 0.7 * normal_pdf(1)),
    ),
    "observed switch of scale": lambda: Case(
        {"a": N, "b": E, "up": "a > 0", "y": "if(a > 0, 4, 1) * b"},
        {"up": build_boolean(1 / (1 + 4 * math.exp(-1.5)))},
        {"y": 2},
        math.log(math.exp(-0.5) / 8 + math.exp(-2) / 2),
    ),
    "child beyond floating point": lambda: Case(
        {"x": "InverseGamma(6, 1)", "y": "tanh(6 * x)"}, {"x": stats.invgamma(6), "y": None}
    ),
    "small uniform difference": lambda: Case(
        {"x": U, "y": "Uniform(x - 0.001, x + 0.001)", "g": "y > x + 0.0005"}, {"g": build_boolean(0.25)}
    ),
    "thin ridge": lambda: Case(
        {"a": N, "b": N, "y": "Normal(a + b, 1e-4)"},
        {"a": stats.norm(0.5, 0.5**0.5), "b": stats.norm(0.5, 0.5**0.5)},
        {"y": 1},
        stats.norm(0, 2**0.5).logpdf(1),
    ),
    "ridge from data": lambda: Case(
        {"a": N, "b": N, "y": "Normal(a + 100 * b, 0.1)", "z": "Normal(a + 101 * b, 0.1)"},
        {"a": stats.norm(0, np.linalg.inv([[201, 20100], [20100, 2020101]])[0, 0] ** 0.5), "b": None},
        {"y": 0, "z": 0},
    ),
    "uncentred regression": _build_regression,
    "a rounded value that rests on a step": lambda: Case(
        {"k": "Bernoulli(0.3)", "a": N, "y": "floor(k * a)", "negative": "y < 0"},
        {"negative": {"true": 0.15}},
    ),
    "a floor at zero, divided": lambda: _build_floored("max(a, 0) / b", lambda y, b: y * b),
    "a floor at zero, raised": lambda: _build_floored("max(a, 0) ^ b", lambda y, b: y ** (1 / b)),
    "small difference": lambda: Case(
        {"x": N, "a": "Normal(x, 1e-3)", "b": "Normal(x, 1e-3)", "d": "a - b"},
        {"d": stats.norm(0, 2**0.5 * 1e-3), "a": stats.norm()},
    ),
    "small ratio": lambda: Case(
        {"x": "LogNormal(0, 1)", "y": "LogNormal(log(x), 0.01)", "r": "y / x"},
        {"r": stats.lognorm(0.01), "y": stats.lognorm(1.0001**0.5)},
    ),
    "funnel": lambda: Case(
        {"v": "Normal(0, 3)", "x": "Normal(0, exp(v / 2))"},
        {
            "x": Reference(
                lambda x: integrate_function(
                    lambda z: normal_pdf(z) * normal_cdf(x / math.exp(1.5 * z)), -9, 9
                ),
                -1e4,
                1e4,
                0,
                math.exp(2.25),
            )
        },
    ),
    "moving edge": lambda: Case(
        {"x": U, "y": "Uniform(0, x)"},
        {"y": Reference(lambda y: y - special.xlogy(y, y), 0, 1, 0.25, 7**0.5 / 12)},
    ),
    "edge from data": lambda: Case(
        {"top": "Pareto(2, 1)", "y": {"formula": "Uniform(0, top)", "data": [3, 7, 5, 1]}},
        {"top": stats.pareto(6, scale=7)},
    ),
    "narrow gamma": lambda: Case(
        {"r": "Gamma(5, rate=1)", "y": "Gamma(1e5, rate=r)"},
        {"y": stats.betaprime(1e5, 5), "r": stats.gamma(5)},
    ),
    "large counts": lambda: Case(
        {"r": "Gamma(20, rate=1e-4)", "n": "Poisson(r)"}, {"n": stats.nbinom(20, 1e-4 / (1 + 1e-4))}
    ),
    "sum of counts": lambda: Case(
        {"a": "Binomial(4000, 0.3)", "b": "Binomial(9000, 0.3)", "s": "a + b"}, {"s": stats.binom(13000, 0.3)}
    ),
    "observed sum of counts": lambda: Case(
        {"a": "Binomial(4000, 0.3)", "b": "Binomial(9000, 0.3)", "s": "a + b"},
        {"a": stats.hypergeom(13000, 4000, 4100)},
        {"s": 4100},
        stats.binom(13000, 0.3).logpmf(4100),
    ),
    "a million values": lambda: Case(
        {"n": "DiscreteUniform(1, 1000000)", "k": "Binomial(n, 0.001)"},
        {"n": stats.nbinom(51, 0.001, loc=50)},
        {"k": 50},
    ),
    "scaled million": lambda: Case(
        {"n": "DiscreteUniform(1, 1000000)", "c": "2.5 * n"},
        {
            "c": Reference(
                lambda x: math.floor(x / 2.5) / 1e6, 0, 2.5e6, 1250001.25, 2.5 * ((1e12 - 1) / 12) ** 0.5
            )
        },
    ),
    "ratio of counts": lambda: Case(
        {"a": "Poisson(300)", "b": "Poisson(500)", "r": "a / (a + b)"},
        {
            "r": Reference(
                lambda x: (
                    stats.poisson(800).pmf(n := np.arange(500, 1100)) @ stats.binom.cdf(x * n, n, 3 / 8)
                ),
                0,
                1,
                3 / 8,
            )
        },
    ),
    "comb": lambda: Case(
        {"k": "Poisson(30)", "x": "Normal(k, 0.2)"},
        {
            "x": Reference(
                lambda x: stats.poisson(30).pmf(k := np.arange(99)) @ normal_cdf((x - k) / 0.2),
                0,
                99,
                30,
                30.04**0.5,
            )
        },
    ),
    "floor": lambda: Case(
        {"x": "Exponential(rate=0.002)", "k": "floor(x)"}, {"k": stats.geom(-math.expm1(-0.002), loc=-1)}
    ),
    "observed floor": lambda: Case({"x": E, "k": "floor(x)"}, {"x": stats.truncexpon(1, loc=2)}, {"k": 2}),
    "observed remainder": lambda: Case(
        {"x": E, "r": "mod(x, 2)", "first": "x < 2"},
        {"first": build_boolean(1 - math.exp(-2))},
        {"r": 0.5},
        stats.truncexpon(2).logpdf(0.5),
    ),
    "remainder": lambda: Case({"x": E, "r": "mod(x, 2)"}, {"r": stats.truncexpon(2)}),
    "compound": lambda: Case(
        {"s": "compound(Poisson(4), Exponential(rate=1))"},
        {"s": Reference(_compute_compound_cdf, -1, 90, 4, 8**0.5)},
    ),
    "compound of any family": lambda: Case(
        {"s": "compound(Poisson(4), Weibull(1, 1))"},
        {"s": Reference(_compute_compound_cdf, -1, 90, 4, 8**0.5)},
        tail=1e-6,
    ),
    "observed compound": lambda: Case(
        {"n": "DiscreteUniform(1, 2)", "s": "compound(n, Weibull(1, 1))", "two": "n == 2"},
        {"two": build_boolean(0.75)},
        {"s": 3},
        math.log(2) - 3,
    ),
    "far modes": lambda: Case(
        {"x": "if(Bernoulli(0.001) == 1, Normal(1e4, 0.01), Normal(0, 1))"},
        {
            "x": Reference(
                lambda x: 0.999 * normal_cdf(x) + 0.001 * normal_cdf((x - 1e4) * 100),
                -9,
                2e4,
                10,
                (0.999 + 1e5 - 100) ** 0.5,
            )
        },
    ),
    "needle modes": lambda: Case(
        {"x": "Normal(0.3, 2)", "y": "Normal(x ^ 2, 1e-5)", "up": "x > 0"},
        {"up": build_boolean(normal_pdf(0.85) / (normal_pdf(0.85) + normal_pdf(1.15)))},
        {"y": 4},
    ),
    "many modes": lambda: Case(
        {"x": "Normal(0, 5)", "y": "Normal(sin(x), 0.05)"},
        {
            "x": build_from_density(
                lambda x: normal_pdf(x / 5) * normal_pdf((math.sin(x) - 0.5) / 0.05),
                -35,
                35,
                [k * math.pi + (-1) ** k * math.pi / 6 for k in range(-10, 11)],
            )
        },
        {"y": 0.5},
    ),
    "cliff beside the peak": lambda: Case(
        {"k": "LogNormal(0, 1)", "y": {"formula": "Weibull(k, 1)", "data": list(_LIVES)}},
        {
            "k": build_from_density(
                lambda k: (
                    normal_pdf(math.log(k))
                    / k
                    * math.exp(_compute_weibull_log_likelihood(k) - _compute_weibull_log_likelihood(1.5))
                ),
                1,
                2,
            )
        },
    ),
    "steep switch": lambda: Case(
        {"x": N, "b": "Bernoulli(logistic(500 * (x - 0.3))) == 1"},
        {
            "b": build_boolean(
                integrate_function(
                    lambda x: normal_pdf(x) * special.expit(500 * (x - 0.3)), -1, 9, [0.25, 0.3, 0.35]
                )
            )
        },
    ),
    "prior against data": lambda: Case(
        {"m": N, "y": {"formula": "Cauchy(m, 0.1)", "data": [15.0] * 20}},
        {
            "m": build_from_density(
                lambda x: math.exp(112 - x * x / 2) / (1 + 100 * (x - 15) ** 2) ** 20, 0, 16, [14.8, 15, 15.2]
            )
        },
    ),
    "never": lambda: Case(
        {"c": "Bernoulli(0.5) == 1", "t": "min(if(c, Exponential(rate=1), inf), Exponential(rate=1))"},
        {
            "t": Reference(
                lambda x: 1 - (math.exp(-x) + math.exp(-2 * x)) / 2, 0, 50, 0.75, (1.25 - 0.5625) ** 0.5
            )
        },
    ),
    "zero times": lambda: Case(
        {"x": "Bernoulli(0.4) * Exponential(rate=1) * Uniform(1, 1.000001)"},
        {"x": Reference(lambda x: 1 - 0.4 * math.exp(-x) if x >= 0 else 0.0, -1, 50, 0.4, 0.8)},
    ),
    "large offset": lambda: Case(
        {"a": "Normal(1e9, 1)", "b": "Laplace(a, 1e-3)"}, {"b": stats.norm(1e9, 1), "a": stats.norm(1e9, 1)}
    ),
    "three-point estimate": lambda: Case(
        {"l": "Uniform(0, 1)", "h": "Uniform(4, 6)", "x": "Triangular(l, 2, h)"},
        {"x": Reference(lambda x: stats.triang.cdf(x, (2 - _L) / (_H - _L), _L, _H - _L).mean(), 0, 6, 2.5)},
    ),
}
_LIVES = stats.weibull_min(1.5).ppf((np.arange(700) + 0.5) / 700)
_L, _H = np.ix_((np.arange(400) + 0.5) / 400, 4 + (np.arange(400) + 0.5) / 200)


def compute_worst_error(posterior, case):
    """The largest error, in units where `tol` is the limit, and what it is in."""
    errors = [(0.0, "")]
    if case.log_evidence is not None:
        errors.append((abs(posterior.log_evidence - case.log_evidence) / 10, "log_evidence"))
    for node, expected in case.expected_marginals.items():
        actual = posterior[node]
        if isinstance(expected, dict):
            errors += [
                (abs(actual.probs[s] - p) / (min(1, 10 * p) or 1), f"P({node}={s})")
                for s, p in expected.items()
            ]
        elif expected is not None:
            errors += [
                (error, f"{node} {label}")
                for label, error in _list_errors(actual, expected, case.tail, posterior.method)
            ]
    return max(errors)


def _list_errors(actual, expected, tail, method):
    x = expected.ppf([0.02, 0.13, 0.31, 0.52, 0.77, 0.98])
    x = x + 1e-9 * (x[-1] - x[0]) * isinstance(expected, Reference)  # a root may lie just below a point mass
    yield "cdf", np.abs(actual.cdf(x) - expected.cdf(x)).max()
    far = expected.ppf([1 - tail]) * (1 + 1e-9)
    beyond = expected.sf(far) if hasattr(expected, "sf") else 1 - expected.cdf(far)
    yield "tail", (np.abs(actual.sf(far) - beyond) / (10 * np.maximum(beyond, tail))).max()
    sd = expected.std()
    scale = sd if sd is not None and math.isfinite(sd) else x[4] - x[1]
    for label, computed, true in (("mean", actual.mean(), expected.mean()), ("sd", actual.std(), sd)):
        if true is not None:
            both_missing = not math.isfinite(true) and not math.isfinite(computed)
            yield label, 0.0 if both_missing else np.nan_to_num(abs(computed - true) / scale, nan=math.inf)
    if hasattr(expected, "pdf") and method != "sample":
        dense = x[1:-1][expected.pdf(x[1:-1]) > 0.005 / scale]
        yield "pdf", np.abs(actual.pdf(dense) / expected.pdf(dense) - 1).max(initial=0) / 10
