"""The constraint violation: how far a draw is from a condition. The search for rare events minimises it."""

from functools import reduce

import numpy as np

from finebayes.distributions.family import Values
from finebayes.engines.sampling.program import Program
from finebayes.expressions.algebra import ONE, ZERO, build_sum, is_call, negate
from finebayes.expressions.branches import list_alternatives
from finebayes.expressions.fold import fold_call
from finebayes.expressions.functions import BOOLEAN, COMPARISONS, MIRRORED, OPPOSITE
from finebayes.expressions.intervals import ANYTHING
from finebayes.expressions.ranges import compute_range
from finebayes.expressions.tree import Apply, Call, Draw, Expr, Name, Number, call

_MAX_INLINE_DEPTH = 40
_UNDEFINED_VIOLATION = 1e3
"""In units of the spread: an undefined draw ranks behind nearly all others."""


class ViolationBuilder:
    """Builds formulas that are 0 where a condition holds. It inlines the steps that it reads."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._inlined: dict[tuple[str, str, float], Expr] = {}
        self._depth = 0

    def build(self, condition: Expr, truth: bool = True) -> Expr:
        match condition:
            case Number(value):
                return ZERO if bool(value) == truth else ONE
            case Call("not", (inner,)):
                return self.build(inner, not truth)
            case Call("and" | "or" as op, parts):
                return _combine_violations(
                    [self.build(part, truth) for part in parts], is_conjunction=truth == (op == "and")
                )
            case Call("if" | "choose"):
                return self._build_choice(
                    condition, [self.build(option, truth) for option in condition.args[1:]]
                )
            case Call(op, (left, right)) if op in COMPARISONS:
                return self._build_comparison(op if truth else OPPOSITE[op], left, right)
        return self._build_comparison("ne" if truth else "eq", condition, ZERO)

    def _build_comparison(self, op: str, left: Expr, right: Expr) -> Expr:
        program = self.program
        if op in ("eq", "ne"):
            if op == "eq" and not (program.is_discrete(left) and program.is_discrete(right)):
                # A search would reach a false equality, by rounding.
                return ONE if self._is_never_equal(left, right) else call("ne", left, right)
            sides = ("le", "ge") if op == "eq" else ("lt", "gt")
            return _combine_violations(
                [self._build_comparison(side, left, right) for side in sides], is_conjunction=op == "eq"
            )
        if isinstance(left, Number):
            op, left, right = MIRRORED[op], right, left
        if isinstance(right, Number) and (violation := self._build_threshold(op, left, right)) is not None:
            return violation
        excess = build_sum(left, negate(right)) if op in ("lt", "le") else build_sum(right, negate(left))
        return Apply(_ScaledExcess(), (excess, call(op, left, right)))

    def _is_never_equal(self, left: Expr, right: Expr) -> bool:
        """Whether one side is a continuous draw, made after all that the other reads."""
        program = self.program
        latest = max(left.names | right.names, key=program.rank.__getitem__, default="")
        return any(
            one == Name(latest) and latest not in other.names and isinstance(program.steps[latest], Draw)
            for one, other in ((left, right), (right, left))
        ) and not (program.is_discrete(Name(latest)) or program.is_reordered)

    def _build_threshold(self, op: str, expr: Expr, bound: Number) -> Expr | None:
        """For a formula whose value alone says little of how near it is to the bound."""
        upward = op in ("gt", "ge")
        if isinstance(expr, Number):
            return self.build(fold_call(op, (expr, bound)))
        if isinstance(expr, Name):
            return self._inline_step(op, expr.id, bound)
        if is_call(expr, *BOOLEAN):
            false, true = (fold_call(op, (value, bound)) for value in (ZERO, ONE))
            return self.build(true) if false == true else self.build(expr, true == ONE)
        if is_call(expr, "min", "max"):
            parts = [self._build_comparison(op, arg, bound) for arg in expr.args]
            return _combine_violations(parts, is_conjunction=upward == is_call(expr, "min"))
        if is_call(expr, "if", "choose"):
            return self._build_choice(
                expr, [self._build_comparison(op, option, bound) for option in expr.args[1:]]
            )
        if is_call(expr, "bin"):
            x, *edges = expr.args
            below = sum((fold_call(op, (Number(k), bound)) == ONE) != upward for k in range(len(edges) + 1))
            if 0 < below <= len(edges):
                return self._build_comparison("ge" if upward else "lt", x, edges[below - 1])
            return ZERO if (below == 0) == upward else ONE
        return None

    def _inline_step(self, op: str, name: str, bound: Number) -> Expr | None:
        program, key = self.program, (op, name, bound.value)
        step = program.steps[name]
        if self._depth > _MAX_INLINE_DEPTH or not is_call(
            step, *BOOLEAN, "min", "max", "if", "choose", "bin"
        ):
            return None
        if step.is_random and not is_call(step, *BOOLEAN):
            return None
        if key not in self._inlined:
            self._depth += 1
            violation = self._build_comparison(op, program.expand_step(name), bound)
            self._depth -= 1
            self._inlined[key] = (
                violation if isinstance(violation, Number) else program.add_helper(violation, name, ANYTHING)
            )
        return self._inlined[key]

    def _build_choice(self, choice: Expr, options: list[Expr]) -> Expr:
        """The selected option's violation; if some option can never hold, the least over the others."""
        assert isinstance(choice, Call)
        if ONE in options and len(options) <= 8:
            alternatives = [
                _combine_violations([self.build(guard), option], is_conjunction=True)
                for (guard, _), option in zip(list_alternatives(choice), options, strict=True)
                if option != ONE
            ]
            return _combine_violations(alternatives, is_conjunction=False)
        return choice.with_args((choice.args[0], *options))


def is_contradictory(program: Program, violation: Expr) -> bool:
    """Whether the comparisons that must all hold leave some formula no value."""
    bounds: dict[Expr, tuple[float, float]] = {}
    pending, seen = [violation], set()
    while pending:
        match part := pending.pop():
            case Number(value) if value:
                return True
            case Name(name) if name not in seen:
                seen.add(name)
                pending.append(program.steps[name])
            case Apply(_ScaledExcess(), (_, Call(op, (left, Number(value))))):
                low, high, integer = compute_range(left, program.ranges)
                low, high = bounds.get(left, (low, high))
                if op in ("gt", "ge"):
                    low = max(low, np.nextafter(value, np.inf) if op == "gt" else value)
                else:
                    high = min(high, np.nextafter(value, -np.inf) if op == "lt" else value)
                if (np.ceil(low) if integer else low) > high:
                    return True
                bounds[left] = low, high
            case Apply(function) if function is _compute_conjunction:
                pending += part.args
    return False


class _ScaledExcess:
    """An excess, in units of its spread among the first draws that it sees."""

    def __init__(self) -> None:
        self.unit = 0.0

    def __call__(self, excess: Values, holds: Values) -> Values:
        if not self.unit and np.size(finite := np.extract(np.isfinite(excess), excess)):
            spread = np.abs(finite - np.median(finite))
            self.unit = float(np.median(spread) or spread.mean() or np.abs(finite).max() or 1.0)
        size = np.nan_to_num(excess / (self.unit or 1.0), nan=_UNDEFINED_VIOLATION, posinf=1e300)
        return np.where(holds == 1, 0.0, np.maximum(size, 1e-300))


def _combine_violations(parts: list[Expr], *, is_conjunction: bool) -> Expr:
    """The violation of all the conditions together, or of any one."""
    absorbing, neutral = (ONE, ZERO) if is_conjunction else (ZERO, ONE)
    parts = [part for part in parts if part != neutral] or [neutral]
    if absorbing in parts or len(parts) == 1:
        return absorbing if absorbing in parts else parts[0]
    return Apply(_compute_conjunction, tuple(parts)) if is_conjunction else Call("min", tuple(parts))


def _compute_conjunction(*parts: Values) -> Values:
    # The sum counts the conditions that fail. The greatest gives opposed conditions one sharp minimum.
    return (sum(parts) + reduce(np.maximum, parts)) / 2
