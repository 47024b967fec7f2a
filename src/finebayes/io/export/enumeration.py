"""Compute the exact probability table of a formula with finite support, by enumeration."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import product

import numpy as np

from finebayes.distributions.family import Values
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.functions import FUNCTIONS
from finebayes.expressions.intervals import Range
from finebayes.expressions.ranges import compute_range
from finebayes.expressions.tree import Call, Draw, Expr, Number

_MAX_VALUES = 1000
_MAX_COMBINATIONS = 100_000
_MAX_ENTRIES = 10_000_000

type Pmf = dict[float, Values]
"""Maps each value to its probability in every table row. The key `math.nan` is an undefined value."""


class NotEnumerableError(Exception):
    """The formula is continuous, is undefined in some row, or has too many values to enumerate."""


def enumerate_table(
    formula: Expr, parents: Mapping[str, Sequence[float]], values: Sequence[float] | None
) -> tuple[Sequence[float], np.ndarray]:
    """Return the node's values and its table, of shape (*parent value counts, value count).

    Parameters
    ----------
    parents
        The values that each parent can take.
    values
        The node's values in table order. If None, the sorted support of the formula is used.
    """
    shape = tuple(map(len, parents.values()))
    if math.prod(shape) > _MAX_ENTRIES or len(shape) > 30:
        raise NotEnumerableError
    grid = dict(zip(parents, np.meshgrid(*parents.values(), indexing="ij", sparse=True), strict=True))
    with np.errstate(all="ignore"):
        pmf = _Enumerator(grid, min(_MAX_VALUES, _MAX_ENTRIES // math.prod(shape))).compute_pmf(formula)
    values = values or sorted(value for value in pmf if not math.isnan(value))
    table = np.zeros((*shape, len(values)))
    for index, value in enumerate(values):
        table[..., index] = pmf.get(value, 0.0)
    if not np.allclose(table.sum(axis=-1), 1, rtol=0, atol=1e-9):  # the formula is undefined in some row
        raise NotEnumerableError
    return values, table


class _Enumerator:
    """Computes probability mass functions over `grid`, an open mesh of the parents' values."""

    def __init__(self, grid: Mapping[str, np.ndarray], max_value_count: int) -> None:
        self.grid, self.max_value_count = grid, max_value_count

    def compute_pmf(self, expr: Expr) -> Pmf:
        if not expr.is_random:
            x = evaluate(expr, self.grid)
            return self.sum_terms(
                (value, np.isnan(x) if math.isnan(value) else x == value) for value in np.unique(x).tolist()
            )
        if isinstance(expr, Draw):
            return self.compute_draw_pmf(expr)
        if not isinstance(expr, Call) or expr.op not in FUNCTIONS:
            raise NotEnumerableError
        first, *rest = map(self.compute_pmf, expr.args)
        if expr.op in ("if", "choose"):
            branch_indices = {
                value: (int(not value) if expr.op == "if" else value)
                for value in first
                if not math.isnan(value)
            }
            options = [
                (first[value], rest[int(i)]) for value, i in branch_indices.items() if i in range(len(rest))
            ]
            return self.sum_terms((value, p * q) for p, option in options for value, q in option.items())
        if expr.op in ("add", "mul", "min", "max", "and", "or"):
            return reduce(lambda left, right: self.apply_operation(expr.op, left, right), rest, first)
        return self.apply_operation(expr.op, first, *rest)

    def apply_operation(self, op: str, *args: Pmf) -> Pmf:
        return self.sum_terms(
            (float(FUNCTIONS[op].evaluate(*values)), p) for values, p in _enumerate_combinations(args)
        )

    def compute_draw_pmf(self, draw: Draw) -> Pmf:
        if not draw.family.integer:
            raise NotEnumerableError
        if any(arg.is_random for arg in draw.args):
            components = [
                (p, draw.with_args(tuple(map(Number, values))))
                for values, p in _enumerate_combinations(list(map(self.compute_pmf, draw.args)))
            ]
            return self.sum_terms(
                (value, p * q)
                for p, component in components
                for value, q in self.compute_pmf(component).items()
            )
        ranges = {name: Range(float(x.min()), float(x.max())) for name, x in self.grid.items()}
        low, high, _ = compute_range(draw, ranges)
        if not high - low < self.max_value_count:
            raise NotEnumerableError
        parameters = [evaluate(arg, self.grid) for arg in draw.args]
        support = map(float, range(math.ceil(low), math.floor(high) + 1))
        return self.sum_terms((k, np.exp(draw.family.logpdf(k, *parameters))) for k in support)

    def sum_terms(self, terms: Iterable[tuple[float, Values]]) -> Pmf:
        """Add up (value, probability) terms by value, dropping those of probability 0."""
        pmf: Pmf = {}
        for value, p in terms:
            if np.any(p > 0):
                key = math.nan if math.isnan(value) else value
                pmf[key] = pmf.get(key, 0.0) + np.where(p > 0, p, 0.0)
            if len(pmf) > self.max_value_count:
                raise NotEnumerableError
        return pmf


def _enumerate_combinations(args: Sequence[Pmf]) -> Iterable[tuple[tuple[float, ...], Values]]:
    """Yield each combination of values of independent arguments, with its joint probability."""
    if math.prod(map(len, args)) > _MAX_COMBINATIONS:
        raise NotEnumerableError
    for values in product(*args):
        yield values, math.prod(pmf[value] for pmf, value in zip(args, values, strict=True))
