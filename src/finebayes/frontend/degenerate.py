"""Lower a draw whose parameters may make it degenerate: zero spread is a point mass."""

import math
from collections.abc import Callable

from finebayes.analysis.support import Supports
from finebayes.distributions.truncated import Truncated
from finebayes.expressions.algebra import ONE, build_difference, flatten_operands, simplify
from finebayes.expressions.facts import instantiate_fact
from finebayes.expressions.fold import fold_call
from finebayes.expressions.tree import Draw, Expr, Number, call

_UNBOUNDED = (Number(-math.inf), Number(math.inf))


def lower_draw(draw: Draw, supports: Supports, name_value: Callable[[Expr], Expr | None]) -> Expr:
    """Return `draw`, with a branch for each degenerate case that its family's methods do not cover.

    `supports` covers the names that the draw reads, and those that `name_value` returns. `name_value` binds
    a random argument to a name, so that it can be read twice, or returns None if it cannot.
    """
    family = draw.family
    if isinstance(family, Truncated) and draw.args[-2:] == _UNBOUNDED:
        return lower_draw(Draw(family.base, draw.args[:-2]), supports, name_value)
    if family.whole_parameters:
        draw = _round_whole_parameters(draw, supports)
    fact = getattr(family, "base", family).zero_spread
    if fact is None or not _may_hold(instantiate_fact(fact[0], draw), supports):
        return draw
    args = tuple([(name_value(arg) or arg) if arg.is_random else arg for arg in draw.args])
    draw = Draw(family, args)
    condition, value = (instantiate_fact(formula, draw) for formula in fact)
    if condition.is_random:
        return draw
    if isinstance(family, Truncated):
        value = fold_call("min", (fold_call("max", (value, args[-2])), args[-1]))
    return fold_call("if", (simplify(condition), value, draw))


def _may_hold(condition: Expr, supports: Supports) -> bool:
    """Whether a conjunction of equalities may have positive probability."""
    if not (condition.names or condition.is_random):
        return condition == ONE
    return all(
        bool(part.value)
        if isinstance(part, Number)
        else supports.may_have_atom(build_difference(*part.args), 0.0)
        for part in flatten_operands("and", condition)
    )


def _round_whole_parameters(draw: Draw, supports: Supports) -> Draw:
    """Round a count such as 0.1 * k * 10, which is an integer but for rounding error."""

    def round_count(arg: Expr) -> Expr:
        if not arg.names or arg.is_random or supports.bound(arg).integer or not supports.is_discrete(arg):
            return arg
        return call("if", call("eq", arg, call("round", arg)), call("round", arg), arg)

    pairs = zip(draw.family.parameters, draw.args, strict=True)
    return Draw(
        draw.family, tuple(round_count(x) if name in draw.family.whole_parameters else x for name, x in pairs)
    )
