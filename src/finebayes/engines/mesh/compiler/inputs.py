"""Inputs: observed values that differ between the rows of a batch, and that formulas read.

An input is a finite unknown with one state for each row. It shares its axis with `ROW`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from finebayes.engines.mesh.compiler.builder import ProgramBuilder
from finebayes.engines.mesh.grid.pieces import Cut
from finebayes.engines.mesh.program import COUNT, ROW, Curve, Kind, Likelihood, Unknown
from finebayes.expressions.evaluate import evaluate_exact
from finebayes.expressions.facts import get_kinks, get_support
from finebayes.expressions.intervals import Range
from finebayes.expressions.tree import Call, Draw, Expr, Name


class RowInputError(Exception):
    """The meshes would depend on the observed value of variable `name`, so rows must agree on it."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


class InputLowering:
    def __init__(self, builder: ProgramBuilder) -> None:
        self.builder = builder
        self.columns: dict[str, np.ndarray] = {}
        """For each input: its value in every row."""
        self.origins: dict[str, str] = {}
        """For each input: an observed variable that it is computed from."""

    def add_input(self, origin: str, column: np.ndarray, name: str | None = None) -> Name:
        """The solver replaces the one value of the new unknown by those of the rows that it solves."""
        if not np.isfinite(column).all():
            raise RowInputError(origin)
        name = name or self.builder.create_name()
        self.columns[name], self.origins[name] = column, origin
        span = Range(float(column.min()), float(column.max()), bool((column == column.round()).all()))
        unknown = Unknown(name, self.builder.node, Kind.FINITE, span, (), (), np.ones(1), column[:1])
        return self.builder.add_unknown(replace(unknown, observed=True, column=column))

    def fold_inputs(self, expr: Expr) -> Expr:
        """Replace each subexpression of inputs alone by a new input."""
        if expr.names.isdisjoint(self.columns) or not expr.args:
            return expr
        if isinstance(expr, Call) and not expr.is_random and expr.names <= self.columns.keys():
            return self.add_input(self.origins[min(expr.names)], evaluate_exact(expr, self.columns))
        return expr.with_args(tuple(map(self.fold_inputs, expr.args)))

    def bind_likelihood(self, likelihood: Likelihood) -> Likelihood:
        """Move the inputs from the likelihood's scope to its columns."""
        names = self.columns.keys() & set(likelihood.scope)
        if not names:
            return likelihood
        self._check_features(likelihood.cuts, likelihood.curves)
        data_count = len(likelihood.columns[COUNT])
        columns = {name: np.tile(self.columns[name], (data_count, 1)) for name in names - {ROW}}
        scope = (ROW, *(name for name in likelihood.scope if name not in names))
        return replace(likelihood, scope=scope, columns=likelihood.columns | columns)

    def check_unknowns(self, unknowns: Mapping[str, Unknown]) -> None:
        """Raise `RowInputError` for a table with two inputs, or a feature whose position depends on one."""
        for unknown in unknowns.values() if self.columns else ():
            if len(self.columns.keys() & set(unknown.parents)) > 1:
                self._reject_inputs(map(Name, unknown.parents))
            for part in unknown.parts:
                self._check_features(part.cuts, part.curves)
                if isinstance(part.outcome, Draw) and not part.outcome.family.integer:
                    self._reject_inputs((*get_support(part.outcome), *get_kinks(part.outcome)))

    def _check_features(self, cuts: Iterable[Cut], curves: Iterable[Curve]) -> None:
        self._reject_inputs(cut.expr for cut in cuts if not cut.is_smooth)
        self._reject_inputs(term for curve in curves for term in curve.terms)

    def _reject_inputs(self, exprs: Iterable[Expr]) -> None:
        for expr in exprs:
            if names := self.columns.keys() & expr.names:
                raise RowInputError(self.origins[min(names)])
