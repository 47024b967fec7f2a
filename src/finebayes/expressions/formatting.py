"""Write a formula as text that parses back to the same tree."""

import math
import re

from finebayes.distributions.truncated import Truncated
from finebayes.expressions.parse import COMPARISON_SIGNS, IDENTIFIER, RESERVED
from finebayes.expressions.signatures import get_written_argument
from finebayes.expressions.tree import Call, Draw, Expr, Label, Name, Number

_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SIGNED, _ATOM = range(8)
_INFIX = {
    "or": ("or", _OR),
    "and": ("and", _AND),
    **{op: (sign, _COMPARISON) for sign, op in COMPARISON_SIGNS.items()},
}
_PLAIN_NAME = re.compile(IDENTIFIER)


def format_expression(expr: Expr) -> str:
    return _format_with_precedence(expr)[0]


def format_number(value: float) -> str:
    """The shortest text that reads back as this number."""
    if math.isnan(value):
        return "(0 / 0)"
    return repr(float(value) + 0.0).removesuffix(".0")


def _format_operand(precedence: int, expr: Expr) -> str:
    """The text, in brackets unless it binds at least as tightly as `precedence`."""
    text, own_precedence = _format_with_precedence(expr)
    return text if own_precedence >= precedence else f"({text})"


def _quote_text(text: str, quote: str) -> str:
    return quote + text.replace(quote, 2 * quote) + quote


def _format_with_precedence(expr: Expr) -> tuple[str, int]:
    match expr:
        case Number(value):
            return format_number(value), _SIGNED if value < 0 else _ATOM
        case Name(name):
            return name if _PLAIN_NAME.fullmatch(name) and name not in RESERVED else _quote_text(
                name, "`"
            ), _ATOM
        case Label(text):
            return _quote_text(text, '"'), _ATOM
        case Draw():
            return _format_draw(expr), _ATOM
        case Call("add" | "mul", (operand,)):
            return _format_with_precedence(operand)
        case Call("and" | "or", (operand,)):
            return f"{_format_operand(_SUM, operand)} != 0", _COMPARISON
        case Call("add", (first, *rest)):
            return " ".join([_format_operand(_PRODUCT, first), *map(_format_term, rest)]), _SUM
        case Call("mul", (first, *rest)):
            precedence = _PRODUCT if isinstance(first, Call) and first.op == "div" else _SIGNED
            return " * ".join(
                [_format_operand(precedence, first), *[_format_operand(_SIGNED, factor) for factor in rest]]
            ), _PRODUCT
        case Call("div", (numerator, denominator)):
            return (
                f"{_format_operand(_PRODUCT, numerator)} / {_format_operand(_SIGNED, denominator)}",
                _PRODUCT,
            )
        case Call("pow", (base, exponent)):
            return f"{_format_operand(_ATOM, base)} ^ {_format_operand(_SIGNED, exponent)}", _SIGNED
        case Call("neg", (inner,)):
            return f"-{_format_operand(_SIGNED, inner)}", _SIGNED
        case Call("not", (inner,)):
            return f"not {_format_operand(_NOT, inner)}", _NOT
        case Call(op, args) if op in _INFIX:
            sign, precedence = _INFIX[op]
            return f" {sign} ".join([_format_operand(precedence + 1, arg) for arg in args]), precedence
        case Call(op, args):
            return f"{op}({', '.join(map(format_expression, args))})", _ATOM
    raise TypeError(expr)


def _format_term(expr: Expr) -> str:
    match expr:
        case Call("neg", (inner,)):
            return f"- {_format_operand(_PRODUCT, inner)}"
        case Number(value) if value < 0:
            return f"- {format_number(-value)}"
    return f"+ {_format_operand(_PRODUCT, expr)}"


def _format_draw(draw: Draw) -> str:
    family = draw.family
    if isinstance(family, Truncated):
        base = Draw(family.base, draw.args[:-2])
        return f"truncate({', '.join(map(format_expression, (base, *draw.args[-2:])))})"
    arguments = list(map(format_expression, draw.args))
    if family.reciprocal:
        keyword, last = get_written_argument(draw, family.parameters[-1])
        arguments[-1] = f"{keyword}={format_expression(last)}"
    return f"{family.name}({', '.join(arguments)})"
