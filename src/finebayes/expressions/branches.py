"""Split a formula at its kinks and jumps, into smooth formulas that each hold under a condition."""

import math
from collections.abc import Set
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from finebayes.errors import UnsuitedError
from finebayes.expressions.algebra import ONE, ZERO, build_product, join_operands, negate, simplify
from finebayes.expressions.functions import BOOLEAN
from finebayes.expressions.tree import Call, Expr, Number, call

MAX_BRANCHES = 256
"""The count can double with each choice, and an engine integrates each branch separately."""
CHOICES = BOOLEAN | {"if", "choose", "bin", "abs", "min", "max"}
"""The operations that have branches."""


class Branch(NamedTuple):
    guard: Expr
    """The probability that this branch is taken; usually a condition, and so 0 or 1."""
    outcome: Expr


def split_branches(expr: Expr, varying: Set[str]) -> list[Branch]:
    """Branches that exclude each other, with outcomes that do not choose by, or among, `varying` names."""
    if _find_first_choice(expr, varying) is None:
        return [Branch(ONE, expr)]
    return list((_list_branches if expr.is_random else _list_cached)(expr, expr.names.intersection(varying)))


def list_alternatives(expr: Call) -> list[Branch]:
    """The options of an `if` or a `choose`, each with its condition."""
    selector, *options = expr.args
    if expr.op == "choose":
        return [Branch(call("eq", selector, index), option) for index, option in enumerate(options)]
    condition = selector if isinstance(selector, Call) and selector.op in BOOLEAN else call("ne", selector, 0)
    return [Branch(condition, options[0]), Branch(call("not", selector), options[1])]


def combine_guards(first: Expr, second: Expr) -> Expr:
    """Conjoin two guards. `second` may be undefined where `first` is false."""
    if ONE in (first, second):
        return build_product(first, second)
    is_condition = isinstance(first, Call) and first.op in BOOLEAN
    if is_condition and isinstance(second, Call) and second.op in BOOLEAN:
        return call("and", first, second)
    return call("if", first, second if is_condition else build_product(first, second), 0)


def _list_branches(expr: Expr, varying: Set[str]) -> list[Branch]:
    branches, pending = [], [Branch(ONE, expr)]
    while pending:
        guard, outcome = pending.pop()
        choice = _find_first_choice(outcome, varying)
        if choice is None:
            branches.append(Branch(guard, outcome))
            continue
        for option_index, (inner, _) in reversed(list(enumerate(_list_options(choice)))):
            pending.append(Branch(combine_guards(guard, inner), _apply_choice(outcome, choice, option_index)))
        if len(branches) + len(pending) > MAX_BRANCHES:
            raise UnsuitedError(f"A formula has more than {MAX_BRANCHES} pieces. Use method='sample'.")
    if len(branches) > 1:
        branches = [Branch(simplify(guard), simplify(outcome)) for guard, outcome in branches]
    return [branch for branch in branches if branch.guard != ZERO]


_list_cached = lru_cache(maxsize=1024)(_list_branches)


def _find_first_choice(expr: Expr, varying: Set[str]) -> Call | None:
    if not isinstance(expr, Call) or expr.names.isdisjoint(varying):
        return None
    if expr.op in CHOICES:
        return expr
    return next(filter(None, (_find_first_choice(arg, varying) for arg in expr.args)), None)


def _apply_choice(expr: Expr, choice: Call, option_index: int) -> Expr:
    """Substitute option `option_index` for `choice`, and for every other choice with its selector."""
    if not isinstance(expr, Call) or expr.names.isdisjoint(choice.names):
        return expr
    if expr.op == choice.op and len(expr.args) == len(choice.args):
        if expr.op in ("if", "choose") and expr.args[0] == choice.args[0]:
            return _apply_choice(expr.args[1 + option_index], choice, option_index)
        if expr == choice:
            return _list_options(expr)[option_index].outcome
    return expr.with_args(tuple(_apply_choice(arg, choice, option_index) for arg in expr.args))


def _list_options(expr: Call) -> list[Branch]:
    op, args = expr.op, expr.args
    if op in ("if", "choose"):
        return list_alternatives(expr)
    if op in BOOLEAN:
        return [Branch(expr, ONE), Branch(call("not", expr), ZERO)]
    if op == "bin":
        x, ends = args[0], [Number(-math.inf), *args[1:], Number(math.inf)]
        spans = enumerate(pairwise(ends))
        return [Branch(call("and", call("ge", x, a), call("lt", x, b)), Number(i)) for i, (a, b) in spans]
    if op == "abs":
        return [Branch(call("ge", args[0], 0), args[0]), Branch(call("lt", args[0], 0), negate(args[0]))]
    strict_op, weak_op = ("lt", "le") if op == "min" else ("gt", "ge")  # a tie goes to the first
    return [
        Branch(
            join_operands(
                "and",
                [call(strict_op if j < i else weak_op, arg, other) for j, other in enumerate(args) if j != i]
                or [ONE],
            ),
            arg,
        )
        for i, arg in enumerate(args)
    ]
