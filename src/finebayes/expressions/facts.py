"""What a family says of itself, for the arguments of one draw. Constant parts are worked out."""

from collections.abc import Mapping
from functools import lru_cache

from finebayes.distributions.finite import ROW_SLACK
from finebayes.distributions.numerics import ROUNDING
from finebayes.expressions.fold import fold_call
from finebayes.expressions.parse import parse_formula
from finebayes.expressions.signatures import CATEGORICAL
from finebayes.expressions.tree import Call, Draw, Expr, Name, Number

_ZERO = Number(0)


@lru_cache(maxsize=4096)
def get_support(draw: Draw) -> tuple[Expr, Expr]:
    """The least and the greatest value."""
    if draw.family == CATEGORICAL:
        return _ZERO, Number(len(draw.args) - 1)
    low, high = draw.family.support
    return instantiate_fact(low, draw), instantiate_fact(high, draw)


def get_kinks(draw: Draw) -> tuple[Expr, ...]:
    """Where the density is not smooth. After truncation, a kink may lie outside the support."""
    return tuple(instantiate_fact(kink, draw) for kink in draw.family.kinks)


def get_constraints(draw: Draw) -> dict[str, Expr]:
    """For each parameter that can be invalid, the condition that makes it valid."""
    if draw.family == CATEGORICAL:
        total = fold_call("add", draw.args)
        signs = [fold_call("ge", (arg, Number(-ROUNDING))) for arg in draw.args]
        ends = (
            fold_call("ge", (total, Number(1 - ROW_SLACK))),
            fold_call("le", (total, Number(1 + ROW_SLACK))),
        )
        return {"probabilities": fold_call("and", (*signs, *ends))}
    return {name: instantiate_fact(condition, draw) for name, condition in draw.family.constraints.items()}


def instantiate_fact(fact: str, draw: Draw, **extra: Expr) -> Expr:
    """A family's formula, with the draw's arguments and `extra` in the place of its names."""
    return instantiate_formula(fact, dict(zip(draw.family.parameters, draw.args, strict=False)) | extra)


def instantiate_formula(text: str, arguments: Mapping[str, Expr]) -> Expr:
    """Substitute the names of a formula, and fold the constants that result."""

    def instantiate(template: Expr) -> Expr:
        if isinstance(template, Name):
            return arguments[template.id]
        args = tuple(map(instantiate, template.args))
        return fold_call(template.op, args) if isinstance(template, Call) else template.with_args(args)

    return instantiate(parse_formula(text))
