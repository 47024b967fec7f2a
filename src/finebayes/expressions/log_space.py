"""Evaluate a formula on signed logarithms, where its intermediate values leave float64's range.

In `log(1 + exp(x))` at x = 1000, or `exp(x) / (1 + exp(x))`, the result is finite although a part overflows.
"""

import math
from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from finebayes.distributions.family import Values
from finebayes.distributions.numerics import log1mexp
from finebayes.expressions.functions import COMPARISONS, FUNCTIONS
from finebayes.expressions.tree import Call, Expr, Name, Number, walk

_TRANSPARENT = frozenset({"add", "mul", "div", "neg", "abs", "pow", "sqrt"})
"""An infinite argument makes these infinite, zero or undefined."""


class _SignedLog(NamedTuple):
    sign: Values
    log: Values

    def to_float(self) -> Values:
        return self.sign * np.exp(self.log)


def needs_log_space(expr: Call) -> bool:
    """Whether the outermost operation can bring an overflowed or underflowed argument back into range."""
    if expr.depth < 2 or not (expr.op in _TRANSPARENT or expr.op in COMPARISONS or expr.op.startswith("log")):
        return False
    exponential = list(map(is_exponential, expr.args))
    if expr.op in ("log", "log10", "sqrt", "pow"):
        can_recover = exponential[0]
    else:
        can_recover = exponential[1] if expr.op == "div" else sum(exponential) > 1
    return can_recover and all(
        type(part) in (Name, Number) or (isinstance(part, Call) and part.op in FUNCTIONS)
        for part in walk(expr)
    )


def is_exponential(expr: Expr) -> bool:
    """Whether an exponential reaches the result through arithmetic alone."""
    if not isinstance(expr, Call):
        return False
    if expr.op == "exp" or (expr.op == "pow" and expr.args[1].names):
        return True
    return expr.op in _TRANSPARENT and any(map(is_exponential, expr.args))


def evaluate_in_log_space(expr: Expr, values: Mapping[str, Values]) -> Values:
    match expr:
        case Number(value):
            return value
        case Name(name):
            return values[name]
        case Call("log" | "log10" as op, (argument,)):
            sign, log = _evaluate_log(argument, values)
            return np.where(sign < 0, np.nan, log if op == "log" else log / math.log(10))
        case Call(op, (left, right)) if op in COMPARISONS:
            difference = Call("add", (left, Call("neg", (right,))))
            return FUNCTIONS[op].evaluate(_evaluate_log(difference, values).sign, 0.0)
        case Call(op) if op in _TRANSPARENT and is_exponential(expr):
            return _evaluate_log(expr, values).to_float()
    assert isinstance(expr, Call)
    return FUNCTIONS[expr.op].evaluate(*(evaluate_in_log_space(arg, values) for arg in expr.args))


def _evaluate_log(expr: Expr, values: Mapping[str, Values]) -> _SignedLog:
    if not (isinstance(expr, Call) and is_exponential(expr)):
        value = evaluate_in_log_space(expr, values)
        return _SignedLog(np.sign(value), np.log(np.abs(value)))
    if expr.op == "exp":
        return _SignedLog(1.0, evaluate_in_log_space(expr.args[0], values))
    if expr.op in ("pow", "sqrt"):
        sign, log = _evaluate_log(expr.args[0], values)
        exponent = 0.5 if expr.op == "sqrt" else evaluate_in_log_space(expr.args[1], values)
        return _SignedLog(np.power(sign, exponent), np.where(exponent == 0, 0.0, log * exponent))
    args = [_evaluate_log(arg, values) for arg in expr.args]
    if expr.op == "add":
        return reduce(_add_logs, args)
    signs, logs = zip(*args, strict=True)
    if expr.op == "div":
        return _SignedLog(signs[0] / signs[1], logs[0] - logs[1])
    return _SignedLog(FUNCTIONS[expr.op].evaluate(*signs), sum(logs))


def _add_logs(x: _SignedLog, y: _SignedLog) -> _SignedLog:
    cancels = x.sign * y.sign < 0
    difference = np.maximum(x.log, y.log) + log1mexp(-np.abs(x.log - y.log))
    sign = np.where(x.log > y.log, x.sign, y.sign) * ~(cancels & (x.log == y.log))
    return _SignedLog(sign, np.where(cancels, difference, np.logaddexp(x.log, y.log)))
