"""Bounds on the values that a formula takes where it is defined."""

from collections import ChainMap
from collections.abc import Callable, Mapping

from finebayes.expressions.functions import FUNCTIONS, MIRRORED, OPPOSITE
from finebayes.expressions.intervals import (
    ANYTHING,
    FALSE,
    INF,
    Range,
    bound_power,
    bound_product,
    bound_truth,
    compute_hull,
    round_down,
    round_up,
)
from finebayes.expressions.parse import parse_formula
from finebayes.expressions.signatures import CATEGORICAL
from finebayes.expressions.tree import Call, Draw, Expr, Name, Number

_SPECIAL_FORMS: dict[str, Callable[..., Range]] = {
    "compound": lambda n, term: bound_product(Range(max(n.low, 0.0), max(n.high, 0.0), True), term),
    **dict.fromkeys(("marginal", "median_of", "mode_of", "quantile_of"), lambda x, *_: x),
    "mean_of": lambda x: Range(x.low, x.high),
    **dict.fromkeys(("variance_of", "sd_of"), lambda _: Range(0.0, INF)),
    "probability_of": lambda *_: Range(0.0, 1.0),
}
"""The range rules of the calls that are not functions of their arguments' values."""


def compute_range(expr: Expr, ranges: Mapping[str, Range]) -> Range:
    """Bounds on a formula, given bounds on its names. A name without bounds can be anything."""
    if isinstance(expr, Name):
        return ranges.get(expr.id, ANYTHING)
    if isinstance(expr, Number):
        return Range(expr.value, expr.value, expr.value.is_integer())
    if isinstance(expr, Draw):
        return _bound_draw(expr, ranges)
    if not isinstance(expr, Call):
        return ANYTHING
    op, args = expr.op, expr.args
    if op == "if":
        return compute_hull(
            compute_range(branch, inside) for _, branch, inside in list_feasible_branches(expr, ranges)
        )
    if op == "mul" and len(args) == 2 and args[0] == args[1] and not expr.is_random:
        return bound_power(compute_range(args[0], ranges), Range(2.0, 2.0, True))
    if op == "add" and (name := _find_shared_linear_name(expr, ranges)):
        ends = [Range(end, end, ranges[name].integer) for end in ranges[name][:2]]
        return compute_hull(
            compute_range(expr, {key: ranges[key] for key in expr.names if key in ranges} | {name: end})
            for end in ends
        )
    return compute_image(op, *[compute_range(arg, ranges) for arg in args])


def _find_shared_linear_name(total: Call, ranges: Mapping[str, Range]) -> str | None:
    """A bounded name that a small sum reads twice and is linear in, as p in p * a + (1 - p) * b."""
    if len(total.names) > 4 or total.depth > 4 or len(total.args) > 4:
        return None
    for name in sorted(total.names):
        if sum([name in term.names for term in total.args]) > 1:
            low, high, _ = ranges.get(name, ANYTHING)
            if -INF < low < high < INF and _is_linear(total, name):
                return name
    return None


def _is_linear(expr: Expr, name: str) -> bool:
    reading = [arg for arg in expr.args if name in arg.names]
    if not reading:
        return True
    op = expr.op if isinstance(expr, Call) else ""
    return (op in ("add", "neg") or (op == "mul" and len(reading) == 1)) and all(
        _is_linear(arg, name) for arg in reading
    )


def compute_image(op: str, *args: Range) -> Range:
    """The range of an operation, given those of its arguments."""
    rule = FUNCTIONS[op].bound if op in FUNCTIONS else _SPECIAL_FORMS.get(op)
    if rule is None:
        return ANYTHING
    result = rule(*args)
    return result if result.low <= result.high else ANYTHING  # NaN, as from inf - inf


def list_feasible_branches(
    choice: Call, ranges: Mapping[str, Range]
) -> list[tuple[bool, Expr, Mapping[str, Range]]]:
    """The branches of an `if` that can be taken: the outcome, the branch and the ranges inside it."""
    condition, then, otherwise = choice.args
    truth = bound_truth(compute_range(condition, ranges))
    return [
        (
            outcome,
            branch,
            narrow_ranges(ranges, condition, outcome) if branch.names & condition.names else ranges,
        )
        for outcome, branch in ((True, then), (False, otherwise))
        if truth.low <= outcome <= truth.high
    ]


def narrow_ranges(ranges: Mapping[str, Range], condition: Expr, outcome: bool) -> Mapping[str, Range]:
    """The ranges of the names, given the outcome of a condition that compares them."""
    narrowed: dict[str, Range] = {}
    inside = ChainMap(narrowed, ranges)  # type: ignore[arg-type]

    def assume_outcome(condition: Expr, outcome: bool) -> None:
        match condition:
            case Call("not", (inner,)):
                assume_outcome(inner, not outcome)
            case Call("and" | "or" as op, parts) if outcome == (op == "and"):
                for part in parts:
                    assume_outcome(part, outcome)
            case Call(op, (left, right)) if op in OPPOSITE:
                op = op if outcome else OPPOSITE[op]
                for name, relation, other in ((left, op, right), (right, MIRRORED[op], left)):
                    if isinstance(name, Name):
                        narrowed[name.id] = _restrict_range(
                            compute_range(name, inside), relation, compute_range(other, inside)
                        )
            case Name(name):
                narrowed[name] = _restrict_range(
                    compute_range(condition, inside), "ne" if outcome else "eq", FALSE
                )

    assume_outcome(condition, outcome)
    return inside if narrowed else ranges


def _restrict_range(x: Range, relation: str, other: Range) -> Range:
    low, high = x.low, x.high
    step = float(x.integer and other.integer and relation in ("lt", "gt", "ne"))
    if relation in ("lt", "le", "eq"):
        high = min(high, other.high - step)
    if relation in ("gt", "ge", "eq"):
        low = max(low, other.low + step)
    if relation == "ne" and other.low == other.high:
        low, high = low + step * (low == other.low), high - step * (high == other.low)
    if x.integer:
        low, high = round_up(low), round_down(high)
    return Range(low, high, x.integer) if low <= high else x


def _bound_draw(draw: Draw, ranges: Mapping[str, Range]) -> Range:
    family = draw.family
    if family == CATEGORICAL:
        return Range(0.0, len(draw.args) - 1.0, True)
    ends = [parse_formula(end) for end in family.support]
    given = {
        name: compute_range(draw.args[family.parameters.index(name)], ranges)
        for name in ends[0].names | ends[1].names
    }
    low, high = compute_range(ends[0], given).low, compute_range(ends[1], given).high
    low = max(low, family.infimum)
    if family.integer:
        low, high = round_up(low), round_down(high)
    return Range(low, high, family.integer) if low <= high else ANYTHING
