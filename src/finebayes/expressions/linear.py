"""Cancel like terms, so that interval arithmetic can prove that p + (1 - p) is 1."""

from collections import defaultdict

from finebayes.expressions.algebra import ONE, build_linear, build_sum, is_call, negate, split_linear
from finebayes.expressions.tree import Expr, call


def build_linear_difference(left: Expr, right: Expr) -> Expr:
    """Return left - right with like terms merged. Neither formula may contain a draw."""
    weights = _collect_terms(build_sum(left, negate(right)))
    return build_linear(weights.pop(ONE, 0.0), weights.items())


def _collect_terms(expr: Expr) -> dict[Expr, float]:
    """Return the nonzero weight of each term of a sum. The constant is the weight of `ONE`."""
    constant, terms = split_linear(expr)
    weights = defaultdict[Expr, float](float, {ONE: constant})
    for term, weight in terms:
        if is_call(term, "logistic") and (inner := sorted(_collect_terms(term.args[0]).items(), key=repr)):
            sign = 1 if inner[0][1] > 0 else -1  # logistic(-z) = 1 - logistic(z)
            weights[ONE] += weight * (sign < 0)
            term, weight = call("logistic", build_linear(0, [(x, sign * w) for x, w in inner])), sign * weight
        weights[term] += weight
    return {term: weight for term, weight in weights.items() if weight}
