"""Decompose a formula into steps that each read few unknowns, since a table grows exponentially with them."""

import math
from functools import reduce

from finebayes.engines.mesh.compiler.builder import ROUNDINGS, ProgramBuilder
from finebayes.expressions.algebra import (
    build_linear,
    count_occurrences,
    flatten_operands,
    is_call,
    join_operands,
    split_linear,
)
from finebayes.expressions.functions import STEPS
from finebayes.expressions.tree import Call, Expr, call

_ASSOCIATIVE = ("add", "mul", "min", "max", "and", "or")
_MAX_ROWS = (2048, 256, 32)
"""The combinations of finite values that a step may read, beside 0, 1 or 2 meshed unknowns."""


def fits_in_table(builder: ProgramBuilder, *exprs: Expr) -> bool:
    names = {*expr.names for expr in exprs}
    if len(names) <= 2:
        return True
    meshed = sum(name in builder.meshed for name in names)
    return meshed <= 2 and math.prod(builder.sizes.get(name, 1) for name in names) <= _MAX_ROWS[meshed]


def decompose_formula(builder: ProgramBuilder, expr: Expr) -> Expr:
    """Return an equivalent formula that fits in one table."""
    expr = _materialize_roundings(builder, expr)
    return _decompose_pairwise(
        builder, expr if fits_in_table(builder, expr) else group_independent_parts(builder, expr)
    )


def reduce_to_one_input(builder: ProgramBuilder, expr: Expr) -> Expr:
    """Return an equivalent function of one unknown, given a formula that fits in a table."""
    if len(expr.names) <= 1:
        return expr
    if isinstance(expr, Call) and expr.op not in STEPS and expr.op not in ("if", "choose"):
        reading = [arg for arg in expr.args if arg.names]
        if len(reading) == 1:
            return expr.with_args(tuple(reduce_to_one_input(builder, arg) for arg in expr.args))
        if expr.op in _ASSOCIATIVE and len(reading) < len(expr.args):
            constants = [arg for arg in expr.args if not arg.names]
            return call(expr.op, reduce_to_one_input(builder, join_operands(expr.op, reading)), *constants)
    return builder.materialize_formula(expr)


def group_independent_parts(builder: ProgramBuilder, expr: Expr) -> Expr:
    """Materialise each maximal part that shares no meshed unknown with the rest: a / (a + b + c) then reads
    two.
    """
    repeated = {
        name for name, count in count_occurrences(expr).items() if count > 1 and name in builder.meshed
    }

    def group_part(part: Expr) -> Expr:
        if part.names.isdisjoint(repeated):
            return reduce_to_one_input(builder, _decompose_pairwise(builder, part))
        if not is_call(part, *_ASSOCIATIVE):
            return part.with_args(tuple(map(group_part, part.args)))
        assert isinstance(part, Call)
        args = flatten_operands(part.op, build_linear(*split_linear(part)) if part.op == "add" else part)
        apart = [arg for arg in args if arg.names.isdisjoint(repeated)]
        shared = [arg for arg in args if not arg.names.isdisjoint(repeated)]
        return join_operands(
            part.op, map(group_part, [*shared, join_operands(part.op, apart)] if apart else shared)
        )

    return group_part(expr) if repeated else expr


def _materialize_roundings(builder: ProgramBuilder, expr: Expr) -> Expr:
    """Give each rounded real value an integer unknown."""
    if expr.names.isdisjoint(builder.real) or not expr.args:
        return expr
    expr = expr.with_args(tuple(_materialize_roundings(builder, arg) for arg in expr.args))
    if is_call(expr, *ROUNDINGS) and not expr.names.isdisjoint(builder.real):
        inner = _decompose_pairwise(builder, expr.args[0])
        return builder.materialize_formula(expr.with_args((inner,)))
    return expr


def _decompose_pairwise(builder: ProgramBuilder, expr: Expr) -> Expr:
    if fits_in_table(builder, expr):
        return expr
    assert isinstance(expr, Call)
    op, args = expr.op, [_decompose_pairwise(builder, arg) for arg in expr.args]
    if op in _ASSOCIATIVE:
        if op not in ("and", "or"):
            args.sort(key=lambda arg: len(builder.get_meshed_names(arg)) > 0)
        return reduce(lambda first, second: _build_step(builder, op, first, second), args)
    if op == "choose" and not fits_in_table(builder, *args):
        index, first, *others = reduce_to_one_input(builder, args[0]), *args[1:]
        for rank, option in enumerate(others, 1):
            first = _build_step(builder, "if", call("lt", index, rank), first, option)
        return first
    return _build_step(builder, op, *args)


def _build_step(builder: ProgramBuilder, op: str, *args: Expr) -> Expr:
    """Materialise arguments, those with the most inputs first, until the operation fits in a table."""
    parts = list(args)
    for index in sorted(range(len(parts)), key=lambda i: -len(parts[i].names)):
        if not fits_in_table(builder, *parts):
            parts[index] = reduce_to_one_input(builder, parts[index])
    if op == "if" and len(builder.get_meshed_names(*parts)) > 2:
        parts[0] = builder.materialize_formula(
            call("ne", parts[0], 0) if not is_call(parts[0], *STEPS) else parts[0]
        )
    if op in _ASSOCIATIVE:
        parts = [inner for part in parts for inner in (part.args if is_call(part, op) else (part,))]
    return Call(op, tuple(parts))
