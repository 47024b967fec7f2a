"""The counted operations that one draw of a formula takes, each about a nanosecond."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from finebayes.distributions.family import Family
from finebayes.engines.sampling.custom_draw import CustomDraw
from finebayes.engines.sampling.quantiles import estimate_quantile_cost
from finebayes.engines.sampling.roots import EVALUATIONS_PER_ROOT, RootFinder
from finebayes.expressions.tree import Apply, Call, Draw, Expr, Name
from finebayes.passes.merge_draws import merge_repeated_sum

_CALL_COSTS = {
    "pow": 20,
    "mod": 20,
    "sin": 15,
    "cos": 15,
    "tan": 15,
    "logistic": 8,
    "exp": 5,
    "log": 5,
    "if": 5,
}
"""Any other operation costs 1 for each argument."""
_DENSITY_COST, _SPECIAL_FUNCTION_COST = 10, 120
"""Of a log density, and of a CDF or a probability mass, which need gamma or beta functions."""
_LOOKUP_COST = 8
_TERM_COST = 25
"""For each term of a compound sum, to draw a pseudo-random score and to add the term."""


def estimate_cost(
    expr: Expr, estimate_mean: Callable[[Expr], float], columns: Mapping[str, np.ndarray] = {}
) -> float:
    """`estimate_mean` gives the mean of a compound sum's count. Parts that read `columns` run per row."""
    costs = [estimate_cost(arg, estimate_mean, columns) for arg in expr.args]
    match expr:
        case Call("compound", (count, term)):
            if (closed_form := merge_repeated_sum(Name(""), term)) is not None:
                return costs[0] + estimate_cost(closed_form, estimate_mean)
            return costs[0] + (_TERM_COST + costs[1]) * estimate_mean(count)
        case Call("choose"):
            return costs[0] + 2 * _LOOKUP_COST + sum(costs[1:]) / len(costs[1:])
        case Apply(RootFinder() as finder):
            return EVALUATIONS_PER_ROOT * (_LOOKUP_COST + estimate_cost(finder.residual, estimate_mean))
    row_count = max((len(column) for name, column in columns.items() if name in expr.names), default=1)
    return sum(costs) + row_count * _estimate_operation_cost(expr)


def _estimate_operation_cost(expr: Expr) -> float:
    match expr:
        case Call(op, args):
            return _CALL_COSTS.get(op, len(args))
        case Draw():
            return estimate_quantile_cost(expr)
        case Apply(partial()):
            return _SPECIAL_FUNCTION_COST
        case Apply(object(__self__=Family() as family)):
            return _SPECIAL_FUNCTION_COST if family.integer or len(expr.args) > 3 else _DENSITY_COST
        case Apply() | CustomDraw():
            return _LOOKUP_COST
    return 0.0
