"""Read a formula from text."""

import math
import re
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

lazy from lark import Lark, Token, UnexpectedToken

from finebayes.errors import ModelError
from finebayes.expressions.signatures import resolve_call
from finebayes.expressions.tree import Call, Expr, Label, Name, Number

MAX_LENGTH = 1_000_000
MAX_DEPTH = 150
"""Keeps recursive passes over a formula within Python's recursion limit."""
_MAX_PENDING = 10 * MAX_DEPTH
"""Limits the parser's stack, so that unclosed brackets fail early."""

_GRAMMAR = """
?formula: conjunction | conjunction (_OR conjunction)+ -> build_or
?conjunction: negation | negation (_AND negation)+ -> build_and
?negation: comparison | _NOT negation -> build_not
?comparison: sum | sum (COMPARE sum)+ -> build_comparison
?sum: product | product (SIGN product)+ -> build_sum
?product: signed | signed (TIMES signed)+ -> build_product
?signed: atom | SIGN signed -> apply_sign | atom _POWER signed -> build_power
?atom: NUMBER -> build_number | NAME -> build_name | QUOTED -> build_quoted | _OPEN formula _CLOSE
     | NAME _OPEN (argument (_COMMA argument)*)? _CLOSE -> build_call
?argument: formula | NAME _EQUALS formula -> build_keyword
%declare NUMBER NAME QUOTED SIGN TIMES COMPARE _POWER _OPEN _CLOSE _COMMA _EQUALS _OR _AND _NOT
"""
IDENTIFIER = r"[^\W\d](?:\w|[\u0300-\u036f\u0900-\u0dff\u0e31-\u0e4e])*"  # with combining marks
_TOKEN = re.compile(
    rf"""\s*(?:(?P<NUMBER>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<NAME>{IDENTIFIER})
    |(?P<QUOTED>(?:"[^"]*")+|(?:'[^']*')+|(?:`[^`]*`)+)|(?P<SYMBOL>[<>=!]=|\*\*|\S))""",
    re.VERBOSE,
)
COMPARISON_SIGNS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
_KINDS = {
    **dict.fromkeys(COMPARISON_SIGNS, "COMPARE"),
    **dict.fromkeys("+-", "SIGN"),
    **dict.fromkeys("*/", "TIMES"),
    **dict.fromkeys(("^", "**"), "_POWER"),
    "(": "_OPEN",
    ")": "_CLOSE",
    ",": "_COMMA",
    "=": "_EQUALS",
    "or": "_OR",
    "and": "_AND",
    "not": "_NOT",
}
LITERALS = {"inf": math.inf, "true": 1.0, "false": 0.0}
RESERVED = frozenset({*LITERALS, "and", "or", "not"})
_HINTS = {
    "=": "To compare, write ==.",
    "&": "Write 'and'.",
    "|": "Write 'or'.",
    "!": "Write 'not', or != to compare.",
    "%": "Write a percentage as a fraction, and a remainder as mod(a, b).",
    ",": "Write numbers with a decimal point and no separator of thousands.",
    ";": "Separate arguments with commas.",
    ")": "Check the brackets, and the operand before this one.",
    **dict.fromkeys("\"'`", "Close the quotation."),
    **dict.fromkeys("\u201c\u201d\u2018\u2019", "Use straight quotes."),
    **dict.fromkeys("\u2212\u2013\u2014", "Write a minus as the plain hyphen -."),
}


@lru_cache(maxsize=4096)
def parse_formula(text: str) -> Expr:
    """Parse a formula. Raises ModelError, to which the caller adds the location.

    `pi` stays a name, since a node may be called so.
    """
    if len(text) > MAX_LENGTH:
        raise ModelError(
            f"The formula is longer than {MAX_LENGTH:,} characters. Split it over several nodes."
        )
    state = _get_parser().parse_interactive().parser_state
    feed, pending = state.feed_token, state.value_stack
    match = None
    try:
        for match in _TOKEN.finditer(text.rstrip()):
            kind: Any = match.lastgroup
            token_text = match[kind]
            feed(Token(_KINDS.get(token_text, kind), token_text))
            if len(pending) > _MAX_PENDING:
                raise _build_depth_error()
        match = None
        return check_depth(feed(Token("$END", ""), True))
    except UnexpectedToken:
        raise _build_syntax_error(text, match) from None


def check_depth(expr: Expr) -> Expr:
    if expr.depth > MAX_DEPTH:
        raise _build_depth_error()
    return expr


def _build_depth_error() -> ModelError:
    return ModelError(f"The formula is nested more than {MAX_DEPTH} deep. Split it over several nodes.")


def _build_syntax_error(text: str, match: re.Match[str] | None) -> ModelError:
    if not text.strip():
        return ModelError("The formula is empty. Write one, such as Normal(0, 1).")
    if match is None:
        return ModelError(
            f"The formula {text[-60:]!r} ends too soon. Complete it and close its brackets. "
            "Inside [] or {} in YAML, quote a formula that contains a comma."
        )
    token_text, offset = match[match.lastgroup or 0], match.start(match.lastgroup or 0)
    hint = _HINTS.get(token_text, "Check the operators; a name with spaces or symbols goes in `backticks`.")
    return ModelError(
        f"The formula {text[max(offset - 40, 0) : offset + 20]!r} has an unexpected {token_text[:20]!r} "
        f"at character {offset + 1}. {hint}"
    )


class _Keyword(NamedTuple):
    name: str
    value: Expr


def _negate(expr: Expr) -> Expr:
    return Number(0.0 - expr.value) if isinstance(expr, Number) else check_depth(Call("neg", (expr,)))


class _Builder:
    """One method for each rule of the grammar, given the rule's parts."""

    def build_or(self, parts: list[Any]) -> Expr:
        return Call("or", tuple(parts))

    def build_and(self, parts: list[Any]) -> Expr:
        return Call("and", tuple(parts))

    def build_not(self, parts: list[Any]) -> Expr:
        return Call("not", tuple(parts))

    def build_comparison(self, parts: list[Any]) -> Expr:
        ops = [COMPARISON_SIGNS[sign] for sign in parts[1::2]]
        comparisons = tuple(map(Call, ops, pairwise(parts[::2]), strict=False))
        if len(comparisons) == 1:
            return comparisons[0]
        if not ({*ops} <= {"lt", "le"} or {*ops} <= {"gt", "ge"}):
            raise ModelError(
                "A chain of comparisons must run one way, as in a < x <= b. Join others with 'and'."
            )
        if any(part.is_random or part.depth > 8 for part in parts[2:-1:2]):
            raise ModelError("Give the middle of a chain of comparisons a node of its own, and compare that.")
        return Call("and", comparisons)

    def build_sum(self, parts: list[Any]) -> Expr:
        signed = zip(parts[1::2], parts[2::2], strict=True)
        return Call("add", (parts[0], *[term if sign == "+" else _negate(term) for sign, term in signed]))

    def build_product(self, parts: list[Any]) -> Expr:
        def join_factors(factors: list[Expr]) -> Expr:
            return factors[0] if len(factors) == 1 else Call("mul", tuple(factors))

        factors = [parts[0]]
        for sign, factor in zip(parts[1::2], parts[2::2], strict=True):
            if sign == "*":
                factors.append(factor)
            else:
                factors = [check_depth(Call("div", (join_factors(factors), factor)))]
        return join_factors(factors)

    def apply_sign(self, parts: list[Any]) -> Expr:
        return parts[1] if parts[0] == "+" else _negate(parts[1])

    def build_power(self, parts: list[Any]) -> Expr:
        return Call("pow", tuple(parts))

    def build_number(self, parts: list[Any]) -> Expr:
        return Number(float(parts[0]))

    def build_name(self, parts: list[Any]) -> Expr:
        token_text = parts[0].value
        return Number(LITERALS[token_text]) if token_text in LITERALS else Name(token_text)

    def build_quoted(self, parts: list[Any]) -> Expr:
        quote = parts[0][0]
        return (Name if quote == "`" else Label)(parts[0][1:-1].replace(2 * quote, quote))

    def build_keyword(self, parts: list[Any]) -> _Keyword:
        return _Keyword(parts[0].value, parts[1])

    def build_call(self, parts: list[Any]) -> Expr:
        name, args = parts[0].value, []
        keywords: dict[str, Expr] = {}
        for part in parts[1:]:
            if not isinstance(part, _Keyword):
                if keywords:
                    raise ModelError(
                        f"In {name}, an argument follows {next(iter(keywords))}=…. "
                        "Put named arguments last; to compare, write ==."
                    )
                args.append(check_depth(part))
            elif part.name in keywords:
                raise ModelError(f"{name} is given {part.name!r} twice. Keep one.")
            else:
                keywords[part.name] = part.value
        return resolve_call(name, args, keywords)


@cache
def _get_parser() -> Lark:
    builder: Any = _Builder()
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", start="formula", transformer=builder)
