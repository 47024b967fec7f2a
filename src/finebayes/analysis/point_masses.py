"""The point-mass analysis: which values of a formula may have positive probability.

It errs on one side only. A formula that it calls free of point masses has none.
"""

import math
import sys
from collections.abc import Container, Mapping
from functools import reduce
from operator import or_

from finebayes.expressions.functions import STEPS
from finebayes.expressions.intervals import FALSE, Range, compute_hull, intersect_ranges
from finebayes.expressions.ranges import compute_image, compute_range, list_feasible_branches
from finebayes.expressions.tree import Apply, Call, Draw, Expr, Name


def is_discrete(expr: Expr, discrete_names: Container[str]) -> bool:
    """Whether a formula has point masses alone, given the names that do."""
    match expr:
        case Name(name):
            return name in discrete_names
        case Draw(family):
            return family.integer
        case Call("if" | "choose" | "compound", (_, *values)):
            return all(is_discrete(value, discrete_names) for value in values)
        case Call(op, args):
            return op in STEPS or all(is_discrete(arg, discrete_names) for arg in args)
    return not isinstance(expr, Apply)


def find_sources(expr: Expr, sources: Mapping[str, int]) -> int:
    """The continuous variables whose draws a formula is a function of, as a bit set.

    `sources` has the same for each name. A draw inside the formula is read nowhere else, so it adds nothing.
    """
    if isinstance(expr, Name):
        return sources.get(expr.id, 0)
    if not isinstance(expr, Call) or expr.op in STEPS:
        return 0
    return reduce(or_, (find_sources(arg, sources) for arg in expr.args[expr.op in ("if", "choose") :]), 0)


def bound_atoms(
    expr: Expr,
    ranges: Mapping[str, Range],
    atoms: Mapping[str, Range | None],
    sources: Mapping[str, int] | None = None,
) -> Range | None:
    """Bounds on the values that have positive probability, or None if no value has.

    Parameters
    ----------
    ranges, atoms
        For each name: its range, and these same bounds.
    sources
        For each name, as `find_sources` gives them. By default, different names share none.
    """
    if sources is None:
        sources = {name: 1 << bit for bit, name in enumerate(expr.names)}
    if isinstance(expr, Draw):
        return compute_range(expr, ranges) if expr.family.integer else None
    if isinstance(expr, Name):
        return _restrict_atoms(atoms[expr.id], expr, ranges)
    if isinstance(expr, Apply):
        return None
    if not isinstance(expr, Call) or expr.op in STEPS or expr.op.endswith("_of"):
        return compute_range(expr, ranges)
    op = expr.op
    if op == "if":
        branches = list_feasible_branches(expr, ranges)
        parts = [bound_atoms(branch, inside, atoms, sources) for _, branch, inside in branches]
    else:
        parts = [bound_atoms(arg, ranges, atoms, sources) for arg in expr.args[op == "choose" :]]
    if op in ("min", "max"):
        parts = _drop_dominated(expr, parts, ranges)
    if op in ("if", "choose", "min", "max"):
        present = [part for part in parts if part is not None]
        return _restrict_atoms(compute_hull(present), expr, ranges) if present else None
    bounds = _bound_arithmetic_atoms(expr, parts, ranges, sources)
    if bounds and bounds.low == 0 < bounds.high and not _may_vanish(expr, parts, ranges):
        return bounds._replace(low=sys.float_info.min)
    return bounds


def _may_vanish(expr: Call, parts: list[Range | None], ranges: Mapping[str, Range]) -> bool:
    """Whether an operation may be exactly 0, given the point masses `parts` of its arguments."""
    may_be_zero = [_contains(part, 0) for part in parts]
    if expr.op == "add" and all(compute_range(arg, ranges).low >= 0 for arg in expr.args):
        return all(may_be_zero)
    return any(may_be_zero) if expr.op in ("mul", "div", "pow", "sqrt") else True


def _bound_arithmetic_atoms(
    expr: Call, parts: list[Range | None], ranges: Mapping[str, Range], sources: Mapping[str, int]
) -> Range | None:
    op, present = expr.op, [part for part in parts if part is not None]
    if len(parts) > 1 and _may_cancel(expr, parts, sources):
        return compute_range(expr, ranges)
    if len(present) == len(parts):
        return _restrict_atoms(compute_image(op, *present), expr, ranges)
    if op == "pow" and (_contains(parts[0], 0) or _contains(parts[0], 1) or _contains(parts[1], 0)):
        return compute_range(expr, ranges)
    if op == "compound" and parts[1] is not None:
        return compute_range(expr, ranges)
    absorbing = parts if op == "mul" else parts[:1] if op in ("div", "compound", "mod") else []
    return FALSE if any(_contains(part, 0) for part in absorbing) else None


def _drop_dominated(
    extreme: Call, parts: list[Range | None], ranges: Mapping[str, Range]
) -> list[Range | None]:
    """A point mass in an argument of min or max is hidden by a continuous argument that always passes it."""
    continuous = [
        compute_range(arg, ranges) for arg, part in zip(extreme.args, parts, strict=True) if not part
    ]
    floor = max((x.low for x in continuous if extreme.op == "max"), default=-math.inf)
    ceiling = min((x.high for x in continuous if extreme.op == "min"), default=math.inf)
    return [part for part in parts if part and part.high > floor and part.low < ceiling]


def _may_cancel(expr: Call, parts: list[Range | None], sources: Mapping[str, int]) -> bool:
    """Whether the arguments share their randomness, as in x - max(x - 1, 0), and none has any of its own."""
    own = [find_sources(arg, sources) for arg in expr.args]
    seen = shared = 0
    for bits in own:
        seen, shared = seen | bits, shared | seen & bits
    if not shared or expr.op == "compound":
        return False
    return not any(part is None and not bits & shared for part, bits in zip(parts, own, strict=True))


def _contains(atoms: Range | None, value: float) -> bool:
    return atoms is not None and atoms.low <= value <= atoms.high


def _restrict_atoms(atoms: Range | None, expr: Expr, ranges: Mapping[str, Range]) -> Range | None:
    return atoms and intersect_ranges(atoms, compute_range(expr, ranges))
