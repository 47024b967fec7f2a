"""Each function's declared facts agree with its values."""

import numpy as np
import pytest

from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.functions import FUNCTIONS
from finebayes.expressions.parse import parse_formula

X = np.array([0.11, 0.35, 0.6, 0.92])  # inside every domain


@pytest.mark.parametrize("name", [name for name, function in FUNCTIONS.items() if function.derivative])
def test_the_derivative_matches_a_central_difference(name):
    function = FUNCTIONS[name]
    expected = (function.evaluate(X + 1e-6) - function.evaluate(X - 1e-6)) / 2e-6
    np.testing.assert_allclose(evaluate(parse_formula(function.derivative), {"x": X}), expected, rtol=1e-7)


@pytest.mark.parametrize("name", [name for name, function in FUNCTIONS.items() if function.inverse])
def test_the_inverse_returns_the_argument(name):
    function = FUNCTIONS[name]
    np.testing.assert_allclose(evaluate(parse_formula(function.inverse), {"y": function.evaluate(X)}), X)


@pytest.mark.parametrize("name", [name for name, function in FUNCTIONS.items() if function.breakpoints])
def test_a_function_is_monotonic_between_its_breakpoints(name):
    first, spacing = FUNCTIONS[name].breakpoints
    for period in (-3, 0, 2):
        steps = np.diff(FUNCTIONS[name].evaluate(first + spacing * (period + np.linspace(0.01, 0.99, 50))))
        assert (steps >= 0).all() or (steps <= 0).all()
