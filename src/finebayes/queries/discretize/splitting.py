"""Split formulas with many parents into intermediate nodes, so that each table stays small."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import count

from finebayes.expressions.tree import Call, Expr, Name
from finebayes.ir.variable import Variable

_ASSOCIATIVE = ("add", "mul", "min", "max")
_MAX_ROWS = 10_000
"""Three parents of 20 states, the default `bins`, fit in one table."""


def split_wide_formulas(variables: Mapping[str, Variable], bins: int) -> dict[str, Variable]:
    """Return the network with a node for each partial result of a formula that exceeds `_MAX_ROWS`."""
    result: dict[str, Variable] = {}
    for variable in variables.values():
        if variable.formula is not None and not variable.data:
            formula = _FormulaSplitter(variables, result, variable, bins).split_expression(variable.formula)
            if formula is not variable.formula:
                variable = replace(variable, formula=formula, parents=tuple(sorted(formula.names)))
        result[variable.name] = variable
    return result


class _FormulaSplitter:
    def __init__(
        self, original: Mapping[str, Variable], built: dict[str, Variable], owner: Variable, bins: int
    ) -> None:
        self._built, self._owner, self._bins = built, owner, bins
        names = (f"{owner.name}_part{i}" for i in count(1))
        self._names = (name for name in names if name not in original and name not in built)

    def split_expression(self, expr: Expr) -> Expr:
        if self._is_small(expr) or (isinstance(expr, Call) and expr.op == "compound"):
            return expr
        args = [self.split_expression(arg) for arg in expr.args]
        if isinstance(expr, Call) and expr.op in (*_ASSOCIATIVE, "and", "or"):
            result = args[0]
            for arg in args[1:]:
                result = self._extract_arguments(Call(expr.op, (result, arg)))
            return result
        return self._extract_arguments(expr.with_args(tuple(args)))

    def _extract_arguments(self, expr: Expr) -> Expr:
        """Replace the arguments that have the most parents by new nodes, until the table is small."""
        args = list(expr.args)
        for i in sorted(range(len(args)), key=lambda i: -len(args[i].names)):
            if len(args[i].names) > 1 and not self._is_small(expr):
                name = next(self._names)
                self._built[name] = Variable(
                    name, self._owner.node, tuple(sorted(args[i].names)), formula=args[i]
                )
                args[i] = Name(name)
                expr = expr.with_args(tuple(args))
        return expr

    def _is_small(self, expr: Expr) -> bool:
        sizes = [len(self._built[name].states or range(self._bins)) for name in expr.names]
        return len(sizes) <= 2 or math.prod(sizes) <= _MAX_ROWS
