"""Check the constraints on a draw's parameters, and reject constants that are undefined."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from finebayes.distributions.family import Family
from finebayes.distributions.numerics import ROUNDING
from finebayes.distributions.truncated import Truncated
from finebayes.errors import ModelError
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.facts import get_constraints
from finebayes.expressions.formatting import format_expression
from finebayes.expressions.functions import FUNCTIONS
from finebayes.expressions.parse import parse_formula
from finebayes.expressions.signatures import CATEGORICAL, get_written_argument
from finebayes.expressions.tree import Call, Draw, Expr, Number

_ZERO = Number(0)
_ZERO_SCALE_RATE = Call("div", (Number(1), _ZERO))
_UNBOUNDED = (Number(-math.inf), Number(math.inf))


def describe_constraint(draw: Draw, parameter: str) -> tuple[str, str]:
    """Return a parameter's description and its constraint, for an error message."""
    if draw.family == CATEGORICAL:
        return "the probabilities of a row", "each from 0 to 1, with a sum within 0.01 of 1"
    if parameter == "upper":
        return "the bounds of truncate", "low < high, with some of the distribution between them"
    spelling = get_written_argument(draw, parameter)[0]
    rule = draw.family.constraints[parameter].replace(f"{parameter} == floor({parameter})", "a whole number")
    family = getattr(draw.family, "base", draw.family)
    return f"the {spelling} of {family.name}", rule if spelling == parameter else f"{spelling} > 0"


def check_constants(expr: Expr) -> None:
    """Raise for an undefined constant outside any branch. One inside is judged by its probability."""
    if not expr.args:
        return
    guarded = isinstance(expr, Call) and expr.op in ("if", "choose", "and", "or")
    if isinstance(expr, Draw):
        _check_parameters(expr)
    elif isinstance(expr, Call) and isinstance(first := expr.args[0], Number):
        if expr.op == "choose":
            raise ModelError(
                f"The index {first.value:g} is out of range. Give one from 0 to {len(expr.args) - 2}."
            )
        if expr.op == "compound" and not (first.value >= 0 and first.value.is_integer()):
            raise ModelError(f"The n of compound is {first.value:g}. It needs a whole number, 0 or more.")
        if expr.op in FUNCTIONS and all(isinstance(arg, Number) for arg in expr.args):
            raise ModelError(
                f"{format_expression(expr)[:80]} is undefined or too large. Correct the numbers."
            )
    for arg in expr.args[:1] if guarded else expr.args:
        if arg.args:
            check_constants(arg)


def iterate_open_constraints(draw: Draw) -> Iterator[tuple[str, Expr]]:
    """Yield each parameter with each clause of its constraint, unless constants satisfy them all."""
    if draw.family != CATEGORICAL:
        values = _get_constant_parameters(draw)
        if not _find_invalid_parameter(draw.family, values) and _has_constant_constraints(
            draw.family, values
        ):
            return
    for parameter, condition in get_constraints(draw).items():
        for clause in (
            condition.args if isinstance(condition, Call) and condition.op == "and" else (condition,)
        ):
            match clause:
                case Call("gt", (Call("div", (Number(1.0), scale)), Number(0.0))):
                    yield parameter, Call("gt", (scale, _ZERO))
                case Call("ge" | "le" as op, (p, Number(end))) if parameter == "p":  # tolerate rounding error
                    yield parameter, Call(op, (p, Number(end + (ROUNDING if op == "le" else -ROUNDING))))
                case _:
                    yield parameter, clause


def _get_constant_parameters(draw: Draw) -> tuple[float | None, ...]:
    """Return each parameter's value, or None if it varies. A scale of 0 maps to the invalid rate 0."""
    return tuple(
        [arg.value if type(arg) is Number else 0.0 if arg == _ZERO_SCALE_RATE else None for arg in draw.args]
    )


@lru_cache(maxsize=1024)
def _has_constant_constraints(family: Family, values: tuple[float | None, ...]) -> bool:
    """Whether every condition is on constants."""
    free = {name for name, value in zip(family.parameters, values, strict=True) if value is None}
    return not any(parse_formula(text).names & free for text in family.constraints.values())


def _check_parameters(draw: Draw) -> None:
    if draw.family == CATEGORICAL:
        invalid_parameter = "probabilities" if get_constraints(draw)["probabilities"] == _ZERO else None
    else:
        invalid_parameter = _find_invalid_parameter(draw.family, _get_constant_parameters(draw))
    if invalid_parameter:
        name, rule = describe_constraint(draw, invalid_parameter)
        raise ModelError(
            f"{format_expression(draw)[:120]} violates the constraint on {name} ({rule}). Correct it."
        )
    base_args = draw.args[:-2] if isinstance(draw.family, Truncated) else draw.args
    if _UNBOUNDED[0] in base_args or _UNBOUNDED[1] in base_args:
        raise ModelError(f"{format_expression(draw)[:120]} has an infinite parameter. Give it a finite one.")


@lru_cache(maxsize=1024)
def _find_invalid_parameter(family: Family, values: tuple[float | None, ...]) -> str | None:
    """The first parameter that the constants alone make invalid."""
    known = {name: value for name, value in zip(family.parameters, values, strict=True) if value is not None}
    for name, text in family.constraints.items():
        condition = parse_formula(text)
        if condition.names <= known.keys():
            with np.errstate(all="ignore"):
                if not evaluate(condition, known):
                    return name
    return None
