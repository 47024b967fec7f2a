"""Check the probability of undefined values, and of values outside an interval node's states.

An undefined value is an error above a tenth of `tol`, and part of the error estimate below it. The
probability is taken given the evidence that does not itself depend on the value.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import NamedTuple

from finebayes.analysis.domains import DomainAnalysis
from finebayes.analysis.support import get_supports
from finebayes.engines.solution import Solution
from finebayes.errors import UndefinedValueError
from finebayes.ir.graph import select_ancestors
from finebayes.ir.memo import memoize
from finebayes.ir.query import Query
from finebayes.ir.variable import Variable, build_event
from finebayes.passes.indicators import add_indicators, read_indicator

_MAX_BATCHES = 6
_WORK_SHARE = 1 / 30
"""Of the budget, for each batch of checks."""
_COARSE_TOL, _FINE_TOL = 1e-2, 2e-3
"""A probability within a factor of 2 of its limit is computed again at the finer accuracy."""
_UNDEFINED = (
    "Node {node!r} is undefined with probability {probability:.2g}: {violation}. Restrict the inputs with "
    "truncate(), choose distributions with a suitable support, or guard the expression with if() or max()."
)
_OUTSIDE = (
    "Node {node!r} has a formula whose value lies outside its intervals with probability {probability:.3g}. "
    "Add intervals that cover it, or restrict the formula with truncate(), or with min() and max()."
)


class _ModelChecks(NamedTuple):
    """The variables that need a check, whatever the query."""

    exposures: dict[str, DomainAnalysis]
    inexact: list[Variable]
    """Tables from quadrature, and interval nodes that may drop mass."""


@dataclass
class _Check:
    event: Variable
    violation: str
    """Empty for a value outside the intervals, which is allowed up to a probability of `tol`."""
    dependent: int = 0
    """A bit for each observed variable that depends on the value."""


def needs_model_checks(query: Query) -> bool:
    """Whether `compute_model_error` may be positive or raise, for some values of the evidence."""
    exposures, inexact = _get_model_checks(query.variables)
    return not query.select_relevant().keys().isdisjoint([*exposures, *(each.name for each in inexact)])


def _get_model_checks(variables: Mapping[str, Variable]) -> _ModelChecks:
    return memoize(variables, _ModelChecks, lambda: _find_model_checks(variables))


def compute_model_error(query: Query, solve: Callable[[Query], Solution]) -> float:
    """The error that the model itself brings: the probability of undefined values, which engines leave
    out, and the error of tables made by quadrature. It is infinite if the checks run out of time.
    Raises `UndefinedValueError` if a check fails."""
    exposures, inexact = _get_model_checks(query.variables)
    if not exposures and not inexact:
        return 0.0
    query = replace(query, variables=query.select_relevant(), targets=(), tail=1e-2, progress=None)
    error = max((variable.error for variable in inexact if variable.name in query.variables), default=0.0)
    floor, deadline = query.tol / 10, (time.monotonic() + query.budget.deadline) / 2

    def compute_probabilities(checks: Sequence[_Check], tol: float) -> list[float]:
        measuring = add_indicators(
            _set_aside_dependents(query, exposures, checks), [c.event for c in checks], floor
        )
        budget = replace(query.budget, deadline=deadline, work=_WORK_SHARE * query.budget.work)
        marginals = solve(replace(measuring, tol=tol, budget=budget)).marginals
        return [read_indicator(marginals[name], floor) for name in measuring.targets]

    for index, batch in enumerate(_group_checks(_list_checks(query, exposures))):
        if index and time.monotonic() > deadline:  # the query itself gets the other half of the time
            return math.inf
        is_merged = len({check.dependent for check in batch}) > 1
        for check, probability in zip(batch, compute_probabilities(batch, _COARSE_TOL), strict=True):
            limit = floor if check.violation else query.tol
            if probability > limit / 2 and (probability < 2 * limit or is_merged):
                (probability,) = compute_probabilities(
                    [check], _FINE_TOL if probability < 2 * limit else _COARSE_TOL
                )
            if probability > limit:
                message = _UNDEFINED if check.violation else _OUTSIDE
                raise UndefinedValueError(
                    message.format(node=check.event.node, probability=probability, violation=check.violation)
                )
            error += probability if check.violation else 0.0
    return float(error)


def _find_model_checks(variables: Mapping[str, Variable]) -> _ModelChecks:
    supports = get_supports(variables)
    exposures = {
        name: DomainAnalysis(variable, supports) for name, variable in variables.items() if variable.formula
    }
    return _ModelChecks(
        {name: exposure for name, exposure in exposures.items() if exposure.violations},
        [variable for variable in variables.values() if variable.error or variable.outside],
    )


def _list_checks(query: Query, exposures: Mapping[str, DomainAnalysis]) -> list[_Check]:
    """One check for each condition, parents first. Nodes that share a condition share the check."""
    dependents = defaultdict(int, {name: 1 << bit for bit, name in enumerate(query.list_observed())})
    for name, variable in reversed(list(query.variables.items())):
        for parent in variable.parents:
            dependents[parent] |= dependents[name]
    checks: dict[object, _Check] = {}
    for name, variable in query.variables.items():
        if variable.outside:
            checks[name] = _Check(variable.outside, "", dependents[name])
        for violation, event in exposures[name].violations if name in exposures else ():
            checks.setdefault(
                event, _Check(build_event(variable.node, event), violation)
            ).dependent |= dependents[name]
    return list(checks.values())


def _group_checks(checks: Sequence[_Check]) -> list[list[_Check]]:
    """Checks that set aside the same evidence form a batch. If that leaves many batches, neighbours are
    merged, which sets more aside; a check that then nears its limit is repeated alone."""
    groups = defaultdict(list)
    for check in checks:
        groups[check.dependent].append(check)
    batches: dict[int, list[_Check]] = defaultdict(list)
    for index, group in enumerate(groups.values()):
        batches[index * _MAX_BATCHES // len(groups)] += group
    return list(batches.values())


def _set_aside_dependents(
    query: Query, exposures: Mapping[str, DomainAnalysis], checks: Sequence[_Check]
) -> Query:
    """The query with only the observations that depend on none of the checked values."""
    dependent = reduce(or_, (check.dependent for check in checks))
    kept = {name for bit, name in enumerate(query.list_observed()) if not dependent >> bit & 1}
    informed = select_ancestors(query.variables, kept)
    variables: dict[str, Variable] = {}
    for name, variable in query.variables.items():
        # Engines give undefined regions no weight, which would hide the very probabilities sought.
        parts = (
            exposures[name].guarded_variables if name in exposures and name not in informed else [variable]
        )
        variables |= {part.name: part if name in kept else replace(part, data=()) for part in parts}
    return replace(
        query, variables=variables, evidence={name: x for name, x in query.evidence.items() if name in kept}
    )
