"""Translate AgenaRisk, GeNIe and Hugin expressions, which share one grammar, into finebayes formulas."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from finebayes.errors import ModelError
from finebayes.expressions.tree import Expr, Label, Number
from finebayes.io.parsing.functions import Function, build_call
from finebayes.spelling import suggest_name

MAX_NESTING = 100
_MAX_TERMS_PER_TOKEN = 100
"""Bounds the size of a translation, which grows exponentially if nested functions duplicate arguments."""

_TOKEN = re.compile(
    r"""(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|\w+|"[^"]*"|'[^']*'|[<>=!]=|<>|&&|\|\||\S"""
)
_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "=": "eq", "!=": "ne", "<>": "ne"}
_PRECEDENCE = {"||": 1, "&&": 2, **dict.fromkeys(_COMPARISONS, 3), "+": 4, "-": 4, "*": 5, "/": 5}
_TOO_DEEP = f"Its expression nests too deeply (the limit is {MAX_NESTING}). Split it into several nodes."


@dataclass(frozen=True)
class Scope:
    """The functions, names and operator conventions available to one expression."""

    functions: Mapping[str, Function]
    """Keyed by name, in lower case and without spaces."""
    names: Mapping[str, Expr]
    add_assumption: Callable[[str], None] = lambda _: None
    left_associative_power: bool = False
    """If True, -a^b is (-a)^b and a^b^c is (a^b)^c, as GeNIe's manual specifies."""


def translate_expression(text: str, scope: Scope) -> Expr:
    """Return the formula for an expression. The caller adds the node's name to any `ModelError`."""
    parser = _Parser(text, scope)
    formula = parser.parse_conditional()
    parser.expect("")
    _check_size(formula, _MAX_TERMS_PER_TOKEN * len(parser.tokens))
    return formula


class _Parser:
    """A recursive-descent parser with precedence climbing. The empty token marks the end of input."""

    def __init__(self, text: str, scope: Scope) -> None:
        self.tokens, self.scope = [*_TOKEN.findall(text), ""], scope
        self.position = self.depth = 0

    def accept(self, token: str) -> bool:
        if self.tokens[self.position] != token:
            return False
        self.position += 1
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.make_syntax_error(repr(token) if token else "an operator")

    def make_syntax_error(self, expected: str) -> ModelError:
        context = "".join(self.tokens[max(self.position - 8, 0) : self.position])[-60:]
        actual = repr(self.tokens[self.position][:40]) if self.tokens[self.position] else "the end"
        return ModelError(f"Its expression needs {expected} after {context!r}, but has {actual}. Correct it.")

    def parse_nested(self, parse_rule: Callable[..., Expr], *args: int) -> Expr:
        """Apply a grammar rule recursively, subject to `MAX_NESTING`."""
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise ModelError(_TOO_DEEP)
        formula = parse_rule(*args)
        self.depth -= 1
        return formula

    def parse_conditional(self) -> Expr:
        """Parse a full expression, including `condition ? a : b`."""
        condition = self.parse_binary(1)
        if not self.accept("?"):
            return condition
        if_true = self.parse_nested(self.parse_conditional)
        self.expect(":")
        return build_call("if", condition, if_true, self.parse_nested(self.parse_conditional))

    def parse_binary(self, min_precedence: int) -> Expr:
        left = self.parse_power()
        while (precedence := _PRECEDENCE.get(self.tokens[self.position], 0)) >= min_precedence:
            operations = []
            while _PRECEDENCE.get(operator := self.tokens[self.position]) == precedence:
                self.accept(operator)
                operations.append((operator, self.parse_nested(self.parse_binary, precedence + 1)))
            left = _combine_operands(left, operations)
        return left

    def parse_power(self) -> Expr:
        """Parse a primary expression with its prefix operators and exponents."""
        prefixes = self.parse_prefixes()
        value = self.parse_primary()
        if not self.scope.left_associative_power:
            if self.accept("^"):
                value = build_call("pow", value, self.parse_nested(self.parse_power))
            return _apply_prefixes(prefixes, value)
        value, is_unconventional = _apply_prefixes(prefixes, value), "-" in prefixes
        while self.accept("^"):
            if is_unconventional:
                self.scope.add_assumption(
                    "As in the vendor's manual, -a^b is read as (-a)^b, and a^b^c as (a^b)^c."
                )
            exponent = _apply_prefixes(self.parse_prefixes(), self.parse_primary())
            value, is_unconventional = build_call("pow", value, exponent), True
        return value

    def parse_prefixes(self) -> list[str]:
        start = self.position
        while self.tokens[self.position] in ("-", "+", "!"):
            self.position += 1
        return self.tokens[start : self.position]

    def parse_primary(self) -> Expr:
        token = self.tokens[self.position]
        if self.accept("("):
            inner = self.parse_nested(self.parse_conditional)
            self.expect(")")
            return inner
        if not re.match(r"""\w|\.[0-9]|["'].""", token, re.DOTALL):
            raise self.make_syntax_error("a value")
        self.position += 1
        if token[0] in "\"'":
            return Label(token[1:-1])
        if token[0] in ".0123456789":
            return Number(float(token))
        if self.tokens[self.position].isidentifier() and self.tokens[self.position + 1] == "(":
            token += " " + self.tokens[self.position]  # a two-word function name, such as Log Normal
            self.position += 1
        return self.parse_call(token) if self.accept("(") else self.resolve_name(token)

    def resolve_name(self, name: str) -> Expr:
        if name not in self.scope.names:
            hint = suggest_name(name, self.scope.names) or " Add a link from that node."
            raise ModelError(f"Its expression refers to {name!r}, which is not a parent or a constant.{hint}")
        return self.scope.names[name]

    def parse_call(self, name: str) -> Expr:
        function = self.scope.functions.get(name.replace(" ", "").lower())
        if function is None:
            raise ModelError(f"It uses {name}, which is not supported. Rewrite it with other functions.")
        args: list[Expr] = []
        while not self.accept(")"):
            if args and not self.accept(","):
                raise self.make_syntax_error("',' or ')'")
            args.append(self.parse_nested(self.parse_conditional))
        if len(args) not in function.arities:
            expected = " or ".join(map(str, function.arities[:2]))
            expected += " and so on" * (len(function.arities) > 2)
            raise ModelError(f"It gives {name} {len(args)} arguments, but finebayes expects {expected}.")
        if function.assumption and function.needs_assumption(*args):
            self.scope.add_assumption(function.assumption)
        return function.build_formula(*args)


def _apply_prefixes(prefixes: list[str], value: Expr) -> Expr:
    for prefix in reversed(prefixes):
        value = value if prefix == "+" else build_call("neg" if prefix == "-" else "not", value)
    return value


def _combine_operands(first: Expr, operations: list[tuple[str, Expr]]) -> Expr:
    """Apply (operator, operand) pairs of equal precedence. Sums and products become one n-ary call."""
    operator = operations[0][0]
    if operator in ("+", "-"):
        return build_call("add", first, *(_apply_prefixes([sign], term) for sign, term in operations))
    if operator in ("&&", "||"):
        return build_call("and" if operator == "&&" else "or", first, *(operand for _, operand in operations))
    if operator in ("*", "/"):
        factors = [first]
        for operator, operand in operations:
            if operator == "*":
                factors.append(operand)
            else:
                factors = [build_call("div", build_call("mul", *factors), operand)]
        return build_call("mul", *factors)
    for operator, operand in operations:
        first = build_call(_COMPARISONS[operator], first, operand)
    return first


def _check_size(formula: Expr, max_term_count: int) -> None:
    """Reject a tree that is too deep or too large, without traversing more of it than the limits allow."""
    level, term_count = [formula], 0
    for _ in range(MAX_NESTING):
        term_count += sum(len(expr.args) for expr in level)
        if term_count > max_term_count:
            break
        level = [*expr.args for expr in level]
        if not level:
            return
    raise ModelError(_TOO_DEEP)
