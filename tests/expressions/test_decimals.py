"""Decimal ties, against exact rational arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest

from finebayes.expressions.evaluate import evaluate, evaluate_exact
from finebayes.expressions.fold import fold_constants
from finebayes.expressions.intervals import TRUE, Range
from finebayes.expressions.parse import parse_formula
from finebayes.expressions.ranges import compute_range
from finebayes.expressions.tree import Number


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("0.1 * 3", 0.3),
        ("0.1 + 0.2 - 0.3", 0),
        ("1000000.3 - 1000000", 0.3),
        ("0.1 * 3 <= 0.3", 1),
        ("1 / 3 * 3 == 1", 1),
        ("floor(0.3 / 0.1)", 3),
        ("ceil(1.1 * 10)", 11),
        ("mod(0.3, 0.1)", 0),
        ("1.1 ^ 2", 1.21),
        ("1 - 1e-15 < 1", 1),
        ("1e15 + 1 > 1e15", 1),
    ],
)
def test_constants_fold_to_their_decimal_value(formula, expected):
    assert fold_constants(parse_formula(formula)) == Number(expected)


@pytest.mark.parametrize("seed", range(20))
def test_steps_of_linear_formulas_match_rational_arithmetic(seed):
    rng = np.random.default_rng(seed)
    a, b, c = (Fraction(int(rng.integers(1, 40)), int(rng.choice([10, 100]))) for _ in range(3))
    offset = int(rng.choice([0, 1000, 10**6]))
    values = {"j": np.arange(40.0)[:, None], "k": np.arange(40.0)}
    text = f"({float(a)} * j + {offset} - {float(b)} * k - {offset})"
    exact = np.array([[a * j - b * k for k in range(40)] for j in range(40)])
    cases = {
        f"{text} <= {float(c)}": exact <= c,
        f"{text} == 0": exact == 0,
        f"max({text}, 0) > 0": exact > 0,
        f"floor({text} / {float(c)})": np.vectorize(math.floor)(exact / c),
        f"mod({text}, {float(c)}) == 0": exact % c == 0,
    }
    for formula, expected in cases.items():
        np.testing.assert_array_equal(evaluate(parse_formula(formula), values), expected, formula)
    if not offset:
        np.testing.assert_array_equal(evaluate_exact(parse_formula(text), values), exact.astype(float))


def test_a_range_keeps_its_decimal_ends():
    ranges = {"x": Range(3.0, 7.0)}
    assert compute_range(parse_formula("0.7 * x"), ranges) == Range(2.1, 4.9)
    assert compute_range(parse_formula("0.7 * x >= 2.1"), ranges) == TRUE


@pytest.mark.parametrize(
    ("formula", "x", "expected"),
    [
        ("log(1 + exp(x))", [-800, 0, 1000], [0, math.log(2), 1000]),
        ("exp(x) / (1 + exp(x))", [-1000, 0, 1000], [0, 0.5, 1]),
        ("exp(x) / (exp(x) + exp(x - 1))", [-2000, 2000], [1 / (1 + math.exp(-1))] * 2),
        ("log(exp(x) - exp(x - 1))", [900], [900 + math.log1p(-math.exp(-1))]),
        ("log10(2 ^ x * 3 ^ x)", [2000], [2000 * math.log10(6)]),
        ("exp(x) > exp(x - 1)", [-2000, 2000], [1, 1]),
    ],
)
def test_an_overflow_inside_a_formula_does_not_reach_its_value(formula, x, expected):
    with np.errstate(all="ignore"):
        actual = evaluate(parse_formula(formula), {"x": np.array(x, float)})
    np.testing.assert_allclose(actual, expected, rtol=1e-11)
