"""Select the subexpressions that may vary on a scale that a mesh's points do not sample."""

import math
from collections.abc import Iterable, Iterator, Mapping, Set

from finebayes.engines.mesh.compiler.cuts import find_cuts
from finebayes.engines.mesh.program import Curve
from finebayes.expressions.algebra import is_call
from finebayes.expressions.intervals import Range
from finebayes.expressions.ranges import compute_range
from finebayes.expressions.tree import Expr, walk
from finebayes.ir.query import Budget

_NONLINEAR = ("sin", "cos", "tan", "mod", "abs", "exp", "log", "log10", "logistic", "tanh", "pow")
_MAX_CURVES = 64
"""The rows of a larger data set are subsampled. Neighbouring rows have similar length scales."""


def find_curves(
    exprs: Iterable[Expr], meshed: Set[str], ranges: Mapping[str, Range], budget: Budget
) -> tuple[Curve, ...]:
    """Find the maximal subexpressions of one meshed variable that turn or saturate.

    A monotonic, unbounded one is omitted: a steep part of it shows in the values on either side.
    """
    candidates = list(dict.fromkeys(part for expr in exprs for part in _list_univariate(expr, meshed)))
    curves = []
    for expr in candidates[:: -1 - len(candidates) // _MAX_CURVES]:
        (name,) = expr.names & meshed
        terms = [part for part in dict.fromkeys(walk(expr)) if _is_nonlinear(part, name)]
        if not terms:
            continue
        cuts = find_cuts([expr], meshed, ranges, budget)
        if not cuts:
            terms = [term for term in terms if all(map(math.isfinite, compute_range(term, ranges)[:2]))]
        if terms:
            curves.append(Curve(name, tuple(terms), cuts))
    return tuple(curves)


def _list_univariate(expr: Expr, meshed: Set[str]) -> Iterator[Expr]:
    meshed_count = sum(name in meshed for name in expr.names)
    if meshed_count == 1 and expr.args and not expr.is_random:
        yield expr
    elif meshed_count:
        for arg in expr.args:
            yield from _list_univariate(arg, meshed)


def _is_nonlinear(expr: Expr, name: str) -> bool:
    if is_call(expr, "mul"):
        return sum(name in arg.names for arg in expr.args) > 1
    if is_call(expr, "div"):
        return name in expr.args[1].names
    return is_call(expr, *_NONLINEAR) and name in expr.names
