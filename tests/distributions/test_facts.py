"""The facts that families declare, and their accuracy at very large counts."""

import math
import pickle
from decimal import Decimal, localcontext

import numpy as np
import pytest

from finebayes.distributions.registry import FAMILIES
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.facts import instantiate_fact
from finebayes.expressions.fold import fold_constants
from finebayes.expressions.parse import parse_formula
from finebayes.expressions.tree import Number
from finebayes.passes.merge_draws import merge_draws

DRAWS = """Normal(1, 2); Cauchy(1, 2); Logistic(1, 2); Laplace(1, 2); Gumbel(1, 2); StudentT(3, 1, 2);
Exponential(rate=2); Gamma(3, rate=2); Weibull(2, 3); Pareto(3, 2); GeneralizedPareto(0.2, 1, 2);
ChiSquared(3); InverseGamma(3, 2); Uniform(1, 3); Triangular(1, 2, 5); PERT(1, 2, 5); Poisson(2);
Binomial(3, 0.4); NegativeBinomial(2, 0.6); Geometric(0.6); Bernoulli(0.3)"""
TEXTS = [text.strip() for text in DRAWS.split(";")]
LEVELS = np.array([0.05, 0.4, 0.9])


def call_family(draw, method, x):
    with np.errstate(all="ignore"):
        return getattr(draw.family, method)(x, *(evaluate(arg, {}) for arg in draw.args))


@pytest.mark.parametrize("text", [t for t in TEXTS if (f := parse_formula(t).family).locations or f.scales])
def test_location_and_scale_parameters_move_the_quantiles(text):
    draw = parse_formula(text)
    shift = 5 if draw.family.locations else 0
    moved = merge_draws(parse_formula(f"3 * {text} + {shift}"), lambda _: True)
    np.testing.assert_allclose(
        call_family(moved, "ppf", LEVELS), 3 * call_family(draw, "ppf", LEVELS) + shift
    )


@pytest.mark.parametrize("text", [text for text in TEXTS if parse_formula(text).family.repeated_sum])
def test_a_repeated_sum_is_the_convolution(text):
    draw = parse_formula(text)
    total = fold_constants(instantiate_fact(draw.family.repeated_sum, draw, count=Number(2)))
    terms = call_family(draw, "ppf", (np.arange(20_000) + 0.5) / 20_000)
    expected = call_family(draw, "cdf", 3.0 - terms).mean()
    assert call_family(total, "cdf", 3.0) == pytest.approx(expected, abs=1e-4)  # the midpoint rule's error


def compute_log_factorial(n):
    """Stirling's series in 60 digits, which is exact to those for n above a million."""
    n = Decimal(n)
    return n * n.ln() - n + (2 * Decimal(math.pi) * n).ln() / 2 + 1 / (12 * n)


def test_very_large_counts_keep_their_digits():
    n, k, p = 4 * 10**14, 10**14 + 2 * 10**7, Decimal("0.25")
    with localcontext(prec=60):
        log_coefficient = compute_log_factorial(n) - compute_log_factorial(k) - compute_log_factorial(n - k)
        binomial = log_coefficient + k * p.ln() + (n - k) * (1 - p).ln()
        poisson = k * (n * p).ln() - n * p - compute_log_factorial(k)
    cases = [
        (f"Binomial({n}, 0.25)", k, float(binomial)),
        (f"Poisson({n // 4})", k, float(poisson)),
        (f"NegativeBinomial({k}, 0.25)", n - k, float(binomial) + math.log(k / n)),
        (f"Gamma({k + 1}, rate=1)", n / 4, float(poisson)),
        (f"Beta({k + 1}, {n - k + 1})", 0.25, float(binomial) + math.log(n + 1)),
    ]
    for text, x, expected in cases:
        assert call_family(parse_formula(text), "logpdf", float(x)) == pytest.approx(expected, abs=1e-7), text


def test_a_family_is_the_same_object_after_pickling():
    truncated = parse_formula("truncate(Normal(0, 1), 0, 1)").family
    for family in (*FAMILIES.values(), truncated):
        assert pickle.loads(pickle.dumps(family)) is family
