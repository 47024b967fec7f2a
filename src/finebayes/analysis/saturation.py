"""Find the events in which float64 cannot tell a formula's values apart.

A value with a density is never exactly 0, infinite, or tied with another. Its float can be: half of the
draws of Gamma(0.001, rate=1) underflow to 0. That matters where a formula jumps or has a pole.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from finebayes.analysis.simulation import PriorSimulation
from finebayes.analysis.support import Supports, get_supports
from finebayes.expressions.algebra import ONE, build_difference
from finebayes.expressions.functions import COMPARISONS
from finebayes.expressions.log_space import needs_log_space
from finebayes.expressions.tree import Call, Expr, Number, call, walk
from finebayes.ir.variable import Variable

_TINY, _HUGE = 1e-290, 1e290
"""Just inside float64's range, where the engines stop."""
_DISCONTINUOUS = {*COMPARISONS, "floor", "ceil", "log", "log10", "logit", "div", "pow"}


class Saturation(NamedTuple):
    variable: str
    event: Expr
    """A condition on the variable's parents."""


def find_saturations(variables: Mapping[str, Variable]) -> list[Saturation]:
    """The events that have a noticeable prior probability. Their posterior probability counts as error."""
    supports, simulation = get_supports(variables), PriorSimulation(variables)
    saturations = []
    for name, variable in variables.items():
        if variable.formula is None or variable.sources:
            continue
        calls = [
            part for part in walk(variable.formula) if isinstance(part, Call) and part.op in _DISCONTINUOUS
        ]
        events = dict.fromkeys(
            event for part in calls for event in _list_events(part, supports.cover(*part.names))
        )
        saturations += [
            Saturation(name, event) for event in events if (simulation.simulate(event) == 1).any()
        ]
    return saturations


def _list_events(expr: Call, supports: Supports) -> Iterator[Expr]:
    """For the outermost operation."""
    if needs_log_space(expr):
        return
    first = expr.args[0]
    poles = []
    match expr.op, expr.args:
        case op, (left, right) if op in COMPARISONS:
            is_exact = all(not isinstance(x, Call) and supports.is_discrete(x) for x in (left, right))
            if not is_exact and not supports.may_have_atom(build_difference(left, right), 0.0):
                yield call("eq", left, right)
        case "floor" | "ceil", _ if not first.is_random and supports.bound_atoms(first) is None:
            yield call("and", call("eq", first, call("round", first)), call("lt", call("abs", first), 1e6))
        case "log" | "log10", _:
            poles = [first]
        case "logit", _:
            poles = [first, build_difference(ONE, first)]
        case "div", (_, divisor):
            poles = [divisor]
        case "pow", (_, exponent) if not (isinstance(exponent, Number) and exponent.value >= 0.1):
            poles = [first]
    for value in poles:
        if isinstance(value, Number):
            continue
        low, high, _ = supports.bound(value)
        if supports.bound_atoms(value) is None and (low <= _TINY or high >= _HUGE):
            yield call("or", call("le", call("abs", value), _TINY), call("ge", call("abs", value), _HUGE))
