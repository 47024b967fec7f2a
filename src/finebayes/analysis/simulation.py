"""A small, rough forward simulation of the prior, which shows the scale of each value and its far tails."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from scipy import special

from finebayes.expressions.evaluate import Compiler, Evaluator
from finebayes.expressions.tree import Call, Draw, Expr
from finebayes.ir.graph import select_ancestors
from finebayes.ir.variable import Variable

DRAW_COUNT = 256
_SCORES = 2 * special.ndtri((np.arange(DRAW_COUNT) + 0.5) / DRAW_COUNT)
"""Stratified normal scores, doubled so that they reach a tail probability of 1e-8."""


class PriorSimulation(Compiler):
    """Draws come from approximate quantiles, and the states of a table are equally likely."""

    def __init__(self, variables: Mapping[str, Variable]) -> None:
        self._variables = variables
        self._values: dict[str, np.ndarray] = {}

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(0)

    @np.errstate(all="ignore")
    def simulate(self, expr: Expr) -> np.ndarray:
        """`DRAW_COUNT` values of a formula of the variables."""
        if not self._values.keys() >= expr.names:
            for name, variable in select_ancestors(self._variables, expr.names).items():
                if name not in self._values:
                    self._values[name] = self._simulate_variable(variable)
        return np.broadcast_to(self.compile(expr)(self._values), DRAW_COUNT)

    def compile(self, expr: Expr, *, exact: bool = False) -> Evaluator:
        if isinstance(expr, Draw):
            scores, parts = self._rng.permutation(_SCORES), [self.compile(arg) for arg in expr.args]
            finish = np.round if expr.family.integer else np.asarray
            return lambda values: finish(
                expr.family.approximate_quantile(scores, *[f(values) for f in parts])
            )
        if isinstance(expr, Call) and expr.op == "compound":
            return self.compile(Call("mul", expr.args))
        return self.compile_operation(expr, exact=exact)

    def _simulate_variable(self, variable: Variable) -> np.ndarray:
        if variable.formula is None or variable.sources:
            return self._rng.integers(len(variable.states or "."), size=DRAW_COUNT).astype(float)
        return self.simulate(variable.formula)
