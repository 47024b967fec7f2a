"""The one evaluator of formulas: it compiles a tree to a closure over arrays.

Callers silence NumPy's warnings. An engine that gives draws a meaning extends `Compiler`.
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from finebayes.distributions.family import Values
from finebayes.expressions.decimals import compute_tolerance, remove_rounding
from finebayes.expressions.functions import COMPARISONS, FUNCTIONS, STEPS
from finebayes.expressions.log_space import evaluate_in_log_space, needs_log_space
from finebayes.expressions.tree import Apply, Call, Expr, Name, Number

type Evaluator = Callable[[Any], Values]
"""Maps the values of the names to the value of a formula."""
type _ErrorEvaluator = Callable[[Any], tuple[Values, Values]]
"""Gives a value and its magnitude, as `decimals` defines that."""

_ARITHMETIC = frozenset({"add", "mul", "div", "pow", "mod"})
"""The operations whose rounding `decimals` removes."""
_TERMS_PER_ERROR = 4
"""A sum's rounding error grows with its number of terms: this many fit in `decimals.RELATIVE_ERROR`."""
_LOG_SPACE_ACCURACY = 1e-9


def evaluate(expr: Expr, values: Mapping[str, Values]) -> Values:
    """The value of a formula that holds no draw. Its comparisons and roundings are exact at decimal ties."""
    return (expr.compiled or _COMPILER.compile(expr))(values)


def evaluate_exact(expr: Expr, values: Mapping[str, Values]) -> Values:
    """As `evaluate`, for values at point masses: 0.1 * 3 gives 0.3, and 0.1 + 0.2 - 0.3 gives 0."""
    return (expr.compiled_exact or _COMPILER.compile(expr, exact=True))(values)


class Compiler:
    def compile(self, expr: Expr, *, exact: bool = False) -> Evaluator:
        """With `exact`, the evaluator removes rounding errors from its result."""
        if exact and expr.args:
            expr.compiled_exact = expr.compiled_exact or self.compile_operation(expr, exact=True)
            return expr.compiled_exact
        expr.compiled = expr.compiled or self.compile_operation(expr, exact=False)
        return expr.compiled

    def compile_operation(self, expr: Expr, *, exact: bool) -> Evaluator:
        """Compile the outermost operation, and its arguments through `compile`."""
        match expr:
            case Number(value):
                number = np.float64(value)
                return lambda _: number
            case Name(name):
                return operator.itemgetter(name)
            case Apply(function, args):
                return _bind(function, [self.compile(arg, exact=exact) for arg in args])
            case Call():
                evaluator = self._compile_call(expr, exact)
                return _guard_range(expr, evaluator) if needs_log_space(expr) else evaluator
        raise TypeError(f"{expr!r} has no value of its own")

    def _compile_call(self, expr: Call, exact: bool) -> Evaluator:
        op, function = expr.op, FUNCTIONS[expr.op].evaluate
        if op in COMPARISONS:
            return self._compile_comparison(function, *expr.args)
        if op == "mod" or (exact and op in _ARITHMETIC):
            with_magnitude = self._compile_with_magnitude(expr)
            if exact:
                return lambda values: remove_rounding(*with_magnitude(values))
            return lambda values: with_magnitude(values)[0]
        has_selector = op in ("if", "choose")
        parts = [
            self.compile(arg, exact=exact or op in STEPS or (has_selector and not index))
            for index, arg in enumerate(expr.args)
        ]
        return _bind(function, parts)

    def _compile_comparison(self, compare: Callable[..., Values], left: Expr, right: Expr) -> Evaluator:
        if isinstance(right, Number) and not left.args:  # the usual case, whose tolerance is a constant
            value, limit = self.compile(left), right.value
            tolerance = compute_tolerance(2 * abs(limit))
            return lambda values: compare(value(values), limit, tolerance)
        first, second = self._compile_with_magnitude(left), self._compile_with_magnitude(right)

        def run_comparison(values: Any) -> Values:
            (x, x_magnitude), (y, y_magnitude) = first(values), second(values)
            return compare(x, y, compute_tolerance(x_magnitude + y_magnitude))

        return run_comparison

    def _compile_with_magnitude(self, expr: Expr) -> _ErrorEvaluator:
        if not (isinstance(expr, Call) and (expr.op in _ARITHMETIC or expr.op in ("neg", "abs"))):
            leaf = self.compile(expr, exact=True)
            return lambda values: (value := leaf(values), np.abs(value))
        op, parts = expr.op, list(map(self._compile_with_magnitude, expr.args))
        return lambda values: _propagate_error(op, *zip(*[part(values) for part in parts], strict=True))


def _propagate_error(
    op: str, args: tuple[Values, ...], magnitudes: tuple[Values, ...]
) -> tuple[Values, Values]:
    """An operation's value and magnitude, from those of its arguments."""
    value = FUNCTIONS[op].evaluate(*args)
    match op:
        case "add":
            return value, sum(magnitudes) * max(len(args) / _TERMS_PER_ERROR, 1)
        case "mul":
            return value, FUNCTIONS[op].evaluate(*magnitudes)
        case "div":
            return value, (magnitudes[0] + np.abs(value) * magnitudes[1]) / np.abs(args[1])
        case "pow":
            return value, np.abs(value) * (1 + np.abs(args[1]))
        case "mod":  # a remainder just short of the divisor is 0
            magnitude = magnitudes[0] + magnitudes[1]
            return np.where(np.abs(value - args[1]) <= compute_tolerance(magnitude), 0.0, value), magnitude
    return value, magnitudes[0]


def _bind(function: Callable[..., Values], parts: list[Evaluator]) -> Evaluator:
    match parts:
        case [only]:
            return lambda values: function(only(values))
        case [first, second]:
            return lambda values: function(first(values), second(values))
    return lambda values: function(*[part(values) for part in parts])


def _guard_range(expr: Call, evaluator: Evaluator) -> Evaluator:
    """Fall back on logarithms wherever a part of the formula overflows or underflows."""

    def run_guarded(values: Any) -> Values:
        try:
            with np.errstate(over="raise", under="raise"):
                return evaluator(values)
        except FloatingPointError:
            if np.geterr()["over"] == "raise":  # an enclosing formula is guarded too, and needs to know
                raise
            with np.errstate(all="ignore"):
                direct, stable = evaluator(values), evaluate_in_log_space(expr, values)
                return np.where(
                    np.abs(direct - stable) <= _LOG_SPACE_ACCURACY * np.abs(stable), direct, stable
                )

    return run_guarded


_COMPILER = Compiler()
