import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from finebayes.distributions.registry import FAMILIES
from finebayes.expressions.algebra import count_occurrences, simplify
from finebayes.expressions.branches import split_branches
from finebayes.expressions.calculus import differentiate, invert
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.parse import parse_formula
from finebayes.expressions.tree import Draw, Name, Number, call

POINTS = dict(zip("abc", np.random.default_rng(0).uniform(0.3, 2, (3, 40)), strict=True))
SHAPES = [
    "({} + {})",
    "({} - {})",
    "({} * {})",
    "min({}, {})",
    "max({}, {})",
    "abs({} - {})",
    "if(a > b, {}, {})",
]
SHAPES += ["({} / (3 + abs({})))", "(tanh({}) * logistic({}))", "(sin({}) + {} ^ 2)"]
formulas = st.recursive(
    st.sampled_from(["a", "b", "c", "2", "0.5"]),
    lambda inner: st.builds(str.format, st.sampled_from(SHAPES), inner, inner),
    max_leaves=7,
).map(parse_formula)
seeded = settings(derandomize=True, deadline=None, max_examples=200)


def evaluate_formula(expr, **changes):
    return evaluate(expr, POINTS | changes) + np.zeros(40)


@seeded
@given(formulas)
def test_simplifying_keeps_the_value(expr):
    assert evaluate_formula(simplify(expr)) == pytest.approx(evaluate_formula(expr), abs=1e-10)


def test_negative_zero_shares_the_value_of_zero_as_well_as_its_cache_key():
    assert not np.signbit(Number(-0.0).value)


def test_simplify_keeps_the_identity_of_a_draw_that_equals_an_earlier_one():
    for _ in range(2):
        draw = Draw(FAMILIES["Normal"], (Name("a"), Number(1)))
        assert simplify(call("abs", draw)).args[0] is draw


@seeded
@given(formulas)
def test_one_branch_holds_at_each_point_and_gives_the_value(expr):
    branches = split_branches(expr, {"a", "b", "c"})
    assert sum(evaluate_formula(guard) for guard, _ in branches) == pytest.approx(np.ones(40))
    assert sum(
        evaluate_formula(guard) * evaluate_formula(outcome) for guard, outcome in branches
    ) == pytest.approx(evaluate_formula(expr), abs=1e-10)


@seeded
@given(formulas)
def test_the_derivative_matches_a_central_difference(expr):
    above, below = (evaluate_formula(expr, a=POINTS["a"] + step) for step in (1e-7, -1e-7))
    assert evaluate_formula(differentiate(expr, "a")) == pytest.approx(
        (above - below) / 2e-7, rel=1e-4, abs=1e-5
    )


@pytest.mark.parametrize(
    "text",
    ["b - 2 * a", "b / (a + c)", "exp(a * b) + c", "logit(a / 3)", "b ^ a", "sqrt(a) ^ 3", "tanh(log10(a))"],
)
def test_an_inverse_undoes_its_formula(text):
    expr = parse_formula(text)
    assert evaluate_formula(invert(expr, "a", Name("y")), y=evaluate_formula(expr)) == pytest.approx(
        POINTS["a"]
    )


@pytest.mark.parametrize("text", ["a * (1 - a)", "a ^ 2", "sin(a)", "min(a, b)"])
def test_a_formula_that_is_not_one_to_one_has_no_inverse(text):
    assert invert(parse_formula(text), "a", Name("y")) is None


@pytest.mark.parametrize(
    "text",
    [
        "max(min(c, a), min(c, b))",
        "max(c + a, c + b)",
        "(a + c) - (b + c)",
        "a * c / (b * c)",
        "a + c > c + b",
    ],
)
def test_a_shared_name_is_read_at_most_once(text):
    assert count_occurrences(simplify(parse_formula(text)))["c"] <= 1


def test_a_formula_in_which_nothing_cancels_keeps_its_rounding():
    assert evaluate(simplify(parse_formula("a / 10 == 0.3")), {"a": 3.0}) == 1
