"""Check the arguments of a query, and solve it."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from finebayes import arguments
from finebayes.errors import QueryError
from finebayes.frontend.build import apply_scenario
from finebayes.frontend.evidence import parse_evidence, resolve_node
from finebayes.frontend.model import Model
from finebayes.inference.planner import METHODS
from finebayes.ir.query import Budget, Query
from finebayes.results.posterior import Posterior
lazy from finebayes.inference.explain import QueryPlan, explain_query

TOL = 1e-3
TAIL = 1e-2
SECONDS = 30.0
MEMORY = 1.5e9
_MIN_MEMORY = 1e4


def build_query(
    model: Model,
    evidence: Mapping[str, Any] | None = None,
    targets: str | Iterable[str] | None = None,
    tol: float = TOL,
    tail: float = TAIL,
    method: str = "auto",
    scenario: str | None = None,
    seconds: float = SECONDS,
    memory: float = MEMORY,
    seed: int = 0,
    progress: Callable[[str, int, float], None] | None = None,
) -> tuple[Model, Query]:
    """Check the arguments of `Network.infer`. Returns the model under the scenario, and the query."""
    # The defaults need no checks, which would take as long as a small network's answer.
    if tol is not TOL:
        tol = arguments.check_number("tol", tol, 0, 1)
    if tail is not TAIL:
        tail = arguments.check_number("tail", tail, 0, 1)
    if method != "auto":
        arguments.check_choice("method", method, METHODS)
    if seconds is not SECONDS and seconds != math.inf:
        seconds = arguments.check_number("seconds", seconds, 0)
    if memory is not MEMORY and memory != math.inf:
        memory = arguments.check_number("memory, in bytes,", memory, _MIN_MEMORY, closed=True)
    if seed != 0:
        seed = arguments.check_count("seed", seed, 0)
    if progress is not None and not callable(progress):
        raise QueryError(f"progress must be a function of (method, round, error), not {progress!r}.")

    if scenario is not None:
        model = apply_scenario(model, scenario)
    observations = parse_evidence(model, evidence, scenario)
    names = model.nodes if targets is None else _resolve_targets(model, targets)
    if model.refused:
        model.check_nodes_represented([*names, *observations])
    query = Query(
        model.variables, observations, names, tol, tail, Budget.from_seconds(seconds, memory), seed, progress
    )
    return model, query


def infer(model: Model, evidence: Mapping[str, Any] | None = None, **settings: Any) -> Posterior:
    """Solve a query as `Network.infer` does, but leave any warning to the caller."""
    return Posterior(*build_query(model, evidence, **settings), settings.get("method", "auto"))


def plan_query(model: Model, evidence: Mapping[str, Any] | None = None, **settings: Any) -> QueryPlan:
    """The plan that `infer` would follow."""
    model, query = build_query(model, evidence, **settings)
    return explain_query(query, settings.get("method", "auto"), is_linked=model.linked)


def _resolve_targets(model: Model, targets: str | Iterable[str]) -> tuple[str, ...]:
    if isinstance(targets, str):
        targets = [targets]
    if not isinstance(targets, Iterable):
        raise QueryError(f"targets must be a node's name or a list of names, not {targets!r}.")
    return tuple(dict.fromkeys([resolve_node(model, name, error=QueryError) for name in targets]))
