"""The log likelihood of an observation of a formula, as another formula, where it has a closed form.

That is so for a draw, a choice between draws, and a draw that is shifted, scaled, clipped or compared.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple, Self

import numpy as np

from finebayes.analysis.support import Supports
from finebayes.distributions.family import Family, Values
from finebayes.distributions.numerics import as_probability, log1mexp
from finebayes.distributions.registry import FAMILIES
from finebayes.distributions.tails import compute_log_mass
from finebayes.expressions.algebra import ONE, ZERO, build_sum, is_call, join_operands, negate
from finebayes.expressions.calculus import differentiate, invert
from finebayes.expressions.decimals import compute_tolerance
from finebayes.expressions.facts import get_support
from finebayes.expressions.fold import fold_apply, fold_call, fold_constants
from finebayes.expressions.functions import BOOLEAN, COMPARISONS, MIRRORED, OPPOSITE
from finebayes.expressions.signatures import CATEGORICAL, truncate
from finebayes.expressions.tree import Apply, Call, Draw, Expr, Name, Number, call, substitute
from finebayes.ir.evidence import Between, Exactly

LOG_ZERO = MINUS_INFINITY = Number(-np.inf)
INFINITY = Number(np.inf)
_ARGUMENT = " argument"


class NoClosedFormError(Exception):
    """The likelihood is an integral that this module cannot solve."""


class Interval(NamedTuple):
    """An observation whose ends are formulas without draws. `low is high` stands for one exact value."""

    low: Expr = MINUS_INFINITY
    high: Expr = INFINITY
    includes_low: bool = True
    includes_high: bool = True

    @classmethod
    def from_point(cls, value: Expr) -> Self:
        return cls(value, value)

    @classmethod
    def from_observation(cls, observation: Exactly | Between) -> Self:
        if isinstance(observation, Exactly):
            return cls.from_point(Number(observation.value))
        low, high = Number(observation.low), Number(observation.high)
        return cls(low, high, observation.includes_low, observation.includes_high)

    @property
    def is_point(self) -> bool:
        return self.low is self.high

    def build_condition(self, value: Expr) -> Expr:
        """The condition that a formula without draws lies in the interval."""
        if self.is_point:
            return fold_call("eq", (value, self.low))
        return self.build_overlap(value, value)

    def build_overlap(self, least: Expr, greatest: Expr) -> Expr:
        """The condition that [least, greatest] meets the interval."""
        sides = []
        if self.low != MINUS_INFINITY:
            sides.append(fold_call("ge" if self.includes_low else "gt", (greatest, self.low)))
        if self.high != INFINITY:
            sides.append(fold_call("le" if self.includes_high else "lt", (least, self.high)))
        return fold_constants(join_operands("and", sides or [ONE]))

    def round_inward(self) -> tuple[Expr, Expr]:
        """The least and the greatest integer in it."""
        low = call("ceil", self.low) if self.includes_low else call("add", call("floor", self.low), 1)
        high = call("floor", self.high) if self.includes_high else call("add", call("ceil", self.high), -1)
        return fold_constants(low), fold_constants(high)


def build_log_indicator(condition: Expr) -> Expr:
    return fold_apply(_compute_log_indicator, condition)


def build_log_sum(terms: list[Expr]) -> Expr:
    terms = [term for term in terms if term != LOG_ZERO] or [LOG_ZERO]
    return terms[0] if len(terms) == 1 else Apply(_compute_log_sum, tuple(terms))


def build_log_probability(expr: Expr, interval: Interval) -> Expr:
    """The log probability that a formula lies in an interval."""
    if not expr.is_random:
        return build_log_indicator(interval.build_condition(expr))
    if isinstance(expr, Draw):
        family, args = expr.family, _require_constant_arguments(expr)
        if interval.is_point:
            return (
                fold_apply(partial(_compute_log_point, family), interval.low, *args)
                if family.integer
                else LOG_ZERO
            )
        ends = interval.round_inward() if family.integer else interval[:2]
        return fold_apply(partial(_compute_log_interval, family), *ends, *args)
    if is_call(expr, *BOOLEAN):
        return build_log_probability(call("if", expr, 1, 0), interval)
    if is_call(expr, "if", "choose"):
        return _build_log_mixture(expr, lambda option: build_log_probability(option, interval))
    op, inner, others = _split_random_argument(expr)
    if op in ("min", "max"):
        return _build_log_clipped(op, inner, join_operands(op, others), interval)
    factors = [other.value for other in others if isinstance(other, Number) and other.value]
    is_scaled = len(factors) == len(others) and (op == "mul" or (op == "div" and inner is expr.args[0]))
    if not ((op in ("add", "neg") or is_scaled) and _is_continuous(inner)):
        raise NoClosedFormError
    if interval.is_point:
        return LOG_ZERO
    low, high = (_invert_operation(expr, inner, end)[0] for end in interval[:2])
    is_decreasing = op == "neg" or (is_scaled and np.prod(factors) < 0)
    return build_log_probability(inner, Interval(high, low) if is_decreasing else Interval(low, high))


def build_log_density(expr: Expr, x: Expr, supports: Supports) -> Expr:
    """The log density of a formula at x, without its point masses."""
    if supports.is_discrete(expr):
        return LOG_ZERO
    if isinstance(expr, Draw):
        return fold_apply(expr.family.logpdf, x, *_require_constant_arguments(expr))
    if expr.is_random and is_call(expr, "if", "choose"):
        return _build_log_mixture(expr, lambda option: build_log_density(option, x, supports))
    op, inner, others = _split_random_argument(expr)
    if op in ("min", "max") and all(map(supports.is_discrete, others)):
        is_unclipped = _build_unclipped(op, x, join_operands(op, others))
        return build_sum(build_log_indicator(is_unclipped), build_log_density(inner, x, supports))
    has_fixed_scale = op not in ("mul", "div") or all(isinstance(other, Number) for other in others)
    if op not in ("add", "neg", "mul", "div", "exp", "log") or not (
        _is_continuous(inner) and has_fixed_scale
    ):
        raise NoClosedFormError
    root, slope = _invert_operation(expr, inner, x)
    log_jacobian = fold_constants(call("log", call("abs", slope)))
    return build_sum(build_log_density(inner, root, supports), negate(log_jacobian))


def build_truncation(expr: Expr, interval: Interval) -> Expr:
    """A draw of a formula, given that it lies in an interval."""
    if not expr.is_random:
        return expr
    if isinstance(expr, Draw) and expr.family != CATEGORICAL:
        return fold_constants(
            truncate(expr, *(interval.round_inward() if expr.family.integer else interval[:2]))
        )
    if is_call(expr, "if", "choose") and not expr.args[0].is_random:
        return expr.with_args(
            (expr.args[0], *(build_truncation(option, interval) for option in expr.args[1:]))
        )
    raise NoClosedFormError


def build_reachability(expr: Expr, interval: Interval) -> Expr:
    """A condition without draws that holds wherever a formula can lie in an interval."""
    if not expr.is_random:
        return interval.build_condition(expr)
    if isinstance(expr, Draw) and not any(arg.is_random for arg in expr.args):
        return interval.build_overlap(*get_support(expr))
    if is_call(expr, "if", "choose") and not expr.args[0].is_random:
        return expr.with_args(
            (expr.args[0], *(build_reachability(option, interval) for option in expr.args[1:]))
        )
    return ONE


def _build_log_clipped(op: str, inner: Expr, limit: Expr, interval: Interval) -> Expr:
    """For max(inner, limit) or min(inner, limit): the mass at the limit, plus that beyond it."""
    is_clipped = _build_log_truth(_build_unclipped(op, inner, limit), False)
    at_limit = build_sum(build_log_indicator(interval.build_condition(limit)), is_clipped)
    whole = build_log_probability(inner, interval)
    if interval.is_point:
        beyond = build_sum(build_log_indicator(_build_unclipped(op, interval.low, limit)), whole)
    else:
        if op == "max":
            cuts, rest = interval._replace(high=INFINITY), interval._replace(low=limit, includes_low=False)
        else:
            cuts, rest = (
                interval._replace(low=MINUS_INFINITY),
                interval._replace(high=limit, includes_high=False),
            )
        beyond = fold_call("if", (cuts.build_condition(limit), build_log_probability(inner, rest), whole))
    return fold_apply(_compute_log_sum, at_limit, beyond)


def _build_log_mixture(choice: Expr, build_log_option: Callable[[Expr], Expr]) -> Expr:
    selector, *options = choice.args
    logs = [build_log_option(option) for option in options]
    if not selector.is_random:
        return choice.with_args((selector, *logs))
    if is_call(choice, "if"):
        weights = [_build_log_truth(selector, True), _build_log_truth(selector, False)]
    else:
        weights = [
            build_log_probability(selector, Interval.from_point(Number(i))) for i in range(len(options))
        ]
    pairs = zip(weights, logs, strict=True)
    return build_log_sum([Apply(_compute_log_product, pair) for pair in pairs if LOG_ZERO not in pair])


def _build_log_truth(condition: Expr, truth: bool) -> Expr:
    """The log probability that a condition has this truth value."""
    if not condition.is_random:
        return build_log_indicator(condition if truth else fold_call("not", (condition,)))
    match condition:
        case Call("not", (inner,)):
            return _build_log_truth(inner, not truth)
        case Call("and" | "or" as op, parts):
            logs = [_build_log_truth(part, truth) for part in parts]
            if truth == (op == "and"):
                return build_sum(*logs)
            return fold_apply(log1mexp, build_sum(*(fold_apply(log1mexp, log) for log in logs)))
        case Call(op, (left, right)) if op in COMPARISONS:
            op = op if truth else OPPOSITE[op]
            if right.is_random:
                op, left, right = MIRRORED[op], right, left
            if right.is_random:
                raise NoClosedFormError
            below = Interval(high=right, includes_high=op == "le")
            above = Interval(low=right, includes_low=op == "ge")
            sides = {"eq": [Interval.from_point(right)], "ne": [below, above], "lt": [below], "le": [below]}
            return build_log_sum([build_log_probability(left, side) for side in sides.get(op, [above])])
    return _build_log_truth(call("ne", condition, ZERO), truth)


def _build_unclipped(op: str, x: Expr, limit: Expr) -> Expr:
    return fold_call("lt" if op == "min" else "gt", (x, limit))


def _require_constant_arguments(draw: Draw) -> tuple[Expr, ...]:
    """The arguments, which must be constant given the names."""
    if any(arg.is_random for arg in draw.args):
        raise NoClosedFormError
    return draw.args


def _split_random_argument(expr: Expr) -> tuple[str, Expr, list[Expr]]:
    """The operation, its one argument with draws, and its other arguments."""
    random_args = [arg for arg in expr.args if arg.is_random]
    if not isinstance(expr, Call) or len(random_args) != 1:
        raise NoClosedFormError
    return expr.op, random_args[0], [arg for arg in expr.args if not arg.is_random]


def _is_continuous(expr: Expr) -> bool:
    """Whether a formula has no point mass, whatever values its names have."""
    return Supports.from_discrete(expr.names).bound_atoms(expr) is None


def _invert_operation(expr: Expr, inner: Expr, x: Expr) -> tuple[Expr, Expr]:
    """The value of the argument `inner` at which the operation gives x, and the derivative there."""
    outer = expr.with_args(tuple(Name(_ARGUMENT) if arg is inner else arg for arg in expr.args))
    root = invert(outer, _ARGUMENT, x)
    assert root is not None
    return fold_constants(root), fold_constants(
        substitute(differentiate(outer, _ARGUMENT), {_ARGUMENT: root})
    )


def _compute_log_indicator(x: Values) -> Values:
    return np.where(np.abs(x) > 0, 0.0, -np.inf)


def _compute_log_sum(*terms: Values) -> Values:
    top = np.maximum(reduce(np.fmax, terms), -1e300)
    return top + np.log(sum(np.fmax(np.exp(term - top), 0.0) for term in terms))


def _compute_log_product(log_weight: Values, log: Values) -> Values:
    return np.fmax(log_weight + log, -np.inf)


def _compute_log_point(family: Family, x: Values, *parameters: Values) -> Values:
    nearest = np.rint(x)
    log, is_whole = (
        family.logpdf(nearest, *parameters),
        np.abs(x - nearest) <= compute_tolerance(2 * np.abs(x)),
    )
    return log if is_whole.all() else np.where(is_whole, log, -np.inf)


def _compute_log_interval(family: Family, low: Values, high: Values, *parameters: Values) -> Values:
    if family is FAMILIES["Bernoulli"]:  # the commonest case, at a fraction of the cost
        p = as_probability(parameters[0])
        return np.log(p * ((low <= 1) & (high >= 1)) + (1 - p) * ((low <= 0) & (high >= 0)))
    return compute_log_mass(family, low, high, *parameters)
