"""Match the forms of formula to which a conjugate update applies."""

import math
from collections import defaultdict

from finebayes.distributions.registry import FAMILIES
from finebayes.distributions.saddlepoint import LARGE_COUNT
from finebayes.expressions.algebra import ONE, build_linear, is_call, split_linear, split_powers
from finebayes.expressions.tree import Call, Draw, Expr, Name, Number, walk
from finebayes.passes.merge_draws import NORMAL, merge_sum

MAX_MAGNITUDE = 1e100
"""The rewrites square numbers, so they require values below this and scales above its reciprocal."""


def build_draw(family: str, *args: Expr | float) -> Draw:
    return Draw(FAMILIES[family], tuple(arg if isinstance(arg, Expr) else Number(arg) for arg in args))


def is_safe_scale(number: float) -> bool:
    return 1 / MAX_MAGNITUDE < number < MAX_MAGNITUDE


def is_safe_count(number: float) -> bool:
    """Whether `number` is a count so small that differences of `math.lgamma` values stay accurate."""
    return 0 <= number <= 100 * LARGE_COUNT and number.is_integer()


def combine_linear(*weighted_terms: tuple[float, Expr]) -> Expr:
    """Return a weighted sum of deterministic formulas, with like terms merged."""
    constant, weights = 0.0, defaultdict[Expr, float](float)
    for weight, expr in weighted_terms:
        shift, terms = split_linear(expr)
        constant += weight * shift
        for term, scale in terms:
            weights[term] += weight * scale
    return build_linear(constant, weights.items())


def match_affine(expr: Expr, name: str) -> tuple[float, Expr] | None:
    """Return (slope, offset) if `expr` is slope * name + offset, with a constant, nonzero slope."""
    constant, terms = split_linear(expr)
    dependent = [(term, scale) for term, scale in terms if name in term.names]
    if not all(isinstance(term, Name) for term, _ in dependent):
        return None
    slope = sum(scale for _, scale in dependent)
    offset = build_linear(constant, [(term, scale) for term, scale in terms if name not in term.names])
    return (slope, offset) if is_safe_scale(abs(slope)) and abs(constant) < MAX_MAGNITUDE else None


def match_multiple(expr: Expr, name: str) -> float | None:
    """Return c if `expr` is c * name with c > 0."""
    constant, factors = split_powers(expr)
    return constant if factors == [(Name(name), 1.0)] and is_safe_scale(constant) else None


def match_draw(formula: Expr) -> Draw | None:
    """Return `formula` as one draw with deterministic parameters, in the most general conjugate family."""
    if is_call(formula, "add") and sum(isinstance(part, Draw) for part in walk(formula)) == 1:
        merged = merge_sum(formula)
        return merged if isinstance(merged, Draw) and merged.family == NORMAL else None
    if not isinstance(formula, Draw) or any(arg.is_random for arg in formula.args):
        return None
    match formula.family.name, formula.args:
        case "Bernoulli", (p,):
            return build_draw("Binomial", 1, p)
        case "Categorical", (q, p) if combine_linear((1, p), (1, q)) == ONE:
            return build_draw("Binomial", 1, p)
        case "Exponential", (rate,):
            return build_draw("Gamma", 1, rate)
        case "Uniform", (Number(0.0), Number(1.0)):
            return build_draw("Beta", 1, 1)
    return formula


def match_lower_bound(formula: Expr, value: float) -> tuple[Expr, float] | None:
    """Return (operand, bound) if `formula == value` means that the operand exceeds a constant bound."""
    match formula:
        case Call("if", (condition, Number(then), Number(otherwise))) if then != otherwise:
            return match_lower_bound(condition, value == then) if value in (then, otherwise) else None
        case Call("gt" | "ge" | "lt" | "le" as op, (left, right)) if value in (0, 1):
            larger, smaller = (left, right) if (op in ("gt", "ge")) == value else (right, left)
            if isinstance(smaller, Number) and math.isfinite(smaller.value):
                return larger, smaller.value
    return None
