"""Order statistics: minima and maxima that read a value more than once, as in k-out-of-n systems.

A pairwise decomposition would lose their ties. Instead the result y becomes an unknown with a flat prior, and
each input gets the sign of its difference from y. Signs commute with min and max, so y is the result exactly
when the same formula of the signs is 0, and that is observed.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from finebayes.engines.mesh.compiler.builder import ProgramBuilder
from finebayes.engines.mesh.compiler.decomposition import (
    decompose_formula,
    fits_in_table,
    reduce_to_one_input,
)
from finebayes.engines.mesh.program import Kind, Unknown
from finebayes.expressions.algebra import ONE, build_difference, is_call
from finebayes.expressions.branches import Branch
from finebayes.expressions.functions import COMPARISONS, MIRRORED
from finebayes.expressions.intervals import Range
from finebayes.expressions.ranges import compute_range
from finebayes.expressions.tree import Call, Expr, Name, Number, call, walk

_SIGNS = np.array([-1.0, 0.0, 1.0])


def has_order_statistic(builder: ProgramBuilder, expr: Expr) -> bool:
    return any(_is_order_statistic(builder, part) for part in walk(expr))


def lower_order_statistics(builder: ProgramBuilder, expr: Expr) -> Expr:
    if fits_in_table(builder, expr):
        return expr
    if not _is_order_statistic(builder, expr):
        return expr.with_args(tuple(lower_order_statistics(builder, arg) for arg in expr.args))
    assert isinstance(expr, Call)
    if expr.op not in COMPARISONS:
        return _add_result(builder, expr)
    op, (left, right) = expr.op, expr.args
    if not left.names:
        op, left, right = MIRRORED[op], right, left
    if not right.names:
        return call(op, _map_leaves(left, lambda leaf: _build_threshold_sign(builder, leaf, right)), 0)
    result = _add_result(builder, left)
    return call(op, 0, _map_leaves(right, lambda leaf: _add_sign(builder, leaf, result)))


def _list_leaves(expr: Expr) -> list[Expr]:
    return (
        [leaf for arg in expr.args for leaf in _list_leaves(arg)] if is_call(expr, "min", "max") else [expr]
    )


def _is_order_statistic(builder: ProgramBuilder, expr: Expr) -> bool:
    """Whether it consists of min and max, or compares two such formulas, and reads a continuous value
    twice.
    """
    if not is_call(expr, "min", "max", *COMPARISONS) or fits_in_table(builder, expr):
        return False
    compares = is_call(expr, *COMPARISONS)
    leaves = [leaf for arg in expr.args if arg.names or not compares for leaf in _list_leaves(arg)]
    return len(set(leaves)) < len(leaves) and all(map(builder.is_diffuse, leaves))


def _map_leaves(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    if is_call(expr, "min", "max"):
        return expr.with_args(tuple(_map_leaves(arg, change) for arg in expr.args))
    return change(expr)


def _build_threshold_sign(builder: ProgramBuilder, leaf: Expr, threshold: Expr) -> Expr:
    return call(
        "if", builder.materialize_formula(decompose_formula(builder, call("lt", leaf, threshold))), -1, 1
    )


def _add_result(builder: ProgramBuilder, expr: Expr) -> Expr:
    expr = _map_leaves(expr, lambda leaf: reduce_to_one_input(builder, decompose_formula(builder, leaf)))
    key = Call("rank", (expr,))
    if key not in builder.named:
        name = "~" + builder.create_name()  # sorted last, so an input's slope scales a shared Dirac state
        free = Unknown(
            name, builder.node, Kind.REAL, compute_range(expr, builder.ranges), (), defining_formula=expr
        )
        result = builder.named[key] = builder.add_unknown(free)
        builder.copies[name] = builder.copies[name].union(*(builder.copies.get(n, ()) for n in expr.names))
        tied = decompose_formula(
            builder, call("eq", _map_leaves(expr, lambda leaf: _add_sign(builder, leaf, result)), 0)
        )
        builder.add_unknown(replace(builder.build_unknown([Branch(tied, ONE)]), observed=True))
    return builder.named[key]


def _add_sign(builder: ProgramBuilder, leaf: Expr, result: Expr) -> Name:
    value = reduce_to_one_input(builder, decompose_formula(builder, leaf))
    key = Call("sign", (value, result))
    if key not in builder.named:
        sides = [Branch(call("lt", value, result), Number(-1)), Branch(call("gt", value, result), ONE)]
        unknown = builder.build_unknown([*sides, Branch(ONE, build_difference(value, result))], may_tie=True)
        signs = replace(unknown, kind=Kind.FINITE, range=Range(-1, 1, True), values=_SIGNS, dirac_value=0.0)
        builder.named[key] = builder.add_unknown(signs)
    return builder.named[key]
