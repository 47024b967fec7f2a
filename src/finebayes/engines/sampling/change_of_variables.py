"""An exact observation of a formula: solve it for one draw, the unknown, and weight by the Jacobian.

A formula with kinks has an unknown for each of its smooth pieces. Each draw selects one piece at random.
"""

from collections import defaultdict
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from scipy import special

from finebayes.analysis.likelihood import Interval, build_log_indicator, build_reachability
from finebayes.distributions.family import Values
from finebayes.engines.sampling.custom_draw import CustomDraw
from finebayes.engines.sampling.program import Factor, Program
from finebayes.engines.sampling.roots import RootFinder
from finebayes.errors import EvidenceError, UnsuitedError
from finebayes.expressions.algebra import (
    ONE,
    ZERO,
    build_linear,
    build_sum,
    is_call,
    join_operands,
    negate,
    simplify,
    split_linear,
    split_powers,
)
from finebayes.expressions.branches import split_branches
from finebayes.expressions.calculus import differentiate, invert
from finebayes.expressions.fold import fold_constants
from finebayes.expressions.functions import STEPS
from finebayes.expressions.intervals import ANYTHING, FALSE, Range
from finebayes.expressions.ranges import compute_range
from finebayes.expressions.tree import Apply, Call, Draw, Expr, Name, Number, call, substitute, walk

_MAX_PIECES = 400
"""Each draw evaluates one piece, so with more, few draws meet their piece's guards."""


class Piece(NamedTuple):
    guards: tuple[Expr, ...]
    outcome: Expr
    unknown: str | None
    """None if the outcome has point masses alone."""


def split_pieces(program: Program, expr: Expr, node: str) -> list[Piece]:
    """Split a formula without draws until each piece is smooth in its latest continuous draw."""
    program.restore_ranks()
    pieces: list[Piece] = []
    pending: list[tuple[tuple[Expr, ...], Expr]] = [((), expr)]
    error = UnsuitedError(
        f"Sampling cannot solve the formula of {node!r} for one of its draws. "
        "Observe a narrow range, such as '4.9..5.1', or use method='mesh'."
    )
    while pending:
        guards, expr = pending.pop()
        if not (inputs := _find_continuous_inputs(program, expr)):
            pieces.append(Piece(guards, expr, None))
            continue
        unknown = max(inputs, key=program.rank.__getitem__)
        step = program.steps[unknown]
        if isinstance(step, Apply) or len(pieces) + len(pending) > _MAX_PIECES or expr.depth > 150:
            raise error
        if not isinstance(step, Draw):
            expr = simplify(substitute(expr, {unknown: program.expand_step(unknown)}))
            pending.append((guards, build_linear(*split_linear(expr)) if expr.depth > 30 else expr))
            continue
        program.steps[unknown] = step.with_args(tuple(program.hoist_draws(arg, unknown) for arg in step.args))
        later = {name for name in expr.names if program.rank[name] >= program.rank[unknown]}
        try:
            split = split_branches(_expose_branches(program, expr, unknown), later)
        except UnsuitedError:
            raise error from None
        for guard, outcome in split:
            inner = (*guards, *_list_conjuncts(guard))
            if any(compute_range(part, program.ranges) == FALSE for part in inner[len(guards) :]):
                continue
            if any(is_call(part, "mod") and unknown in part.names for part in walk(outcome)):
                raise error  # a root and the jump beside it can share one step of the search
            if unknown in _find_continuous_inputs(program, outcome):
                pieces.append(Piece(inner, outcome, unknown))
            else:
                pending.append((inner, outcome))
    return pieces


def build_point_mass_condition(program: Program, pieces: list[Piece], value: Number) -> Expr | None:
    """The condition that the formula is at a point mass of this value; None if it has no such mass."""
    alternatives = [
        join_operands("and", [*guards, Interval.from_point(value).build_condition(outcome)])
        for guards, outcome, unknown in pieces
        if unknown is None and program.may_take(outcome, value.value)
    ]
    return join_operands("or", alternatives) if alternatives else None


def apply_change_of_variables(program: Program, pieces: list[Piece], target: Expr, node: str) -> None:
    """Rewrite the unknowns so that the formula equals the target, and add its density as a factor."""
    smooth = [piece for piece in pieces if piece.unknown is not None and _can_reach(program, piece, target)]
    if not smooth:
        program.conditions.append(ZERO)
        return
    if len(smooth) == 1:
        smooth = [_prefer_invertible_unknown(program, smooth[0], target)]
    if any(_has_root_in_other_factor(program, piece, target) for piece in smooth):
        raise EvidenceError(
            f"{node!r} is observed exactly where one factor of its formula is 0, and finebayes cannot weight "
            "that. Observe that factor, or a narrow range such as '-0.01..0.01'."
        )
    selector, log_choices = _build_piece_selector(program, smooth)
    roots: dict[str, dict[int, Expr]] = defaultdict(dict)
    logs, conditions = [], []
    for index, (guards, outcome, unknown) in enumerate(smooth):
        assert unknown is not None
        draw, x = program.steps[unknown], Name(unknown)
        assert isinstance(draw, Draw)
        slope = fold_constants(differentiate(outcome, unknown))
        roots[unknown][index], log_roots = _build_root(program, outcome, slope, unknown, target)
        jacobian = negate(fold_constants(call("log", call("abs", slope))))
        density = Apply(draw.family.logpdf, (x, *draw.args))
        logs.append(build_sum(density, jacobian, log_roots, *map(build_log_indicator, guards)))
        conditions.append(join_operands("and", [*guards, build_reachability(draw, Interval.from_point(x))]))

    def select_piece(options: list[Expr]) -> Expr:
        return options[0] if len(options) == 1 else call("choose", selector, *options)

    for unknown, solved in roots.items():
        options = [solved.get(index, program.steps[unknown]) for index in range(len(smooth))]
        program.add(unknown, select_piece(options), program.ranges[unknown])
    program.factors.append(Factor(build_sum(select_piece(logs), log_choices)))
    program.conditions.append(select_piece(conditions))


def _prefer_invertible_unknown(program: Program, piece: Piece, target: Expr) -> Piece:
    """Change to an earlier draw if the formula has an inverse in that, and none in the latest."""
    outcome = piece.outcome
    for name in sorted(_find_continuous_inputs(program, outcome), key=program.rank.__getitem__, reverse=True)[
        :8
    ]:
        if invert(outcome, name, target) is None or _expose_branches(program, outcome, name) != outcome:
            continue
        if name == piece.unknown:
            break
        step = program.steps[name]
        plain = isinstance(step, Draw) and not any(arg.is_random for arg in step.args)
        if plain and name not in program.list_ancestors(outcome.names - {name}):
            program.is_reordered = True
            return piece._replace(unknown=name)
    return piece


def _has_root_in_other_factor(program: Program, piece: Piece, target: Expr) -> bool:
    """x * b = 0 holds at x = 0 whatever b is, so solving for b would miss it."""
    constant, terms = split_linear(piece.outcome)
    if target != Number(constant):
        return False
    factors = [{base for base, power in split_powers(term)[1] if power > 0} for term, _ in terms]
    for base in set.intersection(*factors):
        low, high, _ = compute_range(base, program.ranges)
        if low < 0 < high and piece.unknown not in base.names and _find_continuous_inputs(program, base):
            return True
    return False


def _can_reach(program: Program, piece: Piece, target: Expr) -> bool:
    return not isinstance(target, Number) or program.may_take(piece.outcome, target.value)


def _build_piece_selector(program: Program, smooth: list[Piece]) -> tuple[Expr, Expr]:
    """A random piece, among those whose guards can be read before any unknown; and the log of their count."""
    if len(smooth) == 1:
        return ZERO, ZERO
    unknowns = {piece.unknown for piece in smooth if piece.unknown}
    guards = {guard for piece in smooth for guard in piece.guards}
    dependent = set(unknowns)
    for name in program.list_ancestors({name for guard in guards for name in guard.names}):
        if not dependent.isdisjoint(program.steps[name].names):
            dependent.add(name)
    first = min(unknowns, key=program.rank.__getitem__)
    early = [[guard for guard in piece.guards if dependent.isdisjoint(guard.names)] for piece in smooth]
    eligible_flags = tuple(program.add_helper(call("and", ONE, *part), first) for part in early)
    selector = program.add_helper(
        CustomDraw(_draw_set_flag, eligible_flags), first, Range(0, len(smooth) - 1, True)
    )
    return selector, Apply(lambda *flags: np.log(sum(flag > 0 for flag in flags)), eligible_flags)


def _draw_set_flag(z: np.ndarray, *flags: Values) -> np.ndarray:
    """The index of a flag that is set, each with the same chance."""
    counts = np.cumsum(np.broadcast_arrays(*(flag > 0 for flag in flags), z)[:-1], axis=0)
    return (counts[:-1] <= np.minimum(special.ndtr(z), 1 - 1e-15) * counts[-1]).sum(axis=0) + 0.0


def _build_root(
    program: Program, outcome: Expr, slope: Expr, unknown: str, target: Expr
) -> tuple[Expr, Expr]:
    """The unknown's value, and the log of the number of roots from which it was picked."""
    if (root := invert(outcome, unknown, target)) is not None:
        return root, ZERO
    jumps = any(is_call(part, *STEPS, "mod") and unknown in part.names for part in walk(outcome))
    if unknown not in slope.names and not jumps:
        return call(
            "div", build_sum(target, negate(simplify(substitute(outcome, {unknown: ZERO})))), slope
        ), ZERO
    residual, draw = build_sum(outcome, negate(target)), program.steps[unknown]
    assert isinstance(draw, Draw)
    others = sorted(residual.names - {unknown})
    finder = RootFinder(residual, slope, unknown, others, draw.family)
    score = program.add_helper(CustomDraw(_get_score, ()), unknown, ANYTHING)
    root_and_log_count = program.add_helper(
        Apply(finder, (score, *map(Name, others), *draw.args)), unknown, ANYTHING
    )
    root = program.add_helper(Apply(itemgetter(0), (root_and_log_count,)), unknown, program.ranges[unknown])
    return root, Apply(itemgetter(1), (root_and_log_count,))


def _get_score(z: np.ndarray) -> np.ndarray:
    return z


def _find_continuous_inputs(program: Program, expr: Expr) -> set[str]:
    """The continuous names on which the formula's value depends continuously."""
    if isinstance(expr, Name):
        return set() if program.is_discrete(expr) else {expr.id}
    if is_call(expr, *STEPS):
        return set()
    return set().union(
        *map(partial(_find_continuous_inputs, program), expr.args[is_call(expr, "if", "choose") :])
    )


def _expose_branches(program: Program, expr: Expr, unknown: str) -> Expr:
    """Show as choices where a factor of 0 hides the unknown, and where an even power has two roots."""
    if unknown not in expr.names or not isinstance(expr, Call) or expr.op in STEPS:
        return expr
    expr = expr.with_args(tuple(_expose_branches(program, arg, unknown) for arg in expr.args))
    match expr:
        case Call("sqrt", (base,)):
            return call("exp", call("mul", 0.5, call("log", base)))
        case Call("pow", (base, Number(power))) if power % 2 != 1:
            return call("exp", call("mul", power, call("log", base if power % 2 else call("abs", base))))
        case Call("pow", (base, power)) if not isinstance(power, Number) and _is_positive(program, base):
            return call("exp", _expose_branches(program, call("mul", power, call("log", base)), unknown))
        case Call("pow", (base, power)) if unknown not in base.names and program.may_have_atom(base, 0.0):
            at_zero = call("if", call("gt", power, 0), 0, np.inf)
            return call("if", call("eq", base, 0), at_zero, call("if", call("eq", base, 1), 1, expr))
        case Call("mul", [*factors]) | Call("div", (*factors, _)):
            for factor in factors:
                if unknown not in factor.names and program.may_have_atom(factor, 0.0):
                    expr = call("if", call("ne", factor, 0), expr, 0)
    return expr


def _is_positive(program: Program, expr: Expr) -> bool:
    return compute_range(expr, program.ranges).low >= 0 and not program.may_have_atom(expr, 0.0)


def _list_conjuncts(guard: Expr) -> list[Expr]:
    match guard:
        case Call("mul" | "and", [*parts]) | Call("if", (*parts, Number(0.0))):
            return list(dict.fromkeys(conjunct for part in parts for conjunct in _list_conjuncts(part)))
    return [] if guard == ONE else [guard]
