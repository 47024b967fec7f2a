"""The driver: it takes a query through the checks, the passes and the engines, and owns the budget."""

import math
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

from finebayes.analysis.saturation import find_saturations
from finebayes.analysis.tails.indices import prove_tail_indices
from finebayes.engines.exact.solve import is_tabular, solve_exactly
from finebayes.engines.protocol import Engine, ZeroLikelihoodError
from finebayes.engines.solution import Solution
from finebayes.errors import UnsuitedError
from finebayes.inference.boundary import find_boundary_evidence, solve_at_boundary
from finebayes.inference.conflicts import describe_zero_likelihood
from finebayes.inference.planner import plan_engine
from finebayes.inference.scheduler import EngineState
from finebayes.inference.undefined import compute_model_error
from finebayes.ir.memo import memoize
from finebayes.ir.query import DeadlineError, Query
from finebayes.ir.variable import Variable, build_event
from finebayes.marginals.heavy_tailed import apply_tail_indices
from finebayes.passes.indicators import add_indicators, read_indicator
from finebayes.passes.pipeline import rewrite_query
lazy from finebayes.inference.links import resolve_links, solve_linked

_FIRST_ANSWER_GRACE = 0.6
"""The seconds past the deadline that a first solution may take, as a rough one is better than none."""
_UNCHECKED = "The check for undefined values ran out of time. Raise `seconds`."
_SATURATED = (
    "Its values overflow, underflow or tie in floating point with probability {:.2g}. "
    "Model their logarithms instead, or narrow the priors."
)


def solve_query(query: Query, method: str, *, is_linked: bool = False) -> Solution:
    """`is_linked`: whether a formula may read another node's posterior."""
    if is_linked:
        return solve_linked(query, partial(solve_query, method=method))
    model_error = compute_model_error(query, partial(_solve_defined, method=method))
    if not model_error:
        return _solve_defined(query, method)
    solution = _solve_defined(replace(query, tol=max(query.tol - model_error, query.tol / 2)), method)
    obstacle = solution.obstacle or _UNCHECKED * math.isinf(model_error)
    return replace(solution, error=solution.error + model_error, obstacle=obstacle)


def remove_links(query: Query, method: str) -> Query:
    """The query as an engine can take it. It keeps the posteriors, but not the evidence's probability."""
    return resolve_links(query, partial(solve_query, method=method))


def run_engine(engine: Engine, query: Query) -> Solution:
    """Run until the engine converges or stops, or until the deadline."""
    grace_deadline = max(query.budget.deadline, time.monotonic()) + _FIRST_ANSWER_GRACE
    budget = replace(query.budget, deadline=grace_deadline)
    state = EngineState.init_state(engine, replace(query, budget=budget))
    with suppress(DeadlineError):
        while not state.is_finished:
            budget.deadline = query.budget.deadline if state.has_result else grace_deadline
            budget.check_deadline()
            state.run_step()
    try:
        return state.get_result()
    except ZeroLikelihoodError:
        raise describe_zero_likelihood(query) from None


def list_saturation_events(normalized: Query, optimized: Query) -> list[Variable]:
    """The events in which a variable that `optimized` depends on overflows, underflows or ties."""
    saturations = memoize(
        normalized.variables, find_saturations, lambda: find_saturations(normalized.variables)
    )
    relevant = optimized.select_relevant() if saturations else {}
    return [build_event(relevant[name].node, event) for name, event in saturations if name in relevant]


def _solve_defined(query: Query, method: str) -> Solution:
    """Solve a query whose undefined values have been checked."""
    if method != "sample" and is_tabular(query):
        try:
            return solve_exactly(query)
        except UnsuitedError:
            if method != "auto":
                raise
            method = "sample"
    if directions := find_boundary_evidence(query):
        return solve_at_boundary(query, directions, partial(_solve_hybrid, method=method))
    return _solve_hybrid(query, method)


def _solve_hybrid(query: Query, method: str) -> Solution:
    normalized, optimized, _ = rewrite_query(query, method)
    tail_indices = prove_tail_indices(normalized, optimized)
    events = list_saturation_events(normalized, optimized)
    floor = query.tol / 10
    monitored = add_indicators(optimized, events, floor) if events else optimized

    solution = run_engine(plan_engine(method, tail_indices), monitored)

    marginals = {name: solution.marginals[name] for name in query.targets}
    marginals |= {
        name: apply_tail_indices(marginals[name], indices)  # type: ignore[arg-type]
        for name, indices in tail_indices.items()
    }
    indicators = [solution.marginals[name] for name in monitored.targets[len(query.targets) :]]
    solution = replace(
        solution,
        marginals=marginals,
        log_evidence=solution.log_evidence + optimized.log_constant,
        has_density=solution.has_density or optimized.has_density,
    )
    for event, indicator in zip(events, indicators, strict=True):
        if (probability := read_indicator(indicator, floor)) > max(solution.error, query.tol):
            obstacle = _SATURATED.format(probability)
            solution = replace(solution, error=probability, limiting_node=event.node, obstacle=obstacle)
    return solution
