"""Condition on a continuous formula that is observed at an end of its range, as `2 * x` at 0 for x >= 0.

The posterior is the limit from inside the range. It is computed at two small offsets, whose difference
shows whether the limit exists.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from finebayes.analysis.feasibility import FeasibleSets
from finebayes.analysis.simulation import PriorSimulation
from finebayes.analysis.support import get_supports
from finebayes.engines.solution import Solution
from finebayes.errors import EvidenceError
from finebayes.expressions.algebra import is_call
from finebayes.expressions.decimals import RELATIVE_ERROR, remove_scalar_rounding
from finebayes.expressions.intervals import Range, intersect_ranges
from finebayes.expressions.tree import Draw, Expr, Name
from finebayes.ir.evidence import Exactly
from finebayes.ir.query import Query
from finebayes.marginals.discrete import DiscreteDistribution

_OFFSETS = (1e-10, 1e-12)
"""Relative to the formula's scale. The lesser is still far above the rounding at a nonzero end."""
_MAX_LOG_DENSITY_CHANGE = 0.1
"""Between the two offsets. A density that changes more tends to 0 or to infinity."""
_PINNED_WIDTH = 1e-7
"""A variable whose feasible range is this small, relative to its scale, is determined by the evidence."""
_MAX_BRANCHES = 256


def find_boundary_evidence(query: Query) -> dict[str, int]:
    """For each such observation: the direction, 1 or -1, from the observed value into the range."""
    directions = {}
    for name, observation in query.evidence.items():
        variable = query.variables[name]
        formula = None if variable.states else variable.formula
        if formula is None or isinstance(formula, Draw) or not isinstance(observation, Exactly):
            continue
        supports, point = (
            get_supports(query.variables).cover(name),
            Range(observation.value, observation.value),
        )
        if supports.may_have_atom(Name(name), observation.value):
            continue
        for branch in _list_branches(query, formula):
            low, high, _ = supports.bound(branch)
            for end, direction in ((high, -1), (low, 1)):
                if low < high and math.isfinite(end) and intersect_ranges(Range(end, end), point):
                    directions[name] = direction
    return directions


def solve_at_boundary(
    query: Query, directions: dict[str, int], solve: Callable[[Query], Solution]
) -> Solution:
    simulation = PriorSimulation(query.variables)

    def get_scale(name: str) -> float:
        low, high = np.nanquantile(simulation.simulate(Name(name)), [0.35, 0.65])
        return max(high - low, min(abs(low), abs(high))) or 1.0

    def solve_inside(offset: float) -> Solution:
        evidence = dict(query.evidence)
        for name, direction in directions.items():
            end = evidence[name].value  # type: ignore[union-attr]
            evidence[name] = Exactly(end + direction * offset * max(get_scale(name), abs(end)))
        return solve(replace(query, evidence=evidence))

    coarse, fine = map(solve_inside, _OFFSETS)
    change = fine.log_evidence - coarse.log_evidence
    if change < -_MAX_LOG_DENSITY_CHANGE:
        raise EvidenceError(
            f"{next(iter(directions))!r} is observed at an end of its range, where its density is 0. "
            "Observe a value inside the range, or a narrow interval."
        )
    marginals, error, feasible = dict(fine.marginals), fine.error, FeasibleSets(query)
    for name, marginal in fine.marginals.items():
        previous, values = coarse.marginals[name], feasible.compute(name)
        if isinstance(marginal, np.ndarray) or isinstance(previous, np.ndarray):
            if values.low == values.high:
                marginals[name] = np.arange(len(query.variables[name].states or ())) == values.low
                marginals[name] = np.asarray(marginals[name], float)
        elif (width := values.high - values.low) <= _PINNED_WIDTH * (scale := get_scale(name)):
            value = remove_scalar_rounding((values.low + values.high) / 2, scale + width / RELATIVE_ERROR)
            marginals[name] = DiscreteDistribution(np.array([value]), np.ones(1))
        elif (shift := abs(marginal.mean() - previous.mean())) > _PINNED_WIDTH * scale:
            error = max(error, shift / (math.sqrt(marginal.var()) or shift))
    is_finite = change <= _MAX_LOG_DENSITY_CHANGE
    return replace(
        fine, marginals=marginals, error=error, log_evidence=fine.log_evidence if is_finite else math.inf
    )


def _list_branches(query: Query, formula: Expr) -> Iterator[Expr]:
    """The formulas that a formula selects among, through choices, extremes and the nodes that it copies."""
    pending = [formula]
    for expr in pending:
        definition = query.variables[expr.id].formula if isinstance(expr, Name) else None
        if len(pending) < _MAX_BRANCHES and is_call(expr, "if", "choose", "min", "max"):
            pending += expr.args[is_call(expr, "if", "choose") :]
        elif (
            len(pending) < _MAX_BRANCHES and definition and is_call(definition, "if", "choose", "min", "max")
        ):
            pending.append(definition)
        if not isinstance(expr, Draw) and not is_call(expr, "if", "choose"):
            yield expr
