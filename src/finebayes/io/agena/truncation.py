"""Make explicit what happens to the mass that falls outside the states of an interval node.

A distribution is renormalised over the range of the states, and a value with no mass in that range goes
to the nearest end. Writing this into the formula lets the model keep its meaning when saved as YAML.
"""

import math
from collections.abc import Mapping

from finebayes.errors import ModelError
from finebayes.expressions.fold import fold_constants
from finebayes.expressions.intervals import ANYTHING, Range
from finebayes.expressions.ranges import compute_range
from finebayes.expressions.signatures import truncate
from finebayes.expressions.tree import Call, Draw, Expr, Label, Number, walk
from finebayes.frontend.spec import NodeSpec
from finebayes.io.agena.domains import get_domain_range
from finebayes.io.parsing.functions import build_call, fill_template


def restrict_to_intervals(formula: Expr, domain: NodeSpec, parent_domains: Mapping[str, NodeSpec]) -> Expr:
    """Return `formula` truncated or clamped to the range of the intervals in `domain`.

    The formula is returned unchanged if it cannot leave that range, or if no formula can express the
    renormalisation. The model builder then renormalises each table row, and reports the mass it removes.
    """
    if isinstance(formula, Label):
        return formula
    if isinstance(formula, Call) and formula.op == "if":
        condition, *branches = formula.args
        branches = [restrict_to_intervals(branch, domain, parent_domains) for branch in branches]
        return formula.with_args((condition, *branches))
    ranges = {name: get_domain_range(parent) for name, parent in parent_domains.items()}
    if formula.is_random:
        try:
            return _truncate_distribution(formula, get_domain_range(domain), ranges)
        except ModelError:  # truncate() supports only one distribution, optionally shifted and scaled
            return formula
    parents = [parent_domains[name] for name in formula.names if name in parent_domains]
    if any(parent.intervals for parent in parents) and all(parent.states for parent in parents):
        return formula  # the mass to renormalise comes from the parents' intervals, not from a distribution
    low, high, _ = get_domain_range(domain)
    bounds = bound_formula(formula, ranges)
    if bounds.low < low:
        formula = build_call("max", formula, low)
    return build_call("min", formula, high) if bounds.high > high else formula


def _truncate_distribution(formula: Expr, target: Range, ranges: Mapping[str, Range]) -> Expr:
    is_rounded = isinstance(formula, Call) and formula.op == "round"
    distribution = formula.args[0] if is_rounded else formula
    low, high = target.low - 0.5 * target.integer, target.high + 0.5 * target.integer
    bounds = bound_formula(distribution, ranges)
    if low <= bounds.low and bounds.high <= high:
        return formula
    result = fold_constants(truncate(distribution, Number(low), Number(high)))
    if is_rounded:
        result = build_call("round", result)

    # Truncation is undefined where the whole support is outside the range, so those cases get a branch.
    lower_end, upper_end = (_substitute_support_end(distribution, side) for side in (0, 1))
    if not isinstance(distribution, Draw):  # a negative scale factor reverses the ends
        lower_end, upper_end = (build_call(op, lower_end, upper_end) for op in ("min", "max"))
    if lower_end.is_random or upper_end.is_random:
        return result
    if math.inf > high <= bound_formula(lower_end, ranges).high:
        result = build_call("if", build_call("ge", lower_end, high), target.high, result)
    if -math.inf < low >= bound_formula(upper_end, ranges).low:
        result = build_call("if", build_call("le", upper_end, low), target.low, result)
    return result


def _substitute_support_end(formula: Expr, side: int) -> Expr:
    """Replace the distribution in `formula` with the lower (`side` 0) or upper (1) end of its support."""
    if isinstance(formula, Draw):
        parameters = dict(zip(formula.family.parameters, formula.args, strict=True))
        return fill_template(formula.family.support[side], **parameters)
    return fold_constants(
        formula.with_args(tuple(_substitute_support_end(arg, side) for arg in formula.args))
    )


def bound_formula(formula: Expr, ranges: Mapping[str, Range]) -> Range:
    """Bound a formula by interval arithmetic, which does not apply to comparisons with state labels."""
    return ANYTHING if Label in map(type, walk(formula)) else compute_range(formula, ranges)
