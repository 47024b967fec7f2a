"""Each rule of `merge_draws`, against the closed form of the merged distribution."""

import pytest

from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.fold import fold_constants
from finebayes.expressions.parse import parse_formula
from finebayes.expressions.tree import Draw, Name, Number, substitute
from finebayes.passes.merge_draws import merge_draws, merge_repeated_sum

INPUTS = {"x": 0.7, "y": 2.0, "z": 3.0, "switch": 1.0}


def merge_formula(text, have_same_inputs=True):
    return merge_draws(fold_constants(parse_formula(text)), lambda _: have_same_inputs)


def assert_same_draw(actual, expected_text):
    """Compare the families, and the parameters at `INPUTS` up to rounding error."""
    expected = parse_formula(expected_text)
    assert isinstance(actual, Draw) and actual.family == expected.family
    for parameter, expected_parameter in zip(actual.args, expected.args, strict=True):
        assert evaluate(parameter, INPUTS) == pytest.approx(evaluate(expected_parameter, INPUTS), rel=1e-12)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("Normal(Normal(x, 3), 4)", "Normal(x, 5)"),
        ("x + Normal(1, 3) - 2 * Normal(y, 2)", "Normal(x + 1 - 2 * y, 5)"),
        ("Normal(0, 1) - Normal(0, 1)", "Normal(0, sqrt(2))"),
        ("Normal(0, x) + Normal(0, y)", "Normal(0, sqrt(x ^ 2 + y ^ 2))"),
        ("-Normal(1, 2)", "Normal(-1, 2)"),
        ("exp(Normal(x, 2))", "LogNormal(x, 2)"),
        ("log(LogNormal(x, 2))", "Normal(x, 2)"),
        ("2 * LogNormal(1, 3) / LogNormal(x, 2) ^ 2", "LogNormal(log(2) + 1 - 2 * x, 5)"),
        ("Binomial(Poisson(y), x)", "Poisson(x * y)"),
        ("Poisson(x) + Poisson(2)", "Poisson(x + 2)"),
        ("Gamma(x, rate=2) + Exponential(rate=2)", "Gamma(x + 1, rate=2)"),
        ("4 * Gamma(x, rate=2)", "Gamma(x, rate=0.5)"),
        ("1 + 2 * Uniform(x, y)", "Uniform(1 + 2 * x, 1 + 2 * y)"),
        ("x + 2 * Logistic(1, 3)", "Logistic(x + 2, 6)"),
        ("Bernoulli(x) == 1", "Bernoulli(x)"),
        ("if(switch, Normal(1, 2), Normal(3, 2))", "Normal(1, 2)"),
        ("choose(switch, Poisson(1), Poisson(3))", "Poisson(3)"),
    ],
)
def test_merged_draw_matches_the_closed_form(formula, expected):
    assert_same_draw(merge_formula(formula), expected)


@pytest.mark.parametrize(
    "formula",
    [
        "Gamma(2, rate=1) + Gamma(2, rate=3)",
        "Poisson(1) - Poisson(2)",
        "1 + Gamma(2, rate=1)",
        "-Gumbel(0, 1)",
        "x + Uniform(0, 1)",
        "Normal(0, 1) * Normal(0, 1)",
        "Normal(0, x) + Normal(0, y) + Normal(0, z)",
        "-2 * LogNormal(0, 1)",
        "if(switch, Normal(0, 1), Cauchy(0, 1))",
        "if(Bernoulli(0.5), Normal(0, 1), Normal(1, 2))",
        "compound(Poisson(2), Normal(0, 1))",
        "compound(z, Weibull(2, 1))",
    ],
)
def test_formula_without_a_rule_is_unchanged(formula):
    assert merge_formula(formula) == fold_constants(parse_formula(formula))


def test_branches_with_different_inputs_stay_separate():
    formula = "if(switch, Normal(x, 1), Normal(y, 1))"
    assert merge_formula(formula, have_same_inputs=False) == parse_formula(formula)


def test_repeated_sum_has_a_point_mass_at_a_zero_count():
    merged = merge_repeated_sum(Name("count"), parse_formula("Exponential(rate=2)"))
    assert fold_constants(substitute(merged, {"count": Number(0)})) == Number(0)
    assert_same_draw(fold_constants(substitute(merged, {"count": Number(3)})), "Gamma(3, rate=2)")
