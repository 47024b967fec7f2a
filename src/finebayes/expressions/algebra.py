"""Rewrite formulas so that each name is read as few times as possible.

A part in which nothing cancels is left exactly as written.
"""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from finebayes.expressions.decimals import remove_scalar_rounding
from finebayes.expressions.fold import compute_constant
from finebayes.expressions.functions import COMPARISONS, FUNCTIONS
from finebayes.expressions.tree import Call, Expr, Name, Number, call, walk

ZERO, ONE = Number(0), Number(1)
_CANCELLATION_TOLERANCE = 1e-14
"""A sum of weights that is this small, relative to a term, is rounding error."""
_DUAL = {"min": "max", "max": "min"}


def simplify(expr: Expr) -> Expr:
    """Fold constants, cancel terms and factors, and take common parts out of min and max."""
    if not expr.args:
        return expr
    rebuilt = expr.with_args(tuple([simplify(arg) for arg in expr.args]))
    if not isinstance(rebuilt, Call):
        return rebuilt
    # A draw must keep its identity, so no equal formula from the cache may replace it.
    return _rewrite_call(rebuilt) if rebuilt.is_random else _rewrite_cached(rebuilt)


def is_call(expr: Expr, *ops: str) -> bool:
    return isinstance(expr, Call) and expr.op in ops


def count_occurrences(expr: Expr) -> Counter[str]:
    """How often each name is read."""
    return Counter([part.id for part in walk(expr) if isinstance(part, Name)])


def build_sum(*terms: Expr) -> Expr:
    """A sum, without its zeros."""
    return join_operands("add", [term for term in terms if term != ZERO] or [ZERO])


def build_product(*factors: Expr) -> Expr:
    """A product, without its ones."""
    return ZERO if ZERO in factors else join_operands("mul", [f for f in factors if f != ONE] or [ONE])


def negate(expr: Expr) -> Expr:
    return Number(-expr.value) if isinstance(expr, Number) else call("neg", expr)


def build_difference(left: Expr, right: Expr) -> Expr:
    return simplify(build_sum(left, negate(right)))


def join_operands(op: str, args: Iterable[Expr]) -> Expr:
    """An operation on any number of arguments; on one, that argument."""
    parts = tuple(args)
    return parts[0] if len(parts) == 1 else Call(op, parts)


def split_linear(expr: Expr) -> tuple[float, list[tuple[Expr, float]]]:
    """A constant, and terms with their coefficients, that add up to the formula."""
    constants, terms = [], []
    pending = [(expr, 1.0)]
    while pending:
        part, scale = pending.pop()
        match part:
            case Number(value):
                constants.append(scale * value)
            case Call("add", args):
                pending.extend((arg, scale) for arg in reversed(args))
            case Call("neg", (arg,)):
                pending.append((arg, -scale))
            case Call("div", (arg, Number(value))) if value:
                pending.append((arg, scale / value))
            case Call("mul", args) if any(isinstance(arg, Number) for arg in args):
                for arg in args:
                    scale *= arg.value if isinstance(arg, Number) else 1.0
                pending.append((build_product(*(arg for arg in args if not isinstance(arg, Number))), scale))
            case _:
                terms.append((part, scale))
    if len(constants) > 1:
        return remove_scalar_rounding(sum(constants), sum(map(abs, constants))), terms
    return sum(constants, 0.0), terms


def split_powers(expr: Expr) -> tuple[float, list[tuple[Expr, float]]]:
    """A constant, and bases with their exponents, that multiply to the formula."""
    constant, factors = 1.0, []
    pending = [(expr, 1.0)]
    while pending:
        part, sign = pending.pop()
        match part:
            case Number(value) if value or sign > 0:
                constant *= value**sign
            case Call("mul", args):
                pending.extend((arg, sign) for arg in reversed(args))
            case Call("neg", (arg,)):
                constant = -constant
                pending.append((arg, sign))
            case Call("div", (numerator, denominator)):
                pending += [(denominator, -sign), (numerator, sign)]
            case Call("pow", (base, Number(exponent))):
                factors.append((base, sign * exponent))
            case _:
                factors.append((part, sign))
    return constant, factors


def build_linear(constant: float, terms: Iterable[tuple[Expr, float]]) -> Expr:
    scaled = [
        term if scale == 1 else negate(term) if scale == -1 else build_product(Number(scale), term)
        for term, scale in terms
    ]
    return build_sum(*scaled, Number(constant)) if constant else build_sum(*scaled)


def build_powers(constant: float, factors: Iterable[tuple[Expr, float]]) -> Expr:
    numerator: list[Expr] = [Number(constant)]
    denominator: list[Expr] = []
    for base, exponent in factors:
        (numerator if exponent > 0 else denominator).append(
            base if abs(exponent) == 1 else call("pow", base, abs(exponent))
        )
    return (
        call("div", build_product(*numerator), build_product(*denominator))
        if denominator
        else build_product(*numerator)
    )


def _rewrite_call(expr: Call) -> Expr:
    op, args = expr.op, expr.args
    if op in FUNCTIONS and all(isinstance(arg, Number) for arg in args):
        return Number(compute_constant(op, [arg.value for arg in args]))  # type: ignore[attr-defined]
    match op, args:
        case "if", (Number(condition), then, otherwise):
            return then if condition else otherwise
        case "choose", (Number(index), *options) if index in range(len(options)):
            return options[int(index)]
        case "mul", _ if ZERO in args:
            return ZERO
        case "div" | "mod", (Number(0), _):
            return ZERO
        case ("pow", (Number(1), _)) | ("pow", (_, Number(0))):
            return ONE
        case "log", (Call("exp", (inner,)),):
            return inner
    if expr.is_random or sum(len(arg.names) for arg in args) == len(expr.names):
        return expr
    if op == "add":
        constant, terms = split_linear(expr)
        return expr if (merged := _merge_weights(terms)) is None else build_linear(constant, merged)
    if op in ("mul", "div"):
        constant, factors = split_powers(expr)
        return expr if (merged := _merge_weights(factors)) is None else build_powers(constant, merged)
    if op in COMPARISONS:
        constant, terms = split_linear(build_sum(args[0], negate(args[1])))
        if (merged := _merge_weights(terms)) is not None:
            return simplify(call(op, build_linear(0, merged), -constant))
    return _factor_extremum(op, args) if op in _DUAL else expr


_rewrite_cached = lru_cache(maxsize=4096)(_rewrite_call)


def _merge_weights(parts: list[tuple[Expr, float]]) -> list[tuple[Expr, float]] | None:
    """Add up the weights of equal parts; None if all differ."""
    sums: dict[Expr, float] = {}
    for part, weight in parts:
        summed = sums.get(part, 0.0) + weight
        sums[part] = summed if abs(summed) > _CANCELLATION_TOLERANCE * abs(weight) else 0.0
    return None if len(sums) == len(parts) else [(part, weight) for part, weight in sums.items() if weight]


def flatten_operands(op: str, expr: Expr) -> list[Expr]:
    """The arguments of nested uses of one operation."""
    return [part for arg in expr.args for part in flatten_operands(op, arg)] if is_call(expr, op) else [expr]


def _factor_extremum(op: str, args: tuple[Expr, ...]) -> Expr:
    """max(min(p, a), min(p, b)) is min(p, max(a, b)), and max(p + a, p + b) is p + max(a, b)."""
    options = list(dict.fromkeys(part for arg in args for part in flatten_operands(op, arg)))
    for inner in (_DUAL[op], "add"):
        groups = [flatten_operands(inner, option) for option in options]
        counts = Counter(part for group in groups for part in dict.fromkeys(group) if part.names)
        common, count = counts.most_common(1)[0] if counts else (ZERO, 0)
        if count < 2:
            continue
        others = [option for option, group in zip(options, groups, strict=True) if common not in group]
        remainders = [group for group in groups if common in group]
        for operands in remainders:
            operands.remove(common)
        if inner == "add" or all(remainders):
            remainder = simplify(
                join_operands(op, (join_operands(inner, operands or [ZERO]) for operands in remainders))
            )
            common = simplify(call(inner, common, remainder))
        return simplify(join_operands(op, [common, *others]))
    return join_operands(op, options)
