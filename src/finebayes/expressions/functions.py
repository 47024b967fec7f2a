"""Every operator and function of the formula language, with the facts that the compiler uses.

All values are floats: true is 1, and undefined is NaN. Symbolic facts are formulas of the arguments `x` and
`y`. `calculus` has the derivatives and inverses of the operators that take several arguments.
"""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np
from scipy import special

from finebayes.distributions.family import Values
from finebayes.expressions import intervals
from finebayes.expressions.intervals import Range, bound_increasing, bound_less, bound_not, bound_truth


@dataclass(frozen=True)
class Function:
    evaluate: Callable[..., Values]
    """Maps arrays that broadcast together."""
    bound: Callable[..., Range]
    """Maps the ranges of the arguments to that of the result."""
    arity: tuple[int, float] | None = (1, 1)
    """The minimum and maximum number of arguments; None for an operator, which has no name in formulas."""
    derivative: str = ""
    """For one argument."""
    inverse: str = ""
    """For a strictly monotonic function: the argument at which its value is `y`."""
    domain: Mapping[str, str] = field(default_factory=dict)
    """Each condition that makes the value defined, with a description of its violation."""
    is_step: bool = False
    """Whether it is constant between jumps."""
    breakpoints: tuple[float, float] | None = None
    """For a function that turns or jumps periodically: one such argument, and the distance to the next."""


def _reduce_with(pair: Callable[[Values, Values], Values]) -> Callable[..., Values]:
    return lambda *args: reduce(pair, args)


def _compute_truth(x: Values) -> Values:
    return np.abs(np.sign(x))


def _select_if(condition: Values, then: Values, otherwise: Values) -> Values:
    return np.where(np.isnan(condition), np.nan, np.where(condition, then, otherwise))


def _select_option(index: Values, *options: Values) -> Values:
    chosen: Values = np.nan
    for position, option in enumerate(options):
        chosen = np.where(index == position, option, chosen)
    return chosen


def _count_edges(x: Values, *edges: float) -> Values:
    return np.where(np.isnan(x), np.nan, np.searchsorted(edges, x, side="right"))


def _define_comparison(test: Callable[..., Values], bound: Callable[..., Range]) -> Function:
    """`test` and the function take a third argument: the difference that counts as a tie."""

    def compare(x: Values, y: Values, tolerance: Values = 0.0) -> Values:
        return np.where(np.isnan(x) | np.isnan(y), np.nan, test(x, y, tolerance))

    return Function(compare, bound, None, is_step=True)


def _define_logarithm(name: str, log: Callable[[float], float], base: float, inverse: str) -> Function:
    return Function(
        getattr(np, name),
        bound_increasing(lambda x: log(x) if x else -math.inf, 0.0),
        derivative=f"{1 / math.log(base)!r} / x",
        inverse=inverse,
        domain={"x > 0": f"the argument of {name} is not positive"},
    )


def _define_rounding(array: Callable[..., Values], scalar: Callable[[float], float], jump: float) -> Function:
    return Function(array, bound_increasing(scalar, integer=True), is_step=True, breakpoints=(jump, 1.0))


_VARIADIC = (1, math.inf)
_LOGIT_DOMAIN = "the argument of logit is not strictly between 0 and 1"

FUNCTIONS: dict[str, Function] = {
    # a - b is add(a, neg(b)).
    "add": Function(_reduce_with(operator.add), intervals.bound_sum, None),
    "mul": Function(_reduce_with(operator.mul), intervals.bound_product, None),
    "neg": Function(operator.neg, intervals.bound_negation, None, derivative="-1", inverse="-y"),
    "div": Function(np.divide, intervals.bound_quotient, None, domain={"y != 0": "a divisor is 0"}),
    "pow": Function(
        np.power,
        intervals.bound_power,
        None,
        domain={
            "y == floor(y) or x >= 0": "^ raises a negative number to a fractional power",
            "y >= 0 or x != 0": "^ raises 0 to a negative power",
        },
    ),
    "mod": Function(np.mod, intervals.bound_remainder, (2, 2), domain={"y != 0": "the divisor of mod is 0"}),
    "min": Function(_reduce_with(np.minimum), partial(intervals.bound_extreme, min), _VARIADIC),
    "max": Function(_reduce_with(np.maximum), partial(intervals.bound_extreme, max), _VARIADIC),
    "abs": Function(np.abs, intervals.bound_absolute, derivative="if(x < 0, -1, 1)"),
    "lt": _define_comparison(lambda x, y, tie: x < y - tie, bound_less),
    "le": _define_comparison(lambda x, y, tie: x <= y + tie, lambda x, y: bound_not(bound_less(y, x))),
    "gt": _define_comparison(lambda x, y, tie: x > y + tie, lambda x, y: bound_less(y, x)),
    "ge": _define_comparison(lambda x, y, tie: x >= y - tie, lambda x, y: bound_not(bound_less(x, y))),
    "eq": _define_comparison(lambda x, y, tie: (x >= y - tie) & (x <= y + tie), intervals.bound_equal),
    "ne": _define_comparison(
        lambda x, y, tie: (x < y - tie) | (x > y + tie), lambda x, y: bound_not(intervals.bound_equal(x, y))
    ),
    # `and` and `or` short-circuit: an undefined argument after the deciding one is ignored.
    "and": Function(
        _reduce_with(lambda x, y: _select_if(x, _compute_truth(y), 0.0)),
        lambda *args: intervals.bound_extreme(min, *map(bound_truth, args)),
        None,
        is_step=True,
    ),
    "or": Function(
        _reduce_with(lambda x, y: _select_if(x, 1.0, _compute_truth(y))),
        lambda *args: intervals.bound_extreme(max, *map(bound_truth, args)),
        None,
        is_step=True,
    ),
    "not": Function(lambda x: 1.0 - _compute_truth(x), bound_not, None, is_step=True),
    "if": Function(_select_if, lambda _, *branches: intervals.compute_hull(branches), (3, 3)),
    # choose(i, v0, v1, ...) is v_i.
    "choose": Function(
        _select_option,
        lambda i, *options: intervals.compute_hull(x for k, x in enumerate(options) if i.low <= k <= i.high),
        (2, math.inf),
    ),
    # bin(x, e1, e2, ...) counts the increasing constants e that are <= x.
    "bin": Function(_count_edges, intervals.bound_bin, _VARIADIC, is_step=True),
    "floor": _define_rounding(np.floor, intervals.round_down, 0.0),
    "ceil": _define_rounding(np.ceil, intervals.round_up, 0.0),
    "round": _define_rounding(
        lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x), intervals.round_half_away, 0.5
    ),
    "exp": Function(np.exp, intervals.bound_exponential, derivative="exp(x)", inverse="log(y)"),
    "log": _define_logarithm("log", math.log, math.e, "exp(y)"),
    "log10": _define_logarithm("log10", math.log10, 10, "10 ^ y"),
    "sqrt": Function(
        np.sqrt,
        bound_increasing(math.sqrt, 0.0),
        derivative="0.5 / sqrt(x)",
        inverse="y ^ 2",
        domain={"x >= 0": "the argument of sqrt is negative"},
    ),
    "sin": Function(np.sin, intervals.bound_sine, derivative="cos(x)", breakpoints=(math.pi / 2, math.pi)),
    "cos": Function(
        np.cos,
        partial(intervals.bound_sine, phase=math.pi / 2),
        derivative="-sin(x)",
        breakpoints=(0.0, math.pi),
    ),
    "tan": Function(
        np.tan, intervals.bound_tangent, derivative="cos(x) ^ -2", breakpoints=(math.pi / 2, math.pi)
    ),
    "tanh": Function(
        np.tanh,
        bound_increasing(math.tanh),
        derivative="4 * logistic(2 * x) * logistic(-2 * x)",
        inverse="logit((y + 1) / 2) / 2",
    ),
    "logistic": Function(
        special.expit,
        bound_increasing(special.expit),
        derivative="logistic(x) * logistic(-x)",
        inverse="logit(y)",
    ),
    "logit": Function(
        special.logit,
        bound_increasing(special.logit, 0.0, 1.0),
        derivative="1 / (x * (1 - x))",
        inverse="logistic(y)",
        domain={"x > 0": _LOGIT_DOMAIN, "x < 1": _LOGIT_DOMAIN},
    ),
}

STEPS = frozenset(name for name, function in FUNCTIONS.items() if function.is_step)
OPPOSITE = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
"""The negation of each comparison."""
MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
"""Each comparison with its sides exchanged."""
COMPARISONS = frozenset(OPPOSITE)
BOOLEAN = COMPARISONS | {"and", "or", "not"}
