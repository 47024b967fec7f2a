"""Differentiate and invert formulas that hold no draw."""

from functools import lru_cache

from finebayes.expressions.algebra import ONE, ZERO, build_product, build_sum, join_operands, negate
from finebayes.expressions.functions import FUNCTIONS, STEPS
from finebayes.expressions.parse import parse_formula
from finebayes.expressions.tree import Call, Expr, Name, Number, call, substitute


def _build_sign(x: Expr) -> Expr:
    return call("if", call("lt", x, 0), -1, 1)


@lru_cache(maxsize=4096)
def differentiate(expr: Expr, name: str) -> Expr:
    """The slope by one name, away from jumps and kinks."""
    if name not in expr.names:
        return ZERO
    if not isinstance(expr, Call):
        return ONE
    op, args = expr.op, expr.args
    if op in STEPS:
        return ZERO
    slopes = [differentiate(arg, name) for arg in args]
    if all(slope == ZERO for slope in slopes):
        return ZERO
    match op, args:
        case "add", _:
            return build_sum(*slopes)
        case "mul", _:
            moving = (i for i, slope in enumerate(slopes) if slope != ZERO)
            return build_sum(*(build_product(*args[:i], slopes[i], *args[i + 1 :]) for i in moving))
        case "div", (top, bottom):
            change = build_sum(build_product(slopes[0], bottom), build_product(Number(-1), top, slopes[1]))
            return call("div", change, call("pow", bottom, 2))
        case "pow", (base, power):
            lowered = Number(power.value - 1) if isinstance(power, Number) else build_sum(power, Number(-1))
            by_base = build_product(power, call("pow", base, lowered), slopes[0])
            return build_sum(by_base, build_product(expr, call("log", base), slopes[1]))
        case "mod", _:
            return build_sum(
                slopes[0], build_product(Number(-1), call("floor", Call("div", args)), slopes[1])
            )
        case "if" | "choose", (selector, *_):
            return call(op, selector, *slopes[1:])
        case "min" | "max", _:
            slope = slopes[-1]
            for arg, own in zip(args[-2::-1], slopes[-2::-1], strict=True):
                slope = call("if", call("eq", arg, expr), own, slope)
            return slope
    return build_product(substitute(parse_formula(FUNCTIONS[op].derivative), {"x": args[0]}), slopes[0])


def invert(expr: Expr, name: str, target: Expr, *, near: bool = False) -> Expr | None:
    """The value of `name` at which the formula equals `target`, if one exists; None if unknown.

    The formula must read the name once, through one-to-one operations. With `near`, abs and whole
    powers pass too: the answer then reads `name` itself, and is the root on that value's side of 0.
    """
    while isinstance(expr, Call):
        reading = [i for i, arg in enumerate(expr.args) if name in arg.names]
        if len(reading) != 1:
            return None
        position = reading[0]
        inner, others = expr.args[position], expr.args[:position] + expr.args[position + 1 :]
        match expr.op, position, others:
            case "add", _, _:
                target = build_sum(target, *map(negate, others))
            case "mul", _, _:
                target = call("div", target, join_operands("mul", others))
            case "div", 0, (bottom,):
                target = build_product(target, bottom)
            case "div", 1, (top,):
                target = call("div", top, target)
            case "pow", 0, (Number(power),) if power % 1:
                target = call("pow", target, 1 / power)
            case "pow", 0, (Number(power),) if power % 2:
                target = build_product(_build_sign(target), call("pow", call("abs", target), 1 / power))
            case "pow", 0, (power,) if near:
                target = build_product(
                    _build_sign(inner), call("pow", call("abs", target), call("div", 1, power))
                )
            case "pow", 1, (base,):
                target = call("div", call("log", target), call("log", base))
            case "abs", _, _ if near:
                target = build_product(_build_sign(inner), target)
            case "neg", _, _:
                target = negate(target)
            case op, _, _ if op in FUNCTIONS and FUNCTIONS[op].inverse:
                target = substitute(parse_formula(FUNCTIONS[op].inverse), {"y": target})
            case _:
                return None
        expr = inner
    return target if expr == Name(name) else None
