"""Sufficient statistics have the likelihood of the observations that they replace."""

import math

import pytest
from scipy import stats

from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.parse import parse_formula
from finebayes.ir.evidence import Between, Exactly
from finebayes.passes.conjugacy.patterns import match_draw
from finebayes.passes.conjugacy.pooling import can_pool, pool_observations

X = 0.3


def compute_log_likelihood(observed):
    family, parameters = observed.draw.family, [evaluate(arg, {"x": X}) for arg in observed.draw.args]
    if observed.is_censored:
        return math.log(family.sf(observed.value, *parameters))
    return family.logpdf(observed.value, *parameters)


@pytest.mark.parametrize(
    ("formula", "reference", "values", "censoring_times"),
    [
        ("Normal(x, 2)", stats.norm(X, 2), [1, 4, -2], []),
        ("Normal(1, x)", stats.norm(1, X), [1, 1.5, 0.2], []),
        ("x + 2 * Normal(1, x)", stats.norm(X + 2, 2 * X), [1, 3], []),
        ("LogNormal(x, 2)", stats.lognorm(2, scale=math.exp(X)), [0.5, 7], []),
        ("Poisson(5 * x)", stats.poisson(5 * X), [0, 3, 4], []),
        ("Binomial(7, x)", stats.binom(7, X), [0, 3, 7], []),
        ("Bernoulli(x)", stats.bernoulli(X), [0, 1, 1], []),
        ("Gamma(1.7, rate=x)", stats.gamma(1.7, scale=1 / X), [0.2, 5, 3], []),
        ("Exponential(rate=x)", stats.expon(scale=1 / X), [1, 2], [4]),
        ("Exponential(rate=x)", stats.expon(scale=1 / X), [], [4, 1]),
    ],
)
def test_pooling_preserves_the_likelihood(formula, reference, values, censoring_times):
    draw = match_draw(parse_formula(formula))
    observations = [*map(Exactly, values), *(Between(time, math.inf) for time in censoring_times)]
    assert all(can_pool(draw, observation) for observation in observations)
    primary, log_constant, sum_of_squares = pool_observations(draw, observations)
    actual = log_constant + sum(compute_log_likelihood(each) for each in (primary, sum_of_squares) if each)
    compute_logpdf = reference.logpmf if draw.family.integer else reference.logpdf
    expected = compute_logpdf(values).sum() + reference.logsf(censoring_times).sum()
    assert actual == pytest.approx(expected, rel=1e-12)  # both sides are closed forms


@pytest.mark.parametrize(
    ("formula", "observation"),
    [
        ("Poisson(x)", Exactly(1.5)),
        ("Binomial(3, x)", Exactly(4)),
        ("Binomial(n, x)", Exactly(1)),
        ("Gamma(x, rate=1)", Exactly(1)),
        ("Gamma(2, rate=x)", Between(1, math.inf)),
        ("Exponential(rate=x)", Between(1, 2)),
        ("Cauchy(x, 1)", Exactly(1)),
    ],
)
def test_impossible_or_unsupported_observations_are_not_pooled(formula, observation):
    assert not can_pool(match_draw(parse_formula(formula)), observation)
