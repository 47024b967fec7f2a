"""Parse the evidence of a query, on top of a scenario's, into observations."""

from collections.abc import Mapping
from typing import Any

from finebayes.errors import EvidenceError, FinebayesError, QueryError
from finebayes.expressions.decimals import compute_tolerance, parse_typed_decimals
from finebayes.frontend.model import Model
from finebayes.frontend.observations import parse_observation
from finebayes.frontend.states import as_text
from finebayes.ir.evidence import Between, Exactly, Observation, Weighted
from finebayes.spelling import format_names, suggest_name


def parse_evidence(
    model: Model, evidence: Mapping[Any, Any] | None = None, scenario: str | None = None
) -> dict[str, Observation]:
    """Return the observations by node. A value of None removes the scenario's observation of that node."""
    if evidence is None:
        evidence = {}
    elif not hasattr(evidence, "items"):
        raise EvidenceError(
            f"Evidence maps nodes to values, as in {{'x': 2}}; it cannot be {repr(evidence)[:80]}."
        )
    observations: dict[str, Observation] = {}
    if scenario is not None:
        stored = resolve_scenario(model, scenario).items()
        try:
            observations = parse_evidence(
                model, {k: v for k, v in stored if k not in model.constants and k not in evidence}
            )
        except EvidenceError as error:
            raise EvidenceError(f"In scenario {scenario!r}: {error}") from None
    cache = model.state_observations
    for name, value in evidence.items():
        cached = cache.get((name, value)) if type(value) is str else None
        if cached is not None:
            observations[name] = cached
        elif value is not None:
            node = resolve_node(model, name, EvidenceError)
            observations[node] = _parse_node_evidence(model, node, value)
        else:
            observations.pop(resolve_node(model, name, EvidenceError), None)
    return observations


def _parse_node_evidence(model: Model, name: str, value: Any) -> Observation:
    variable = model.variables[name]
    if variable.refusal:
        model.check_nodes_represented([name])
    observation = parse_observation(variable, model.spec.nodes[name], value)
    if type(value) is str and isinstance(observation, Exactly) and value in (variable.states or ()):
        model.state_observations[name, value] = observation
    if (
        isinstance(observation, Weighted)
        and not variable.states
        and model.supports.cover(name).atoms[name] is None
    ):
        raise EvidenceError(
            f"{name!r} is continuous, so it takes no list or weights. Give one number or a range such as "
            '"6..9"; put repeated measurements under the node\'s `data`.'
        )
    if isinstance(observation, Between) and not variable.states:
        return _resolve_long_bounds(model, name, observation)
    return observation


def _resolve_long_bounds(model: Model, name: str, interval: Between) -> Between:
    """A strict bound with all the digits of a float does not exclude a point mass just inside it."""
    low, high = interval.low, interval.high
    bound = low if not interval.includes_low else high if not interval.includes_high else None
    if (
        bound is None
        or parse_typed_decimals([bound])
        or not (atoms := model.supports.cover(name).atoms[name])
    ):
        return interval
    is_tied = atoms.low == atoms.high and abs(atoms.low - bound) <= compute_tolerance(2 * abs(bound))
    return Between(low, high) if is_tied and low < atoms.low < high else interval


def resolve_node(model: Model, name: Any, error: type[FinebayesError] = QueryError) -> str:
    """The name of one of the user's nodes; raises `error`, with a suggestion, for any other."""
    text = name if type(name) is str else as_text(name)
    if text in model.spec.nodes:
        return text
    if text in model.constants:
        raise error(f"{text!r} is a constant, not a node. Change it in the model or in a scenario.")
    hint = suggest_name(text, model.nodes) or f" The nodes are {format_names(model.nodes)}."
    raise error(f"There is no node {text[:200]!r}.{hint}")


def resolve_scenario(model: Model, name: str) -> Mapping[str, Any]:
    text = as_text(name)
    if text in model.scenarios:
        return model.scenarios[text]
    available = (
        f"The scenarios are {format_names(model.scenarios)}." if model.scenarios else "The model has none."
    )
    raise EvidenceError(f"There is no scenario {text!r}.{suggest_name(text, model.scenarios)} {available}")
