"""Constant folding."""

import math
from collections.abc import Callable
from decimal import Decimal

import numpy as np

from finebayes.distributions.family import Values
from finebayes.expressions.decimals import parse_typed_decimals
from finebayes.expressions.evaluate import evaluate_exact
from finebayes.expressions.functions import COMPARISONS, FUNCTIONS
from finebayes.expressions.tree import Apply, Call, Expr, Number


def fold_constants(expr: Expr) -> Expr:
    if not expr.args:
        return expr
    args = tuple([fold_constants(arg) for arg in expr.args])
    return fold_call(expr.op, args) if isinstance(expr, Call) else expr.with_args(args)


def fold_call(op: str, args: tuple[Expr, ...]) -> Expr:
    """A call on arguments that are already folded. An undefined constant stays as it is written."""
    first = args[0]
    if isinstance(first, Number):
        if op == "if":
            return args[1] if first.value else args[2]
        if op == "choose" and first.value in range(len(args) - 1):
            return args[1 + int(first.value)]
        numbers = [arg.value for arg in args if isinstance(arg, Number)]
        if len(numbers) == len(args) and op in FUNCTIONS:
            value = compute_constant(op, numbers)
            if math.isfinite(value) or (math.isinf(value) and any(map(math.isinf, numbers))):
                return Number(value)
    return Call(op, args)


def fold_apply(function: Callable[..., Values], *args: Expr) -> Expr:
    """An `Apply`, or its value if every argument is a number."""
    numbers = [np.float64(arg.value) for arg in args if isinstance(arg, Number)]
    return Number(function(*numbers)) if len(numbers) == len(args) else Apply(function, args)


@np.errstate(all="ignore")
def compute_constant(op: str, numbers: list[float]) -> float:
    """A function of constants, in decimal arithmetic where they are typed decimals."""
    if op not in ("add", "mul", "div", "pow", "mod", *COMPARISONS) or all(x.is_integer() for x in numbers):
        return float(FUNCTIONS[op].evaluate(*numbers))
    if op not in ("pow", "mod") and (decimals := parse_typed_decimals(numbers)):
        if op in COMPARISONS:
            return float(FUNCTIONS[op].evaluate(*numbers))
        if op != "div":
            return float(sum(decimals) if op == "add" else math.prod(decimals, start=Decimal(1)))
        if decimals[1]:
            return float(decimals[0] / decimals[1])
    return float(evaluate_exact(Call(op, tuple(map(Number, numbers))), {}))
