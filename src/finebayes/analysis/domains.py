"""Find where a formula may be undefined with positive probability."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from finebayes.analysis.support import SupportAnalysis
from finebayes.expressions.draws import describe_constraint, iterate_open_constraints
from finebayes.expressions.functions import FUNCTIONS, MIRRORED, OPPOSITE
from finebayes.expressions.intervals import Range
from finebayes.expressions.linear import build_linear_difference
from finebayes.expressions.parse import parse_formula
from finebayes.expressions.ranges import compute_range, narrow_ranges
from finebayes.expressions.tree import Call, Draw, Expr, Name, Number, call, substitute
from finebayes.ir.variable import Variable

_ZERO = Number(0)
_MAX_GUARDS = 20
"""The arguments of `and` or `or` guard the later ones. That costs quadratic time, so it has a limit."""
_IMPLIED_BY = {"ne": ("gt", "lt"), "ge": ("gt", "eq"), "le": ("lt", "eq")}


class DomainViolation(NamedTuple):
    description: str
    """The violated constraint, for an error message."""
    condition: Expr
    """The event in which it is violated."""


class DomainAnalysis:
    """The possible `violations` of one variable's formula.

    If there are any, `guarded_variables` has its helpers, then a copy of it that is defined everywhere.
    """

    def __init__(self, variable: Variable, supports: SupportAnalysis) -> None:
        self._variable, self._supports = variable, supports
        self.violations: list[DomainViolation] = []
        self.guarded_variables: list[Variable] = []
        if variable.formula is not None:
            formula = self._visit(variable.formula, ())
            if self.violations:
                self.guarded_variables.append(
                    replace(variable, formula=formula, parents=tuple(sorted(formula.names)))
                )

    def _visit(self, expr: Expr, guards: tuple[Expr, ...]) -> Expr:
        """Record the violations of a formula that is evaluated under `guards`, and return it guarded."""
        args: list[Expr] = []
        for arg in expr.args:
            if arg.args and not _is_scale(expr, arg):
                arg = self._visit(arg, (*guards, *_list_guards(expr, args)))
            elif arg.args:
                arg = arg.with_args((arg.args[0], self._visit(arg.args[1], guards)))
            args.append(arg)
        if not args:
            return expr
        original, expr = expr, expr.with_args(tuple(args))
        may_fail = [self._may_fail(test, guards) for _, test in _iterate_constraints(original)]
        if not any(may_fail):
            return expr
        # A draw that both a condition and the formula read must be one draw.
        tested_count = 1 if isinstance(expr, Call) and expr.op in ("choose", "compound") else len(args)
        expr = expr.with_args(
            (
                *[self._add_helper(arg) if arg.is_random else arg for arg in args[:tested_count]],
                *args[tested_count:],
            )
        )
        conditions = list(_iterate_constraints(expr))
        if len(conditions) == len(may_fail):
            conditions = [
                condition for condition, can_fail in zip(conditions, may_fail, strict=True) if can_fail
            ]
        self.violations += [
            DomainViolation(description, call("and", *guards, call("not", test)))
            for description, test in conditions
        ]
        low, high, _ = compute_range(original, self._get_ranges(original))
        return call("if", call("and", *[test for _, test in conditions]), expr, min(max(1.0, low), high))

    def _add_helper(self, expr: Expr) -> Name:
        name = f"{self._variable.name}\0{len(self.guarded_variables)}"
        self.guarded_variables.append(
            Variable(name, self._variable.node, tuple(sorted(expr.names)), formula=expr)
        )
        return Name(name)

    def _get_ranges(self, expr: Expr) -> Mapping[str, Range]:
        return self._supports.cover(*[name for name in expr.names if "\0" not in name]).ranges

    def _may_fail(self, test: Expr, guards: tuple[Expr, ...]) -> bool:
        match test:
            case Number(value):
                return not value
            case Call("gt", (Call("mul" | "div" | "sqrt", factors), Number(0.0))):
                if not any(self._may_fail(Call("gt", (factor, _ZERO)), guards) for factor in factors):
                    return False
        ranges = self._get_ranges(test)
        for guard in guards:
            if guard.names & test.names:
                if not test.is_random and _implies(guard, test):
                    return False
                self._get_ranges(guard)
                ranges = narrow_ranges(ranges, guard, True)
        return self._may_be_false(test, ranges)

    def _may_be_false(self, test: Expr, ranges: Mapping[str, Range]) -> bool:
        match test:
            case Call("or", options):
                return all(self._may_be_false(option, ranges) for option in options)
            case Call("eq", (value, Call("floor", _))):
                return not compute_range(value, ranges).integer
            case Call(op, (left, right)) if compute_range(test, ranges).low < 1:
                difference = call("add", left, call("neg", right)) if right != _ZERO else left
                if difference.depth and not difference.is_random:
                    difference = build_linear_difference(left, right)
                low, high, _ = compute_range(difference, ranges)
                if op != "ne" and not (low >= 0 if op in ("gt", "ge") else high <= 0):
                    return True
                atoms = None if op in ("ge", "le") else self._supports.bound_atoms(difference, ranges)
                return atoms is not None and atoms.low <= 0 <= atoms.high
        return False


def _is_scale(expr: Expr, arg: Expr) -> bool:
    """Whether the argument is a rate given as a scale, whose division the draw's own condition covers."""
    if not (
        isinstance(expr, Draw) and isinstance(arg, Call) and arg.op == "div" and arg.args[0] == Number(1)
    ):
        return False
    base = getattr(expr.family, "base", expr.family)
    return bool(base.reciprocal) and arg is expr.args[len(base.parameters) - 1]


def _list_guards(expr: Expr, earlier: list[Expr]) -> list[Expr]:
    """The conditions under which the next argument is read, given the earlier ones."""
    if not earlier or not isinstance(expr, Call):
        return []
    if expr.op == "if":
        return [earlier[0] if len(earlier) == 1 else call("not", earlier[0])]
    if expr.op == "choose":
        return [call("eq", earlier[0], len(earlier) - 1)]
    if expr.op == "compound":
        return [call("gt", earlier[0], 0)]
    if expr.op in ("and", "or") and len(expr.args) <= _MAX_GUARDS:
        return [arg if expr.op == "and" else call("not", arg) for arg in earlier if not arg.is_random]
    return []


def _implies(guard: Expr, test: Expr, outcome: bool = True) -> bool:
    """Whether `guard` having this `outcome` is the comparison `test`, or a stricter one."""
    match guard, test:
        case Call("not", (inner,)), _:
            return _implies(inner, test, not outcome)
        case Call("and" | "or" as op, parts), _ if outcome == (op == "and"):
            return any(_implies(part, test, outcome) for part in parts)
        case Call(op, sides), Call(test_op, pair) if op in OPPOSITE and pair in (sides, sides[::-1]):
            op = op if outcome else OPPOSITE[op]
            return (op if pair == sides else MIRRORED[op]) in (test_op, *_IMPLIED_BY.get(test_op, ()))
    return False


def _build_integer_test(x: Expr) -> Expr:
    return call("eq", x, call("floor", x))


def _iterate_constraints(expr: Expr) -> Iterator[tuple[str, Expr]]:
    """Yield each constraint of the outermost operation, as a description of its failure and a test."""
    if isinstance(expr, Draw):
        for parameter, test in iterate_open_constraints(expr):
            name, rule = describe_constraint(expr, parameter)
            yield f"{name} violates its constraint ({rule})", test
    elif isinstance(expr, Call):
        x, y = expr.args[0], expr.args[-1]
        if expr.op == "compound":
            for test in (call("ge", x, 0), _build_integer_test(x)):
                yield "the n of compound is not a whole number, 0 or more", test
        elif expr.op == "choose":
            for test in (call("ge", x, 0), call("lt", x, len(expr.args) - 1), _build_integer_test(x)):
                yield "its value is none of its states, or the index of choose is none of its options", test
        elif expr.op in FUNCTIONS:
            for condition, violation in FUNCTIONS[expr.op].domain.items():
                yield violation, substitute(parse_formula(condition), {"x": x, "y": y})
