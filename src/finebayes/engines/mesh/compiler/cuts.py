"""Find where a formula has a jump, a kink, a turning point or a boundary of its domain."""

from collections.abc import Iterable, Mapping, Set

import numpy as np

from finebayes.engines.mesh.grid.pieces import Cut
from finebayes.expressions.algebra import (
    build_difference,
    build_linear,
    count_occurrences,
    simplify,
    split_linear,
)
from finebayes.expressions.branches import split_branches
from finebayes.expressions.calculus import differentiate
from finebayes.expressions.functions import COMPARISONS, FUNCTIONS
from finebayes.expressions.intervals import Range
from finebayes.expressions.ranges import compute_range
from finebayes.expressions.tree import Call, Expr, Name, Number
from finebayes.ir.query import Budget


def find_cuts(
    exprs: Iterable[Expr], meshed: Set[str], ranges: Mapping[str, Range], budget: Budget
) -> tuple[Cut, ...]:
    """Return cuts between which each formula is smooth and monotonic in each meshed name; inner ones
    first.
    """
    finder = _CutFinder(meshed, ranges, budget)
    for expr in exprs:
        finder.visit_branches(expr)
    return tuple(
        Cut(expr, np.array(sorted(levels)), period, scan, is_smooth=(expr, period, scan) not in finder.sharp)
        for (expr, period, scan), levels in finder.levels.items()
    )


class _CutFinder:
    def __init__(self, meshed: Set[str], ranges: Mapping[str, Range], budget: Budget) -> None:
        self.meshed, self.ranges, self.budget = meshed, ranges, budget
        self.levels: dict[tuple[Expr, float, bool], set[float]] = {}
        self.sharp: set[tuple[Expr, float, bool]] = set()
        self.differentiated: set[Expr] = set()
        self.seen: set[Expr] = set()

    def is_varying(self, expr: Expr) -> bool:
        return not expr.names.isdisjoint(self.meshed)

    def visit_branches(self, expr: Expr, level: float | None = None) -> None:
        if not self.is_varying(expr) or (level is None and isinstance(expr, Name)):
            return
        for guard, outcome in split_branches(expr, self.meshed):
            self.visit_condition(guard)
            if level is None:
                self.visit_smooth(outcome)
            else:
                self.add_crossing(outcome, level)

    def visit_condition(self, guard: Expr) -> None:
        if not self.is_varying(guard) or guard in self.seen:
            return
        self.seen.add(guard)
        match guard:
            case Call(op, (left, right)) if op in COMPARISONS:
                self.visit_branches(build_difference(left, right), 0.0)
            case Call("and" | "or" | "not" | "if" | "mul", args):
                for arg in args:
                    self.visit_condition(arg)
            case _:
                self.visit_branches(guard, 0.0)

    def add_crossing(self, expr: Expr, level: float, *, scan: bool = False, is_smooth: bool = False) -> None:
        self.budget.check_deadline()
        constant, terms = split_linear(expr)
        level -= constant
        if len(terms) == 1 and terms[0][1]:
            expr, level = terms[0][0], level / terms[0][1]
        else:
            expr = build_linear(0, terms)
        if not self.is_varying(expr):
            return
        low, high, integer = compute_range(expr, self.ranges)
        if not (low <= level <= high if integer else low < level < high):
            return
        if level == 0 and isinstance(expr, Call) and expr.op in ("mul", "div", "pow"):
            for factor in expr.args[: 1 if expr.op == "pow" else None]:
                self.add_crossing(factor, 0.0, scan=scan, is_smooth=is_smooth)
            return
        scan = (
            scan and max(count for name, count in count_occurrences(expr).items() if name in self.meshed) > 1
        )
        if not scan:
            self.visit_smooth(expr)
        self.levels.setdefault((expr, 0.0, scan), set()).add(level + 0.0)
        if not is_smooth:
            self.sharp.add((expr, 0.0, scan))

    def visit_smooth(self, expr: Expr) -> None:
        self.add_singularities(expr)
        self.add_turning_points(expr)

    def add_turning_points(self, expr: Expr) -> None:
        """Add the zeros of the derivative in each name that the formula reads more than once."""
        if expr in self.differentiated:
            return
        self.differentiated.add(expr)
        for name, count in count_occurrences(expr).items():
            if count > 1 and name in self.meshed:
                self.add_crossing(simplify(differentiate(expr, name)), 0.0, scan=True, is_smooth=True)

    def add_singularities(self, expr: Expr) -> None:
        if not isinstance(expr, Call) or not self.is_varying(expr):
            return
        op, args = expr.op, expr.args
        for arg in args:
            self.add_singularities(arg)
        if breakpoints := (0.0, 1.0) if op == "mod" else op in FUNCTIONS and FUNCTIONS[op].breakpoints:
            first, period = breakpoints
            inner = Call("div", args) if op == "mod" else args[0]
            self.add_turning_points(inner)
            self.levels.setdefault((inner, period, False), {first})
            if op not in ("sin", "cos"):
                self.sharp.add((inner, period, False))
        elif op in ("log", "log10", "sqrt", "pow", "logit"):
            whole = (
                op == "pow" and isinstance(args[1], Number) and args[1].value > 0 and args[1].value % 1 == 0
            )
            self.add_crossing(args[0], 0.0, is_smooth=whole)
            if op == "logit" or (op == "pow" and self.is_varying(args[1])):
                self.add_crossing(args[0], 1.0)
        elif op in ("mul", "div") and sum(map(self.is_varying, args)) > 1:
            for index, arg in enumerate(args):
                self.add_crossing(arg, 0.0, is_smooth=op == "mul" or index == 0)
        elif op == "div":
            self.add_crossing(args[1], 0.0)
